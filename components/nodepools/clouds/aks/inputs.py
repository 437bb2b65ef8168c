"""Config as azure-native's inputs."""

import secrets
from typing import Any

import pulumi

from nodepools.clouds.aks import profiles, windows
from nodepools.clouds.aks.definition import DEFAULT_SURGE, MAX_PODS, resource_group, subnet_id
from nodepools.clouds.aks.karpenter import profile
from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LivePool
from nodepools.spec import Cluster
from nodepools.spec.fields import api_inputs
from nodepools.spec.generation import minor
from nodepools.spec.taints import SYSTEM_TAINT

BOOTSTRAP_NAME = "default"
BOOTSTRAP_TAG = "nodepools-bootstrap"


def _without_none(inputs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in inputs.items() if value is not None}


def bootstrap_profile(cluster: Cluster) -> dict[str, Any]:
    """The inline pool that Azure demands at creation. It lives for minutes, so it is one node."""
    system = next(iter(cluster.pools.values()))
    return _without_none(
        {
            "name": BOOTSTRAP_NAME,
            "mode": "System",
            "type": "VirtualMachineScaleSets",
            "os_type": "Linux",
            "count": 1,
            "vm_size": system.sizes[0],
            "vnet_subnet_id": subnet_id(system),
            "enable_encryption_at_host": system.spec.azure.host_encryption or None,
            "node_taints": [SYSTEM_TAINT],
            "tags": cluster.tags | {BOOTSTRAP_TAG: "true"},
        }
    )


def _node_group(cluster: Cluster) -> str | None:
    """A name for the nodes' resource group, where Azure's own would pass its limit of 80 characters."""
    own = f"MC_{resource_group(cluster)}_{cluster.name}_{cluster.spec.region}"
    return f"MC_{cluster.name[:44]}_{cluster.owner}" if len(own) > 80 else None


def pauses_patches(changes: Changes) -> bool:
    """Whether this run turns the upgrade channel off, for a new minor version.

    While it has one, Azure refuses to upgrade the control plane apart from the pools.
    The pools count too, since a run may stop after the control plane has moved.
    """
    spec, live = changes.cluster.spec, changes.live
    if not (spec.azure.patch_upgrades and live):
        return False
    pools = [change.live.settings.get("version") for change in changes.pools.values() if change.live]
    return any(minor(version) < minor(spec.version or "") for version in (live.version, *pools) if version)


def os_upgrades(changes: Changes) -> str | None:
    """The node OS channel to send. Azure keeps one that is left out, so a removal sends the default."""
    removed = changes.was_set("azure.nodeOsUpgrades")
    return changes.cluster.spec.azure.node_os_upgrades or ("nodeImage" if removed else None)


