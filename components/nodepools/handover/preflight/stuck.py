"""Pods that are stuck in a way that this edit does not help, so that they or their fellows cannot leave."""

from collections.abc import Collection, Iterable, Iterator

from nodepools.handover.drain.health import START_SECONDS, ordinal, replica_failure
from nodepools.handover.preflight import budgets, evictions
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import Risk
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.spec.resolved import GENERATION_LABEL

_MEND = "mend that first"


class Stuck:
    """Finds the stuck pods. `placed` has the uids of those that get a node through this edit.

    Our drain moves a stuck pod first, which gives it a chance if its node is at fault. A roll does not.
    """

    def __init__(self, plan: NodePlan, placed: Collection[str]) -> None:
        self._snapshot, self._plan, self._placed = plan.snapshot, plan, placed
        self._nodes = {objects.name(node): node for node in plan.snapshot.all("Node")}

    def problems(self, evicted: Iterable[Object]) -> Iterator[Risk]:
        by_workload: dict[Workload, list[Object]] = {}
        for pod in evicted:
            by_workload.setdefault(self._snapshot.workloads.of(pod), []).append(pod)
        every_budget = self._snapshot.workloads.budgets_in_use.values()
        any_used_up = not all(each.get("status", {}).get("disruptionsAllowed") for each in every_budget)
        for workload, pods in by_workload.items():
            if any_used_up:
                yield from filter(None, (self._budget_used_up(pod, workload) for pod in pods))
            if workload.long_running:
                yield from self._last_pod(workload, pods)
                yield from self._lower_ordinal(workload, pods)
        yield from self._never_ending()

    def _never_ending(self) -> Iterator[Risk]:
        """A drain waits for a pod that is being deleted, for as long as its kubelet reports it running."""
        for pod in filter(objects.terminating, self._snapshot.pods):
            node, metadata = objects.node_name(pod), pod["metadata"]
            overdue = self._snapshot.now - objects.timestamp(metadata["deletionTimestamp"]) > START_SECONDS
            leaves = node in self._plan.drained or node in self._plan.rolled
            if (
                overdue
                and leaves
                and self._snapshot.workloads.must_move(pod)
                and objects.ready(self._nodes[node])
            ):
                finalizers = ", ".join(metadata.get("finalizers") or ())
                fix = f"see to its finalizers ({finalizers})" if finalizers else "delete it with --force"
                reason = f"has the pod {metadata['name']}, which is stuck terminating"
                name = self._snapshot.workloads.of(pod).name
                yield Risk("stuck-terminating", name, reason, fix, blocks=True, node=node)

    def _will_be_ready(self, pod: Object) -> bool:
        """Whether it is ready, starting, or waiting for a node that this edit gives it."""
        return self._snapshot.is_well(pod) or (
            not objects.node_name(pod) and objects.uid(pod) in self._placed
        )

    def _has_a_chance(self, pod: Object) -> bool:
        if self._will_be_ready(pod):
            return True
        return objects.node_name(pod) in self._plan.drained and self._node_may_be_at_fault(pod)

    def _node_may_be_at_fault(self, pod: Object) -> bool:
        """Whether the node is down, runs nothing else either, or is of a pool that suits none of the pods."""
        snapshot, name = self._snapshot, objects.node_name(pod)
        beside = snapshot.pods_to_move(name)
        if not objects.ready(self._nodes[name]) or (len(beside) > 1 and not any(map(objects.ready, beside))):
            return True
        working = filter(objects.ready, snapshot.workloads.of(pod).active_pods)
        return all(self._pool_of(objects.node_name(other)) != self._pool_of(name) for other in working)

    def _pool_of(self, node_name: str) -> tuple[str | None, str | None]:
        """Its key and generation."""
        labels = objects.labels(self._nodes[node_name]) if node_name in self._nodes else {}
        return self._plan.pool_of.get(node_name), labels.get(GENERATION_LABEL)

    def _budget_used_up(self, pod: Object, workload: Workload) -> Risk | None:
        """A blocker, if the pod's budget waits for other pods that will not get ready."""
        ours = objects.node_name(pod) in self._plan.drained
        may_surge = ours and bool(evictions.way(pod, self._snapshot, self._plan.drain).extra_pods)
        # A workload that has a stuck pod may well get no new one ready.
        surges = may_surge and all(map(self._has_a_chance, workload.active_pods))
        refusal = budgets.refusal(pod, workload, self._snapshot, surges=surges)
        if not (
            refusal and (refusal.code == budgets.USED_UP or (may_surge and refusal.code == budgets.STRICT))
        ):
            return None
        (budget,) = self._snapshot.workloads.budgets(pod)
        is_well = self._snapshot.is_well(pod)
        if ours and not is_well and self._plan.resumes:
            return None
        pods = self._snapshot.pods_under_budget[objects.name(budget)]
        workloads = set(map(self._snapshot.workloads.of, pods))
        counts = self._has_a_chance if ours and is_well else self._will_be_ready
        stuck = [each for each in pods if not counts(each)]
        if not (stuck or any(replica_failure(each) is not None for each in workloads)):
            return None
        at_best = len(pods) - len(stuck) + sum(map(_pods_to_come, workloads)) + (1 if surges else 0)
        required = budget["status"].get("desiredHealthy", 0)
        if at_best > required or (not is_well and at_best == required > 0):
            return None
        name, node = budget["metadata"]["name"], objects.node_name(pod)
        reason = f"has the PodDisruptionBudget {name}, which allows no eviction while {_why_short(stuck)}"
        fix = f"{_MEND}, or {'relax the budget' if is_well else budgets.ALWAYS_ALLOW}"
        return Risk("budget-stuck", workload.name, reason, fix, blocks=True, node=node)

    def _last_pod(self, workload: Workload, leaving: list[Object]) -> Iterator[Risk]:
        """Our drain never takes the last available pod of a workload that wants more than one."""
        pods = workload.active_pods
        well = list(filter(self._will_be_ready, pods))
        if (workload.replicas or len(pods)) < 2 or len(well) + _pods_to_come(workload) != 1:
            return
        if last := next((pod for pod in leaving if objects.ready(pod)), None):
            node, stuck = objects.node_name(last), [pod for pod in pods if not self._will_be_ready(pod)]
            if node not in self._plan.drained:
                reason = f"is down while the cloud renews its one ready pod's node, as {_why_short(stuck)}"
                yield Risk("last-pod", workload.name, reason, _MEND, node=node)
            elif any(map(self._has_a_chance, stuck)):
                reason = "has one ready pod, so the run stops unless another turns ready on its new node"
                yield Risk("last-pod", workload.name, reason, f"mend {_names(stuck)} first", node=node)
            else:
                reason = f"would lose its last ready pod, as {_why_short(stuck)}"
                yield Risk("last-pod", workload.name, reason, _MEND, blocks=True, node=node)

    def _lower_ordinal(self, workload: Workload, leaving: list[Object]) -> Iterator[Risk]:
        """By default, a StatefulSet makes a pod only when all those before it are ready."""
        if not workload.ordered:
            return
        stuck = [pod for pod in workload.active_pods if not self._has_a_chance(pod)]
        if (first := min(stuck, key=ordinal, default=None)) is None:
            return
        for pod in leaving:
            node = objects.node_name(pod)
            if ordinal(pod) > ordinal(first) and (objects.ready(pod) or node in self._plan.drained):
                reason = f"makes no pod while {_why_short([first])}, so {_names([pod])} would not come back"
                yield Risk(
                    "lower-ordinal", workload.name, reason, "mend that pod first", blocks=True, node=node
                )


def _pods_to_come(workload: Workload) -> int:
    """How many more pods its controller is about to make."""
    if replica_failure(workload) is not None:
        return 0
    return max((workload.replicas or 0) - len(workload.active_pods), 0)


def _names(pods: list[Object]) -> str:
    first = str(pods[0]["metadata"]["name"])
    return first if len(pods) == 1 else f"{first} and {len(pods) - 1} more"


def _why_short(stuck: list[Object]) -> str:
    if not stuck:
        return "its controller cannot make its other pods (ReplicaFailure)"
    return f"{_names(stuck)} {'is' if len(stuck) == 1 else 'are'} not ready"
