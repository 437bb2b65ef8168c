"""What `rightsize` advises, as data and JSON."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, computed_field, field_serializer

from nodepools.record import Record
from nodepools.spec import UserError
from nodepools.spec.prices import PriceSource
from nodepools_cli.fit.report import PoolUsage, Unchecked


class Sizing(Record):
    """A size and a number of nodes. A pool on EKS may have several sizes, and is priced at the dearest."""

    sizes: tuple[str, ...] = Field(serialization_alias="size")
    nodes: int
    monthly_usd: float | None
    """At that many nodes. None if the size has no known price."""
    max_nodes: int | None = None
    """`autoscale.max`, if the pool is autoscaled."""
    price: PriceSource

    @field_serializer("sizes")
    def _joined(self, sizes: tuple[str, ...]) -> str:
        return ",".join(sizes)


def _total(sizings: Sequence[Sizing]) -> float | None:
    return round(sum(each.monthly_usd or 0 for each in sizings), 2) if sizings else None


class PoolAdvice(Record):
    name: str
    before: Sizing
    """For an autoscaled pool, with the nodes that its present size would need."""
    after: Sizing
    limited_by: str
    """What forbids one node fewer, such as `scheduler` or `zones`."""
    reason: str
    usage: PoolUsage
    runners_up: list[Sizing]
    edit: dict[str, Any]
    """The pool's settings to change, as a stack file has them. Empty if it is right as it is."""
    notes: list[str] = Field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """One flat row: the advice, the same keys with `Before`, and the usage."""
        row = super().to_json()
        before, after, usage = row.pop("before"), row.pop("after"), row.pop("usage")
        row |= after | {f"{key}Before": value for key, value in before.items()}
        return row | {"requested": usage["requested"], "allocatable": usage["allocatable"]}


class WithoutRequests(Record):
    """A workload that the advice cannot size for, so that its pools keep what they have."""

    name: str
    kind: str
    missing: list[str]
    """`cpu`, `memory` or both."""
    pools: list[str]


class CannotAdvise(UserError):
    """Some pods could not be counted, or may not start on any size."""

    def __init__(self, reasons: Sequence[str], unchecked: Sequence[Unchecked] = ()) -> None:
        heading = "no edit is advised, as some pods could not be counted or may not start:"
        super().__init__("\n  - ".join([heading, *reasons]))
        self.unchecked = unchecked


class RightsizeReport(Record):
    cluster: str
    headroom: int | float = Field(serialization_alias="headroomPercent")
    pods: int
    """How many were placed, without DaemonSets'."""
    pools: list[PoolAdvice]
    unchecked: list[Unchecked] = Field(default_factory=list)
    """What may run pods that the advice has no room for. The user has accepted each."""
    notes: list[str] = Field(default_factory=list)
    without_requests: list[WithoutRequests] = Field(default_factory=list)
    left_alone: list[str] = Field(default_factory=list)
    """The Karpenter pools. Neither they nor the pods that they can run are among `pools` and `pods`."""

    @property
    def priced_pools(self) -> list[PoolAdvice]:
        """Those whose cost is known both with the edit and without. The totals are theirs."""
        return [pool for pool in self.pools if None not in (pool.before.monthly_usd, pool.after.monthly_usd)]

    @computed_field
    @property
    def monthly_usd(self) -> float | None:
        return _total([pool.after for pool in self.priced_pools])

    @computed_field
    @property
    def monthly_usd_before(self) -> float | None:
        return _total([pool.before for pool in self.priced_pools])

    @computed_field
    @property
    def monthly_saving_usd(self) -> float | None:
        """Negative if the pools must grow. None if no pool has a price."""
        before, after = self.monthly_usd_before, self.monthly_usd
        return None if before is None or after is None else round(before - after, 2)

    def to_json(self) -> dict[str, Any]:
        """The verdict comes first, and each pool is a flat row."""
        pools = [pool.to_json() for pool in self.pools]
        return {"ok": True, "refusal": None} | super().to_json() | {"pools": pools}
