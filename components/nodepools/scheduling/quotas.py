"""What a pod counts for in a ResourceQuota."""

from nodepools.scheduling import Object, resources, selectors
from nodepools.scheduling.pods import Pod

COMPUTE = ("cpu", "memory")


def covers(quota_spec: Object, pod: Pod, *, has_deadline: bool, priority_class: str | None) -> bool:
    """Whether the pod is in all of the quota's scopes."""
    asks = any(pod.requests.get(name) for name in COMPUTE)
    own = {
        "Terminating" if has_deadline else "NotTerminating": "",
        "NotBestEffort" if asks else "BestEffort": "",
    }
    if priority_class:
        own["PriorityClass"] = priority_class
    rules = (quota_spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    in_scopes = all(scope in own for scope in quota_spec.get("scopes") or ())
    return in_scopes and all(selectors.meets(rule, own.get(rule["scopeName"])) for rule in rules)


def measure(key: str) -> tuple[str, str] | None:
    """Whether a quota's key counts requests or limits, and of what. None if it is not about pods."""
    side, _, name = key.partition(".")
    if key in (*COMPUTE, "ephemeral-storage", "pods", "count/pods") or key.startswith("hugepages-"):
        return "requests", key.removeprefix("count/")
    return (side, name) if side in ("requests", "limits") and name != "storage" else None


def amount(pod: Pod, side: str, name: str) -> int:
    """How much the pod has of what `measure` gives."""
    if side == "requests":
        return pod.requests.get(name, 0)

    def limited(part: Object) -> Object:
        return part | {"resources": {"requests": (part.get("resources") or {}).get("limits")}}

    groups = {key: list(map(limited, pod.spec.get(key) or ())) for key in ("containers", "initContainers")}
    return resources.requests(limited(pod.spec) | groups).get(name, 0)


def of_own_claims(pod_spec: Object, key: str) -> int:
    """What the claims that are made for each pod, for ephemeral volumes and devices, count under a key.

    A volume that names no storage class counts for each, since any may be the default.
    """
    if key == "count/resourceclaims.resource.k8s.io":
        claims = pod_spec.get("resourceClaims") or ()
        return resources.UNIT * sum("resourceClaimTemplateName" in claim for claim in claims)
    storage_class, _, name = key.removeprefix("count/").rpartition(".storageclass.storage.k8s.io/")
    volumes = (volume["ephemeral"] for volume in pod_spec.get("volumes") or () if "ephemeral" in volume)
    specs = [volume["volumeClaimTemplate"]["spec"] for volume in volumes]
    specs = [
        spec for spec in specs if not storage_class or spec.get("storageClassName") in (None, storage_class)
    ]
    if name == "requests.storage":
        return sum(resources.quantity(spec["resources"]["requests"]["storage"]) for spec in specs)
    return resources.UNIT * len(specs) if name == "persistentvolumeclaims" else 0
