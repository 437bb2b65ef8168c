"""The size that a pool's update sends, read at the last moment.

An autoscaler goes on while the update waits, as for the control plane's upgrade. The size from before that
wait would have the cloud delete the nodes that were added since, undrained.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pulumi
from pulumi import Input, Output, ResourceOptions

from nodepools.discovery.changes import PoolChange
from nodepools.discovery.client import CloudClient
from nodepools.discovery.log import ClusterLog
from nodepools.kube.deadline import Deadline
from nodepools.run import engine
from nodepools.spec import UserError

_RETRY_MINUTES = 5


@dataclass(frozen=True)
class LateSizes:
    """For the pools of one cluster. `inputs` and `opts` are those of a pool's resource, less the size."""

    cloud: CloudClient
    log: ClusterLog

    def to_send(
        self,
        change: PoolChange,
        inputs: Mapping[str, Any],
        opts: ResourceOptions,
        size: Callable[[PoolChange], int] = lambda now: now.size.nodes,
    ) -> Input[int]:
        """`size` of the pool and its predecessor as they are once the resource waits for nothing else."""
        follows_the_cloud = change.pool.spec.autoscale and (change.live or change.predecessor)
        if not (follows_the_cloud and engine.current_run().deploys):
            return size(change)

        async def read() -> int:
            live = await self.cloud.get_cluster()
            pools = live.pools if live else {}
            own, old = (pool and pools.get(pool.name, pool) for pool in (change.live, change.predecessor))
            return size(replace(change, live=own, predecessor=old))

        return self.when_ready(change, inputs, opts, read)

    def when_ready(
        self,
        change: PoolChange,
        inputs: Mapping[str, Any],
        opts: ResourceOptions,
        read: Callable[[], Awaitable[int]],
    ) -> Input[int]:
        """What `read` gives just before the resource is sent."""

        async def late() -> int:
            if not await _prerequisites_deployed(inputs, opts):
                return change.size.nodes  # The resource is not sent either.
            try:
                return await Deadline(_RETRY_MINUTES, pulumi.log.debug).retry(read)
            except UserError as error:
                raise self.log.failure(f"pool {change.pool.key} was not sent: {error}") from None

        found: Any = late()
        return Output.from_input(found)


async def _prerequisites_deployed(inputs: Mapping[str, Any], opts: ResourceOptions) -> bool:
    """Wait for all that the SDK waits for before it registers a resource. False if any of it failed."""
    try:
        await Output.from_input(dict(inputs)).future()
        waits: Any = await Output.from_input(opts.depends_on or []).future()
        for resource in filter(None, (opts.parent, *(waits or ()))):
            await resource.urn.future()
    except Exception:  # The resource's own registration reports it.
        return False
    return True
