"""The order of a staged replacement, and its rollback.

The staged pools of one cluster go through the stages together, since a workload may span several of them.
Each stage is written to the nodes before it begins, so a later run goes on from there.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from nodepools.discovery.live import LivePool
from nodepools.handover import marks
from nodepools.handover.drain import protection
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.removal import NodeRemoval
from nodepools.handover.rollout import command, staged_pool, state
from nodepools.handover.rollout.moved_pods import MovedPods, has_arrived
from nodepools.handover.rollout.staged_pool import StagedPool
from nodepools.handover.rollout.state import RolloutState, Stage
from nodepools.handover.waves.runner import WaveRunner
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Object
from nodepools.kube.objects import NodeFilter
from nodepools.kube.workloads import WorkloadIndex
from nodepools.run.progress import Notice
from nodepools.spec import UserError

_REASON_LENGTH = 500


def _keys(items: list[StagedPool]) -> list[str]:
    return [item.pool.key for item in items]


class Runner:
    """Takes the staged pools through their stages. `live` has the pools that the cloud has now."""

    def __init__(self, removal: NodeRemoval, live: Mapping[str, LivePool], waves: WaveRunner) -> None:
        self._waves = waves
        self._removal, self._live, self._changes = removal, live, removal.changes
        self._kube, self._tracker, self._log = removal.kube, removal.tracker, removal.log
        self._nodes: list[Object] = []
        self._all: list[StagedPool] = []
        self.emptied: list[str] = []
        """After `run`: the keys of the pools that it took through their stages."""

    @property
    def new_pools(self) -> list[LivePool]:
        """After `run`: the pools that exist only to take over from another, and so may be closed."""
        return [
            item.new for item in self._all if item.new and not item.reverts and item.is_fresh(self._changes)
        ]

    async def finish_rollback(self) -> None:
        """If an earlier run died during a rollback, finishes it and fails as that run would have."""
        if not staged_pool.any_staged(self._changes):
            return
        await self._look()
        for item in self._all:
            if item.staged and item.latest and item.stage == "rolling-back":
                begun = [each for each in self._all if each.staged and each.stage in state.UNFINISHED]
                await self._roll_back(begun, f"in an earlier run, {item.latest.reason}")

    async def run(self, leaving: NodeFilter, arriving: NodeFilter) -> None:
        """Empties the old nodes of the staged pools. `leaving` and `arriving` are for the whole edit."""
        await self._look()
        if abandoned := [item for item in self._all if item.abandoned and (item.staged or item.reverts)]:
            # Where waves have left the origin short of nodes, the next ones empty the abandoned pool.
            if whole := [item for item in abandoned if not item.lost_nodes]:
                await self._move_back(whole, spare_new=True)
            await self._record(abandoned, "rolled-back")
        await marks.patch_all(
            self._kube, self._removal.owner, lambda node: not leaving(node), marks.Patch.reopen
        )
        due = [item for item in self._all if item.staged and item.stage != "passed"]
        if not (due := [item for item in due if item.lost_nodes or any(map(item.is_old, self._nodes))]):
            return
        # With the tag, a run that drains nothing still looks for the cordon of a rollback.
        await tasks.gather(self._removal.pools.tag_as_started(item.new) for item in due if item.new)
        await self._begin([item for item in due if item.stage not in state.UNFINISHED])
        if any(item.stage == "canary" for item in due):
            await self._run_stage("canary", due, leaving, arriving)
        await self._run_stage("rest", due, leaving, arriving)
        self.emptied = _keys(due)

    async def _run_stage(
        self, stage: Stage, due: list[StagedPool], leaving: NodeFilter, arriving: NodeFilter
    ) -> None:
        """Takes the pools that are at this stage through it. If it fails, all that are `due` roll back."""
        items = [item for item in due if item.stage == "canary"] if stage == "canary" else due
        by_waves = {
            item.target: item.settings.canary_nodes for item in items if item.target in self._waves.due
        }
        names = {
            name
            for item in items
            if item.latest and item.target not in by_waves
            for name in item.latest.canary
        }

        def emptied(node: Object) -> bool:
            if stage == "canary":
                return objects.name(node) in names
            return any(item.is_old(node) for item in items)

        drainer = self._removal.drainer(leaving, arriving, only_nodes=emptied)
        waves = (self._waves.due[name] for name in by_waves)
        drainer.recovery.room_comes_later = stage == "canary" and any(
            each.may_leave_pending for each in waves
        )
        origins = (item.origin for item in items if stage != "canary" or item.target in by_waves)
        what = ", ".join([*(sorted(names) if stage == "canary" else ()), *origins])
        title = "the canary" if stage == "canary" else "the last stage"
        self._log.say(f"{title}: draining {what}")
        moved = MovedPods(self._kube, due)

        async def work() -> None:
            if stage == "canary":
                await self._waves.canary(by_waves, leaving, arriving)
            else:
                await self._waves.fill(leaving, arriving)
            self._tracker.stage(_keys(items), "draining canary" if stage == "canary" else "draining")
            await self._drain_soak_and_check(stage, items, drainer, moved)

        try:
            await moved.during(work)
        except PodsFailed as error:
            await self._roll_back(due, f"{title} failed: {error.headline}", error.details)
        await self._record(items, "rest" if stage == "canary" else "passed")
        self._log.say(f"{title} has passed")

    async def _begin(self, items: list[StagedPool]) -> None:
        """Chooses the canary of each pool that has yet to begin, and records its first stage."""
        if not items:
            return
        pods = await self._kube.list("pods")
        workloads = await WorkloadIndex.read(self._kube, pods)
        for item in items:
            old = filter(item.is_old, self._nodes)
            item.latest = RolloutState(
                owner=self._removal.owner,
                origin=item.origin,
                target=item.target,
                stage="canary",
                serial=item.serial,
                since=max(map(objects.created, pods), default=0),
                canary=_canary(item.settings.canary_nodes, old, pods, workloads),
            )
            await self._record([item], "canary" if item.latest.canary else "rest")

    async def _drain_soak_and_check(
        self, stage: Stage, items: list[StagedPool], drainer: Drainer, moved: MovedPods
    ) -> None:
        await drainer.move()
        if minutes := max(item.settings.soak_minutes for item in items):
            counts = ", ".join(f"{moved.on_new_nodes(item)} on {item.target}" for item in items)
            self._log.say(f"soaking for {minutes:g} minutes; moved pods: {counts}")
            soak = f"the moved pods must stay ready for {minutes:g} min"
            self._tracker.stage(_keys(items), "soaking canary" if stage == "canary" else "soaking", soak)
            await asyncio.sleep(minutes * 60)
            await drainer.move()  # The check is run on workloads that are whole.
        await drainer.settle()  # The soak counts toward that time.
        for item in items:
            if item.settings.check:
                await self._check(stage, item)

    async def _check(self, stage: Stage, item: StagedPool) -> None:
        selector = item.new.node_labels if item.new else {}
        variables = {
            "NODEPOOLS_CLUSTER": self._changes.cluster.key,
            "NODEPOOLS_POOL": item.pool.key,
            "NODEPOOLS_STAGE": stage,
            "NODEPOOLS_NEW_NODES": ",".join(f"{key}={value}" for key, value in selector.items()),
        }
        check = f"the check of pool {item.pool.key}"
        self._log.say(f"running {check}")
        limit = f"rollout.check must pass within {item.settings.check_timeout_minutes:g} min"
        self._tracker.stage([item.pool.key], "checking canary" if stage == "canary" else "checking", limit)
        assert self._removal.credential
        outcome = await command.run(
            item.settings.check,
            item.settings.check_timeout_minutes,
            variables,
            credential=self._removal.credential,
            redact=self._log.secrets.redact,
        )
        if outcome.failure:
            raise PodsFailed(f"{check} {outcome.failure}", details=outcome.output)
        self._log.say(f"{check} passed{outcome.output}")

    async def _roll_back(self, items: list[StagedPool], headline: str, details: str = "") -> NoReturn:
        """Moves the pods back, and fails. The `details`, such as a check's output, stay off the nodes."""
        reason = headline + details
        self._log.say(Notice(headline))
        new_failure = [item for item in items if item.stage != "rolling-back"]
        await self._record(new_failure, "rolling-back", reason=headline[:_REASON_LENGTH])
        origins = ", ".join(item.origin for item in items)
        try:
            self._tracker.stage(_keys(items), "rolling back")
            await self._waves.roll_back()
            await self._move_back(items)
        except UserError as error:
            raise UserError(
                f"{reason}\nThe rollback to {origins} stopped, and the next `up` goes on with it: {error}"
            ) from None
        await self._record(items, "rolled-back")
        raise UserError(f"{reason}\nThe pods were moved back to {origins}.")

    async def _move_back(self, items: list[StagedPool], spare_new: bool = False) -> None:
        """Returns the moved pods to where they came from, and leaves the failed nodes cordoned."""

        def failed(node: Object) -> bool:
            tried = (item for item in items if not (spare_new and item.is_new(node)))
            return any(item.has(node) and not item.is_origin(node) for item in tried)

        def wanted_again(node: Object) -> bool:
            return any(item.is_origin(node) for item in items)

        # Pods may also have moved to the new nodes of a pool that the same edit replaces without stages.
        unstaged = [item for item in self._all if not (item.staged or item.reverts)]

        def leaving(node: Object) -> bool:
            return failed(node) or any(item.is_new(node) for item in unstaged)

        self._log.say(f"moving the pods back to {', '.join(item.origin for item in items)}")
        self._tracker.stage(_keys(items), "rolling back")
        by_name = {objects.name(node): node for node in await self._kube.list("nodes")}

        def has_moved(pod: Object) -> bool:
            return any(has_arrived(pod, by_name.get(objects.node_name(pod)), item) for item in items)

        await self._removal.reopen_old_pools()
        await self._removal.move_back(origin=wanted_again, away=leaving, failed=failed, has_moved=has_moved)
        self._tracker.stage(_keys(items), "rolled back")

    async def _look(self) -> None:
        self._nodes = await self._kube.list("nodes")
        self._all = list(staged_pool.find(self._changes, self._live, self._nodes))

    async def _record(self, items: list[StagedPool], stage: Stage, **more: Any) -> None:
        self._nodes = await self._kube.list("nodes")
        for item in items:
            assert item.latest
            item.serial += 1
            item.latest = item.latest.model_copy(update={"stage": stage, "serial": item.serial, **more})
            await state.write(self._kube, filter(item.has, self._nodes), item.latest)


def _canary(count: int, old: Iterable[Object], pods: Iterable[Object], workloads: WorkloadIndex) -> list[str]:
    """The nodes that try the most workloads on the new pool, since an empty node would prove nothing.

    A node with a pod that must be waited for comes after the others that have pods.
    """
    hosted: dict[str, set[str]] = {objects.name(node): set() for node in old}
    slow, now = set(), deadline.now()
    for pod in pods:
        if (name := objects.node_name(pod)) in hosted and workloads.must_move(pod):
            workload = workloads.of(pod)
            if protection.why_wait(pod, workload, now):
                slow.add(name)
            elif workload.long_running and objects.ready(pod):
                hosted[name].add(workload.key)
    chosen: list[str] = []
    tried: set[str] = set()
    while hosted and len(chosen) < count:
        name = min(
            hosted, key=lambda name: (not hosted[name], name in slow, -len(hosted[name] - tried), name)
        )
        tried |= hosted.pop(name)
        chosen.append(name)
    return sorted(chosen)
