"""The steps by which nodes are added, drained and removed, whatever the reason that they leave.

A script puts them in order: `stages.py` for an edit, with `rollout/runner.py` where it is staged, and
`node_replace/stages.py` for `nodes replace`. Each step can be repeated, so a second run resumes the first.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LivePool
from nodepools.discovery.log import ClusterLog
from nodepools.handover import clean_stop, marks
from nodepools.handover.drain import record
from nodepools.handover.drain.drainer import Drainer
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.pools import NEVER_JOINED, Pools, advice_on_waiting, in_pools, takes_pods
from nodepools.handover.tracker import Tracker
from nodepools.karpenter import claims
from nodepools.karpenter.claims import Claim
from nodepools.karpenter.client import NODE_CLAIMS
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.credential import Credential
from nodepools.kube.deadline import Deadline
from nodepools.kube.objects import NodeFilter
from nodepools.kube.workloads import Workload, WorkloadIndex
from nodepools.run.progress import Tracked
from nodepools.run.report import ClusterReport
from nodepools.scheduling.nodes import INSTANCE_TYPE
from nodepools.spec import UserError
from nodepools.spec.grants import at
from nodepools.spec.resolved import GENERATION_LABEL, POOL_LABEL

SHRINK_ROUNDS = 5
"""How often a script removes the nodes that an autoscaler has added beyond a pool's maximum."""


def stop_on(blockers: Sequence[object]) -> None:
    if blockers:
        raise UserError("pods cannot move:" + "".join(f"\n  - {item}" for item in blockers))


