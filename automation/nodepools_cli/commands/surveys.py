"""What `status`, `drift` and `outdated` share: a stack that fails still shows what was found in it."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodepools_cli.commands import common

if TYPE_CHECKING:
    from nodepools_cli.api import Outcome, Stack, Survey
    from nodepools_cli.render.document import Block


def run(
    args: argparse.Namespace,
    look: Callable[["Stack"], "Survey[Any]"],
    key: str,
    layout: Callable[[list["Outcome[Survey[Any]]"]], Iterable["Block"]],
    needs_attention: Callable[[Any], object] = lambda found: False,
) -> int:
    """Look at each stack, and print the findings, in JSON under `key`. Returns the exit status."""
    from nodepools_cli.api import IncompleteError

    def keeping_findings(stack: "Stack") -> tuple["Survey[Any]", str | None]:
        try:
            return look(stack), None
        except IncompleteError as error:
            return error.found, str(error)

    with common.open_project(args) as project:
        outcomes = common.on_stacks(args, project, keeping_findings)
    outcomes = [
        replace(item, value=item.value[0], error=item.value[1]) if item.value else item for item in outcomes
    ]
    if args.format == "json":
        common.print_json(
            common.outcome_json(item, key, notDeployed=[] if item.value is None else item.value.not_deployed)
            for item in outcomes
        )
    else:
        common.show(args, layout(outcomes))
    if common.print_errors(outcomes):
        return 1
    return 3 if any(needs_attention(found) for item in outcomes for found in item.value or ()) else 0
