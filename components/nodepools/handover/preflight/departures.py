"""The pods on the nodes that leave or are renewed, and the one fate that each has."""

from collections import Counter
from collections.abc import Collection

from nodepools.handover.drain import protection
from nodepools.handover.preflight import evictions
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.snapshot import ends_by_itself
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.run import report


class Departures:
    def __init__(self, plan: NodePlan) -> None:
        self._snapshot, self._plan = plan.snapshot, plan
        self.drained = [pod for name in sorted(plan.drained) for pod in plan.snapshot.pods_to_move(name)]
        """The pods that our drain must see off."""
        self.rolled = [pod for name in sorted(plan.rolled) for pod in plan.snapshot.pods_to_move(name)]
        """Those that the cloud's drain evicts."""
        emptied = sorted(plan.drained | plan.rolled)
        on_them = (pod for name in emptied for pod in plan.snapshot.pods_by_node.get(name, ()))
        self.pinned = list(filter(plan.snapshot.workloads.made_for_node, on_them))
        """Those that an operator made for one of these nodes."""
        everything = {objects.uid(pod): pod for pod in (*self.drained, *self.rolled)}
        self.counts = Counter(map(plan.snapshot.workloads.of, everything.values()))
        """How many of both each workload has."""
        self.evicted = [pod for pod in everything.values() if not self._is_waited_for(pod)]

    def moves(self) -> list[report.WorkloadMove]:
        """What our own drain evicts, and in which way."""
        counts = Counter(
            (*self._names(pod), evictions.way(pod, self._snapshot, self._plan.drain))
            for pod in self.evicted
            if objects.node_name(pod) in self._plan.drained
        )
        return [
            report.WorkloadMove(
                workload=workload,
                pool=pool,
                pods=count,
                extra_pods=min(way.extra_pods, count),
                reason=way.reason,
            )
            for (workload, pool, way), count in sorted(counts.items())
        ]

    def fates(self, given_up: Collection[str]) -> list[report.WorkloadFate]:
        """What becomes of each pod. `given_up` are the workloads that would block without consent."""
        nodes = self._plan.leaving | self._plan.rolled
        counts = Counter(
            (*self._names(pod), self._fate(pod, given_up))
            for pod in self._snapshot.pods
            if objects.node_name(pod) in nodes
        )
        return [
            report.WorkloadFate(workload=workload, pool=pool, pods=count, fate=fate)
            for (workload, pool, fate), count in sorted(counts.items())
        ]

    def _fate(self, pod: Object, given_up: Collection[str]) -> report.Fate:
        workload, node = self._snapshot.workloads.of(pod), objects.node_name(pod)
        if self._snapshot.workloads.belongs_to_node(pod):
            is_lost = workload.name in given_up and not objects.is_daemon(pod)
            return "may be lost" if is_lost else "goes with its node"
        if objects.terminating(pod) or workload in self._snapshot.unwanted:
            return "finishes"
        if workload.name in given_up or not (node in self._plan.drained or node in self._plan.rolled):
            return "may be lost"
        if self._is_waited_for(pod):
            return "finishes"
        return "moves" if objects.controller(pod) else "may be lost"

    def _names(self, pod: Object) -> tuple[str, str]:
        return self._snapshot.workloads.of(pod).name, self._plan.pool_of[objects.node_name(pod)]

    def _is_waited_for(self, pod: Object) -> bool:
        if objects.node_name(pod) not in self._plan.drained or not ends_by_itself(pod):
            return False
        workload = self._snapshot.workloads.of(pod)
        return bool(protection.why_wait(pod, workload, self._snapshot.now, self.counts[workload]))
