"""What shared code knows of AKS."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nodepools.clouds.definition import (
    HOURS_A_MONTH,
    BootstrapPool,
    CloudDefinition,
    CloudRules,
    NodeClass,
    PoolKind,
    Syntax,
    TagSyntax,
    karpenter_kind,
)
from nodepools.clouds.ranges import same_ranges
from nodepools.spec.catalog import Machine
from nodepools.spec.fields import REPLACE
from nodepools.spec.generation import slug
from nodepools.spec.grants import ANY_ADDRESS, API_SERVER, CLUSTER_ADMIN, Declared, Grant, at, each, ranges
from nodepools.spec.pool import PoolSpec
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.kubernetes import SET_BY_KUBELET
from nodepools.spec.rules.versions import MINOR
from nodepools.spec.taints import Taint

if TYPE_CHECKING:
    from nodepools.component import NodePoolComponent
    from nodepools.discovery.updates import Updates
    from nodepools.scheduling.prediction import NodeModel
    from nodepools.spec.price_lists import PriceReader

MAX_PODS = 250
"""What the pools of a cluster that we make get, unless `maxPods` says otherwise."""
DEFAULT_SURGE = "10%"
OWN_PREFIX = "kubernetes.azure.com/"
_OWN_LABELS = ("agentpool", "storageprofile", "storagetier", "accelerator")
SPOT_KEY = f"{OWN_PREFIX}scalesetpriority"
SPOT_TAINT = Taint(key=SPOT_KEY, value="spot", effect="NoSchedule")
_IN_NODE_CLASS = ("subnetId", "hostEncryption", "fips", "gpuDriver", "kubelet")
ACR_PULL = "7f951dda-4ed3-4680-a7ca-43fe172d538d"
"""The id of the built-in role that may pull from a registry."""
_SOVEREIGN = ("china", "usgov", "usdod", "ussec", "usnat")  # These clouds have price lists of their own.
_TIER_USD_AN_HOUR = {"free": 0.0, "standard": 0.10, "premium": 0.60}
_REGIONS = """
    westeurope australiacentral australiacentral2 australiaeast australiasoutheast austriaeast
    belgiumcentral brazilsouth brazilsoutheast canadacentral canadaeast centralindia centralus chilecentral
    chinaeast2 chinaeast3 chinanorth2 chinanorth3 denmarkeast eastasia eastus eastus2 francecentral
    francesouth germanynorth germanywestcentral indonesiacentral israelcentral italynorth japaneast
    japanwest koreacentral koreasouth malaysiawest mexicocentral newzealandnorth northcentralus northeurope
    norwayeast norwaywest polandcentral qatarcentral southafricanorth southafricawest southcentralus
    southeastasia southindia spaincentral swedencentral swedensouth switzerlandnorth switzerlandwest
    uaecentral uaenorth uksouth ukwest usgovarizona usgovtexas usgovvirginia westcentralus westindia westus
    westus2 westus3
