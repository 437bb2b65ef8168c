"""What an account's quota must hold while old pools and their successors run side by side."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodepools.run.report import ClusterReport
from nodepools.spec.catalog import SizeCatalog


@dataclass(frozen=True)
class Quota:
    """A cluster's pools at their peak. A count of vCPUs is None if a size is not in the catalog."""

    nodes: int
    vcpus: int | None
    extra_nodes: int
    """How many more than are running now."""
    extra_vcpus: int | None
    extra_nodes_by_size: dict[str, int]
    """Clouds set quotas by family of sizes."""


def peak(
    report: ClusterReport, wanted: Mapping[str, Mapping[str, Any]], catalog: SizeCatalog
) -> Quota | None:
    """The most that the pools need at once. None if no pool is replaced.

    `wanted` has the settings of the pools in config, by cloud name.
    Every new pool is made before any old one goes. A pool with several sizes counts as its largest.
    """

    def vcpus_of(size: str) -> float | None:
        machine = catalog.machine(report.cloud, size)
        return machine.vcpus if machine else None

    def total(nodes: Counter[str]) -> int | None:
        each = [(vcpus_of(size), count) for size, count in nodes.items()]
        known = [vcpus * count for vcpus, count in each if vcpus is not None]
        return round(sum(known)) if len(known) == len(each) else None

    def largest(settings: Mapping[str, Any]) -> str:
        sizes: list[str] = settings.get("size") or ["unknown"]
        return max(sizes, key=lambda size: vcpus_of(size) or float("inf"))

    live = {pool.cloud_name: pool for pool in report.pools}
    now, extra = Counter[str](), Counter[str]()
    for pool in live.values():
        now[largest(wanted.get(pool.cloud_name) or pool.settings)] += pool.nodes
    for name, settings in wanted.items():
        has = live[name].nodes if name in live else 0
        extra[largest(settings)] += max(report.node_counts.get(name, 0) - has, 0)
    extra = +extra
    if not (report.predecessors and extra):
        return None
    return Quota(
        (now + extra).total(),
        total(now + extra),
        extra.total(),
        total(extra),
        dict(sorted(extra.items())),
    )
