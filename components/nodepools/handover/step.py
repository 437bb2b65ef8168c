"""The order of a handover, and its place in a Pulumi run.

It runs inside the program. The engine deletes nothing until the program has ended well, so the order is
always create, drain, delete, and a failure here keeps every old pool. A pool that shrinks is not sent its
new node count until its chosen nodes have been drained and removed.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import pulumi

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.log import ClusterLog
from nodepools.handover import clean_stop, mending
from nodepools.handover.labels import LabelRemoval
from nodepools.handover.removal import NodeRemoval
from nodepools.handover.roll import Roll
from nodepools.handover.stages import Stages
from nodepools.kube import tasks
from nodepools.kube.credential import Credential
from nodepools.run import engine
from nodepools.run.progress import Notice
from nodepools.run.report import ClusterReport, LastLook
from nodepools.spec import UserError

_WAYS_OUT = (
    "Put that right and run `up` again, which resumes; or revert the edit. "
    "To give up a workload instead, name it in `drain.allowDisruption`."
)
_HOLD_SECONDS = 120
_DRAIN_AGAIN_SECONDS = 10
_handovers = engine.once_per_run(list["Handover"])
Outputs = Mapping[str, pulumi.Output[Any]]


class Handover:
    """One cluster's handover, which comes after the engine's creates and before its deletes."""

    def __init__(
        self,
        changes: Changes,
        client: CloudClient,
        report: ClusterReport,
        log: ClusterLog,
        roll: Roll | None = None,
    ) -> None:
        self._changes, self._client, self._report, self._log = changes, client, report, log
        self._key, self._roll = changes.cluster.key, roll
        self._removal = NodeRemoval(changes, client, report, log)
        if report.preflight:
            allowed = changes.run.request.allow_disruption
            self._removal.abandoned |= report.preflight.abandoned_workloads(allow_disruption=allowed)
        self._labels = LabelRemoval(self._removal)
        self._stages = Stages(self._removal, self._known_credential)
        self._emptied: list[str] = []
        """The old pools whose nodes were removed, since another cluster's failure keeps the pools."""
        self._active = changes.run.deploys
        self._succeeded = False
        self._ended, self._cleaned_up = asyncio.Event(), asyncio.Event()
        self._shrunk: asyncio.Future[bool] | None = None
        self._peers = _handovers()
        self._peers.append(self)

    def after_shrinking(self) -> pulumi.Output[bool] | None:
        """Resolves once the chosen nodes are gone. It fails if they stay."""
        if not self._active:
            return None
        self._shrunk = self._shrunk or asyncio.Future()
        waiting: Any = self._shrunk
        return pulumi.Output.from_input(waiting)

    def start(
        self, credential: pulumi.Output[Credential], first: Outputs, last: Outputs
    ) -> pulumi.Output[None]:
        """Begins the handover. The program does not end before the result is known.

        `first` and `last` have an output for each part of the cluster, known once that part is deployed.
        `last` has the parts that wait for `after_shrinking`.
        """
        self._credential, self._first, self._last = credential, first, last
        # A task of its own, because the SDK skips an `apply` when a pool has failed.
        task: Any = asyncio.ensure_future(self._run())
        task.add_done_callback(lambda _: clean_stop.marks_settled(self._report))
        return pulumi.Output.from_input(task).apply(lambda _: self._finish_mending())

    async def _finish_mending(self) -> None:
        try:
            if self._active:
                await mending.finish(self._changes, self._client, self._log.say)
        except UserError as error:
            raise self._log.failure(error) from None

    async def _known_credential(self) -> Credential:
        if not (credential := await engine.value_of(self._credential)):
            raise UserError("its credentials are not known, so no pool can be drained")
        return credential

    async def _run(self) -> None:
        """Hands over, and cleans up however that ends. Once it returns, the engine deletes the old pools."""
        if not self._active:
            return
        problem = None
        try:
            await self._hand_over()
            await self._wait_for_other_clusters()
        except UserError as error:
            problem, self._succeeded = error, False
        except BaseException as error:
            self._succeeded = False
            await self._clean_up()
            self._fail_shrinking(error)
            raise
        outcome = await self._clean_up()
        if problem:
            # The first error ends the program, so it must wait until every cluster has lifted its cordons.
            for peer in self._peers:
                await peer._cleaned_up.wait()
            others = [
                f"Cluster {peer._key} is done; the next `up` deletes the emptied {', '.join(peer._emptied)}."
                for peer in self._peers
                if peer._emptied
            ]
            failure = self._log.failure("\n".join([str(problem), outcome, *others]))
            self._fail_shrinking(failure)
            raise failure

    def _fail_shrinking(self, error: BaseException) -> None:
        if self._shrunk and not self._shrunk.done():
            self._shrunk.set_exception(error)

    async def _hand_over(self) -> None:
        """Waits for the engine to make the new pools, then takes the old nodes through their stages."""
        stages = self._stages
        beside_roll = [asyncio.ensure_future(self._roll.follow(self._log.say))] if self._roll else []
        try:
            await stages.uncordon_wanted_pools()
            await stages.stop_consolidation()
            # A resource that fails ends the program at once, so no node is cordoned until all of ours exist.
            await self._wait_for(self._peers if stages.may_drain else [self], lambda peer: peer._first)
            await stages.tag_adopted_pools()
            if stages.may_drain:  # The plan has placed the drained pods without them.
                await self._remove_labels(last=False)
            await stages.drain()
            await stages.shrink()
            if self._shrunk:
                self._shrunk.set_result(True)
            await self._wait_for([self], lambda peer: peer._last)
            await self._remove_labels(last=True)
        finally:
            await tasks.cancel(beside_roll)
        before_roll = self._roll.before if self._roll else None
        await stages.finish(before_roll, has_last_look=bool(self._changes.run.request.report_dir))
        if stages.expected:
            self._report.last_look = LastLook(
                expected=dict(stages.expected),
                drain=self._changes.cluster.spec.drain,
                abandoned=sorted(self._removal.abandoned),
            )
            self._log.save(self._report)
        self._succeeded = True
        self._ended.set()

    async def _remove_labels(self, *, last: bool) -> None:
        if not (keys := self._labels.keys):
            return
        checked = self._report.preflight
        credential = await engine.value_of(self._credential)
        if credential and not (checked and checked.unchecked):
            await self._labels.remove(credential)
            if last:
                self._labels.finish()
        elif last:
            self._log.say(Notice(f"nodes keep the label {', '.join(keys)} until an `up` reaches the cluster"))

    async def _wait_for_other_clusters(self) -> None:
        """Keeps the old pools empty until all clusters are done. If one fails, gives up their nodes."""
        stages = self._stages
        others = asyncio.ensure_future(asyncio.gather(*(peer._ended.wait() for peer in self._peers)))
        while stages.has_drained and self._none_failed:
            if not (await asyncio.wait([others], timeout=_DRAIN_AGAIN_SECONDS))[1]:
                break
            await stages.drain_again()
        if not self._none_failed:
            self._emptied = await stages.empty_old_pools()

    @property
    def _none_failed(self) -> bool:
        return all(peer._succeeded for peer in self._peers if peer._ended.is_set())

    async def _wait_for(self, peers: list["Handover"], parts: Callable[["Handover"], Outputs]) -> None:
        waits = {
            what if peer is self else f"{what} of cluster {peer._key}": asyncio.ensure_future(
                engine.value_of(done)
            )
            for peer in peers
            for what, done in parts(peer).items()
        }
        # An autoscaler removes a node that has been empty for ten minutes, and this wait may take longer.
        while self._stages.may_drain and waits:
            if not (await asyncio.wait(waits.values(), timeout=_HOLD_SECONDS))[1]:
                break
            await self._stages.hold_new_nodes()
        if failed := [what for what, wait in waits.items() if not await wait]:
            raise UserError(f"{', '.join(failed)} failed or was skipped, so no pool was deleted")

    async def _clean_up(self) -> str:
        """Undo our marks on nodes, except on those about to be deleted. Returns what to tell on a failure."""
        self._ended.set()
        deleting = all(peer._succeeded for peer in self._peers)
        try:
            await self._stages.release(deleting=self._succeeded)
            if self._report.nodes_marked and not (deleting and self._report.to_drain):
                self._removal.report_marks(False)
        except UserError:
            return "No pool was deleted. The next `up` that reaches the cluster lifts any cordon of ours."
        finally:
            self._cleaned_up.set()
        changes = self._changes
        kept = [*changes.to_delete, *(item.live for item in changes.shrinking if item.live)]
        if not kept:
            return "Run `up` again to resume."
        if failed := ", ".join(self._stages.rolled_back):
            return (
                f"No pool was deleted, and {failed} stays cordoned so that no pod starts there. Revert "
                "the edit and run `up` to remove it, or put the cause right and run `up` to try again."
            )
        cordoned = "no node cordoned by us"
        if removed := sorted(self._removal.removed):
            cordoned += f" but {', '.join(removed)}, which the cloud was asked to delete"
        return f"Kept {', '.join(pool.name for pool in kept)}, with {cordoned}. {_WAYS_OUT}"
