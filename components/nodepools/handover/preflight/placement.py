"""Says which pods have no node to move to, and why."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nodepools.handover.preflight import volumes
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.packing import Packing, pack
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import volume_zones
from nodepools.kube import objects
from nodepools.problem import Problem
from nodepools.scheduling.nodes import HOSTNAME, Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.scheduler import Refusal
from nodepools.scheduling.selectors import describe
from nodepools.spec import catalog
from nodepools.spec.taints import is_startup_key

_STARTUP_FIX = "see to the agent that lifts it. A pool gets one safely only with new nodes, as by `revision`"
CAUSES = {
    Refusal.ROOM: (
        "no-room",
        "the remaining nodes have no room for its requests",
        "add nodes, or use a larger size",
    ),
    Refusal.HOST_PORT: (
        "host-port",
        "too few remaining nodes have its hostPort free",
        "add nodes, or change the port",
    ),
    Refusal.ANTI_AFFINITY: (
        "anti-affinity",
        "pod anti-affinity leaves too few nodes or zones for it",
        "add some, or make the rule preferred",
    ),
    Refusal.AFFINITY: (
        "affinity",
        "no node beside the pods that its pod affinity names can take it",
        "make room there, or make the rule preferred",
    ),
    Refusal.SPREAD: (
        "spread",
        "its topology spread allows too few pods on the remaining nodes, and cordoned or tainted nodes count "
        "in it",
        "add nodes, or give that constraint `nodeTaintsPolicy: Honor` or `whenUnsatisfiable: ScheduleAnyway`",
    ),
}
"""The code, the reason and the fix for each of the scheduler's refusals."""


class Obstacles:
    """Why no node admits a pod, however empty the nodes are.

    Pods with the same rules share a cause, which has no subject until `Risk.because` gives it one.
    """

    def __init__(self, plan: NodePlan) -> None:
        self._plan = plan
        self._known: dict[object, Problem | None] = {}

    def of(self, pod: Pod) -> Problem | None:
        """What keeps it off the node that comes closest. None if some node admits it."""
        if (key := (pod.node_rules, *pod.volume_affinity)) not in self._known:
            self._known[key] = None if any(map(pod.allows, self._plan.candidates)) else self._cause(pod)
        return self._known[key]

    def _cause(self, pod: Pod) -> Problem:
        def distance(node: Node) -> tuple[int, bool]:
            """The pool that this edit adds or changes is the one that the pod is meant for."""
            untouched = node.name not in self._plan.opened
            failures = len(pod.unmet(node)) + len(pod.untolerated(node)) + len(pod.unreachable_claims(node))
            return failures + untouched, untouched

        if not self._plan.candidates:
            return Problem("no-nodes", "", "no node remains that takes pods", "keep or add a pool with nodes")
        closest = min(self._plan.candidates, key=distance)
        if unmet := pod.unmet(closest):
            rules = " and ".join(map(describe, unmet))
            reason = f"no remaining pool that it could use matches its node selector or affinity ({rules})"
            return Problem("selector", "", reason, "keep a pool that does, or change the selector")
        if taints := pod.untolerated(closest):
            keys = ", ".join(taint["key"] for taint in taints)
            if all(is_startup_key(taint["key"]) for taint in taints):
                reason = f"nothing lifts the start-up taint {keys} from the nodes that remain"
                return Problem("startup-taint", "", reason, _STARTUP_FIX)
            reason = f"it does not tolerate the taints of the pools that remain ({keys})"
            return Problem("taint", "", reason, "add the toleration, or keep a pool without them")
        claim = pod.unreachable_claims(closest)[0]
        where, fix = volumes.out_of_reach(self._plan.snapshot.volumes[claim])
        return Problem("volume-out-of-reach", "", f"it uses the claim {claim}, whose volume {where}", fix)

    def open_zone(self, pod: Pod) -> Problem:
        """The cause for a pod that has a node only if the cloud happens to choose the right zones."""
        claims = (self._plan.snapshot.volumes[claim] for claim in pod.volume_affinity)
        zones = ", ".join(sorted({zone for volume in claims for zone in volume_zones(volume)}))
        need = f"it needs a node in {zones}" if zones else "it needs nodes in certain zones"
        reason = f"{need}, and the cloud chooses the zones of {' and '.join(self._plan.uneven)}"
        fix = (
            "give that pool the same number of nodes for each zone, or list only the zones that it needs in "
            "`zones`"
        )
        return Problem("open-zone", "", reason, fix)


