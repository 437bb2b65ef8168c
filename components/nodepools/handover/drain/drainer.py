"""Empties a set of nodes as fast as their workloads allow.

Each round looks at the cached cluster and decides afresh. What a round remembers from earlier ones only
covers the lag of the watches and the timeouts, so a second run is as careful as the first.
"""

import asyncio
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto

from nodepools.handover import marks
from nodepools.handover.drain import occupants, record, respread, surge
from nodepools.handover.drain.agents import Agents
from nodepools.handover.drain.batch import NodeBatch
from nodepools.handover.drain.evictions import Evictions
from nodepools.handover.drain.fences import Fences
from nodepools.handover.drain.health import Wait, daemon_sets_not_ready
from nodepools.handover.drain.occupants import DrainView, Occupants
from nodepools.handover.drain.planner import EvictionPlanner
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.drain.settling import Settling
from nodepools.handover.drain.surging import Surges
from nodepools.handover.drain.timeout import BROKEN_WATCHES, DrainTimeout, Stalled
from nodepools.handover.tracker import Tracker
from nodepools.kube import objects, tasks
from nodepools.kube.cache import Cache
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Deadline
from nodepools.kube.objects import NodeFilter
from nodepools.kube.refusals import Rejected
from nodepools.kube.workloads import Workload, WorkloadIndex
from nodepools.run.progress import Notice
from nodepools.spec import Drain

_ROUND_SECONDS = 0.01


class _Phase(Enum):
    MOVE = auto()
    """The pods that must be kept move, and their workloads recover."""
    SETTLE = auto()
    """They stay available for `drain.settleSeconds`."""
    DISRUPT = auto()
    """The pods that may be lost go, and operators let go of the nodes that they hold.

    That comes last, so that a drain which fails has cost them nothing.
    """


