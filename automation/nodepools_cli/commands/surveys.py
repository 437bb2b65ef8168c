"""What `status`, `drift` and `outdated` share: a stack that fails still shows what was found in it."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodepools_cli.commands import common

if TYPE_CHECKING:
    from nodepools_cli.api import Outcome, Stack, Survey


def take(args: argparse.Namespace, look: Callable[["Stack"], "Survey[Any]"]) -> list["Outcome[Survey[Any]]"]:
    """An outcome may have both a `value` and an `error`."""
    from nodepools_cli.api import IncompleteError

    def keeping_findings(stack: "Stack") -> tuple["Survey[Any]", str | None]:
        try:
            return look(stack), None
        except IncompleteError as error:
            return error.found, str(error)

    with common.open_project(args) as project:
        outcomes = common.on_stacks(args, project, keeping_findings)
    return [
        replace(item, value=item.value[0], error=item.value[1]) if item.value else item for item in outcomes
    ]


def print_json(outcomes: Sequence["Outcome[Survey[Any]]"], key: str) -> None:
    common.print_json(
        {
            "stack": item.stack,
            key: [found.to_json() for found in item.value or ()],
            "notDeployed": [] if item.value is None else item.value.not_deployed,
            "error": item.error,
        }
        for item in outcomes
    )
