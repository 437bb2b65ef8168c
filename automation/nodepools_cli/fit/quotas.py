"""The ResourceQuotas in the input that would keep pods from being made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from nodepools.problem import Problem
from nodepools.scheduling import resources
from nodepools.scheduling.pods import Pod
from nodepools_cli.fit.documents import Manifest, Object
from nodepools_cli.fit.report import Doubt
from nodepools_cli.fit.scheduler import Outcomes, PodSet
from nodepools_cli.fit.workloads import WorkloadSpec

_COMPUTE = ("cpu", "memory")


def doubts(context: Iterable[Manifest], outcomes: Outcomes) -> Iterator[tuple[WorkloadSpec, Problem]]:
    by_namespace: dict[str, list[PodSet]] = defaultdict(list)
    for workload, own in outcomes.items():
        by_namespace[workload.namespace] += [each for each in own if each.count]
    for quota in context:
        if quota.kind != "ResourceQuota":
            continue
        subject = f"ResourceQuota/{quota.namespace}/{quota.name}"
        tenants = [
            each for each in by_namespace[quota.namespace] if _covers(quota, each.workload, each.template)
        ]
        for key, value in quota.get("spec.hard", Object()).items():
            if not (measure := _measure(key)):
                continue
            side, name = measure
            amounts = [_amount(each.template, side, name) * each.count for each in tenants]
            over = sum(amounts) > _quantity(quota, key, value)
            for each, amount in zip(tenants, amounts, strict=True):
                workload, pod = each.workload, each.template
                if name in _COMPUTE and not _states(pod, side, name):
                    reason = f"The ResourceQuota {quota.name} refuses a container without {side}.{name}"
                    yield workload, Problem(Doubt.QUOTA, subject, reason, "set that, or add a LimitRange")
                elif over and amount:
                    asked = resources.describe(name, sum(amounts))
                    reason = (
                        f"The namespace's pods take {asked}, and the quota {quota.name} has {key}: {value}"
                    )
                    yield workload, Problem(Doubt.QUOTA, subject, reason, "raise the quota, or ask for less")


def _covers(quota: Manifest, workload: WorkloadSpec, pod: Pod) -> bool:
    """Whether the pod is in all of the quota's scopes."""
    asks = any(pod.requests.get(name) for name in _COMPUTE)
    own = {
        "Terminating" if workload.has_deadline else "NotTerminating": "",
        "NotBestEffort" if asks else "BestEffort": "",
    }
    if workload.priority_class:
        own["PriorityClass"] = workload.priority_class

    def holds(rule: Manifest) -> bool:
        value, operator = own.get(rule.get("scopeName", "")), rule.get("operator", "")
        found = value is not None
        if operator in ("In", "NotIn"):
            found = value in rule.get("values", list[object]())
        return found == (operator in ("In", "Exists"))

    in_scopes = all(str(each) in own for each in quota.get("spec.scopes", list[object]()))
    return in_scopes and all(map(holds, quota.parts("spec.scopeSelector.matchExpressions")))


def _measure(key: str) -> tuple[str, str] | None:
    """Whether a quota's key counts requests or limits, and of what. None if it is not about pods."""
    side, _, name = key.partition(".")
    if key in (*_COMPUTE, "ephemeral-storage", "pods", "count/pods"):
        return "requests", key.removeprefix("count/")
    return (side, name) if side in ("requests", "limits") and name != "storage" else None


def _quantity(quota: Manifest, key: str, value: object) -> int:
    try:
        return resources.quantity(str(value))
    except (ValueError, ArithmeticError):
        raise quota.error(f"spec.hard.{key} is no quantity; write one such as 500m, 2 or 4Gi") from None


def _amount(pod: Pod, side: str, name: str) -> int:
    if side == "requests":
        return pod.requests.get(name, 0)

    def limited(part: Object) -> Object:
        return part | {"resources": {"requests": (part.get("resources") or {}).get("limits")}}

    groups = {key: list(map(limited, pod.spec.get(key) or ())) for key in ("containers", "initContainers")}
    return resources.requests(limited(pod.spec) | groups).get(name, 0)


def _states(pod: Pod, side: str, name: str) -> bool:
    def has(part: Object) -> bool:
        return name in ((part.get("resources") or {}).get(side) or {})

    return has(pod.spec) or all(map(has, (*pod.spec["containers"], *(pod.spec.get("initContainers") or ()))))
