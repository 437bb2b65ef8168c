"""Turns what a run found into the report for the `nodepools` command, and into lines for Pulumi's log."""

from collections.abc import Iterator
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.run.report import ClusterReport, Drift, PoolStatus, PoolWaves, Preflight, ways
from nodepools.spec.resolved import ADOPTED_TAG, HANDOVER_TAG, POOL_LABEL, RETAIN_TAG

_REPLACING = "add --refresh to give up its `nodes replace`, or run that command again to finish it"


def _drift(changes: Changes, bootstrap: LivePool | None) -> Iterator[Drift]:
    """What was done by hand. An autoscaler's count is not, nor the other pools of an existing cluster."""
    cluster, live = changes.cluster, changes.live
    drift = partial(Drift, cluster=cluster.key)
    if live and (found := [*changes.settings.drift(live), *changes.resource_drift]):
        yield drift(pool="", cloud_name=cluster.name, kind="changed", differences=list(map(str, found)))
    for key, change in changes.pools.items():
        name = change.pool.cloud_name
        if change.recorded is not None and change.live is None and not change.remade:
            yield drift(pool=key, cloud_name=name, kind="deleted")
        elif change.drift:
            yield drift(pool=key, cloud_name=name, kind="changed", differences=list(map(str, change.drift)))
    if live is None:
        return
    for pool in live.pools.values():
        if HANDOVER_TAG in pool.tags and pool not in changes.others:
            yield drift(
                pool=pool.labels.get(POOL_LABEL, pool.name),
                cloud_name=pool.name,
                kind="unfinished",
                differences=[_REPLACING] if ReplaceProgress.of(pool) else [],
            )
    for pool in changes.others:
        if pool is bootstrap:
            if (first := cluster.cloud.bootstrap_pool) and not first.size:
                yield drift(pool=pool.name, cloud_name=pool.name, kind="leftover")
        elif RETAIN_TAG not in pool.tags and (
            pool.owner == cluster.owner or not (pool.owner or cluster.spec.existing)
        ):
            yield drift(pool=pool.name, cloud_name=pool.name, kind="added")


def describe(changes: Changes, bootstrap: LivePool | None) -> ClusterReport:
    """The report of what config, state and the cloud say of a cluster. Its secrets are still in clear."""
    cluster, live = changes.cluster, changes.live
    keys = {pool.cloud_name: key for key, pool in cluster.pools.items()}

    def described(pool: LivePool) -> PoolStatus:
        ours = pool.labels.get(POOL_LABEL) or pool.tags.get(ADOPTED_TAG)
        return PoolStatus(
            name=keys.get(pool.name) or (ours if pool.owner == cluster.owner and ours else pool.name),
            cloud_name=pool.name,
            id=pool.id,
            in_config=pool.name in keys,
            role=pool.role,
            nodes=pool.nodes,
            status=pool.status,
            settings=pool.settings,
            zones=pool.raw.get("availabilityZones") or [],
        )

    return ClusterReport(
        key=cluster.key,
        cloud=cluster.spec.cloud,
        name=cluster.name,
        owner=cluster.owner,
        region=cluster.spec.region,
        id=live.id if live else None,
        version=live.version if live else None,
        pools=[described(pool) for pool in live.pools.values()] if live else [],
        predecessors={
            change.pool.cloud_name: change.predecessor.name
            for change in changes.pools.values()
            if change.predecessor
        },
        node_counts={change.pool.cloud_name: change.nodes for change in changes.pools.values()},
        waves={
            waves.pool: PoolWaves(
                words=str(waves), first_nodes=waves.room(waves.old_nodes), removed_nodes=waves.removed_nodes
            )
            for change in changes.pools.values()
            if (waves := change.waves)
        },
        to_drain=[pool.name for pool in changes.to_delete if cluster.spec.drain.enabled],
        retained=[pool.name for pool in changes.retained],
        rolled=[change.pool.cloud_name for change in changes.pools.values() if change.rolls],
        remade=[change.pool.cloud_name for change in changes.pools.values() if change.remade],
        drift=list(_drift(changes, bootstrap)),
        unread=changes.unread,
        gone=changes.is_gone,
        never_deployed=not changes.was_deployed,
    )


def outlook(changes: Changes, preflight: Preflight) -> Iterator[str]:
    """What will become of the nodes that leave."""
    drains = changes.cluster.spec.drain.enabled
    how = "drained, then deleted" if drains else "deleted with its pods on it: `drain.enabled` is false"
    yield from (f"pool {pool.name} will be {how}" for pool in changes.to_delete)
    for key, change in changes.pools.items():
        if change.waves:
            peak = f"; the cluster peaks at {preflight.peak_nodes} nodes" if preflight.peak_nodes else ""
            yield f"pool {key} gets its nodes {change.waves}{peak}"
    yield from ways(preflight.moves)
    for key, stages in preflight.staged.items():
        yield f"the replacement of pool {key} is {stages}"
    for key, names in preflight.nodes_to_remove.items():
        yield f"pool {key} will shrink by draining and removing {', '.join(names)}"
