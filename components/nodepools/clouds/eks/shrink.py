"""Resizing a pool, and removing chosen nodes. EKS has no call for the latter, so it uses Auto Scaling's."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nodepools.clouds.eks import rebalancing
from nodepools.clouds.eks.live import scaling_group_name
from nodepools.clouds.eks.rebalancing import Group
from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery.live import LivePool
from nodepools.kube import objects
from nodepools.kube.deadline import Transient
from nodepools.spec import UserError

_NOT_COUNTED = ("Terminat", "Detach", "Standby", "EnteringStandby", "Warmed")
"""The lifecycle states of instances that no longer count toward their group's desired capacity."""
_DRAIN_HOOK = "Terminate-LC-Hook"
"""The lifecycle hook in which EKS holds a managed group's instance, to drain its node."""
_UPDATE_POLLS, _POLL_SECONDS = 150, 2


async def remove_nodes(sdk: Sdk, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
    """End these nodes' instances. It starts from what the group holds now, so it can be repeated."""
    await _terminate_all(sdk, pool, set(map(_instance_id, nodes)))
    dead = {_instance_id(node) for node in nodes if not objects.ready(dict(node))}
    if dead and pool.kind == "eks":
        await _skip_second_drain(sdk, pool, dead)


async def empty(sdk: Sdk, pool: LivePool) -> None:
    group = await describe_group(sdk, pool) | {"DesiredCapacity": 0}
    await send_bounds(sdk, pool, group, 0, 1 if pool.kind == "eks" else 0)  # EKS takes no maximum of 0.


async def resume_rebalancing(sdk: Sdk, pool: LivePool) -> None:
    if group := await find_group(sdk, pool):
        await rebalancing.resume_if_even(sdk, group, _zones(group).values())


def _zones(group: Group) -> dict[str, str]:
    """The zone of each instance that counts, by its id."""
    return {
        instance["InstanceId"]: instance["AvailabilityZone"]
        for instance in group["Instances"]
        if not instance["LifecycleState"].startswith(_NOT_COUNTED)
    }


async def _terminate_all(sdk: Sdk, pool: LivePool, chosen: set[str]) -> None:
    group = await describe_group(sdk, pool)
    zones = _zones(group)
    if not (leaving := sorted(chosen & zones.keys())):
        return
    if (size := max(group["DesiredCapacity"] - len(leaving), 0)) < group["MinSize"]:
        await send_bounds(sdk, pool, group, size, group["MaxSize"])
    staying = [zone for id_, zone in zones.items() if id_ not in chosen]
    await rebalancing.suspend_if_uneven(sdk, group, staying, for_good=pool.kind == "eks_self")
    while leaving:
        # The fullest zone goes first, so that the zones stay even on the way down too.
        counts = Counter(zones.values())
        leaving.sort(key=lambda id_: counts[zones[id_]])
        await _terminate(sdk, instance := leaving.pop())
        del zones[instance]


async def _skip_second_drain(sdk: Sdk, pool: LivePool, dead: set[str]) -> None:
    """Let these instances go. EKS would wait 15 minutes for pods that a dead kubelet never stops.

    An instance reaches the hook once its load balancers have let go of it. Other hooks are the user's.
    """
    for _ in range(_UPDATE_POLLS):
        group = await describe_group(sdk, pool)
        states = {each["InstanceId"]: each["LifecycleState"] for each in group["Instances"]}
        for instance in sorted(each for each in dead if states.get(each) == "Terminating:Wait"):
            await _complete_hook(sdk, group, instance)
        if not (dead := {each for each in dead if states.get(each) == "Terminating"}):
            return
        await asyncio.sleep(_POLL_SECONDS)


async def _complete_hook(sdk: Sdk, group: Group, instance_id: str) -> None:
    try:
        await sdk.call(
            "autoscaling",
            "complete_lifecycle_action",
            AutoScalingGroupName=group["AutoScalingGroupName"],
            LifecycleHookName=_DRAIN_HOOK,
            InstanceId=instance_id,
            LifecycleActionResult="CONTINUE",
        )
    except Transient:
        raise
    except UserError:
        pass  # EKS got there first, or we may not. Either way the instance goes, only later.


async def impose_bounds(sdk: Sdk, pool: LivePool, minimum: int, maximum: int) -> int:
    """Set the bounds as the provider would, even where that takes nodes away. Returns the pool's size."""
    return await send_bounds(sdk, pool, await describe_group(sdk, pool), minimum, maximum)


def _instance_id(node: Mapping[str, Any]) -> str:
    """From a provider ID such as `aws:///us-east-1a/i-0123456789abcdef0`."""
    id_ = str(node.get("spec", {}).get("providerID", "")).rpartition("/")[2]
    if not id_.startswith("i-"):
        raise UserError(
            f"the node {node['metadata']['name']} names no EC2 instance in its providerID, so no node was "
            "removed; run `up` again once it has finished joining"
        )
    return id_


async def find_group(sdk: Sdk, pool: LivePool) -> Group | None:
    if not (name := scaling_group_name(pool.raw)):
        return None
    found = await sdk.call("autoscaling", "describe_auto_scaling_groups", AutoScalingGroupNames=[name])
    return next(map(dict, found["AutoScalingGroups"]), None)


async def describe_group(sdk: Sdk, pool: LivePool) -> Group:
    if group := await find_group(sdk, pool):
        return group
    raise UserError(f"the pool {pool.name} has no Auto Scaling group; run again with --refresh")


async def send_bounds(sdk: Sdk, pool: LivePool, group: Group, minimum: int, maximum: int) -> int:
    """Returns the size that the pool has within them."""
    size = min(max(int(group["DesiredCapacity"]), minimum), maximum)
    if pool.kind == "eks_self":
        # Given no size, Auto Scaling raises it to a higher minimum.
        bounds = {"MinSize": minimum, "MaxSize": maximum}
        await sdk.call("autoscaling", "update_auto_scaling_group", AutoScalingGroupName=pool.name, **bounds)
    else:
        # EKS's own record of the size can be out of date, and this update must not put that one back.
        sizes = {"minSize": minimum, "maxSize": maximum, "desiredSize": size}
        await update_config(sdk, pool, "bounds", scalingConfig=sizes)
    return size


async def update_config(sdk: Sdk, pool: LivePool, what: str, **edit: Any) -> None:
    """Edit a managed group in place, and wait until EKS has done it."""
    cluster = pool.raw["clusterName"]
    answer = await sdk.call(
        "eks", "update_nodegroup_config", clusterName=cluster, nodegroupName=pool.name, **edit
    )
    for _ in range(_UPDATE_POLLS):
        answer = await sdk.call(
            "eks", "describe_update", name=cluster, nodegroupName=pool.name, updateId=answer["update"]["id"]
        )
        if (status := answer["update"]["status"]) == "Successful":
            return
        if status != "InProgress":
            reasons = "; ".join(error["errorMessage"] for error in answer["update"].get("errors", ()))
            raise UserError(f"EKS could not change the {what} of {pool.name}: {reasons or status}")
        await asyncio.sleep(_POLL_SECONDS)
    raise Transient(f"EKS is still changing the {what} of {pool.name}")


async def _terminate(sdk: Sdk, instance_id: str) -> None:
    try:
        await sdk.call(
            "autoscaling",
            "terminate_instance_in_auto_scaling_group",
            InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=True,
        )
    except UserError as error:
        # The group has changed since it was described, as when an autoscaler removes an empty node.
        if any(text in str(error) for text in ("No managed instance found", "min size constraint")):
            raise Transient(str(error)) from None
        raise
