"""What `rightsize` advises, as data and JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nodepools.spec import UserError
from nodepools.spec.prices import PriceSource
from nodepools_cli.fit.doubts import Unchecked
from nodepools_cli.fit.report import PoolUsage


@dataclass(frozen=True)
class Sizing:
    """A size and a number of nodes. A pool on EKS may have several sizes, and is priced at the dearest."""

    sizes: Sequence[str]
    nodes: int
    monthly_usd: float | None
    """At that many nodes. None if the size has no known price."""
    price: PriceSource
    max_nodes: int | None = None
    """`autoscale.max`, if the pool is autoscaled."""

    def to_json(self) -> dict[str, Any]:
        return {
            "size": ",".join(self.sizes),
            "nodes": self.nodes,
            "monthlyUsd": self.monthly_usd,
            "maxNodes": self.max_nodes,
            "price": asdict(self.price),
        }


def _total(sizings: Sequence[Sizing]) -> float | None:
    return round(sum(each.monthly_usd or 0 for each in sizings), 2) if sizings else None


@dataclass(frozen=True)
class PoolAdvice:
    name: str
    before: Sizing
    """For an autoscaled pool, with the nodes that its present size would need."""
    after: Sizing
    limited_by: str
    """What forbids one node fewer, such as `scheduler` or `zones`."""
    reason: str
    usage: PoolUsage
    runners_up: Sequence[Sizing]
    edit: Mapping[str, Any]
    """The pool's settings to change, as a stack file has them. Empty if it is right as it is."""
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        usage = self.usage.to_json()
        return {
            "name": self.name,
            **self.after.to_json(),
            **{f"{key}Before": value for key, value in self.before.to_json().items()},
            "limitedBy": self.limited_by,
            "reason": self.reason,
            "requested": usage["requested"],
            "allocatable": usage["allocatable"],
            "runnersUp": [each.to_json() for each in self.runners_up],
            "edit": dict(self.edit),
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class WithoutRequests:
    """A workload that the advice cannot size for, so that its pools keep what they have."""

    name: str
    kind: str
    missing: Sequence[str]
    """`cpu`, `memory` or both."""
    pools: Sequence[str]


class CannotAdvise(UserError):
    """Some pods could not be counted, or may not start on any size."""

    def __init__(self, reasons: Sequence[str], unchecked: Sequence[Unchecked] = ()) -> None:
        heading = "no edit is advised, as some pods could not be counted or may not start:"
        super().__init__("\n  - ".join([heading, *reasons]))
        self.unchecked = unchecked


@dataclass(frozen=True)
class RightsizeReport:
    cluster: str
    headroom: float
    pods: int
    """How many were placed, without DaemonSets'."""
    pools: Sequence[PoolAdvice]
    unchecked: Sequence[Unchecked] = ()
    """What may run pods that the advice has no room for. The user has accepted each."""
    notes: Sequence[str] = ()
    without_requests: Sequence[WithoutRequests] = ()

    @property
    def priced_pools(self) -> list[PoolAdvice]:
        """Those whose cost is known both with the edit and without. The totals are theirs."""
        return [pool for pool in self.pools if None not in (pool.before.monthly_usd, pool.after.monthly_usd)]

    @property
    def monthly_usd(self) -> float | None:
        return _total([pool.after for pool in self.priced_pools])

    @property
    def monthly_usd_before(self) -> float | None:
        return _total([pool.before for pool in self.priced_pools])

    @property
    def monthly_saving_usd(self) -> float | None:
        """Negative if the pools must grow. None if no pool has a price."""
        before, after = self.monthly_usd_before, self.monthly_usd
        return None if before is None or after is None else round(before - after, 2)

    def to_json(self) -> dict[str, Any]:
        return {
            "cluster": self.cluster,
            "ok": True,
            "refusal": None,
            "headroomPercent": self.headroom,
            "pods": self.pods,
            "monthlyUsd": self.monthly_usd,
            "monthlyUsdBefore": self.monthly_usd_before,
            "monthlySavingUsd": self.monthly_saving_usd,
            "pools": [pool.to_json() for pool in self.pools],
            "unchecked": [each.to_json() for each in self.unchecked],
            "withoutRequests": [asdict(each) for each in self.without_requests],
            "notes": list(self.notes),
        }
