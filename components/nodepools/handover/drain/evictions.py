"""Sends evictions side by side, and remembers them until the watches show their effect."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from nodepools.handover.drain import protection
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Deadline, Transient
from nodepools.kube.workloads import Workload
from nodepools.run.progress import Notice

_STAGGER_SECONDS = 0.05


class Move(NamedTuple):
    """A pod that may go now."""

    pod: Object
    workload: Workload
    budget: Object | None = None
    surges: bool = False
    """Its new pod starts first, except as far as its budget lets it go sooner."""
    forced: bool = False
    """The user has consented to lose it, so it is deleted if its eviction is refused."""

    @property
    def refusal_key(self) -> str:
        """What pauses after a refusal: the whole workload for a ready pod, else only the pod."""
        return self.workload.key if objects.ready(self.pod) else objects.uid(self.pod)

    @property
    def budget_version(self) -> str | None:
        return self.budget["metadata"]["resourceVersion"] if self.budget else None


class _RefusedMove(NamedTuple):
    reason: str
    retry_at: float
    budget_version: str | None


class Evictions:
    """One drain's requests to move pods. `changed` is called whenever one ends."""

    def __init__(
        self,
        kube: Kube,
        timeout: Deadline,
        log: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self.delete_unready = False
        """Whether to delete an unready pod whose budget refuses the eviction, which takes no ready pod."""
        self._kube, self._deadline, self._log, self._changed = kube, timeout, log, changed
        self.going: dict[str, Move] = {}
        """By uid, the pods that we have asked to evict and do not yet see terminating."""
        self.tried: set[str] = set()
        """The uids of all pods that we have asked to move. Even a failed request may have taken effect."""
        self._refusals: dict[str, _RefusedMove] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_turn: dict[str, asyncio.Event] = {}

    def update(self, pods: Iterable[Object]) -> None:
        """Forgets the requests whose effect shows in `pods`. Raises the error of one that failed for good."""
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()
        running = {objects.uid(pod) for pod in pods if not objects.terminating(pod)} if self.going else set()
        for uid in self.going.keys() - running:
            del self.going[uid]

    def allowance(self, budget: Object) -> int:
        """The disruptions that the budget allows, less our requests that it does not show yet."""
        status = budget.get("status", {})
        shown = status.get("disruptedPods") or ()
        return int(status.get("disruptionsAllowed", 0)) - sum(
            move.budget is not None
            and objects.uid(move.budget) == objects.uid(budget)
            and objects.ready(move.pod)
            and move.pod["metadata"]["name"] not in shown
            for move in self.going.values()
        )

    def too_soon(self, move: Move) -> bool:
        """Whether the pause after a refusal still lasts. A change to the budget ends it."""
        found = self._refusals.get(move.refusal_key)
        if found is None or found.budget_version != move.budget_version:
            return False
        return deadline.monotonic() < found.retry_at

    def last_refusal(self, move: Move) -> str | None:
        found = self._refusals.get(move.refusal_key)
        return found.reason if found else None

    def start(self, move: Move) -> None:
        if objects.uid(move.pod) not in self.tried:
            self._deadline.renew()
        self.tried.add(objects.uid(move.pod))
        self.going[objects.uid(move.pod)] = move
        task = asyncio.create_task(self._evict(move))
        task.add_done_callback(lambda _: self._changed())
        self._tasks.add(task)

    async def finish(self) -> None:
        """Waits for the answers to the requests that are under way."""
        await asyncio.gather(*self._tasks)

    async def cancel(self) -> None:
        await tasks.cancel(self._tasks)
        self._tasks.clear()
        self.going.clear()

    async def _evict(self, move: Move) -> None:
        pod, wait = move.pod, 0.0
        turn = await self._take_turn(move.budget)
        try:
            done, refusal = await (self._force(pod) if move.forced else self._ask(move))
        except Transient as error:
            refusal, wait = str(error), error.retry_after
        finally:
            turn.set()
        if refusal:
            self.going.pop(objects.uid(pod), None)
            self._refuse(move, refusal, wait)
            return
        self._refusals.pop(move.refusal_key, None)
        scratch = [
            each["name"] for each in pod["spec"].get("volumes", ()) if move.workload.is_own_scratch(each)
        ]
        lost = f"; its emptyDir data ({', '.join(scratch)}) goes with it" if scratch else ""
        line = f"{done} {objects.name(pod)}{lost}"
        self._log(Notice(line) if lost else line)
        self._deadline.renew()

    async def _ask(self, move: Move) -> tuple[str, str | None]:
        """What was done to the pod, and why it stays if it does."""
        # An unready pod is evicted without regard to its workload, so it must not have turned ready.
        refusal = await self._job_risk(move) or await self._kube.evict(
            move.pod, only_if_unchanged=not objects.ready(move.pod)
        )
        if refusal and self._may_delete(move) and await self._kube.delete_if_unchanged(move.pod):
            return "deleted the unready pod", None
        return "evicted pod", refusal

    async def _force(self, pod: Object) -> tuple[str, str | None]:
        """Like `_ask`, but no budget keeps the pod. Kubernetes answers 500 for a pod that has two."""
        with suppress(Transient):
            if await self._kube.evict(pod) is None:
                return "evicted pod", None
        deleted = await self._kube.delete_if_unchanged(pod)
        return "deleted, as disruption is allowed, the pod", None if deleted else "it has just changed"

    def _may_delete(self, move: Move) -> bool:
        """A budget that names its policy for unready pods has the last word on them."""
        if not self.delete_unready or move.budget is None or objects.ready(move.pod):
            return False
        return "unhealthyPodEvictionPolicy" not in move.budget["spec"]

    async def _take_turn(self, budget: Object | None) -> asyncio.Event:
        """Waits until the budget's previous eviction is answered, or has had a moment's start.

        Each eviction writes to its budget, and when two collide the API server stalls one for half a second.
        """
        turn = asyncio.Event()
        if budget:
            previous = self._last_turn.get(objects.uid(budget))
            self._last_turn[objects.uid(budget)] = turn
            try:
                if previous:
                    await previous.wait()
            finally:
                asyncio.get_running_loop().call_later(_STAGGER_SECONDS, turn.set)
        return turn

    async def _job_risk(self, move: Move) -> str | None:
        """The watch on pods can be ahead of the one on Jobs, so the count of failures is read afresh."""
        job = move.workload.job
        if job is None or objects.expendable(move.pod):
            return None
        meta = job["metadata"]
        fresh = await self._kube.get(f"/apis/batch/v1/namespaces/{meta['namespace']}/jobs/{meta['name']}")
        risk = fresh and protection.job_risk(move.pod, fresh, move.workload.pods)
        return f"it {risk}" if risk else None

    def _refuse(self, move: Move, reason: str, at_least: float = 0) -> None:
        pause = max(at_least, min(1 + self._deadline.waited / 10, 10))
        self._refusals[move.refusal_key] = _RefusedMove(
            reason, deadline.monotonic() + pause, move.budget_version
        )
