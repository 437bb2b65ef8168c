"""The ResourceQuotas in the input that would keep pods from being made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from nodepools.problem import Problem
from nodepools.scheduling import quotas, resources
from nodepools.scheduling.pods import Pod
from nodepools_cli.fit.documents import Manifest, Object
from nodepools_cli.fit.report import Doubt
from nodepools_cli.fit.scheduler import Outcomes, PodSet
from nodepools_cli.fit.workloads import WorkloadSpec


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
            if not (measure := quotas.measure(key)):
                continue
            side, name = measure
            amounts = [quotas.amount(each.template, side, name) * each.count for each in tenants]
            over = sum(amounts) > _quantity(quota, key, value)
            for each, amount in zip(tenants, amounts, strict=True):
                workload, pod = each.workload, each.template
                if name in quotas.COMPUTE and not _states(pod, side, name):
                    reason = f"The ResourceQuota {quota.name} refuses a container without {side}.{name}"
                    yield workload, Problem(Doubt.QUOTA, subject, reason, "set that, or add a LimitRange")
                elif over and amount:
                    asked = resources.describe(name, sum(amounts))
                    reason = (
                        f"The namespace's pods take {asked}, and the quota {quota.name} has {key}: {value}"
                    )
                    yield workload, Problem(Doubt.QUOTA, subject, reason, "raise the quota, or ask for less")


def _covers(quota: Manifest, workload: WorkloadSpec, pod: Pod) -> bool:
    rules = [
        {"scopeName": rule.get("scopeName", ""), "operator": rule.get("operator", "Exists")}
        | {"values": rule.get("values", list[object]())}
        for rule in quota.parts("spec.scopeSelector.matchExpressions")
    ]
    scopes = list(map(str, quota.get("spec.scopes", list[object]())))
    spec = {"scopes": scopes, "scopeSelector": {"matchExpressions": rules}}
    return quotas.covers(
        spec, pod, has_deadline=workload.has_deadline, priority_class=workload.priority_class
    )


def _quantity(quota: Manifest, key: str, value: object) -> int:
    try:
        return resources.quantity(str(value))
    except (ValueError, ArithmeticError):
        raise quota.error(f"spec.hard.{key} is no quantity; write one such as 500m, 2 or 4Gi") from None


def _states(pod: Pod, side: str, name: str) -> bool:
    def has(part: Object) -> bool:
        return name in ((part.get("resources") or {}).get(side) or {})

    return has(pod.spec) or all(map(has, (*pod.spec["containers"], *(pod.spec.get("initContainers") or ()))))
