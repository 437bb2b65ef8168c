"""Choosing the version that a live DOKS cluster is upgraded to, and waiting for the upgrade to end."""

from collections.abc import Sequence

from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster
from nodepools.kube.deadline import Deadline
from nodepools.spec import UserError
from nodepools.spec.generation import is_release_of, minor
from nodepools.upgrades.releases import order

MINUTES_A_NODE = 30
"""How long DigitalOcean drains one node before it deletes it anyway."""
START_SECONDS = 60
"""How long an upgrade that was asked for may take to show in the cluster's status."""


def in_progress(live: LiveCluster) -> bool:
    return bool((live.raw.get("status") or {}).get("state") == "upgrading")


def choose(wanted: str, live: str, available: Sequence[str]) -> str:
    """The newest of the `available` slugs that `wanted`, a minor or a whole slug, stands for."""
    newest_first = sorted(available, key=order, reverse=True)
    for slug in newest_first:
        if is_release_of(slug, wanted):
            return slug
    patch = next((slug for slug in newest_first if minor(slug) == minor(live)), None)
    if patch and minor(wanted) > minor(live):
        raise UserError(
            f"DigitalOcean upgrades to {wanted} only from the newest patch, and the cluster has {live}; "
            f'deploy `version: "{patch}"` first'
        )
    fix = f"it offers {', '.join(newest_first)}" if available else "it offers none yet, so revert `version`"
    raise UserError(f"DigitalOcean has no upgrade from {live} to {wanted}; {fix}")


async def wait(cloud: CloudClient, slug: str | None, deadline: Deadline) -> LiveCluster:
    """The cluster once no upgrade is running. `slug` is the version that this run has asked for, if any.

    The deadline starts anew whenever a node comes or goes.
    """
    seen: set[str] = set()
    started = False
    while True:
        live = await deadline.retry(cloud.get_cluster)
        if live is None:
            raise UserError("the cloud no longer has it; run again with --refresh")
        nodes = {node["id"] for pool in live.pools.values() for node in pool.raw.get("nodes") or ()}
        if in_progress(live):
            started = True
            if nodes != seen:
                seen = nodes
                deadline.renew()
                deadline.say("waiting for DigitalOcean to finish upgrading the nodes")
            if deadline.over:
                raise UserError(
                    f"DigitalOcean's upgrade has replaced no node for {deadline.minutes:g} minutes, and no "
                    "pool was changed; see the cluster in the control panel, then run `up` again"
                )
        elif slug is None or order(live.version) >= order(slug):
            return live
        elif started:
            raise UserError(
                f"the upgrade to {slug} ended with the cluster at {live.version}; see the cluster in the "
                "control panel, then run `up` again with --refresh"
            )
        elif deadline.waited > START_SECONDS:
            return live  # No upgrade was asked for after all, as when --target leaves the cluster out.
        await deadline.pause()
