"""The health that each workload must return to, and which have yet to."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from nodepools.handover.drain import record
from nodepools.handover.drain.evictions import Move
from nodepools.handover.drain.health import Monitor, Wait
from nodepools.handover.drain.jobs import JobPace
from nodepools.handover.drain.record import Health
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.workloads import Workload, WorkloadIndex
from nodepools.run.progress import Notice
from nodepools.spec import Drain, UserError

_POLL_SECONDS = 5
_ANSWER_SECONDS = 2


class Recovery:
    """Holds workloads to their recorded health. They go by `Workload.key`.

    `abandoned` has the names of those that may be lost, beside those in `drain.allowDisruption`. `going` has
    the evictions that are under way. A caller that only reads health needs neither it nor `warn`.
    """

    def __init__(
        self,
        kube: Kube,
        settings: Drain,
        abandoned: Collection[str] = (),
        going: Mapping[str, Move] = {},
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._settings, self._abandoned, self._going, self._warn = settings, abandoned, going, warn
        self._custom = _CustomControllers(kube)
        self.monitor = Monitor(going, settings.timeout_minutes, self._custom.replicas)
        self.jobs = JobPace(self.monitor)
        self.room_comes_later = False
        """Whether a node is added only once these have gone, so that pods may be left Pending until then."""
        self.owed: dict[str, Health] = {}
        """The health without which no node may go."""
        self.on_record: dict[str, Health] = {}
        """All that was recorded. A revert owes less, since what the change broke may not mend."""

    def expect(self, owed: Mapping[str, Health], on_record: Mapping[str, Health] = {}) -> None:
        """Takes in the nodes' records. An entry is kept even if its node vanishes."""
        self.owed = record.best([self.owed, owed])
        self.on_record = record.best([self.owed, self.on_record, on_record])

    def may_lose(self, workload: Workload) -> bool:
        """Whether the user has consented to lose the workload."""
        return workload.name in self._abandoned or self._settings.allows_disruption(workload.name)

    def note_eviction(self, workload: Workload) -> None:
        if workload.job and not self.may_lose(workload):
            self.jobs.note_eviction(workload)

    def tracked(self, workloads: WorkloadIndex) -> Iterator[tuple[Workload, Health]]:
        """The recorded workloads that must be kept. One with no pod and no listed controller counts too."""
        for key, before in self.on_record.items():
            kind, _, name = key.partition("/")
            workload = workloads.get(key) or Workload(key, kind.partition(".")[0], name)
            if not (self.may_lose(workload) or self.is_left_pending(workload)):
                yield workload, before

    def is_left_pending(self, workload: Workload) -> bool:
        return self.room_comes_later and any(map(objects.unschedulable, workload.active_pods))

    def missing(self, workloads: WorkloadIndex) -> int:
        """How many more available pods would make all workloads as well as they were."""
        return sum(self.monitor.missing(*entry) for entry in self.tracked(workloads))

    async def ask_operators(self, workloads: WorkloadIndex) -> None:
        """Finds out whether the custom controllers that are short of pods have been scaled down."""
        await self._custom.refresh(
            workload
            for workload, before in self.tracked(workloads)
            if workload.custom and self.monitor.health(workload).wanted < before.wanted
        )

    async def waits(self, workloads: WorkloadIndex, *, emptied: bool) -> dict[str, Wait]:
        """Why workloads are not yet as well as they were. `emptied` means that no pod is left to move."""
        # A workload whose eviction is under way still has that pod on its node, and is reported as such.
        asked = {move.workload.key for move in self._going.values()}
        waits = {
            workload.key: wait
            for workload, before in self.tracked(workloads)
            if workload.key not in asked and (wait := self._why_wait(workload, before, emptied))
        }
        if emptied:
            waits |= {
                job.key: wait for job, wait in self.jobs.awaited(workloads) if not self.is_left_pending(job)
            }
        await self.ask_operators(workloads)
        return waits

    def _why_wait(self, workload: Workload, before: Health, emptied: bool) -> Wait | None:
        owed = self.owed.get(workload.key)
        if owed and (wait := self.monitor.why_not_recovered(workload, owed)):
            return wait
        if not (emptied and self.monitor.missing(workload, before)):
            return None
        # The change that is being reverted broke it. Keeping that change's nodes would not mend it.
        if wait := self.monitor.why_still_starting(workload):
            return wait
        cause = self.monitor.cause(workload).text
        self._warn(Notice(f"{workload} has not recovered from an earlier drain: {cause}"))
        return None

    def records_to_write(
        self, leaving: Iterable[tuple[Object, list[Workload]]], owner: str
    ) -> Iterator[tuple[Object, dict[str, Health]]]:
        """The leaving nodes whose record must be written before any eviction, each with its new entries.

        `leaving` pairs each node with the workloads on it. The entries of a node that has vanished are taken
        over by another.
        """
        stored = [(node, workloads, record.read([node], owner)) for node, workloads in leaving]
        lost = dict(self.owed.items() - record.best(entries for *_, entries in stored).items())
        best = dict(self.owed)
        for node, workloads, entries in stored:
            new: dict[str, Health] = {}
            for workload in filter(self.is_recorded, workloads):
                key = workload.key
                if key not in best or self._has_improved(workload, best[key]):
                    new[key] = best[key] = self.monitor.health(workload, best.get(key))
                else:
                    new[key] = entries.get(key, best[key])
            merged, lost = record.best([new, lost, entries]), {}
            if (kept := dict(list(merged.items())[: record.MAX_ENTRIES])) != entries:
                yield node, kept

    def is_recorded(self, workload: Workload) -> bool:
        """Whether the workload has a number of pods to return to."""
        return workload.long_running and not self.may_lose(workload)

    def _has_improved(self, workload: Workload, before: Health) -> bool:
        """A workload that was only starting when the change began is held to the health that it reaches."""
        if before.healthy:
            return False
        now = self.monitor.health(workload, before)
        return now.ready > before.ready or now.healthy


