"""The cluster's switch for node auto-provisioning, and what the live cluster rules out beside it.

It is never turned off from here: Azure refuses that while a NodePool is left, and the engine updates the
cluster before it deletes one.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from nodepools.clouds.aks.live import agent_pools
from nodepools.discovery.changes import Changes
from nodepools.discovery.refusals import refuse, refuse_pool
from nodepools.spec import Finding
from nodepools.spec.grants import at

INPUT = "nodeProvisioningProfile"
HOW_TO_TURN_OFF = (
    "once no Karpenter pool is left, turn it off with `az aks update --node-provisioning-mode Manual`"
)


def _is_auto(cluster: Mapping[str, Any] | None) -> bool:
    return bool(at(cluster, f"{INPUT}.mode") == "Auto")


def is_on(changes: Changes) -> bool:
    return changes.live is not None and _is_auto(changes.live.raw)


def turns_on(changes: Changes) -> bool:
    return changes.cluster.has_karpenter and not is_on(changes)


def to_send(changes: Changes) -> dict[str, str] | None:
    """Where someone has turned it on with AKS's default NodePools, `None` would delete their nodes."""
    if not changes.cluster.has_karpenter:
        return None
    defaults = "None"
    if changes.live and is_on(changes):
        defaults = at(changes.live.raw, f"{INPUT}.defaultNodePools") or "Auto"
    return {"mode": "Auto", "default_node_pools": defaults}


def left_as_sent(changes: Changes) -> list[str]:
    """The inputs to ignore, so that it stays on after the last Karpenter pool."""
    return [INPUT] if is_on(changes) and not changes.cluster.has_karpenter else []


def refusals(changes: Changes, foreign: list[str]) -> Iterator[Finding]:
    """`foreign` names the cluster's NodePools that are not this stack's."""
    if turns_on(changes):
        key = next(key for key, pool in changes.cluster.pools.items() if pool.is_karpenter)
        yield from (refuse(changes.cluster, "provisioner", why, key) for why in _obstacles(changes, foreign))
    elif is_on(changes):
        for change in changes.pools.values():
            if change.pool.is_windows and not change.live:
                message = f"AKS takes no Windows pool beside node auto-provisioning; {HOW_TO_TURN_OFF}"
                yield refuse_pool(change.pool, "os", message)


def _obstacles(changes: Changes, foreign: list[str]) -> Iterator[str]:
    """The cluster is updated before any pool, so one that this edit removes counts too."""
    cluster, live = changes.cluster, changes.live
    if live is None:
        return
    start = "AKS cannot turn on node auto-provisioning"
    if windows := [pool.name for pool in agent_pools(live) if pool.settings["os"] == "windows"]:
        yield f"{start} beside the Windows pool {windows[0]}; remove that in a run of its own first"
    if live.settings["azure.networkPolicy"] == "calico":
        yield f"{start} in a cluster that has Calico; migrate it with `az aks update` first"
    if _is_auto(changes.state.cluster(cluster.spec.cloud, cluster.owner)) and not changes.run.refreshes:
        yield "node auto-provisioning was turned off by hand; run with --refresh to turn it on again"
    elif foreign:
        yield (
            f"node auto-provisioning would take over the NodePools {', '.join(foreign)}, which are not this "
            "stack's; move their pods to an agent pool, and uninstall their Karpenter first"
        )