"""


def resource_group(cluster: Cluster) -> str:
    return cluster.spec.azure.resource_group or f"{cluster.name}-rg"


def subnet_id(pool: Pool) -> str | None:
    return pool.spec.azure.subnet_id or pool.cluster.spec.azure.subnet_id


def has_own_network(cluster: Cluster) -> bool:
    return bool(cluster.spec.azure.subnet_id) or any(map(subnet_id, cluster.pools.values()))


def _same_ids(wanted: Iterable[str], live: Iterable[str]) -> bool:
    return set(map(str.lower, wanted)) == set(map(str.lower, live))


def _same_sign_in(wanted: Mapping[str, Any], live: Mapping[str, Any]) -> bool:
    same_switches = all(wanted.get(key, False) == live[key] for key in ("azureRbac", "disableLocalAccounts"))
    return same_switches and _same_ids(wanted.get("adminGroupIds", ()), live["adminGroupIds"])


class Aks(CloudDefinition):
    name, title = "azure", "AKS"
    kinds = (
        PoolKind(
            "aks",
            "AKS",
            "azure-native:containerservice:AgentPool",
            count_input="count",
            name_label="kubernetes.azure.com/agentpool",
            image_label="kubernetes.azure.com/node-image-version",
            label_domains=("kubernetes.azure.com",),
            refused_labels={*SET_BY_KUBELET, *_OWN_LABELS},
        ),
        karpenter_kind(
            "aks_karpenter",
            "AKS Karpenter pools",
            NodeClass("karpenter.azure.com", "v1beta1", "AKSNodeClass", "aksnodeclasses"),
            edits={f"azure.{key}": REPLACE for key in _IN_NODE_CLASS},
            label_domains=("kubernetes.azure.com",),
            refused_labels=_OWN_LABELS,
        ),
    )
    kind_setting = "provisioner"
    bootstrap_pool = BootstrapPool("default")

    used_when_existing = ("azure.subscriptionId", "azure.resourceGroup", "azure.subnetId")
    irreversible_settings = ("azure.entraId",)
    identity_settings = (("azure", "subscriptionId"), ("azure", "resourceGroup"))
    changed_only_by_hand = (
        "azure.networkDataplane",
        "azure.networkPolicy",
        "azure.outboundType",
        "azure.privateDnsZoneId",
    )
    watched_settings = (
        *changed_only_by_hand,
        "autoscaler.expander",
        "autoscaler.scaleDownUnneededMinutes",
        "autoscaler.scaleDownUtilization",
        "autoscaler.balanceSimilarPools",
        "azure.outboundIpIds",
        "azure.outboundIpPrefixIds",
        "azure.patchUpgrades",
        "azure.maintenance",
        "azure.registryIds",
        "azure.logAnalyticsWorkspaceId",
        "azure.keyVaultSecrets",
        "azure.azurePolicy",
    )
    comparisons: ClassVar = {
        **dict.fromkeys(("azure.outboundIpIds", "azure.outboundIpPrefixIds", "azure.registryIds"), _same_ids),
        "azure.authorizedIpRanges": same_ranges,
        "azure.entraId": _same_sign_in,
    }
    other_key_names: ClassVar = {
        "AzurePool": {
            "diskType": "os_disk_type",
            "subnetId": "vnet_subnet_id",
            "hostEncryption": "host_encryption_enabled enable_host_encryption enable_encryption_at_host",
            "fips": "fips_enabled enable_fips",
            "publicIp": "node_public_ip_enabled enable_node_public_ip",
            "kubelet": "kubelet_config",
            "windowsRelease": "windows_version windows_server",
        },
        "AzureCluster": {
            "resourceGroup": "resource_group_name",
            "tier": "sku_tier",
            "nodeOsUpgrades": "node_os_upgrade_channel node_os_channel_upgrade",
            "privateCluster": "private_cluster_enabled",
            "authorizedIpRanges": "api_server_authorized_ip_ranges",
            "networkDataplane": "network_data_plane",
            "outboundIpIds": "outbound_ip_address_ids",
            "patchUpgrades": "automatic_upgrade_channel automatic_channel_upgrade",
            "maintenance": "maintenance_window maintenance_window_auto_upgrade maintenance_window_node_os",
            "registryIds": "attached_acr_id_map",
            "logAnalyticsWorkspaceId": "oms_agent",
            "keyVaultSecrets": "key_vault_secrets_provider",
            "azurePolicy": "azure_policy_enabled",
        },
    }
    regions = tuple(_REGIONS.split())
    region_pattern = r"[a-z]{5,}\d?[a-z]*"
    cluster_name_syntax = Syntax(
        r"[a-zA-Z0-9]([\w-]{0,61}[a-zA-Z0-9])?", "63 letters, digits, - and _, with no - or _ at an end"
    )
    pool_name_pattern = r"[a-z][a-z0-9]{0,11}"
    version_syntax = Syntax(rf"{MINOR}(\.\d{{1,3}})?", '"1.36" or "1.36.2"')
    tag_syntax = TagSyntax(
        key=r"[^<>%&\\?/\x00-\x1f]{1,512}",
        value=r"[^\x00-\x1f]{0,256}",
        description=r"a key has up to 512 characters without < > % & \ ? /, and a value up to 256",
        reserved_prefixes="nodepools-",
        max_count=50,
    )
    operating_systems = ("linux", "azurelinux", "windows")
    spot_label = (SPOT_KEY, "spot")
    requires_system_pool = True
    reservation_settings = ("azure.capacityReservationGroupId",)
    enforces_pool_taints = True

    example_size = "Standard_D4s_v5"
    arm_size_pattern = r"standard_([a-z]+\d+[a-z]*p|.*_gb\d00_)"
    prices_dated = "2026-06-18"
    price_region = "eastus"

    component_type = "nodepools:index:AksNodePoolComponent"
    cluster_type = "azure-native:containerservice:ManagedCluster"
    unlisted_provider_settings = ("oidcAudience", "skipReadOnUpdate")
    bookkeeping_inputs = ("agentPoolProfiles",)
    minor_version_inputs = ("kubernetesVersion", "orchestratorVersion")
    predictable_ids: ClassVar = {
        "azure-native:authorization:RoleAssignment": (
            "{scope}/providers/Microsoft.Authorization/roleAssignments/{roleAssignmentName}"
        ),
        "azure-native:monitor:DataCollectionRuleAssociation": (
            "{resourceUri}/providers/Microsoft.Insights/dataCollectionRuleAssociations/{associationName}"
        ),
    }
    refresh_rewrites_inputs = True

    def rules(self) -> CloudRules:
        from nodepools.clouds.aks import rules

        return rules

    def node_model(self) -> "NodeModel":
        from nodepools.clouds.aks.nodes import AksNodeModel

        return AksNodeModel()

    def price_reader(self) -> "PriceReader":
        from nodepools.clouds.aks import prices

        return prices

    def updates(self) -> type["Updates"]:
        from nodepools.clouds.aks.updates import AksUpdates

        return AksUpdates

    def component(self) -> type["NodePoolComponent"]:
        from nodepools.clouds.aks.component import AksNodePoolComponent

        return AksNodePoolComponent

    def own_kubeconfig(self, stored: str, settings: Mapping[str, Any]) -> str:
        from nodepools.clouds.aks import sign_in

        return sign_in.as_provider(stored, settings)

    def identity(self, cluster: Cluster) -> tuple[str | None, ...]:
        subscription = cluster.spec.azure.subscription_id
        return subscription and subscription.lower(), resource_group(cluster).lower(), cluster.name.lower()

    def control_plane_usd(self, spec: Mapping[str, Any]) -> float | None:
        usd = _TIER_USD_AN_HOUR[spec.get("azure", {}).get("tier", "free")]
        region = spec.get("region", "").replace(" ", "").lower()
        return None if usd and region.startswith(_SOVEREIGN) else round(usd * HOURS_A_MONTH, 2)

    def grants(self, cluster: Declared) -> Iterator[Grant]:
        if inputs := cluster.inputs:
            for group in each(inputs, "aadProfile.adminGroupObjectIDs"):
                yield Grant(f"Entra group {group}", CLUSTER_ADMIN)
            if at(inputs, "aadProfile.enableAzureRBAC"):
                yield Grant("whoever has an AKS RBAC role in Azure", "that role's rights in the cluster")
            if not inputs.get("disableLocalAccounts"):
                yield Grant("whoever can fetch the local admin credential", CLUSTER_ADMIN)
            if at(inputs, "apiServerAccessProfile.enablePrivateCluster") is not True:
                allowed = each(inputs, "apiServerAccessProfile.authorizedIPRanges")
                yield from ranges(allowed or [ANY_ADDRESS], API_SERVER)
        for registry in each(cluster.spec, "azure.registryIds"):
            yield Grant("every node", f"AcrPull on the registry {registry.rpartition('/')[2].lower()}")
        for key, pool in cluster.pools.items():
            if pool.get("azure.publicIp"):
                yield Grant(f"pool {key}", "public addresses")

    def refuses_system_size(self, machine: Machine | None) -> bool:
        return machine is not None and ((machine.vcpus or 2) < 2 or (machine.memory_gib or 4) < 4)

    def kind_of(self, spec: PoolSpec) -> str:
        return "aks_karpenter" if spec.provisioner == "karpenter" else "aks"

    def normalise(self, pool: Pool, fixed: dict[str, Any]) -> dict[str, Any]:
        fixed["azure.subnetId"] = subnet_id(pool)
        if pool.spec.azure.kubelet_disk_type == "os":
            fixed.pop("azure.kubeletDiskType", None)
        # Writing down the release that a deployed pool has always had must not replace it.
        if pool.spec.azure.windows_release == "2022":
            fixed.pop("azure.windowsRelease", None)
        elif pool.spec.azure.windows_release:
            fixed.pop("azure.fips", None)
        # 250 is the default only on our own clusters. On an existing one the network decides the default.
        if pool.spec.max_pods == MAX_PODS and not pool.cluster.spec.existing:
            del fixed["maxPods"]
        if pool.is_karpenter:
            # A patch that config names rolls the agent pools, and would only mark these nodes as drifted.
            fixed["version"] = pool.cluster.spec.version
            fixed["labels"] = pool.spec.labels | self.required_labels(pool)
        return fixed | {path: value.lower() for path, value in fixed.items() if path.endswith("Id") and value}

    def pool_name(self, pool: Pool) -> str:
        """At most 12 letters and digits, or 6 on Windows, starting with a letter."""
        stem = slug(pool.key).replace("-", "")
        stem = stem if stem[0].isalpha() else f"p{stem}"
        return stem[: 2 if pool.is_windows else 8] + pool.generation

    def size_name(self, size: str, machine: Machine | None) -> str:
        return machine.size if machine else size

    def required_labels(self, pool: Pool) -> dict[str, str]:
        """Karpenter leaves room for Cilium's pod only if the NodePool has the label that it selects."""
        has_cilium = pool.is_karpenter and pool.cluster.spec.azure.network_dataplane == "cilium"
        return super().required_labels(pool) | (
            {f"{OWN_PREFIX}ebpf-dataplane": "cilium"} if has_cilium else {}
        )

    def required_taints(self, pool: Pool) -> tuple[Taint, ...]:
        """Karpenter's spot nodes get it too, or a move to Karpenter would open them to every pod."""
        return (SPOT_TAINT,) if pool.is_spot else ()

    def has_gpu_driver(self, pool: Pool) -> bool:
        """AKS installs only NVIDIA's driver, and that not on ARM."""
        return pool.spec.azure.gpu_driver and pool.arch != "arm64"


CLOUD = Aks()
