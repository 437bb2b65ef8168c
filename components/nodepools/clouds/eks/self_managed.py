"""A self-managed pool's Auto Scaling group."""

from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import ResourceOptions

from nodepools.clouds.eks import group_tags
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import tag_map
from nodepools.resource_options import BuiltPool, pool_options
from nodepools.spec import Pool

_OF_SIZE = ["minSize", "maxSize", "desiredCapacity", "waitForCapacityTimeout"]


def make(
    context: EksBuildContext,
    change: PoolChange,
    opts: ResourceOptions,
    template_id: pulumi.Input[str],
    version: pulumi.Input[str],
) -> BuiltPool:
    pool = change.pool
    on_instances = change.tags | {f"kubernetes.io/cluster/{pool.cluster.name}": "owned"}
    tags = group_tags.for_autoscaler(context, change, tag_map((change.recorded or {}).get("tags")).get)
    if pool.spec.autoscale:  # The autoscaler finds the group by these, which EKS gives a managed one itself.
        tags["k8s.io/cluster-autoscaler/enabled"] = "true"
        tags[f"k8s.io/cluster-autoscaler/{pool.cluster.name}"] = "owned"
    tags |= on_instances
    inputs: dict[str, Any] = {
        "min_size": change.size.min,
        "max_size": change.size.max,
        "vpc_zone_identifiers": context.network.for_pool(pool),
        **_launch(pool, template_id, version),
        # Rebalancing zones would end nodes without a drain.
        "suspended_processes": ["AZRebalance"],
        "tags": [
            {"key": key, "value": value, "propagate_at_launch": key in on_instances}
            for key, value in sorted(tags.items())
        ],
    }
    # The provider sends a size only when it changes, and the group keeps within new bounds by itself.
    within = change.live and change.live.nodes == change.size.nodes
    ignore = ["desiredCapacity"] if pool.spec.autoscale and within else []
    size = change.size.nodes if ignore else context.sizes.to_send(change, inputs, opts)
    inputs = inputs | {"desired_capacity": size} | _capacity_wait(change)
    options = pool_options(change, opts, ["*"], [], ignore, _OF_SIZE)
    group = aws.autoscaling.Group(change.name, name=pool.cloud_name, **inputs, opts=options)
    return BuiltPool(group, group.name)


def _launch(pool: Pool, template_id: pulumi.Input[str], version: pulumi.Input[str]) -> dict[str, Any]:
    if pool.spec.aws.capacity_block_id:  # A mixed instances policy takes no template that names a market.
        return {"launch_template": {"id": template_id, "version": version}}
    return {
        "mixed_instances_policy": {
            "launch_template": {
                "launch_template_specification": {"launch_template_id": template_id, "version": version},
                "overrides": [{"instance_type": size} for size in pool.sizes],
            },
            "instances_distribution": {
                "on_demand_percentage_above_base_capacity": 0 if pool.spec.spot else 100,
                "spot_allocation_strategy": "price-capacity-optimized",
            },
        },
    }


def _capacity_wait(change: PoolChange) -> dict[str, Any]:
    """How the provider waits for a self-managed group's instances.

    An input here is first sent with a new group or new bounds, and from then on it stays as state has it.
    """
    pool, recorded = change.pool, change.recorded or {}
    inputs: dict[str, Any] = {}
    # After new bounds it would wait for exactly the size in state, which the autoscaler has since changed.
    new_bounds = (recorded.get("minSize"), recorded.get("maxSize")) != (change.size.min, change.size.max)
    if pool.spec.autoscale and recorded and (new_bounds or recorded.get("waitForCapacityTimeout") == "0"):
        inputs["wait_for_capacity_timeout"] = "0"
    # It would give up when one zone has no spot capacity, although the group goes on to try the others.
    if pool.is_spot and (not change.live or recorded.get("ignoreFailedScalingActivities")):
        inputs["ignore_failed_scaling_activities"] = True
    return inputs
