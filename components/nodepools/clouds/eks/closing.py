"""Keeping new nodes and pods out of a pool that is leaving."""

from typing import Any

from nodepools.clouds.eks import shrink
from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery.live import CLOSED, LivePool, is_closed
from nodepools.kube.deadline import Transient
from nodepools.spec import UserError

_MAX_TAINTS = 50


async def cap(sdk: Sdk, pool: LivePool) -> None:
    if pool.kind == "eks" and (await _node_group(sdk, pool)).get("status") != "ACTIVE":
        return
    group = await shrink.find_group(sdk, pool)
    if group is None or group.get("Status"):  # Only a group that is being deleted has a status.
        return
    size = group["DesiredCapacity"]
    maximum = max(size, 1) if pool.kind == "eks" else size
    if maximum < group["MaxSize"]:
        await shrink.send_bounds(sdk, pool, group, min(group["MinSize"], size), maximum)


async def set_closed(sdk: Sdk, pool: LivePool, closed: bool) -> None:
    """Add or remove a managed group's closing taint. A self-managed group has its cap alone."""
    if pool.kind != "eks":
        return
    group = await _node_group(sdk, pool)
    status, taints = group.get("status"), group.get("taints") or []
    if is_closed(taints) == closed:
        return
    taint = {"key": CLOSED.key, "value": CLOSED.value, "effect": CLOSED.eks_effect}
    if closed and status == "ACTIVE" and len(taints) < _MAX_TAINTS:
        await shrink.update_config(sdk, pool, "taints", taints={"addOrUpdateTaints": [taint]})
    elif not closed and status in ("ACTIVE", "DEGRADED"):
        await shrink.update_config(sdk, pool, "taints", taints={"removeTaints": [taint]})


async def _node_group(sdk: Sdk, pool: LivePool) -> dict[str, Any]:
    """Empty if it is gone. While EKS works on it, it takes no edit and may have extra nodes."""
    try:
        found = await sdk.call(
            "eks", "describe_nodegroup", clusterName=pool.raw["clusterName"], nodegroupName=pool.name
        )
    except UserError as error:
        if "ResourceNotFoundException" in str(error):
            return {}
        raise
    if (status := found["nodegroup"]["status"]) in ("CREATING", "UPDATING"):
        raise Transient(f"EKS is still working on the pool {pool.name}, which is {status}")
    return dict(found["nodegroup"])
