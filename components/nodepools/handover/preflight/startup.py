"""Whether anything will lift the start-up taints that config gives a pool's new nodes."""

from collections.abc import Collection, Iterator

from nodepools.discovery.changes import Changes
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.spec import Pool, Taint


def kept_by_cloud(pool: Pool, snapshot: Snapshot, changes: Changes) -> list[Taint]:
    """The pool's start-up taints that the cloud lets no agent lift, unless a node shows that one has."""
    if pool.is_karpenter or not pool.cloud.enforces_pool_taints:
        return []
    return [
        taint
        for taint in pool.startup_taints
        if all(_has(node, taint) for node in _nodes_given(taint, snapshot, changes))
    ]


def blockers(awaited: Collection[Pool], snapshot: Snapshot, changes: Changes) -> Iterator[WorkloadProblem]:
    """For the pools whose nodes the run would wait for in vain."""
    for pool in awaited:
        for taint in kept_by_cloud(pool, snapshot, changes):
            reason = f"would never be ready: {pool.cloud.title} lets no agent lift a pool's taint {taint.key}"
            yield _problem(pool, reason, "remove it from the pool's `taints`")


def warnings(awaited: Collection[Pool], snapshot: Snapshot, changes: Changes) -> Iterator[WorkloadProblem]:
    """For the pools whose taints have stayed on nodes so far.

    That is no blocker: this edit may bring the agent, or it may look for its taint only on a new node.
    """
    for pool in awaited:
        own = snapshot.nodes_of(changes.pools[pool.key].live)
        keys = {key for node in own for key in _stuck_keys(node, snapshot)}
        for taint in pool.startup_taints:
            nodes = _nodes_given(taint, snapshot, changes)
            if nodes and all(taint.key in _stuck_keys(node, snapshot) for node in nodes):
                keys.add(taint.key)
        if keys := keys - {taint.key for taint in kept_by_cloud(pool, snapshot, changes)}:
            reason = (
                f"may never be ready: nothing has lifted the start-up taint {', '.join(sorted(keys))} so far"
            )
            yield _problem(pool, reason, "see to the agent that does, or the run stops before any drain")


def _stuck_keys(node: Object, snapshot: Snapshot) -> set[str]:
    if not objects.ready(node) or snapshot.is_starting(node):
        return set()
    return {taint["key"] for taint in objects.startup_taints(node)}


def _nodes_given(taint: Taint, snapshot: Snapshot, changes: Changes) -> list[Object]:
    """The nodes of the live pools that have this taint."""
    pools = changes.live.pools.values() if changes.live else ()
    return [node for pool in pools if taint in pool.taints for node in snapshot.nodes_of(pool)]


def _has(node: Object, taint: Taint) -> bool:
    return any(each["key"] == taint.key for each in objects.startup_taints(node))


def _problem(pool: Pool, reason: str, fix: str) -> WorkloadProblem:
    problems = [Problem("startup-taint", pool.cloud_name, reason, fix)]
    return WorkloadProblem(workload=f"nodes/{pool.cloud_name}", pool=pool.key, problems=problems)
