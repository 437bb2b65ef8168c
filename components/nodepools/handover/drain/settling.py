"""Watches the pods that a drain has moved: whether they stay available, and whether they push others out."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from nodepools.handover.drain.health import Wait, is_crash_looping
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.drain.timeout import DrainError, Stalled
from nodepools.kube import deadline, objects
from nodepools.kube.cache import Cache
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload, WorkloadIndex
from nodepools.spec import Drain

_RECENT_SECONDS = 600
_FLAKY_RESTARTS = 3
_PROBE_SECONDS = 30
"""How long a probe takes to fail by default, so how long an outage can still show in other pods."""


class PodsFailed(DrainError):
    """Moved pods are failing where they are now, on these `nodes`, so they must move back."""

    def __init__(
        self,
        headline: str,
        nodes: Collection[str] = (),
        has_moved: Callable[[Object], bool] = lambda pod: False,
        details: str = "",
    ) -> None:
        super().__init__(headline, details)
        self.nodes, self.has_moved = nodes, has_moved


class _Spell(NamedTuple):
    """A time in which a pod has been ready, with no restart."""

    ready_at: str | None
    restarts: int
    began: float
    """By our own clock, since a node's may differ."""


class Settling:
    """Judges the moved pods: those of recorded workloads that are new to us, or are on a new node."""

    def __init__(self, settings: Drain, recovery: Recovery) -> None:
        self._seconds, self._recovery = settings.settle_seconds, recovery
        self._at_first: set[str] | None = None
        self._preempted_earlier: set[str] = set()
        self._flaky: set[str] = set()
        """The keys of the workloads whose pods kept restarting before they moved."""
        self._stalled: set[str] = set()
        """The uids of the ReplicaSets of releases that were stuck, beside enough pods that served."""
        self._down_at: dict[str, float] = {}
        """By key, when each workload last had no ready pod because its own was moving."""
        self._back: set[str] = set()
        self._spells: dict[str, _Spell] = {}
        self._arriving: Mapping[str, Object] = {}
        self._moved: list[tuple[Object, Workload]] = []

    def has_moved(self, pod: Object) -> bool:
        return objects.uid(pod) not in (self._at_first or ()) or objects.node_name(pod) in self._arriving

    def judge(
        self,
        cache: Cache,
        workloads: WorkloadIndex,
        leaving: Mapping[str, Object],
        arriving: Mapping[str, Object],
    ) -> None:
        """Takes in the cluster as it is now. Raises PodsFailed if a moved pod has failed or done harm."""
        self._arriving = arriving
        if self._at_first is None:
            self._first_look(cache, workloads, leaving)
        self._moved, lapses = [], {}
        for workload, before in self._recovery.tracked(workloads):
            pods = self._recovery.monitor.live(workload)
            if before.ready:
                self._note_outage(workload, pods)
            for pod in pods:
                lapses[objects.uid(pod)] = self._follow(pod, workload)
                is_ours = self.has_moved(pod) and _owner(pod) not in self._stalled
                if is_ours and objects.node_name(pod) not in leaving:
                    self._moved.append((pod, workload))
        for pod, workload in self._moved:
            self._check_pod(pod, workload, lapses[objects.uid(pod)])
        for uid in cache.preempted.keys() - self._preempted_earlier:
            self._check_victim(cache.preempted[uid], cache, workloads)

    def waits(self, workloads: WorkloadIndex) -> Iterator[Wait]:
        """The workloads that have too few pods which have been available for the settle time."""
        for workload, _ in self._recovery.tracked(workloads):
            if not (owed := self._recovery.owed.get(workload.key)):
                continue
            monitor, window = self._recovery.monitor, self._window(workload)
            required = min(owed.required(monitor.health(workload, owed).wanted), owed.wanted)
            if sum(self._has_settled(pod, window) for pod in monitor.live(workload)) < required:
                yield Wait(
                    f"the pods of {workload} do not stay available for {self._seconds:g} s "
                    "(`drain.settleSeconds`); see why with kubectl describe",
                    summary=f"the moved pods must stay available for {self._seconds:g} s",
                    extra_seconds=window,
                )

    def blame_unready_pod(self, error: Stalled) -> None:
        """Raises PodsFailed in place of a timeout, if a moved pod got a node and never became ready."""
        for pod, workload in self._moved:
            owed = self._recovery.owed.get(workload.key)
            started_badly = objects.node_name(pod) and not objects.ready(pod)
            if owed and started_badly and (owed.healthy or self._recovery.monitor.awaits_pod(workload, owed)):
                self._fail(
                    pod, workload, f"was not ready when the drain stopped: {error.headline}", error.details
                )

    def _first_look(self, cache: Cache, workloads: WorkloadIndex, leaving: Mapping[str, Object]) -> None:
        """Notes what was there before us. An unready pod of a workload on record is an earlier run's."""
        owed = self._recovery.owed
        self._at_first = {
            objects.uid(pod)
            for pod in cache["Pod"]
            if objects.ready(pod) or workloads.of(pod).key not in owed
        }
        self._preempted_earlier = set(cache.preempted)
        on_old_nodes = (pod for pod in cache["Pod"] if objects.node_name(pod) in leaving)
        self._flaky = {workloads.of(pod).key for pod in on_old_nodes if _keeps_restarting(pod)}
        monitor = self._recovery.monitor
        for workload in workloads:
            if workload.is_a("Deployment") and monitor.health(workload).healthy:
                pods = monitor.live(workload)
                working = [pod for pod in pods if objects.ready(pod) or monitor.is_starting(pod)]
                self._stalled |= set(map(_owner, pods)) - set(map(_owner, working))

    def _note_outage(self, workload: Workload, pods: list[Object]) -> None:
        if workload.key in self._back:
            return
        if not any(map(objects.ready, pods)):
            self._down_at[workload.key] = deadline.monotonic()
        elif workload.key in self._down_at:
            self._back.add(workload.key)

    def _may_lack_another(self, workload: Workload) -> bool:
        """Whether the drain has just had another workload down, such as this one's database."""
        since = deadline.monotonic() - _PROBE_SECONDS
        return any(key != workload.key and at > since for key, at in self._down_at.items())

    def _window(self, workload: Workload) -> float:
        return workload.min_ready_seconds + self._seconds

    def _has_settled(self, pod: Object, window: float) -> bool:
        """A pod that an earlier run may have moved must settle too. An old one has nothing to prove."""
        if not (self.has_moved(pod) or deadline.now() - objects.created(pod) < _RECENT_SECONDS):
            return objects.ready(pod)
        spell = self._spells.get(objects.uid(pod))
        return spell is not None and deadline.monotonic() - spell.began >= window

    def _follow(self, pod: Object, workload: Workload) -> str | None:
        """Keeps the pod's spell up to date. Says how it ended, if that was within the settle time."""
        uid, now = objects.uid(pod), deadline.monotonic()
        # The time of the last change also shows a gap in readiness that fell between two looks.
        ready_at = objects.condition(pod, "Ready").get("lastTransitionTime")
        restarts = sum(container.get("restartCount", 0) for container in objects.container_statuses(pod))
        spell = self._spells.pop(uid, None)
        if objects.ready(pod):
            if spell and (spell.ready_at, spell.restarts) == (ready_at, restarts):
                self._spells[uid] = spell
                return None
            was_there = spell is None and uid in (self._at_first or ())
            self._spells[uid] = _Spell(ready_at, restarts, now - _steady_seconds(pod) if was_there else now)
        if spell is None or not self._seconds or now - spell.began > self._window(workload):
            return None
        return restart_of(pod) if restarts > spell.restarts else "stopped being ready"

    def _check_pod(self, pod: Object, workload: Workload, lapse: str | None) -> None:
        """A workload that was broken before says nothing about the new nodes. The drain keeps it no worse."""
        owed = self._recovery.owed.get(workload.key)
        if not (owed and owed.healthy):
            return
        if is_crash_looping(pod) or _runs_out_of_memory(pod):
            self._fail(pod, workload, restart_of(pod))
        if lapse and workload.key not in self._flaky and not self._may_lack_another(workload):
            self._fail(pod, workload, lapse)

    def _check_victim(self, victim: Object, cache: Cache, workloads: WorkloadIndex) -> None:
        """A pod of negative priority only holds room for others, and a fence is ours."""
        workload = workloads.of(victim)
        if (
            objects.priority(victim) < 0
            or not workloads.must_move(victim)
            or self._recovery.may_lose(workload)
        ):
            return
        if objects.uid(victim) not in self._spells and workload.key in self._recovery.owed:
            return  # It was only starting, and its workload is waited for anyway.
        for pod in cache["Pod"]:
            node = objects.node_name(pod) or pod.get("status", {}).get("nominatedNodeName")
            if node == objects.node_name(victim) and objects.priority(pod) > objects.priority(victim):
                mover = workloads.of(pod)
                ours = mover.key in self._recovery.owed or self._recovery.may_lose(mover)
                if ours and objects.uid(pod) not in (self._at_first or ()):
                    raise PodsFailed(
                        f"{named(pod, mover)} preempted pod {objects.name(victim)} of {workload}; add room "
                        "for both",
                        [objects.node_name(victim)],
                        self.has_moved,
                    )

    def _fail(self, pod: Object, workload: Workload, problem: str, details: str = "") -> None:
        failing = [pod, *(other for other, _ in self._moved if not objects.ready(other))]
        nodes = set(map(objects.node_name, failing))
        raise PodsFailed(f"{named(pod, workload)} {problem}", nodes, self.has_moved, details) from None


