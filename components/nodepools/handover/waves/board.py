"""A model of where the pods of each wave would go."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from nodepools.handover import marks
from nodepools.handover.drain import protection, record
from nodepools.handover.preflight import evictions
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import objects
from nodepools.kube.budgets import required_pods
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.scheduling.nodes import ZONE, Node
from nodepools.scheduling.scheduler import Scheduler
from nodepools.scheduling.taints import CORDON
from nodepools.spec import Cluster


@dataclass
class Wave:
    """The nodes of one pool that are emptied together."""

    nodes: list[str]
    opens: bool = False
    """Whether their pods need room on the old nodes that go later, which otherwise stay cordoned."""
    pending: list[Object] = field(default_factory=list)
    """The pods that find no node."""
    stuck: list[Workload] = field(default_factory=list)
    """The workloads that would have more pods Pending than they may, so that the drain could not end."""
    victims: dict[Workload, Workload] = field(default_factory=dict)
    """The workloads that a Pending pod would preempt, each with that pod's."""
    evicts_first: bool = False
    """Whether a pod that could have its new one first finds a place only once it has gone."""

    @property
    def harm(self) -> tuple[bool, bool]:
        return bool(self.stuck or self.victims), bool(self.pending)


class Board:
    """A cluster's nodes and pods, as the waves move them. Nodes go by their names.

    The `leaving` nodes are cordoned. `changed` has any others that are not as the snapshot shows them.
    """

    def __init__(
        self, snapshot: Snapshot, cluster: Cluster, leaving: Collection[str], changed: Mapping[str, Node] = {}
    ) -> None:
        self._snapshot, self._drain, self._owner = snapshot, cluster.spec.drain, cluster.owner
        self._live = {objects.name(node): node for node in snapshot.all("Node")}
        self.nodes = {
            name: changed[name] if name in changed and name not in leaving else self._uncordoned(node)
            for name, node in self._live.items()
        }
        self._scheduler = Scheduler(self.nodes.values())
        self._closed = {self.nodes[name] for name in leaving}
        self._pods: dict[str, list[Object]] = defaultdict(list)
        """On each node, those that would need another. A placeholder needs none, and holds no room."""
        for name, node in self.nodes.items():
            for pod in snapshot.pods_by_node.get(name, ()):
                if objects.priority(pod) >= 0:
                    self._scheduler.bind(snapshot.running(pod), node)
            self._pods[name] = list(filter(self._moves, snapshot.pods_to_move(name)))
        self._slow: dict[str, bool] = {}
        recorded = record.read_with_copies(snapshot.all("Node"), cluster.owner)
        self._were_well = {key for key, health in recorded.items() if health.healthy}
        self.pending = [
            pod for pod in snapshot.pods_to_move("") if self._workload(pod).key in self._were_well
        ]
        """The pods that waves have left without a node."""
        self._place_pending()

    def add(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._scheduler.add_with(node, self._snapshot.daemons)
        self._place_pending()

    def remove(self, name: str) -> None:
        self._scheduler.remove(self.nodes.pop(name))

    def failing(self) -> list[Object]:
        """The pods that have a node and do not get ready, of workloads that were well before the waves."""
        pods = (pod for found in self._pods.values() for pod in found if not self._must_run(pod))
        kept = (pod for pod in pods if not self._drain.allows_disruption(self._workload(pod).name))
        return [pod for pod in kept if self._workload(pod).key in self._were_well]

    def workloads_on(self, name: str) -> int:
        return len(set(map(self._workload, self._pods[name])))

    def zone(self, name: str) -> str:
        return self.nodes[name].labels.get(ZONE, "")

    def is_going(self, name: str) -> bool:
        """Whether the node is dead, or a drain of ours has begun on it."""
        node = self._live[name]
        return not objects.ready(node) or objects.annotation(node, marks.EXCLUDED_BY) == self._owner

    def is_slow(self, name: str) -> bool:
        """Whether the node has a pod that must be waited for."""
        if name not in self._slow:
            pods, now = self._snapshot.pods_to_move(name), self._snapshot.now
            self._slow[name] = any(protection.why_wait(pod, self._workload(pod), now) for pod in pods)
        return self._slow[name]

    def empty(self, name: str, opened: Collection[str], *, undo: bool = False) -> Wave:
        """Moves the node's pods, while these other leaving nodes are open. With `undo` it only tries."""
        scheduler, node, running = self._scheduler, self.nodes[name], self._snapshot.running
        scheduler.cordoned = self._closed - {self.nodes[each] for each in opened if each != name}
        pods = sorted(self._pods[name], key=self._turn)
        placed, left = self._move(pods, node, surges=True)
        placed_later, left = self._move(left, node, surges=False)
        for pod in left:
            scheduler.unbind(running(pod), node)
        pending = list(filter(self._must_run, left))
        wave = Wave([name], bool(opened), pending, self._stuck(pods, pending), self._victims(pending))
        wave.evicts_first = bool(placed_later)
        for pod, place in (*placed, *placed_later):
            if undo:
                scheduler.unbind(running(pod), place)
            else:
                self._pods[place.name].append(pod)
        if undo:
            for pod in pods:
                scheduler.bind(running(pod), node)
        else:
            self._pods[name] = []
            self.pending += pending
        return wave

    def _move(
        self, pods: list[Object], node: Node, *, surges: bool
    ) -> tuple[list[tuple[Object, Node]], list[Object]]:
        """Returns the pods that have moved off the node, each with its place, and those that are still there.

        An old pod counts in a spread until it goes. Without `surges`, all go first whose budgets allow that.
        """
        scheduler, running = self._scheduler, self._snapshot.running
        rules = self._snapshot.surge_rules(self._drain)
        placed: list[tuple[Object, Node]] = []
        set_aside: dict[Workload, list[Object]] = defaultdict(list)
        # An affinity or a spread can admit a pod once others have moved.
        waiting: list[Object] = []
        while len(waiting) != len(pods):
            waiting, pods = pods, []
            for pod in waiting:
                extra = evictions.way(pod, self._snapshot, self._drain).extra_pods
                extra = extra if surges or rules.is_needed(pod) else 0
                there = set_aside[self._workload(pod)]
                while there and len(there) >= extra:
                    scheduler.unbind(running(there.pop()), node)
                if not extra:
                    scheduler.unbind(running(pod), node)
                if place := self._place(pod):
                    placed.append((pod, place))
                    there += [pod] if extra else []
                else:
                    pods.append(pod)
                    if not extra:
                        scheduler.bind(running(pod), node)
        for pod in (pod for there in set_aside.values() for pod in there):
            scheduler.unbind(running(pod), node)
        return placed, pods

    def _turn(self, pod: Object) -> tuple[object, ...]:
        requests = self._snapshot.running(pod).requests
        size = (-amount for amount in (requests.get("cpu", 0), requests.get("memory", 0)))
        return not self._must_run(pod), -objects.priority(pod), *size, objects.name(pod)

    def _place(self, pod: Object) -> Node | None:
        """Binds the pod to a node that takes it: one that stays, if there is any."""
        model = self._snapshot.running(pod)
        nodes = self._scheduler.feasible(model)
        node = next(nodes, None)
        if node in self._closed:
            node = next((each for each in nodes if each not in self._closed), node)
        if node:
            self._scheduler.bind(model, node)
        return node

    def _place_pending(self) -> None:
        self._scheduler.cordoned = self._closed
        waiting, self.pending = self.pending, []
        for pod in sorted(waiting, key=self._turn):
            node = self._place(pod)
            (self._pods[node.name] if node else self.pending).append(pod)

    def _stuck(self, pods: list[Object], pending: list[Object]) -> list[Workload]:
        """One that has a pod Pending already needs leave to lose another, even if that one has a place."""
        earlier, now = (Counter(map(self._keeper, each)) for each in (self.pending, pending))
        stuck = []
        for pod in filter(self._must_run, pods):
            keeper = self._keeper(pod)
            down = earlier[keeper] + max(now[keeper], 1 if earlier[keeper] else 0)
            if down and down > self._may_be_down(pod):
                stuck.append(self._workload(pod))
        return list(dict.fromkeys(stuck))

    def _keeper(self, pod: Object) -> str:
        """What counts the pod as missing: its budget, or else its workload."""
        budgets = self._snapshot.workloads.budgets(pod)
        return objects.uid(budgets[0]) if budgets else self._workload(pod).key

    def _may_be_down(self, pod: Object) -> int:
        workloads, workload = self._snapshot.workloads, self._workload(pod)
        if not (budgets := workloads.budgets(pod)) or workload.operator_keeps(budgets[0]):
            return 1
        wanted = workloads.wanted_under(budgets[0])
        allowed = wanted - required_pods(budgets[0]["spec"], wanted)
        return min(allowed, 1 if workload.ordered else max(wanted - 1, 1))

    def _victims(self, pending: list[Object]) -> dict[Workload, Workload]:
        found = {}
        for pod in pending:
            model = self._snapshot.running(pod)
            if model.priority <= 0 or not model.preempts:
                continue
            for node in self._scheduler.allowed(model):
                lower = [each for each in self._pods[node.name] if objects.priority(each) < model.priority]
                free = Counter(self._scheduler.free[node])
                for each in lower:
                    free.update(self._snapshot.running(each).requests)
                fits = all(amount <= free[name] for name, amount in model.requests.items())
                kept = list(filter(self._must_run, lower))
                if fits and kept and node not in self._scheduler.cordoned:
                    found[self._workload(kept[0])] = self._workload(pod)
                    break
        return found

    def _uncordoned(self, node: Object) -> Node:
        found = Node.from_object(node)
        if objects.annotation(node, marks.CORDONED_BY) != self._owner:
            return found
        return replace(found, taints=[taint for taint in found.taints if taint["key"] != CORDON["key"]])

    def _workload(self, pod: Object) -> Workload:
        return self._snapshot.workloads.of(pod)

    def _moves(self, pod: Object) -> bool:
        return bool(objects.controller(pod)) and objects.priority(pod) >= 0 and not ends_by_itself(pod)

    def _must_run(self, pod: Object) -> bool:
        is_well = self._snapshot.is_well(pod) or not objects.node_name(pod)
        return is_well and not self._drain.allows_disruption(self._workload(pod).name)
