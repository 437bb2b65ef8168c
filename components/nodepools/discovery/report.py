"""Turns what a run found into the report for the `nodepools` command, and into lines for Pulumi's log."""

from collections.abc import Iterator

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.run.report import ClusterReport, PoolDrift, PoolReport, Preflight
from nodepools.spec.resolved import ADOPTED_TAG, HANDOVER_TAG, POOL_LABEL, RETAIN_TAG

_REPLACING = "add --refresh to give up its `nodes replace`, or run that command again to finish it"


def _drift(changes: Changes, bootstrap: LivePool | None) -> Iterator[PoolDrift]:
    """An autoscaler's count is no drift, nor are the other pools of a cluster that is not ours."""
    cluster = changes.cluster
    if changes.live and (found := [*changes.settings.drift(changes.live), *changes.resource_drift]):
        yield PoolDrift(pool="", cloud_name=cluster.name, kind="changed", differences=list(map(str, found)))
    for key, change in changes.pools.items():
        name = change.pool.cloud_name
        if change.recorded is not None and change.live is None and not change.remade:
            yield PoolDrift(pool=key, cloud_name=name, kind="deleted")
        elif change.drift:
            yield PoolDrift(
                pool=key, cloud_name=name, kind="changed", differences=list(map(str, change.drift))
            )
    for pool in changes.live.pools.values() if changes.live else ():
        if HANDOVER_TAG in pool.tags and pool not in changes.others:
            yield PoolDrift(
                pool=pool.labels.get(POOL_LABEL, pool.name),
                cloud_name=pool.name,
                kind="unfinished",
                differences=[_REPLACING] if ReplaceProgress.of(pool) else [],
            )
    for pool in changes.others:
        if pool is bootstrap:
            if (first := cluster.cloud.bootstrap_pool) and not first.size:
                yield PoolDrift(pool=pool.name, cloud_name=pool.name, kind="leftover")
        elif RETAIN_TAG not in pool.tags and (
            pool.owner == cluster.owner or not (pool.owner or cluster.spec.existing)
        ):
            yield PoolDrift(pool=pool.name, cloud_name=pool.name, kind="added")


def describe(changes: Changes, bootstrap: LivePool | None) -> ClusterReport:
    """Secrets are still in clear here."""
    cluster, live = changes.cluster, changes.live
    keys = {pool.cloud_name: key for key, pool in cluster.pools.items()}

    def described(pool: LivePool) -> PoolReport:
        ours = pool.labels.get(POOL_LABEL) or pool.tags.get(ADOPTED_TAG)
        return PoolReport(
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
        id=live.id if live else None,
        version=live.version if live else None,
        pools=[described(pool) for pool in (live.pools.values() if live else ())],
        predecessors={
            change.pool.cloud_name: change.predecessor.name
            for change in changes.pools.values()
            if change.predecessor
        },
        node_counts={change.pool.cloud_name: change.nodes for change in changes.pools.values()},
        to_drain=[pool.name for pool in changes.to_delete if cluster.spec.drain.enabled],
        retained=[pool.name for pool in changes.retained],
        rolled=[change.pool.cloud_name for change in changes.pools.values() if change.rolls],
        remade=[change.pool.cloud_name for change in changes.pools.values() if change.remade],
        drift=list(_drift(changes, bootstrap)),
        unread=changes.unread,
        gone=changes.is_gone,
        never_deployed=not changes.was_deployed,
    )


def warnings(report: ClusterReport) -> Iterator[str]:
    for item in report.disruptions:
        yield f"{item.pool}: this evicts pods outside their disruption budgets: {item.reason}"
    for found in report.drift:
        if found.kind in ("changed", "deleted"):
            detail = "".join(f"; {difference}" for difference in found.differences)
            what = f"pool {found.pool}" if found.pool else "the cluster"
            undone = "it back" if found.pool else "back what can change in place"
            yield f"{what} was {found.kind} by hand{detail}. A run with --refresh puts {undone}."
    for what in report.unread:
        yield f"some settings were not compared with the cloud. Could not read {what}"
    for name in report.remade:
        yield f"{name} was deleted by a run that stopped, and is made again"
    for name in report.retained:
        yield f"{name} was deployed with `retain`: it leaves this stack, and keeps running"


def outlook(changes: Changes, preflight: Preflight) -> Iterator[str]:
    """What will become of the nodes that leave."""
    drains = changes.cluster.spec.drain.enabled
    how = "drained, then deleted" if drains else "deleted with its pods on it: `drain.enabled` is false"
    yield from (f"pool {pool.name} will be {how}" for pool in changes.to_delete)
    for key, stages in preflight.staged.items():
        yield f"the replacement of pool {key} is {stages}"
    for key, names in preflight.nodes_to_remove.items():
        yield f"pool {key} will shrink by draining and removing {', '.join(names)}"