def named(pod: Object, workload: Workload) -> str:
    node = objects.node_name(pod)
    return f"pod {objects.name(pod)} of {workload}" + (f" on {node}" if node else "")


def restart_of(pod: Object) -> str:
    """Which of the pod's containers has restarted, and why, as words that follow its name."""
    container = max(objects.container_statuses(pod), key=lambda each: each.get("restartCount", 0))
    ended = _last_end(container)
    why = f" ({ended.get('reason', 'Error')}, exit code {ended.get('exitCode')})" if ended else ""
    return f"restarted its container {container['name']}{why}"


def _owner(pod: Object) -> str:
    return str((objects.maker(pod) or pod["metadata"])["uid"])


def _last_end(container: Object) -> Object:
    return dict(container.get("lastState", {}).get("terminated") or {})


def _runs_out_of_memory(pod: Object) -> bool:
    """Other crashes at the start are often a wait for something else, and pass. This one does not."""
    return any(
        objects.waiting_reason(container) == "CrashLoopBackOff"
        and _last_end(container).get("reason") == "OOMKilled"
        for container in objects.container_statuses(pod)
    )


def _keeps_restarting(pod: Object) -> bool:
    return any(
        container.get("restartCount", 0) >= _FLAKY_RESTARTS
        and (ended := _last_end(container).get("finishedAt"))
        and deadline.now() - objects.timestamp(ended) < _RECENT_SECONDS
        for container in objects.container_statuses(pod)
    )


def _steady_seconds(pod: Object) -> float:
    """How long ago the pod became ready or last restarted. Kubernetes cuts its times to whole seconds."""
    stamps = [objects.condition(pod, "Ready").get("lastTransitionTime")]
    stamps += [_last_end(container).get("finishedAt") for container in objects.container_statuses(pod)]
    latest = max(map(objects.timestamp, filter(None, stamps)), default=objects.created(pod))
    return max(deadline.now() - latest - 1, 0)
