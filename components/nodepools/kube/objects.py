"""Reading nodes and pods."""

from collections.abc import Callable, Iterable
from datetime import datetime

from nodepools.kube.client import Object
from nodepools.scheduling import taints
from nodepools.spec.taints import is_startup_key

NodeFilter = Callable[[Object], bool]
SYSTEM_NAMESPACE = "kube-system"
_MANAGED_BY_CLOUD = "kubernetes.azure.com/managedby"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
OVERRIDE = f'annotate it {SAFE_TO_EVICT}: "true"'
EXPECT_REPLACEMENT = "drain.nodepools/expect-replacement"
EXPECT_NO_REPLACEMENT = f'annotate its pods {EXPECT_REPLACEMENT}: "false"'


def name(item: Object) -> str:
    meta = item["metadata"]
    return "/".join(filter(None, (meta.get("namespace"), meta["name"])))


def namespace(item: Object) -> str:
    return str(item["metadata"]["namespace"])


def uid(item: Object) -> str:
    return str(item["metadata"]["uid"])


def labels(item: Object) -> dict[str, str]:
    return dict(item["metadata"].get("labels") or {})


def annotation(item: Object, key: str) -> str | None:
    return (item["metadata"].get("annotations") or {}).get(key)


def condition(item: Object, type_: str) -> Object:
    conditions: list[Object] = item.get("status", {}).get("conditions") or []
    for found in conditions:
        if found["type"] == type_:
            return found
    return {}


def ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def cordoned(node: Object) -> bool:
    return bool(node["spec"].get("unschedulable"))


def startup_taints(node: Object) -> list[Object]:
    """Those that the node has now. While it has any, it is not set up to take pods."""
    return [taint for taint in node["spec"].get("taints") or () if is_startup_key(taint["key"])]


def is_set_up(node: Object) -> bool:
    return ready(node) and not startup_taints(node)


def is_being_set_up(node: Object, now: float, seconds: float) -> bool:
    """Whether the node is Ready but for a start-up taint, and too young for that to count as stuck."""
    return ready(node) and bool(startup_taints(node)) and now - created(node) < seconds


def labelled(nodes: Iterable[Object], selectors: Iterable[dict[str, str]]) -> list[Object]:
    """The nodes that match any of `selectors`."""
    wanted = [selector.items() for selector in selectors]
    return [node for node in nodes if any(selector <= labels(node).items() for selector in wanted)]


def controller(pod: Object) -> Object | None:
    owners: list[Object] = pod["metadata"].get("ownerReferences") or []
    for owner in owners:
        if owner.get("controller"):
            return owner
    return None


def is_set_aside(pod: Object) -> bool:
    """Whether a drain has taken the pod from its ReplicaSet, which has a replacement start beside it."""
    return (controller(pod) or {}).get("kind") == "Deployment"


def maker(pod: Object) -> Object | None:
    """The pod's controller. For one that is set aside, the ReplicaSet that was."""
    if not is_set_aside(pod):
        return controller(pod)
    return next(
        (owner for owner in pod["metadata"]["ownerReferences"] if owner["kind"] == "ReplicaSet"), None
    )


def finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def expendable(pod: Object) -> bool:
    return annotation(pod, SAFE_TO_EVICT) == "true"


def expects_replacement(pod: Object) -> bool:
    """False if the user has said that a DaemonSet or custom controller need not make up for this pod."""
    return annotation(pod, EXPECT_REPLACEMENT) != "false"


def of_daemon_set(pod: Object) -> bool:
    return (controller(pod) or {}).get("kind") == "DaemonSet"


def scaled(amount: int | str, of: int) -> float:
    """A count, or a percentage of `of`, before Kubernetes rounds it."""
    return float(amount.removesuffix("%")) * of / 100 if isinstance(amount, str) else amount


def timestamp(text: str) -> float:
    """One of Kubernetes' times, in seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp()


def created(item: Object) -> float:
    return timestamp(item["metadata"]["creationTimestamp"])


def node_name(pod: Object) -> str:
    """Empty while the pod is not scheduled."""
    return str(pod["spec"].get("nodeName", ""))


def lasting_claims(pod_spec: Object, namespace: str) -> list[str]:
    """The claims that a pod's replacement uses too. An ephemeral volume's claim is deleted with its pod."""
    return [
        f"{namespace}/{volume['persistentVolumeClaim']['claimName']}"
        for volume in pod_spec.get("volumes") or ()
        if "persistentVolumeClaim" in volume
    ]


def claims(pod: Object) -> list[str]:
    """The pod's PersistentVolumeClaims as `namespace/name`, with those made for its ephemeral volumes."""
    volumes = pod["spec"].get("volumes") or ()
    ephemeral = [f"{name(pod)}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
    return [*lasting_claims(pod["spec"], pod["metadata"]["namespace"]), *ephemeral]


def container_statuses(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def waiting_reason(container_status: Object) -> str:
    """Such as CrashLoopBackOff. Empty unless the container is waiting."""
    return str(container_status.get("state", {}).get("waiting", {}).get("reason", ""))


def unschedulable(pod: Object) -> bool:
    return condition(pod, "PodScheduled").get("status") == "False"


def why_unschedulable(pod: Object) -> str:
    return str(condition(pod, "PodScheduled").get("message", "not scheduled yet"))


def priority(pod: Object) -> int:
    return int(pod["spec"].get("priority") or 0)


def critical(pod: Object) -> bool:
    return bool(pod["spec"].get("priorityClassName", "").startswith("system-"))


def tolerates_cordon(pod: Object) -> bool:
    return taints.tolerates(pod["spec"], taints.CORDON)


def required_node(pod: Object) -> str:
    """The node that the pod's affinity names, as a DaemonSet's does. Empty if it names none."""
    affinity = (pod["spec"].get("affinity") or {}).get("nodeAffinity") or {}
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    rules = (rule for term in terms for rule in term.get("matchFields") or ())
    return next((rule["values"][0] for rule in rules if rule["operator"] == "In"), "")


def came_with_its_node(pod: Object) -> bool:
    """Whether the pod's maker set `nodeName`. No field manager owns that field if the scheduler did."""
    managers = pod["metadata"].get("managedFields") or ()
    return any("f:nodeName" in (each.get("fieldsV1") or {}).get("f:spec", ()) for each in managers)


def is_daemon(pod: Object) -> bool:
    """Whether Kubernetes itself ties the pod to its node, as a DaemonSet's or a mirror pod."""
    is_mirror = annotation(pod, "kubernetes.io/config.mirror")
    return bool(is_mirror) or (controller(pod) or {}).get("kind") in ("DaemonSet", "Node")


def managed_by_cloud(item: Object) -> bool:
    """Whether a pod or a namespace is labelled as one that the cloud keeps as it sees fit."""
    return _MANAGED_BY_CLOUD in labels(item)
