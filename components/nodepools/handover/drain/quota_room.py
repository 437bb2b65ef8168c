"""The room that ResourceQuotas leave for the extra pods of a surge."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable

from nodepools.handover.drain.health import in_grace
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import WorkloadIndex
from nodepools.scheduling import quotas, resources
from nodepools.scheduling.pods import Pod

_Amounts = Counter[tuple[str, str]]
"""By the name of a quota, and one of its keys."""


class QuotaRoom:
    """Counts the pods themselves, since a quota's status lags and leaves out the pods that are to come."""

    def __init__(self, every_quota: Iterable[Object]) -> None:
        self._quotas: dict[str, list[Object]] = defaultdict(list)
        for quota in every_quota:
            self._quotas[objects.namespace(quota)].append(quota)
        self._charges: dict[str, _Amounts] = {}
        self._spare: _Amounts = Counter()
        self._in_use: _Amounts = Counter()
        """What pods that are set aside, or are terminating, take of the spare room."""

    def count(self, workloads: WorkloadIndex) -> None:
        """Takes in the cluster as it is now."""
        self._spare, self._in_use = Counter(), Counter()
        for quota in (quota for found in self._quotas.values() for quota in found):
            for key, most in (quota["spec"].get("hard") or {}).items():
                # Of claims, the pods know only their own.
                used = quota.get("status", {}).get("used", {}).get(key, 0) if not quotas.measure(key) else 0
                self._spare[objects.name(quota), key] = resources.quantity(most) - resources.quantity(used)
        for workload in workloads if self._quotas else ():
            passing = [pod for pod in workload.pods if in_grace(pod) and not objects.finished(pod)]
            for pod in (*passing, *workload.set_aside):
                self._in_use.update(self._charge(pod))
            lasting = [pod for pod in workload.active_pods if not objects.is_set_aside(pod)]
            to_come = workload.pods[:1] * ((workload.replicas or 0) - len(lasting))
            for pod in (*lasting, *to_come):
                self._spare.subtract(
                    {key: each for key, each in self._charge(pod).items() if quotas.measure(key[1])}
                )

    def copies(self, pod: Object) -> tuple[int, str]:
        """How many more such pods fit while no other workload surges, and the quota that holds them to it."""
        limits = ((self._spare[key] // amount, key[0]) for key, amount in self._charge(pod).items())
        return min(limits, default=(sys.maxsize, ""))

    def take(self, pod: Object) -> bool:
        """Whether one more such pod fits at this moment. If so, it is counted from here on."""
        charge = self._charge(pod)
        if any(self._in_use[key] + amount > self._spare[key] for key, amount in charge.items()):
            return False
        self._in_use.update(charge)
        return True

    def _charge(self, pod: Object) -> _Amounts:
        if (uid := objects.uid(pod)) not in self._charges:
            spec, charge = pod["spec"], _Amounts()
            model = Pod(spec)
            scope = {
                "has_deadline": "activeDeadlineSeconds" in spec,
                "priority_class": spec.get("priorityClassName"),
            }
            for quota in self._quotas.get(objects.namespace(pod), ()):
                if quotas.covers(quota["spec"], model, **scope):
                    for key in quota["spec"].get("hard") or ():
                        if measure := quotas.measure(key):
                            charge[objects.name(quota), key] = quotas.amount(model, *measure)
                        else:
                            charge[objects.name(quota), key] = quotas.of_own_claims(spec, key)
            self._charges[uid] = +charge
        return self._charges[uid]
