"""`nodepools plan`."""

import argparse
from functools import partial

from nodepools_cli.commands import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_fleet_arguments(parser, "markdown")
    common.add_refresh_argument(parser)
    common.add_allow_disruption_argument(parser)
    parser.add_argument(
        "--workloads",
        action="append",
        metavar="PATH",
        help="manifests that must still fit; may be repeated, and - is stdin",
    )
    parser.add_argument("--cluster", metavar="C", help="the cluster that those are for; left out, every one")
    common.add_accept_argument(parser)


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.api import Plan, Stack
    from nodepools_cli.render import markdown
    from nodepools_cli.render.plan import layout

    if args.cluster and not args.workloads:
        args.usage_error("--cluster says where --workloads run; give both")
    if args.accept and not args.workloads:
        args.usage_error("--accept is about what --workloads has; give both")
    workloads = None
    if args.workloads:
        from nodepools_cli.fit import read_workloads

        workloads = read_workloads(args.workloads).accepting(*args.accept)
    plan = partial(
        Stack.plan,
        refresh=args.refresh,
        workloads=workloads,
        cluster=args.cluster,
        allow_disruption=args.allow_disruption,
    )
    with common.open_project(args) as project:
        outcomes = common.on_stacks(args, project, plan)
    plans = [item.value or Plan.failed(item.stack, item.error or "", item.cause) for item in outcomes]
    if args.format == "json":
        common.print_json(found.to_json() for found in plans)
    elif args.format == "markdown":
        print(markdown.comment(layout(plans)), end="")
    else:
        common.show(args, layout(plans))
    return int(not all(found.ok for found in plans))
