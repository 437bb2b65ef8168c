"""Why no node admits a pod, however empty the nodes are."""

from nodepools.handover.preflight import volumes
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.snapshot import Snapshot, volume_zones
from nodepools.problem import Problem
from nodepools.scheduling.nodes import Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.selectors import describe


class Obstacles:
    """Pods with the same rules share a cause, which has no subject until `Risk.because` gives it one."""

    def __init__(self, snapshot: Snapshot, plan: NodePlan) -> None:
        self._snapshot, self._plan = snapshot, plan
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
            reason = f"it does not tolerate the taints of the pools that remain ({keys})"
            return Problem("taint", "", reason, "add the toleration, or keep a pool without them")
        claim = pod.unreachable_claims(closest)[0]
        where, fix = volumes.out_of_reach(self._snapshot.volumes[claim])
        return Problem("volume-out-of-reach", "", f"it uses the claim {claim}, whose volume {where}", fix)

    def open_zone(self, pod: Pod) -> Problem:
        """The cause for a pod that has a node only if the cloud happens to choose the right zones."""
        claims = (self._snapshot.volumes[claim] for claim in pod.volume_affinity)
        zones = ", ".join(sorted({zone for volume in claims for zone in volume_zones(volume)}))
        need = f"it needs a node in {zones}" if zones else "it needs nodes in certain zones"
        reason = f"{need}, and the cloud chooses the zones of {' and '.join(self._plan.uneven)}"
        fix = (
            "give that pool the same number of nodes for each zone, or list only the zones that it needs in "
            "`zones`"
        )
        return Problem("open-zone", "", reason, fix)
