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
    Every new pool is made before any old one goes, unless by waves. Those need the most in the first wave
    or the last. A pool with several sizes counts as its largest.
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
    size_of = {name: largest(pool.settings) for name, pool in live.items()}
    size_of |= {name: largest(settings) for name, settings in wanted.items()}
    now = Counter[str]()
    for name, pool in live.items():
        now[size_of[name]] += pool.nodes
    first, last = now.copy(), now.copy()
    for name in wanted:
        has, count = live[name].nodes if name in live else 0, report.node_counts.get(name, 0)
        waves = report.waves.get(name)
        first[size_of[name]] += max((waves.first_nodes if waves else count) - has, 0)
        last[size_of[name]] += max(count - has, 0)
        if waves:
            last[size_of[report.predecessors[name]]] -= waves.removed_nodes
    extra = (first | last) - now
    if not (report.predecessors and extra):
        return None
    nodes, vcpus = max(first.total(), last.total()), [total(now), total(first), total(last)]
    most = max(filter(None, vcpus), default=0) if None not in vcpus else None
    extra_vcpus = total(extra) if most is None else most - (vcpus[0] or 0)
    return Quota(nodes, most, nodes - now.total(), extra_vcpus, dict(sorted(extra.items())))
