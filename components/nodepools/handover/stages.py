"""The stages by which nodes leave a cluster, whether whole pools go or a pool shrinks."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LivePool
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.handover import checks, move_back, nodes, preflight, verdict
from nodepools.handover.drain import last_look, record
from nodepools.handover.drain.drainer import Drainer, NodeFilter
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.drain.timeout import listed
from nodepools.handover.pools import Pools
from nodepools.handover.rollout import command, progress
from nodepools.handover.rollout.runner import Runner
from nodepools.handover.tracker import Tracker
from nodepools.kube import objects
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Deadline
from nodepools.run.progress import Notice, Tracked
from nodepools.spec import UserError
from nodepools.spec.resolved import HANDOVER_TAG

_SHRINK_ROUNDS = 5


def _on(pools: Iterable[LivePool]) -> NodeFilter:
    selectors = [pool.node_labels for pool in pools]
    return lambda node: bool(objects.labelled([node], selectors))


def _too_big(changes: Changes) -> list[LivePool]:
    return [change.live for change in changes.shrinking if change.live and change.excess_nodes]


class Stages:
    """Each stage raises UserError if it cannot finish. `connect` gives the kubeconfig, once it is needed.

    `abandoned` has the names of the workloads that `--allow-disruption` has given up so far.
    """

    def __init__(
        self,
        changes: Changes,
        client: CloudClient,
        connect: Callable[[], Awaitable[str]],
        log: Callable[[str], None],
        status: Callable[[str], None],
        redact: Callable[[str], str],
        tracker: Tracker,
        abandoned: Collection[str] = (),
    ) -> None:
        self._tracker = tracker
        self._changes, self._client, self._connect = changes, client, connect
        self._log, self._status, self._redact = log, status, redact
        self._cluster = changes.cluster
        self._settings = changes.cluster.spec.drain
        self._deadline = Deadline(self._settings.timeout_minutes, status)
        self._pools = Pools(changes, client, self._deadline)
        self._to_delete = changes.to_delete if self._settings.enabled else []
        self._tagged = {
            item.live.name: item.live
            for item in changes.pools.values()
            if item.live and HANDOVER_TAG in item.live.tags
        }
        """The wanted pools whose nodes may have marks of ours."""
        self._to_reopen = list(self._tagged)
        self._follows_a_stop = bool(self._tagged)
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
        self.abandoned = set(abandoned)
        self.removed: set[str] = set()
        """The names of the nodes that the cloud may have begun to delete. They stay cordoned."""
        self.rolled_back: list[str] = []
        """After `release`: the pools that stay cordoned because pods failed on them."""
        self.expected: dict[str, Health] = {}
        """After `finish`: the health that the workloads, by key, must have at the end of the run."""
        self._kube: Kube | None = None
        self._drainer: Drainer | None = None

    @property
    def may_drain(self) -> bool:
        return bool(self._to_delete or self._changes.shrinking)

    @property
    def has_drained(self) -> bool:
        return bool(self._drainer and self._to_delete)

    async def uncordon_wanted_pools(self) -> None:
        """An earlier run that stopped may have left cordons on pools that are in config."""
        if self._tagged:
            self._log(f"uncordoning {', '.join(self._tagged)}, wanted again")
            await nodes.release(await self._api(), self._cluster.owner, keep=_on(self._changes.to_delete))

    async def hold_new_nodes(self) -> None:
        kube, is_new = await self._api(), _on(await self._arriving(strict=False))
        await nodes.hold(kube, self._cluster.owner, list(filter(is_new, await kube.list("nodes"))))

    async def tag_adopted_pools(self) -> None:
        for change in self._changes.pools.values():
            ours: dict[str, str | None] = {
                key: tag for key, tag in change.pool.tags.items() if key.startswith("nodepools-")
            }
            if change.pool.spec.adopt and change.live and not ours.items() <= change.live.tags.items():
                await self._pools.tag(change.live, ours)
                self._log(f"adopted {change.live.name} as pool {change.pool.key}")

    async def drain(self) -> None:
        """Wait for the new nodes, check once more, and empty all the nodes that leave, in one drain."""
        await self._reopen_wanted_pools()
        if not self.may_drain:
            return
        now = await self._present_changes()
        wanted = {pool.name for pool in self._to_delete}
        to_delete = [pool for pool in now.to_delete if pool.name in wanted and not pool.deleting]
        if not (to_delete or _too_big(now)):
            return
        # The tags come first, so that a run which finds such a pool wanted again looks for our marks.
        for pool in to_delete:
            await self._pools.tag_as_started(pool)
        kube, live = await self._api(), now.live.pools if now.live else {}
        rollout = Runner(
            kube,
            self._changes,
            live,
            self._make_drainer,
            self._run_check,
            self._reopen_old_pools,
            self._log,
            self._tracker,
        )
        await rollout.finish_rollback()
        arriving = await self._arriving()
        await nodes.release(kube, self._cluster.owner, keep=self._going())
        await self._wait_for_nodes(arriving)
        now = await self._present_changes()
        await self._check_and_choose(now)
        if not (what := ", ".join([*(pool.name for pool in to_delete), *sorted(self._drained)])):
            return
        self._old = to_delete
        for pool in to_delete:
            await self._pools.cap(pool)

        self._log(f"cordoning {what}")
        await rollout.run(self._is_leaving, _on(arriving), self._tag_until_finished)
        self._new = rollout.new_pools
        self._drainer = drainer = self._make_drainer(leaving=self._is_leaving, arriving=_on(arriving))
        keys = [self._tracker.key(pool) for pool in (*to_delete, *_too_big(now))]
        await self._or_move_back(
            self._empty(drainer, [key for key in keys if key not in rollout.emptied], keys)
        )
        self._log(f"drained {what}")
        for pool in to_delete:
            await self._pools.close(pool)
        if to_delete:
            await self.drain_again()

    async def drain_again(self) -> None:
        """Drains any node that has joined an old pool since."""
        if self._drainer:
            await self._or_move_back(self._drainer.run())

    async def shrink(self, announce: Callable[[list[str]], None]) -> None:
        """Remove the drained nodes, and any others that an autoscaler has added beyond a new maximum."""
        if not self._changes.shrinking:
            return
        for attempt in range(_SHRINK_ROUNDS):
            if attempt:
                await self.drain()
            for name, chosen in self._chosen.items():
                await self._remove(self._tagged[name], chosen, announce)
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
        await self._client.finish(self._changes.live, self._deadline)
        recovered = True
        if self._kube or before_roll:
            kube, owner = await self._api(), self._cluster.owner
            recovered = await self._check_workloads(before_roll or {}, has_last_look)
            await progress.clear(kube, owner, keep=self._going())
            await nodes.release(kube, owner, keep=self._going(), forget=lambda _: recovered)
        if recovered:
            for pool in self._tagged.values():
                await self._pools.tag(pool, {HANDOVER_TAG: None})

    async def empty_old_pools(self, announce: Callable[[list[str]], None]) -> list[str]:
        """Removes the nodes of drained pools that the engine will not delete. Returns those pools' names."""
        if not self.has_drained:
            return []
        found, live = await (await self._api()).list("nodes"), (await self._pools.live()).pools
        pools = [live[pool.name] for pool in self._to_delete if pool.name in live]
        for pool in pools:
            if own := list(filter(_on([pool]), found))[pool.fewest_nodes :]:
                await self._remove(pool, own, announce)
        return [pool.name for pool in pools]

    async def release(self, deleting: bool) -> None:
        """Undo our marks on nodes and pools. If the old pools are done with, they stay closed."""
        if not self._kube:
            return
        try:
            closed = await nodes.release(self._kube, self._cluster.owner, keep=self._going(deleting))
            pools = {pool.name: pool for pool in (*self._to_delete, *self._tagged.values())}
            self.rolled_back = [name for name, pool in pools.items() if any(map(_on([pool]), closed))]
            # The next run sees to the pools, should the cloud refuse now.
            with suppress(UserError):
                if self._old and not deleting:
                    await self._reopen_old_pools()
                for name in () if deleting else self.rolled_back:
                    await self._pools.cap(pools[name])
                    await self._pools.close(pools[name])
        finally:
            self._kube.close()

    def _is_leaving(self, node: Object) -> bool:
        return objects.name(node) in self._drained or _on(self._old)(node)

    def _going(self, whole_pools: bool = True) -> NodeFilter:
        in_old_pool = _on(self._to_delete if whole_pools else ())
        return lambda node: in_old_pool(node) or objects.name(node) in self.removed

    async def _api(self) -> Kube:
        if self._kube is None:
            self._kube = await Kube.open(await self._connect(), self._deadline)
        return self._kube

    async def _present_changes(self) -> Changes:
        """The edit against the cloud as it is now. Its rolls are over, unless they wait for a drain."""
        now = Changes(self._cluster, self._changes.state, await self._pools.live())
        now.also_rolled = []
        for key, change in now.pools.items():
            change.rolls = key in self._changes.updated_after_drain and self._changes.pools[key].rolls
        return now

    async def _tag_until_finished(self, wanted: LivePool) -> None:
        await self._pools.tag_as_started(wanted)
        self._tagged[wanted.name] = wanted

    async def _reopen_wanted_pools(self) -> None:
        """An earlier run may have capped, closed or emptied a pool that is in config."""
        names, self._to_reopen = self._to_reopen, []
        live = (await self._pools.live()).pools if names else {}
        for change in self._changes.pools.values():
            pool = live.get(change.pool.cloud_name)
            # A `nodes replace` that stopped has given its pool other bounds on purpose.
            if pool and pool.name in names and not ReplaceProgress.of(pool):
                await self._pools.reopen_wanted(change, pool, await self._api())

    async def _reopen_old_pools(self) -> None:
        """Lets the old pools take pods and grow again, unless pods have failed on them."""
        kube, live = await self._api(), (await self._pools.live()).pools
        failed = [node for node in await kube.list("nodes") if nodes.rolled_back(node, self._cluster.owner)]
        for name in (pool.name for pool in self._to_delete):
            if (pool := live.get(name)) and not pool.deleting and not any(map(_on([pool]), failed)):
                await self._pools.reopen_old(pool, kube)

    @property
    def _make_drainer(self) -> Callable[..., Drainer]:
        """Takes those of a Drainer's arguments that pick nodes and pods."""
        assert self._kube
        cluster = self._cluster
        return partial(
            Drainer,
            self._kube,
            cluster.owner,
            self._settings,
            may_grow=cluster.spec.existing or any(pool.spec.autoscale for pool in cluster.pools.values()),
            log=self._log,
            status=self._status,
            abandoned=self.abandoned,
            tracker=self._tracker,
        )

    async def _empty(self, drainer: Drainer, unstaged: list[str], keys: list[str]) -> None:
        """Runs the drain, and tells of it for the pools with these `keys`. Staged ones are empty already."""
        self._tracker.stage(unstaged, "draining")
        await drainer.move()
        self._tracker.stage(keys, "drained")
        if drainer.must_settle and unstaged:
            settle = f"the moved pods must stay available for {self._settings.settle_seconds:g} s"
            self._status(Tracked(settle))
            self._tracker.stage(unstaged, "settling", settle)
            await drainer.settle()
            self._tracker.stage(unstaged, "settled")
        await drainer.disrupt()

    async def _or_move_back(self, draining: Awaitable[None]) -> None:
        """Awaits a drain. If moved pods fail, returns them to their nodes before it fails too."""
        try:
            await draining
        except PodsFailed as failure:
            self._log(Notice(str(failure).partition("\n")[0].rstrip(":")))
            old = [*self._old, *(self._tagged[name] for name in self._chosen)]
            keys = [self._tracker.key(pool) for pool in old]
            self._log(f"moving the pods back to {', '.join(pool.name for pool in old)}")
            self._tracker.stage(keys, "rolling back")
            for pool in self._new:
                await self._tag_until_finished(pool)
            await self._reopen_old_pools()
            error = await move_back.after_failure(
                failure,
                await self._api(),
                self._cluster.owner,
                self._make_drainer,
                origin=self._is_leaving,
                new=_on(self._new),
            )
            self._tracker.stage(keys, "rolled back")
            raise error from None

    async def _remove(
        self, pool: LivePool, chosen: list[Object], announce: Callable[[list[str]], None]
    ) -> None:
        names = list(map(objects.name, chosen))
        self._log(f"removing {', '.join(names)} from {pool.name}")
        self._tracker.stage([self._tracker.key(pool)], "removing nodes", ", ".join(names))
        announce(names)
        self.removed.update(names)
        await self._pools.remove_nodes(pool, chosen)

    async def _check_workloads(self, before_roll: Mapping[str, Health], has_last_look: bool) -> bool:
        """Raises UserError if a workload is worse off than on record. False if the last look must say so."""
        kube = await self._api()
        on_nodes = record.read_with_copies(await kube.list("nodes"), self._cluster.owner)
        self.expected = owed = record.best([on_nodes, before_roll])
        if has_last_look and self._drainer and self._to_delete:
            owed = record.best([self._drainer.recovery.owed, before_roll])
        unwell = partial(
            last_look.unwell, kube, self._settings, status=self._status, abandoned=self.abandoned
        )
        if self._follows_a_stop and await unwell(self.expected):
            await move_back.after_revert(kube, self._cluster.owner, self._make_drainer, going=self._going())
        if waits := await unwell(owed, after_roll=bool(before_roll)):
            await nodes.copy_record(kube, self._cluster.owner, await kube.list("nodes"), self.expected)
            # With the tag, the next run looks at the record although it has nothing to do.
            live = (await self._pools.live()).pools
            wanted = [live.get(change.pool.cloud_name) for change in self._changes.pools.values()]
            for pool in () if self._tagged else [pool for pool in wanted if pool and not pool.failed][:1]:
                await self._tag_until_finished(pool)
            raise UserError(f"workloads are worse off than before the change:{listed(waits)}")
        return owed == self.expected or not await unwell(self.expected)

    async def _run_check(
        self, check: Sequence[str], minutes: float, variables: Mapping[str, str]
    ) -> command.Outcome:
        kubeconfig = await self._connect()
        return await command.run(check, minutes, variables, kubeconfig=kubeconfig, redact=self._redact)

    async def _check_and_choose(self, now: Changes) -> None:
        """Raises UserError on a blocker. Chooses the nodes of a shrink, and tags their pools."""
        kube = await self._api()
        found = await preflight.check(kube, now)
        if found.unchecked:
            raise UserError(found.unchecked)
        if blockers := found.blockers_in_force(allow_disruption=self._changes.run.request.allow_disruption):
            raise UserError("pods cannot move:" + "".join(f"\n  - {item}" for item in blockers))
        if abandoned := verdict.abandoned(found, self._changes.run):
            self._log(Notice(f"{', '.join(sorted(abandoned))} may be lost, as disruption is allowed"))
            self.abandoned |= abandoned
        overridden = {item.pool for item in found.blockers}
        by_name = {objects.name(node): node for node in await kube.list("nodes")}
        self._drained = set()
        for change in now.shrinking:
            key, name = change.pool.key, change.pool.cloud_name
            names = [node for node in found.nodes_to_remove.get(key, ()) if node in by_name]
            if len(names) < change.excess_nodes and key in overridden:
                self._log(
                    Notice(f"the cloud chooses nodes of {name} to remove undrained, as disruption is allowed")
                )
                self._left_to_the_cloud.add(name)
            elif change.excess_nodes and not names:
                raise UserError(f"none of the nodes of {name} could be chosen for removal")
            if names and change.live:
                self._chosen[name] = [by_name[node] for node in names]
                self._drained.update(names)
                await self._tag_until_finished(change.live)

    async def _arriving(self, strict: bool = True) -> list[LivePool]:
        """The pools that are new, take over from another, grow, or have yet to finish starting."""
        live, found = (await self._pools.live()).pools, []
        everything = await (await self._api()).list("nodes")
        for change in self._changes.pools.values():
            if change.live and not change.predecessor and change.nodes <= change.live.nodes:
                own = list(filter(_on([change.live]), everything))
                if not (own and all(objects.ready(node) and checks.is_starting(node) for node in own)):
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

    async def _wait_for_nodes(self, arriving: list[LivePool]) -> None:
        kube = await self._api()
        everything = await kube.list("nodes")
        # The tag comes before the wait, so that a revert knows the pool to be empty however this run ends.
        for pool in arriving:
            if everything and pool.nodes and not any(map(_on([pool]), everything)):
                await self._pools.tag(pool, {HANDOVER_TAG: checks.NEVER_JOINED})
                self._tagged[pool.name] = pool
        self._deadline.renew()
        for pool in arriving:
            self._log(f"waiting until the nodes of {pool.name} are Ready")
            while True:
                found = list(filter(_on([pool]), await kube.list("nodes")))
                await nodes.hold(kube, self._cluster.owner, found)
                ready = sum(checks.takes_pods(node, self._cluster, pool) for node in found)
                self._tracker.nodes(self._tracker.key(pool), ready, pool.nodes)
                if ready >= pool.nodes:
                    break
                if self._deadline.over:
                    raise UserError(
                        f"only {ready} of the {pool.nodes} nodes of {pool.name} were Ready after "
                        f"{self._deadline.minutes:g} minutes; check its quota, image, network and scripts"
                    )
                self._status(Tracked(f"{ready} of {pool.nodes} nodes of {pool.name} are Ready"))
                await self._deadline.pause(1)
                pool = await self._pools.read_again(pool)
