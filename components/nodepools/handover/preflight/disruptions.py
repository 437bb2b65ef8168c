"""The edits that evict running pods by themselves, with no regard for budgets."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from nodepools.discovery.changes import Changes
from nodepools.handover.preflight.edits import new_taints
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling import taints
from nodepools.scheduling.pods import Pod

_PROFILE = "eks.amazonaws.com/fargate-profile"
_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_TOLERATE = "tolerate that with no tolerationSeconds, or to drain first, change `revision` in the same edit"


def by_taints(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    for key, change in plan.changes.pools.items():
        if not (evicting := [taint for taint in new_taints(change) if taint.effect == "NoExecute"]):
            continue
        nodes = list(map(objects.name, plan.snapshot.nodes_of(change.live)))
        staying = [plan.before[name] for name in nodes if name not in plan.leaving]
        pods = [pod for node in staying for pod in plan.snapshot.pods_by_node.get(node.name, ())]
        if key in plan.changes.updated_after_drain:  # By then, drained pods may have moved there.
            drained = (move for move in moves if move.node in plan.drained)
            pods += [move.pod for move in drained if any(map(move.replacement.allows, staying))]
        for taint in evicting:
            how = f"the new taint {taint} evicts the pods that do not tolerate it, outside their budgets"
            reason = f"is not drained: the new taint {taint} evicts it, whatever its budget"
            for pod in pods:
                is_static = objects.annotation(pod, "kubernetes.io/config.mirror")
                if taints.evicts(taint.model_dump(), pod["spec"]) and not is_static:
                    name = plan.snapshot.workloads.of(pod).name
                    yield Risk("new-taint", name, reason, _TOLERATE, blocks=True, pool=key, disruption=how)


def by_profiles(snapshot: Snapshot, changes: Changes) -> Iterator[Risk]:
    if not changes.serverless_removed:
        return
    how = "a Fargate profile that is edited or removed is deleted, and all its pods with it"
    for node in snapshot.all("Node"):
        for pod in snapshot.pods_by_node.get(objects.name(node), ()):
            if name := _profile_that_runs(pod, node, snapshot, changes):
                workload = snapshot.workloads.of(pod).name
                reason = f"runs under the Fargate profile {name}, which is deleted with all its pods at once"
                fix = "keep that profile until they run elsewhere"
                yield Risk("profile-deleted", workload, reason, fix, blocks=True, pool=name, disruption=how)


def removed_profile(pod: Pod, changes: Changes) -> str | None:
    """The name of a profile that selects the pod, and that this run deletes."""
    for name, selectors in changes.serverless_removed.items():
        for namespace, labels in selectors:
            if fnmatchcase(pod.namespace, namespace) and all(
                any(fnmatchcase(has, key) and fnmatchcase(text, value) for has, text in pod.labels.items())
                for key, value in labels.items()
            ):
                return name
    return None


def _profile_that_runs(pod: Object, node: Object, snapshot: Snapshot, changes: Changes) -> str | None:
    if objects.labels(node).get(_COMPUTE_TYPE) != "fargate":
        return None
    if named := objects.labels(pod).get(_PROFILE):
        return named if named in changes.serverless_removed else None
    return removed_profile(snapshot.running(pod), changes)
