"""Packs the pods that must move onto the nodes that the cluster will have, and says whom they preempt."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nodepools.handover.preflight.autoscalers import Growth
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.snapshot import ends_by_itself
from nodepools.kube import objects
from nodepools.scheduling.nodes import ZONE, Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.scheduler import Refusal, Scheduler

_FEWEST_RETRIES, _MOST_RETRIES = 4, 40
_PODS_IN_ALL_RETRIES = 2000


def pack(plan: NodePlan, moves: Sequence[PodToPlace], arrivals: list[Node]) -> "Packing":
    """A packing that leaves no pod over which could have a node, or if none is found, the first attempt."""

    def order(move: PodToPlace) -> tuple[object, ...]:
        pod = move.replacement
        if pod.node_rules not in choices:
            choices[pod.node_rules] = sum(map(pod.allows, plan.candidates))
        size = (-pod.requests.get("cpu", 0), -pod.requests.get("memory", 0))
        # The drain evicts broken pods first, and Pending ones take a new node as soon as it joins.
        turn = (move.node not in plan.renewed, ends_by_itself(move.pod), -pod.priority, move.required)
        return *turn, choices[pod.node_rules], size, objects.name(move.pod)

    choices: dict[str, int] = {}
    ordered = sorted(moves, key=order)
    first = last = Packing(plan, ordered, arrivals)
    excused = {
        move
        for move in first.left_over
        if not (move.required and choices[move.replacement.node_rules]) or first.has_consent(move)
    }
    if excused.issuperset(first.left_over):
        return first
    dice = random.Random(0)
    retries = min(max(_PODS_IN_ALL_RETRIES // len(plan.snapshot.pods), _FEWEST_RETRIES), _MOST_RETRIES)
    for retry in range(retries):
        if retry >= _FEWEST_RETRIES:
            dice.shuffle(ordered)
        elif retry:
            ordered.sort(key=set(last.left_over).__contains__, reverse=True)
        ordered.sort(key=excused.__contains__)
        last = Packing(plan, ordered, arrivals, spreads=retry % 2 == 0)
        if excused.issuperset(last.left_over):
            return last
    return first


class Packing:
    """One greedy attempt, in the order given, which itself preempts only placeholders.

    With `spreads`, each pod takes the emptiest node.
    """

    def __init__(
        self, plan: NodePlan, moves: Sequence[PodToPlace], arrivals: list[Node], *, spreads: bool = False
    ) -> None:
        self._snapshot, self._plan, self._spreads = plan.snapshot, plan, spreads
        self._new = [*plan.renewed.values(), *arrivals]
        self.usable = {*plan.usable, *arrivals}
        """The nodes that take pods with no help from an autoscaler."""
        self._added_nodes: set[Node] = set()
        moving = {objects.uid(move.pod) for move in moves}
        self._staying = [
            (pod, node)
            for name, node in plan.after.items()
            for pod in plan.snapshot.pods_by_node.get(name, ())
            if objects.uid(pod) not in moving and name not in plan.leaving
        ]
        self.scheduler = self._empty_cluster()
        self._held: dict[Node, Counter[str]] = defaultdict(Counter)
        """The room that pods of negative priority hold for others, which preempt them."""
        for pod, node in self._staying:
            if (running := plan.snapshot.running(pod)).priority >= 0:
                self.scheduler.bind(running, node)
            else:
                self._held[node].update(running.requests)
        self.placed: dict[PodToPlace, Node] = {}
        self.added: Counter[Growth] = Counter()
        """The nodes that autoscalers would have to add."""
        self.needs_growth: dict[PodToPlace, Growth] = {}
        """The pods that each of those nodes is added for."""
        # The drain moves the workloads that may be lost last.
        self.left_over = self._pack([move for move in moves if not self.has_consent(move)])
        self.left_over += self._pack(list(filter(self.has_consent, moves)))

    def has_consent(self, move: PodToPlace) -> bool:
        return self._plan.drain.allows_disruption(move.workload.name)

    def _empty_cluster(self) -> Scheduler:
        """The nodes, with no pods but those that DaemonSets put on the new ones."""
        scheduler = Scheduler(
            node for name, node in self._plan.after.items() if name not in self._plan.in_waves
        )
        for node in self._new:
            scheduler.add_with(node, self._snapshot.daemons)
        return scheduler

    def refusal(self, pod: Pod) -> Refusal:
        """The first filter that leaves a pod with no node."""
        nodes = list(filter(self._takes_pods, self.scheduler.allowed(pod)))
        for refusal, passes in self.scheduler.filters(pod).items():
            if not (nodes := list(filter(passes, nodes))):
                return refusal
        return Refusal.ROOM

    def victims(self) -> dict[PodToPlace, list[str]]:
        """For each pod that would preempt, the workloads that lose a pod to it.

        The scheduler preempts as soon as a pod finds no room, and does not wait for an autoscaler.
        """
        on_added_nodes = (move for move, node in self.placed.items() if node not in self.usable)
        by_priority: dict[int, list[PodToPlace]] = defaultdict(list)
        for move in (*self.left_over, *on_added_nodes):
            if move.node and move.replacement.priority > 0 and move.replacement.preempts:
                by_priority[move.replacement.priority].append(move)
        found: dict[PodToPlace, list[str]] = {}
        for priority, moves in by_priority.items():
            found |= self._victims_of(moves, priority)
        return found

    def _victims_of(self, moves: list[PodToPlace], priority: int) -> dict[PodToPlace, list[str]]:
        """As the scheduler does: take every lower pod off, place these, and put back those that still fit."""
        snapshot, may_lose = self._snapshot, self._plan.drain.allows_disruption
        running = [
            (snapshot.workloads.of(pod).name, snapshot.running(pod), node) for pod, node in self._staying
        ]
        running += [(move.workload.name, move.replacement, node) for move, node in self.placed.items()]
        scheduler = self._empty_cluster()
        lower: dict[Node, list[tuple[str, Pod]]] = defaultdict(list)
        for name, pod, node in running:
            if node in scheduler.free and pod.priority >= priority:
                scheduler.bind(pod, node)
            elif node in self.usable and pod.priority >= 0:
                lower[node].append((name, pod))
        # Where the scheduler has a choice, it may well take a workload that has no consent.
        cared_for = {node for node, pods in lower.items() if not all(may_lose(name) for name, _ in pods)}
        taken: dict[PodToPlace, Node] = {}
        for move in moves:
            nodes = [node for node in scheduler.feasible(move.replacement) if node in lower]
            if nodes:
                taken[move] = max(nodes, key=cared_for.__contains__)
                scheduler.bind(move.replacement, taken[move])
        evicted: dict[Node, set[str]] = defaultdict(set)
        for node in dict.fromkeys(taken.values()):
            in_turn = sorted(lower[node], key=lambda each: (-each[1].priority, not may_lose(each[0])))
            for name, pod in in_turn:
                filters = scheduler.filters(pod)
                conflicts = (Refusal.ROOM, Refusal.HOST_PORT, Refusal.ANTI_AFFINITY)
                if all(filters[each](node) for each in conflicts if each in filters):
                    scheduler.bind(pod, node)
                else:
                    evicted[node].add(name)
        return {move: sorted(evicted[node]) for move, node in taken.items() if evicted[node]}

    def _takes_pods(self, node: Node) -> bool:
        return node in self.usable or node in self._added_nodes

    def _pack(self, moves: list[PodToPlace]) -> list[PodToPlace]:
        """Place the pods, with new nodes only as a last resort. Returns those that are left over."""
        left = moves
        # Affinity and spread can admit a pod once others have been placed.
        for grow in (False, True):
            while left and len(rest := self._place(left, grow=grow)) < len(left):
                left = rest
        return left

    def _place(self, moves: Iterable[PodToPlace], *, grow: bool) -> list[PodToPlace]:
        left = []
        refused: set[object] = set()
        for move in moves:
            pod, node = move.replacement, None
            key = (move.workload, pod.node_rules, move.required, *pod.requests.values())
            if key not in refused:
                node = self._choose(move) or (self._grow(move) if grow else None)
            if node:
                self.scheduler.bind(pod, node)
                self.placed[move] = node
            else:
                refused.add(key)
                left.append(move)
        return left

    def _choose(self, move: PodToPlace) -> Node | None:
        pod = move.replacement
        if (own := self._plan.renewed.get(move.node)) and self.scheduler.admits(pod, own):
            return own
        nodes: Iterator[Node] = filter(self._takes_pods, self.scheduler.feasible(pod))
        if not move.node:  # The other nodes have not taken it so far.
            nodes = (node for node in nodes if node.name in self._plan.opened or node in self._added_nodes)
        if self._held and (pod.priority < 0 or not pod.preempts):
            nodes = (node for node in nodes if self._fits_beside_placeholders(pod, node))
        if self._spreads:
            return max(nodes, key=lambda node: self._share_left(pod, node), default=None)
        return next(nodes, None)

    def _fits_beside_placeholders(self, pod: Pod, node: Node) -> bool:
        free, held = self.scheduler.free[node], self._held[node]
        return all(amount + held[name] <= free[name] for name, amount in pod.requests.items() if name in free)

    def _share_left(self, pod: Pod, node: Node) -> float:
        free = self.scheduler.free[node]
        known = [name for name in pod.requests if node.allocatable.get(name)]
        return min((free[name] / node.allocatable[name] for name in known), default=1)

    def _grow(self, move: PodToPlace) -> Node | None:
        """Add a node for the pod, as an autoscaler would."""
        pod, daemons = move.replacement, self._snapshot.daemons
        filters = self.scheduler.filters(pod)
        del filters[Refusal.ROOM]
        filters.pop(Refusal.HOST_PORT, None)
        for growth in self._plan.growth:
            if self.added[growth] >= growth.limit or not self._can_count_on(growth, move):
                continue
            for template in growth.templates:
                node = template.named(f"{template.name} (added node {self.added.total()})")
                if not (pod.allows(node) and all(passes(node) for passes in filters.values())):
                    continue
                alone = Scheduler()
                alone.add_with(node, daemons)
                if alone.has_room(pod, node) and alone.has_free_ports(pod, node):
                    self.scheduler.add_with(node, daemons)
                    self._added_nodes.add(node)
                    self.added[growth] += 1
                    self.needs_growth[move] = growth
                    return node
        return None

    def _can_count_on(self, growth: Growth, move: PodToPlace) -> bool:
        """Cluster Autoscaler goes by the nodes that a pool has, and cannot ask for one in another zone."""
        pod = move.replacement
        if not move.node and growth.templates[0].name not in self._plan.opened:
            return False
        if not growth.cloud_picks_zone:
            return True
        zones = {node.labels.get(ZONE) for node in growth.templates}
        allowed = {node.labels.get(ZONE) for node in growth.templates if pod.allows(node)}
        return allowed == zones or any(map(pod.allows, self.usable))
