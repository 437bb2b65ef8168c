"""`nodepools rightsize`: the cheapest size and count for each pool that still runs the workloads."""

import argparse
import json
import re

from nodepools.spec import UserError
from nodepools_cli.commands import common
from nodepools_cli.commands.fit import add_shared_arguments, chosen_cluster, manifests


def _percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%?", text) or float(text.rstrip("%")) > 90:
        raise argparse.ArgumentTypeError(f"{text} is not a percentage from 0 to 90")
    return float(text.rstrip("%"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="manifests: files, directories, or - for stdin; default, the live pods",
    )
    add_shared_arguments(parser)
    parser.add_argument(
        "--headroom",
        type=_percent,
        metavar="PERCENT",
        help="of each node's CPU and memory to leave free (10)",
    )
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.rightsize import DEFAULT_HEADROOM, CannotAdvise, RightsizeReport, rightsize

    stack, cluster = chosen_cluster(args)
    stack.raise_errors()  # Unlike `fit`, it reads the policy file.
    if args.paths:
        workloads = manifests(args, cluster)
    else:
        with common.open_project(args) as project:
            workloads = project.stack(args.stack).workloads(cluster.key).accepting(*args.accept)
        if not (workloads.items or workloads.unchecked):
            raise UserError(
                f"cluster {cluster.key} runs no pods to size its pools for; "
                "wait for your workloads to start, or give their manifests"
            )
    headroom = DEFAULT_HEADROOM if args.headroom is None else args.headroom
    try:
        report = rightsize(cluster, workloads, headroom=headroom, stack=stack)
    except UserError as error:
        if args.format == "json":
            unchecked = list(error.unchecked) if isinstance(error, CannotAdvise) else []
            empty = RightsizeReport(
                cluster=cluster.key, headroom=headroom, pods=0, pools=[], unchecked=unchecked
            ).to_json()
            print(json.dumps({"stack": stack.stack, **empty, "ok": False, "refusal": str(error)}, indent=2))
        raise
    if args.format == "json":
        print(json.dumps({"stack": stack.stack, **report.to_json()}, indent=2))
    else:
        from nodepools_cli.render.rightsize import layout

        common.show(args, layout(stack.stack, report))
    return 0
