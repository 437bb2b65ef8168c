"""The stages of replacing single nodes: grow the pool, drain, remove exactly those, put the bounds back.

Each stage can be repeated, and the pool's tag says where a second run goes on.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.handover import move_back, nodes, preflight
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.health import Monitor
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.node_replace.targets import Target, check
from nodepools.handover.pools import Pools
from nodepools.handover.preflight import Snapshot
from nodepools.handover.tracker import Tracker
from nodepools.kube import objects
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Deadline
from nodepools.kube.workloads import Workloads
from nodepools.run.progress import Tracked
from nodepools.run.report import Preflight
from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.prediction import node_model
from nodepools.spec import UserError
from nodepools.spec.resolved import HANDOVER_TAG

_SHRINK_ROUNDS = 5


class Stages:
    """`announce` gets the names of drained nodes just before the cloud is asked to delete them."""

    def __init__(
        self,
        changes: Changes,
        targets: Sequence[Target],
        client: CloudClient,
        kube: Kube,
        *,
        log: Callable[[str], None],
        status: Callable[[str], None],
        announce: Callable[[list[str]], None],
        tracker: Tracker,
    ) -> None:
        self._tracker = tracker
        self._changes, self._targets, self._client, self._kube = changes, targets, client, kube
        self._log, self._status, self._announce = log, status, announce
        self._cluster = changes.cluster
        self._deadline = Deadline(self._cluster.spec.drain.timeout_minutes, status)
        self._pools = Pools(changes, client, self._deadline)
        self._removing: set[str] = set()
        self.unready: dict[str, str] = {}
        """The workloads that were short of pods before the drain and still are, each with the cause."""
        self.degraded: dict[str, str] = {}
        """Those that came through the drain, and lost ready pods while the nodes were being removed."""

    async def run(self) -> None:
        """Raises UserError if it cannot finish. Either way, no node that stays is left cordoned by us."""
        try:
            await self._run()
        except UserError:
            with suppress(UserError):  # The first error says more.
                await self._release()
            raise
        await self._release(forget=True)
        for target in self._targets:
            await self._tag(target, None)

    async def _run(self) -> None:
        adding = [target for target in self._targets if not target.progress.draining]
        for target in adding:
            await self._grow(target, target.progress)
        for target in adding:
            await self._wait_for_new_nodes(target)
            await self._cover_zones(target)
        snapshot = await Snapshot.read(self._kube)
        _stop_on_blockers(check(snapshot, await self._present_changes(), self._targets))
        for target in adding:
            await self._record(target, target.progress._replace(draining=True))

        names = {name for target in self._targets for name in target.names}
        named = [node for node in snapshot.all("Node") if objects.name(node) in names]
        # A StatefulSet's pod on a dead node comes back only once that node is gone. Until then its budget
        # may keep its other pods in place.
        dead = [node for node in named if not objects.ready(node)]
        if alive := [node for node in named if objects.ready(node)]:
            await self._wait_until_gone(dead, await self._drain_and_remove(dead))
        leaving = alive or dead
        for _ in range(_SHRINK_ROUNDS):
            workloads = await self._drain_and_remove(leaving)
            restored = [await self._set_bounds(t, t.pool.min, t.pool.max) for t in self._targets]
            await self._wait_until_gone(leaving, workloads)
            if all(restored):
                return
            leaving = await self._excess_nodes()
        raise UserError("an autoscaler keeps adding nodes beyond the pool's `max`; try again later")

    async def _grow(self, target: Target, progress: ReplaceProgress) -> None:
        """The minimum rises too, which makes an autoscaler add the nodes, and keeps it from removing them."""
        await self._record(target, progress)
        size = progress.size + progress.added
        self._log(f"growing {target.live.name} from {progress.size} to {size} nodes")
        self._tracker.stage([target.pool.key], "adding nodes", f"growing the pool to {size} nodes")
        try:
            await self._set_bounds(target, size, target.pool.max + progress.added)
        except UserError:
            with suppress(UserError):
                await self._forget_if_untouched(target)
            raise

    async def _forget_if_untouched(self, target: Target) -> None:
        """A cloud that refuses outright, as for a quota, leaves nothing for a second run to finish."""
        live, pool = (await self._present_changes()).pools[target.pool.key].live, target.pool
        if live and not live.failed and (live.settings["min"], live.settings["max"]) == (pool.min, pool.max):
            await self._tag(target, None)

    async def _wait_for_new_nodes(self, target: Target) -> None:
        name, progress = target.live.name, target.progress
        self._log(f"waiting until the new nodes of {name} are Ready")
        self._deadline.renew()
        while True:
            # An old node that recovers meanwhile must not pass for one that the cloud has yet to add.
            live = await self._pools.read_again(target.live)
            uncounted = progress.size + progress.added - live.nodes
            if (missing := max(uncounted, target.awaited(await self._kube.list("nodes")))) <= 0:
                self._tracker.nodes(target.pool.key, progress.added, progress.added)
                return
            if self._deadline.over:
                raise UserError(
                    f"{name} still lacked {missing} Ready nodes after {self._deadline.minutes:g} minutes; "
                    "check its quota, image, network and scripts"
                )
            self._status(Tracked(f"nodes that {name} still lacks: {missing}"))
            wanted = max(progress.added, missing)
            self._tracker.nodes(target.pool.key, wanted - missing, wanted)
            await self._deadline.pause(1)

    async def _cover_zones(self, target: Target) -> None:
        """No cloud takes a zone for one new node. They fill the emptiest first, so a few more get there."""
        snapshot = await Snapshot.read(self._kube)
        needed = target.volume_zones(snapshot)
        zones = {objects.labels(node).get(ZONE) for node in snapshot.nodes_of(target.live)}
        spread = max(len(zones), len(node_model(self._cluster).likely_zones(target.pool)))
        while needed and target.progress.added < spread * len(target.names):
            new = target.newest(await self._kube.list("nodes"))
            if not (lacking := needed - {objects.labels(node).get(ZONE) for node in new}):
                return
            self._log(f"volumes need a new node in {', '.join(sorted(lacking))}")
            await self._grow(target, target.progress._replace(added=target.progress.added + 1))
            await self._wait_for_new_nodes(target)

    async def _drain_and_remove(self, leaving: Sequence[Object]) -> dict[str, Health]:
        """Returns the workloads that had a pod on those nodes, by key, with their health after the drain."""
        if not (names := sorted(map(objects.name, leaving))):
            return {}
        keys = {
            workload.key
            for workload in await self._workloads()
            if workload.long_running
            and not self._cluster.spec.drain.allows_disruption(workload.name)
            and any(objects.node_name(pod) in names and objects.must_move(pod) for pod in workload.pods)
        }
        self._log(f"cordoning {', '.join(names)}")
        spec, listed = self._cluster.spec, await self._kube.list("nodes")
        new = {objects.name(node) for target in self._targets for node in target.newest(listed)}
        pools = [t.pool.key for t in self._targets if objects.labelled(leaving, [t.live.node_labels])]
        self._tracker.stage(pools, "draining")
        drainer = partial(
            Drainer,
            self._kube,
            self._cluster.owner,
            spec.drain,
            may_grow=spec.existing or any(pool.spec.autoscale for pool in self._cluster.pools.values()),
            log=self._log,
            status=self._status,
            tracker=self._tracker,
        )

        def is_leaving(node: Object) -> bool:
            return objects.name(node) in names

        try:
            await drainer(leaving=is_leaving, arriving=lambda node: objects.name(node) in new).run()
        except PodsFailed as failure:
            self._tracker.stage(pools, "rolling back")
            error = await move_back.after_failure(
                failure, self._kube, self._cluster.owner, drainer, origin=is_leaving
            )
            raise error from None
        monitor = Monitor((), self._deadline.minutes)
        workloads = {item.key: monitor.health(item) for item in await self._workloads() if item.key in keys}
        for target in self._targets:
            if chosen := objects.labelled(leaving, [target.live.node_labels]):
                own = [objects.name(node) for node in chosen]
                self._log(f"removing {', '.join(own)} from {target.live.name}")
                self._tracker.stage([target.pool.key], "removing nodes", ", ".join(own))
                self._removing.update(own)
                self._announce(own)
                await self._deadline.retry(partial(self._client.remove_nodes, target.live, chosen))
        return workloads

    async def _wait_until_gone(self, removed: Sequence[Object], workloads: Mapping[str, Health]) -> None:
        """While Kubernetes lists a removed node, a second command would take it for one to replace."""
        uids = set(map(objects.uid, removed))
        self._deadline.renew()
        while listed := [objects.name(n) for n in await self._kube.list("nodes") if objects.uid(n) in uids]:
            if self._deadline.over:
                raise UserError(
                    f"Kubernetes still listed {', '.join(listed)} after {self._deadline.minutes:g} minutes; "
                    "once the cloud has deleted the machine, remove it with `kubectl delete node`"
                )
            self._status(f"waiting until {', '.join(listed)} has left the cluster")
            await self._deadline.pause(1)
        if workloads:
            await self._wait_for_pods(set(map(objects.name, removed)), workloads)

    async def _wait_for_pods(self, removed: Collection[str], drained: Mapping[str, Health]) -> None:
        """The drain has seen to the workloads that were well. A dead node's get their pods back only now."""
        monitor = Monitor((), self._deadline.minutes)
        self._deadline.renew()
        while True:
            ours = [workload for workload in await self._workloads() if workload.key in drained]
            short = [workload for workload in ours if not monitor.health(workload).healthy]
            starting = [
                workload
                for workload in short
                if monitor.why_still_starting(workload)
                or any(objects.node_name(pod) in removed for pod in workload.pods)
            ]
            if not starting or self._deadline.over:
                break
            self._status(f"waiting for {starting[0]}")
            await self._deadline.pause(1)
        for workload in ours:
            self.unready.pop(workload.name, None)
            self.degraded.pop(workload.name, None)
        for workload in short:
            if worse := monitor.why_not_recovered(workload, drained[workload.key]):
                self.degraded[workload.name] = worse.text
            else:
                self.unready[workload.name] = monitor.cause(workload).text

    async def _excess_nodes(self) -> list[Object]:
        """The nodes that a shrink would choose, in pools that have ended up beyond their `max`."""
        snapshot = await Snapshot.read(self._kube)
        found = preflight.evaluate(snapshot, await self._present_changes())
        _stop_on_blockers(found)
        names = {name for target in self._targets for name in found.nodes_to_remove.get(target.pool.key, ())}
        return [node for node in snapshot.all("Node") if objects.name(node) in names]

    async def _workloads(self) -> Workloads:
        return await Workloads.read(self._kube, await self._kube.list("pods"))

    async def _present_changes(self) -> Changes:
        return Changes(self._cluster, self._changes.state, await self._pools.live())

    async def _set_bounds(self, target: Target, minimum: int, maximum: int) -> bool:
        return await self._deadline.retry(partial(self._client.set_bounds, target.live, minimum, maximum))

    async def _record(self, target: Target, progress: ReplaceProgress) -> None:
        # A pool that an earlier run left failed may take no edit but the one that mends it.
        if not (target.resumed and progress == target.progress):
            await self._tag(target, progress.tag)
        target.progress = progress

    async def _tag(self, target: Target, value: str | None) -> None:
        await self._pools.tag(target.live, {HANDOVER_TAG: value})

    async def _release(self, forget: bool = False) -> None:
        await nodes.release(
            self._kube,
            self._cluster.owner,
            keep=lambda node: objects.name(node) in self._removing and not forget,
            forget=lambda _: forget,
        )


def _stop_on_blockers(found: Preflight) -> None:
    if found.blockers:
        raise UserError("pods cannot move:" + "".join(f"\n  - {item}" for item in found.blockers))
