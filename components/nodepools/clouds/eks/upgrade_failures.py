"""What would fail in an EKS upgrade after the control plane has moved, and can be looked up before."""

import asyncio

from nodepools.clouds.eks import addon_versions, images
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.wanted_addons import wanted
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.upgrades.releases import Obstacle, minor_text


async def find(client: EksClient, changes: Changes, version: str) -> list[Obstacle]:
    found = await asyncio.gather(
        *(_pool(client, change, version) for change in changes.pools.values()),
        *(_addon(client, changes, name, version) for name in wanted(changes.cluster)),
    )
    return [item for item in found if item]


async def _pool(client: EksClient, change: PoolChange, version: str) -> Obstacle | None:
    """A self-managed pool's image has been looked up by now, since its launch template needs the id."""
    pool, live = change.pool, change.live
    if pool.kind != "eks" or (live and not change.rolls):
        return None
    if live and live.failed:
        reason = f"EKS cannot roll {live.name}, which is {live.status}"
        return Obstacle("cannot-roll", live.name, reason, "change its `revision` too", pool=pool.key)
    ami_type = live.settings["aws.amiType"] if live else images.ami_type(pool)
    if pool.spec.aws.ami_id or not (image := images.image(ami_type)):
        return None
    # AWS publishes only the newest id for Windows.
    release = None if image.family == "windows" else pool.spec.aws.release_version
    version = minor_text(change.settings.get("version") or version)
    if await client.parameter(images.image_parameter(ami_type, version, release)):
        return None
    if release:
        reason = f"AWS publishes no release {release} of {ami_type}"
        fix = "correct `aws.releaseVersion`, or remove it"
    else:
        reason = f"AWS publishes no {ami_type} image for it"
        fix = "hold the pool's `version`, or change its `os`"
    return Obstacle("no-image", ami_type, reason, fix, pool=pool.key)


async def _addon(client: EksClient, changes: Changes, name: str, version: str) -> Obstacle | None:
    """An add-on that this run leaves as it is fails no step, but it may not work with the new version."""
    offered = await addon_versions.offered(await client.sdk(), name, version)
    pin = changes.cluster.spec.aws.pinned_version(name)
    deployed = addon_versions.deployed(changes.cluster, changes.state).get(name)
    left_alone = deployed is not None and pin in (None, deployed.get("addonVersion"))
    if not offered:
        reason = f"EKS does not offer the add-on {name} for it"
        return Obstacle("not-offered", name, reason, "wait, or remove the add-on", overridable=left_alone)
    if pin and pin not in offered:
        default = next(filter(offered.get, offered), "another version")
        reason = f"EKS does not offer the pinned {pin} of the add-on {name}"
        fix = f"pin {default}, or remove the pin"
        return Obstacle("not-offered", name, reason, fix, overridable=left_alone)
    return None
