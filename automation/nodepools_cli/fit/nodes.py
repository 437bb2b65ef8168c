"""The nodes that a cluster's config can give, with every pool at its largest."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodepools.scheduling.nodes import Node
from nodepools.scheduling.prediction import DISK, machine_of, predict_node, unknown_sizes
from nodepools.scheduling.resources import UNIT, Amounts, amounts, times, total
from nodepools.spec import Cluster, Pool

DISKS = "nodepools/attached-disks"
"""A resource that stands for the volumes which a node can attach, and which a pod mounts."""
_STAND_IN = amounts({"cpu": "1900m", "memory": "6Gi", "pods": "110", DISK: "16Gi"})
"""The real scheduler needs some room to try a size that has no figures. What lands there is in doubt."""


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """A pool's nodes of one size in one zone. They differ from `sample` only in name.

    Each group of a Karpenter pool has all of its nodes, until `choose_nodes` shares them out.
    """

    pool: Pool
    sample: Node
    numbers: range
    """The positions of these nodes among all of the pool's."""

    @property
    def size(self) -> int:
        return len(self.numbers)

    @property
    def in_config(self) -> bool:
        return self.pool.cluster.pools.get(self.pool.key) is self.pool

    def nodes(self, count: int) -> list[Node]:
        return [self.sample.named(f"{self.pool.cloud_name}-{number}") for number in self.numbers[:count]]


def allocatable(groups: Iterable[NodeGroup]) -> Amounts:
    """What all of their nodes have together."""
    return total(times(group.sample.allocatable, group.size) for group in groups)


def node_groups(cluster: Cluster) -> list[NodeGroup]:
    pools = [*cluster.pools.values(), *cluster.cloud.node_model().builtin_pools(cluster)]
    return [group for pool in pools for group in _groups(pool)]


def counted_sizes(pool: Pool) -> Sequence[str]:
    """The pool's sizes, less those that only a pattern matches and whose room would be a guess."""
    named = {size.lower() for size in pool.spec.size}
    guessed = {size for size in unknown_sizes(pool) if size.lower() not in named} if pool.is_karpenter else ()
    return [size for size in pool.sizes if size not in guessed] or pool.sizes


def _kinds(pool: Pool) -> Iterator[tuple[str, str | None, range]]:
    """A pool's nodes take its sizes and its zones in turn, unless Karpenter chooses."""
    sizes = counted_sizes(pool)
    zones: Sequence[str | None] = pool.cloud.node_model().likely_zones(pool) or [None]
    if pool.is_karpenter:
        yield from ((size, zone, range(pool.max)) for size in sizes for zone in zones if pool.max)
        return
    combinations = math.lcm(len(sizes), len(zones))
    for first in range(min(combinations, pool.max)):
        yield sizes[first % len(sizes)], zones[first % len(zones)], range(first, pool.max, combinations)


def _groups(pool: Pool) -> Iterator[NodeGroup]:
    model = pool.cloud.node_model()
    for size, zone, numbers in _kinds(pool):
        node = predict_node(pool, size, zone)
        if node.unknown_sizes:
            node = replace(node, allocatable=_STAND_IN | node.allocatable)
        disks = int(model.disks_per_node(machine_of(pool, size)))
        node = replace(node, allocatable=node.allocatable | {DISKS: disks * UNIT})
        # The real scheduler sees only the labels that are predicted, so our own reasoning must too.
        yield NodeGroup(pool, node.as_known(), numbers)
