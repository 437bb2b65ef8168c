"""azurerm's clusters and pools. Version 4 renamed several flags of version 3; both spellings are read."""

import re
from contextlib import suppress
from functools import partial
from ipaddress import ip_network

from nodepools.clouds.aks.definition import MAX_PODS, OWN_PREFIX, SPOT_KEY
from nodepools.spec import Taint
from nodepools.spec.rules.reporter import UUID
from nodepools.spec.taints import SYSTEM_TAINT
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, scaling, unless
from nodepools_cli.importer.karpenter.aks import AKS
from nodepools_cli.importer.terraform import aks_profiles
from nodepools_cli.importer.terraform.inventory import Instance, Instances
from nodepools_cli.importer.terraform.karpenter import Karpenters

_CLUSTER = "azurerm_kubernetes_cluster"
_LINUX = {"Ubuntu": None} | dict.fromkeys(
    ("AzureLinux", "AzureLinux3", "CBLMariner", "Mariner"), "azurelinux"
)
_WINDOWS = {"Windows2022": "2022", "Windows2025": "2025"}
_DEALLOCATE = {"Delete": None, "Deallocate": "deallocate"}
_NODE_OS_UPGRADES = {
    "NodeImage": None,
    "SecurityPatch": "securityPatch",
    "Unmanaged": "unmanaged",
    "None": "none",
}
_RESULTS = (
    "fqdn private_fqdn portal_fqdn kube_config kube_config_raw kube_admin_config kube_admin_config_raw "
    "node_resource_group_id oidc_issuer_url current_kubernetes_version"
)


def _kubelet(config: Block, windows: bool) -> Entry:
    quota = config.flag("cpu_cfs_quota_enabled")
    return {
        "cpuManagerPolicy": config.text("cpu_manager_policy"),
        "cpuCfsQuota": unless(quota, False) if windows else quota,  # azurerm records false for Windows.
        "cpuCfsQuotaPeriod": config.text("cpu_cfs_quota_period"),
        "topologyManagerPolicy": config.text("topology_manager_policy"),
        "imageGcHighThreshold": config.whole("image_gc_high_threshold") or None,
        "imageGcLowThreshold": config.whole("image_gc_low_threshold") or None,
        "allowedUnsafeSysctls": config.texts("allowed_unsafe_sysctls"),
        "containerLogMaxSizeMb": config.whole("container_log_max_size_mb") or None,
        "containerLogMaxFiles": config.whole("container_log_max_line")
        or config.whole("container_log_max_files")
        or None,
        "podMaxPids": config.whole("pod_max_pid") or None,
    }


def _azure(pool: Block, spot: bool, windows: bool) -> Entry:
    upgrade = pool.block("upgrade_settings")
    pool.skip_defaults(spot_max_price=-1)
    price = pool.number("spot_max_price") if spot else None
    drain = upgrade.whole("drain_timeout_in_minutes")
    return {
        "diskType": pool.choice("os_disk_type", {"Managed": "managed", "Ephemeral": "ephemeral"}),
        "kubeletDiskType": pool.choice("kubelet_disk_type", {"OS": None, "Temporary": "temporary"}),
        "subnetId": pool.text("vnet_subnet_id"),
        "podSubnetId": pool.text("pod_subnet_id") if pool.draft.adopt else None,
        "spotMaxPrice": price if price and price > 0 else None,
        "evictionPolicy": pool.choice("eviction_policy", _DEALLOCATE),
        "hostEncryption": pool.flag("host_encryption_enabled", "enable_host_encryption") or None,
        "windowsRelease": pool.choice("os_sku", _WINDOWS) if windows else None,
        "fips": pool.flag("fips_enabled") or None,
        "ultraSsd": pool.flag("ultra_ssd_enabled") or None,
        "publicIp": pool.flag("node_public_ip_enabled", "enable_node_public_ip") or None,
        "gpuDriver": pool.choice("gpu_driver", {"Install": None, "None": False}),
        "gpuInstanceProfile": pool.text("gpu_instance"),
        "proximityPlacementGroupId": pool.text("proximity_placement_group_id"),
        "capacityReservationGroupId": pool.text("capacity_reservation_group_id"),
        "kubelet": _kubelet(pool.block("kubelet_config"), windows),
        "scaleDownMode": pool.choice("scale_down_mode", _DEALLOCATE),
        "drainTimeoutMinutes": unless(drain, 0, 30),
        "soakMinutes": upgrade.whole("node_soak_duration_in_minutes") or None,
    }


def _labels(pool: Block) -> dict[str, str]:
    """Without those that AKS sets itself, which azurerm reads back with the user's."""
    labels = pool.pairs("node_labels")
    own = [key for key in labels if key.startswith(OWN_PREFIX)]
    if unknown := [key for key in own if key != SPOT_KEY]:
        pool.note("node_labels", f"{', '.join(unknown)}: not carried over, as AKS sets these itself")
    return {key: value for key, value in labels.items() if key not in own}


