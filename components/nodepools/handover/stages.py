"""The script of an edit that takes nodes away, whether whole pools go or a pool shrinks.

It decides which nodes leave, and puts the steps of `NodeRemoval` in order.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.handover import marks, verdict
from nodepools.handover.drain import last_look, record
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.health import start_seconds
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.drain.timeout import listed
from nodepools.handover.pools import in_pools
from nodepools.handover.preflight.edits import drains_nodes
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.removal import SHRINK_ROUNDS, NodeRemoval, stop_on
from nodepools.handover.rollout import state
from nodepools.handover.rollout.runner import Runner
from nodepools.handover.waves.runner import WaveRunner
from nodepools.karpenter import claims
from nodepools.karpenter.node_pools import consolidates
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.credential import Credential
from nodepools.kube.objects import NodeFilter
from nodepools.run.progress import Notice
from nodepools.spec import UserError


class Stages:
    """The stages of an edit, which `step.py` calls. Each may raise UserError.

    `credential` is asked only once a stage needs the cluster.
    """

    def __init__(self, removal: NodeRemoval, credential: Callable[[], Awaitable[Credential]]) -> None:
        self._removal, self._credential, self._changes = removal, credential, removal.changes
        self._pools, self._tracker, self._log = removal.pools, removal.tracker, removal.log
        self._to_reopen = list(self._pools.tagged)
        self._follows_a_stop = bool(self._pools.tagged)
        self._old: list[LivePool] = []
        """The pools to delete whose drain has begun."""
        self._new: list[LivePool] = []
        """The pools that exist only to take over from an old one."""
        self._chosen: dict[str, list[Object]] = {}
        """The nodes to remove, by the cloud name of their pool."""
        self._drained: set[str] = set()
        """The names of the nodes that shrinking pools give up."""
        self._left_to_the_cloud: set[str] = set()
        """Pools whose nodes Kubernetes does not show, which `--allow-disruption` lets shrink anyway."""
        self.rolled_back: list[str] = []
        """After `release`: the pools that stay cordoned because pods failed on them."""
        self.expected: dict[str, Health] = {}
        """After `finish`: the health that the workloads, by key, must have at the end of the run."""
        self._drainer: Drainer | None = None

    @property
    def may_drain(self) -> bool:
        return bool(self._removal.to_drain or self._changes.shrinking)

    @property
    def has_drained(self) -> bool:
        return bool(self._drainer and self._removal.to_drain)

    async def uncordon_wanted_pools(self) -> None:
        """Lifts the cordons that an earlier run, which stopped, may have left on pools in config."""
        if self._pools.tagged:
            self._log.say(f"uncordoning {', '.join(self._pools.tagged)}, wanted again")
            await self._connect()
            await self._removal.unmark(keep=in_pools(self._changes.to_delete))

    async def stop_consolidation(self) -> None:
        """Keeps Karpenter from moving the pods of old pools to new ones, ahead of the check and canary."""
        if old := [pool for pool in self._removal.to_drain if pool.is_karpenter and consolidates(pool)]:
            await self._connect()
            await tasks.gather(map(self._pools.tag_as_started, old))
            await self._removal.hold(old)

    async def hold_new_nodes(self) -> None:
        """Keeps the new nodes from the autoscaler while other resources are still being made."""
        if drains_nodes(self._changes):  # Only then has the check seen that we may.
            await self._connect()
            await self._removal.hold(await self._arriving(strict=False))

    async def tag_adopted_pools(self) -> None:
        for change in self._changes.pools.values():
            ours: dict[str, str | None] = {
                key: tag for key, tag in change.pool.tags.items() if key.startswith("nodepools-")
            }
            if change.pool.spec.adopt and change.live and not ours.items() <= change.live.tags.items():
                await self._pools.tag(change.live, ours)
                self._log.say(f"adopted {change.live.name} as pool {change.pool.key}")

    async def drain(self) -> None:
        """Waits for the new nodes, checks once more, empties the nodes that leave, and closes old pools."""
        await self._reopen_wanted_pools()
        if not self.may_drain:
            return
        now = await self._present_changes()
        planned = {pool.name for pool in self._removal.to_drain}
        old = [pool for pool in now.to_delete if pool.name in planned and not pool.deleting]
        if not (old or _too_big(now)):
            return
        rollout = await self._begin(old, now)
        arriving = await self._wait_for_new_nodes()
        # The cluster may have changed since the plan, and the new nodes can now be seen as they are.
        now = await self._present_changes()
        await self._check_and_choose(now)
        if old or self._drained:
            await self._empty(old, _too_big(now), arriving, rollout)
        if old:
            await self._close(old)

    async def drain_again(self) -> None:
        """Drains any node that has joined an old pool since."""
        if self._drainer:
            async with self._moving_back_on_failure():
                await self._drainer.run()

    async def shrink(self) -> None:
        """Removes the drained nodes, and any others that an autoscaler has added beyond a new maximum."""
        if not self._changes.shrinking:
            return
        for attempt in range(SHRINK_ROUNDS):
            if attempt:
                await self.drain()
            for name, chosen in self._chosen.items():
                await self._removal.remove(self._pools.tagged[name], chosen)
            for name, chosen in self._chosen.items():
                if self._pools.tagged[name].is_karpenter:  # Its nodes count against the limit until then.
                    await self._removal.wait_until_gone(chosen)
            self._chosen = {}
            now = await self._present_changes()
            if all(pool.name in self._left_to_the_cloud for pool in _too_big(now)):
                return
        raise UserError("an autoscaler keeps adding nodes to a pool that is to shrink; try again later")

    async def finish(
        self, before_roll: Mapping[str, Health] | None = None, *, has_last_look: bool = False
    ) -> None:
        """The cloud's own last step, and a check that all workloads are well. Then the change is over.

        `before_roll` is the health of the workloads on rolled nodes. `has_last_look` says that the caller
        checks `expected` once the old pools are gone, so a revert need not keep them to report a workload.
        """
        removal, recovered = self._removal, True
        await self._pools.finish()
        for change in self._changes.shrinking:
            if change.live and change.size_lags:  # The provider sends nothing if state has these bounds.
                await self._pools.set_bounds(change.live, change.pool.min, change.pool.max)
        if removal.credential or before_roll:
            kube = await self._connect()
            recovered = await self._check_workloads(before_roll or {}, has_last_look)
            await state.clear(kube, removal.owner, keep=self._is_going)
            await removal.unmark(keep=self._is_going, forget=recovered)
        if recovered:
            for pool in list(self._pools.tagged.values()):
                await self._pools.tag_progress(pool, None)

    async def empty_old_pools(self) -> list[str]:
        """Removes the nodes of drained pools that the engine will not delete. Returns those pools' names."""
        if not self.has_drained:
            return []
        found, live = await self._removal.kube.list("nodes"), (await self._pools.live()).pools
        pools = [live[pool.name] for pool in self._removal.to_drain if pool.name in live]
        for pool in pools:
            if own := list(filter(in_pools([pool]), found))[pool.fewest_nodes :]:
                await self._removal.remove(pool, own)
        return [pool.name for pool in pools]

    async def release(self, deleting: bool) -> None:
        """Undoes our marks on nodes and pools. Old pools that the engine is `deleting` stay closed."""
        removal = self._removal
        if not removal.credential:
            return
        with removal.kube:
            closed = await removal.unmark(keep=self._is_going if deleting else removal.is_removed)
            pools = {pool.name: pool for pool in (*removal.to_drain, *self._pools.tagged.values())}
            self.rolled_back = [name for name, pool in pools.items() if any(map(in_pools([pool]), closed))]
            if deleting:
                return
            # The next run sees to the pools, should the cloud refuse now.
            with suppress(UserError):
                if self._old:
                    await removal.reopen_old_pools()
                for name in self.rolled_back:
                    await self._pools.cap(pools[name])
                    await self._pools.close(pools[name])

    def _is_leaving(self, node: Object) -> bool:
        """Whether this run is draining the node."""
        return objects.name(node) in self._drained or in_pools(self._old)(node)

    def _is_going(self, node: Object) -> bool:
        """Whether the node is deleted if the run ends well, so that it must keep our marks."""
        return in_pools(self._removal.to_drain)(node) or self._removal.is_removed(node)

    async def _connect(self) -> Kube:
        if not self._removal.credential:
            await self._removal.connect(await self._credential())
        return self._removal.kube

    async def _present_changes(self) -> Changes:
        """The edit against the cloud as it is now. Its rolls are over, unless they wait for a drain."""
        now = await self._pools.changes_now()
        now.also_rolled = []
        for key, change in now.pools.items():
            change.rolls = key in self._changes.updated_after_drain and self._changes.pools[key].rolls
        return now

    async def _reopen_wanted_pools(self) -> None:
        """Restores the pools in config that an earlier run may have capped, closed or emptied."""
        names, self._to_reopen = self._to_reopen, []
        live = (await self._pools.live()).pools if names else {}
        for change in self._changes.pools.values():
            pool = live.get(change.pool.cloud_name)
            # A `nodes replace` that stopped has given its pool other bounds on purpose.
            if pool and pool.name in names and not ReplaceProgress.of(pool):
                await self._pools.reopen_wanted(change, pool, await self._connect())

    async def _begin(self, old: list[LivePool], now: Changes) -> Runner:
        """Tags the old pools, so that a run which wants one again looks for our marks. Ends any rollback."""
        for pool in old:
            await self._pools.tag_as_started(pool)
        await self._connect()
        due = [
            now.pools[key].waves or change.waves
            for key, change in self._changes.pools.items()
            if change.waves
        ]
        self._waves = WaveRunner(self._removal, due, self._check_again)
        rollout = Runner(self._removal, now.live.pools if now.live else {}, self._waves)
        await rollout.finish_rollback()
        return rollout

    async def _wait_for_new_nodes(self) -> NodeFilter:
        """Opens all nodes that stay, and waits until the new ones take pods. Returns what picks those."""
        arriving = await self._arriving()
        await self._removal.unmark(keep=self._is_going)
        if any(pool.is_karpenter for pool in arriving):
            await self._supply_karpenter_pools()
            arriving = await self._arriving()
        await self._removal.wait_for_pools(arriving)
        return in_pools(arriving)

    async def _supply_karpenter_pools(self) -> None:
        now, snapshot = await self._pools.changes_now(), await Snapshot.read(self._removal.kube)
        waits = []
        for change in now.pools.values():
            if change.pool.is_karpenter and change.live:
                old = snapshot.with_their_pods(filter(in_pools(change.replaces), snapshot.all("Node")))
                if due := claims.due(change, old):
                    waits.append(self._removal.supply(change.live, due))
        await tasks.gather(waits)

    async def _arriving(self, strict: bool = True) -> list[LivePool]:
        """The pools that are new, take over from another, grow, or have yet to finish starting."""
        live, found = (await self._pools.live()).pools, []
        everything = await self._removal.kube.list("nodes")
        now, patience = deadline.now(), start_seconds(self._removal.settings.timeout_minutes)
        for change in self._changes.pools.values():
            if change.live and not change.predecessor and change.nodes <= change.live.nodes:
                own = list(filter(in_pools([change.live]), everything))
                if not (own and all(objects.is_being_set_up(node, now, patience) for node in own)):
                    continue
            pool = live.get(change.pool.cloud_name)
            if pool and not pool.failed:
                found.append(pool)
            elif strict:
                raise UserError(
                    f"the new pool {change.pool.cloud_name} is {pool.status if pool else 'missing'} in "
                    "the cloud; run again with --refresh"
                )
        return found

    async def _check_again(self) -> None:
        found = await verdict.check(self._removal.kube, await self._present_changes())
        stop_on(found.blockers_in_force(allow_disruption=self._changes.run.request.allow_disruption))

    async def _check_and_choose(self, now: Changes) -> None:
        """Stops at a blocker. Otherwise chooses the nodes of a shrink, and tags their pools."""
        kube = self._removal.kube
        found = await verdict.check(kube, now)
        allowed = self._changes.run.request.allow_disruption
        stop_on(found.blockers_in_force(allow_disruption=allowed))
        if abandoned := found.abandoned_workloads(allow_disruption=allowed):
            self._log.say(Notice(f"{', '.join(sorted(abandoned))} may be lost, as disruption is allowed"))
            self._removal.abandoned |= abandoned
        overridden = {item.pool for item in found.blockers}
        by_name = {objects.name(node): node for node in await kube.list("nodes")}
        self._drained = set()
        for change in now.shrinking:
            key, name = change.pool.key, change.pool.cloud_name
            names = [node for node in found.nodes_to_remove.get(key, ()) if node in by_name]
            if len(names) < change.excess_nodes and key in overridden:
                self._log.say(
                    Notice(f"the cloud chooses nodes of {name} to remove undrained, as disruption is allowed")
                )
                self._left_to_the_cloud.add(name)
            elif change.excess_nodes and not names:
                raise UserError(f"none of the nodes of {name} could be chosen for removal")
            if names and change.live:
                self._chosen[name] = [by_name[node] for node in names]
                self._drained.update(names)
                await self._pools.tag_as_started(change.live)

    async def _empty(
        self, old: list[LivePool], too_big: list[LivePool], arriving: NodeFilter, rollout: Runner
    ) -> None:
        """Empties the leaving nodes of these pools: the staged ones by stages, then all others at once."""
        self._old = old
        for pool in old:
            await self._pools.cap(pool)
        what = ", ".join([*(pool.name for pool in old), *sorted(self._drained)])
        self._log.say(f"cordoning {what}")
        await rollout.run(self._is_leaving, arriving)  # Canaries, for the pools that have a `rollout`.
        self._new = rollout.new_pools
        async with self._moving_back_on_failure():
            await self._waves.fill(self._is_leaving, arriving)
        self._drainer = self._removal.drainer(self._is_leaving, arriving)
        keys = [self._tracker.key(pool) for pool in (*old, *too_big)]
        async with self._moving_back_on_failure():
            await self._removal.drain(self._drainer, keys, staged=rollout.emptied)
        self._log.say(f"drained {what}")

    async def _close(self, old: list[LivePool]) -> None:
        """Keeps pods off any node that joins an old pool from now on, and drains those that just have."""
        for pool in old:
            await self._pools.close(pool)
        await self.drain_again()

    @asynccontextmanager
    async def _moving_back_on_failure(self) -> AsyncIterator[None]:
        """Around a drain: if moved pods fail, returns them to their nodes before the run fails too."""
        removal = self._removal
        try:
            yield
        except PodsFailed as failure:
            if any(waves.goes_back for waves in self._waves.due.values()):
                raise  # The nodes that the pods have just left are gone.
            self._log.say(Notice(failure.headline))
            old = [*self._old, *(self._pools.tagged[name] for name in self._chosen)]
            keys = [self._tracker.key(pool) for pool in old]
            self._log.say(f"moving the pods back to {', '.join(pool.name for pool in old)}")
            self._tracker.stage(keys, "rolling back")
            for pool in self._new:
                await self._pools.tag_as_started(pool)
            try:
                await self._waves.roll_back()
            except UserError as stopped:
                raise UserError(f"{failure}\nMoving the pods back stopped: {stopped}") from None
            await removal.reopen_old_pools()
            error = await removal.move_back_after(failure, self._is_leaving, new=in_pools(self._new))
            self._tracker.stage(keys, "rolled back")
            raise error from None

    async def _check_workloads(self, before_roll: Mapping[str, Health], has_last_look: bool) -> bool:
        """Raises UserError if a workload is worse off than on record. False if the last look must say so."""
        removal, kube = self._removal, self._removal.kube
        on_nodes = record.read_with_copies(await kube.list("nodes"), removal.owner)
        self.expected = owed = record.best([on_nodes, before_roll])
        if has_last_look and self._drainer and removal.to_drain:
            owed = record.best([self._drainer.recovery.owed, before_roll])
        unwell = partial(
            last_look.unwell, kube, removal.settings, status=self._log.status, abandoned=removal.abandoned
        )
        if self._follows_a_stop and await unwell(self.expected):
            await removal.move_back_after_revert(going=self._is_going)
        if waits := await unwell(owed, after_roll=bool(before_roll)):
            await marks.copy_record(kube, removal.owner, await kube.list("nodes"), self.expected)
            # With the tag, the next run looks at the record although it has nothing to do.
            live = (await self._pools.live()).pools
            wanted = [live.get(change.pool.cloud_name) for change in self._changes.pools.values()]
            taggable = [pool for pool in wanted if pool and not pool.failed]
            if taggable and not self._pools.tagged:
                await self._pools.tag_as_started(taggable[0])
            raise UserError(f"workloads are worse off than before the change:{listed(waits)}")
        return owed == self.expected or not await unwell(self.expected)


def _too_big(changes: Changes) -> list[LivePool]:
    return [change.live for change in changes.shrinking if change.live and change.excess_nodes]
