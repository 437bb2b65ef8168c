"""The script of the waves: grow the new pool, empty as many old nodes, remove them, and again.

It ends once the new pool has its full size. The old nodes that are left go with their pool, after the
ordinary drain. Each wave starts from what the cloud and the cluster have, so a second run resumes the first.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from nodepools.discovery.live import LivePool
from nodepools.discovery.waves import WaveMark, Waves, waves_back
from nodepools.handover import marks
from nodepools.handover.drain import record
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.pools import in_pools, takes_pods
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.removal import NodeRemoval
from nodepools.handover.waves.board import Board, Wave
from nodepools.handover.waves.choice import next_wave
from nodepools.kube import objects, tasks
from nodepools.kube.client import Object
from nodepools.kube.objects import NodeFilter
from nodepools.spec import UserError
from nodepools.spec.resolved import HANDOVER_TAG


@dataclass
class _Standing:
    """Where one pool's waves stand at this moment."""

    waves: Waves
    pool: LivePool
    old: list[LivePool]
    nodes: list[Object]
    """All that Kubernetes lists."""

    def of(self, *pools: LivePool) -> list[Object]:
        return list(filter(in_pools(pools), self.nodes))

    @property
    def old_nodes(self) -> int:
        """A machine holds its place until Kubernetes has lost it too. A failed pool has not all it lists."""
        return sum(max(len(self.of(pool)), 0 if pool.failed else pool.nodes) for pool in self.old)

    @property
    def removable(self) -> list[Object]:
        return self.of(*(pool for pool in self.old if len(self.of(pool)) > pool.fewest_nodes))


