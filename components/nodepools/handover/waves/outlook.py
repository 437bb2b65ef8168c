"""What the waves of an edit would do to the workloads on the way. The rest of the check judges the end."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, permutations

from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.waves import Waves
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.placement import CAUSES, minds_zones
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.waves.board import Board, Wave
from nodepools.handover.waves.choice import next_wave
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.scheduling.nodes import ZONE, Node
from nodepools.scheduling.scheduler import Refusal

_MOST_ORDERS = 6
_RAISE = "raise `rollout.maxSurge`"


def risks(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """The waves must end in whichever order the cloud fills the new pools' zones."""
    if not (changes := [change for change in plan.changes.pools.values() if change.waves]):
        return
    templates = [list(map(Node.any_of, plan.new_nodes.predictions(change))) for change in changes]
    zones = list(dict.fromkeys(node.labels.get(ZONE, "") for nodes in templates for node in nodes))
    minded = any(minds_zones(move.replacement) for move in moves)
    for order in islice(permutations(zones), _MOST_ORDERS if minded else 1):
        board = Board(plan.snapshot, plan.cluster, plan.leaving, plan.after)
        for node in plan.outcomes[0]:
            if not node.name.startswith(tuple(f"{change.pool.cloud_name} " for change in changes)):
                board.add(node)
        due = everything = [
            _Replacement(plan, board, change, sorted(nodes, key=lambda node: order.index(_zone(node))))
            for change, nodes in zip(changes, templates, strict=True)
        ]
        due.sort(key=lambda item: item.waves.may_leave_pending)
        while due := [item for item in due if item.grow()]:
            for item in due:
                yield from item.drain(may_leave_pending=due[-1].waves.may_leave_pending)
        for item in everything:
            yield from item.drain_the_rest()


def _zone(node: Node) -> str:
    return node.labels.get(ZONE, "")


class _Replacement:
    """One pool's waves. `templates` has a new node for each zone, the cloud's favourite first."""

    def __init__(self, plan: NodePlan, board: Board, change: PoolChange, templates: list[Node]) -> None:
        assert change.waves
        self._plan, self._board, self._pool, self._templates = plan, board, change.pool, templates
        self.waves: Waves = change.waves
        self._old = [objects.name(node) for pool in self.waves.old for node in plan.snapshot.nodes_of(pool)]
        own = map(objects.name, plan.snapshot.nodes_of(change.live))
        self._new = [name for name in own if name in plan.after]

    def grow(self) -> bool:
        """Adds the nodes that there is room for. False once the pool has them all."""
        while len(self._new) < self.waves.room(len(self._old)):
            sizes = Counter(map(self._board.zone, self._new))
            template = min(self._templates, key=lambda node: sizes[_zone(node)])
            self._new.append(f"{self._pool.cloud_name} (new node {len(self._new)})")
            self._board.add(template.named(self._new[-1]))
        return len(self._new) < self.waves.size

    def drain(self, *, may_leave_pending: bool) -> Iterator[Risk]:
        wave = next_wave(self._board, self._old, self._new, self.waves.to_remove(len(self._old)))
        yield from self._risks(wave, may_leave_pending)
        for name in wave.nodes:
            self._old.remove(name)
            self._board.remove(name)

    def drain_the_rest(self) -> Iterator[Risk]:
        """The nodes that go with their pool. They count in a spread, which the end's check leaves out."""
        snapshot = self._plan.snapshot
        for name in self._old:
            for pod in self._board.empty(name, ()).pending:
                if snapshot.running(pod).spreads and not self._gets_another_node(pod):
                    code, cause, fix = CAUSES[Refusal.SPREAD]
                    workload = snapshot.workloads.of(pod).name
                    yield Risk(code, workload, f"has nowhere to go: {cause}", fix, blocks=True, node=name)

    def _risks(self, wave: Wave, may_leave_pending: bool) -> Iterator[Risk]:
        def risk(code: str, workload: str, reason: str, fix: str, *, blocks: bool = False) -> Risk:
            return Risk(code, workload, reason, fix, node=wave.nodes[-1], blocks=blocks)

        of, board = self._plan.snapshot.workloads.of, self._board
        gone = [pod for pod in wave.pending if self._gets_another_node(pod)]
        board.pending = [pod for pod in board.pending if not any(pod is each for each in gone)]
        stuck = [workload for workload in wave.stuck if workload not in set(map(of, gone))]
        for victim, workload in wave.victims.items():
            reason = f"would be preempted by {workload.name}, which has no room during the waves"
            yield risk("preempted", victim.name, reason, _RAISE, blocks=True)
        for workload in stuck if may_leave_pending else ():
            reason = "would have more pods Pending at once during the waves than it can spare"
            fix = f"{_RAISE}, or give it a PodDisruptionBudget that lets more be down"
            yield risk("wave-stuck", workload.name, reason, fix, blocks=True)
        for workload in dict.fromkeys(map(of, wave.pending)):
            if workload in set(map(of, gone)):
                reason = "will have a pod Pending during the waves, until an autoscaler adds a node"
                yield risk("waits-for-autoscaler", workload.name, reason, f"to avoid that, {_RAISE}")
            elif not may_leave_pending:
                reason = f"has nowhere to go while the pool has only {len(self._new)} of its new nodes"
                yield risk("wave-no-room", workload.name, reason, _RAISE, blocks=True)
            else:
                what = "will be down" if workload.replicas == 1 else "will be short of a pod"
                reason = f"{what} from when its node is removed until a new one has joined"
                yield risk("waits-for-wave", workload.name, reason, f"to avoid that, {_RAISE}")

    def _gets_another_node(self, pod: Object) -> bool:
        """From an autoscaler, or as a serverless pod. A pool that may have no extra node cannot grow."""
        model, cluster = self._plan.snapshot.running(pod), self._plan.cluster
        if cluster.cloud.node_model().serverless_target(cluster, model.namespace, model.labels):
            return True
        usable = (node for node in self._plan.templates if self.waves.surge or node.name != self.waves.pool)
        return any(map(model.allows, usable))


def suggestions(changes: Changes) -> Iterator[WorkloadProblem]:
    """For each new pool that is made whole, although it asks for waves or is on the old one's reservation."""
    cluster = changes.cluster
    replaced = {pool.name for change in changes.pools.values() for pool in change.replaces}
    unpaired = {pool.name for pool in changes.to_delete if pool.nodes} - replaced
    for key, change in changes.pools.items():
        old = change.predecessor
        if unpaired and not (old or change.live) and change.pool.spec.rollout.max_surge is not None:
            reason = (
                f"gets all the nodes of pool {key} at once, since it is not clear which pool that replaces"
            )
            fix = "for waves, keep its key or its labels and taints, or rename one pool in each run"
            yield WorkloadProblem.of_cluster(Problem("no-waves", cluster.key, reason, fix), pool=key)
        if not (old and old.nodes) or change.live or change.pool.spec.rollout.max_surge is not None:
            continue
        before = changes.state.pool_settings(names.logical(old.name, cluster.owner)) or old.settings
        for path in cluster.cloud.reservation_settings:
            if change.settings.get(path) and change.settings[path] == before.get(path):
                reason = (
                    f"needs room for {change.nodes} more nodes in its reservation (`{path}`), since the new "
                    "pool is made before the old one goes"
                )
                fix = "if that is full, set the pool's `rollout.maxSurge` to 0, or to the room that it has"
                yield WorkloadProblem.of_cluster(Problem("reservation", cluster.key, reason, fix), pool=key)
