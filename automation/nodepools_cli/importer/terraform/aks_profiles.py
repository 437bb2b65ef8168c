"""An azurerm cluster's network, add-ons, upgrades and autoscaler, for a fresh copy."""

from typing import get_args

from nodepools.clouds.aks.definition import ACR_PULL
from nodepools.clouds.aks.settings import Day
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, unless
from nodepools_cli.importer.terraform.inventory import Instance, Instances

_CHANNELS = {"patch": True, "none": None}
_OUTBOUND_TYPES = {
    "loadBalancer": None,
    "managedNATGateway": "managedNatGateway",
    "userAssignedNATGateway": "userAssignedNatGateway",
    "userDefinedRouting": "userDefinedRouting",
}
_AUTOSCALER_DEFAULTS = {
    "empty_bulk_delete_max": "10",
    "max_graceful_termination_sec": "600",
    "max_node_provisioning_time": "15m",
    "max_unready_nodes": 3,
    "max_unready_percentage": 45,
    "new_pod_scale_up_delay": "0s",
    "scale_down_delay_after_add": "10m",
    "scale_down_delay_after_delete": "10s",
    "scale_down_delay_after_failure": "3m",
    "scale_down_unready": "20m",
    "scan_interval": "10s",
    "skip_nodes_with_system_pods": True,
    "daemonset_eviction_for_occupied_nodes_enabled": True,
}


def autoscaler(profile: Block) -> Entry:
    """A state holds the whole profile, also where the code sets none of it."""
    profile.skip_defaults(**_AUTOSCALER_DEFAULTS)
    share = "scale_down_utilization_threshold"
    return {
        "expander": unless(profile.text("expander"), "random"),
        "scaleDownUnneededMinutes": unless(profile.minutes("scale_down_unneeded"), 10),
        "scaleDownUtilization": unless(profile.number(share), 0.5) if profile.text(share) else None,
        "balanceSimilarPools": profile.flag("balance_similar_node_groups") or None,
    }


def azure_settings(cluster: Instance, inventory: Instances) -> Entry:
    key_vault, zone = cluster.block("key_vault_secrets_provider"), cluster.text("private_dns_zone_id")
    key_vault.skip("secret_identity")
    key_vault.skip_defaults(secret_rotation_interval="2m")
    if zone == "None":
        cluster.skip_defaults(private_cluster_public_fqdn_enabled=True)
    return {
        "nodeResourceGroup": _node_group(cluster),
        **_network(cluster.block("network_profile")),
        "privateDnsZoneId": {"System": None, "None": "none"}.get(zone or "System", zone),
        "patchUpgrades": cluster.choice("automatic_upgrade_channel", _CHANNELS)
        or cluster.choice("automatic_channel_upgrade", _CHANNELS),
        "maintenance": _maintenance(cluster),
        "diskEncryptionSetId": cluster.text("disk_encryption_set_id"),
        "registryIds": _registries(cluster, inventory),
        **_logs(cluster, inventory),
        "keyVaultSecrets": bool(key_vault) or None,
        "azurePolicy": cluster.flag("azure_policy_enabled") or None,
    }


def _node_group(cluster: Instance) -> str | None:
    name = cluster.text("node_resource_group")
    made_by_aks = "_".join(["MC", *(cluster.peek(key) or "" for key in ("resource_group_name", "name")), ""])
    if not name or name.lower().startswith(made_by_aks.lower()):
        return None
    cluster.note("node_resource_group", "AKS makes this group, so rename it if the original cluster stays")
    return name


def _network(network: Block) -> Entry:
    balancer, gateway = network.block("load_balancer_profile"), network.block("nat_gateway_profile")
    for block, idle_minutes in ((balancer, 30), (gateway, 4)):
        block.skip("effective_outbound_ips")
        block.skip_defaults(managed_outbound_ip_count=1, idle_timeout_in_minutes=idle_minutes)
    balancer.skip_defaults(backend_pool_type="NodeIPConfiguration")
    for key in ("outbound_ip_address_ids", "outbound_ip_prefix_ids"):
        if balancer.texts(key):
            balancer.note(key, "an address serves one cluster, so free these or name others before `up`")
    return {
        "networkDataplane": network.choice("network_data_plane", {"azure": None, "cilium": "cilium"})
        or network.choice("ebpf_data_plane", {"cilium": "cilium"}),
        "networkPolicy": unless(network.text("network_policy"), "none"),
        "outboundType": network.choice("outbound_type", _OUTBOUND_TYPES),
        "outboundIpIds": balancer.texts("outbound_ip_address_ids"),
        "outboundIpPrefixIds": balancer.texts("outbound_ip_prefix_ids"),
    }


def _maintenance(cluster: Instance) -> Entry | None:
    """azurerm has a window for each kind of upgrade, and we have one for both."""
    keys = ("maintenance_window_auto_upgrade", "maintenance_window_node_os")
    windows = {key: window for key in keys if (window := _weekly(cluster, key))}
    first = next(iter(windows.values()), None)
    for key, window in windows.items():
        if window != first:
            cluster.note(key, f"is not carried over, as both kinds of upgrade get the window of {keys[0]}")
        elif len(windows) == 1:
            cluster.note(key, "becomes the window for both patches and node OS upgrades")
    return first


def _weekly(cluster: Instance, key: str) -> Entry | None:
    if not (window := cluster.block(key)):
        return None
    day = window.choice("day_of_week", {day: day for day in get_args(Day)})
    if (window.text("frequency"), window.whole("interval")) != ("Weekly", 1) or not day:
        window.skip(*window.data)
        cluster.note(key, "is not carried over, as it is not every week")
        return None
    if window.text("utc_offset") not in (None, "+00:00"):
        window.note("utc_offset", "is not carried over, so change the window's day and time to UTC")
    if window.text("start_date"):
        window.note("start_date", "is not carried over, so the window applies at once")
    return {"day": day, "startTime": window.text("start_time"), "hours": unless(window.whole("duration"), 4)}


def _registries(cluster: Instance, inventory: Instances) -> list[str]:
    """Those on which the kubelets' identity has AcrPull."""
    kubelets, found = cluster.block("kubelet_identity").peek("object_id"), []
    for grant in inventory.all("azurerm_role_assignment"):
        role, scope = grant.peek("role_definition_id") or "", grant.peek("scope") or ""
        pulls = role.endswith(ACR_PULL) or (grant.peek("role_definition_name") or "").lower() == "acrpull"
        to_kubelets = kubelets and grant.peek("principal_id") == kubelets
        if pulls and to_kubelets and "/registries/" in scope.lower() and not grant.peek("condition"):
            found.append(inventory.use(grant).text("scope"))
    return sorted(filter(None, found))


def _logs(cluster: Instance, inventory: Instances) -> Entry:
    agent = cluster.block("oms_agent")
    agent.skip("oms_agent_identity")
    agent.skip_defaults(msi_auth_for_monitoring_enabled=True)
    if not (id_ := agent.text("log_analytics_workspace_id")):
        return {}
    workspace = inventory.find(cluster, id_, inventory.all("azurerm_log_analytics_workspace", None), "id")
    if workspace is None:
        agent.note("log_analytics_workspace_id", "if it is in another region, set azure.logAnalyticsRegion")
    region = unless(workspace.peek("location"), cluster.peek("location")) if workspace else None
    return {"logAnalyticsWorkspaceId": id_, "logAnalyticsRegion": region}
