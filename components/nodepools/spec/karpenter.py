"""The settings of a pool whose nodes Karpenter makes."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError

from nodepools.spec.fields import REPLACE, UPDATE, ChangeBehavior, Model, Number, StrictInt, Text, any_case

POOL_LABEL = "karpenter.sh/nodepool"
CAPACITY_LABEL = "karpenter.sh/capacity-type"


def is_pattern(size: str) -> bool:
    return bool(re.search(r"[*?\[]", size))


def _not_auto_mode(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"(eks)?auto(mode)?", re.sub("[-_ ]", "", value.lower())):
        raise PydanticCustomError(
            "bad-choice", "EKS Auto Mode is not offered yet; `karpenter` installs the same autoscaler"
        )
    return value


Provisioner = Annotated[
    Literal["cloud", "karpenter"], any_case("cloud", "karpenter"), BeforeValidator(_not_auto_mode)
]


class Budget(Model):
    """How many nodes Karpenter may consolidate at once."""

    nodes: Text
    """A count or a percentage. 0 stops consolidation, of empty nodes too."""
    schedule: Text | None = None
    """When it begins to hold, in cron's form and UTC. Left out, it always holds."""
    duration_minutes: StrictInt | None = None
    """How long it holds from then."""


class Karpenter(Model):
    """When Karpenter takes nodes away by itself."""

    consolidation: Annotated[
        Literal["whenEmpty", "whenUnderutilized"],
        any_case("whenEmpty", "whenUnderutilized"),
        ChangeBehavior(UPDATE),
    ] = "whenEmpty"
    """`whenUnderutilized` also evicts pods, to pack them onto fewer or cheaper nodes."""
    consolidate_after_minutes: Annotated[Number, ChangeBehavior(UPDATE)] = 5
    """How long no pod must have come or gone before a node is consolidated."""
    budgets: Annotated[tuple[Budget, ...], ChangeBehavior(UPDATE)] = ()
    """The strictest one that holds sets the pace of consolidation. Left out, 10% of the nodes."""
    expire_after_days: Annotated[Number | None, ChangeBehavior(REPLACE)] = None
    """The age at which a node is drained and ended, with no new one first. Left out, none expires."""
    termination_grace_minutes: Annotated[Number, ChangeBehavior(REPLACE)] = 15
    """How long Karpenter keeps to pods' budgets once a node must go, as on expiry or `destroy`."""

    @property
    def evicts_pods(self) -> bool:
        return self.consolidation != "whenEmpty" or self.expire_after_days is not None