def _add_pool(
    cluster: Entry, pool: Block, fallback_name: str, system: bool, versions: set[str | None]
) -> None:
    """`versions` are the spellings of the control plane's. A pool behind it is held where it is."""
    draft, name = pool.draft, pool.text("name") or fallback_name
    spot = bool(pool.choice("priority", {"Regular": False, "Spot": True}))
    windows = pool.choice("os_type", {"Linux": None, "Windows": "windows"})
    taints = [taint for taint in pool.taints("node_taints") if not (spot and taint.key == SPOT_KEY)]
    if pool.flag("only_critical_addons_enabled"):
        taints.append(Taint.model_validate(SYSTEM_TAINT))
    nodes: Entry = {"count": pool.whole("node_count")}
    if pool.flag("auto_scaling_enabled", "enable_auto_scaling"):
        low, high = pool.whole("min_count"), pool.whole("max_count")
        nodes = scaling(low, high, nodes["count"])
        if low is not None and low == high:
            nodes = {"autoscale": {"min": low, "max": high}}
    upgrade, version = pool.block("upgrade_settings"), pool.text("orchestrator_version")
    surge, unavailable = (None if spot else upgrade.text(key) for key in ("max_surge", "max_unavailable"))
    if cluster["azure"].get("patchUpgrades") and version not in {None, *versions}:
        pool.note("orchestrator_version", "is not carried over, as patch upgrades move all pools together")
        version = None
    max_pods = pool.whole("max_pods")
    entry = {
        "adopt": name if draft.adopt else None,
        "role": "system" if system else None,
        "size": pool.text("vm_size"),
        **nodes,
        "os": windows or pool.choice("os_sku", _LINUX),
        "zones": sorted({*pool.texts("zones"), *pool.texts("availability_zones")}),
        "spot": spot or None,
        "diskGb": pool.whole("os_disk_size_gb") or None,
        "maxPods": max_pods if max_pods and (draft.adopt or max_pods != MAX_PODS) else None,
        "version": unless(version, *versions),
        "taints": taints,
        "labels": _labels(pool),
        "tags": pool.pairs("tags"),
        "upgrade": {"maxSurge": unless(surge, "10%"), "maxUnavailable": unless(unavailable, "0")},
        "azure": _azure(pool, spot, bool(windows)),
    }
    pool.block("windows_profile").skip_defaults(outbound_nat_enabled=True)
    pool.skip("kubernetes_cluster_id", "temporary_name_for_rotation", "node_image_version")
    pool.skip_defaults(type="VirtualMachineScaleSets", workload_runtime="OCIContainer")
    draft.add_pool(cluster, name, pool.where(), entry)
    pool.note_rest(
        "has no setting here, so a successor of this pool would lack it"
        if draft.adopt
        else "not carried over"
    )


def _fresh_settings(item: Instance, inventory: Instances) -> Entry:
    network, api = item.block("network_profile"), item.block("api_server_access_profile")
    entra, identity = item.block("azure_active_directory_role_based_access_control"), item.block("identity")
    settings: Entry = {
        "version": item.text("kubernetes_version") or item.peek("current_kubernetes_version"),
        "tags": item.pairs("tags"),
        "autoscaler": aks_profiles.autoscaler(item.block("auto_scaler_profile")),
        "azure": {
            "tier": item.choice(
                "sku_tier", {"Free": None, "Paid": "standard", "Standard": "standard", "Premium": "premium"}
            ),
            "subnetId": item.block("default_node_pool").peek("vnet_subnet_id"),
            "identityId": next(iter(identity.texts("identity_ids")), None),
            "podCidr": unless(network.text("pod_cidr"), "10.244.0.0/16"),
            "serviceCidr": unless(network.text("service_cidr"), "10.0.0.0/16"),
            "privateCluster": item.flag("private_cluster_enabled") or None,
            "authorizedIpRanges": sorted(
                {*api.texts("authorized_ip_ranges"), *item.texts("api_server_authorized_ip_ranges")}
            ),
            "nodeOsUpgrades": item.choice("node_os_upgrade_channel", _NODE_OS_UPGRADES)
            or item.choice("node_os_channel_upgrade", _NODE_OS_UPGRADES),
            "workloadIdentity": item.flag("workload_identity_enabled") or None,
            **aks_profiles.azure_settings(item, inventory),
        },
    }
    if settings["azure"]["patchUpgrades"] and (settings["version"] or "").count(".") == 2:
        item.note("kubernetes_version", "only the minor is written, as AKS chooses the patch")
        settings["version"] = settings["version"].rpartition(".")[0]
    if entra:
        settings["azure"]["entraId"] = {
            "adminGroupIds": entra.texts("admin_group_object_ids"),
            "azureRbac": bool(entra.flag("azure_rbac_enabled")),
            "disableLocalAccounts": item.flag("local_account_disabled") or None,
        }
    if len(identity.texts("identity_ids")) > 1:
        identity.note("identity_ids", "only the first is carried over")
    entra.skip_defaults(managed=True)
    identity.skip("principal_id", "tenant_id")
    identity.skip_defaults(type="UserAssigned" if settings["azure"]["identityId"] else "SystemAssigned")
    _skip_network_defaults(network)
    item.skip(*_RESULTS.split())
    # AKS names the identity that it makes for the kubelets after the cluster.
    kubelet_identity = item.block("kubelet_identity")
    if (kubelet_identity.peek("user_assigned_identity_id") or "").endswith(f"/{item.peek('name')}-agentpool"):
        kubelet_identity.skip(*kubelet_identity.data)
    item.block("storage_profile").skip_defaults(
        disk_driver_enabled=True, file_driver_enabled=True, snapshot_controller_enabled=True
    )
    item.skip_defaults(role_based_access_control_enabled=True, run_command_enabled=True)
    item.skip_defaults(public_network_access_enabled=True, support_plan="KubernetesOfficial")
    item.skip_defaults(oidc_issuer_enabled=True)
    return settings


