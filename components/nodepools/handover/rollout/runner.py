"""The order of a staged replacement, and its rollback.

The staged pools of one cluster go through the stages together, since a workload may span several of them.
Each stage is written to the nodes before it begins, so a later run goes on from there.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.handover import nodes
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.move_back import move_back
from nodepools.handover.rollout import canary, progress, replacement
from nodepools.handover.rollout.command import Outcome
from nodepools.handover.rollout.moved_pods import MovedPods, has_arrived
from nodepools.handover.rollout.progress import Progress, Stage
from nodepools.handover.rollout.replacement import Replacement
from nodepools.handover.tracker import Tracker
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.workloads import Workloads
from nodepools.run.progress import Notice
from nodepools.spec import UserError

RunCheck = Callable[[Sequence[str], float, Mapping[str, str]], Awaitable[Outcome]]
"""Takes the command, its time limit in minutes, and variables for its environment."""
_REASON_LENGTH = 500


def _keys(items: list[Replacement]) -> list[str]:
    return [item.pool.key for item in items]


@dataclass
class Runner:
    """`changes` is from the start of the run, and `live` has the pools that the cloud has now."""

    kube: Kube
    changes: Changes
    live: Mapping[str, LivePool]
    drainer: Callable[..., Drainer]
    """Takes those of a Drainer's arguments that pick nodes and pods."""
    run_check: RunCheck
    reopen_old_pools: Callable[[], Awaitable[None]]
    log: Callable[[str], None]
    tracker: Tracker
    emptied: list[str] = field(default_factory=list)
    """After `run`: the keys of the pools that it took through their stages."""
    _nodes: list[Object] = field(default_factory=list)
    _all: list[Replacement] = field(default_factory=list)

    @property
    def _owner(self) -> str:
        return self.changes.cluster.owner

    @property
    def new_pools(self) -> list[LivePool]:
        """After `run`: the pools that exist only to take over from another, and so may be closed."""
        return [
            item.new for item in self._all if item.new and not item.reverts and item.is_fresh(self.changes)
        ]

    async def finish_rollback(self) -> None:
        """If an earlier run died during a rollback, finishes it and fails as that run would have."""
        if not replacement.any_staged(self.changes):
            return
        await self._look()
        for item in self._all:
            if item.staged and item.latest and item.stage == "rolling-back":
                begun = [each for each in self._all if each.staged and each.stage in progress.UNFINISHED]
                await self._roll_back(begun, f"in an earlier run, {item.latest.reason}")

    async def run(
        self,
        leaving: Callable[[Object], bool],
        arriving: Callable[[Object], bool],
        tag_as_started: Callable[[LivePool], Awaitable[None]],
    ) -> None:
        """Empties the old nodes of the staged pools. `leaving` and `arriving` are for the whole edit."""
        await self._look()
        if abandoned := [item for item in self._all if item.abandoned and (item.staged or item.reverts)]:
            await self._move_back(abandoned, spare=lambda item, node: item.is_new(node))
            await self._record(abandoned, "rolled-back")
        await nodes.patch_all(self.kube, self._owner, lambda node: not leaving(node), nodes.Patch.reopen)
        due = [item for item in self._all if item.staged and item.stage != "passed"]
        if not (due := [item for item in due if any(map(item.is_old, self._nodes))]):
            return
        # With the tag, a run that drains nothing still looks for the cordon of a rollback.
        await tasks.gather(tag_as_started(item.new) for item in due if item.new)
        await self._begin([item for item in due if item.stage not in progress.UNFINISHED])

        async def run_stage(stage: Stage, items: list[Replacement], then: Stage) -> None:
            names = {name for item in items if item.latest for name in item.latest.canary}

            def emptied(node: Object) -> bool:
                if stage == "canary":
                    return objects.name(node) in names
                return any(item.is_old(node) for item in items)

            drainer = self.drainer(leaving=leaving, arriving=arriving, only_nodes=emptied)
            what = ", ".join(sorted(names) if stage == "canary" else (item.origin for item in items))
            title = "the canary" if stage == "canary" else "the last stage"
            self.log(f"{title}: draining {what}")
            self.tracker.stage(_keys(items), "draining canary" if stage == "canary" else "draining")
            moved = MovedPods(self.kube, due)
            try:
                await moved.during(lambda: self._drain_soak_and_check(stage, items, drainer, moved))
            except PodsFailed as error:
                await self._roll_back(due, f"{title} failed: {error}")
            await self._record(items, then)
            self.log(f"{title} has passed")

        if canaries := [item for item in due if item.stage == "canary"]:
            await run_stage("canary", canaries, then="rest")
        await run_stage("rest", due, then="passed")
        self.emptied = _keys(due)

    async def _begin(self, items: list[Replacement]) -> None:
        if not items:
            return
        pods = await self.kube.list("pods")
        workloads = await Workloads.read(self.kube, pods)
        for item in items:
            old = filter(item.is_old, self._nodes)
            item.latest = Progress(
                owner=self._owner,
                origin=item.origin,
                target=item.target,
                stage="canary",
                serial=item.serial,
                since=max(map(objects.created, pods), default=0),
                canary=canary.choose(item.settings.canary_nodes, old, pods, workloads),
            )
            await self._record([item], "canary" if item.latest.canary else "rest")

    async def _drain_soak_and_check(
        self, stage: Stage, items: list[Replacement], drainer: Drainer, moved: MovedPods
    ) -> None:
        await drainer.move()
        if minutes := max(item.settings.soak_minutes for item in items):
            counts = ", ".join(f"{moved.on_new_nodes(item)} on {item.target}" for item in items)
            self.log(f"soaking for {minutes:g} minutes; moved pods: {counts}")
            soak = f"the moved pods must stay ready for {minutes:g} min"
            self.tracker.stage(_keys(items), "soaking canary" if stage == "canary" else "soaking", soak)
            await asyncio.sleep(minutes * 60)
            await drainer.move()  # The check is run on workloads that are whole.
        await drainer.settle()  # The soak counts toward that time.
        for item in items:
            if item.settings.check:
                await self._check(stage, item)

    async def _check(self, stage: Stage, item: Replacement) -> None:
        selector = item.new.node_labels if item.new else {}
        variables = {
            "NODEPOOLS_CLUSTER": self.changes.cluster.key,
            "NODEPOOLS_POOL": item.pool.key,
            "NODEPOOLS_STAGE": stage,
            "NODEPOOLS_NEW_NODES": ",".join(f"{key}={value}" for key, value in selector.items()),
        }
        check = f"the check of pool {item.pool.key}"
        self.log(f"running {check}")
        limit = f"rollout.check must pass within {item.settings.check_timeout_minutes:g} min"
        self.tracker.stage([item.pool.key], "checking canary" if stage == "canary" else "checking", limit)
        outcome = await self.run_check(item.settings.check, item.settings.check_timeout_minutes, variables)
        if outcome.failure:
            raise PodsFailed(f"{check} {outcome.failure}{outcome.output}")
        self.log(f"{check} passed{outcome.output}")

    async def _roll_back(self, items: list[Replacement], reason: str) -> NoReturn:
        # Only the first line goes on the nodes, as the check's output is not for all who may read those.
        headline = reason.partition("\n")[0].rstrip(":")
        self.log(Notice(headline))
        new_failure = [item for item in items if item.stage != "rolling-back"]
        await self._record(new_failure, "rolling-back", reason=headline[:_REASON_LENGTH])
        origins = ", ".join(item.origin for item in items)
        try:
            await self._move_back(items)
        except UserError as error:
            raise UserError(
                f"{reason}\nThe rollback to {origins} stopped, and the next `up` goes on with it: {error}"
            ) from None
        await self._record(items, "rolled-back")
        raise UserError(f"{reason}\nThe pods were moved back to {origins}.")

    async def _move_back(
        self, items: list[Replacement], spare: Callable[[Replacement, Object], bool] = lambda *_: False
    ) -> None:
        """Returns the moved pods to where they came from, and leaves the failed nodes cordoned."""

        def failed(node: Object) -> bool:
            return any(item.has(node) and not (item.is_origin(node) or spare(item, node)) for item in items)

        def wanted_again(node: Object) -> bool:
            return any(item.is_origin(node) for item in items)

        # Pods may also have moved to the new nodes of a pool that the same edit replaces without stages.
        unstaged = [item for item in self._all if not (item.staged or item.reverts)]

        def leaving(node: Object) -> bool:
            return failed(node) or any(item.is_new(node) for item in unstaged)

        self.log(f"moving the pods back to {', '.join(item.origin for item in items)}")
        self.tracker.stage(_keys(items), "rolling back")
        by_name = {objects.name(node): node for node in await self.kube.list("nodes")}

        def has_moved(pod: Object) -> bool:
            return any(has_arrived(pod, by_name.get(objects.node_name(pod)), item) for item in items)

        await self.reopen_old_pools()
        await move_back(
            self.kube,
            self._owner,
            self.drainer,
            origin=wanted_again,
            away=leaving,
            failed=failed,
            has_moved=has_moved,
        )
        self.tracker.stage(_keys(items), "rolled back")

    async def _look(self) -> None:
        self._nodes = await self.kube.list("nodes")
        self._all = list(replacement.find(self.changes, self.live, self._nodes))

    async def _record(self, items: list[Replacement], stage: Stage, **more: Any) -> None:
        self._nodes = await self.kube.list("nodes")
        for item in items:
            assert item.latest
            item.serial += 1
            item.latest = item.latest.model_copy(update={"stage": stage, "serial": item.serial, **more})
            await progress.write(self.kube, filter(item.has, self._nodes), item.latest)