def cluster_inputs(changes: Changes) -> dict[str, Any]:
    cluster, managed = changes.cluster, changes.settings.wanted
    spec, azure = cluster.spec, cluster.spec.azure
    patches = azure.patch_upgrades and not pauses_patches(changes)
    own_zone = azure.private_dns_zone_id if azure.private_dns_zone_id != "system" else None
    entra, os_channel = azure.entra_id, os_upgrades(changes)
    identity: dict[str, Any] = {"type": "SystemAssigned"}
    if azure.identity_id:
        identity = {"type": "UserAssigned", "user_assigned_identities": [azure.identity_id]}
    return _without_none(
        {
            "resource_name_": cluster.name,
            "location": spec.region,
            "kubernetes_version": spec.version,
            "dns_prefix": cluster.name.replace("_", "-")[:54].rstrip("-"),
            "node_resource_group": azure.node_resource_group or _node_group(cluster),
            "disk_encryption_set_id": azure.disk_encryption_set_id,
            "sku": {"name": "Base", "tier": azure.tier.title()},
            "identity": identity,
            "enable_rbac": True,
            "network_profile": profiles.network(azure, managed),
            "addon_profiles": profiles.addons(azure, managed) or None,
            "auto_scaler_profile": profiles.autoscaler(managed) or None,
            "api_server_access_profile": _without_none(
                {
                    "enable_private_cluster": azure.private_cluster,
                    "authorized_ip_ranges": list(azure.authorized_ip_ranges),
                    "private_dns_zone": own_zone,
                    # With no private zone, only the public name leads to the API server.
                    "enable_private_cluster_public_fqdn": own_zone == "none" or None,
                }
            ),
            "aad_profile": entra
            and {
                "managed": True,
                "admin_group_object_ids": list(entra.admin_group_ids),
                "enable_azure_rbac": entra.azure_rbac,
            },
            "disable_local_accounts": entra and entra.disable_local_accounts,
            "node_provisioning_profile": profile.to_send(changes),
            "oidc_issuer_profile": {"enabled": True},
            "security_profile": {"workload_identity": {"enabled": azure.workload_identity}},
            "auto_upgrade_profile": _without_none(
                {
                    "upgrade_channel": "patch" if patches else "none",
                    "node_os_upgrade_channel": os_channel and os_channel[0].upper() + os_channel[1:],
                }
            ),
            # It can be given only at creation, so each cluster that could have Windows pools gets one.
            "windows_profile": None
            if azure.network_dataplane == "cilium"
            else {
                "admin_username": "nodepools",
                "admin_password": pulumi.Output.secret(f"aA1-{secrets.token_urlsafe(32)}"),
            },
            "tags": cluster.tags,
        }
    )


def node_count(change: PoolChange) -> int | None:
    """The count to send. Azure needs one to make a pool or turn its autoscaler on, and then takes none."""
    stays_on = change.pool.spec.autoscale and change.live and change.live.settings["autoscale"]
    return None if stays_on else starting_count(change)


def starting_count(change: PoolChange) -> int:
    if change.live is None or not change.pool.spec.autoscale:
        return change.size.nodes
    # The autoscaler adds any nodes that the pool lacks of its minimum.
    return min(change.live.nodes, change.size.max)


def pool_inputs(change: PoolChange) -> dict[str, Any]:
    pool = change.pool
    spec, azure, existing = pool.spec, pool.spec.azure, pool.cluster.spec.existing
    # Left to itself, AKS takes an ephemeral disk wherever one fits, and such a node cannot be deallocated.
    deallocates = "deallocate" in (azure.scale_down_mode, azure.eviction_policy)
    disk_type = azure.disk_type or ("managed" if deallocates else None)
    return _without_none(
        {
            "agent_pool_name": pool.cloud_name,
            "mode": spec.role.title(),
            "type": "VirtualMachineScaleSets",
            "vm_size": pool.sizes[0],
            "count": node_count(change),
            "enable_auto_scaling": spec.autoscale is not None,
            "min_count": spec.autoscale and change.size.min,
            "max_count": spec.autoscale and change.size.max,
            # An omitted set may keep its old value, so empty ones are sent too.
            "node_labels": pool.labels,
            "node_taints": [str(taint) for taint in pool.taints],
            "tags": change.tags,
            "orchestrator_version": _version(change),
            "upgrade_settings": _upgrade_settings(change),
            "scale_down_mode": azure.scale_down_mode.title(),
            "os_type": "Windows" if pool.is_windows else "Linux",
            "os_sku": "AzureLinux" if spec.os == "azurelinux" else None,
            "availability_zones": sorted(set(spec.zones)) or None,
            "max_pods": spec.max_pods or (None if existing else MAX_PODS),
            "os_disk_size_gb": spec.disk_gb or None,
            "os_disk_type": disk_type and disk_type.title(),
            "kubelet_disk_type": "Temporary" if azure.kubelet_disk_type == "temporary" else None,
            "vnet_subnet_id": subnet_id(pool),
            "scale_set_priority": "Spot" if spec.spot else None,
            "scale_set_eviction_policy": azure.eviction_policy.title() if spec.spot else None,
            "spot_max_price": azure.spot_max_price if spec.spot else None,
            "gpu_profile": None if azure.gpu_driver else {"driver": "None"},
            **api_inputs(azure),
            "kubelet_config": azure.kubelet.model_dump(mode="json", exclude_none=True) or None,
        }
    )


