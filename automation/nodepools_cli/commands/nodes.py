"""`nodepools nodes` and `nodepools nodes replace`."""

import argparse
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nodepools_cli import signals
from nodepools_cli.commands import common, next_steps

if TYPE_CHECKING:
    from nodepools_cli.api import Replacement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_fleet_arguments(parser)
    parser.add_argument("--cluster", "-c", metavar="C", help="only the cluster with this key")
    summary = "add a node, drain the named one, and remove it"
    # With defaults of its own, it would drop a flag such as --sandbox that is written before `replace`.
    replace = parser.add_subparsers(dest="action", metavar="[replace]").add_parser(
        "replace", help=summary, description=summary.capitalize(), argument_default=argparse.SUPPRESS
    )
    replace.add_argument("node", nargs="+", metavar="NODE", help="a node's name in Kubernetes")
    replace.add_argument(
        "--stack",
        "-s",
        action="append",
        dest="own_stack",
        metavar="S",
        help="the stack, if there are several",
    )
    replace.add_argument("--cluster", "-c", metavar="C", help="the cluster's key, if the stack has several")
    common.add_sandbox_argument(replace)
    replace.add_argument("--format", choices=("text", "json"))
    replace.add_argument("--yes", "-y", action="store_true", help="do not ask")
    common.add_verbose_argument(replace)


def run(args: argparse.Namespace) -> int:
    return _replace(args) if args.action else _list(args)


def _list(args: argparse.Namespace) -> int:
    from nodepools_cli.render import nodes

    with common.open_project(args) as project:
        outcomes = common.on_stacks(args, project, lambda stack: stack.nodes(args.cluster))
    if args.format == "json":
        common.print_json(common.outcome_json(item, "clusters") for item in outcomes)
    failed = common.print_errors(outcomes)
    for outcome in outcomes:
        for cluster in outcome.value or ():
            if cluster.error:
                failed = True
                print(f"error: {outcome.stack}: cluster {cluster.name}: {cluster.error}", file=sys.stderr)
            elif args.format == "text":
                common.show(args, nodes.layout(outcome.stack, cluster))
    return int(failed)


def _replace(args: argparse.Namespace) -> int:
    stacks = [*(args.stack or ()), *getattr(args, "own_stack", ())]
    if len(stacks) > 1 or args.all:
        args.usage_error("`nodes replace` takes exactly one --stack")
    args.stack = stacks or [common.only_stack(args)]
    common.require_someone_to_ask(args)
    from nodepools.spec import UserError
    from nodepools_cli.render import nodes
    from nodepools_cli.render.progress import ProgressView

    (name,) = args.stack
    found: Replacement | None = None
    error, declined = None, False
    view = ProgressView(verbose=getattr(args, "verbose", False))
    with ExitStack() as until_closed, common.open_project(args, view) as project:
        try:
            stack = project.stack(name)
            found = stack.plan_replace_nodes(args.node, args.cluster)
            common.show(args, nodes.replacement_layout(found))
            if not (found.blockers or common.confirmed(args, f"Replace {', '.join(found.nodes)}?")):
                declined = True
                raise UserError("nothing was changed: you said no")
            until_closed.enter_context(signals.deferred())
            with view.running(), view.following(name):
                found = stack.replace_nodes(found)
        except UserError as problem:
            error = str(problem)
        _sum_up(args, name, found, error)
        if not declined:
            next_steps.after_nodes(args, ok=not error)
    return int(bool(error))


def _sum_up(args: argparse.Namespace, name: str, found: "Replacement | None", error: str | None) -> None:
    if args.format == "json":
        common.print_json(
            [(found.to_json() if found else {"stack": name}) | {"ok": not error, "error": error}]
        )
    if error or not found:
        print(f"error: {name}: {error}", file=sys.stderr)
        return
    for workload, cause in found.unready.items():
        print(f"warning: {workload} was short of pods before, and still is: {cause}", file=sys.stderr)
    if args.format == "text":
        added = ", ".join(node for pool in found.pools for node in pool.added)
        print(f"{name}: replaced {', '.join(found.nodes)}" + (f" with {added}" if added else ""))
