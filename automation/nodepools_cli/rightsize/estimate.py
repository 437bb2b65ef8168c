"""A quick model of where `fit` would put the pods. It only decides what the real scheduler is asked."""

import copy
import heapq
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodepools.scheduling import resources
from nodepools.scheduling.nodes import Node
from nodepools.scheduling.pods import Pod, PodTerm
from nodepools.scheduling.resources import MIB, Amounts
from nodepools.scheduling.scheduler import Refusal, Scheduler
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.placement import placing_order
from nodepools_cli.fit.scheduler import is_one_per_node
from nodepools_cli.fit.workloads import WorkloadSpec

# When it scores nodes, the scheduler assumes these for a container that requests nothing.
_ASSUMED = {"cpu": 100, "memory": 200 * MIB}


@dataclass(eq=False)
class AdmittedPods:
    """The pods of one workload that have the same spec."""

    workload: WorkloadSpec
    pod: Pod
    count: int
    selected: bool = False
    """Some pod's affinity, anti-affinity or spread counts these pods."""
    _allows: dict[Node, bool] = field(default_factory=dict)

    def allows(self, node: Node) -> bool:
        if node not in self._allows:
            self._allows[node] = self.pod.allows(node)
        return self._allows[node]

    def allows_any(self, groups: Iterable[NodeGroup]) -> bool:
        return any(self.allows(group.sample) for group in groups)

    @cached_property
    def terms(self) -> list[PodTerm]:
        return [*self.pod.affinity, *self.pod.anti_affinity, *(spread.term for spread in self.pod.spreads)]

    @cached_property
    def minds_neighbours(self) -> bool:
        """Whether more than room decides which pods it can run beside."""
        return bool(self.selected or self.terms or self.pod.host_ports)

    @cached_property
    def one_per_node(self) -> bool:
        return is_one_per_node(self.pod)

    @cached_property
    def scored(self) -> tuple[int, int]:
        own = [resources.requests({"containers": [each]}) for each in self.pod.spec["containers"]]
        cpu, memory = (
            max(sum(each.get(name, assumed) for each in own), self.pod.requests.get(name, 0))
            for name, assumed in _ASSUMED.items()
        )
        return cpu, memory

    def per_node(self, room: Amounts) -> int:
        """How many of them an empty node holds."""
        most = self.pod.copies_in(room)
        return min(most, 1) if self.one_per_node else most


def demand(pods: Iterable[AdmittedPods]) -> Amounts:
    return resources.total(resources.times(each.pod.requests, each.count) for each in pods)


