"""Operations on one agent pool through Azure's SDK. Each blocks until Azure has finished it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nodepools.discovery.client import retagged
from nodepools.discovery.live import CLOSED, is_closed
from nodepools.kube.deadline import Transient
from nodepools.spec.grants import at

if TYPE_CHECKING:
    from azure.core.polling import LROPoller
    from azure.mgmt.containerservice import ContainerServiceClient

OPERATION_SECONDS = 3600
_IDLE = ("Succeeded", "Failed", "Canceled")


class PoolOperations:
    """Errors are the SDK's own, or `Transient`."""

    def __init__(self, client: "ContainerServiceClient", group: str, cluster: str, pool: str) -> None:
        self._client, self._where = client, (group, cluster, pool)

    def tag(self, tags: dict[str, str | None]) -> None:
        body = self._get()
        live = body["properties"].get("tags") or {}
        if (wanted := retagged(live, tags)) != live:
            self._put(body, tags=wanted)

    def upgrades(self) -> Any:
        profile: Any = self._client.agent_pools.get_upgrade_profile(*self._where)
        return profile["properties"]

    def cluster_upgrades(self) -> Any:
        profile: Any = self._client.managed_clusters.get_upgrade_profile(*self._where[:2])
        return profile["properties"]

    def delete(self) -> None:
        _wait(self._client.agent_pools.begin_delete(*self._where))

    def delete_machines(self, nodes: Sequence[Mapping[str, Any]]) -> None:
        """Delete the machines of those Kubernetes nodes that the pool still has."""
        body = self._idle(self._get())
        pool = body["properties"]
        if not (names := self._machine_names(nodes)):
            return
        # The autoscaler would replace each machine that takes the pool below its minimum.
        left = max(pool["count"] - len(names), 0)
        if pool.get("enableAutoScaling") and left < pool["minCount"]:
            self._put(body, minCount=left)
        _wait(self._client.agent_pools.begin_delete_machines(*self._where, {"machineNames": names}))
        if listed := self._machine_names(nodes):
            raise Transient(f"Azure still lists {', '.join(listed)}")

    def set_bounds(self, minimum: int, maximum: int) -> bool:
        """As `CloudClient.set_bounds`. An autoscaled pool takes no count: its autoscaler grows it."""
        body = self._idle(self._get())
        pool = body["properties"]
        if pool["count"] > maximum:
            return False
        scales = pool.get("enableAutoScaling")
        sizes = (
            {"minCount": minimum, "maxCount": maximum} if scales else {"count": max(pool["count"], minimum)}
        )
        # After an update that failed, the pool shows the numbers that it was asked for.
        if pool["provisioningState"] != "Succeeded" or any(pool.get(key) != sizes[key] for key in sizes):
            self._put(body, **sizes)
        return True

    def cap(self) -> None:
        body = self._get_editable()
        if body is None or not (pool := body["properties"]).get("enableAutoScaling"):
            return
        maximum = max(pool["count"], 1)
        if pool["provisioningState"] == "Succeeded" and maximum < pool["maxCount"]:
            self._put(body, minCount=min(pool["minCount"], maximum), maxCount=maximum)

    def empty(self) -> None:
        """An autoscaled pool takes no count, so its machines go by name."""
        body = self._idle(self._get())
        if not body["properties"].get("enableAutoScaling"):
            self._put(body, count=0)
            return
        self._put(body, minCount=0)
        machines: Any = self._client.machines.list(*self._where)
        if names := [machine["name"] for machine in machines]:
            _wait(self._client.agent_pools.begin_delete_machines(*self._where, {"machineNames": names}))

    def set_closed(self, closed: bool) -> None:
        body = self._get_editable()
        if body is None or is_closed(taints := body["properties"].get("nodeTaints") or []) == closed:
            return
        pool = body["properties"]
        if not closed:
            self._put(body, nodeTaints=[taint for taint in taints if not is_closed([taint])])
        # A System pool takes no further taint, and updating a failed pool resumes what failed.
        elif pool["provisioningState"] == "Succeeded" and pool.get("mode") != "System":
            self._put(body, nodeTaints=[*taints, str(CLOSED)])

    def _machine_names(self, nodes: Sequence[Mapping[str, Any]]) -> list[str]:
        """Azure's own names for these nodes' machines.

        A node is named after its host name in lower case, and on Windows that is not the name of its scale
        set instance. So the provider id is compared too.
        """
        names = {node["metadata"]["name"].lower() for node in nodes}
        ids = {node.get("spec", {}).get("providerID", "").lower() for node in nodes}
        machines: Any = self._client.machines.list(*self._where)
        return [
            machine["name"]
            for machine in machines
            if machine["name"].lower() in names
            or f"azure://{machine.get('properties', {}).get('resourceId')}".lower() in ids
        ]

    def _get(self) -> Any:
        return self._client.agent_pools.get(*self._where)

    def _get_editable(self) -> Any:
        """None if the pool is gone, going or stopped, so that no node can join it."""
        from azure.core.exceptions import ResourceNotFoundError

        try:
            body = self._get()
        except ResourceNotFoundError:
            return None
        pool = body["properties"]
        if pool.get("provisioningState") == "Deleting" or at(pool, "powerState.code") == "Stopped":
            return None
        return self._idle(body)

    def _idle(self, body: Any) -> Any:
        """While Azure works on a pool, perhaps for a killed run, its count and machines may differ."""
        if (state := body["properties"].get("provisioningState")) not in _IDLE:
            raise Transient(f"Azure is still working on the pool {self._where[-1]}, which is {state}")
        return body

    def _put(self, body: Any, **edits: Any) -> None:
        """Write back a pool that was just read, unless it has changed since."""
        pool = body["properties"]
        pool.update(edits)
        if pool.get("enableAutoScaling"):
            pool.pop("count", None)
        # The SDK's `etag` argument adds quotes, and AKS documents the bare value.
        headers = {"If-Match": pool["eTag"]} if pool.get("eTag") else {}
        _wait(self._client.agent_pools.begin_create_or_update(*self._where, body, headers=headers))


def _wait(poller: "LROPoller[Any]") -> None:
    poller.wait(OPERATION_SECONDS)
    if not poller.done():
        raise Transient(f"Azure has not finished an operation on a pool in {OPERATION_SECONDS // 60} minutes")
