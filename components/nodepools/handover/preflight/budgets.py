"""Whether the Eviction API would let a pod go, given its PodDisruptionBudgets."""

from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects, operators
from nodepools.kube.budgets import required_pods
from nodepools.kube.client import Object
from nodepools.kube.workloads import CONTROLLERS, Workload
from nodepools.scheduling.selectors import selects

ALWAYS_ALLOW = "set its `unhealthyPodEvictionPolicy: AlwaysAllow`"
OF_OPERATOR = "operator-budget"
STRICT = "strict-budget"
USED_UP = "budget-used-up"
"""The code for a budget that would allow the eviction with more of its pods ready."""


def refusal(pod: Object, workload: Workload, snapshot: Snapshot, *, surges: bool = False) -> Risk | None:
    """Why the Eviction API would refuse, and whether it always will. `surges` adds an extra pod."""
    budgets = snapshot.workloads.budgets(pod)
    if not budgets or pod.get("status", {}).get("phase") == "Pending":
        return None
    names = sorted(budget["metadata"]["name"] for budget in budgets)
    if operators.are_being_swapped(budgets):
        reason = f"is under the PodDisruptionBudgets {' and '.join(names)}, so the drain will wait"
        return Risk(OF_OPERATOR, workload.name, reason, "check that its operator deletes one")
    if len(names) > 1:
        reason = (
            f"is under the PodDisruptionBudgets {' and '.join(names)}, and Kubernetes evicts no pod that has "
            "more than one"
        )
        return Risk("several-budgets", workload.name, reason, "keep one of them", blocks=True)
    (budget,) = budgets
    spec, status, ready = budget["spec"], budget.get("status", {}), objects.ready(pod)
    has = f"has the PodDisruptionBudget {names[0]}"
    if not ready and (
        spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    ):
        return None
    uncountable = _why_uncountable(budget, workload)
    if cause := uncountable or (not surges and _never_allows(budget, workload, snapshot)):
        # Database and storage operators hold such a budget until they see the cordon and fail over.
        owner = operators.owner(budget)
        if owner and _is_only_instance(workload, owner, snapshot):
            reason = f"{has}, which allows no eviction ({cause}), and no other instance can take over"
            fix = f"add one to its {owner['kind']}, or turn its budget off there"
            return Risk("single-instance", workload.name, reason, fix, blocks=True)
        if workload.operator_keeps(budget):
            keeper = owner["kind"] if owner else "operator"
            reason = f"{has}, which allows no eviction ({cause}) unless its {keeper} relaxes it"
            fix = "check that its operator does so for a cordoned node, or moves the pod itself"
            return Risk(OF_OPERATOR, workload.name, reason, fix)
        if not ready:
            fix = ALWAYS_ALLOW
        elif uncountable:
            fix = "give it a whole number in minAvailable"
        else:
            fix = "relax it" if "maxUnavailable" in spec else "relax it or add replicas"
        reason = f"{has}, which can never allow an eviction ({cause})"
        return Risk(STRICT, workload.name, reason, fix, blocks=True)
    # Just after an edit, the status is still that of the budget before it.
    current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 1)
    has_its_pods = surges and status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0)
    if current and not status.get("disruptionsAllowed") and not has_its_pods:
        fix = "get its pods ready" + ("" if ready else f", or {ALWAYS_ALLOW}")
        counts = f"{status.get('currentHealthy', 0)} ready, {status.get('desiredHealthy', 0)} required"
        reason = f"{has}, which allows no eviction now ({counts}), so the drain will wait"
        return Risk(USED_UP, workload.name, reason, fix)
    return None


def _is_only_instance(workload: Workload, owner: Object, snapshot: Snapshot) -> bool:
    """Whether the resource that owns the budget runs this one server, and so has none to switch over to."""
    is_its_own = (owner["kind"], owner["name"]) == (workload.kind, workload.name.partition("/")[2])
    if not (is_its_own and workload.long_running) or owner["kind"] in CONTROLLERS:
        return False
    servers = (each for each in snapshot.workloads if str(each) == str(workload) and each.long_running)
    return sum(not objects.finished(pod) for each in servers for pod in each.pods) == 1


def _why_uncountable(budget: Object, workload: Workload) -> str | None:
    """Why Kubernetes cannot count the pods that the budget expects. It then allows no disruption."""
    spec = budget["spec"]
    if isinstance(spec.get("minAvailable"), int):  # Only this form needs no controller's replica count.
        return None
    if spec.get("minAvailable") is None and spec.get("maxUnavailable") is None:
        return "it has neither minAvailable nor maxUnavailable"
    condition = objects.condition(budget, "DisruptionAllowed")
    if condition.get("reason") == "SyncFailed":
        return f"Kubernetes finds no replica count for its pods: {condition.get('message', 'SyncFailed')}"
    if workload.kind == "Pod" and budget.get("status", {}).get("expectedPods") == 0:
        return "its pods have no controller, and so no replica count"
    return None


def _never_allows(budget: Object, workload: Workload, snapshot: Snapshot) -> str | None:
    """The setting by which the budget would refuse even with every pod ready."""
    spec, status = budget["spec"], budget.get("status", {})
    if (most := spec.get("maxUnavailable")) is not None:
        return None if objects.scaled(most, 1) else f"maxUnavailable is {most}"
    least, expected = spec.get("minAvailable", 0), status.get("expectedPods", 0)
    if isinstance(least, int):  # Kubernetes then expects every pod that the budget selects.
        expected -= snapshot.finished_under_budget[objects.name(budget)]
    # Pods that a controller has yet to make do not always show in the budget's status.
    template = workload.controller["spec"].get("template") if workload.controller else None
    if template and selects(spec.get("selector"), objects.labels(template)):
        expected = max(expected, workload.replicas or 0)
    if expected > required_pods(spec, expected):
        return None
    expected = max(expected, len(snapshot.pods_under_budget[objects.name(budget)]))
    if expected > required_pods(spec, expected):
        return None
    return f"minAvailable is {least}, of {expected} pods"
