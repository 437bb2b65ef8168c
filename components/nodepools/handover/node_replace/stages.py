"""The script of `nodes replace`: grow the pool, drain, remove exactly those, put the bounds back.

Each stage can be repeated, and the pool's tag says where a second run goes on.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from nodepools.discovery.replacement import ReplaceProgress
from nodepools.handover.drain.health import Monitor
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.node_replace.targets import Target, check
from nodepools.handover.preflight.evaluation import evaluate
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.removal import SHRINK_ROUNDS, NodeRemoval, stop_on
from nodepools.karpenter import claims
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import WorkloadIndex
from nodepools.run.progress import Notice
from nodepools.scheduling.nodes import ZONE
from nodepools.spec import UserError


class ReplaceStages:
    """Puts the steps of `NodeRemoval`, which must be connected, in order for the named nodes."""

    def __init__(self, removal: NodeRemoval, targets: Sequence[Target]) -> None:
        self._removal, self._targets, self._cluster = removal, targets, removal.changes.cluster
        self._kube, self._pools, self._deadline = removal.kube, removal.pools, removal.deadline
        self.unready: dict[str, str] = {}
        """The workloads that were short of pods before the drain and still are, each with the cause."""
        self.degraded: dict[str, str] = {}
        """Those that came through the drain, and lost ready pods while the nodes were being removed."""

    async def run(self) -> None:
        """Replaces the nodes, or raises UserError. Either way, no node that stays keeps our cordon."""
        try:
            await self._run()
        except UserError:
            with suppress(UserError):  # The first error says more.
                await self._removal.unmark(keep=self._removal.is_removed)
            raise
        await self._removal.unmark(keep=lambda _: False, forget=True)
        for target in self._targets:
            await self._pools.tag_progress(target.live, None)

    async def _run(self) -> None:
        adding = [target for target in self._targets if not target.progress.draining]
        for target in adding:
            await self._grow(target, target.progress)
        for target in adding:
            if target.live.is_karpenter:
                await self._supply(target)
            else:
                await self._wait_for_new_nodes(target)
                await self._cover_zones(target)
        snapshot = await Snapshot.read(self._kube)
        stop_on(check(snapshot, await self._pools.changes_now(), self._targets).blockers)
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
        for _ in range(SHRINK_ROUNDS):
            workloads = await self._drain_and_remove(leaving)
            restored = [await self._pools.set_bounds(t.live, t.pool.min, t.pool.max) for t in self._targets]
            await self._wait_until_gone(leaving, workloads)
            if all(restored):
                return
            leaving = await self._excess_nodes()
        raise UserError("an autoscaler keeps adding nodes beyond the pool's `max`; try again later")

    async def _grow(self, target: Target, progress: ReplaceProgress) -> None:
        """Adds nodes to the pool. Its tag is written first, so that a second run adds no more."""
        await self._record(target, progress)
        size, maximum = progress.size + progress.added, target.pool.max + progress.added
        try:
            await self._removal.grow(target.live, progress.size, size, maximum)
        except UserError:
            with suppress(UserError):
                await self._forget_if_untouched(target)
            raise

    async def _forget_if_untouched(self, target: Target) -> None:
        """Untags the pool if the cloud refused outright, as for a quota, which leaves nothing to finish."""
        live, pool = (await self._pools.changes_now()).pools[target.pool.key].live, target.pool
        if live and not live.failed and (live.settings["min"], live.settings["max"]) == (pool.min, pool.max):
            await self._pools.tag_progress(target.live, None)

    async def _supply(self, target: Target) -> None:
        snapshot = await Snapshot.read(self._kube)
        named = snapshot.with_their_pods(n for n in snapshot.all("Node") if objects.name(n) in target.names)
        zones = target.live.raw["availabilityZones"]
        await self._removal.supply(target.live, claims.in_place_of(target.pool, named, zones))

    async def _wait_for_new_nodes(self, target: Target) -> None:
        size, added = target.progress.size + target.progress.added, target.progress.added
        await self._removal.wait_for_added_nodes(target.live, size, added, target.awaited)

    async def _cover_zones(self, target: Target) -> None:
        """Adds nodes until each volume's zone has a new one, and no zone is left short of its share.

        No cloud takes a zone for a single node.
        """
        snapshot = await Snapshot.read(self._kube)
        needed = target.volume_zones(snapshot)
        zones = {objects.labels(node).get(ZONE) for node in snapshot.nodes_of(target.live)}
        spread = max(len(zones), len(self._cluster.cloud.node_model().likely_zones(target.pool)))
        while target.progress.added < spread * len(target.names):
            nodes, before = await self._kube.list("nodes"), target.progress
            for_volumes = needed - {objects.labels(node).get(ZONE) for node in target.newest(nodes)}
            if not (lacking := ", ".join(sorted(for_volumes | target.thin_zones(nodes, spread)))):
                return
            self._removal.log.say(f"{target.live.name} needs a new node in {lacking}")
            try:
                await self._grow(target, before._replace(added=before.added + 1))
            except UserError as error:
                if for_volumes or not await self._is_intact(target, before.size + before.added):
                    raise
                await self._record(target, before)
                self._removal.log.say(Notice(f"{target.live.name} stays a node short in {lacking}: {error}"))
                return
            await self._wait_for_new_nodes(target)

    async def _is_intact(self, target: Target, size: int) -> bool:
        """Whether the cloud refused to grow the pool outright, as for a quota, and left it at this size."""
        live = await self._pools.read_again(target.live)
        return live.nodes == size and not live.failed

    async def _drain_and_remove(self, leaving: Sequence[Object]) -> dict[str, Health]:
        """Empties and removes these nodes. Returns the health, after the drain, of the workloads on them."""
        if not (names := sorted(map(objects.name, leaving))):
            return {}
        before = await WorkloadIndex.read(self._kube)
        keys = {
            workload.key
            for workload in before
            if workload.long_running
            and not self._cluster.spec.drain.allows_disruption(workload.name)
            and any(objects.node_name(pod) in names and before.must_move(pod) for pod in workload.pods)
        }
        await self._drain(leaving)
        monitor = Monitor((), self._deadline.minutes)
        workloads = {
            item.key: monitor.health(item)
            for item in await WorkloadIndex.read(self._kube)
            if item.key in keys
        }
        for target in self._targets:
            if chosen := objects.labelled(leaving, [target.live.node_labels]):
                await self._removal.remove(target.live, chosen)
        return workloads

    async def _drain(self, leaving: Sequence[Object]) -> None:
        """Empties these nodes. If the moved pods fail, returns them before it fails too."""
        removal, names = self._removal, sorted(map(objects.name, leaving))
        removal.log.say(f"cordoning {', '.join(names)}")
        listed = await self._kube.list("nodes")
        new = {objects.name(node) for target in self._targets for node in target.newest(listed)}
        keys = [t.pool.key for t in self._targets if objects.labelled(leaving, [t.live.node_labels])]

        def is_leaving(node: Object) -> bool:
            return objects.name(node) in names

        drainer = removal.drainer(is_leaving, lambda node: objects.name(node) in new)
        removal.tracker.stage(keys, "draining")
        try:
            await drainer.run()
        except PodsFailed as failure:
            removal.tracker.stage(keys, "rolling back")
            raise await removal.move_back_after(failure, is_leaving) from None

    async def _wait_until_gone(self, leaving: Sequence[Object], drained: Mapping[str, Health]) -> None:
        """Waits for the removed nodes to go, and for the pods that a dead node gives back only then."""
        await self._removal.wait_until_gone(leaving)
        if not drained:
            return
        removed = set(map(objects.name, leaving))
        monitor = Monitor((), self._deadline.minutes)
        self._deadline.renew()
        while True:
            ours = [workload for workload in await WorkloadIndex.read(self._kube) if workload.key in drained]
            short = [workload for workload in ours if not monitor.health(workload).healthy]
            starting = [
                workload
                for workload in short
                if monitor.why_still_starting(workload)
                or any(objects.node_name(pod) in removed for pod in workload.pods)
            ]
            if not starting or self._deadline.over:
                break
            self._removal.log.status(f"waiting for {starting[0]}")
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
        found = evaluate(snapshot, await self._pools.changes_now())
        stop_on(found.blockers)
        names = {name for target in self._targets for name in found.nodes_to_remove.get(target.pool.key, ())}
        return [node for node in snapshot.all("Node") if objects.name(node) in names]

    async def _record(self, target: Target, progress: ReplaceProgress) -> None:
        # A pool that an earlier run left failed may take no edit but the one that mends it.
        if not (target.resumed and progress == target.progress):
            await self._pools.tag_progress(target.live, progress.tag)
        target.progress = progress
