"""AWS outside Pulumi's resources: looking at a cluster's groups, and tagging, resizing or closing one."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from nodepools.clouds.eks import identity, live, shrink
from nodepools.clouds.eks.addon_upgrade import AddonUpgrade
from nodepools.clouds.eks.live import SUSPENDED_TAG
from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import CLOSED, LiveCluster, LivePool, is_closed, tag_map
from nodepools.discovery.lookups import Lookups
from nodepools.kube.credential import Token
from nodepools.kube.deadline import Deadline, Transient
from nodepools.spec import Cluster, UserError

ABSENT = ("couldn't find resource", "ResourceNotFoundException", "empty result")
_MAX_TAINTS = 50


class EksClient(CloudClient):
    def __init__(self, cluster: Cluster, lookups: Lookups) -> None:
        self._cluster, self._lookups = cluster, lookups
        self.addon_upgrade: AddonUpgrade | None = None
        self._sdk: Sdk | None = None

    async def get_cluster(self) -> LiveCluster | None:
        name = self._cluster.name
        if not (found := await self._lookups.find("eks/getCluster:getCluster", {"name": name}, ABSENT)):
            return None
        tagged = {"filters": [{"name": "tag-key", "values": [f"kubernetes.io/cluster/{name}"]}]}
        node_groups, scaling_groups = await asyncio.gather(
            self._each(
                "eks/getNodeGroups:getNodeGroups",
                {"clusterName": name},
                "eks/getNodeGroup:getNodeGroup",
                lambda group: {"clusterName": name, "nodeGroupName": group},
            ),
            # Despite its name, getAmiIds lists Auto Scaling groups. EKS's own have the cluster's tag too.
            self._each(
                "autoscaling/getAmiIds:getAmiIds",
                tagged,
                "autoscaling/getGroup:getGroup",
                lambda group: {"name": group},
            ),
        )
        unclaimed = {group["name"]: group for group in scaling_groups}
        pools = [
            live.managed(group, unclaimed.pop(live.scaling_group_name(group), None)) for group in node_groups
        ]
        pools += [
            live.self_managed(group)
            for group in unclaimed.values()
            if "eks:nodegroup-name" not in tag_map(group.get("tags"))
        ]
        by_name = {pool.name: pool for pool in pools}
        region, tags = self._cluster.spec.region, found.get("tags") or {}
        return LiveCluster(
            name, region, found["version"], tags, by_name, found, status=found.get("status") or ""
        )

    async def _each(
        self, lister: str, query: dict[str, Any], getter: str, arguments: Callable[[str], dict[str, str]]
    ) -> list[live.Found]:
        """List names with one look-up, then get them side by side. One that has gone since is left out."""
        names = sorted((await self._lookups.find(lister, query) or {}).get("names") or ())
        found = await asyncio.gather(*(self._lookups.find(getter, arguments(name), ABSENT) for name in names))
        return [item for item in found if item]

    async def sdk(self, attempts: Literal[1] | None = None) -> Sdk:
        """The cluster's one session. With `attempts=1` it repeats no request."""
        if self._sdk is None:
            settings = await self._lookups.settings(*identity.KEYS)
            self._sdk = self._sdk or Sdk(settings, self._cluster.spec.region)
        return self._sdk.without_repeats() if attempts else self._sdk

    async def kubernetes_token(self) -> Token:
        return await (await self.sdk()).kubernetes_token(self._cluster.name)

    async def parameter(self, path: str) -> str | None:
        """The value of one of AWS's public SSM parameters, if there is one."""
        absent = ("couldn't find resource", "ParameterNotFound")
        found = await self._lookups.find("ssm/getParameter:getParameter", {"name": path}, absent)
        return str(found.get("insecureValue") or found["value"]) if found else None

    async def finish(self, live: LiveCluster | None, deadline: Deadline) -> None:
        if self.addon_upgrade:
            await self.addon_upgrade.run(deadline.say)
        pools = live.pools.values() if live else ()
        for pool in (each for each in pools if each.raw.get(SUSPENDED_TAG)):
            try:
                await shrink.resume_rebalancing(await self.sdk(), pool)
            except UserError as error:  # No workload depends on it, and the next run tries again.
                deadline.say(f"{pool.name} still does not rebalance its zones: {error}")

    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        sdk = await self.sdk()
        added = {key: value for key, value in tags.items() if value is not None}
        removed = [key for key in tags if key not in added]
        if pool.kind == "eks":
            if added:
                await sdk.call("eks", "tag_resource", resourceArn=pool.raw["arn"], tags=added)
            if removed:
                await sdk.call("eks", "untag_resource", resourceArn=pool.raw["arn"], tagKeys=removed)
            return
        group = {"ResourceId": pool.name, "ResourceType": "auto-scaling-group"}
        if added:
            entries = [
                {**group, "Key": key, "Value": tag, "PropagateAtLaunch": False} for key, tag in added.items()
            ]
            await sdk.call("autoscaling", "create_or_update_tags", Tags=entries)
        if removed:
            await sdk.call("autoscaling", "delete_tags", Tags=[group | {"Key": key} for key in removed])

    async def remove_nodes(self, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
        # A termination whose answer was lost must not be sent again blindly: it could lower the size twice.
        await shrink.remove_nodes(await self.sdk(attempts=1), pool, nodes)

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        # A request that boto3 repeated would carry a size that may be out of date by then.
        sdk = await self.sdk(attempts=1)
        group = await shrink.describe_group(sdk, pool)
        if group["DesiredCapacity"] > maximum:
            return False
        if pool.kind == "eks":
            maximum = max(maximum, 1)  # EKS takes no maximum of 0.
        if (group["MinSize"], group["MaxSize"]) != (minimum, maximum):
            await shrink.send_bounds(sdk, pool, group, minimum, maximum)
        return True

    async def delete_pool(self, pool: LivePool) -> None:
        sdk = await self.sdk(attempts=1)
        if pool.kind == "eks":
            await sdk.call("eks", "delete_nodegroup", clusterName=self._cluster.name, nodegroupName=pool.name)
        else:
            await sdk.call(
                "autoscaling", "delete_auto_scaling_group", AutoScalingGroupName=pool.name, ForceDelete=True
            )

    async def cap(self, pool: LivePool) -> None:
        sdk = await self.sdk(attempts=1)
        if pool.kind == "eks" and (await _node_group(sdk, pool)).get("status") != "ACTIVE":
            return
        group = await shrink.find_group(sdk, pool)
        if group is None or group.get("Status"):  # Only a group that is being deleted has a status.
            return
        size = group["DesiredCapacity"]
        maximum = max(size, 1) if pool.kind == "eks" else size
        if maximum < group["MaxSize"]:
            await shrink.send_bounds(sdk, pool, group, min(group["MinSize"], size), maximum)

    async def empty(self, pool: LivePool) -> None:
        await shrink.empty(await self.sdk(), pool)

    async def set_closed(self, pool: LivePool, closed: bool) -> None:
        """Add or remove a managed group's closing taint. A self-managed group has its cap alone."""
        if pool.kind != "eks":
            return
        sdk = await self.sdk()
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