def _skip_network_defaults(network: Block) -> None:
    if network and (network.peek("network_plugin_mode") or "").lower() != "overlay":
        network.note("network_plugin", "the copy uses Azure CNI Overlay")
    network.skip_defaults(network_plugin="azure", network_plugin_mode="overlay")
    network.skip_defaults(load_balancer_sku="standard", ip_versions=["IPv4"])
    network.skip_defaults(pod_cidrs=[network.peek("pod_cidr")], service_cidrs=[network.peek("service_cidr")])
    with suppress(ValueError, IndexError):
        network.skip_defaults(dns_service_ip=str(ip_network(network.peek("service_cidr") or "")[10]))


def _add_cluster(item: Instance, inventory: Instances) -> Entry:
    draft = item.draft
    settings: Entry = (
        {"azure": {"resourceGroup": item.text("resource_group_name")}}
        if draft.adopt
        else _fresh_settings(item, inventory)
    )
    settings["azure"]["subscriptionId"] = _subscription(item.peek("id"))
    return draft.add_cluster(item.text("name") or item.label, "azure", item.text("location"), settings)


def _subscription(resource_id: str | None) -> str | None:
    found = re.match(rf"/subscriptions/({UUID})/", resource_id or "")
    return found[1] if found else None


def _versions(cluster: Instance | None) -> set[str | None]:
    if not cluster:
        return set()
    return {cluster.peek("kubernetes_version"), cluster.peek("current_kubernetes_version")}


def _provisioning(cluster: Instance) -> tuple[bool, bool]:
    """Whether node auto-provisioning is on, and whether AKS makes NodePools for it."""
    profile = cluster.block("node_provisioning_profile")
    is_on = bool(profile.choice("mode", {"Auto": True, "Manual": False}))
    return is_on, profile.choice("default_node_pools", {"Auto": True, "None": False}) is not False and is_on


def _has(inventory: Instances, cluster: Instance, member: Instance) -> bool:
    return inventory.find(member, None, inventory.all(_CLUSTER)) is cluster


def read(inventory: Instances) -> None:
    entries: dict[Instance | str, Entry] = {}
    provisioning = {item: _provisioning(item) for item in inventory.all(_CLUSTER)}
    for item in inventory.all(_CLUSTER):
        entries[item] = _add_cluster(inventory.use(item), inventory)
        if default := item.block("default_node_pool"):
            _add_pool(entries[item], default, "system", True, _versions(item))
            if item.draft.adopt:
                default.remark(
                    "it is part of the cluster resource, so `state rm` cannot release it alone. Before "
                    "`up`, add `lifecycle { ignore_changes = [default_node_pool] }` to the cluster"
                )
        item.finish_cluster()
    for pool, owner in inventory.pools(f"{_CLUSTER}_node_pool", _CLUSTER, "kubernetes_cluster_id"):
        cluster_id = pool.peek("kubernetes_cluster_id") or ""
        key = owner if owner is not None else cluster_id
        if key not in entries:
            entries[key] = _add_absent_cluster(pool, owner, cluster_id)
        system = bool(pool.choice("mode", {"System": True, "User": False}))
        _add_pool(entries[key], pool, pool.label, system, _versions(owner))
    karpenters = Karpenters(inventory, AKS)
    for item, (is_on, has_default_pools) in provisioning.items():
        own = karpenters.of(partial(_has, inventory, item))
        usual = has_default_pools or (is_on and not own.pools)
        own.add(entries[item], item.where("node_provisioning_profile"), lambda _: {}, usual)


def _add_absent_cluster(pool: Instance, looked_up: Instance | None, cluster_id: str) -> Entry:
    """For pools whose cluster is managed elsewhere."""
    match = re.search(r"(?i)/resourceGroups/([^/]+)/.*/managedClusters/([^/]+)", cluster_id)
    group, name = match.groups() if match else (None, "cluster")
    pool.remark("its cluster is not among these resources; check the cluster's settings")
    settings: Entry = {"azure": {"resourceGroup": group}}
    if not pool.draft.adopt:
        settings = {"version": looked_up.peek("kubernetes_version") if looked_up else None, "azure": {}}
    settings["azure"]["subscriptionId"] = _subscription(cluster_id)
    return pool.draft.add_cluster(name, "azure", looked_up.peek("location") if looked_up else None, settings)
