"""The check before anything is made. Its blockers are the verdict on an edit, by every way in."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace

from nodepools.discovery.changes import Changes
from nodepools.handover.drain import record
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.preflight import consolidation
from nodepools.handover.preflight.edits import drains_nodes, is_unfinished, restricts_pods, rolled_pools
from nodepools.handover.preflight.evaluation import evaluate, still_starting
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import summary
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.preflight.trials import WriteTrials
from nodepools.handover.rollout import staged_pool
from nodepools.kube.client import Kube
from nodepools.kube.credential import Credential
from nodepools.kube.refusals import Refused
from nodepools.kube.workloads import WorkloadIndex
from nodepools.problem import Problem
from nodepools.run.report import Preflight, WorkloadProblem
from nodepools.spec import UserError

_CHECK_SECONDS = 5
_LOOK_SECONDS = 2


def needs_cluster(changes: Changes) -> bool:
    """Whether the run has to reach the API server: its edit touches pods, or an earlier run left marks."""
    if drains_nodes(changes) or rolled_pools(changes) or changes.serverless_removed:
        return True
    return any(map(restricts_pods, changes.pools.values())) or is_unfinished(changes)


def karpenter_evicts(changes: Changes) -> bool:
    """Whether a plan with no other cause to reach the API server does so for `check_karpenter`."""
    evicts = any(change.pool.spec.karpenter.evicts_pods for change in changes.pools.values())
    return evicts and not changes.run.request.look_only


async def check_karpenter(changes: Changes, credential: Awaitable[Credential]) -> Preflight:
    """The workloads that consolidation or expiry bears on. The run moves no pod, so nothing blocks it."""
    try:
        with await Kube.quick(await credential, _CHECK_SECONDS) as kube:
            plan = NodePlan(await Snapshot.read(kube), changes, ())
    except UserError as error:
        reason = f"the pods that Karpenter may evict cannot be checked: {error}"
        return Preflight(
            warnings=[WorkloadProblem.of_cluster(Problem("unread", changes.cluster.key, reason))]
        )
    return summary(consolidation.risks(plan, ()), plan)


async def check_ahead(changes: Changes, credential: Awaitable[Credential]) -> Preflight:
    """What the live cluster says of the edit. If it does not answer in seconds, that is a blocker too."""
    try:
        with await Kube.quick(await credential, _CHECK_SECONDS) as kube:
            trials = WriteTrials(kube, changes)
            found = await check(kube, changes, trials)
            await staged_pool.annotate(found, changes, kube)
            await trials.report(found)
            if is_unfinished(changes):
                found.warnings += await _not_recovered(kube, changes)
            return found
    except UserError as error:
        found = Preflight(unchecked=str(error))
        await staged_pool.annotate(found, changes, None)
        found.blockers = [_unchecked(changes, error)]
        return found


async def check(kube: Kube, changes: Changes, trials: WriteTrials | None = None) -> Preflight:
    """Read the cluster and judge the edit. Raises UserError if it cannot be read.

    Where the verdict hangs on pods or nodes that are starting, it waits until they are ready or stuck.
    """
    snapshot = await (trials or WriteTrials(kube, changes)).try_moves(await Snapshot.read(kube))
    found, awaited = evaluate(snapshot, changes), still_starting(snapshot, changes)
    while awaited and _hangs_on_what_starts(found, snapshot, changes):
        await asyncio.sleep(_LOOK_SECONDS)
        snapshot = replace(await Snapshot.read(kube), refused=snapshot.refused)
        found, awaited = evaluate(snapshot, changes), awaited & still_starting(snapshot, changes)
    return found


def _hangs_on_what_starts(found: Preflight, snapshot: Snapshot, changes: Changes) -> bool:
    """Whether the edit passes, but would not, or would take other nodes, if those never got ready."""
    allowed = changes.run.request.allow_disruption
    if found.blockers_in_force(allow_disruption=allowed):
        return False
    worst = evaluate(snapshot, changes, at_worst=True)
    return len(worst.blockers) > len(found.blockers) or worst.nodes_to_remove != found.nodes_to_remove


def _unchecked(changes: Changes, error: UserError) -> WorkloadProblem:
    """No drain can begin without the API server. One that has begun may need this very edit to reach it."""
    reason = f"its pods cannot be checked: {error}. If this edit opens the way to it, deploy that part first"
    problem = Problem(error.CODE if isinstance(error, Refused) else "unchecked", changes.cluster.key, reason)
    return WorkloadProblem.of_cluster(
        problem, overridable=not drains_nodes(changes) or is_unfinished(changes)
    )


async def _not_recovered(kube: Kube, changes: Changes) -> list[WorkloadProblem]:
    """The workloads that an earlier run left short. They block nothing, since this edit may mend them."""
    cluster = changes.cluster
    recovery = Recovery(kube, cluster.spec.drain)
    recovery.expect(record.read_with_copies(await kube.list("nodes"), cluster.owner))
    if not recovery.owed:
        return []
    workloads = await WorkloadIndex.read(kube)
    found = []
    for workload, before in recovery.tracked(workloads):
        if recovery.monitor.missing(workload, before):
            cause = recovery.monitor.cause(workload).text
            reason = f"has not recovered from an earlier run, so `up` exits 1 unless it does: {cause}"
            problem = Problem("not-recovered", workload.name, reason)
            found.append(WorkloadProblem(workload=workload.name, problems=[problem]))
    return found
