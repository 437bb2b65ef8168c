"""Edits that AKS rules out, given the live cluster."""

from collections.abc import Iterator

from nodepools.clouds.aks import inputs, profiles, rules, windows
from nodepools.clouds.aks.definition import subnet_id
from nodepools.clouds.aks.karpenter.rules import check_identity
from nodepools.clouds.aks.live import agent_pools
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.refusals import refuse, refuse_pool, when_new
from nodepools.spec import Finding
from nodepools.spec.generation import is_release_of
from nodepools.spec.outputs import is_unknown
from nodepools.spec.rules.reporter import Reporter

Problems = Iterator[tuple[str, str]]
"""Each is a setting's path and a message."""


def against_cloud(changes: Changes) -> Iterator[Finding]:
    cluster, live = changes.cluster, changes.live
    yield from when_new(changes, _new_parts)
    if live is None or not agent_pools(live):
        return
    if live.raw.get("aadProfile") and not (cluster.spec.azure.entra_id or cluster.spec.existing):
        yield refuse(cluster, "azure.entraId", "Azure cannot turn Entra ID off again; put the setting back")
    yield from (refuse(cluster, path, message) for path, message in _migrations(changes, live))
    for change in changes.pools.values():
        problems = list(_against_cluster(change, live))
        if change.pool.is_windows:
            problems += _windows_release(change, changes)
        if change.live and not change.pool.is_karpenter:
            problems += _in_place(change, change.live)
        yield from (refuse_pool(change.pool, path, message) for path, message in problems)


def _new_parts(changes: Changes, report: Reporter) -> None:
    if not changes.is_first_run:
        return
    cluster = changes.cluster
    check_identity(cluster, report)
    # Only Karpenter's pools and the GPU plugin are made through the API server.
    if cluster.has_karpenter or any(pool.gpu_vendor == "nvidia" for pool in cluster.gpu_plugin_pools):
        rules.check_can_be_reached(cluster, report)


def _migrations(changes: Changes, live: LiveCluster) -> Problems:
    """Refuse the edits that only `az` can make in place, until it has. Then config may follow."""
    cluster, settings = changes.cluster, changes.settings
    for path in cluster.cloud.changed_only_by_hand:
        if path not in settings.wanted or settings.wanted[path] == settings.deployed.get(path):
            continue
        # Only the network policy has no value of its own when it is left out.
        wanted = settings.wanted[path] or profiles.network_policy(cluster.spec.azure)
        have = live.settings[path]
        if wanted.lower() != have.lower():
            yield (
                path,
                f"{wanted} would replace the cluster {cluster.name}, which has {have}; set `{path}: {have}`. "
                "Where `az aks update` can migrate it, do that first, then make this edit with --refresh",
            )


def _network(subnet_id: str | None) -> str:
    return subnet_id.lower().partition("/subnets/")[0] if subnet_id else "the network that AKS made"


def _against_cluster(change: PoolChange, live: LiveCluster) -> Problems:
    pool, existing = change.pool, change.pool.cluster.spec.existing
    network = _network(agent_pools(live)[0].settings["azure.subnetId"])
    subnet = subnet_id(pool)
    if (subnet or not existing) and _network(subnet) != network and not is_unknown(subnet):
        yield (
            "azure.subnetId",
            f"all of a cluster's pools share one network, here {network}; use a subnet of that",
        )
    if pool.is_windows and not live.raw.get("windowsProfile"):
        yield (
            "os",
            "this cluster was made without a Windows profile, and cannot gain one; use another cluster",
        )
    if not existing or change.live:
        return
    # Our own clusters' network and identity come from config, where `validate` has judged them.
    profile = live.raw.get("networkProfile") or {}
    if pool.is_windows and (
        profile.get("networkPlugin") == "kubenet" or profile.get("networkDataplane") == "cilium"
    ):
        yield "os", "this cluster uses kubenet or Cilium, and Windows works with neither; use another cluster"
    identity = (live.raw.get("identity") or {}).get("type")
    if pool.spec.azure.capacity_reservation_group_id and identity == "SystemAssigned":
        yield (
            "azure.capacityReservationGroupId",
            "a reservation needs a user-assigned identity, and this cluster's is system-assigned; give the "
            "cluster one that is Contributor on the reservation's resource group",
        )


def _windows_release(change: PoolChange, changes: Changes) -> Problems:
    wanted, version = change.pool.spec.azure.windows_release, inputs.pool_version(change, changes)
    if change.live is None:
        year: str | None = inputs.windows_release(change, changes)
    else:
        year = change.live.settings[windows.RELEASE]
        if wanted and year not in (wanted, None) and not change.pool.spec.adopt:
            yield (
                windows.RELEASE,
                f"the pool {change.live.name} runs Windows Server {year}, and that cannot change in place; "
                "change its `revision` too",
            )
    if problem := windows.not_offered(year, version):
        yield windows.RELEASE, f"{problem}, which moves the pods to a new pool"


def _in_place(change: PoolChange, live: LivePool) -> Problems:
    spec, version = change.pool.spec, change.settings.get("version")
    upgrades = version and not is_release_of(live.settings["version"], version)
    count = inputs.node_count(change)
    # The nodes that a shrink drains are gone before the pool's update is sent.
    drained = change.nodes < live.nodes and change.pool.cluster.spec.drain.enabled
    if upgrades and count not in (None, live.nodes) and not drained:
        yield (
            "autoscale" if spec.autoscale else "count",
            f"AKS cannot upgrade {live.name} to {version} and scale it from {live.nodes} nodes to {count} in "
            f"one request; upgrade with `count: {live.nodes}`, then change the size in a second run",
        )
    turns_on = (
        spec.azure.scale_down_mode == "deallocate" and live.settings["azure.scaleDownMode"] != "deallocate"
    )
    if turns_on and live.settings["azure.diskType"] == "ephemeral":
        yield (
            "azure.scaleDownMode",
            f"the nodes of {live.name} have ephemeral OS disks, and so cannot be deallocated; also set "
            "`azure.diskType: managed`, which replaces the pool",
        )