class WaveRunner:
    """Takes the pools of one cluster through their waves together, since a workload may span them.

    `check` raises UserError if the edit has a blocker, given the nodes as they are by then.
    """

    def __init__(
        self, removal: NodeRemoval, due: Iterable[Waves], check: Callable[[], Awaitable[None]]
    ) -> None:
        self._removal, self._check = removal, check
        self._kube, self._pools, self._tracker = removal.kube, removal.pools, removal.tracker
        self._cluster, self._log = removal.changes.cluster, removal.log
        self.due = {waves.pool: waves for waves in due}
        """By the cloud name of each pool that has yet to get all its nodes."""

    async def fill(self, leaving: NodeFilter, arriving: NodeFilter) -> None:
        """Brings each pool to its full size. `leaving` and `arriving` are for the whole edit."""
        if not (due := list(self.due.values())):
            return
        async with self._rolling_back_for_waiting_pods():
            await self._run({waves.pool: waves.size for waves in due}, due, leaving, arriving)
            if any(waves.may_leave_pending for waves in due):
                await self._removal.drainer(leaving, arriving, only_nodes=lambda node: False).move()
        for pool in self._cluster.pools.values():
            if pool.cloud_name in self.due and pool.autoscales:
                await self._pools.set_bounds(
                    (await self._pools.live()).pools[pool.cloud_name], pool.min, pool.max
                )
        self.due = {}

    async def canary(self, counts: Mapping[str, int], leaving: NodeFilter, arriving: NodeFilter) -> None:
        """Goes on until these pools, by cloud name, have this many nodes with moved pods on them."""
        if not (due := [waves for name, waves in self.due.items() if name in counts]):
            return
        goals = {waves.pool: min(counts[waves.pool], waves.size) for waves in due}
        async with self._rolling_back_for_waiting_pods():
            standings = await self._run(goals, due, leaving, arriving)
            board, chosen = await self._board(leaving), []
            for now in standings:
                new, old = (_names(now.of(*pools)) for pools in ([now.pool], now.old))
                idle = goals[now.pool.name] - len(list(filter(board.workloads_on, new)))
                wave = next_wave(board, list(filter(board.workloads_on, old)), new, idle)
                if wave.nodes and not any(wave.harm):
                    chosen.append((now, wave))
            if chosen:
                await (await self._drainer(chosen, leaving, arriving)).move()

    async def roll_back(self) -> None:
        """Gives each old pool the nodes back that waves have taken, by waves the other way."""
        removal, changes = self._removal, self._removal.changes
        live = (await self._pools.live()).pools
        due = []
        for change in changes.pools.values():
            names = [*(pool.name for pool in change.replaces), change.pool.cloud_name]
            waves = waves_back([live[name] for name in names if name in live])
            if waves and waves.pool != change.pool.cloud_name:
                due.append(waves)
        if not due:
            return
        origin = in_pools(live[waves.pool] for waves in due)
        away = in_pools(pool for waves in due for pool in waves.old)
        await removal.reopen_old_pools()
        await removal.unmark(keep=lambda node: away(node) or removal.is_removed(node))
        await self._run({waves.pool: waves.size for waves in due}, due, away, origin)

    async def _run(
        self, goals: Mapping[str, int], due: Sequence[Waves], leaving: NodeFilter, arriving: NodeFilter
    ) -> list[_Standing]:
        """Runs waves until each pool, by cloud name, has at least this many nodes."""
        while True:
            standings = [await self._grow(waves) for waves in due]
            if not (short := [now for now in standings if now.pool.nodes < goals[now.pool.name]]):
                return standings
            board = await self._board(leaving)
            short.sort(key=lambda now: now.waves.may_leave_pending)  # The others have first claim to room.
            chosen = [(now, self._choose(now, board)) for now in short]
            drainer = await self._drainer(chosen, leaving, arriving)
            await self._removal.drain(drainer, [self._tracker.key(now.pool) for now in short], staged=())
            going = {name for _, wave in chosen for name in wave.nodes}
            staying = [node for node in await self._kube.list("nodes") if objects.name(node) not in going]
            await marks.copy_record(self._kube, self._removal.owner, staying, drainer.recovery.on_record)
            for now, wave in chosen:
                await tasks.to_its_end(self._remove(now, wave))  # A rollback must know what has gone.

    async def _look(self, waves: Waves) -> _Standing:
        live = (await self._pools.live()).pools
        if waves.pool not in live:
            raise UserError(f"the cloud no longer has the pool {waves.pool}; run `up --refresh`")
        old = [live[pool.name] for pool in waves.old if pool.name in live]
        return _Standing(waves, live[waves.pool], old, await self._kube.list("nodes"))

    async def _grow(self, waves: Waves) -> _Standing:
        """Gives the pool all the nodes that there is room for, and waits until they take pods."""
        now = await self._look(waves)
        for pool in now.old:
            if pool.nodes and not (now.of(pool) or pool.fewest_nodes):
                self._log.say(f"emptying {pool.name}, whose nodes never joined")
                try:
                    await self._pools.empty(pool)
                except UserError:
                    if not pool.failed:  # A failed pool may take no edit, and does not count.
                        raise
                now = await self._look(waves)
        before, size = now.pool.nodes, waves.room(now.old_nodes)
        if size <= before:
            return now

        def awaited(nodes: list[Object]) -> int:
            own = filter(in_pools([now.pool]), nodes)
            return size - sum(takes_pods(node, self._cluster, now.pool) for node in own)

        await self._removal.grow(now.pool, before, size, waves.maximum(size, now.old_nodes))
        await self._removal.wait_for_added_nodes(now.pool, size, size - before, awaited)
        await self._removal.hold([now.pool])
        if waves.goes_back:  # The record went with the nodes. On these, it says that pods came from here.
            owner = self._removal.owner
            entries = record.read_with_copies(now.nodes, owner)
            await marks.patch_all(
                self._kube, owner, in_pools([now.pool]), lambda each: each.remember(entries)
            )
        elif not before:  # Until now, the check could only predict such a node.
            await self._check()
        return await self._look(waves)

    async def _board(self, leaving: NodeFilter) -> Board:
        self._snapshot = (await Snapshot.read(self._kube)).with_start_time(self._removal.settings)
        return Board(self._snapshot, self._cluster, _names(filter(leaving, self._snapshot.all("Node"))))

    def _choose(self, now: _Standing, board: Board) -> Wave:
        old, new = (
            [name for name in _names(nodes) if name in board.nodes]
            for nodes in (now.removable, now.of(now.pool))
        )
        pods = (pod for name in old for pod in self._snapshot.pods_to_move(name))
        may_open = not now.waves.goes_back or all(map(objects.ready, pods))
        wave = next_wave(board, old, new, now.waves.to_remove(now.old_nodes), may_open=may_open)
        if not wave.nodes:
            names = ", ".join(pool.name for pool in now.old)
            raise UserError(f"no node of {names} can make room for {now.pool.name}; raise `rollout.maxSurge`")
        return wave

    async def _drainer(
        self, chosen: list[tuple[_Standing, Wave]], leaving: NodeFilter, arriving: NodeFilter
    ) -> Drainer:
        """The drain of these waves. It cordons the other old nodes too, but for those that a wave needs."""
        names = {name for _, wave in chosen for name in wave.nodes}
        needed = in_pools(pool for now, wave in chosen if wave.opens for pool in now.old)

        def is_open(node: Object) -> bool:
            return needed(node) and objects.name(node) not in names

        self._log.say(f"the next wave: {', '.join(sorted(names))}")
        await self._removal.unmark(keep=lambda node: not is_open(node))
        drainer = self._removal.drainer(
            lambda node: leaving(node) and not is_open(node),
            arriving,
            only_nodes=lambda node: objects.name(node) in names,
            reverts=any(now.waves.goes_back for now, _ in chosen),
        )
        drainer.recovery.room_comes_later = any(now.waves.may_leave_pending for now, _ in chosen)
        return drainer

    async def _remove(self, now: _Standing, wave: Wave) -> None:
        for pool in (now.pool, *now.old):
            if pool.name == now.waves.origin and WaveMark.of(pool) != now.waves.mark:
                await self._pools.tag(pool, {HANDOVER_TAG: now.waves.mark.tag})
        for pool in now.old:
            if drained := [node for node in now.of(pool) if objects.name(node) in wave.nodes]:
                await self._removal.remove(pool, drained)
                await self._pools.cap(pool)
                await self._removal.wait_until_gone(drained)
                self._removal.forget_removed()

    @asynccontextmanager
    async def _rolling_back_for_waiting_pods(self) -> AsyncIterator[None]:
        """Turns an error into PodsFailed if to stop here would leave a pod down whose node has gone."""
        try:
            yield
        except PodsFailed:
            raise
        except UserError as error:
            if all(waves.surge or waves.goes_back for waves in self.due.values()):
                raise
            await self._removal.unmark(keep=self._removal.is_removed)
            board = await self._board(lambda node: False)
            if not (down := [*board.pending, *board.failing()]):
                raise
            workload = self._snapshot.workloads.of(down[0])
            headline, _, details = str(error).partition("\n")
            raise PodsFailed(
                f"a pod of {workload} is down, and the waves stopped: {headline}",
                has_moved=lambda pod: True,
                details=details and f"\n{details}",
            ) from None


def _names(nodes: Iterable[Object]) -> list[str]:
    return list(map(objects.name, nodes))
