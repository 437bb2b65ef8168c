"""Watches the pods that a staged replacement has moved."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from nodepools.handover.drain import record
from nodepools.handover.drain.health import Monitor
from nodepools.handover.drain.settling import PodsFailed, named, restart_of
from nodepools.handover.drain.timeout import Stalled
from nodepools.handover.rollout.staged_pool import StagedPool
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.cache import Cache
from nodepools.kube.client import Kube, Object
from nodepools.kube.workloads import Workload
from nodepools.spec import UserError

_LOOK_SECONDS = 0.5


def has_arrived(pod: Object, node: Object | None, replacement: StagedPool) -> bool:
    """Whether the pod is where it is because of this replacement. `node` is None if it has none yet.

    A pool that takes over from one with another key may have run pods of its own for long.
    """
    if replacement.latest and objects.created(pod) > replacement.latest.since:
        return True
    same_key = all(pool.had_key(replacement.pool.key) for pool in replacement.old)
    return same_key and node is not None and replacement.has(node) and not objects.finished(pod)


class MovedPods:
    """Judges the new pods, on any other node, of the workloads that the old nodes' record names."""

    def __init__(self, kube: Kube, replacements: list[StagedPool]) -> None:
        self._replacements = replacements
        self._cluster = replacements[0].pool.cluster
        self._cache = Cache(kube, lambda: None)
        self._monitor = Monitor((), self._cluster.spec.drain.timeout_minutes)
        self._ready_since: dict[str, str | None] = {}

    async def during(self, work: Callable[[], Awaitable[None]]) -> None:
        """Does the work. As soon as a moved pod fails, cancels it and raises PodsFailed."""
        await self._cache.load()
        self._judge()
        async with self._cache.watching():
            task = asyncio.ensure_future(work())
            try:
                while not task.done():
                    await asyncio.wait([task], timeout=_LOOK_SECONDS * (1 + len(self._cache["Pod"]) / 2000))
                    if self._cache.is_current():
                        self._judge()
            finally:
                await tasks.cancel([task])
        try:
            task.result()
        except PodsFailed:
            raise
        except UserError as error:
            for pod, workload in self._holding_up_the_drain():
                # Any other error may quote several lines from the API server.
                stopped = error.headline if isinstance(error, Stalled) else str(error).partition("\n")[0]
                raise PodsFailed(
                    f"{named(pod, workload)} was not ready{_cause(pod)} when the drain stopped: {stopped}"
                ) from None
            raise
        await self._cache.load()  # A watch can be behind, so a fresh list has the last word.
        self._judge()

    def on_new_nodes(self, replacement: StagedPool) -> int:
        new = {objects.name(node) for node in self._cache["Node"] if replacement.is_new(node)}
        return sum(objects.node_name(pod) in new for pod, *_ in self._moved(replacement))

    def _moved(self, replacement: StagedPool) -> Iterator[tuple[Object, Workload, record.Health]]:
        nodes = {objects.name(node): node for node in self._cache["Node"]}
        old = {name: node for name, node in nodes.items() if replacement.is_old(node)}
        workloads = self._cache.workloads()
        recorded = record.read(old.values(), self._cluster.owner)
        if replacement.in_waves:  # The nodes that are gone have left copies.
            recorded = record.read_with_copies(nodes.values(), self._cluster.owner)
        for key, before in recorded.items():
            if workload := workloads.get(key):
                for pod in workload.pods:
                    name = objects.node_name(pod)
                    gone = name in old or objects.terminating(pod)
                    if not gone and has_arrived(pod, nodes.get(name), replacement):
                        yield pod, workload, before

    def _judge(self) -> None:
        """A workload that was broken before says nothing about the new pool. The drain keeps it no worse."""
        for replacement in self._replacements:
            for pod, workload, before in self._moved(replacement):
                if before.healthy and (problem := self._problem(pod, replacement)):
                    raise PodsFailed(f"{named(pod, workload)} {problem}")

    def _holding_up_the_drain(self) -> Iterator[tuple[Object, Workload]]:
        for replacement in self._replacements:
            for pod, workload, before in self._moved(replacement):
                is_unready = not (objects.ready(pod) or objects.finished(pod))
                if is_unready and self._monitor.awaits_pod(workload, before):
                    yield pod, workload

    def _problem(self, pod: Object, replacement: StagedPool) -> str | None:
        status = pod.get("status", {})
        if any(container.get("restartCount") for container in objects.container_statuses(pod)):
            return restart_of(pod)
        if objects.finished(pod):
            return f"ended ({status.get('reason') or status['phase']})"
        # The time of the last change also shows a gap in readiness that fell between two looks.
        changed = objects.condition(pod, "Ready").get("lastTransitionTime")
        if objects.ready(pod):
            self._ready_since.setdefault(objects.uid(pod), changed)
        if objects.uid(pod) in self._ready_since:
            steady = objects.ready(pod) and self._ready_since[objects.uid(pod)] == changed
            return None if steady else "stopped being ready"
        ready_minutes, since = replacement.settings.ready_minutes, objects.created(pod)
        if replacement.in_waves:  # It may have had to wait for its node.
            if not objects.node_name(pod):
                return None
            if scheduled := objects.condition(pod, "PodScheduled").get("lastTransitionTime"):
                since = objects.timestamp(scheduled)
        if deadline.now() - since <= ready_minutes * 60:
            return None
        return (
            f"was not ready within {ready_minutes:g} minutes{_cause(pod)}; if it only needs longer, raise "
            "`rollout.readyMinutes`"
        )


def _cause(pod: Object) -> str:
    """Why a pod is not ready, in brackets, if Kubernetes says."""
    reasons = list(map(objects.waiting_reason, objects.container_statuses(pod)))
    reasons.append(objects.condition(pod, "PodScheduled").get("message", ""))
    return next((f" ({reason})" for reason in reasons if reason), "")
