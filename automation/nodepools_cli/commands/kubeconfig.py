"""`nodepools kubeconfig`."""

import argparse
import sys
from pathlib import Path

from nodepools_cli import kubeconfig_file
from nodepools_cli.commands import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_stack_argument(parser)
    parser.add_argument("--cluster", "-c", metavar="C", help="its key; needed if the stack has several")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        help="write a file that only you can read, and git ignores",
    )
    common.add_sandbox_argument(parser)


def run(args: argparse.Namespace) -> int:
    with common.open_project(args) as project:
        kubeconfig = project.stack(args.stack or common.only_stack(args)).kubeconfig(args.cluster)
    if args.output in (None, Path("-")):
        kubeconfig_file.print_privately(sys.stdout, kubeconfig)
    else:
        kubeconfig_file.save(args.output, kubeconfig)
        print(f"Wrote {args.output}. To use it, set KUBECONFIG={args.output}", file=sys.stderr)
    return 0
