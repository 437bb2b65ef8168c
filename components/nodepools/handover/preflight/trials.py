"""Tries what a run will ask of the API server, before anything is made.

An access review answers for a right. Only a dry run of the write itself shows what admission says to it.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.handover import marks
from nodepools.handover.drain import fences, protection, record, set_aside
from nodepools.handover.preflight import rights
from nodepools.handover.preflight.edits import drains_nodes, is_unfinished, rolled_pools
from nodepools.handover.preflight.rights import Right, Write
from nodepools.handover.preflight.risks import given_up
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import cache, objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Busy
from nodepools.kube.refusals import Denied, MissingRight, NoDryRun, Rejected, WebhookDown
from nodepools.problem import Problem
from nodepools.run.report import Preflight, WorkloadProblem

_Send = Callable[[], Awaitable[object]]
_Requests = Mapping[Write, _Send]
_EXCLUDE = Write(rights.MARK_NODES, "label the nodes that leave")
"""The one write to a node that a drain can do without."""


class WriteTrials:
    """One check's reviews and dry runs: `try_moves` before the edit is judged, and `report` afterwards.

    `named` has the nodes of a `nodes replace`. Both methods raise UserError if the server does not say.
    """

    def __init__(self, kube: Kube, changes: Changes, named: Collection[str] = ()) -> None:
        self._kube, self._dry, self._changes, self._named = kube, kube.dry_run(), changes, named
        self._owner, self._drain = changes.cluster.owner, changes.cluster.spec.drain
        self._drains = bool(named) or drains_nodes(changes)
        self._rolled = rolled_pools(changes) if self._drain.enabled else []
        self._is_review: bool | None = None
        self._refused: dict[Write, Denied] = {}
        self._untried: dict[Write, str] = {}

    async def try_moves(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with what is refused of moving the pods from any node that may leave."""
        self._snapshot = snapshot
        if self._drains and not await self._is_for_someone_else():
            await self._try(dict(self._moves()))
        return replace(snapshot, refused=dict(self._refused))

    async def report(self, found: Preflight) -> None:
        """Adds what is refused of the rest of the run, and what could not be tried."""
        needed, key = self._needed_rights(found), self._changes.cluster.key
        if not needed:
            return
        if await self._is_for_someone_else():
            writes = [right for right in needed if right.verb not in rights.READS]
            reason = f"we may only read, so this plan did not try to {rights.listed(writes)}"
            problem = Problem("untried", key, reason, "`up` does, before it makes anything")
            found.warnings.append(WorkloadProblem.of_cluster(problem))
            return
        requests = dict(self._node_edits()) | dict(self._deletions(found))
        wanted = rights.DELETE_PODS.within(map(objects.namespace, self._budgeted(self._leaving_pods())))
        denied = await rights.denied(self._kube, [*needed, *wanted])
        await self._try({write: send for write, send in requests.items() if write.right not in denied})
        denied += [write.right for write, error in self._refused.items() if isinstance(error, MissingRight)]
        found.blockers += map(WorkloadProblem.of_cluster, self._blockers(needed, denied, requests))
        found.warnings += map(WorkloadProblem.of_cluster, self._warnings(set(wanted) - set(needed), denied))

    def _blockers(self, needed: list[Right], denied: list[Right], tried: _Requests) -> Iterator[Problem]:
        key = self._changes.cluster.key
        if lacking := [right for right in needed if right in denied]:
            reason = f"we may not {rights.listed(lacking)}, as this edit needs"
            yield Problem(MissingRight.CODE, key, reason, "grant that, or log in as someone who may")
        rejected = {
            str(write): error
            for write, error in self._refused.items()
            if write in tried and write != _EXCLUDE and isinstance(error, Rejected)
        }
        for what, error in rejected.items():
            reason = f"its admission control does not let us {what}, as this edit needs ({error.answer})"
            yield Problem(error.CODE, key, reason, error.FIX)

    def _warnings(self, for_moving_back: set[Right], denied: list[Right]) -> Iterator[Problem]:
        key = self._changes.cluster.key
        if lacking := sorted(for_moving_back.intersection(denied)):
            reason = (
                f"we may not {rights.listed(lacking)}, so a budget could keep failing pods from going back"
            )
            yield Problem(MissingRight.CODE, key, reason, "grant that")
        if isinstance(error := self._refused.get(_EXCLUDE), Rejected):
            yield Problem(error.CODE, key, f"{marks.STAY_IN_LOAD_BALANCERS} ({error.answer})")
        held = [node for pool in self._leaving_nodes() for node in pool if self._is_held(node)]
        if len(held) > 1 and (error := self._refused.get(rights.PUT_UP_FENCE)):
            reason = f"with no fence, the nodes that an operator holds cannot take turns ({error.answer})"
            yield Problem(error.CODE, key, reason, error.FIX)
        for what, why in {str(write): why for write, why in self._untried.items()}.items():
            yield Problem("untried", key, f"we could not try to {what} ({why})")

    async def _is_for_someone_else(self) -> bool:
        """Whether this is the plan of a reviewer, who may only read."""
        if self._is_review is None:
            namespaces = set(map(objects.namespace, self._leaving_pods()))
            self._is_review = self._changes.run.is_preview and await rights.only_reads(self._kube, namespaces)
        return self._is_review

    async def _try(self, requests: _Requests) -> None:
        """Sends the dry runs side by side."""

        async def send(write: Write) -> None:
            try:
                await requests[write]()
            except WebhookDown:
                raise
            except (NoDryRun, Busy) as error:  # The run itself gives a slow webhook more time.
                self._untried[write] = str(error)
            except Denied as error:
                self._refused[write] = error

        await tasks.gather(map(send, requests))

    def _needed_rights(self, found: Preflight) -> list[Right]:
        """Without those that only some workloads need, for a fence or a surge."""
        if not (self._drains or self._rolled or self._left_marked()):
            removes_labels = any(change.removed_labels for change in self._changes.pools.values())
            return [rights.MARK_NODES] if removes_labels else []
        needed = [rights.MARK_NODES, *rights.to_follow(cache.PATHS.values())]
        moved, pods = {move.workload for move in found.moves}, self._leaving_pods()
        evicted = [pod for pod in pods if self._snapshot.workloads.of(pod).name in moved]
        jobs = [pod for pod in evicted if self._snapshot.workloads.of(pod).job]
        needed += rights.EVICT.within(map(objects.namespace, evicted))
        needed += rights.GET_JOBS.within(map(objects.namespace, jobs))
        if self._drains and self._has_karpenter_part():
            needed += rights.KARPENTER
        return needed + rights.DELETE_PODS.within(map(objects.namespace, self._to_delete(found)))

    def _has_karpenter_part(self) -> bool:
        """Whether a Karpenter pool gets nodes from us, or gives some up."""
        changes = self._changes
        return any(old.is_karpenter for old in changes.to_delete) or any(
            change.predecessor
            or change.excess_nodes
            or any(objects.name(node) in self._named for node in self._snapshot.nodes_of(change.live))
            for change in changes.pools.values()
            if change.pool.is_karpenter
        )

    def _moves(self) -> Iterator[tuple[Write, _Send]]:
        snapshot = self._snapshot
        for node in (node for pool in self._leaving_nodes() for node in pool):
            fence = rights.PUT_UP_FENCE, partial(fences.put_up, self._dry, node, self._owner)
            if self._is_held(node):
                yield fence
            for pod in snapshot.pods_to_move(objects.name(node)):
                workload = snapshot.workloads.of(pod)
                if ends_by_itself(pod) and protection.why_wait(pod, workload, snapshot.now):
                    continue
                yield rights.EVICT.on(pod), partial(self._dry.try_eviction, pod)
                if snapshot.surge_rules(self._drain).way(pod).extra_pods and not objects.is_set_aside(pod):
                    trial = partial(
                        set_aside.set_aside, self._dry, pod, workload.controller or {}, self._owner
                    )
                    yield rights.SET_ASIDE.on(pod), trial
                if objects.tolerates_cordon(pod):
                    yield fence

    def _node_edits(self) -> Iterator[tuple[Write, _Send]]:
        """A new mark is tried on one node of each pool, as a policy may pick nodes by their labels."""

        def edit(what: str, patch: marks.Patch) -> tuple[Write, _Send]:
            return Write(rights.MARK_NODES, what, objects.name(patch.node)), partial(patch.send, self._dry)

        owner, snapshot = self._owner, self._snapshot
        for node, *_ in filter(None, self._leaving_nodes()):
            yield edit("cordon and annotate nodes", marks.Patch(node, owner).cordon().hold().remember({}))
            yield _EXCLUDE, partial(marks.Patch(node, owner).exclude().send, self._dry)
        for node, *_ in filter(None, map(snapshot.nodes_of, self._rolled)):
            yield edit("annotate nodes", marks.Patch(node, owner).remember({}))
        going = {objects.name(node) for pool in self._changes.to_delete for node in snapshot.nodes_of(pool)}
        for node in self._left_marked():
            if objects.name(node) not in going and (patch := marks.Patch(node, owner).undo()):
                yield edit("take an earlier run's cordon, label or fence off its nodes", patch)
        for key, change in self._changes.pools.items():
            for node in snapshot.nodes_of(change.live):
                if stale := sorted(dict(change.removed_labels.items() & objects.labels(node).items())):
                    what = f"remove the label {', '.join(stale)} from the nodes of {key}"
                    yield edit(what, marks.Patch(node, owner).unlabel(stale))
                    break

    def _deletions(self, found: Preflight) -> Iterator[tuple[Write, _Send]]:
        """A pod is deleted only if its eviction is refused."""
        for pod in self._to_delete(found):
            if self._snapshot.workloads.budgets(pod) or rights.EVICT.on(pod) in self._refused:
                yield rights.DELETE_PODS.on(pod), partial(self._dry.delete_if_unchanged, pod)

    def _to_delete(self, found: Preflight) -> list[Object]:
        """The pods that the user has given up, and those that a revert takes back while they are failing."""
        lost = {each.workload for each in found.fates if each.fate == "may be lost"}
        lost = given_up(lost, found, self._changes)
        pods = [pod for pod in self._snapshot.pods if self._snapshot.workloads.of(pod).name in lost]
        if self._left_marked():
            pods += [pod for pod in self._budgeted(self._leaving_pods()) if not self._snapshot.is_well(pod)]
        return pods

    def _leaving_nodes(self) -> list[list[Object]]:
        """By pool, the nodes that the run may drain. A shrink has yet to choose among its own."""
        if self._named:
            pools = (self._snapshot.nodes_of(change.live) for change in self._changes.pools.values())
            return [[node for node in pool if objects.name(node) in self._named] for pool in pools]
        too_big = [change.live for change in self._changes.pools.values() if change.excess_nodes]
        return (
            list(map(self._snapshot.nodes_of, [*self._changes.to_delete, *too_big])) if self._drains else []
        )

    def _leaving_pods(self) -> list[Object]:
        names = (objects.name(node) for pool in self._leaving_nodes() for node in pool)
        return [pod for name in names for pod in self._snapshot.pods_to_move(name)]

    def _budgeted(self, pods: list[Object]) -> list[Object]:
        return list(filter(self._snapshot.workloads.budgets, pods))

    def _is_held(self, node: Object) -> bool:
        """Whether an operator has a budget on the pod that it made for this node."""
        pods = self._snapshot.pods_by_node.get(objects.name(node), [])
        return any(map(self._snapshot.workloads.made_for_node, self._budgeted(pods)))

    def _left_marked(self) -> list[Object]:
        """The nodes that this run cleans up after one that stopped."""
        nodes = self._snapshot.all("Node") if is_unfinished(self._changes) else []
        return [
            node for node in nodes if marks.marked(node, self._owner) or record.present(node, self._owner)
        ]
