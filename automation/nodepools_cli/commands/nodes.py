"""`nodepools nodes` and `nodepools nodes replace`."""

import argparse
import sys

from nodepools_cli.commands import changes, common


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
    if args.action:
        return changes.replace_nodes(args)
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