class NodeRemoval:
    """One cluster's steps in one run. Each raises UserError if it cannot finish, and most need `connect`."""

    kube: Kube

    def __init__(self, changes: Changes, client: CloudClient, report: ClusterReport, log: ClusterLog) -> None:
        self.changes, self.log, self._client, self._report = changes, log, client, report
        self.owner, self.settings = changes.cluster.owner, changes.cluster.spec.drain
        self.deadline = Deadline(self.settings.timeout_minutes, log.status)
        self.pools, self.tracker = Pools(changes, client, self.deadline), Tracker(changes, log)
        self.credential: Credential | None = None
        """None until `connect`."""
        self.to_drain = changes.to_delete if self.settings.enabled else []
        """The pools that are to be drained whole."""
        self.abandoned: set[str] = set()
        """The names of the workloads that `--allow-disruption` has given up so far."""
        self.removed: set[str] = set()
        """The names of the nodes that the cloud may have begun to delete. They stay cordoned."""

    async def connect(self, credential: Credential) -> None:
        """Opens the cluster. Should the program die from here on, the command or guardian lifts our marks."""
        clean_stop.guard_marks(self._report, credential)
        self.report_marks(True)
        self.kube = await Kube.open(credential, self.deadline)
        self.credential = credential

    async def grow(self, pool: LivePool, before: int, size: int, maximum: int) -> None:
        """Adds nodes to a pool. The minimum rises, which makes an autoscaler add them and keep them."""
        self.log.say(f"growing {pool.name} from {before} to {size} nodes")
        self.tracker.stage([self.tracker.key(pool)], "adding nodes", f"growing the pool to {size} nodes")
        await self.pools.set_bounds(pool, size, maximum)

    async def supply(self, pool: LivePool, wanted: Sequence[Claim]) -> None:
        """Has Karpenter make these nodes, holds them, and waits until they take pods.

        Karpenter drops a claim that the cloud has no machine for. It is then made again, loosened.
        """
        self.log.say(f"asking Karpenter for the new nodes of {pool.name}")
        deadline, names = Deadline(self.deadline.minutes, self.log.status), {claim.name for claim in wanted}
        asked: set[str] = set()
        dropped: list[Claim] = []
        while True:
            made = [each for each in await self.kube.list(NODE_CLAIMS) if objects.name(each) in names]
            present = set(map(objects.name, made))
            absent = [
                (claim.loosened or claim) if claim.name in asked else claim
                for claim in wanted
                if claim.name not in present
            ]
            dropped = [claim for claim in absent if claim.name in asked] or dropped
            asked = names
            bodies = (claims.manifest(claim, pool) for claim in absent)
            await tasks.gather(self.kube.create(NODE_CLAIMS, body, may_exist=True) for body in bodies)
            joined = {at(each, "status.nodeName") for each in made if not objects.terminating(each)}
            nodes = [node for node in await self.hold([pool]) if objects.name(node) in joined]
            ready = sum(takes_pods(node, self.changes.cluster, pool) for node in nodes)
            self.tracker.nodes(self.tracker.key(pool), ready, len(wanted))
            if ready == len(wanted):
                return
            count = f"{len(wanted)} new nodes of {pool.name}"
            await deadline.keep_waiting(
                f"only {ready} of the {count} were Ready",
                claims.advice(made, dropped) or advice_on_waiting(nodes),
                Tracked(f"{ready} of {count} are Ready"),
            )

    async def wait_for_pools(self, arriving: list[LivePool]) -> None:
        """Waits until all the nodes of these pools take pods, and holds each against scale-down."""
        everything = await self.kube.list("nodes")
        # The tag comes before the wait, so that a revert knows the pool to be empty however this run ends.
        for pool in arriving:
            if everything and pool.nodes and not any(map(in_pools([pool]), everything)):
                await self.pools.tag_progress(pool, NEVER_JOINED)
        self.deadline.renew()
        for pool in arriving:
            self.log.say(f"waiting until the nodes of {pool.name} are Ready")
            while True:
                found = await self.hold([pool])
                ready = sum(takes_pods(node, self.changes.cluster, pool) for node in found)
                self.tracker.nodes(self.tracker.key(pool), ready, pool.nodes)
                if ready >= pool.nodes:
                    break
                count = f"{pool.nodes} nodes of {pool.name}"
                status = Tracked(f"{ready} of {count} are Ready")
                await self.deadline.keep_waiting(
                    f"only {ready} of the {count} were Ready", advice_on_waiting(found), status
                )
                pool = await self.pools.read_again(pool)

    async def wait_for_added_nodes(
        self, pool: LivePool, size: int, added: int, awaited: Callable[[list[Object]], int]
    ) -> None:
        """Waits for the nodes of `grow`. Given all nodes, `awaited` counts those yet to take pods."""
        self.log.say(f"waiting until the new nodes of {pool.name} are Ready")
        self.deadline.renew()
        while True:
            # An old node that recovers meanwhile must not pass for one that the cloud has yet to add.
            uncounted = size - (await self.pools.read_again(pool)).nodes
            everything = await self.kube.list("nodes")
            if (missing := max(uncounted, awaited(everything))) <= 0:
                break
            wanted = max(added, missing)
            self.tracker.nodes(self.tracker.key(pool), wanted - missing, wanted)
            status = Tracked(f"nodes that {pool.name} still lacks: {missing}")
            fix = advice_on_waiting(filter(in_pools([pool]), everything))
            await self.deadline.keep_waiting(f"{pool.name} still lacked {missing} Ready nodes", fix, status)
        self.tracker.nodes(self.tracker.key(pool), added, added)

    async def hold(self, pools: Iterable[LivePool]) -> list[Object]:
        """Keeps an autoscaler from removing these pools' nodes while they are empty. Returns the nodes."""
        found = list(filter(in_pools(pools), await self.kube.list("nodes")))
        await marks.send_all(self.kube, (marks.Patch(node, self.owner).hold() for node in found))
        return found

    def drainer(self, leaving: NodeFilter, arriving: NodeFilter, **narrowed: Any) -> Drainer:
        """The drain of the `leaving` nodes. `narrowed` has a Drainer's other ways to pick nodes and pods."""
        cluster = self.changes.cluster
        return Drainer(
            self.kube,
            self.owner,
            self.settings,
            leaving=leaving,
            arriving=arriving,
            may_grow=cluster.spec.existing or any(pool.spec.autoscale for pool in cluster.pools.values()),
            log=self.log.say,
            status=self.log.status,
            abandoned=self.abandoned,
            tracker=self.tracker,
            **narrowed,
        )

    async def drain(self, drainer: Drainer, pool_keys: Sequence[str], staged: Collection[str]) -> None:
        """`Drainer.run`, with each phase shown for these pools. The `staged` ones have settled already."""
        unstaged = [key for key in pool_keys if key not in staged]
        self.tracker.stage(unstaged, "draining")
        await drainer.move()
        self.tracker.stage(pool_keys, "drained")
        if unstaged and drainer.must_settle:
            waiting = f"the moved pods must stay available for {self.settings.settle_seconds:g} s"
            self.log.status(Tracked(waiting))
            self.tracker.stage(unstaged, "settling", waiting)
            await drainer.settle()
            self.tracker.stage(unstaged, "settled")
        await drainer.disrupt()

    async def move_back(
        self, *, origin: NodeFilter, away: NodeFilter, failed: NodeFilter, has_moved: Callable[[Object], bool]
    ) -> None:
        """Opens the `origin` nodes again, and evicts the moved pods from those that `away` picks.

        The `failed` nodes are among those, and stay cordoned afterwards.
        """
        await marks.patch_all(self.kube, self.owner, failed, marks.Patch.close)
        await self.unmark(keep=away)
        recorded = record.read(filter(origin, await self.kube.list("nodes")), self.owner)

        def goes_back(pod: Object, workload: Workload) -> bool:
            """A pod that never ran on the old nodes may not suit them, so it stays while it works."""
            belongs_there = workload.key in recorded or not objects.ready(pod)
            return workload.long_running and has_moved(pod) and belongs_there

        await self.drainer(away, origin, only_pods=goes_back, going_back=True).move()

    async def move_back_after(
        self,
        failure: PodsFailed,
        origin: NodeFilter,
        *,
        new: NodeFilter = lambda node: False,
        going: NodeFilter = lambda node: False,
    ) -> UserError:
        """Moves the pods back after a drain with no stages. Returns the error to end the run with.

        They leave the `new` nodes, which stay cordoned, and the nodes that are like those where pods failed.
        The `going` nodes are drained and about to be deleted.
        """
        found = await self.kube.list("nodes")
        if not any(origin(node) and objects.ready(node) for node in found):
            return failure
        kinds = {_kind(node) for node in found if objects.name(node) in failure.nodes}

        def failed(node: Object) -> bool:
            return new(node) and not origin(node)

        def away(node: Object) -> bool:
            return failed(node) or going(node) or (_kind(node) in kinds and not origin(node))

        try:
            await self.move_back(origin=origin, away=away, failed=failed, has_moved=failure.has_moved)
        except UserError as error:
            return UserError(f"{failure}\nMoving the pods back stopped: {error}")
        return UserError(f"{failure}\nThe pods were moved back.")

    async def move_back_after_revert(self, *, going: NodeFilter) -> None:
        """Brings back the pods that a run which was stopped left failing on nodes that stay.

        They return to the nodes that it was emptying, which are those with a record that are not `going`.
        """

        def origin(node: Object) -> bool:
            return record.present(node, self.owner) and not going(node)

        found, pods = await tasks.gather(map(self.kube.list, ("nodes", "pods")))
        recorded = record.read(filter(origin, found), self.owner)
        workloads = await WorkloadIndex.read(self.kube, pods)
        failing = {
            objects.uid(pod): objects.node_name(pod)
            for pod in pods
            if workloads.of(pod).key in recorded and not objects.ready(pod)
        }
        if elsewhere := {objects.name(node) for node in found if not origin(node)} & set(failing.values()):
            failure = PodsFailed("", elsewhere, lambda pod: objects.uid(pod) in failing)
            await self.move_back_after(failure, origin, going=going)

    async def remove(self, pool: LivePool, drained: Sequence[Object]) -> None:
        """Has the cloud delete these nodes. They are reported first, so that no clean-up uncordons them."""
        names = list(map(objects.name, drained))
        self.log.say(f"removing {', '.join(names)} from {pool.name}")
        self.tracker.stage([self.tracker.key(pool)], "removing nodes", ", ".join(names))
        self._report.removing_nodes += names
        clean_stop.guard_marks(self._report, self.credential)
        self.report_marks(True)
        self.removed.update(names)
        await self.deadline.retry(partial(self._client.remove_nodes, pool, drained))

    async def wait_until_gone(self, removed: Sequence[Object]) -> None:
        """Waits until Kubernetes lists none of these nodes, which a second command could choose again."""
        uids = set(map(objects.uid, removed))
        self.deadline.renew()
        while listed := [objects.name(n) for n in await self.kube.list("nodes") if objects.uid(n) in uids]:
            await self.deadline.keep_waiting(
                f"Kubernetes still listed {', '.join(listed)}",
                "once the cloud has deleted the machine, remove it with `kubectl delete node`",
                status=f"waiting until {', '.join(listed)} has left the cluster",
            )

    def forget_removed(self) -> None:
        """Call it once the removed nodes are gone, if nodes are yet to join. One may get such a name."""
        self.removed.clear()
        self._report.removing_nodes = []
        clean_stop.guard_marks(self._report, self.credential)
        self.report_marks(True)

    async def reopen_old_pools(self) -> None:
        """Lets the pools to delete take pods and grow again, unless pods have failed on them."""
        live = (await self.pools.live()).pools
        failed = [node for node in await self.kube.list("nodes") if marks.rolled_back(node, self.owner)]
        for name in (pool.name for pool in self.to_drain):
            if (pool := live.get(name)) and not pool.deleting and not any(map(in_pools([pool]), failed)):
                await self.pools.reopen_old(pool, self.kube)

    async def unmark(self, keep: NodeFilter, forget: bool = False) -> list[Object]:
        """Lifts our marks from all nodes but those to `keep`, as `marks.release` describes."""
        return await marks.release(self.kube, self.owner, keep, forget)

    def is_removed(self, node: Object) -> bool:
        return objects.name(node) in self.removed

    def report_marks(self, marked: bool) -> None:
        """Tells the command whether there are marks to lift, should the engine end the program now."""
        self._report.nodes_marked = marked
        self.log.save(self._report)


def _kind(node: Object) -> tuple[str | None, ...]:
    return tuple(map(objects.labels(node).get, (POOL_LABEL, GENERATION_LABEL, INSTANCE_TYPE)))
