"""The last lines of `up`, `destroy` and `nodes replace`: what to do next."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from nodepools_cli import signals

if TYPE_CHECKING:
    from nodepools_cli.api import Plan


def after_stacks(args: argparse.Namespace, plans: Mapping[str, "Plan"], failed: Sequence[str]) -> None:
    if failed:
        _show(_again(args, [args.subcommand], failed))
    elif args.subcommand == "destroy":
        _show({"to deploy again": _command(args, ["up"], plans)})
    else:
        steps = {"to list the pools": _command(args, ["status"], plans)}
        new = [
            (name, item.name) for name in plans for item in plans[name].clusters if item.action == "create"
        ]
        if new:
            stack, cluster = new[0]
            if args.sandbox:  # Its clusters answer only while a command holds it open.
                shell = shlex.join(["nodepools", "sandbox", "exec", "--stack", stack, "--cluster", cluster])
                steps["to use the new cluster"] = f"{shell} -- kubectl get nodes"
            else:
                words = ["kubeconfig", "--cluster", cluster, "--output", "kubeconfig"]
                steps["to get the new cluster's credentials"] = _command(args, words, [stack])
        _show(steps)


def after_nodes(args: argparse.Namespace, *, ok: bool) -> None:
    if ok:
        _show({"to list the nodes": _command(args, ["nodes"], args.stack, "cluster")})
    else:
        _show(_again(args, ["nodes", "replace", *args.node], args.stack))


def _command(args: argparse.Namespace, words: Iterable[str], stacks: Iterable[str], *flags: str) -> str:
    """A command line to paste. Of `flags`, it has those that this run was given."""
    line = ["nodepools", *words, *(word for stack in stacks for word in ("--stack", stack))]
    for flag in (*flags, "sandbox"):
        if value := getattr(args, flag, None):
            line += [f"--{flag.replace('_', '-')}", *([value] if isinstance(value, str) else [])]
    return shlex.join(line)


def _again(args: argparse.Namespace, words: Iterable[str], stacks: Iterable[str]) -> dict[str, str]:
    line = _command(args, words, stacks, "cluster", "refresh", "allow_disruption")
    return {"to go on" if signals.stopping() else "see to the cause above, and then run": line}


def _show(steps: dict[str, str]) -> None:
    """Each command, by its purpose. They go to standard error, which leaves the result to standard output."""
    sys.stdout.flush()
    for index, (purpose, line) in enumerate(steps.items()):
        lead = f"Or {purpose}" if index else f"\nNext, {purpose}"
        print(f"{lead}:\n  {line}", file=sys.stderr)
