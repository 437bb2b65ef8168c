"""The program's part in mending what a run that stopped has left in the cloud."""

from collections.abc import Callable
from functools import partial

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.kube.deadline import Deadline
from nodepools.spec import Cluster, UserError
from nodepools.spec.resolved import HANDOVER_TAG

_MINUTES = 60
_MINUTES_A_NODE = 35
"""In a roll AKS gives a node 30 minutes to drain, which is longer than EKS does."""


def work_in_progress(cluster: Cluster, live: LiveCluster | None) -> str:
    """What the cloud is at work on, such as `pool app (Upgrading)`. Empty if nothing is in a run's way."""
    if live is None:
        return ""
    whole = [f"the cluster ({live.status})"] if live.busy else []
    return ", ".join([*whole, *(f"pool {pool.name} ({pool.status})" for pool in _busy_pools(cluster, live))])


def _busy_pools(cluster: Cluster, live: LiveCluster) -> list[LivePool]:
    wanted = {pool.cloud_name for pool in cluster.pools.values()}
    return [
        pool
        for pool in live.pools.values()
        if pool.busy and (pool.name in wanted or pool.owner == cluster.owner or not cluster.spec.existing)
    ]


async def wait_for_cloud(
    cluster: Cluster, cloud: CloudClient, first: LiveCluster, say: Callable[[str], None]
) -> LiveCluster | None:
    """The cluster, once the cloud has finished what it was doing when it was `first` read."""
    nodes = sum(pool.nodes for pool in _busy_pools(cluster, first))
    deadline, said = Deadline(_MINUTES + _MINUTES_A_NODE * nodes, say), ""
    live: LiveCluster | None = first
    while work := work_in_progress(cluster, live):
        if deadline.over:
            raise UserError(
                f"the cloud is still at work on {work} after {deadline.minutes:g} minutes, and nothing was "
                "changed; see why in its console, then run `up` again"
            )
        if work != said:
            say(f"waiting for the cloud to finish its work on {work}")
            said = work
        await deadline.pause(1)
        live = await deadline.retry(cloud.get_cluster, minutes=5)
    return live


async def finish(changes: Changes, cloud: CloudClient, say: Callable[[str], None]) -> None:
    """After the handover: delete the drained pools that the engine does not know, and untag remade ones."""
    deadline = Deadline(changes.cluster.spec.drain.timeout_minutes, say)
    for pool in changes.unrecorded:
        say(f"deleting {pool.name}, which a killed run left out of state")
        await deadline.retry(partial(_delete, cloud, pool.name))
        gone = Deadline(_MINUTES, say)
        while left := await deadline.retry(partial(_find, cloud, pool.name)):
            if gone.over or (left.failed and left.status != pool.status):
                raise UserError(f"the cloud still has {pool.name}, which is {left.status}; run `up` again")
            await gone.pause(1)
    for name in (change.pool.cloud_name for change in changes.pools.values() if change.remade):
        if made := await deadline.retry(partial(_find, cloud, name)):
            await deadline.retry(partial(cloud.tag, made, {HANDOVER_TAG: None}))


async def _find(cloud: CloudClient, name: str) -> LivePool | None:
    live = await cloud.get_cluster()
    return live.pools.get(name) if live else None


async def _delete(cloud: CloudClient, name: str) -> None:
    """It looks first, since a request whose answer was lost may have been carried out."""
    if (pool := await _find(cloud, name)) and not pool.deleting:
        await cloud.delete_pool(pool)
