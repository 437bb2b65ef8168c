"""Makes a ReplicaSet start a pod's replacement while the pod still serves.

A pod is *set aside* by making its Deployment its controller. Its ReplicaSet then ignores it, and makes
another. Its labels stay, so Services, budgets and network policies hold as before. Kubernetes reads a
budget's replica count from that Deployment, and deletes the pod along with it.
"""

from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object

ANNOTATION = "nodepools/set-aside-by"


def is_ours(pod: Object, owner: str) -> bool:
    return objects.annotation(pod, ANNOTATION) == owner


async def set_aside(kube: Kube, pod: Object, deployment: Object, owner: str) -> Object | None:
    """The pod afterwards. None if it has changed since we saw it."""
    named = {key: deployment["metadata"][key] for key in ("name", "uid")}
    references = [each | {"controller": False} for each in pod["metadata"]["ownerReferences"]]
    references.append({"apiVersion": "apps/v1", "kind": "Deployment", "controller": True, **named})
    unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
    metadata = {"ownerReferences": references, "annotations": {ANNOTATION: owner}} | unchanged
    return await kube.patch(_path(pod), {"metadata": metadata})


async def give_back(kube: Kube, pod: Object) -> Object | None:
    """Returns the pod to its ReplicaSet, which then deletes one pod: an unready one, if it has any."""
    others = [each for each in pod["metadata"].get("ownerReferences", ()) if each["kind"] != "Deployment"]
    references = [each | {"controller": each["kind"] == "ReplicaSet"} for each in others]
    if objects.is_set_aside(pod) and not any(each["controller"] for each in references):
        await kube.delete(_path(pod))  # A release has deleted that ReplicaSet, as it would have this pod.
        return None
    metadata = {"ownerReferences": references, "annotations": {ANNOTATION: None}}
    return await kube.patch(_path(pod), {"metadata": metadata})


async def give_back_all(kube: Kube, owner: str, but_on: set[str]) -> None:
    """Gives back the pods that this owner has set aside, except those on these nodes."""
    pods, _ = await kube.snapshot("pods", lambda pod: pod if is_ours(pod, owner) else {})
    staying = (pod for pod in filter(None, pods) if not objects.terminating(pod))
    await tasks.gather(give_back(kube, pod) for pod in staying if objects.node_name(pod) not in but_on)


def _path(pod: Object) -> str:
    return f"namespaces/{objects.namespace(pod)}/pods/{pod['metadata']['name']}"
