"""What a cloud does to Kubernetes before it takes a node away: cordon it, and evict its pods."""

from collections.abc import Collection, Iterable

from nodepools_sandbox.control_plane.api import Api, ApiError, Object, ignoring, pod_path
from nodepools_sandbox.kube.nodes import NODES, has_ended, now

_WITH_MIN_READY_SECONDS = ("/apis/apps/v1/replicasets", "/apis/apps/v1/statefulsets")


def cordon(api: Api, names: Iterable[str], *, unschedulable: bool = True) -> None:
    for name in names:
        with ignoring(404):
            api.patch(f"{NODES}/{name}", {"spec": {"unschedulable": unschedulable or None}})


def pods_to_drain(api: Api, names: Collection[str]) -> list[Object]:
    """The unfinished pods on these nodes, but for mirror pods and those of DaemonSets."""
    return [
        pod
        for pod in api.items("/api/v1/pods")
        if pod["spec"].get("nodeName") in names
        and not has_ended(pod)
        and "kubernetes.io/config.mirror" not in pod["metadata"].get("annotations", {})
        and all(owner["kind"] != "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
    ]


def evict(api: Api, pods: Iterable[Object]) -> list[Object]:
    """Ask once for each pod's eviction, and return the pods for which it was refused."""
    refused = []
    for pod in pods:
        if "deletionTimestamp" in pod["metadata"]:
            continue
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        }
        try:
            with ignoring(404, 409):
                api.create(f"{pod_path(pod)}/eviction", eviction)
        except ApiError:
            refused.append(pod)
    return refused


def delete(api: Api, pods: Iterable[Object]) -> None:
    """Delete pods whatever their budgets say. They keep their grace periods."""
    for pod in pods:
        api.delete(pod_path(pod), preconditions={"uid": pod["metadata"]["uid"]})


def is_stopping(pod: Object) -> bool:
    """Whether a pod has been deleted, and is still within its grace period."""
    return bool(pod["metadata"].get("deletionTimestamp", "") > now())


def pods_are_starting(api: Api, leaving: Collection[str]) -> bool:
    """Whether any pod, off the `leaving` nodes, is on its way to being available."""
    for pod in api.items("/api/v1/pods?fieldSelector=status.phase%3DPending"):
        status = pod["status"]
        unplaced = any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ()))
        stuck = unplaced or "containerStatuses" in status or pod["spec"].get("schedulingGates")
        if not stuck and pod["spec"].get("nodeName") not in leaving:
            return True
    return any(
        item["status"].get("readyReplicas", 0) > item["status"].get("availableReplicas", 0)
        for path in _WITH_MIN_READY_SECONDS
        for item in api.items(path)
    )
