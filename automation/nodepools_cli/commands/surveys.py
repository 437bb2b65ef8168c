"""`nodepools status`, `drift` and `outdated`. A stack that fails still shows what was found in it."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodepools_cli.commands import common

if TYPE_CHECKING:
    from nodepools_cli.api import Outcome, Survey

_KINDS = ("support", "patch", "image", "addon", "minor", "pool", "blocker", "unchecked")
_BY_DEFAULT = _KINDS[:4]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    if parser.get_default("subcommand") != "outdated":
        common.add_fleet_arguments(parser)
        return
    common.add_fleet_arguments(parser, "markdown")
    parser.add_argument(
        "--fail-on",
        action="append",
        choices=_KINDS,
        metavar="KIND",
        help=f"what makes it exit 3: {', '.join(_KINDS)}; may be repeated (the first four)",
    )


def _look(args: argparse.Namespace) -> list["Outcome[Survey[Any]]"]:
    from nodepools_cli.api import IncompleteError, Stack

    looks: dict[str, Any] = {"status": Stack.status, "drift": Stack.drift, "outdated": Stack.outdated}
    with common.open_project(args) as project:
        outcomes = common.on_stacks(args, project, looks[args.subcommand])
    return [
        replace(item, value=item.cause.found) if isinstance(item.cause, IncompleteError) else item
        for item in outcomes
    ]


def run(args: argparse.Namespace) -> int:
    outcomes = _look(args)
    if args.format == "json":
        key = "drift" if args.subcommand == "drift" else "clusters"
        common.print_json(
            common.outcome_json(item, key, notDeployed=[] if item.value is None else item.value.not_deployed)
            for item in outcomes
        )
    else:
        from nodepools_cli.render.surveys import drift, outdated, status

        layouts: dict[str, Any] = {"status": status, "drift": drift, "outdated": outdated}
        common.show(args, layouts[args.subcommand](outcomes))
    if common.print_errors(outcomes):
        return 1
    found = [each for item in outcomes for each in item.value or ()]
    if args.subcommand == "outdated":
        failing = set(args.fail_on or _BY_DEFAULT)
        return 3 if any(failing.intersection(cluster.kinds) for cluster in found) else 0
    return 3 if found and args.subcommand == "drift" else 0
