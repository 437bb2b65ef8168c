"""A managed pool's node group."""

import math
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import ResourceOptions
from pydantic.alias_generators import to_snake

from nodepools.clouds.eks import autoscaler_tags, failed_roll, group_tags, launch_template, shrink
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.changes import PoolChange
from nodepools.kube.deadline import Deadline
from nodepools.resource_options import BuiltPool, pool_options
from nodepools.run import engine
from nodepools.spec.fields import Api, api_inputs, mark, settings
from nodepools.spec.generation import short_hash

_MINUTES_A_ROUND = 20
"""In a roll EKS gives a node 15 minutes to drain, and its replacement takes about 5 to join."""


def make(context: EksBuildContext, change: PoolChange, opts: ResourceOptions, **inputs: Any) -> BuiltPool:
    pool = change.pool
    opts = _after_catching_up(context, change, inputs, opts)
    size, ignore = _size(context, change, inputs, opts)
    every_input = engine.input_names(aws.eks.NodeGroupArgs)
    options = pool_options(change, opts, every_input, _in_place(change), ignore, ["scalingConfig"])
    options.custom_timeouts = pulumi.CustomTimeouts(update=f"{_roll_minutes(change)}m")
    group = aws.eks.NodeGroup(
        change.name,
        node_group_name=pool.cloud_name,
        scaling_config={
            "min_size": change.size.min,
            "max_size": _max_size(change),
            "desired_size": size,
        },
        update_config=_update_config(change),
        labels=pool.labels,
        taints=[
            {"key": taint.key, "value": taint.value or None, "effect": taint.eks_effect}
            for taint in pool.taints
        ],
        tags=change.tags,
        **api_inputs(pool.spec.aws),
        **inputs,
        opts=options,
    )
    tags = [] if pool.spec.adopt else _tag_scaling_group(context, change, group, opts)
    return BuiltPool(group, group.node_group_name, tags)


def _max_size(change: PoolChange) -> int:
    """EKS takes none below 1, and makes no group with a higher `maxUnavailable`, as a first wave may have."""
    at_once = (
        failed_roll.update_limit(change).get("maxUnavailable", 1) if change.waves and not change.live else 1
    )
    return max(change.size.max, at_once)


def _after_catching_up(
    context: EksBuildContext, change: PoolChange, inputs: dict[str, Any], opts: ResourceOptions
) -> ResourceOptions:
    """Holds the group's resource back until EKS has what an update that failed left in state alone."""
    live, recorded = change.live, change.recorded
    if live is None or recorded is None or not context.state.run.deploys_everything:
        return opts
    if context.state.run.refreshes or not (
        failed_roll.is_behind(change, live, recorded) or failed_roll.unsent_settings(change, live, recorded)
    ):
        return opts

    async def catch_up() -> int:
        template = await engine.value_of(pulumi.Output.from_input(inputs.get("launch_template")))
        deadline = Deadline(_roll_minutes(change), lambda line: pulumi.log.info(line, opts.parent))
        await failed_roll.carry_out(context.client, change, template, deadline)
        return change.size.nodes

    done = pulumi.Output.from_input(context.sizes.when_ready(change, inputs, opts, catch_up))
    return ResourceOptions.merge(
        opts, ResourceOptions(depends_on=done.apply(lambda _: list[pulumi.Resource]()))
    )


def _size(
    context: EksBuildContext, change: PoolChange, inputs: dict[str, Any], opts: ResourceOptions
) -> tuple[pulumi.Input[int], list[str]]:
    """The desired size, which the provider sends with any new bounds, and the inputs to ignore."""
    pool, live, size = change.pool, change.live, change.size
    if live is None or change.recorded is None:
        return context.sizes.to_send(change, inputs, opts), []
    recorded = change.recorded.get("scalingConfig") or {}
    known = [(recorded.get("minSize"), recorded.get("maxSize"))]
    if context.state.run.refreshes:
        known.append((live.settings["min"], live.settings["max"]))
    if all(bounds == (size.min, size.max) for bounds in known):
        return size.nodes, ["scalingConfig.desiredSize"] if pool.spec.autoscale else []
    may_grow = size.max > 0 and (pool.spec.autoscale or live.settings["min"] < live.settings["max"])
    if not (change.rolls and may_grow and context.state.run.deploys_everything):
        return context.sizes.to_send(change, inputs, opts), []

    # The provider would roll the group first, and only then send a size from before the roll.
    async def send_bounds() -> int:
        return await shrink.impose_bounds(await context.client.sdk(attempts=1), live, size.min, size.max)

    return context.sizes.when_ready(change, inputs, opts, send_bounds), ["scalingConfig"]


def _in_place(change: PoolChange) -> list[str]:
    """The inputs that may change on an adopted group. One that config has never set stays as it was found."""
    optional = {"version": "version", "upgrade.maxUnavailable": "updateConfig"}
    for setting in settings(change.pool.spec):
        if (api := mark(setting.field, Api)) and api.resource == "pool" and setting.path[0] == "aws":
            optional[setting.key] = api.path.partition(".")[0]
    written = {*change.settings, *(change.deployed or ())}
    return [
        "scalingConfig",
        "labels",
        "taints",
        "tags",
        *(optional[key] for key in written & optional.keys()),
    ]


def _update_config(change: PoolChange) -> Any:
    limit = {to_snake(key): number for key, number in failed_roll.update_limit(change).items()}
    # EKS may report a strategy that was never sent, and the provider would plan to clear it on every run.
    strategy = ((change.recorded or {}).get("updateConfig") or {}).get("updateStrategy")
    return limit | ({"update_strategy": strategy} if strategy else {})


def _roll_minutes(change: PoolChange) -> int:
    """Time for a roll at the pool's largest size. The provider's own hour suits about a dozen nodes."""
    limit, nodes = change.pool.spec.upgrade.max_unavailable or "1", change.pool.max
    at_once = nodes * int(limit[:-1]) // 100 if limit.endswith("%") else int(limit)
    return 60 + _MINUTES_A_ROUND * math.ceil(nodes / min(max(at_once, 1), 100))


def _tag_scaling_group(
    context: EksBuildContext, change: PoolChange, group: aws.eks.NodeGroup, opts: ResourceOptions
) -> list[pulumi.Resource]:
    """A node group's tags reach neither its instances nor the Auto Scaling group behind it."""
    name = group.resources.apply(
        lambda parts: str(parts[0]["autoscaling_groups"][0]["name"]) if parts else ""
    )

    def logical(stem: str) -> str:
        stem = stem.removeprefix(f"{autoscaler_tags.TEMPLATE_TAG}/")
        return context.name(f"{change.pool.cloud_name}-{stem}")

    def recorded(key: str) -> str | None:
        made = context.state.get("aws:autoscaling/tag:Tag", logical(key))
        return made["tag"]["value"] if made else None

    def tag(stem: str, key: str, value: str, *, on_instances: bool) -> pulumi.Resource:
        return aws.autoscaling.Tag(
            logical(stem),
            autoscaling_group_name=name,
            tag={"key": key, "value": value, "propagate_at_launch": on_instances},
            opts=ResourceOptions(
                parent=opts.parent, retain_on_delete=opts.retain_on_delete, deleted_with=group
            ),
        )

    template = group_tags.for_autoscaler(context, change, recorded) if change.pool.spec.autoscale else {}
    return [
        *(tag(key, key, value, on_instances=False) for key, value in template.items()),
        *(
            tag(f"instance-{short_hash(key, 8)}", key, value, on_instances=True)
            for key, value in launch_template.missing_tags(change, context.state).items()
        ),
    ]