class Rescheduling:
    """Where the moving pods would land. They must fit whichever zones the cloud gives the new nodes."""

    def __init__(self, plan: NodePlan, moves: Sequence[PodToPlace]) -> None:
        self._plan = plan
        self._obstacles = Obstacles(plan)
        outcomes = plan.outcomes
        if len(outcomes) > 1 and not any(minds_zones(move.replacement) for move in moves):
            outcomes = outcomes[:1]
        self._packings = [pack(plan, moves, arrivals) for arrivals in outcomes]
        self._failures = Counter(
            workload for each in self._packings for workload in {move.workload for move in each.left_over}
        )

    @property
    def added_nodes(self) -> int:
        """How many nodes autoscalers would have to add."""
        return max(packing.added.total() for packing in self._packings)

    @property
    def placed(self) -> set[str]:
        """The uids of the pods that get a node."""
        return {objects.uid(move.pod) for packing in self._packings for move in packing.placed}

    def problems(self, of: Collection[PodToPlace], lead: str = "has nowhere to go") -> Iterator[Risk]:
        """What these pods risk in any of the outcomes. `lead` starts the reason of one that is left over."""
        for packing in self._packings:
            victims = packing.victims()
            for move, names in victims.items():
                if move in of:
                    yield from self._preempts(move, names, lead)
            homeless = [
                move for move in packing.left_over if move in of and move.node and move not in victims
            ]
            yield from self._each_left_over(homeless, packing, lead)
            for move, node in packing.placed.items():
                if move in of and move.required and move.node and node.unknown_sizes:
                    yield from _on_unknown_size(move, node)
            for move, growth in packing.needs_growth.items():
                if move in of and move.required and move not in victims:
                    reason = f"will be Pending until {growth.source} adds a node"
                    fix = "to avoid that, add nodes first"
                    yield Risk("waits-for-autoscaler", move.workload.name, reason, fix, node=move.node)

    def _each_left_over(self, moves: list[PodToPlace], packing: Packing, lead: str) -> Iterator[Risk]:
        """A workload's pods mostly share their cause, which is then worked out once."""
        causes: dict[object, Risk | None] = {}
        for move in moves:
            if (key := (move.workload, move.required, move.replacement.node_rules)) not in causes:
                causes[key] = self._left_over(move, packing, lead)
            if risk := causes[key]:
                yield replace(risk, node=move.node)

    def _preempts(self, move: PodToPlace, victims: list[str], lead: str) -> Iterator[Risk]:
        """Each victim has a blocker of its own, so that only its own consent lets it be preempted."""
        name, fix = move.workload.name, "add nodes first, or use a larger size"
        final = move.node in self._plan.leaving or move.node in self._plan.rolled
        for victim in victims:
            reason = f"would be preempted to make room for {name}"
            yield Risk("preempted", victim, reason, fix, blocks=True, node=move.node, final=final)
        if cared_for := [victim for victim in victims if not self._plan.drain.allows_disruption(victim)]:
            reason = f"{lead}: it would get room only by preempting {', '.join(cared_for)}"
            yield Risk(
                "preempts", name, reason, fix, blocks=True, node=move.node, final=final, harms_others=True
            )

    def _left_over(self, move: PodToPlace, packing: Packing, lead: str) -> Risk | None:
        pod, name, cluster = move.replacement, move.workload.name, self._plan.cluster
        obstacle = self._obstacles.of(pod)
        if target := cluster.cloud.node_model().serverless_target(cluster, pod.namespace, pod.labels):
            if refusal := cluster.cloud.node_model().serverless_refusal(pod):
                reason = f"{lead}: {target} selects it. {refusal}"
                return Risk("serverless-refuses", name, reason, "keep a pool for it", blocks=move.required)
            reason = f"has no room on the remaining nodes, and will move to {target}"
            return Risk("goes-serverless", name, reason, "check that it can run there")
        if not move.required:
            if obstacle and pod.allows(self._plan.before[move.node]):
                return Risk.because(obstacle, name, "is not ready, and will have no node to recover on")
            return None
        if obstacle:
            return Risk.because(obstacle, name, lead, blocks=True)
        by_chance = self._failures[move.workload] < len(self._packings)
        if self._plan.uneven and (by_chance or _lacks_zone(pod, packing, self._plan)):
            return Risk.because(self._obstacles.open_zone(pod), name, lead, blocks=True)
        code, cause, fix = CAUSES[refused := packing.refusal(pod)]
        if refused is Refusal.HOST_PORT and move.workload.of_operator and objects.critical(move.pod):
            # An add-on that needs a node for each pod, as Calico's Typha, is sized by the count of nodes.
            reason = f"must be scaled down by its operator, since {cause}"
            return Risk(code, name, reason, "check that it does so, or add nodes")
        if ahead := {
            m.workload.name for m, node in packing.placed.items() if not m.required and pod.allows(node)
        }:
            cause += f", once the pods of {', '.join(sorted(ahead))} that are not ready have theirs"
        return Risk(code, name, f"{lead}: {cause}", fix, blocks=True)


def _on_unknown_size(move: PodToPlace, node: Node) -> Iterator[Risk]:
    if not move.replacement.requests.keys().isdisjoint({"cpu", "memory"}):
        reason = f"may not fit on {' or '.join(node.unknown_sizes)}, whose figures the catalog lacks"
        fix = f"give its vcpus, memoryGib and maxPods in {catalog.OWN_FILE}"
        yield Risk("unknown-size", move.workload.name, reason, fix, blocks=True, node=move.node)


def minds_zones(pod: Pod) -> bool:
    terms = (*pod.affinity, *pod.anti_affinity, *(spread.term for spread in pod.spreads))
    return "zone" in pod.node_rules or any(term.topology_key != HOSTNAME for term in terms)


def _lacks_zone(pod: Pod, packing: Packing, plan: NodePlan) -> bool:
    """Whether a new node would admit the pod, had it been put in another zone."""
    return any(map(pod.allows, plan.arriving)) and not any(map(pod.allows, packing.usable))
