"""What a run finds out about its clusters before it registers any of their resources.

`status`, `drift`, `outdated` and `plan` show the report that this leaves, and `nodes replace` runs here.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import pulumi

from nodepools.declaration import NOT_DEPLOYED, Declaration, stop_on_errors
from nodepools.discovery import refusals, report
from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.log import ClusterLog
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.secrets import Secrets
from nodepools.discovery.work import Work
from nodepools.handover import mending, roll, verdict
from nodepools.handover.node_replace.step import NodeReplace
from nodepools.handover.rollout.staged_pool import check_findings
from nodepools.karpenter import refusals as karpenter_refusals
from nodepools.karpenter import report as karpenter_report
from nodepools.karpenter.client import KarpenterClient, is_in_use
from nodepools.kube.credential import Credential, TokenSource
from nodepools.problem import Problem
from nodepools.run import engine
from nodepools.run.kind import HOW_TO_OVERRIDE
from nodepools.run.report import Preflight, WorkloadProblem
from nodepools.spec import Finding, UserError
from nodepools.upgrades import outdated, preview
from nodepools.upgrades.releases import Releases


class Inspection(ABC):
    """One cluster's config against its state, its cloud and its workloads. Each cloud has a subclass."""

    RELEASES: ClassVar[type[Releases]]
    changes: Changes
    work: Work

    def __init__(self, declared: Declaration, log: ClusterLog, client: CloudClient, lookups: Lookups) -> None:
        self.cluster, self.client, self.log = declared.cluster, client, log
        self._declared, self._lookups = declared, lookups
        self._state, self._run = declared.state, declared.state.run
        self._node_replace: NodeReplace | None = None
        self._credentials: dict[str, Credential] = {}
        self.roll: roll.Roll | None = None
        self.karpenter: KarpenterClient | None = None
        if is_in_use(self.cluster, self._state):
            self.karpenter = KarpenterClient(client, self.cluster, self._state, self._first_credential)
        self.pools: CloudClient = self.karpenter or client
        """The client for pools of every kind. `client` knows only the cloud's own."""

    @abstractmethod
    async def _read_further(self) -> None:
        """Add to `changes` the live settings that `get_cluster` leaves out, since it is polled."""

    @abstractmethod
    def _refusals(self) -> Iterator[Finding]:
        """Edits that this cloud rules out, given its live cluster."""

    @abstractmethod
    async def _prepare(self) -> None:
        """Look up what the component needs to register the resources."""

    @abstractmethod
    async def _kubeconfig(self) -> str:
        """The credentials for a cluster that is live already, from look-ups alone."""

    def _token_source(self, kubeconfig: str) -> TokenSource | None:
        """How the provider's own identity gets a token for the cluster. None leaves it to the kubeconfig."""
        return None

    def credential(self, kubeconfig: str) -> Credential:
        """How our own client signs in. All that use one kubeconfig share its tokens."""
        if kubeconfig not in self._credentials:
            self._credentials[kubeconfig] = Credential(kubeconfig, self._token_source(kubeconfig))
        return self._credentials[kubeconfig]

    async def _live_credential(self) -> Credential:
        return self.credential(await self._kubeconfig())

    async def _first_credential(self, live: LiveCluster) -> Credential:
        """The same, before `changes` is known. Only a cloud that has Karpenter is asked."""
        raise NotImplementedError

    async def _cloud_blockers(self) -> list[WorkloadProblem]:
        """What only this cloud knows to be in the edit's way."""
        return []

    async def _lacking_rights(self, work: Work) -> list[Problem]:
        """What the identity lacks in the cloud for this work. A reviewer's preview lacks nothing."""
        return []

    async def check(self, to_replace: list[str] | None = None) -> list[Finding]:
        """Read the cloud and, if pods would move, the cluster. Returns what rules the run out."""
        await self._read_changes()
        self.work = Work(
            self.changes,
            self._declared.inputs["spec"],
            replaces_nodes=bool(to_replace),
            has_bootstrap_pool=self.client.bootstrap_pool(self.changes.live) is not None,
        )
        releases = await self._read_releases()
        try:
            refused = [*refusals.against_cloud(self.changes), *self._refusals()]
            if self.karpenter:
                refused += karpenter_refusals.against_cluster(self.changes, self.karpenter)
            if refused:
                return refused
            self._refuse_partial_run()
            await self._prepare()
            if not self._run.is_update:
                return self._log_and_refuse()
            if releases and self._run.is_preview:
                await preview.describe(releases, self.report, self.log.warn)
            if releases and to_replace:
                self._node_replace = NodeReplace(self.changes, self.pools, self.report, self.log)
                await self._node_replace.check(to_replace, await self._live_credential())
            elif releases:
                self.report.preflight = await self._check_edit(releases)
            await self._check_rights()
            return [*self._stages_that_cannot_start(), *self._log_and_refuse()]
        finally:
            self.log.save(self.report)

    async def _read_changes(self) -> None:
        live = await self._read_cloud()
        self.changes = Changes(self.cluster, self._state, live)
        if self.changes.to_delete or self.changes.retained:  # Only then is an export of the state worth it.
            self._state.retained_on_delete = await engine.retained_on_delete()
            self.changes = Changes(self.cluster, self._state, live)
        if self._lookups.skipped and live is None and self.changes.was_deployed:
            self.changes.unread.add("the cluster", "its provider's settings are not known until `up` has run")
        if self.karpenter:
            self.karpenter.compare(self.changes)
        await self._read_further()
        self.report = report.describe(self.changes, self.client.bootstrap_pool(live))
        karpenter_report.complete(self.report, self.changes)

    async def _read_cloud(self) -> LiveCluster | None:
        """The live cluster. An update first waits for what the cloud is at work on, as after a kill."""
        live = await (self.karpenter.get_or_recall() if self.karpenter else self.client.get_cluster())
        if live is None or not (work := mending.work_in_progress(self.cluster, live)):
            return live
        if not self._run.deploys:
            self.log.warn(f"the cloud is still at work on {work}; `up` waits for that to end")
            return live
        # The workloads are checked after such a roll.
        self._state.first_seen.setdefault(self.cluster.owner, live)
        return await mending.wait_for_cloud(self.cluster, self.pools, live, self.log.say)

    async def _read_releases(self) -> Releases | None:
        """Report each live pool's version and image and, for `nodepools outdated`, what is behind."""
        if self.changes.live is None:
            return None
        releases = self.RELEASES(self.client, self.changes)
        for pool in self.report.pools:
            live = releases.live.pools[pool.cloud_name]
            pool.version, pool.image = releases.pool_version(live) or None, releases.image(live) or None
        if self._run.request.check_outdated and self._run.is_preview:
            self.report.outdated = await outdated.OutdatedCheck(releases).run(self._live_credential)
        return releases

    def _refuse_partial_run(self) -> None:
        """A pool could be drained and not deleted, or the reverse, in any run but a whole update."""
        changes = self.changes
        if self._run.is_targeted and (changes.to_delete or changes.retained or changes.shrinking):
            raise UserError("nodes are leaving, which needs the whole cluster; run without --target")
        if changes.to_delete and not self._run.is_update:
            raise UserError(NOT_DEPLOYED)

    async def _check_edit(self, releases: Releases) -> Preflight | None:
        """What the live cluster says of the edit. None if it touches no pod, and nothing is in its way."""
        found = None
        if verdict.needs_cluster(self.changes):
            found = await verdict.check_ahead(self.changes, self._live_credential())
            self.report.disruptions = found.disruptions
        elif verdict.karpenter_evicts(self.changes):
            found = await verdict.check_karpenter(self.changes, self._live_credential())
        further = [*await preview.blockers(releases, self._live_credential), *await self._cloud_blockers()]
        if further:
            found = found or Preflight()
            found.blockers += further
        return found

    async def _check_rights(self) -> None:
        """With --target, nobody can tell which part of the work will be done."""
        if not self.work or self._run.is_targeted or self._run.request.look_only:
            return
        if problems := await self._lacking_rights(self.work):
            self.report.preflight = self.report.preflight or Preflight()
            self.report.preflight.blockers += map(WorkloadProblem.of_cluster, problems)

    def _stages_that_cannot_start(self) -> Iterator[Finding]:
        for finding in check_findings(self.changes, self.report.preflight):
            if finding.severity == "error":
                yield finding
            else:
                self.log.warn(str(finding))

    def _log_and_refuse(self) -> list[Finding]:
        """Log what was found, and return the blockers, unless the command shows them from the report."""
        for problem in self.report.warnings():
            self.log.warn(problem.sentence)
        if self._run.command_shows_plan:
            return []
        checked = self.report.preflight or Preflight()
        for message in (*preview.outlook(self.report), *report.outlook(self.changes, checked)):
            self.log.say(message)
        for warning in checked.warnings:
            self.log.warn(str(warning))
        refused = []
        for blocker in checked.blockers_in_force(allow_disruption=self._run.request.allow_disruption):
            message = f"{blocker}. {HOW_TO_OVERRIDE}" if blocker.overridable else f"{blocker}."
            refused.append(refusals.refuse(self.cluster, "", message))
        return refused

    async def replace_nodes(self) -> list[Finding]:
        """Carry out a `nodes replace`, and then read the cloud again, to build on what it has now."""
        if self._node_replace is None or self._run.is_preview:
            return []
        result = await self._node_replace.run()
        refused = await self.check()
        self.report.replacement = result
        self.log.save(self.report)
        return refused

    async def prepare_roll(self) -> list[Finding]:
        """Record the workloads' health, before the cloud is asked to renew their nodes."""
        checked = self.report.preflight
        if checked and not checked.unchecked and self._run.deploys and roll.is_followed(self.changes):
            abandoned = checked.abandoned_workloads(allow_disruption=self._run.request.allow_disruption)
            self.roll = await roll.begin(self.changes, await self._live_credential(), abandoned)
        return []


def inspect_all(clusters: Sequence[Inspection]) -> None:
    """Look at all clusters side by side, and end the run unless all of them can be built."""
    to_replace = engine.current_run().request.replace_nodes
    stop_on_errors(_side_by_side(clusters, lambda one: one.check(to_replace.get(one.cluster.key))), Secrets())
    if errors := _side_by_side(clusters, Inspection.replace_nodes):
        raise pulumi.RunError("\n  - ".join(["the run stopped part-way:", *map(str, errors)]))
    stop_on_errors(_side_by_side(clusters, Inspection.prepare_roll), Secrets())


def _side_by_side(
    clusters: Sequence[Inspection], step: Callable[[Inspection], Awaitable[list[Finding]]]
) -> list[Finding]:
    """The errors that one step finds in all of the clusters, with no secret in them."""

    async def take(one: Inspection) -> list[Finding]:
        try:
            found = await step(one)
        except UserError as error:
            found = [refusals.refuse(one.cluster, "", str(error))]
        return [replace(item, message=one.log.secrets.redact(item.message)) for item in found]

    async def take_all() -> list[list[Finding]]:
        return await asyncio.gather(*map(take, clusters))

    return [item for found in engine.run_sync(take_all()) for item in found if item.severity == "error"]