class Drainer:
    """Drains the nodes that `leaving` picks. Its methods raise UserError if they cannot finish.

    That error is a `PodsFailed` if the cause lies where the pods have moved to. Either way the marks stay on
    the nodes until `marks.release`.

    `arriving` picks the new nodes, and `may_grow` says whether an autoscaler could add room. All leaving
    nodes are cordoned, but `only_nodes` and `only_pods` can narrow what is emptied. `abandoned` has the names
    of workloads that may be lost, beside those in `drain.allowDisruption`.

    `going_back` is for a rollback. Its nodes stay, so they stay in the load balancers too. `reverts` says
    that pods return to the pool which they came from, although its nodes may be too new to show that.
    """

    def __init__(
        self,
        kube: Kube,
        owner: str,
        settings: Drain,
        *,
        leaving: NodeFilter,
        arriving: NodeFilter,
        may_grow: bool,
        log: Callable[[str], None],
        status: Callable[[str], None],
        only_nodes: NodeFilter = lambda node: True,
        only_pods: Callable[[Object, Workload], bool] = lambda pod, workload: True,
        going_back: bool = False,
        reverts: bool = False,
        abandoned: Collection[str] = (),
        tracker: Tracker | None = None,
    ) -> None:
        self._kube, self._owner, self._settings, self._tracker = kube, owner, settings, tracker
        self._is_leaving, self._is_arriving, self._going_back = leaving, arriving, going_back
        self._only_nodes, self._only_pods, self._reverts = only_nodes, only_pods, reverts
        self._log_once = functools.cache(log)
        self._phase, self._has_pods_to_lose = _Phase.MOVE, False
        self._may_label = True
        self._changed = asyncio.Event()
        self._cache = Cache(kube, self._changed.set)
        self._deadline = Deadline(settings.timeout_minutes, status)
        self._timeout = DrainTimeout(self._deadline, may_grow, tracker)
        self._evictions = Evictions(kube, self._deadline, log, self._changed.set)
        self.recovery = Recovery(kube, settings, abandoned, self._evictions.going, self._log_once)
        self._settling = Settling(settings, self.recovery)
        self._batch = NodeBatch(settings, leave_load_balancers=not going_back)
        self._occupants = Occupants(self._log_once, self.recovery.may_lose, settings)
        self._agents = Agents(self._log_once, self.recovery.may_lose, settings)
        self._fences = Fences(kube, owner, self._log_once)
        self._surges = Surges(kube, self._cache, owner, settings, self.recovery, self._log_once)
        self._respread = respread.Respread(self._settling.has_moved)

    async def run(self) -> None:
        """The whole drain. Afterwards the nodes may be deleted."""
        await self.move()
        await self.settle()
        await self.disrupt()

    async def move(self) -> None:
        """Moves the pods that must be kept, until they are available again and their volumes are free."""
        await self._run_phase(_Phase.MOVE)

    @property
    def must_settle(self) -> bool:
        """After `move`: whether any workload has pods to watch for the settle time."""
        return bool(self._settings.settle_seconds and self.recovery.owed and not self._going_back)

    async def settle(self) -> None:
        """Waits until the moved pods have stayed available, with no restart, for the settle time."""
        if self.must_settle:
            await self._run_phase(_Phase.SETTLE)

    async def disrupt(self) -> None:
        """Moves the pods that may be lost, whatever their budgets say, and waits for the nodes' operators."""
        if self._has_pods_to_lose or self._agents.waits:
            await self._run_phase(_Phase.DISRUPT)

    async def _run_phase(self, phase: _Phase) -> None:
        self._phase = phase
        await self._cache.load()
        self._surges.read_quotas()
        self._deadline.renew()
        try:
            while not await self._round():
                async with self._cache.watching():
                    await self._follow()
                await self._evictions.finish()
                await self._cache.load()  # A watch can be behind, so a fresh list has the last word.
        except Stalled as error:
            if not self._going_back:
                self._settling.blame_unready_pod(error)
            raise
        finally:
            await self._evictions.cancel()

    async def _follow(self) -> None:
        """Runs a round whenever the cluster changes, until one finds nothing left."""
        while True:
            with suppress(TimeoutError):  # Time alone ends some waits.
                async with asyncio.timeout(self._timeout.pause):
                    await self._changed.wait()
            self._changed.clear()
            if not self._cache.is_current():
                self._timeout.check([BROKEN_WATCHES])
            elif await self._round():
                return
            # Changes gather meanwhile. A round costs more in a larger cluster, so there it runs less often.
            await asyncio.sleep(_ROUND_SECONDS * (1 + len(self._cache["Pod"]) / 200))

    async def _round(self) -> bool:
        """Does what can be done now. True when nothing is left."""
        view = self._look()
        self._stop_if_moved_pods_fail(view)
        nodes_are_due = self._phase is _Phase.DISRUPT and not view.pods_left
        self._agents.update(view, self._cache["Pod"], nodes_are_due=nodes_are_due)
        # No pod goes until its node is closed, and the new nodes have their DaemonSets.
        if waits := await self._close_nodes(view) or self._daemon_sets_not_ready(view):
            self._timeout.check(waits)
            return False
        held_back = await self._evict(view)
        waits = await self._what_is_left(view, held_back)
        if waits:
            self._timeout.check(waits, view.pods_left)
        return not waits

    def _look(self) -> DrainView:
        """Sorts the cached nodes and pods, and reads the health that the nodes have on record."""
        cache = self._cache
        self._evictions.update(cache["Pod"])
        workloads = cache.workloads()
        leaving = {objects.name(node): node for node in cache["Node"] if self._is_leaving(node)}
        staying = (node for node in cache["Node"] if objects.name(node) not in leaving)
        arriving = {objects.name(node): node for node in staying if self._is_arriving(node)}
        hosted = self._occupants.to_move(leaving, cache["Pod"], workloads)
        pods = {
            name: [pod for pod in found if self._only_pods(pod, workloads.of(pod))]
            for name, found in hosted.items()
        }
        if self._tracker:
            self._tracker.pods(leaving, pods)
        pods = {
            name: self._due_now(pods[name], workloads) for name in pods if self._only_nodes(leaving[name])
        }

        # In a revert, the drain goes through although what the earlier run broke may not mend. Any other
        # drain answers for that, whichever nodes hold the record.
        reverting = self._reverts or any(record.present(node, self._owner) for node in arriving.values())
        on_any_node = record.read_with_copies(cache["Node"], self._owner)
        owed = record.read(leaving.values(), self._owner) if reverting else on_any_node
        self.recovery.expect(owed, on_any_node)
        claims = {objects.name(claim): claim for claim in cache["PersistentVolumeClaim"]}
        return DrainView(workloads, claims, leaving, arriving, hosted, pods, reverting or self._going_back)

    def _due_now(self, pods: list[Object], workloads: WorkloadIndex) -> list[Object]:
        """Leaves out the pods that may be lost, until their phase has come."""
        if self._phase is _Phase.DISRUPT:
            return pods
        kept = [pod for pod in pods if not self.recovery.may_lose(workloads.of(pod))]
        self._has_pods_to_lose |= len(kept) < len(pods)
        return kept

    def _stop_if_moved_pods_fail(self, view: DrainView) -> None:
        """Raises PodsFailed if a moved pod has failed, or has pushed another workload's pod out."""
        if not self._going_back:
            self._settling.judge(self._cache, view.workloads, view.leaving, view.arriving)

    async def _close_nodes(self, view: DrainView) -> list[Wait]:
        """Cordons the leaving nodes, and records their workloads' health. Empty once all that is in place.

        Old and new nodes are held against the autoscaler, which would drain or delete them at its own pace.
        Nodes get a fence as well if pods tolerate the cordon, or if they take turns at being cordoned.
        """
        fenced = any(objects.tolerates_cordon(pod) for pods in view.pods.values() for pod in pods)
        fenced |= self._agents.take_turns
        patches = {name: marks.Patch(node, self._owner).hold() for name, node in view.arriving.items()}
        for name, node in view.leaving.items():
            patch = marks.Patch(node, self._owner).hold()
            patches[name] = patch.uncordon() if name in self._agents.open_nodes else patch.cordon()
            if fenced:
                patches[name].fence()
        hosted = [
            (node, list(dict.fromkeys(map(view.workloads.of, view.occupants[name]))))
            for name, node in view.leaving.items()
        ]
        for node, entries in self.recovery.records_to_write(hosted, self._owner):
            if self._going_back:  # On a node, a record says that pods came from there.
                self.recovery.expect(entries)
            else:
                patches[objects.name(node)].remember(entries)
        if any(patches.values()):
            await self._send(patch for patch in patches.values() if patch)
            lost = Wait("the nodes do not keep our cordon; stop whatever else is editing them")
            return list(self._agents.waits.values()) if self._agents.take_turns else [lost]
        if fenced:
            await self._fences.put_up(view.leaving.values(), self._cache["Pod"])
        return []

    def _daemon_sets_not_ready(self, view: DrainView) -> list[Wait]:
        if view.reverting:
            return []
        return list(daemon_sets_not_ready(self._cache["Pod"], view.leaving, view.arriving))

    async def _evict(self, view: DrainView) -> dict[str, Wait]:
        """Starts every move that is safe now. Returns why each other workload waits, by its key."""
        # A budget refuses even unready pods once too few are ready, and that is when they must go back.
        self._evictions.delete_unready = view.reverting
        self._batch.update(view.emptying, view.pods, self._cache["Service"])
        self._surges.look(view)
        planner = EvictionPlanner(view, self._surges, self.recovery, self._batch, self._evictions)
        moves = planner.choose()
        # A node leaves the load balancers first, and its pods go in the next round.
        in_service = {objects.name(node): node for node in self._batch.to_exclude()}
        for move in moves:
            if objects.node_name(move.pod) not in in_service:
                self._occupants.expect_no_return(move.workload)
                self.recovery.note_eviction(move.workload)
                self._evictions.start(move)
        for move in self._agents.to_evict():
            if objects.uid(move.pod) not in self._evictions.going and not self._evictions.too_soon(move):
                self._evictions.start(move)
        if in_service:
            await self._leave_load_balancers(in_service.values())
            for name in in_service:
                self._log_once(f"draining node {name}")
        to_set_aside = planner.to_set_aside + self._surges.choose(self._in_crowded_zones(view))
        for workload in map(view.workloads.of, to_set_aside):
            self._occupants.expect_no_return(workload)
            self._log_once(f"starting new pods of {workload} before its old ones go")
        await self._surges.send(to_set_aside)
        return planner.waits | self._surges.just_sent()

    def _in_crowded_zones(self, view: DrainView) -> Iterator[Object]:
        """Once all pods have moved, those that must move again to keep their topology spread."""
        if any(view.occupants.values()) or self._going_back:
            return
        for workload, before in self.recovery.tracked(view.workloads):
            if respread.spreads(workload) and before.healthy and self._surges.is_at_rest(workload):
                yield from self._respread.to_move(workload, self._cache["Node"])

    async def _leave_load_balancers(self, nodes: Collection[Object]) -> None:
        """Does without the label where admission denies it. A node passes traffic on, pods or no pods."""
        try:
            await self._send(marks.Patch(node, self._owner).exclude(label=self._may_label) for node in nodes)
        except Rejected:
            if not self._may_label:
                raise
            self._may_label = False
            self._log_once(Notice(marks.STAY_IN_LOAD_BALANCERS))
            await self._leave_load_balancers(nodes)

    async def _what_is_left(self, view: DrainView, held_back: dict[str, Wait]) -> list[Wait]:
        """What the phase still waits for, with the most telling cause first. Empty when it is over."""
        emptied = not view.pods_left
        # Once a workload is short of pods, that is the cause to report, rather than the pod that waits.
        waits = list((held_back | await self.recovery.waits(view.workloads, emptied=emptied)).values())
        on_nodes = list(occupants.still_attached(view, self._cache)) if emptied else []
        if emptied and self._phase is _Phase.DISRUPT:
            on_nodes += self._agents.waits.values()
        in_service = self._batch.in_service()
        steps_left = self.recovery.missing(view.workloads) + len(on_nodes) + in_service
        steps_left += sum(
            surge.outdated_pods(workload) for workload, _ in self.recovery.tracked(view.workloads)
        )
        self._timeout.note_progress(view.pods_left, steps_left)
        if waits or on_nodes:
            return [*waits, *on_nodes]
        if not emptied or in_service or self._batch.nodes:
            return [Wait("the nodes are leaving the load balancers")]
        if self._phase is _Phase.SETTLE:
            return list(self._settling.waits(view.workloads))
        return []

    async def _send(self, patches: Iterable[marks.Patch]) -> None:
        """Marks the nodes. One that has changed waits for a later round, lest another's mark become ours."""
        for node in await tasks.gather(patch.send(self._kube, only_if_unchanged=True) for patch in patches):
            if node:
                self._cache.update("Node", node)
