"""Corrects the status of a PodDisruptionBudget that still counts pods which have left it.

When a pod's labels change, as in a database's switchover, Kubernetes counts again only the budget that now
selects it. The one that it left keeps its old numbers, and the Eviction API grants evictions by those.
"""

import math
from collections.abc import Collection

from nodepools.kube import objects
from nodepools.kube.client import Object


def recounted(budget: Object, pods: Collection[Object], replicas: Collection[int | None]) -> Object:
    """The budget as it stands with the `pods` that it selects. It never allows more than its status does.

    `replicas` is what each of their controllers wants, or None for one that does not say.
    """
    spec, status = budget["spec"], budget.get("status", {})
    granted = status.get("disruptedPods") or ()
    staying = (pod for pod in pods if not objects.terminating(pod) and pod["metadata"]["name"] not in granted)
    healthy, expected = sum(map(objects.ready, staying)), status.get("expectedPods", 0)
    counts_pods = isinstance(spec.get("minAvailable"), int)
    if healthy >= status.get("currentHealthy", 0) and not (counts_pods and len(pods) < expected):
        return budget
    if counts_pods:
        expected = len(pods)
    elif None not in replicas:
        expected = sum(filter(None, replicas))
    required = required_pods(spec, expected)
    allowed = min(status.get("disruptionsAllowed", 0), max(0, healthy - required))
    counts = {"expectedPods": expected, "currentHealthy": healthy, "desiredHealthy": required}
    return budget | {"status": status | counts | {"disruptionsAllowed": allowed}}


def forbids_evictions(budget: Object) -> bool:
    """Whether the budget asks that no pod ever be evicted, however many there are."""
    return budget["spec"].get("maxUnavailable") in (0, "0%") or budget["spec"].get("minAvailable") == "100%"


def required_pods(spec: Object, expected: int) -> int:
    """How many of the expected pods must stay ready. Kubernetes rounds either percentage up."""
    if (most := spec.get("maxUnavailable")) is not None:
        return max(0, expected - math.ceil(objects.scaled(most, expected)))
    return math.ceil(objects.scaled(spec.get("minAvailable", 0), expected))
