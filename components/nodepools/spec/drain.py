"""The settings of a drain."""

import math
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator
from pydantic_core import PydanticCustomError

from nodepools.spec.fields import UPDATE, ChangeBehavior, Model, Number, StringList, any_case


def _count_or_percentage(value: Any) -> Any:
    text = str(value)
    if isinstance(value, int | str) and re.fullmatch(r"[1-9][0-9]{0,5}|(100|[1-9][0-9]?)%", text):
        return text if text.endswith("%") else int(text)
    raise PydanticCustomError(
        "bad-amount",
        "{value} is not a number of nodes; write a count of 1 or more, such as 3, or a percentage from 1% to "
        "100%, such as 25%",
        {"value": repr(value)},
    )


def _workload_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not re.fullmatch(r"[a-z0-9*-]+/[a-z0-9*.-]+", pattern):
            raise PydanticCustomError(
                "bad-name",
                "{value} names no workload; write namespace/name in lower case, as the plan does, such as "
                "default/web or ci/runner-*",
                {"value": repr(pattern)},
            )
    return patterns


class Drain(Model):
    """How workloads leave nodes that are about to be deleted."""

    enabled: Annotated[bool, ChangeBehavior(UPDATE)] = True
    """`false` deletes old pools with their pods still on them."""
    timeout_minutes: Annotated[Number, ChangeBehavior(UPDATE)] = 30
    """How long to wait for new nodes, and how long a drain may go without a pod moving."""
    max_nodes: Annotated[int | str, BeforeValidator(_count_or_percentage), ChangeBehavior(UPDATE)] = "50%"
    """Nodes drained at once: a count, or a percentage of the leaving nodes, rounded up."""
    surge: Annotated[bool, ChangeBehavior(UPDATE)] = True
    """A Deployment's new pods start before its old ones go, within its own `maxSurge`. `false` evicts first,
    for Deployments of more than one replica."""
    single_replicas: Annotated[
        Literal["evict", "restart"], any_case("evict", "restart"), ChangeBehavior(UPDATE)
    ] = "restart"
    """`restart` starts a one-replica Deployment's new pod before its old one goes, where its strategy, its
    volumes and our rights allow."""
    settle_seconds: Annotated[Number, ChangeBehavior(UPDATE)] = 30
    """How long moved pods must stay available, with no restart, before the old nodes go."""
    allow_disruption: Annotated[StringList, AfterValidator(_workload_patterns), ChangeBehavior(UPDATE)] = ()
    """Workloads that may be lost or go below their budgets, as `namespace/name` with `*` for any text."""

    def allows_disruption(self, workload: str) -> bool:
        """Whether `allowDisruption` names this `namespace/name`."""
        return any(fnmatchcase(workload, pattern) for pattern in self.allow_disruption)

    def nodes_at_once(self, leaving: int) -> int:
        if isinstance(self.max_nodes, int):
            return self.max_nodes
        return math.ceil(leaving * int(self.max_nodes.removesuffix("%")) / 100)
