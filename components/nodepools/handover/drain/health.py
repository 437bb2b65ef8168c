"""Whether a workload is well enough to lose a pod, and whether it has recovered from losing one."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from nodepools.handover.drain.record import Health
from nodepools.kube import deadline, objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.spec.resolved import POOL_LABEL

START_SECONDS = 120
"""A pod that has not been ready for this long is taken to be stuck rather than starting."""
_CRASH_LOOP_RESTARTS = 5
"""With the kubelet's default back-off, a container takes longer than `START_SECONDS` to restart so often."""


class Wait(NamedTuple):
    """Something that a drain is waiting for, with its cause and the way out."""

    text: str
    needs_room: bool = False
    """Only a new node would end it."""
    needs_user: bool = False
    """It is unlikely to end by itself."""
    worse_than_before: bool = False
    """A workload has fewer ready pods than its record says that it had."""
    summary: str = ""
    """A calmer text for a wait that every drain has, until it lasts."""
    extra_seconds: float = 0
    """How long Kubernetes or the settle time makes it last, which does not count toward the timeout."""


class Monitor:
    """Judges workloads by their present pods.

    `going` has the uids of pods that we have asked to evict. `custom_replicas` has, by `Workload.key`, how
    many pods a custom controller wants, where that is known.
    """

    def __init__(
        self, going: Container[str], timeout_minutes: float, custom_replicas: Mapping[str, int] = {}
    ) -> None:
        self._going = going
        self._custom_replicas = custom_replicas
        self._start_seconds = start_seconds(timeout_minutes)
        self._pods_seen: dict[str, tuple[set[str], float]] = {}

    def health(self, workload: Workload, before: Health | None = None) -> Health:
        """How many pods the workload has ready, and how many it wants. A surge makes it no healthier.

        A custom controller is taken to want as many as `before`, unless it says that it wants fewer. Its pods
        alone cannot show that, because an operator that is down makes no replacement either.
        """
        live = self.live(workload)
        wanted = len(live) if workload.replicas is None else workload.replicas
        if before and workload.custom:
            wanted = max(wanted, min(before.wanted, self._custom_replicas.get(workload.key, before.wanted)))
        ready = sum(map(objects.ready, live))
        if workload.set_aside:
            own = sum(objects.ready(pod) and not objects.is_set_aside(pod) for pod in live)
            ready = max(own, min(ready, before.required(wanted) if before else wanted))
        return Health(ready, wanted)

    def is_starting(self, pod: Object) -> bool:
        return is_starting(pod, deadline.now(), self._start_seconds)

    def is_available(self, pod: Object, workload: Workload) -> bool:
        """Whether the pod has been ready for as long as its controller's `minReadySeconds` asks."""
        if not objects.ready(pod):
            return False
        since = objects.condition(pod, "Ready").get("lastTransitionTime")
        if not (workload.min_ready_seconds and since):
            return True
        return deadline.now() >= objects.timestamp(since) + workload.min_ready_seconds

    def available(self, workload: Workload) -> int:
        return sum(self.is_available(pod, workload) for pod in self.live(workload))

    def missing(self, workload: Workload, before: Health) -> int:
        """How many more available pods would make the workload as well as it was."""
        return max(0, before.required(self.health(workload, before).wanted) - self.available(workload))

    def awaits_pod(self, workload: Workload, before: Health) -> bool:
        """Whether it is short of a pod, or would be without those that are set aside."""
        required = before.required(self.health(workload, before).wanted)
        return self.available(workload) - len(workload.set_aside) < required

    def why_keep_pods(self, workload: Workload, before: Health | None) -> Wait | None:
        """Why a workload that loses one pod at a time cannot lose one now."""
        if before is None:  # Its pods are not replaced, so it has no count to return to.
            going = any(objects.uid(pod) in self._going or in_grace(pod) for pod in workload.pods)
            return Wait(f"{workload} is losing one pod at a time") if going else None
        return self.why_not_recovered(workload, before) or self.why_still_starting(workload)

    def why_last_pod(
        self, pod: Object, workload: Workload, before: Health | None, taken: Container[str]
    ) -> Wait | None:
        """Why the pod must stay for its workload to serve at all. `taken` has the uids of others that go."""
        wanted = self.health(workload, before).wanted
        if wanted < 2 or any(
            other is not pod and objects.uid(other) not in taken and self.is_available(other, workload)
            for other in self.live(workload)
        ):
            return None
        cause = self.cause(workload)
        return cause._replace(
            text=f"pod {objects.name(pod)} is the last available of {wanted} in {workload}: {cause.text}"
        )

    def why_irreplaceable(self, pod: Object, workload: Workload) -> Wait | None:
        """Why the pod would not come back: an ordered StatefulSet first waits for those before it."""
        if not workload.ordered:
            return None
        for other in self.live(workload):
            if ordinal(other) < ordinal(pod) and not objects.ready(other):
                return Wait(
                    f"{workload} makes no pod while {other['metadata']['name']} is not ready, so a later one "
                    "would not come back; mend that pod first"
                )
        return None

    def why_not_recovered(self, workload: Workload, before: Health) -> Wait | None:
        if not self.missing(workload, before):
            return None
        cause, now = self.cause(workload), self.health(workload, before)
        had = "was healthy" if before.healthy else f"had {before.ready} ready"
        text = f"{workload} {had} before the change and has {now.ready} of {now.wanted} pods ready"
        summary = f"waiting for a new pod of {workload}: {now.ready} of {now.wanted} are ready"
        summary = cause.summary or summary
        return cause._replace(text=f"{text}: {cause.text}", worse_than_before=True, summary=summary)

    def why_still_starting(self, workload: Workload) -> Wait | None:
        """A workload that is short of pods may be starting rather than broken, so it gets a while to show."""
        if self.health(workload).healthy:
            return self._why_not_yet_available(workload)
        if unready := [pod for pod in self.live(workload) if not objects.ready(pod)]:
            starting = any(map(self.is_starting, unready))
        else:
            starting = not replica_failure(workload) and self.unchanged_for(workload) < self._start_seconds
        return Wait(f"{workload} may still be starting: {self.cause(workload).text}") if starting else None

    def cause(self, workload: Workload) -> Wait:
        """Why a workload lacks a ready pod."""
        for pod in self.live(workload):
            if not objects.ready(pod):
                return why_not_ready(pod)
        if wait := self._why_not_yet_available(workload):
            return wait
        if failure := replica_failure(workload):
            return Wait(f"its pod cannot be replaced ({failure}); put that right", needs_user=True)
        for pod in workload.pods:
            if objects.terminating(pod) and not in_grace(pod):
                return Wait(
                    f"pod {objects.name(pod)} is stuck terminating; if its node is dead, delete the pod with "
                    "--force"
                )
        if workload.custom:
            return Wait(
                "its controller has made no replacement yet; see to its operator, or if it never makes one, "
                f"{objects.EXPECT_NO_REPLACEMENT}"
            )
        return Wait("its controller has made no replacement yet")

    def _why_not_yet_available(self, workload: Workload) -> Wait | None:
        for pod in self.live(workload):
            if objects.ready(pod) and not self.is_available(pod, workload):
                seconds = workload.min_ready_seconds
                text = f"pod {objects.name(pod)} must stay ready for {seconds} s (minReadySeconds)"
                return Wait(text, summary=text, extra_seconds=seconds)
        return None

    def live(self, workload: Workload) -> list[Object]:
        """Its pods that have not ended, and are not on their way out."""
        return [pod for pod in workload.active_pods if objects.uid(pod) not in self._going]

    def unchanged_for(self, workload: Workload) -> float:
        """Seconds since we first saw the workload with exactly these pods. A new run starts from 0."""
        uids = set(map(objects.uid, workload.pods))
        seen, since = self._pods_seen.get(workload.key, (None, 0.0))
        if seen != uids:
            self._pods_seen[workload.key] = (uids, since := deadline.monotonic())
        return deadline.monotonic() - since


