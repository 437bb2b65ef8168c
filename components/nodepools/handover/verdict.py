"""The check before anything is made. Its blockers are the verdict on an edit, by every way in."""

from collections.abc import Awaitable

from nodepools.discovery.changes import Changes
from nodepools.handover import preflight
from nodepools.handover.drain import record
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.preflight import permissions
from nodepools.handover.preflight.edits import removes_nodes
from nodepools.handover.rollout import ahead
from nodepools.kube.client import Kube
from nodepools.kube.workloads import Workloads
from nodepools.problem import Problem
from nodepools.run.kind import Run
from nodepools.run.report import UNCHECKED, Preflight, WorkloadProblem
from nodepools.spec import UserError
from nodepools.spec.resolved import HANDOVER_TAG

_CHECK_SECONDS = 5


def needs_cluster(changes: Changes) -> bool:
    """Whether the run has to reach the API server: its edit touches pods, or an earlier run left marks."""
    return preflight.needed(changes) or _is_unfinished(changes)


async def check_ahead(changes: Changes, kubeconfig: Awaitable[str]) -> Preflight:
    """What the live cluster says of the edit. If it does not answer in seconds, that is a blocker too."""
    try:
        with await Kube.quick(await kubeconfig, _CHECK_SECONDS) as kube:
            found = await preflight.check(kube, changes)
            if found.unchecked:
                raise UserError(found.unchecked)
            found = await ahead.annotate(found, changes, kube)
            found.blockers += await permissions.blockers(kube, changes, found)
            if _is_unfinished(changes):
                found.warnings += await _not_recovered(kube, changes)
            return found
    except UserError as error:
        found = await ahead.annotate(Preflight(unchecked=str(error)), changes, None)
        found.blockers = [_unchecked(changes, str(error))]
        return found


def abandoned(found: Preflight | None, run: Run) -> set[str]:
    """The names of the workloads that this run's `--allow-disruption` gives up."""
    return found.abandoned_workloads(allow_disruption=run.request.allow_disruption) if found else set()


def _is_unfinished(changes: Changes) -> bool:
    ours = [*changes.to_delete, *(change.live for change in changes.pools.values() if change.live)]
    return any(HANDOVER_TAG in pool.tags for pool in ours)


def _unchecked(changes: Changes, reason: str) -> WorkloadProblem:
    """No drain can begin without the API server. One that has begun may need this very edit to reach it."""
    drains = changes.cluster.spec.drain.enabled and removes_nodes(changes)
    reason = f"its pods cannot be checked: {reason}. If this edit opens the way to it, deploy that part first"
    problem = Problem(UNCHECKED, changes.cluster.key, reason)
    return WorkloadProblem.of_cluster(problem, overridable=not drains or _is_unfinished(changes))


async def _not_recovered(kube: Kube, changes: Changes) -> list[WorkloadProblem]:
    """The workloads that an earlier run left short. They block nothing, since this edit may mend them."""
    cluster = changes.cluster
    recovery = Recovery(kube, cluster.spec.drain)
    recovery.expect(record.read_with_copies(await kube.list("nodes"), cluster.owner))
    if not recovery.owed:
        return []
    workloads = await Workloads.read(kube)
    found = []
    for workload, before in recovery.tracked(workloads):
        if recovery.monitor.missing(workload, before):
            cause = recovery.monitor.cause(workload).text
            reason = f"has not recovered from an earlier run, so `up` exits 1 unless it does: {cause}"
            problem = Problem("not-recovered", workload.name, reason)
            found.append(WorkloadProblem(workload=workload.name, problems=[problem]))
    return found
