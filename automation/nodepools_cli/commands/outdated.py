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
    from nodepools_cli.render.outdated import layout

    failing = set(args.fail_on or _BY_DEFAULT)
    return surveys.run(
        args, Stack.outdated, "clusters", layout, lambda found: failing.intersection(found.kinds)
    )
