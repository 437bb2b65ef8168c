"""The pace at which a Job loses pods: each only once the one before has been replaced."""

from nodepools.handover.drain.health import Monitor, Wait, why_not_ready
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload, WorkloadIndex

_LONGEST_BACK_OFF_SECONDS = 360
"""A Job's controller counts an eviction as a failure, and waits up to this long before it makes a new pod."""


class JobPace:
    """Remembers how many ready pods each Job had before its first eviction."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._ready_before: dict[str, int] = {}

    def note_eviction(self, job: Workload) -> None:
        self._ready_before.setdefault(job.key, sum(map(objects.ready, self._monitor.live(job))))

    def why_keep_pods(self, job: Workload) -> Wait | None:
        """Why the Job cannot lose a pod now. This holds in a later run too, which knows of no eviction."""
        live = self._monitor.live(job)
        if len(live) < _pods_wanted(job.controller or {}):
            return _no_new_pod(job)
        if starting := next(filter(self._monitor.is_starting, live), None):
            return why_not_ready(starting)
        return self._why_not_replaced(job)

    def awaited(self, workloads: WorkloadIndex) -> list[tuple[Workload, Wait]]:
        """The Jobs that have yet to get back the pods that were evicted."""
        jobs = filter(None, map(workloads.get, self._ready_before))
        return [(job, wait) for job in jobs if job.job and (wait := self._why_not_replaced(job))]

    def _why_not_replaced(self, job: Workload) -> Wait | None:
        live = self._monitor.live(job)
        required = min(self._ready_before.get(job.key, 0), _pods_wanted(job.controller or {}))
        if sum(map(objects.ready, live)) >= required:
            return None
        unready = next((pod for pod in live if not objects.ready(pod)), None)
        return why_not_ready(unready) if unready else _no_new_pod(job)


def has_ended(job: Object) -> bool:
    """Whether the Job's outcome is decided, even if its pods have yet to stop."""
    endings = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
    return any(objects.condition(job, ending).get("status") == "True" for ending in endings)


def _no_new_pod(job: Workload) -> Wait:
    return Wait(
        f"{job} has yet to replace a pod; see why with kubectl describe",
        summary=f"waiting for a new pod of {job}",
        extra_seconds=_LONGEST_BACK_OFF_SECONDS,
    )


def _pods_wanted(job: Object) -> int:
    """How many pods the Job's controller keeps running just now."""
    spec, status = job["spec"], job.get("status", {})
    if has_ended(job) or "completionTime" in status or spec.get("suspend") or objects.terminating(job):
        return 0
    parallelism: int = spec.get("parallelism", 1)
    if "completions" in spec:
        return min(parallelism, int(spec["completions"] - status.get("succeeded", 0)))
    return 0 if status.get("succeeded") else parallelism
