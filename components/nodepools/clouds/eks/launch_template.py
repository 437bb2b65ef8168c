"""A pool's launch template. On a managed group, a new version of it renews every node."""

import base64
from collections.abc import Iterator
from functools import partial
from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks import addresses, disk_figures, images, userdata
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.definition import default_disk_gb
from nodepools.clouds.eks.pool_settings import Disk
from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.state import Outputs, State
from nodepools.spec import Pool
from nodepools.spec.fields import ROLL, api_inputs, settings
from nodepools.spec.resolved import RETAIN_TAG

TEMPLATE_TYPE = "aws:ec2/launchTemplate:LaunchTemplate"
BOTTLEROCKET_OS_DEVICE = "/dev/xvda"
CAPACITY_BLOCK = "capacity-block"
VERSION_RECORD = "templateVersion"
"""The output of a pool's component that has the last version of its template that we made."""


def edited_settings(change: PoolChange) -> list[str]:
    """The settings whose edit, since the last deployment, gives the launch template a new version."""
    pool = change.pool
    keys = {item.key for item in settings(pool.spec) if pool.kind_definition.edit(item) == ROLL}
    keys -= {"version", "aws.releaseVersion"}  # These roll the group itself.
    if userdata.joins_itself(pool):
        keys |= {"labels", "taints"}
    before, after = change.deployed or change.settings, change.settings
    return sorted(key for key in keys if before.get(key) != after.get(key))


def instance_tags(pool: Pool) -> dict[str, str]:
    own = {key: tag for key, tag in pool.tags.items() if key != RETAIN_TAG}
    return {"Name": f"{pool.cluster.name}-{pool.key}"} | own


def _mapping(device: str, size_gb: int, disk: Disk) -> Any:
    ebs = {
        "volume_size": size_gb,
        "volume_type": disk.type,
        "iops": disk.iops,
        "throughput": disk.throughput,
        "kms_key_id": disk.kms_key_id,
        "encrypted": "true",
        "delete_on_termination": "true",
    }
    return {"device_name": device, "ebs": {key: value for key, value in ebs.items() if value is not None}}


def disks(pool: Pool) -> list[Any]:
    own = pool.spec.aws
    found = [_mapping(images.data_device(pool), pool.spec.disk_gb or default_disk_gb(pool), own.disk)]
    if images.family(pool) == "bottlerocket":
        # Bottlerocket's OS has a small disk of its own, which would otherwise stay unencrypted.
        found.insert(0, _mapping(BOTTLEROCKET_OS_DEVICE, 4, Disk(kms_key_id=own.disk.kms_key_id)))
    return found + [_mapping(volume.device, volume.size_gb, volume) for volume in own.volumes]


def has_version_made_by_hand(change: PoolChange, state: State) -> bool:
    """Whether a refresh has put one in state."""
    ours = (state.get(names.POOL_COMPONENT, change.name) or {}).get(VERSION_RECORD)
    return ours not in (None, (state.get(TEMPLATE_TYPE, change.name) or {}).get("latestVersion"))


def leftovers(change: PoolChange, state: State) -> list[disk_figures.Leftover]:
    template = state.get(TEMPLATE_TYPE, change.name) or {}
    return disk_figures.leftovers(disks(change.pool), template.get("blockDeviceMappings") or ())


def is_edited(change: PoolChange, state: State) -> bool:
    """Whether the template's `leftovers` go now. Those from an earlier release must roll no idle pool."""
    by_hand = has_version_made_by_hand(change, state)
    return change.deployed is None or by_hand or bool(edited_settings(change))


def due_resets(change: PoolChange, state: State) -> list[disk_figures.Leftover]:
    return leftovers(change, state) if change.rolls or is_edited(change, state) else []


def disk_notices(changes: Changes) -> Iterator[str]:
    for key, change in changes.pools.items():
        if due_resets(change, changes.state):
            continue
        for item in leftovers(change, changes.state):
            yield (
                f"pool {key} still has `{item.name}: {item.value}` on {item.device}, which config no longer "
                "sets; it goes with the pool's next roll, or change `revision`"
            )


def _interfaces(pool: Pool, groups: list[pulumi.Input[str]]) -> list[Any]:
    """Empty if the one interface that EC2 gives by itself will do."""
    own = pool.spec.aws
    shared: dict[str, Any] = {"security_groups": groups, "delete_on_termination": "true"}
    if own.public_ip is not None:
        shared["associate_public_ip_address"] = str(own.public_ip).lower()
    if not own.efa:
        return [] if own.public_ip is None else [shared]
    # Only the first card carries IP traffic too.
    cards = addresses.efa_cards(pool)
    return [
        shared
        | {"network_card_index": card, "device_index": min(card, 1)}
        | ({"interface_type": "efa-only" if card else "efa"} if card in cards else {})
        for card in range(cards.stop)
    ]


