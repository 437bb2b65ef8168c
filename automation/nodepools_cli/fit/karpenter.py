"""Chooses a Karpenter pool's nodes among its sizes and zones, to suit the pods.

As in Karpenter, a node starts as any size in any zone, and each pod that joins it narrows that. It then gets
the largest that is left. This only decides which nodes the real scheduler is given.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodepools.scheduling import resources
from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.pods import Pod
from nodepools_cli.fit import limits
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.scheduler import PodSet, is_one_per_node

_Room = dict[NodeGroup, resources.Amounts]


@dataclass
class _Node:
    room: _Room
    """What is left for pods, by each kind of node that it may still be."""
    tenants: set[Pod] = field(default_factory=set)

    def take(self, pod: Pod, allowed: set[NodeGroup], count: int) -> int:
        """Add as many of these pods as it can hold, and return how many that is."""
        if alone := is_one_per_node(pod):
            count = int(pod not in self.tenants)
        copies = {group: pod.copies_in(room) for group, room in self.room.items() if group in allowed}
        if count := min(count, max(copies.values(), default=0)):
            taken = resources.times(pod.requests, -count)
            self.room = {g: resources.total([self.room[g], taken]) for g, n in copies.items() if n >= count}
            self.tenants |= {pod} if alone else set()
        return count


def choose_nodes(groups: Sequence[NodeGroup], batches: Sequence[PodSet]) -> dict[NodeGroup, NodeGroup]:
    """Each of `groups`, with the nodes that it gets. Those of a Karpenter pool share its maximum."""
    chosen = {group: group for group in groups}
    offers = defaultdict(list)
    for group in groups:
        if group.pool.is_karpenter:
            offers[group.pool.key].append(group)
    for own in offers.values():
        counts, first = _counts(own, batches), 0
        for group in own:
            chosen[group] = replace(group, numbers=range(first, first := first + counts[group]))
    return chosen


def _counts(offers: Sequence[NodeGroup], batches: Sequence[PodSet]) -> Counter[NodeGroup]:
    most = offers[0].pool.max
    empty = {group: dict(group.sample.allocatable) for group in offers}
    for daemon in (batch for batch in batches if batch.workload.per_node):
        for group in empty.keys() & daemon.allowed:
            empty[group] = resources.total([empty[group], resources.times(daemon.template.requests, -1)])
    nodes: list[_Node] = []
    for pod, allowed, left in _demands(empty, batches):
        for node in nodes:
            if not (left := left - node.take(pod, allowed, left)):
                break
        while left and len(nodes) < min(most, limits.NODES):
            nodes.append(_Node(empty))
            left -= nodes[-1].take(pod, allowed, left)

    counts, in_zone = Counter[NodeGroup](), Counter[str | None]()

    def rank(group: NodeGroup) -> tuple[int, ...]:
        room = group.sample.allocatable
        return -in_zone[_zone(group)], room["cpu"], room["memory"]

    for node in sorted(nodes, key=lambda node: len(set(map(_zone, node.room)))):
        counts[best := max(node.room, key=rank)] += 1
        in_zone[_zone(best)] += 1
    # The nodes that no pod has asked for leave the scheduler room for what this does not foresee.
    roomy = [group for group in offers if min(empty[group].values()) >= 0] or offers
    largest = {_zone(group): group for group in sorted(roomy, key=rank)}.values()
    spare = list(dict.fromkeys([*sorted(largest, key=rank, reverse=True), *counts]))
    for group, count in zip(spare, _shares(most - len(nodes), len(spare)), strict=True):
        counts[group] += count
    return counts


def _demands(empty: _Room, batches: Sequence[PodSet]) -> Iterator[tuple[Pod, set[NodeGroup], int]]:
    """Pods, the kinds of node that take one, and how many. Those with the least choice come first."""
    usable = {
        batch: [g for g in batch.allowed if g in empty and not batch.template.lacking(empty[g])]
        for batch in batches
        if not batch.workload.per_node
    }

    def order(batch: PodSet) -> tuple[object, ...]:
        others = (group for group in batch.allowed if group not in empty)
        elsewhere = any(not batch.template.lacking(group.sample.allocatable) for group in others)
        owner = batch.workload
        return not batch.count, elsewhere, -owner.priority, len(usable[batch]), owner.namespace, owner.name

    for batch in sorted((batch for batch in usable if usable[batch]), key=order):
        pod = replace(batch.template, namespace=batch.workload.namespace, labels=batch.workload.labels)
        terms = (*pod.anti_affinity, *(spread.term for spread in pod.spreads))
        parts = (
            _by_zone(usable[batch]) if any(t.topology_key == ZONE for t in terms) else {None: usable[batch]}
        )
        for part, count in zip(parts.values(), _shares(batch.count or 1, len(parts)), strict=True):
            if count:
                yield pod, set(part), count


def _by_zone(groups: Sequence[NodeGroup]) -> Mapping[str | None, list[NodeGroup]]:
    found = defaultdict(list)
    for group in groups:
        found[_zone(group)].append(group)
    return found


def _zone(group: NodeGroup) -> str | None:
    return group.sample.labels.get(ZONE)


def _shares(count: int, parts: int) -> list[int]:
    """As even as can be, with the larger ones first."""
    return [len(range(first, count, parts)) for first in range(parts)]