def pool_version(change: PoolChange, changes: Changes) -> str:
    """The Kubernetes version that the pool has after this run."""
    live = change.live.settings["version"] if change.live else changes.live and changes.live.version
    return windows.version(change.pool) or live or ""


def windows_release(change: PoolChange, changes: Changes) -> str:
    """The release of a new Windows pool. Containers are built for one, so a successor keeps it."""
    pool, old = change.pool, change.predecessor
    before = windows.live_release(change.recorded or {})
    if old and not before and windows.RELEASE not in _deployed(old, changes):
        before = windows.live_release(old.raw)
    if before in ("2022", "2025") and not pool.spec.azure.windows_release:
        return before
    return windows.release(pool, pool_version(change, changes))


def windows_image(change: PoolChange, changes: Changes) -> dict[str, Any]:
    """The further inputs of a new Windows pool. There are none where AKS's default is sure to be right."""
    year = windows_release(change, changes)
    if year == "2025":
        return {"os_sku": "Windows2025", "enable_fips": True}
    is_default = minor(pool_version(change, changes)) < windows.NEW_DEFAULT_FROM
    return {} if is_default and not change.pool.spec.azure.windows_release else {"os_sku": "Windows2022"}


def _deployed(pool: LivePool, changes: Changes) -> dict[str, Any]:
    return changes.state.pool_settings(names.logical(pool.name, changes.cluster.owner)) or {}


def subnet_of_existing(change: PoolChange, changes: Changes) -> str | None:
    """A live pool keeps its subnet. A new one takes a System pool's, or what its predecessor was left to."""
    pools = changes.live.pools.values() if changes.live else ()
    system, old = next((pool for pool in pools if pool.role == "system"), None), change.predecessor
    if old and system and ("azure.subnetId" in _deployed(old, changes) or changes.was_set("azure.subnetId")):
        old = None
    model = change.live or old or system
    return model.settings["azure.subnetId"] if model else None


def _version(change: PoolChange) -> str | None:
    """Naming the patch that a pool runs already renews nothing, so the pool goes on asking for its minor."""
    wanted: str | None = change.settings.get("version")
    if change.live is None:
        return wanted
    recorded = (change.recorded or {}).get("orchestratorVersion")
    if wanted and wanted == change.live.settings["version"] and wanted.startswith(f"{recorded}."):
        return str(recorded)
    return wanted or change.live.raw.get("orchestratorVersion")


def _upgrade_settings(change: PoolChange) -> dict[str, Any]:
    """Sent whole, since Azure keeps what is left out. Spot pools take neither amount."""
    spec = change.pool.spec
    surge, unavailable = spec.upgrade.max_surge, spec.upgrade.max_unavailable
    live = (change.live.raw.get("upgradeSettings") if change.live else None) or {}
    removed = (change.deployed or {}).keys() & {"upgrade.maxSurge", "upgrade.maxUnavailable"}
    if spec.adopt and change.live and not (surge or unavailable or removed):
        surge, unavailable = live.get("maxSurge"), live.get("maxUnavailable")
    elif spec.spot:
        # The rules allow a spot pool only zeros. Send those that Azure has, or the plan would show an update.
        surge, unavailable = surge and live.get("maxSurge"), unavailable and live.get("maxUnavailable")
    else:
        surge = surge or (DEFAULT_SURGE if (unavailable or "0").rstrip("%") == "0" else "0")
        unavailable = unavailable or "0"
    return _without_none(
        {
            "max_surge": surge,
            "max_unavailable": unavailable,
            "drain_timeout_in_minutes": spec.azure.drain_timeout_minutes,
            "node_soak_duration_in_minutes": spec.azure.soak_minutes,
        }
    )
