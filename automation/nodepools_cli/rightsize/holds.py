"""What a pool keeps for pods whose needs are not known.

Nothing says how much a workload without requests uses, so it keeps what it has. An autoscaled workload
keeps room for its maximum on pools that cannot grow with it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodepools.scheduling import resources
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster
from nodepools_cli.fit import autoscalers, limits
from nodepools_cli.fit.documents import Key
from nodepools_cli.fit.nodes import node_groups
from nodepools_cli.fit.scheduler import Outcomes
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_cli.rightsize.candidates import Candidate, Offer
from nodepools_cli.rightsize.estimate import AdmittedPods
from nodepools_cli.rightsize.trials import Prover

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
    system = cluster.cloud.node_model().system_pods(cluster)
    clouds = {(each.namespace, each.name) for each in system.workloads}
    found = {}
    for each in pods:
        owner = each.workload
        is_clouds = (owner.namespace, owner.name) in clouds or (
            owner.namespace == "kube-system" and bool(workloads.live_on)
        )
        if not (is_clouds or workloads.accepts(owner.id)) and owner.wants_pods:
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


class ScaleUp(NamedTuple):
    workloads: Workloads
    """With those at their maximum that the pools hold at it today."""
    grown: Mapping[str, Sequence[str]]
    """By pool, the names of those."""
    held: Mapping[str, Sequence[str]]
    """By pool, the names of the others. They could fill it, so it must not shrink."""


def scale_up(cluster: Cluster, workloads: Workloads, today: Outcomes, prover: Prover) -> ScaleUp:
    """Raises workloads to their maximum where the pools hold it. `today` says where each can run."""

    def pools(workload: WorkloadSpec) -> set[str]:
        groups = (group for each in today[workload] for group in each.large_enough)
        return {group.pool.key for group in groups if group.in_config}

    def at_maximum(chosen: Mapping[WorkloadSpec, int]) -> list[WorkloadSpec]:
        return [_with_more(each, chosen[each]) if each in chosen else each for each in workloads.items]

    def names(chosen: Sequence[WorkloadSpec]) -> dict[str, list[str]]:
        return {key: [each.full_name for each in chosen if key in pools(each)] for key in cluster.pools}

    extra = {
        each: pods
        for each, pods in _extra_pods(workloads).items()
        if pods > 0 and pools(each) and not any(cluster.pools[key].spec.autoscale for key in pools(each))
    }
    full = {key for each in extra for key in pools(each)}
    if extra and sum(each.pods for each in at_maximum(extra)) <= limits.PODS // 2:
        refused = {each.id for each in prover.run(node_groups(cluster), at_maximum(extra)).refused}
        full = {key for each in workloads.items if each.id in refused for key in pools(each)}
    grown = {each: pods for each, pods in extra.items() if not pools(each) & full}
    held = [each for each in extra if each not in grown]
    return ScaleUp(replace(workloads, items=at_maximum(grown)), names(list(grown)), names(held))


def _extra_pods(workloads: Workloads) -> dict[WorkloadSpec, int]:
    """How many pods autoscalers may add. Of live workloads that share a name, the last takes them."""
    maximum, now, last = autoscalers.maximums(workloads.context), Counter[Key](), {}
    for each in workloads.items:
        if each.wants_pods and not workloads.accepts(each.id):
            now[each.key] += each.pods
            last[each.key] = each
    return {each: max(maximum[key], each.most_pods) - now[key] for key, each in last.items()}


def _with_more(workload: WorkloadSpec, pods: int) -> WorkloadSpec:
    *first, last = workload.replicas
    return replace(workload, replicas=[*first, replace(last, count=last.count + pods)])
