"""What `status`, `drift` and `outdated` say of the clusters in which there was nothing to look at."""

from typing import Any

from nodepools_cli.api import Outcome, Survey


def not_deployed(outcome: Outcome[Survey[Any]]) -> list[str]:
    keys = [] if outcome.value is None else outcome.value.not_deployed
    return [f"cluster {key} has not been deployed" for key in keys]


def absences(outcome: Outcome[Survey[Any]]) -> list[str]:
    """As sentences, for a survey whose findings are clusters."""
    empty = [] if outcome.value or outcome.error else [f"Stack {outcome.stack} has no cluster in any cloud."]
    return [*empty, *(f"In stack {outcome.stack}, {line}." for line in not_deployed(outcome))]
