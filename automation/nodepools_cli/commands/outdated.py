"""`nodepools outdated`."""

import argparse

from nodepools_cli.commands import common, surveys

_KINDS = ("support", "patch", "image", "addon", "minor", "pool", "blocker", "unchecked")
_BY_DEFAULT = _KINDS[:4]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_fleet_arguments(parser, "markdown")
    parser.add_argument(
        "--fail-on",
        action="append",
        choices=_KINDS,
        metavar="KIND",
        help=f"what makes it exit 3: {', '.join(_KINDS)}; may be repeated (the first four)",
    )


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.api import Stack
    from nodepools_cli.render import outdated
    from nodepools_cli.render.tables import console

    outcomes = surveys.take(args, Stack.outdated)
    if args.format == "json":
        surveys.print_json(outcomes, "clusters")
    elif args.format == "markdown":
        print(outdated.markdown(outcomes), end="")
    else:
        outdated.show(console(), outcomes)
    if common.print_errors(outcomes):
        return 1
    found = {kind for item in outcomes for cluster in item.value or () for kind in cluster.kinds}
    return 3 if found.intersection(args.fail_on or _BY_DEFAULT) else 0