def start_seconds(timeout_minutes: float) -> float:
    """How long a pod that is not ready counts as starting, given `drain.timeoutMinutes`."""
    return min(START_SECONDS, timeout_minutes * 60 / 2)


def in_grace(pod: Object) -> bool:
    """Whether the pod is terminating, and still within its grace period."""
    stamp = pod["metadata"].get("deletionTimestamp")
    return stamp is not None and objects.timestamp(stamp) > deadline.now()


def is_starting(pod: Object, now: float, seconds: float = START_SECONDS) -> bool:
    """Whether the pod is not ready, but has been so for too short a time to count as broken."""
    # A container with no readiness probe is ready for a moment at each restart, which resets the time.
    if objects.ready(pod) or is_crash_looping(pod):
        return False
    changed = objects.condition(pod, "Ready").get("lastTransitionTime")
    return now - objects.timestamp(changed or pod["metadata"]["creationTimestamp"]) < seconds


def is_crash_looping(pod: Object) -> bool:
    """Whether a container has crashed too often to be merely waiting for something at its start."""
    return any(
        container.get("restartCount", 0) >= _CRASH_LOOP_RESTARTS
        and objects.waiting_reason(container) == "CrashLoopBackOff"
        for container in objects.container_statuses(pod)
    )


def ordinal(pod: Object) -> int:
    return int(pod["metadata"]["name"].rpartition("-")[2])


