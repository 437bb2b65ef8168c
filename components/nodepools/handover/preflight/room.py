"""The room on a pool's future nodes: the prediction, corrected by what live nodes report."""

from functools import cache, cached_property
from typing import NamedTuple

from pydantic import ValidationError

from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects
from nodepools.scheduling.nodes import INSTANCE_TYPE, OS, Node
from nodepools.scheduling.prediction import DISK, GPU_RESOURCES, machine_of, predict_room
from nodepools.scheduling.resources import MIB, UNIT, Amounts, amounts
from nodepools.spec import Pool

_OF_EVERY_NODE = ("cpu", "memory", "pods", DISK)


class _Sample(NamedTuple):
    """A pool's live nodes of one size."""

    reported: Amounts
    expected: Amounts
    """What is predicted for the settings that they were made with."""


class Room:
    def __init__(self, snapshot: Snapshot, changes: Changes) -> None:
        self._snapshot, self._changes = snapshot, changes
        self._samples_of = cache(self._sample)

    def of_new_node(self, change: PoolChange, size: str) -> Amounts:
        """The room on a new node of the pool. It lacks the resources that are not known."""
        room, samples = self._predict(change.pool, size), self._samples_of(change.pool.key)
        if same := samples.get(size.lower()):
            return _like(same, room, change.pool)
        for sample in samples.values():
            room = _carried_over(sample, room, change.pool)
        return room

    def of_renewed_node(self, change: PoolChange, node: Node) -> Amounts:
        """What the node that takes this one's place in a roll has."""
        size = node.labels.get(INSTANCE_TYPE, "")
        if not (sample := self._samples_of(change.pool.key).get(size.lower())):
            return node.allocatable
        own = _Sample(node.allocatable, sample.expected)
        return node.allocatable | _like(own, self._predict(change.pool, size), change.pool)

    def _predict(self, pool: Pool, size: str) -> Amounts:
        system = "windows" if pool.is_windows else "linux"
        room = predict_room(pool, size, self._capacities_mib.get((size.lower(), system)))
        if not pool.cloud.node_model().disk_is_known(pool, machine_of(pool, size)):
            room.pop(DISK, None)
        return room

    @cached_property
    def _capacities_mib(self) -> dict[tuple[str, str | None], int]:
        """By size and operating system, the least memory that any node of the cluster reports."""
        least: dict[tuple[str, str | None], int] = {}
        for node in self._snapshot.all("Node"):
            labels = objects.labels(node)
            if mib := amounts(node["status"].get("capacity")).get("memory", 0) // MIB:
                key = labels.get(INSTANCE_TYPE, "").lower(), labels.get(OS)
                least[key] = min(mib, least.get(key, mib))
        return least

    def _sample(self, key: str) -> dict[str, _Sample]:
        """By lower-case size, the pool's own live nodes, or else its predecessor's."""
        change = self._changes.pools[key]
        live, settings = self._snapshot.nodes_of(change.live), change.deployed or change.settings
        if not live and change.predecessor:
            live = self._snapshot.nodes_of(change.predecessor)
            logical = names.logical(change.predecessor.name, change.pool.cluster.owner)
            settings = self._changes.state.pool_settings(logical) or change.predecessor.settings
        by_size: dict[str, list[Amounts]] = {}
        for node in map(Node.from_object, live):
            if (size := node.labels.get(INSTANCE_TYPE)) and node.allocatable:
                by_size.setdefault(size, []).append(node.allocatable)
        model, samples = change.pool.cloud.node_model(), {}
        for size, each in by_size.items():
            try:
                before = model.as_deployed(change.pool, settings, size)
            except ValidationError:  # A later release deployed them, with a value that is unknown here.
                return {}
            reported = {
                name: min(node[name] for node in each)
                for name in _OF_EVERY_NODE
                if all(name in node for node in each)
            }
            # A node that has just started has no GPUs yet.
            reported |= {name: max(node.get(name, 0) for node in each) for name in GPU_RESOURCES.values()}
            samples[size.lower()] = _Sample(reported, self._predict(before, size))
        return samples


def _like(sample: _Sample, predicted: Amounts, pool: Pool) -> Amounts:
    """A node of the sample's size has what that reports, give or take what the edit changes."""
    reported, expected = sample
    room = dict(predicted)
    for name in reported.keys() & set(_OF_EVERY_NODE):
        if name in predicted and name in expected:
            room[name] = max(reported[name] + predicted[name] - expected[name], 0)
        elif name not in predicted and name not in expected:
            room[name] = reported[name]
    if pool.spec.max_pods:
        room["pods"] = pool.spec.max_pods * UNIT
    return room | _shared_gpus(sample, predicted)


def _carried_over(sample: _Sample, predicted: Amounts, pool: Pool) -> Amounts:
    """What settings outside config do to the sample, they will do to a node of another size too."""
    reported, expected = sample
    room, compared = dict(predicted), reported.keys() & expected.keys() & predicted.keys()
    for name in compared & {"cpu", "memory", DISK}:
        room[name] = max(predicted[name] - max(expected[name] - reported[name], 0), 0)
    if DISK in compared and reported[DISK] > 1.1 * expected[DISK]:
        del room[DISK]  # A script puts pods on another disk, whose size is not known.
    if "pods" in compared and expected["pods"] and not pool.spec.max_pods:
        # Such as prefix delegation, which lifts every size to about the same limit.
        scaled = predicted["pods"] * reported["pods"] // expected["pods"] // UNIT * UNIT
        room["pods"] = min(scaled, max(predicted["pods"], reported["pods"]))
    return room | _shared_gpus(sample, predicted)


def _shared_gpus(sample: _Sample, predicted: Amounts) -> Amounts:
    """Time-slicing and partitions offer each GPU several times."""
    return {
        name: predicted[name] * sample.reported[name] // sample.expected[name]
        for name in GPU_RESOURCES.values()
        if name in predicted and sample.reported.get(name, 0) > sample.expected.get(name, 0) > 0
    }
