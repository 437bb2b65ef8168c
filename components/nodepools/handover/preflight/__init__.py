"""Checks, before anything changes, that every pod which an edit touches is accounted for.

A blocker is whatever would stop the run or cost a workload its pods. A warning lets the run finish.
"""

import asyncio

from nodepools.discovery.changes import Changes
from nodepools.handover.preflight.edits import removes_nodes, restricts_pods, rolled_pools
from nodepools.handover.preflight.evaluation import evaluate, evaluate_removal, starting_pods
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube.client import Kube
from nodepools.run import report
from nodepools.spec import UserError

__all__ = ["Snapshot", "check", "evaluate", "evaluate_removal", "needed"]
_LOOK_SECONDS = 2


def needed(changes: Changes) -> bool:
    """Whether the edit takes nodes away, renews them, or changes where pods may run."""
    pools = changes.pools.values()
    if removes_nodes(changes) and changes.cluster.spec.drain.enabled:
        return True
    return bool(rolled_pools(changes) or changes.serverless_removed) or any(map(restricts_pods, pools))


async def check(kube: Kube, changes: Changes) -> report.Preflight:
    """Read the cluster and judge the edit. If it cannot be read, the result has only `unchecked`.

    Where the verdict hangs on pods that are starting, it waits until they are ready or count as stuck.
    """
    try:
        snapshot = await Snapshot.read(kube)
        found, awaited = evaluate(snapshot, changes), starting_pods(snapshot, changes)
        while awaited and _hangs_on_starting_pods(found, snapshot, changes):
            await asyncio.sleep(_LOOK_SECONDS)
            snapshot = await Snapshot.read(kube)
            found, awaited = evaluate(snapshot, changes), awaited & starting_pods(snapshot, changes)
    except UserError as error:
        return report.Preflight(unchecked=str(error))
    return found


def _hangs_on_starting_pods(found: report.Preflight, snapshot: Snapshot, changes: Changes) -> bool:
    """Whether the edit passes, but would not, or would take other nodes, if those pods never got ready."""
    allowed = changes.run.request.allow_disruption
    if found.blockers_in_force(allow_disruption=allowed):
        return False
    worst = evaluate(snapshot, changes, at_worst=True)
    return len(worst.blockers) > len(found.blockers) or worst.nodes_to_remove != found.nodes_to_remove
