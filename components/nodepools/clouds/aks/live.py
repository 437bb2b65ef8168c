"""Azure's description of a cluster, in config's terms."""

from typing import Any

from nodepools.clouds.aks import profiles, windows
from nodepools.clouds.aks.definition import OWN_PREFIX, SPOT_KEY
from nodepools.clouds.aks.settings import AzureKubelet, AzurePool
from nodepools.discovery.live import LiveCluster, LivePool, is_closed, taint_list
from nodepools.spec.fields import api_values

_KUBELET_KEYS = {
    field.alias.lower(): field.alias for field in AzureKubelet.model_fields.values() if field.alias
}
_OF_KARPENTER = "aksmanagedap"
"""The agent pool in which AKS may keep the machines of all NodePools. No user's pool can have this name."""


def agent_pools(live: LiveCluster | None) -> list[LivePool]:
    """The pools that Azure's API knows, which leaves out Karpenter's."""
    return [pool for pool in live.pools.values() if not pool.is_karpenter] if live else []


def live_cluster(found: dict[str, Any]) -> LiveCluster:
    listed = found.get("agentPoolProfiles") or ()
    pools = [live_pool(found["id"], profile) for profile in listed if profile.get("name") != _OF_KARPENTER]
    return LiveCluster(
        id=found["id"],
        region=found["location"].lower().replace(" ", ""),
        version=found.get("currentKubernetesVersion") or found["kubernetesVersion"],
        tags=found.get("tags") or {},
        pools={pool.name: pool for pool in pools},
        raw=found,
        settings=profiles.live_settings(found),
        status=found.get("provisioningState") or "",
    )


def live_pool(cluster_id: str, profile: dict[str, Any]) -> LivePool:
    get = profile.get
    nodes, scales = int(get("count") or 0), bool(get("enableAutoScaling"))
    upgrade = get("upgradeSettings") or {}
    azure_linux = str(get("osSKU")).startswith(("AzureLinux", "CBLMariner", "Mariner"))
    kubelet = {
        _KUBELET_KEYS[key.lower()]: value
        for key, value in (get("kubeletConfig") or {}).items()
        if key.lower() in _KUBELET_KEYS
    }
    # AKS may list labels of its own. Only the one for spot pools is also sent.
    labels = {
        key: value
        for key, value in (get("nodeLabels") or {}).items()
        if key == SPOT_KEY or not key.startswith(OWN_PREFIX)
    }
    settings = {
        "role": get("mode", "User").lower(),
        "size": [get("vmSize")],
        "autoscale": scales,
        "min": int(get("minCount") or 0) if scales else nodes,
        "max": int(get("maxCount") or 0) if scales else nodes,
        "labels": labels,
        "taints": taint_list(get("nodeTaints")),
        "tags": get("tags") or {},
        "os": "windows" if get("osType") == "Windows" else "azurelinux" if azure_linux else "linux",
        "zones": sorted(get("availabilityZones") or ()),
        "spot": get("scaleSetPriority") == "Spot",
        "diskGb": get("osDiskSizeGB"),
        "maxPods": get("maxPods"),
        "version": get("currentOrchestratorVersion") or get("orchestratorVersion") or "",
        "upgrade.maxSurge": upgrade.get("maxSurge"),
        "upgrade.maxUnavailable": upgrade.get("maxUnavailable"),
        "azure.drainTimeoutMinutes": upgrade.get("drainTimeoutInMinutes") or 30,
        "azure.soakMinutes": upgrade.get("nodeSoakDurationInMinutes") or 0,
        "azure.scaleDownMode": get("scaleDownMode", "Delete").lower(),
        "azure.diskType": get("osDiskType", "Managed").lower(),
        "azure.kubeletDiskType": get("kubeletDiskType", "OS").lower(),
        "azure.subnetId": get("vnetSubnetID"),
        "azure.spotMaxPrice": get("spotMaxPrice") or -1,
        "azure.evictionPolicy": get("scaleSetEvictionPolicy", "Delete").lower(),
        "azure.gpuDriver": (get("gpuProfile") or {}).get("driver") != "None",
        "azure.kubelet": kubelet,
        windows.RELEASE: windows.live_release(profile),
        **api_values(AzurePool, "azure", profile),
    }
    if settings["spot"]:  # It takes neither amount, so a zero in config is no drift.
        del settings["upgrade.maxSurge"], settings["upgrade.maxUnavailable"]
    if settings[windows.RELEASE] == "2025":  # It is on whatever config says.
        del settings["azure.fips"]
    name = get("name", "")
    return LivePool(
        "aks",
        name,
        f"{cluster_id}/agentPools/{name}",
        nodes,
        get("provisioningState", ""),
        settings,
        profile,
        closed=is_closed(get("nodeTaints")),
        fewest_nodes=1 if settings["role"] == "system" else 0,
    )
