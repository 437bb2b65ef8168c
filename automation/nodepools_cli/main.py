"""The `nodepools` command."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from nodepools_cli.parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        # Start-up makes many objects that last until exit, so the default of 700 collects far too often.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # Spares them the last collection too.
    if "_ARGCOMPLETE" in os.environ:
        from nodepools_cli.commands import completion

        completion.answer(os.environ["COMP_LINE"])
    args = parse(argv)

    # Imported only now, to keep `--help` quick.
    from contextlib import nullcontext

    from nodepools_cli import output, signals

    try:
        # `sandbox exec` leaves signals to the command that it runs.
        with nullcontext() if args.subcommand == "sandbox" else signals.raised(), output.escaped():
            return _run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except signals.Interrupted as interruption:
        print(f"interrupted by {interruption}", file=sys.stderr)
        return 128 + interruption.number
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _run(args: argparse.Namespace) -> int:
    from nodepools.spec.findings import UserError

    try:
        status: int = args.run(args)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    sys.stdout.flush()
    return status
