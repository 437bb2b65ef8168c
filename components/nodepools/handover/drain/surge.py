"""Which pods move with the new one first, and how many at once. The check and the drain both ask here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodepools.handover.drain.health import replica_failure
from nodepools.handover.drain.quota_room import QuotaRoom
from nodepools.kube import objects
from nodepools.kube.budgets import forbids_evictions, required_pods
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload, WorkloadIndex
from nodepools.scheduling.nodes import HOSTNAME
from nodepools.scheduling.pods import Pod
from nodepools.spec import Drain


class Way(NamedTuple):
    """How a pod moves."""

    extra_pods: int
    """The most that its Deployment gets beyond its replicas. With 0, the pod is evicted first."""
    reason: str = ""
    """Why it is evicted first."""
    fix: str = ""
    """What would let its new pod start first, if that is in the hands of whoever deploys."""


@dataclass
class SurgeRules:
    """The rules, for one moment's objects. `is_well` says whether a pod is ready or may be about to be."""

    settings: Drain
    workloads: WorkloadIndex
    claims: Mapping[str, Object]
    quotas: QuotaRoom
    is_well: Callable[[Object], bool]
    _ways: dict[Workload, Way] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.quotas.count(self.workloads)

    def way(self, pod: Object) -> Way:
        """A workload's pods are alike, so all go the way of the first that is asked about."""
        workload = self.workloads.of(pod)
        if workload not in self._ways:
            self._ways[workload] = self._way(pod, workload)
        return self._ways[workload]

    def is_needed(self, pod: Object) -> bool:
        """Whether the pod's budget allows no eviction without an extra pod."""
        return any(self._spare_pods(budget) <= 0 for budget in self.workloads.budgets(pod))

    def _way(self, pod: Object, workload: Workload) -> Way:
        if reason := self._obstacle(pod, workload):
            return Way(0, reason)
        copies, quota = self.quotas.copies(pod)
        if copies < 1:
            reason = f"the ResourceQuota {quota} has no room for another pod"
            return Way(0, reason, f"raise the ResourceQuota {quota}")
        if workload.replicas == 1 and self.settings.single_replicas == "evict":
            return Way(0, "`drain.singleReplicas` is evict", "set `drain.singleReplicas: restart`")
        if workload.replicas != 1 and not self.settings.surge:
            return Way(0, "`drain.surge` is false", "set `drain.surge: true`")
        return Way(min(copies, _max_surge(workload)))

    def _obstacle(self, pod: Object, workload: Workload) -> str | None:
        """What rules a surge out in the workload itself."""
        if not workload.is_a("Deployment"):
            return "only a Deployment can have extra pods"
        if not _max_surge(workload):
            return "its strategy allows no extra pod"
        lasting = objects.lasting_claims(pod["spec"], objects.namespace(pod))
        if not all(shareable(self.claims.get(claim)) for claim in lasting):
            return "its volume takes one node at a time"
        if any("resourceClaimName" in claim for claim in pod["spec"].get("resourceClaims") or ()):
            return "its device takes one node at a time"
        model = Pod(pod["spec"], objects.namespace(pod), objects.labels(pod))
        # An anti-affinity by host keeps the new pod only off a node that leaves anyway.
        if any(term.topology_key != HOSTNAME and term.selects(model) for term in model.anti_affinity):
            return "its anti-affinity leaves no place for another pod"
        if any(term.topology_key == HOSTNAME and term.selects(model) for term in model.affinity):
            return "its affinity keeps its pods on one node"
        if is_being_released(workload) and self._is_stuck(workload):
            return "its release is stuck"
        for budget in self.workloads.budgets(pod):
            # A single replica has no other way to say that it must never be down.
            if self._spare_pods(budget) < 0 or (forbids_evictions(budget) and workload.replicas != 1):
                return "its budget allows no eviction"
        return None

    def _is_stuck(self, workload: Workload) -> bool:
        paused = (workload.controller or {})["spec"].get("paused")
        return bool(paused or replica_failure(workload)) or not all(map(self.is_well, workload.active_pods))

    def _spare_pods(self, budget: Object) -> int:
        wanted = self.workloads.wanted_under(budget)
        return wanted - required_pods(budget["spec"], wanted)


def outdated_pods(workload: Workload) -> int:
    """How many of a Deployment's pods a release has yet to replace."""
    status = (workload.controller or {}).get("status", {}) if workload.is_a("Deployment") else {}
    return max(0, int(status.get("replicas", 0) - status.get("updatedReplicas", 0)))


def is_being_released(workload: Workload) -> bool:
    makers = {
        (objects.controller(pod) or {}).get("uid")
        for pod in workload.active_pods
        if not objects.is_set_aside(pod)
    }
    return len(makers) > 1 or bool(outdated_pods(workload))


def shareable(claim: Object | None) -> bool:
    """Whether two nodes can mount the claim at once."""
    modes = claim["spec"].get("accessModes", ()) if claim else ()
    return "ReadWriteMany" in modes or "ReadOnlyMany" in modes


def _max_surge(workload: Workload) -> int:
    strategy = (workload.controller or {})["spec"].get("strategy", {})
    if strategy.get("type") == "Recreate" or not workload.replicas:
        return 0
    most = strategy.get("rollingUpdate", {}).get("maxSurge", "25%")
    return math.ceil(objects.scaled(most, workload.replicas))
