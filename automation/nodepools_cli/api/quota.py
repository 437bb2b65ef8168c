"""What an account's quota must hold while old pools and their successors run side by side."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nodepools.run.report import ClusterReport, PoolStatus, written_sizes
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
    """Clouds set quotas by family of sizes. A node that Karpenter has yet to make is under its choices."""
    fewest_vcpus: int | None = None
    """`vcpus`, if Karpenter gave each new node the smallest of its sizes. None if it has no such choice."""


def peak(
    report: ClusterReport, wanted: Mapping[str, Mapping[str, Any]], catalog: SizeCatalog
) -> Quota | None:
    """The most that the pools need at once. None if no pool is replaced.

    `wanted` has the settings of the pools in config, by cloud name.
    Every new pool is made before any old one goes, unless by waves. Those need the most in the first wave
    or the last. A pool with several sizes counts as its largest, but Karpenter's live nodes as they are.
    """

    choices: dict[str, list[str]] = {}

    def vcpus_of(size: str) -> float | None:
        machine = catalog.machine(report.cloud, size)
        return machine.vcpus if machine else None

    def figure(size: str) -> float:
        return vcpus_of(size) or float("inf")

    def total(nodes: Counter[str], pick: Callable[..., str] = max) -> int | None:
        each = [(vcpus_of(pick(choices.get(size, [size]), key=figure)), n) for size, n in nodes.items()]
        known = [vcpus * count for vcpus, count in each if vcpus is not None]
        return round(sum(known)) if len(known) == len(each) else None

    def new_size(settings: Mapping[str, Any]) -> str:
        sizes: list[str] = settings.get("size") or ["unknown"]
        if settings.get("provisioner") != "karpenter" or len(sizes) == 1:
            return max(sizes, key=figure)
        choices[name := " or ".join(written_sizes(settings))] = sizes
        return name

    def running(pool: PoolStatus) -> list[str]:
        """The size of each node, the smallest first."""
        known = Counter(pool.karpenter.nodes_by_size if pool.karpenter else ())
        return sorted(known.elements(), key=figure) + [size_of[pool.cloud_name]] * (
            pool.nodes - known.total()
        )

    live = {pool.cloud_name: pool for pool in report.pools}
    size_of = {name: new_size(pool.settings) for name, pool in live.items()}
    size_of |= {name: new_size(settings) for name, settings in wanted.items()}
    now = Counter(size for pool in live.values() for size in running(pool))
    first, last = now.copy(), now.copy()
    for name in wanted:
        has, count = live[name].nodes if name in live else 0, report.node_counts.get(name, 0)
        waves = report.waves.get(name)
        first[size_of[name]] += max((waves.first_nodes if waves else count) - has, 0)
        last[size_of[name]] += max(count - has, 0)
        if waves:
            last.subtract(running(live[report.predecessors[name]])[: waves.removed_nodes])
    extra = (first | last) - now
    if not (report.predecessors and extra):
        return None
    nodes, vcpus = max(first.total(), last.total()), [total(now), total(first), total(last)]
    most = max(filter(None, vcpus), default=0) if None not in vcpus else None
    extra_vcpus = total(extra) if most is None else most - (vcpus[0] or 0)
    fewest = most and max(total(each, min) or 0 for each in (now, first, last))
    by_size = dict(sorted(extra.items()))
    return Quota(nodes, most, nodes - now.total(), extra_vcpus, by_size, None if fewest == most else fewest)
