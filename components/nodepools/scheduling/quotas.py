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