def encoded_user_data(pool: Pool, template: Outputs | None, join: userdata.JoinInfo | None) -> Any:
    """The user data to send. A `template` made without the kubelet's hold gains it only with an edit."""
    without_hold, with_hold = (
        text and base64.b64encode(text.encode()).decode()
        for text in (userdata.render(pool, join), userdata.render(pool, join, hold=True))
    )
    return without_hold if without_hold == (template or {}).get("userData") else with_hold


def _user_data(context: EksBuildContext, change: PoolChange) -> pulumi.Input[str] | None:
    pool = change.pool
    encoded = partial(encoded_user_data, pool, context.state.get(TEMPLATE_TYPE, change.name))
    data: pulumi.Input[str] | None = (
        context.plane.join.apply(encoded) if userdata.joins_itself(pool) else encoded(None)
    )
    if data is not None and context.secrets.within(pool.spec.model_dump()):
        return pulumi.Output.secret(data)
    return data


def machine_inputs(
    pool: Pool,
    *,
    image_id: str | None,
    user_data: pulumi.Input[str] | None,
    cluster_group: pulumi.Input[str],
    security_groups: list[pulumi.Input[str]],
) -> dict[str, Any]:
    """The inputs that make a node what it is, so that only a new node can take a change to them."""
    own = pool.spec.aws
    # Naming any group stops EKS from adding the cluster's.
    groups = [cluster_group, *security_groups] if own.cluster_security_group else security_groups
    interfaces = _interfaces(pool, groups)
    inputs = api_inputs(own, "template")
    inputs["metadata_options"] |= {"http_endpoint": "enabled", "http_tokens": "required"}
    if own.capacity_block_id:
        target = {"capacity_reservation_id": own.capacity_block_id}
        inputs["capacity_reservation_specification"] = {"capacity_reservation_target": target}
        inputs["instance_market_options"] = {"market_type": CAPACITY_BLOCK}
        inputs["instance_type"] = pool.sizes[0]
    return inputs | {
        "image_id": image_id,
        "user_data": user_data,
        "block_device_mappings": disks(pool),
        "vpc_security_group_ids": None if interfaces else groups,
        "network_interfaces": interfaces or None,
        "key_name": own.ssh and own.ssh.key_name,
    }


def make(
    context: EksBuildContext,
    change: PoolChange,
    *,
    image_id: str | None,
    security_groups: list[pulumi.Input[str]],
    instance_profile: pulumi.Input[str] | None,
    opts: pulumi.ResourceOptions,
) -> aws.ec2.LaunchTemplate:
    pool, state = change.pool, context.state
    inputs = machine_inputs(
        pool,
        image_id=image_id,
        user_data=_user_data(context, change),
        cluster_group=context.plane.security_group_id,
        security_groups=security_groups,
    )
    for item in due_resets(change, state):
        inputs["block_device_mappings"][item.place]["ebs"][item.name] = item.reset
    inputs["iam_instance_profile"] = None if instance_profile is None else {"arn": instance_profile}
    inputs["tag_specifications"] = [
        {"resource_type": kind, "tags": instance_tags(pool)}
        for kind in ("instance", "volume", "network-interface")
    ]
    if kept_version(change, state):
        opts = pulumi.ResourceOptions.merge(
            opts, pulumi.ResourceOptions(ignore_changes=["tagSpecifications"])
        )
    return aws.ec2.LaunchTemplate(
        change.name, **inputs, update_default_version=True, tags=pool.cluster.tags, opts=opts
    )


def kept_version(change: PoolChange, state: State) -> str | None:
    """The version that a managed group stays on, unless this run rolls it. New tags wait for such a run."""
    if change.pool.kind != "eks" or change.live is None or change.recorded is None or change.rolls:
        return None
    template = state.get(TEMPLATE_TYPE, change.name)
    return str(int(template["latestVersion"])) if template else None


def _kept_tags(change: PoolChange, state: State) -> dict[str, str] | None:
    """The tags of the template's version that the group stays on. None if it takes config's."""
    template = state.get(TEMPLATE_TYPE, change.name)
    if template is None or not kept_version(change, state):
        return None
    blocks = template.get("tagSpecifications") or ()
    return next((item.get("tags") or {} for item in blocks if item["resourceType"] == "instance"), {})


def missing_tags(change: PoolChange, state: State) -> dict[str, str]:
    """The tags that the Auto Scaling group must give to new instances. Its values win over the template's."""
    if (have := _kept_tags(change, state)) is None:
        return {}
    return {key: tag for key, tag in instance_tags(change.pool).items() if have.get(key) != tag}


def tag_notices(changes: Changes) -> Iterator[str]:
    """How edited tags reach a managed group's instances with no roll. Said by the run that edits them."""
    keys = [
        key
        for key, change in changes.pools.items()
        if (change.deployed or {}).get("tags") != change.pool.tags
        and _kept_tags(change, changes.state) not in (None, instance_tags(change.pool))
    ]
    if keys:
        yield (
            f"the tags of {', '.join(keys)} change with no roll. New instances get added and changed tags. "
            "Running instances, volumes and network interfaces follow, and removed tags go, when the pool "
            "next rolls or is replaced; change its `revision` to do that now"
        )