class _CustomControllers:
    """Asks them how many pods they want, to tell one that has scaled down from one that is down."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.replicas: dict[str, int] = {}
        """By `Workload.key`, what the `scale` subresource says, or 0 if the resource has been deleted."""
        self._next_poll: dict[str, float] = {}
        self._plurals: dict[tuple[str, str], str] = {}

    async def refresh(self, workloads: Iterable[Workload]) -> None:
        now = deadline.monotonic()
        due = [each for each in workloads if now >= self._next_poll.get(each.key, now)]
        self._next_poll |= {each.key: now + _POLL_SECONDS for each in due}
        await tasks.gather(map(self._ask, due))

    async def _ask(self, workload: Workload) -> None:
        """Without an answer, as when we may not read the resource, the workload is held to its record."""
        self.replicas.pop(workload.key, None)
        with suppress(UserError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                if (replicas := await self._read(workload)) is not None:
                    self.replicas[workload.key] = replicas

    async def _read(self, workload: Workload) -> int | None:
        qualified_kind, namespace, name = workload.key.split("/")
        if "." not in qualified_kind:
            return None
        kind, version, group = qualified_kind.split(".", 2)
        api = f"/apis/{group}/{version}"
        if (api, kind) not in self._plurals:
            for resource in (await self._kube.get(api) or {}).get("resources", ()):
                if resource["namespaced"] and "/" not in resource["name"]:
                    self._plurals[api, resource["kind"]] = resource["name"]
        if not (plural := self._plurals.get((api, kind))):
            return None
        path = f"{api}/namespaces/{namespace}/{plural}/{name}"
        resource = await self._kube.get(path)
        if resource is None or objects.terminating(resource):
            return 0
        scale = await self._kube.get(f"{path}/scale")
        return int(scale["spec"].get("replicas", 0)) if scale else None
