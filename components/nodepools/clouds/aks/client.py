"""Azure outside Pulumi's resources: reading the cluster, tagging and shrinking pools, deleting `default`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from nodepools.clouds.aks.definition import resource_group
from nodepools.clouds.aks.inputs import BOOTSTRAP_NAME, BOOTSTRAP_TAG
from nodepools.clouds.aks.live import agent_pools, live_cluster
from nodepools.clouds.aks.operations import PoolOperations
from nodepools.clouds.aks.resource_manager import ResourceManager, SdkCredential
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.lookups import Lookups
from nodepools.kube.deadline import Deadline, Transient, seconds
from nodepools.spec import Cluster, UserError

API_VERSION = "2025-09-01"
"""The version that azure-native uses, so that a pool read and written back gains no field."""
ABSENT = tuple(f'Code="{code}"' for code in ("ResourceNotFound", "ResourceGroupNotFound", "NotFound"))
_RACES = ("Preempted", "Cannot find any valid machines")
"""Errors that mean that another operation, such as the autoscaler's, got there first."""
T = TypeVar("T")


class _Expired(UserError):
    """Azure refused the token."""


class AksClient(CloudClient):
    def __init__(self, cluster: Cluster, lookups: Lookups) -> None:
        self._cluster, self._lookups = cluster, lookups
        self.group, self.arm = resource_group(cluster), ResourceManager(lookups)
        self._one_at_a_time = asyncio.Lock()  # Azure may refuse operations on one cluster that overlap.

    async def get_cluster(self) -> LiveCluster | None:
        args = {"resourceGroupName": self.group, "resourceName": self._cluster.name}
        found = await self._lookups.find("containerservice:getManagedCluster", args, ABSENT)
        return live_cluster(found) if found else None

    def bootstrap_pool(self, live: LiveCluster | None) -> LivePool | None:
        pool = live.pools.get(BOOTSTRAP_NAME) if live and not self._cluster.spec.existing else None
        return pool if pool and BOOTSTRAP_TAG in pool.tags else None

    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        await self.operate(f"tagging pool {pool.name}", pool, lambda operations: operations.tag(tags))

    async def remove_nodes(self, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
        what = f"removing nodes from pool {pool.name}"
        await self.operate(what, pool, lambda operations: operations.delete_machines(nodes))

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        what = f"resizing pool {pool.name}"
        return await self.operate(what, pool, lambda operations: operations.set_bounds(minimum, maximum))

    async def cap(self, pool: LivePool) -> None:
        await self.operate(f"capping pool {pool.name}", pool, PoolOperations.cap)

    async def empty(self, pool: LivePool) -> None:
        await self.operate(f"emptying pool {pool.name}", pool, PoolOperations.empty)

    async def set_closed(self, pool: LivePool, closed: bool) -> None:
        what = f"closing pool {pool.name}" if closed else f"opening pool {pool.name}"
        await self.operate(what, pool, lambda operations: operations.set_closed(closed))

    async def delete_pool(self, pool: LivePool) -> None:
        await self.operate(f"deleting pool {pool.name}", pool, PoolOperations.delete)

    async def finish(self, live: LiveCluster | None, deadline: Deadline) -> None:
        if agent_pools(live) and self.bootstrap_pool(live) is None:
            return
        await deadline.retry(lambda: self._delete_bootstrap_pool(deadline))

    async def _delete_bootstrap_pool(self, deadline: Deadline) -> None:
        live = await self.get_cluster()
        if live is None or (pool := self.bootstrap_pool(live)) is None:
            return
        if pool.deleting:
            raise Transient(f"Azure is still deleting the pool {pool.name}")
        if not any(other is not pool and _healthy_system_pool(other) for other in live.pools.values()):
            raise Transient(f"the pool {pool.name} stays until another System pool is running with a node")
        deadline.say(f"deleting the bootstrap pool {pool.name}")
        await self.delete_pool(pool)
        if self.bootstrap_pool(await self.get_cluster()):
            raise Transient(f"Azure still lists the pool {pool.name}")

    async def operate(self, what: str, pool: LivePool, operation: Callable[[PoolOperations], T]) -> T:
        """Run an operation on a pool to its end. A refused token is renewed once."""
        credential = SdkCredential(self.arm.tokens)
        send = partial(self._send, what, await self.arm.endpoint(), credential, pool, operation)
        async with self._one_at_a_time:
            try:
                return await asyncio.to_thread(send)
            except _Expired:
                await self.arm.tokens.get(refused=credential.last)
                return await asyncio.to_thread(send)

    def _send(
        self,
        what: str,
        endpoint: str,
        credential: SdkCredential,
        pool: LivePool,
        operation: Callable[[PoolOperations], T],
    ) -> T:
        from azure.core.exceptions import AzureError, HttpResponseError
        from azure.mgmt.containerservice import ContainerServiceClient

        subscription = pool.id.split("/")[2]
        try:
            with ContainerServiceClient(
                credential,
                subscription,
                endpoint,
                api_version=API_VERSION,
                retry_total=2,
                polling_interval=5,
            ) as client:
                return operation(PoolOperations(client, self.group, self._cluster.name, pool.name))
        except HttpResponseError as error:
            status, text = error.status_code or 0, f"{what}: {error.message}"
            headers = getattr(error.response, "headers", {})
            # An operation that fails after Azure accepted it has the status 200. The error's code does not
            # tell a busy cluster (409) from a refusal (400): both are OperationNotAllowed.
            if status in (408, 409, 412, 429) or status >= 500 or any(part in text for part in _RACES):
                raise Transient(text, seconds(headers.get("Retry-After"))) from None
            if status == 401:
                raise _Expired(text) from None
            raise UserError(text) from None
        except (AzureError, OSError) as error:
            raise Transient(f"{what}: {error}") from None


def _healthy_system_pool(pool: LivePool) -> bool:
    running = (pool.raw.get("powerState") or {}).get("code") == "Running"
    return pool.role == "system" and pool.status == "Succeeded" and running and pool.nodes > 0
