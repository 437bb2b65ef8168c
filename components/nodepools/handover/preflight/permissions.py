"""The rights in Kubernetes that a run needs beyond those of the check, so that a lack shows in time.

The rights that only some workloads need, for a fence or a restart, are in `Snapshot.denied`.
"""

from nodepools.discovery.changes import Changes
from nodepools.handover.preflight import rights, summary
from nodepools.handover.preflight.edits import removes_nodes, rolled_pools
from nodepools.handover.preflight.rights import Right
from nodepools.kube import cache
from nodepools.kube.client import Kube
from nodepools.problem import Problem
from nodepools.run import report


async def blockers(kube: Kube, changes: Changes, found: report.Preflight) -> list[report.WorkloadProblem]:
    """A blocker if we lack a right that this run needs. Raises UserError if the API server does not say.

    A preview by someone who may only read gets none, because someone else will deploy it.
    """
    if not (denied := await rights.denied(kube, _needed(changes, found))):
        return []
    if changes.run.is_preview and await rights.only_reads(
        kube, [_namespace(each.workload) for each in found.fates]
    ):
        return []
    reason = f"we may not {', '.join(map(str, denied))}, as this edit needs"
    problem = Problem("denied", changes.cluster.key, reason, "log in as someone who may")
    return [report.WorkloadProblem.of_cluster(problem)]


def _needed(changes: Changes, found: report.Preflight) -> list[Right]:
    drains = removes_nodes(changes)
    if not (changes.cluster.spec.drain.enabled and (drains or rolled_pools(changes))):
        return [rights.MARK_NODES] if any(change.removed_labels for change in changes.pools.values()) else []
    needed = [rights.MARK_NODES]
    for path in cache.PATHS.values():
        parts = path.split("/")
        group = parts[2] if path.startswith("/apis/") else ""
        needed += [Right(verb, parts[-1], group) for verb in ("list", "watch")]
    if drains:
        needed += rights.EVICT.within(_namespace(move.workload) for move in found.moves)
    lost = {each.workload for each in found.fates if each.fate == "may be lost"}
    return needed + rights.DELETE_PODS.within(map(_namespace, summary.given_up(lost, found, changes)))


def _namespace(workload: str) -> str:
    return workload.partition("/")[0]