def replica_failure(workload: Workload) -> str | None:
    failure = objects.condition(workload.controller or {}, "ReplicaFailure")
    return failure.get("message", "ReplicaFailure") if failure.get("status") == "True" else None


def why_not_ready(pod: Object) -> Wait:
    name = objects.name(pod)
    if not objects.node_name(pod):
        why = objects.why_unschedulable(pod)
        fix = "add room for it"
        if "topology spread" in why:
            fix = (
                "a cordoned node still counts in its topology spread, so give that constraint "
                "`nodeTaintsPolicy: Honor` or `whenUnsatisfiable: ScheduleAnyway`"
            )
        return Wait(f"pod {name} has nowhere to go ({why}); {fix}", needs_room=True)
    reasons = set(filter(None, map(objects.waiting_reason, objects.container_statuses(pod))))
    why = f" ({', '.join(sorted(reasons))})" if reasons else ""
    return Wait(f"pod {name} is not ready on {objects.node_name(pod)}{why}; see why with kubectl describe")


def daemon_sets_not_ready(
    pods: Iterable[Object], leaving: Container[str], arriving: Mapping[str, Object]
) -> Iterator[Wait]:
    """Each DaemonSet that has a ready pod on a leaving node, and only unready ones in an arriving pool.

    One ready pod in a pool is enough. Others may lag for reasons of their own, as on a node that an
    autoscaler has just added, and must not stop the drain.
    """
    working: set[str] = set()
    by_pool: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for pod in filter(objects.of_daemon_set, pods):
        if objects.terminating(pod) or not objects.expects_replacement(pod):
            continue
        name = f"{pod['metadata']['namespace']}/{(objects.controller(pod) or {})['name']}"
        node = objects.node_name(pod) or objects.required_node(pod)
        if node in leaving and objects.ready(pod):
            working.add(name)
        elif node in arriving and objects.ready(arriving[node]):
            by_pool[name, objects.labels(arriving[node]).get(POOL_LABEL, "")].append(pod)
    for (name, _), new_pods in sorted(by_pool.items()):
        if name in working and not any(map(objects.ready, new_pods)):
            yield Wait(
                f"DaemonSet {name} is ready on the old nodes and not on the new ones: "
                f"{why_not_ready(new_pods[0]).text}. To go on without it, {objects.EXPECT_NO_REPLACEMENT}"
            )