class Daemons:
    """The pods that run on every node which they allow."""

    def __init__(self, pods: Sequence[AdmittedPods]) -> None:
        self.pods = pods
        self._rooms: dict[Node, Amounts] = {}

    def on(self, node: Node) -> list[AdmittedPods]:
        return [each for each in self.pods if each.allows(node)]

    def room(self, node: Node) -> Amounts:
        """What they leave of a node. It is negative where they do not fit."""
        if node not in self._rooms:
            taken = demand(self.on(node))
            self._rooms[node] = resources.total([node.allocatable, resources.times(taken, -1)])
        return self._rooms[node]

    def fewest_nodes(
        self, groups: Sequence[NodeGroup], pods: Sequence[AdmittedPods], total: Amounts
    ) -> int | None:
        """A lower bound on the nodes that hold `total` and each of `pods`. None if no number of them can."""
        samples = [group.sample for group in groups]
        rooms = [self.room(sample) for sample in samples]
        if any(amount < 0 for room in rooms for amount in room.values()):
            return None
        shares = [(n, max(room.get(name, 0) for room in rooms)) for name, n in total.items() if n > 0]
        for each in pods:
            fitting = (each.per_node(room) for s, room in zip(samples, rooms, strict=True) if each.allows(s))
            shares.append((each.count, max(fitting, default=0)))
        if not all(room for _, room in shares):
            return None
        return max((-(-amount // room) for amount, room in shares), default=0)

    def leave_room(self, pods: AdmittedPods, groups: Iterable[NodeGroup]) -> bool:
        """Whether an otherwise empty node of some group would take one of these pods."""
        return any(pods.allows(group.sample) and pods.per_node(self.room(group.sample)) for group in groups)


class _ScoredNode:
    def __init__(self, node: Node, free: Amounts, daemons: Sequence[AdmittedPods]) -> None:
        self.node, self.free = node, free
        # `fit` gives the scheduler each node with the system pods' share already taken off.
        reserved = demand(each for each in daemons if each.workload.system)
        daemons = [each for each in daemons if not each.workload.system]
        self.cpu, self.memory = (max(node.allocatable[name] - reserved.get(name, 0), 1) for name in _ASSUMED)
        self.scored_cpu = self.cpu - sum(each.scored[0] for each in daemons)
        self.scored_memory = self.memory - sum(each.scored[1] for each in daemons)

    def copy(self, node: Node) -> "_ScoredNode":
        other = copy.copy(self)
        other.node, other.free = node, dict(self.free)
        return other

    def score(self, pods: AdmittedPods) -> int:
        """LeastAllocated plus BalancedAllocation, as kube-scheduler rounds them. -1 if it has no room."""
        requests, free = pods.pod.requests, self.free
        for name, amount in requests.items():
            if amount > free.get(name, 0):
                return -1
        cpu, memory = pods.scored
        least = max(self.scored_cpu - cpu, 0) * 100 // self.cpu
        least += max(self.scored_memory - memory, 0) * 100 // self.memory
        cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
        skew = abs((free["cpu"] - cpu) / self.cpu - (free["memory"] - memory) / self.memory)
        return least // 2 + (int(100 - 50 * skew) if cpu or memory else 0)

    def bind(self, pods: AdmittedPods) -> None:
        for name, amount in pods.pod.requests.items():
            self.free[name] -= amount
        self.scored_cpu -= pods.scored[0]
        self.scored_memory -= pods.scored[1]


class _Estimate:
    def __init__(
        self, groups: Sequence[NodeGroup], daemons: Daemons, seed: int, *, minds_neighbours: bool
    ) -> None:
        self._tie = random.Random(seed).random  # The scheduler breaks ties at random.
        self._scheduler = Scheduler()
        self._nodes: dict[NodeGroup, list[_ScoredNode]] = {}
        for group in groups:
            room, own = daemons.room(group.sample), daemons.on(group.sample)
            empty = _ScoredNode(group.sample, room, own)
            if not minds_neighbours:  # Then no node needs a name of its own.
                self._nodes[group] = [empty.copy(group.sample) for _ in range(group.size)]
                continue
            nodes = group.nodes(group.size)
            self._nodes[group] = list(map(empty.copy, nodes))
            for node in nodes:
                self._scheduler.add(node)
                for daemon in (each for each in own if each.minds_neighbours):
                    self._scheduler.bind(daemon.pod, node)

    def place(self, pods: AdmittedPods, count: int) -> int:
        """Put each pod on the node that scores best. Returns how many are left."""
        nodes = [node for group, own in self._nodes.items() if pods.allows(group.sample) for node in own]
        best = [(-score, self._tie(), n) for n, node in enumerate(nodes) if (score := node.score(pods)) >= 0]
        heapq.heapify(best)
        for left in range(count, 0, -1):
            refused = []
            if pods.minds_neighbours:
                tests = [
                    test for why, test in self._scheduler.filters(pods.pod).items() if why != Refusal.ROOM
                ]
                while best and not all(test(nodes[best[0][2]].node) for test in tests):
                    refused.append(heapq.heappop(best))
            if not best:
                return left
            node = nodes[number := heapq.heappop(best)[2]]
            node.bind(pods)
            if pods.minds_neighbours:
                self._scheduler.bind(pods.pod, node.node)
            if (score := node.score(pods)) >= 0:
                heapq.heappush(best, (-score, self._tie(), number))
            if pods.pod.affinity or pods.pod.spreads:  # This pod may have opened a node that was refused.
                for entry in refused:
                    heapq.heappush(best, entry)
        return 0


def first_unplaced(
    pods: Sequence[AdmittedPods], groups: Sequence[NodeGroup], daemons: Daemons, seed: int
) -> AdmittedPods | None:
    """Pods that the scheduler would probably leave Pending on these nodes."""

    def order(each: AdmittedPods) -> tuple[object, ...]:
        return placing_order(
            each.workload, each.pod, (group for group in groups if each.allows(group.sample))
        )

    run = _Estimate(groups, daemons, seed, minds_neighbours=any(each.minds_neighbours for each in pods))
    pending = {each: each.count for each in sorted(pods, key=order) if each.count}
    before = math.inf
    while pending and sum(pending.values()) < before:
        before = sum(pending.values())
        for each, count in pending.items():
            pending[each] = run.place(each, count)
            if pending[each] and not (each.pod.affinity or each.pod.spreads):
                return each
        pending = {each: count for each, count in pending.items() if count}
    return next(iter(pending), None)
