"""A drain's surges: which pods are set aside or given back, and when a Deployment has a pod to spare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from nodepools.handover.drain import set_aside, surge
from nodepools.handover.drain.health import Wait, replica_failure, start_seconds
from nodepools.handover.drain.occupants import DrainView
from nodepools.handover.drain.quota_room import QuotaRoom
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.drain.respread import ZoneOrder
from nodepools.handover.drain.surge import SurgeRules
from nodepools.kube import objects, tasks
from nodepools.kube.cache import Cache
from nodepools.kube.client import Kube, Object
from nodepools.kube.refusals import Denied
from nodepools.kube.workloads import Workload
from nodepools.run.progress import Notice
from nodepools.spec import Drain

_NO_ROOM_SECONDS = 3
"""Where no node can be added until this drain has ended, how long a new pod gets to find one."""


class Surges:
    """Each round calls `look`, then asks about the pods that it may evict, and ends with `send`.

    Any pod may go while its Deployment has one to spare, and its replacement then starts at once. So a pod
    that is set aside keeps its Deployment one pod ahead for the whole drain, and is best the last to go.
    """

    def __init__(
        self,
        kube: Kube,
        cache: Cache,
        owner: str,
        settings: Drain,
        recovery: Recovery,
        warn: Callable[[str], None],
    ) -> None:
        self._kube, self._cache, self._owner, self._settings = kube, cache, owner, settings
        self._recovery, self._monitor, self._warn = recovery, recovery.monitor, warn
        self._quotas, self._zone_order = QuotaRoom(()), ZoneOrder()
        self._given_up: set[str] = set()
        """The keys of the Deployments that turned out not to get an extra pod."""

    def read_quotas(self) -> None:
        self._quotas = QuotaRoom(self._cache.quotas)

    def look(self, view: DrainView) -> None:
        """Takes in the cluster as this round sees it."""

        def is_well(pod: Object) -> bool:
            return objects.ready(pod) or self._monitor.is_starting(pod)

        self._view = view
        self._rules = SurgeRules(self._settings, view.workloads, view.claims, self._quotas, is_well)
        self._starved: set[str] = set()
        self._spare: dict[Workload, int] = {}
        self._to_give_back: list[Object] = []
        self.elsewhere: list[Object] = []
        """The pods that we have set aside on nodes that are not being emptied. They must go too."""
        self._surging = [workload for workload in view.workloads if workload.set_aside]
        for workload in self._surging:
            ours = [pod for pod in workload.set_aside if set_aside.is_ours(pod, self._owner)]
            if ours and self._must_give_back(ours[0], workload):
                self._to_give_back += ours
            else:
                self.elsewhere += [pod for pod in ours if objects.node_name(pod) not in view.pods]

    def applies_to(self, pod: Object, workload: Workload) -> bool:
        """Whether the pod moves with the new one first."""
        if workload.key in self._given_up or self._recovery.may_lose(workload):
            return False
        return self._rules.way(pod).extra_pods > 0

    def why_hold(self, workload: Workload) -> Wait | None:
        """Why none of a Deployment's ready pods may go: its own controllers are about to take some."""
        deployment = workload.controller or {}
        seen = deployment.get("status", {}).get("observedGeneration", 0)
        is_scaling = len(workload.active_pods) - len(workload.set_aside) > (workload.replicas or 0)
        if (
            is_scaling
            or seen < deployment["metadata"].get("generation", 0)
            or surge.is_being_released(workload)
        ):
            text = f"{workload} is being released or scaled"
            return Wait(f"{text}; see why that takes so long with kubectl rollout status", summary=text)
        return None

    def is_at_rest(self, workload: Workload) -> bool:
        """Whether it is a Deployment that can surge, and has exactly its replicas, all available."""
        pods = workload.active_pods
        if not self.applies_to(pods[0], workload) or workload.set_aside or self.why_hold(workload):
            return False
        return self._monitor.available(workload) == workload.replicas

    def free_places(self, pod: Object, workload: Workload) -> int:
        """How many more of the workload's pods its `maxSurge` lets us set aside."""
        return max(0, self._rules.way(pod).extra_pods - len(workload.set_aside))

    def spare_pods(self, workload: Workload) -> int:
        """How many more available pods it has than it must keep. Negative while it is short of some."""
        if workload not in self._spare:
            wanted, before = workload.replicas or 0, self._recovery.on_record.get(workload.key)
            is_starting = any(map(self._monitor.is_starting, self._monitor.live(workload)))
            # A pod that was broken before is no reason to wait. One that is starting may be a new one.
            required = before.required(wanted) if before and not is_starting else wanted
            self._spare[workload] = self._monitor.available(workload) - required
        return self._spare[workload]

    def due_first(self, candidates: Iterable[Object]) -> dict[Workload, Object]:
        """Of these pods, the one that must go next, for each workload whose spread sets an order."""
        by_workload: dict[Workload, list[Object]] = defaultdict(list)
        for pod in candidates:
            by_workload[self._view.workloads.of(pod)].append(pod)
        nodes = {objects.name(node): node for node in self._cache["Node"]}
        found = {each: self._zone_order.first(each, pods, nodes) for each, pods in by_workload.items()}
        return {workload: pod for workload, pod in found.items() if pod}

    def choose(self, candidates: Iterable[Object]) -> list[Object]:
        """Of these ready pods that stay for now, those to set aside. Earlier ones are preferred."""
        chosen: dict[Workload, list[Object]] = defaultdict(list)
        for pod in candidates:
            workload = self._view.workloads.of(pod)
            if objects.is_set_aside(pod) or len(chosen[workload]) >= self.free_places(pod, workload):
                continue
            if self._quotas.take(pod):
                chosen[workload].append(pod)
            elif not (workload.set_aside or chosen[workload]):
                self._starved.add(objects.namespace(pod))
        return [pod for pods in chosen.values() for pod in pods]

    def holds_quota_of_others(self, pod: Object) -> bool:
        """After `choose`: whether the pod is set aside while another workload waits for its quota."""
        return objects.is_set_aside(pod) and objects.namespace(pod) in self._starved

    def waits(self) -> Iterator[tuple[str, Wait]]:
        """By key, why each Deployment that has a pod set aside has none to spare yet."""
        for workload in self._surging:
            if self.spare_pods(workload) <= 0 and not self.why_hold(workload):
                cause = self._monitor.cause(workload)
                text = f"{workload} keeps its old pod until a new one is available: {cause.text}"
                summary = cause.summary or f"waiting for a new pod of {workload}, while the old one serves"
                yield workload.key, cause._replace(text=text, summary=summary)

    async def send(self, to_set_aside: list[Object]) -> None:
        """Sets these pods aside, and gives back those whose Deployments can no longer surge."""
        self._sent = [*to_set_aside, *self._to_give_back]
        giving_back = (set_aside.give_back(self._kube, pod) for pod in self._to_give_back)
        for pod in await tasks.gather([*map(self._set_aside, to_set_aside), *giving_back]):
            if pod:
                self._cache.update("Pod", pod)

    def just_sent(self) -> dict[str, Wait]:
        """After `send`: by key, the Deployments whose ReplicaSets have yet to act on it."""
        workloads = map(self._view.workloads.of, self._sent)
        return {workload.key: Wait(f"waiting for the ReplicaSet of {workload}") for workload in workloads}

    async def _set_aside(self, pod: Object) -> Object | None:
        workload = self._view.workloads.of(pod)
        try:
            return await set_aside.set_aside(self._kube, pod, workload.controller or {}, self._owner)
        except Denied as error:
            self._give_up(workload, error.answer)
            return None

    def _must_give_back(self, pod: Object, workload: Workload) -> bool:
        """A release replaces the pod better itself. One that only evens out zones is not worth a wait."""
        if surge.is_being_released(workload) or not self.applies_to(pod, workload):
            return True
        pending = list(filter(objects.unschedulable, workload.active_pods))
        if pending and objects.node_name(pod) not in self._view.leaving:
            return True
        if reason := self._why_old_pod_must_go(pod, workload, pending):
            self._give_up(workload, reason)
        return bool(reason)

    def _why_old_pod_must_go(self, pod: Object, workload: Workload, pending: list[Object]) -> str | None:
        """Why its new pod cannot run beside it. Where an eviction would not help, it goes on serving."""
        waited, patience = (
            self._monitor.unchanged_for(workload),
            start_seconds(self._settings.timeout_minutes),
        )
        if pending and self._recovery.room_comes_later and waited > _NO_ROOM_SECONDS:
            reason = "there is no room for its new pod yet"
        elif waited < patience / 4 or any(map(objects.terminating, workload.pods)):
            return None
        elif any("topology spread" in objects.why_unschedulable(each) for each in pending):
            reason = "its topology spread leaves no place for another pod"
        elif "exceeded quota" in (replica_failure(workload) or ""):
            reason = "its quota has no room for another pod"
        else:
            return None
        return None if self._rules.is_needed(pod) else reason

    def _give_up(self, workload: Workload, reason: str) -> None:
        self._given_up.add(workload.key)
        self._warn(Notice(f"the pods of {workload} are evicted before their new ones start: {reason}"))
