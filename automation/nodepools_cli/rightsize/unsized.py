"""Workloads that request no CPU or no memory. Nothing says how much they use, so they keep what they have."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodepools.scheduling import resources
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster
from nodepools_cli.fit.doubts import is_accepted
from nodepools_cli.fit.workloads import Workloads
from nodepools_cli.rightsize.candidates import Candidate, Offer
from nodepools_cli.rightsize.estimate import AdmittedPods

_SIZED = ("cpu", "memory")


@dataclass(frozen=True)
class Hold:
    """What a pool keeps for pods whose needs are not known."""

    current: Candidate
    resources: frozenset[str]
    """Each node keeps at least as much of these."""
    nodes: int

    @classmethod
    def whole(cls, current: Candidate) -> "Hold":
        return cls(current, frozenset(_SIZED), current.pool.count)

    def allows(self, offer: Offer) -> bool:
        own = self.current.offer
        if any(offer.capacity.get(name, 0) < own.capacity.get(name, 0) for name in self.resources):
            return False
        # With nothing to go by, not even a cheaper size of the same figures is known to do.
        return len(self.resources) < len(_SIZED) or (offer.usd or 0) >= (own.usd or 0)


def unsized(
    cluster: Cluster, workloads: Workloads, pods: Iterable[AdmittedPods]
) -> dict[AdmittedPods, list[str]]:
    """Each with what it does not request. The cloud's own pods are left out, as are accepted ones."""
    clouds = {
        (each.namespace, each.name) for each in cluster.cloud.node_model().system_pods(cluster).workloads
    }
    found = {}
    for each in pods:
        owner = each.workload
        is_clouds = (owner.namespace, owner.name) in clouds or (
            owner.namespace == "kube-system" and bool(workloads.live_on)
        )
        if not (is_clouds or is_accepted(workloads.accepted, owner.id)) and owner.wants_pods:
            found[each] = _missing(each.pod)
    return {each: missing for each, missing in found.items() if missing}


def hold(current: Candidate, pods: dict[AdmittedPods, list[str]]) -> Hold:
    """What the pool keeps. Not its count for a DaemonSet, or if an autoscaler sets that by requests."""
    own = {each: missing for each, missing in pods.items() if each.allows_any(current.groups)}
    keeps_count = not current.pool.spec.autoscale and any(not each.workload.per_node for each in own)
    missing = frozenset(name for names in own.values() for name in names)
    return Hold(current, missing, current.pool.count if keeps_count else 0)


def _missing(pod: Pod) -> list[str]:
    """What it does not request. Each container needs its own request, as it says nothing of the others."""
    whole = resources.amounts((pod.spec.get("resources") or {}).get("requests"))
    sidecars = filter(resources.is_sidecar, pod.spec.get("initContainers") or ())
    containers = [resources.requests({"containers": [each]}) for each in (*pod.spec["containers"], *sidecars)]
    return [name for name in _SIZED if not (whole.get(name) or all(name in each for each in containers))]
