"""The cluster's network, add-on and autoscaler profiles, as they are sent and as they are read back.

`managed` holds the settings that config sets or once set, by path. Azure keeps what a request leaves out, so
a setting that was removed is sent with Azure's default.
"""

from collections.abc import Mapping
from ipaddress import ip_network
from typing import Any

from nodepools.clouds.aks.settings import AzureCluster
from nodepools.spec.cluster import minutes
from nodepools.spec.grants import at

Managed = Mapping[str, Any]

_KEY_VAULT, _POLICY, _INSIGHTS = "azureKeyvaultSecretsProvider", "azurepolicy", "omsagent"
_WORKSPACE = "logAnalyticsWorkspaceResourceID"
_AUTOSCALER = {
    "autoscaler.expander": ("expander", "{}", "random"),
    "autoscaler.scaleDownUnneededMinutes": ("scale_down_unneeded_time", "{}m", 10),
    "autoscaler.scaleDownUtilization": ("scale_down_utilization_threshold", "{}", 0.5),
    "autoscaler.balanceSimilarPools": ("balance_similar_node_groups", "{}", False),
}
"""By setting: Azure's name for it, the form of its text, and its default."""


def network_policy(azure: AzureCluster) -> str:
    return azure.network_policy or ("cilium" if azure.network_dataplane == "cilium" else "none")


def sets_egress(managed: Managed) -> bool:
    return "azure.outboundIpIds" in managed or "azure.outboundIpPrefixIds" in managed


def network(azure: AzureCluster, managed: Managed) -> dict[str, Any]:
    profile: dict[str, Any] = {
        "network_plugin": "azure",
        "network_plugin_mode": "overlay",
        "load_balancer_sku": "standard",
        "pod_cidr": azure.pod_cidr,
        "service_cidr": azure.service_cidr,
        "dns_service_ip": str(ip_network(azure.service_cidr)[10]),
    }
    if azure.network_dataplane != "azure":
        profile["network_dataplane"] = azure.network_dataplane
    if (policy := network_policy(azure)) != "none":
        profile["network_policy"] = policy
    if azure.outbound_type != "loadBalancer":
        profile["outbound_type"] = azure.outbound_type.replace("Nat", "NAT")
    elif sets_egress(managed):
        profile["load_balancer_profile"] = _egress(azure)
    return profile


def _egress(azure: AzureCluster) -> dict[str, Any]:
    if azure.outbound_ip_ids:
        return {"outbound_ips": {"public_ips": [{"id": id_} for id_ in azure.outbound_ip_ids]}}
    if prefixes := azure.outbound_ip_prefix_ids:
        return {"outbound_ip_prefixes": {"public_ip_prefixes": [{"id": id_} for id_ in prefixes]}}
    return {"managed_outbound_ips": {"count": 1}}


def addons(azure: AzureCluster, managed: Managed) -> dict[str, Any]:
    insights: dict[str, Any] = {"enabled": False}
    if workspace := azure.log_analytics_workspace_id:
        insights = {"enabled": True, "config": {_WORKSPACE: workspace, "useAADAuth": "true"}}
    by_setting = {
        "azure.keyVaultSecrets": (_KEY_VAULT, {"enabled": azure.key_vault_secrets}),
        "azure.azurePolicy": (_POLICY, {"enabled": azure.azure_policy}),
        "azure.logAnalyticsWorkspaceId": (_INSIGHTS, insights),
    }
    return dict(addon for path, addon in by_setting.items() if path in managed)


def autoscaler(managed: Managed) -> dict[str, str]:
    return {
        name: form.format(default if managed[path] is None else managed[path]).lower()
        for path, (name, form, default) in _AUTOSCALER.items()
        if path in managed
    }


def _lower_keys(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """The portal and the CLI write add-ons' names and keys in different cases."""
    return {key.lower(): value for key, value in (values or {}).items()}


def sent_settings(cluster: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that every update sends, by config path, from Azure's description or from state."""
    channel = at(cluster, "autoUpgradeProfile.nodeOSUpgradeChannel") or "None"
    return {
        "azure.authorizedIpRanges": at(cluster, "apiServerAccessProfile.authorizedIPRanges") or [],
        "azure.privateCluster": bool(at(cluster, "apiServerAccessProfile.enablePrivateCluster")),
        "azure.tier": (at(cluster, "sku.tier") or "free").lower(),
        "azure.workloadIdentity": bool(at(cluster, "securityProfile.workloadIdentity.enabled")),
        "azure.nodeOsUpgrades": channel[0].lower() + channel[1:],
        "azure.entraId": {
            "adminGroupIds": at(cluster, "aadProfile.adminGroupObjectIDs") or [],
            "azureRbac": bool(at(cluster, "aadProfile.enableAzureRBAC")),
            "disableLocalAccounts": bool(cluster.get("disableLocalAccounts")),
        },
    }


def live_settings(cluster: Mapping[str, Any]) -> dict[str, Any]:
    """By config path, given Azure's description of the cluster."""
    net, scaler = cluster.get("networkProfile") or {}, cluster.get("autoScalerProfile") or {}
    addresses = at(net, "loadBalancerProfile.outboundIPs.publicIPs") or ()
    prefixes = at(net, "loadBalancerProfile.outboundIPPrefixes.publicIPPrefixes") or ()
    enabled = {
        name: _lower_keys(addon.get("config"))
        for name, addon in _lower_keys(cluster.get("addonProfiles")).items()
        if addon.get("enabled")
    }
    return {
        "autoscaler.expander": scaler.get("expander", "random"),
        "autoscaler.scaleDownUnneededMinutes": minutes(scaler.get("scaleDownUnneededTime", "10m")),
        "autoscaler.scaleDownUtilization": float(scaler.get("scaleDownUtilizationThreshold") or 0.5),
        "autoscaler.balanceSimilarPools": scaler.get("balanceSimilarNodeGroups", "").lower() == "true",
        "azure.networkDataplane": net.get("networkDataplane") or "azure",
        "azure.networkPolicy": net.get("networkPolicy") or "none",
        "azure.outboundType": net.get("outboundType", "loadBalancer").replace("NAT", "Nat"),
        "azure.outboundIpIds": [item["id"] for item in addresses],
        "azure.outboundIpPrefixIds": [item["id"] for item in prefixes],
        "azure.privateDnsZoneId": at(cluster, "apiServerAccessProfile.privateDNSZone") or "system",
        "azure.patchUpgrades": at(cluster, "autoUpgradeProfile.upgradeChannel") == "patch",
        "azure.logAnalyticsWorkspaceId": enabled.get(_INSIGHTS, {}).get(_WORKSPACE.lower()),
        "azure.keyVaultSecrets": _KEY_VAULT.lower() in enabled,
        "azure.azurePolicy": _POLICY in enabled,
    }
