"""What the check cannot see. Not knowing is a blocker, and no workload's consent lifts it."""

from collections.abc import Collection, Iterator

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.handover.pools import NEVER_JOINED
from nodepools.handover.preflight.edits import pool_key
from nodepools.handover.preflight.snapshot import OPTIONAL, Snapshot
from nodepools.kube import objects
from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.spec.resolved import HANDOVER_TAG

_OF_NO_POOL = {"karpenter.sh/nodepool", "eks.amazonaws.com/compute-type", "virtual-kubelet.io/provider"}
"""The keys of labels and taints that show a node to come from something other than a pool."""


def blockers(snapshot: Snapshot, changes: Changes, shrinking: Collection[str]) -> Iterator[WorkloadProblem]:
    """One for the kinds that could not be listed, and one for each pool with nodes that we cannot find.

    `shrinking` has the keys of the pools that give up nodes.
    """
    to_drain = changes.to_delete if changes.cluster.spec.drain.enabled else []
    unlisted = []
    for kind, error in snapshot.unread.items():
        reason = f"has {kind}s that could not be listed, so {OPTIONAL[kind]}: {error}"
        unlisted.append(Problem("unlisted", changes.cluster.key, reason))
    if unlisted:
        yield WorkloadProblem.of_cluster(*unlisted, overridable=not to_drain)
    unseen = [*_without_nodes(to_drain, snapshot, changes), *_short_of_nodes(shrinking, snapshot, changes)]
    yield from sorted(unseen, key=lambda each: each.workload)


def _without_nodes(pools: list[LivePool], snapshot: Snapshot, changes: Changes) -> Iterator[WorkloadProblem]:
    for pool in pools:
        if not pool.nodes or pool.deleting or snapshot.nodes_of(pool) or _is_empty(pool, snapshot, changes):
            continue
        labels = ", ".join(f"{key}={value}" for key, value in pool.node_labels.items())
        reason = (
            f"has {pool.nodes} nodes in the cloud, but Kubernetes has none labelled {labels}, so it cannot "
            "count as drained"
        )
        fix = "if they never joined, delete that pool in the cloud and run `up --refresh`"
        problems = [Problem("nodes-unseen", pool.name, reason, fix)]
        yield WorkloadProblem(workload=f"nodes/{pool.name}", pool=pool_key(changes, pool), problems=problems)


def _short_of_nodes(keys: Collection[str], snapshot: Snapshot, changes: Changes) -> Iterator[WorkloadProblem]:
    for key in keys:
        live = changes.pools[key].live
        if live and (shown := len(snapshot.nodes_of(live))) < live.nodes:
            reason = (
                f"has {live.nodes} nodes in the cloud, but Kubernetes shows {shown}, so the cloud would "
                "choose which go, and might take busy ones"
            )
            fix = "wait for the rest to join, or delete them in the cloud"
            problems = [Problem("nodes-unseen", live.name, reason, fix)]
            yield WorkloadProblem(
                workload=f"nodes/{live.name}", pool=key, problems=problems, overridable=True
            )


def _is_empty(pool: LivePool, snapshot: Snapshot, changes: Changes) -> bool:
    """Whether the pool's nodes never joined, rather than joined without the labels that we know them by."""
    if pool.tags.get(HANDOVER_TAG) == NEVER_JOINED:
        return True
    pools = changes.live.pools.values() if changes.live else ()
    in_a_pool = {objects.name(node) for each in pools for node in snapshot.nodes_of(each)}
    for node in snapshot.all("Node"):
        marks = {*objects.labels(node), *(taint["key"] for taint in node["spec"].get("taints") or ())}
        if objects.name(node) not in in_a_pool and marks.isdisjoint(_OF_NO_POOL):
            return False
    return bool(snapshot.all("Node"))
