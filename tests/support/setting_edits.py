"""One edit of each setting, and the provider inputs that it must change.

The expected inputs are written out here, and are not computed from the declarations in our
source. `test_every_setting.py` checks them; `tests/conformance/` asks real providers about the same edits.
"""

import copy
import json
from dataclasses import dataclass, field
from functools import cache
from unittest import mock

from tests.support.mocks import AZURE_GUID, run_program

AZURE_ID = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/n/providers/Microsoft."
SUBNET = AZURE_ID + "Network/virtualNetworks/v/subnets/"
GUID = "00000000-0000-4000-8000-000000000001"
KEY = f"arn:aws:kms:us-east-1:111122223333:key/{GUID}"
IAM = "arn:aws:iam::111122223333:"
IDS = [f"subnet-0000000000000000{index}" for index in range(6)]
SYSTEM = {"role": "system", "taints": ["CriticalAddonsOnly=true:NoSchedule"]}
KARPENTER = {"provisioner": "karpenter", "autoscale": {"min": 0, "max": 3}}
OWN_VPC = {
    "network": {"vpcId": "vpc-00000000000000001", "privateSubnetIds": IDS[:2], "publicSubnetIds": IDS[2:4]}
}


def _base(cloud, region, size, pools, **more):
    return {
        "cloud": cloud,
        "region": region,
        "version": "1.35",
        "defaults": {"size": size},
        "pools": pools,
        **more,
    }


BASES = {
    "aks": _base("azure", "westeurope", "Standard_D4ds_v5", {"p": {}, "system": SYSTEM}),
    "eks": _base("aws", "us-east-1", "m6id.large", {"p": {}}, aws=OWN_VPC),
    "asg": _base("aws", "us-east-1", "m6id.large", {"p": {"aws": {"selfManaged": True}}}, aws=OWN_VPC),
    "karpenter": _base("aws", "us-east-1", "m6id.large", {"p": KARPENTER, "system": SYSTEM}, aws=OWN_VPC),
    "vpc": _base("aws", "us-east-1", "m6id.large", {}),
    "doks": _base("digitalocean", "fra1", "s-4vcpu-8gb", {"p": {}}),
}


@dataclass(frozen=True)
class Has:
    """Expects text or a list that contains `part`."""

    part: object


@dataclass(frozen=True)
class IdOf:
    """Expects a list that contains the id of a resource of this kind."""

    kind: str


ANY = object()
"""For an input that follows from the edit, and whose value is not the edit's point."""
GONE = object()
"""Expects that the edit removes every resource of the kind."""


@dataclass(frozen=True)
class Edit:
    base: str
    path: str
    """A config path. `p.` stands for `pools.p.`."""
    value: object
    expected: dict
    """Values by `Kind.input.path`, where `Kind` ends a Pulumi type token. None means not sent."""
    needs: dict = field(default_factory=dict)
    """Other settings, which are the same before and after."""
    wide: bool = False
    """Whether the edit also changes inputs that `expected` does not list, as a new name does."""

    @property
    def before(self):
        return edited(BASES[self.base], self.needs)

    @property
    def after(self):
        return edited(self.before, {self.path: self.value})

    @property
    def key(self):
        """The path without list indexes, and without the names chosen here for map entries."""
        return ".".join(part for part in self.path.split(".") if part not in ("0", "f", "g"))


def edited(entry, values):
    entry = copy.deepcopy(entry)
    for path, value in values.items():
        *parents, last = (f"pools.{path}" if path.startswith("p.") else path).split(".")
        place = entry
        for part in parents:
            place = place[int(part)] if isinstance(place, list) else place.setdefault(part, {})
        place[int(last) if isinstance(place, list) else last] = copy.deepcopy(value)
    return entry


def sent(entry):
    """The providers' resources. Generations are pinned, so that a pool keeps its name through any edit."""
    return _sent(json.dumps(entry))


@cache
def _sent(entry):
    with mock.patch("nodepools.spec.Pool.generation", "0000"):
        found = [
            each for each in run_program({"c": json.loads(entry)}) if not each.type.startswith("nodepools:")
        ]
    for each in found:
        each.inputs.get("windowsProfile", {}).pop("adminPassword", None)  # It is new on each run.
    return found


EDITS = []
# In an edit for several bases, the inputs of these kinds are expected only on the bases that have them.
_ONLY_ON = {
    "ManagedCluster": "aks",
    "AgentPool": "aks",
    "Cluster": "eks asg vpc",
    "LaunchTemplate": "eks asg",
    "NodeGroup": "eks",
    "Group": "asg",
    "KubernetesCluster": "doks",
    "KubernetesNodePool": "doks",
}


def edit(bases, path, value, expected, needs=None, wide=False):
    """`expected` may be one input's path, if that input takes the setting's value as it is."""
    expected = {expected: value} if isinstance(expected, str) else expected
    for base in bases.split():
        own = {
            where: wanted
            for where, wanted in expected.items()
            if base == bases or base in _ONLY_ON.get(where.partition(".")[0], base).split()
        }
        EDITS.append(Edit(base, path, value, own, needs or {}, wide))


def image(path):
    """The id that the mocks give for one of AWS's public image parameters."""
    return f"ami-{sum(f'/aws/service/{path}/image_id'.encode()):017x}"


def al2023(version, release="recommended"):
    return image(f"eks/optimized-ami/{version}/amazon-linux-2023/x86_64/standard/{release}")


ALL, AWS = "aks eks asg doks", "eks asg"
USER_DATA, IMAGE = "LaunchTemplate.userData", "LaunchTemplate.imageId"
MIXED = "Group.mixedInstancesPolicy."
SCALES = {"p.autoscale": {"min": 1, "max": 3}}


def autoscaler_tag(key, value):
    key = f"k8s.io/cluster-autoscaler/node-template/{key}"
    return Has({"key": key, "value": value, "propagateAtLaunch": False})


# Any cluster.
edit(
    "aks",
    "region",
    "northeurope",
    {"ManagedCluster.location": "northeurope", "ResourceGroup.location": "northeurope"},
)
edit(
    "vpc",
    "region",
    "us-west-2",
    {"aws.region": "us-west-2", "Subnet.availabilityZone": "us-west-2a"},
    wide=True,
)
edit("doks", "region", "ams3", "KubernetesCluster.region")
edit(
    "aks",
    "version",
    "1.36",
    {"ManagedCluster.kubernetesVersion": "1.36", "AgentPool.orchestratorVersion": "1.36"},
)
edit("eks", "version", "1.36", {"Cluster.version": "1.36", "NodeGroup.version": "1.36"})
edit("asg", "version", "1.36", {"Cluster.version": "1.36", IMAGE: al2023("1.36")})
edit("doks", "version", "1.36", {"KubernetesCluster.version": "1.36.1-do.0"})
edit(
    ALL,
    "name",
    "other",
    dict.fromkeys(("ManagedCluster.resourceName", "Cluster.name", "KubernetesCluster.name"), "other"),
    wide=True,
)
for path, values, key, value in (
    ("owner", "other", "nodepools-owner", "other"),
    ("tags", {"a": "b"}, "a", "b"),
):
    tagged = {f"{kind}.tags.{key}": value for kind in ("ManagedCluster", "AgentPool", "Cluster", "NodeGroup")}
    tagged |= {f"{kind}.tags": Has(f"{key}:{value}") for kind in ("KubernetesCluster", "KubernetesNodePool")}
    edit(
        ALL,
        path,
        values,
        tagged | {"Group.tags": Has({"key": key, "value": value, "propagateAtLaunch": True})},
        wide=True,
    )
edit("eks doks", "addons.metricsServer", True, {"APIService.spec.group": "metrics.k8s.io"})
edit("eks", "addons.clusterAutoscaler", False, {"Deployment": GONE}, SCALES)
edit("aks", "addons.gpuPlugin", False, {"DaemonSet": GONE}, {"p.size": "Standard_NC4as_T4_v3"})
edit("eks", "addons.gpuPlugin", False, {"DaemonSet": GONE}, {"p.size": "g5.xlarge"})
edit(
    "doks",
    "addons.gpuPlugin",
    False,
    "KubernetesCluster.nvidiaGpuDevicePlugin.enabled",
    {"pools.gpu.size": "gpu-h100x1-80gb"},
)


# Any pool.
def label(key, value):
    return {
        f"AgentPool.nodeLabels.{key}": value,
        f"NodeGroup.labels.{key}": value,
        f"KubernetesNodePool.labels.{key}": value,
        "Group.tags": autoscaler_tag(f"label/{key}", value),
    }


def edit_with_user_data(path, value, expected, text, needs=None):
    """For what the other clouds take as an input, and a self-managed node as a kubelet flag."""
    edit("aks eks doks", path, value, expected, needs)
    edit("asg", path, value, {USER_DATA: Has(text), "Group.tags": expected["Group.tags"]}, needs)


edit_with_user_data(
    "p.role",
    "system",
    label("nodepools/role", "system") | {"AgentPool.mode": "System"},
    "nodepools/role=system",
    {"p.taints": SYSTEM["taints"]},
)
edit_with_user_data("p.labels", {"a": "b"}, label("a", "b"), "--node-labels=a=b")
for part, text, eks_effect in (
    ("key", "c", "NO_SCHEDULE"),
    ("value", "c", "NO_SCHEDULE"),
    ("effect", "NoExecute", "NO_EXECUTE"),
):
    was = {"key": "a", "value": "b", "effect": "NoSchedule"}
    taint = was | {part: text}
    written = "{key}={value}:{effect}".format(**taint)
    inputs = {
        "AgentPool.nodeTaints": [written],
        "NodeGroup.taints": [taint | {"effect": eks_effect}],
        "KubernetesNodePool.taints": [taint],
        "Group.tags": autoscaler_tag(f"taint/{taint['key']}", written.partition("=")[2]),
    }
    edit_with_user_data(
        f"p.taints.0.{part}",
        text,
        inputs,
        f"--register-with-taints={written}",
        {"p.taints": [was], "pools.untainted": {}},
    )

COUNT = (
    "AgentPool.count",
    "NodeGroup.scalingConfig.desiredSize",
    "Group.desiredCapacity",
    "KubernetesNodePool.nodeCount",
)
MIN = (
    "NodeGroup.scalingConfig.minSize",
    "Group.minSize",
    "AgentPool.minCount",
    "KubernetesNodePool.minNodes",
)
MAX = (
    "NodeGroup.scalingConfig.maxSize",
    "Group.maxSize",
    "AgentPool.maxCount",
    "KubernetesNodePool.maxNodes",
)
edit(ALL, "p.count", 2, dict.fromkeys((*COUNT, *MIN[:2], *MAX[:2]), 2))
edit(ALL, "p.count", 2, dict.fromkeys(COUNT, 2), SCALES)
edit(ALL, "p.autoscale.min", 2, dict.fromkeys((*COUNT, *MIN), 2), SCALES)
edit(ALL, "p.autoscale.max", 4, dict.fromkeys(MAX, 4), SCALES)
edit("aks", "p.size", "Standard_D8ds_v5", "AgentPool.vmSize")
edit(
    AWS,
    "p.size",
    ["m6id.large", "m6i.large"],
    {
        "NodeGroup.instanceTypes": ["m6id.large", "m6i.large"],
        MIXED + "launchTemplate.overrides.1.instanceType": "m6i.large",
    },
)
edit("doks", "p.size", "s-8vcpu-16gb", "KubernetesNodePool.size")
for path, values, key, value in (
    ("p.tags", {"a": "b"}, "a", "b"),
    ("p.retain", True, "nodepools-retain", "true"),
):
    tagged = {
        f"AgentPool.tags.{key}": value,
        f"NodeGroup.tags.{key}": value,
        "Group.tags": Has({"key": key, "value": value, "propagateAtLaunch": True}),
        "KubernetesNodePool.tags": Has(f"{key}:{value}"),
        "Role.tags": ANY,
        "InstanceProfile.tags": ANY,
    }
    if path == "p.tags":
        tagged |= {f"LaunchTemplate.tagSpecifications.{index}.tags.a": "b" for index in range(3)}
    edit(ALL, path, values, tagged)
edit("aks", "p.os", "windows", {"AgentPool.osType": "Windows"}, {"pools.linux": {}}, wide=True)
edit("aks", "p.os", "azurelinux", {"AgentPool.osSKU": "AzureLinux"})
for os, ami_type, parameter, needs in (
    (
        "windows",
        "WINDOWS_CORE_2022_x86_64",
        "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.35",
        {"pools.linux": {}},
    ),
    ("bottlerocket", "BOTTLEROCKET_x86_64", "bottlerocket/aws-k8s-1.35/x86_64/latest", {}),
    ("al2", "AL2_x86_64", "eks/optimized-ami/1.32/amazon-linux-2/recommended", {"version": "1.32"}),
):
    edit("eks", "p.os", os, {"NodeGroup.amiType": ami_type}, needs, wide=True)
    edit("asg", "p.os", os, {IMAGE: image(parameter)}, needs, wide=True)


def subnets(ids):
    return {"NodeGroup.subnetIds": ids, "Group.vpcZoneIdentifiers": ids}


edit("aks", "p.zones", [1], {"AgentPool.availabilityZones": ["1"]})
edit(AWS, "p.zones", ["us-east-1a"], subnets(IDS[:1]))
edit("aks", "p.spot", True, {"AgentPool.scaleSetPriority": "Spot", "AgentPool.spotMaxPrice": -1}, wide=True)
edit(
    AWS,
    "p.spot",
    True,
    {
        "NodeGroup.capacityType": "SPOT",
        MIXED + "instancesDistribution.onDemandPercentageAboveBaseCapacity": 0,
        "Group.ignoreFailedScalingActivities": ANY,
    },
)
edit(
    "aks eks asg",
    "p.diskGb",
    70,
    {
        "AgentPool.osDiskSizeGB": 70,
        "LaunchTemplate.blockDeviceMappings.0.ebs.volumeSize": 70,
        "Group.tags": autoscaler_tag("resources/ephemeral-storage", "70Gi"),
    },
)
edit("aks", "p.maxPods", 40, "AgentPool.maxPods")
edit(AWS, "p.maxPods", 25, {USER_DATA: Has("maxPods: 25")})
edit("aks asg", "p.version", "1.34", {"AgentPool.orchestratorVersion": "1.34", IMAGE: al2023("1.34")})
edit("aks", "p.upgrade.maxSurge", "50%", "AgentPool.upgradeSettings.maxSurge")
edit(
    "aks",
    "p.upgrade.maxUnavailable",
    2,
    {"AgentPool.upgradeSettings.maxUnavailable": "2", "AgentPool.upgradeSettings.maxSurge": "0"},
)
edit("eks", "p.upgrade.maxUnavailable", 2, "NodeGroup.updateConfig.maxUnavailable", {"p.count": 2})

# An AKS cluster.
IDENTITY = AZURE_ID + "ManagedIdentity/userAssignedIdentities/a"
ENTRA = {"azure.entraId.adminGroupIds": [GUID]}
edit(
    "aks",
    "azure.resourceGroup",
    "mine",
    {
        "ManagedCluster.resourceGroupName": "mine",
        "AgentPool.resourceGroupName": "mine",
        "ResourceGroup": GONE,
    },
)
edit("aks", "azure.tier", "standard", {"ManagedCluster.sku.tier": "Standard"})
edit(
    "aks",
    "azure.subnetId",
    SUBNET + "b",
    dict.fromkeys(
        ("ManagedCluster.agentPoolProfiles.0.vnetSubnetID", "AgentPool.vnetSubnetID"), SUBNET + "b"
    ),
    {"azure.subnetId": SUBNET + "a"},
)
edit(
    "aks",
    "azure.identityId",
    IDENTITY,
    {"ManagedCluster.identity": {"type": "UserAssigned", "userAssignedIdentities": [IDENTITY]}},
)
edit("aks", "azure.podCidr", "10.200.0.0/16", "ManagedCluster.networkProfile.podCidr")
edit(
    "aks",
    "azure.serviceCidr",
    "10.201.0.0/16",
    {
        "ManagedCluster.networkProfile.serviceCidr": "10.201.0.0/16",
        "ManagedCluster.networkProfile.dnsServiceIP": "10.201.0.10",
    },
)
edit("aks", "azure.privateCluster", True, "ManagedCluster.apiServerAccessProfile.enablePrivateCluster")
edit(
    "aks",
    "azure.authorizedIpRanges",
    ["203.0.113.0/24"],
    "ManagedCluster.apiServerAccessProfile.authorizedIPRanges",
)
edit("aks", "azure.entraId.adminGroupIds", [GUID], "ManagedCluster.aadProfile.adminGroupObjectIDs", wide=True)
edit("aks", "azure.entraId.azureRbac", True, "ManagedCluster.aadProfile.enableAzureRBAC", ENTRA)
edit("aks", "azure.entraId.disableLocalAccounts", True, "ManagedCluster.disableLocalAccounts", ENTRA)
edit("aks", "azure.workloadIdentity", True, "ManagedCluster.securityProfile.workloadIdentity.enabled")
edit(
    "aks",
    "azure.nodeOsUpgrades",
    "securityPatch",
    {"ManagedCluster.autoUpgradeProfile.nodeOSUpgradeChannel": "SecurityPatch"},
)
edit("aks", "azure.subscriptionId", GUID, "azure-native.subscriptionId")
edit("aks", "azure.nodeResourceGroup", "nodes", "ManagedCluster.nodeResourceGroup")
NETWORK = "ManagedCluster.networkProfile."
edit(
    "aks",
    "azure.networkDataplane",
    "cilium",
    {
        NETWORK + "networkDataplane": "cilium",
        NETWORK + "networkPolicy": "cilium",
        "ManagedCluster.windowsProfile": None,
    },
)
edit("aks", "azure.networkPolicy", "calico", NETWORK + "networkPolicy")
edit("aks", "azure.outboundType", "managedNatGateway", {NETWORK + "outboundType": "managedNATGateway"})
for key, type_, path in (
    ("outboundIpIds", "publicIPAddresses", "outboundIPs.publicIPs"),
    ("outboundIpPrefixIds", "publicIPPrefixes", "outboundIPPrefixes.publicIPPrefixes"),
):
    id_ = f"{AZURE_ID}Network/{type_}/a"
    edit("aks", f"azure.{key}", [id_], {f"{NETWORK}loadBalancerProfile.{path}": [{"id": id_}]})
edit(
    "aks",
    "azure.privateDnsZoneId",
    AZURE_ID + "Network/privateDnsZones/privatelink.westeurope.azmk8s.io",
    "ManagedCluster.apiServerAccessProfile.privateDNSZone",
    {"azure.privateCluster": True, "azure.identityId": IDENTITY},
)
edit("aks", "azure.patchUpgrades", True, {"ManagedCluster.autoUpgradeProfile.upgradeChannel": "patch"})
for key, value, path, wanted in (
    ("day", "friday", "schedule.weekly.dayOfWeek", "Friday"),
    ("startTime", "05:00", "startTime", "05:00"),
    ("hours", 8, "durationHours", 8),
):
    window = {f"MaintenanceConfiguration.maintenanceWindow.{path}": wanted}
    edit("aks", f"azure.maintenance.{key}", value, window, {"azure.maintenance.day": "monday"})
edit(
    "aks",
    "azure.diskEncryptionSetId",
    AZURE_ID + "Compute/diskEncryptionSets/d",
    "ManagedCluster.diskEncryptionSetID",
)
REGISTRY, WORKSPACE = (
    AZURE_ID + "ContainerRegistry/registries/r",
    AZURE_ID + "OperationalInsights/workspaces/w",
)
edit(
    "aks",
    "azure.registryIds",
    [REGISTRY],
    {
        "RoleAssignment.scope": REGISTRY,
        "RoleAssignment.principalId": AZURE_GUID,
        "RoleAssignment.roleDefinitionId": Has("/7f951dda-4ed3-4680-a7ca-43fe172d538d"),
    },
)
ADDONS = "ManagedCluster.addonProfiles."
edit(
    "aks",
    "azure.logAnalyticsWorkspaceId",
    WORKSPACE,
    {
        ADDONS + "omsagent": {
            "enabled": True,
            "config": {"logAnalyticsWorkspaceResourceID": WORKSPACE, "useAADAuth": "true"},
        },
        "DataCollectionRule.destinations.logAnalytics.0.workspaceResourceId": WORKSPACE,
        "DataCollectionRuleAssociation.dataCollectionRuleId": IdOf("DataCollectionRule"),
    },
)
edit(
    "aks",
    "azure.logAnalyticsRegion",
    "northeurope",
    {"DataCollectionRule.location": "northeurope", "DataCollectionRule.dataCollectionRuleName": ANY},
    {"azure.logAnalyticsWorkspaceId": WORKSPACE},
)
edit("aks", "azure.keyVaultSecrets", True, ADDONS + "azureKeyvaultSecretsProvider.enabled")
edit("aks", "azure.azurePolicy", True, ADDONS + "azurepolicy.enabled")
for key, value, name, text in (
    ("expander", "most-pods", "expander", "most-pods"),
    ("scaleDownUnneededMinutes", 5, "scaleDownUnneededTime", "5m"),
    ("scaleDownUtilization", 0.3, "scaleDownUtilizationThreshold", "0.3"),
    ("balanceSimilarPools", True, "balanceSimilarNodeGroups", "true"),
):
    edit("aks", f"autoscaler.{key}", value, {f"ManagedCluster.autoScalerProfile.{name}": text}, SCALES)

# An AKS pool.
edit("aks", "p.azure.kubeletDiskType", "temporary", {"AgentPool.kubeletDiskType": "Temporary"})
edit(
    "aks",
    "p.azure.windowsRelease",
    2025,
    {"AgentPool.osSKU": "Windows2025", "AgentPool.enableFIPS": True},
    {"p.os": "windows"},
)
edit("aks", "p.azure.diskType", "ephemeral", {"AgentPool.osDiskType": "Ephemeral"})
edit("aks", "p.azure.subnetId", SUBNET + "b", "AgentPool.vnetSubnetID", {"azure.subnetId": SUBNET + "a"})
edit("aks", "p.azure.spotMaxPrice", 0.1, "AgentPool.spotMaxPrice", {"p.spot": True})
edit(
    "aks",
    "p.azure.evictionPolicy",
    "deallocate",
    {"AgentPool.scaleSetEvictionPolicy": "Deallocate"},
    {"p.spot": True, "p.azure.diskType": "managed"},
)
for key, name in {
    "hostEncryption": "EncryptionAtHost",
    "fips": "FIPS",
    "ultraSsd": "UltraSSD",
    "publicIp": "NodePublicIP",
}.items():
    edit("aks", f"p.azure.{key}", True, f"AgentPool.enable{name}", {"p.zones": [1]})
edit(
    "aks",
    "p.azure.gpuDriver",
    False,
    {"AgentPool.gpuProfile.driver": "None"},
    {"p.size": "Standard_NC4as_T4_v3"},
)
edit(
    "aks",
    "p.azure.gpuInstanceProfile",
    "MIG1g",
    "AgentPool.gpuInstanceProfile",
    {"p.size": "Standard_NC24ads_A100_v4"},
)
for group in ("proximityPlacementGroup", "capacityReservationGroup"):
    edit(
        "aks",
        f"p.azure.{group}Id",
        f"{AZURE_ID}Compute/{group}s/a",
        f"AgentPool.{group}ID",
        {"azure.identityId": IDENTITY},
    )
for key, value in {
    "cpuManagerPolicy": "static",
    "cpuCfsQuota": False,
    "cpuCfsQuotaPeriod": "200ms",
    "topologyManagerPolicy": "restricted",
    "imageGcHighThreshold": 90,
    "imageGcLowThreshold": 50,
    "allowedUnsafeSysctls": ["net.*"],
    "containerLogMaxSizeMb": 20,
    "containerLogMaxFiles": 3,
    "podMaxPids": 500,
}.items():
    edit("aks", f"p.azure.kubelet.{key}", value, f"AgentPool.kubeletConfig.{key.replace('Mb', 'MB')}")
edit(
    "aks",
    "p.azure.scaleDownMode",
    "deallocate",
    {"AgentPool.scaleDownMode": "Deallocate"},
    {"p.azure.diskType": "managed"},
)
edit("aks", "p.azure.drainTimeoutMinutes", 60, "AgentPool.upgradeSettings.drainTimeoutInMinutes")
edit("aks", "p.azure.soakMinutes", 5, "AgentPool.upgradeSettings.nodeSoakDurationInMinutes")

# An EKS cluster. `Cluster` is pulumi-eks's component.
RULE = {"aws.securityGroups.g.ingress": [{"port": 80, "cidrs": ["10.0.0.0/8"]}]}
FARGATE = {"aws.fargate.f.selectors": [{"namespace": "a"}]}
RANGES = {
    "aws.network.privateSubnets": ["10.0.1.0/24", "10.0.2.0/24"],
    "aws.network.publicSubnets": ["10.0.3.0/24", "10.0.4.0/24"],
}
edit(
    "eks",
    "aws.assumeRoleArn",
    IAM + "role/a",
    {
        "aws.assumeRoles": Has(IAM + "role/a"),
        "Cluster.providerCredentialOpts.roleArn": IAM + "role/a",
        "kubernetes.kubeconfig": Has(IAM + "role/a"),
    },
)
edit(
    "eks",
    "aws.profile",
    "other",
    {
        "aws.profile": "other",
        "Cluster.providerCredentialOpts.profileName": "other",
        "kubernetes.kubeconfig": Has('"--profile"'),
    },
)
edit(
    "vpc",
    "aws.network.cidr",
    "10.9.0.0/16",
    {"Vpc.cidrBlock": "10.9.0.0/16", "Subnet.cidrBlock": "10.9.0.0/18"},
)
edit(
    "vpc",
    "aws.network.zones",
    ["us-east-1b", "us-east-1d"],
    {"Subnet.availabilityZone": "us-east-1d"},
    wide=True,
)
for side in ("private", "public"):
    mapped = side == "public"
    edit(
        "vpc",
        f"aws.network.{side}Subnets.0",
        "10.0.9.0/24",
        {"Subnet.cidrBlock": "10.0.9.0/24", "Subnet.mapPublicIpOnLaunch": mapped},
        RANGES,
    )
    edit(
        "vpc",
        f"aws.network.{side}SubnetTags",
        {"a": "b"},
        {"Subnet.tags.a": "b", "Subnet.mapPublicIpOnLaunch": mapped},
    )
edit("vpc", "aws.network.nat", "perZone", {"NatGateway.tags.Name": "c-dev-nat-2", "Route.natGatewayId": ANY})
edit("eks", "aws.network.vpcId", "vpc-00000000000000002", "Cluster.vpcId")
edit(
    "eks",
    "aws.network.privateSubnetIds",
    IDS[4:],
    {"Cluster.privateSubnetIds": IDS[4:], "NodeGroup.subnetIds": IDS[4:]},
)
edit("eks", "aws.network.publicSubnetIds", IDS[4:], "Cluster.publicSubnetIds")
edit("eks", "aws.network.serviceCidr", "172.30.0.0/16", "Cluster.kubernetesServiceIpAddressRange")
for key, value, inputs in (
    ("port", 81, {"fromPort": 81, "toPort": 81}),
    ("toPort", 90, {"fromPort": 80, "toPort": 90}),
    ("protocol", "udp", {"ipProtocol": "udp"}),
    ("cidrs", ["10.1.0.0/16"], {"cidrIpv4": "10.1.0.0/16"}),
):
    edit(
        "eks",
        f"aws.securityGroups.g.ingress.0.{key}",
        value,
        {f"SecurityGroupIngressRule.{name}": each for name, each in inputs.items()},
        RULE,
    )
edit(
    "eks",
    "aws.endpoint.public",
    False,
    {"Cluster.endpointPublicAccess": False, "Cluster.publicAccessCidrs": None},
)
edit("eks", "aws.endpoint.private", False, "Cluster.endpointPrivateAccess")
edit(
    "eks",
    "aws.endpoint.publicCidrs",
    ["1.2.3.0/24"],
    {"Cluster.publicAccessCidrs": ["1.2.3.0/24"], "Cluster.endpointPublicAccess": None},
)
edit("eks", "aws.logs", ["audit"], "Cluster.enabledClusterLogTypes")
edit("eks", "aws.secretsKmsKeyArn", KEY, "Cluster.encryptionConfigKeyArn")
edit("eks", "aws.oidcProvider", True, "Cluster.createOidcProvider")
edit(
    "eks",
    "aws.access.roles.0.type",
    "linuxNodes",
    {"AccessEntry.type": "EC2_LINUX", "AccessEntry.principalArn": f"{IAM}role/a"},
    {"aws.access.roles": [{"arn": f"{IAM}role/a"}]},
)
for kind in ("role", "user"):
    path, one = f"aws.access.{kind}s.0.", {f"aws.access.{kind}s": [{"arn": f"{IAM}{kind}/a"}]}
    edit("eks", path + "arn", f"{IAM}{kind}/b", "AccessEntry.principalArn", one)
    edit("eks", path + "username", "b", "AccessEntry.userName", one)
    edit("eks", path + "groups", ["b"], "AccessEntry.kubernetesGroups", one)
    edit(
        "eks",
        path + "policies",
        ["AmazonEKSViewPolicy"],
        {
            "AccessPolicyAssociation.policyArn": "arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy",
            "AccessPolicyAssociation.principalArn": f"{IAM}{kind}/a",
        },
        one,
    )
edit(
    "eks",
    "aws.access.accounts",
    ["111122223333"],
    {"ConfigMapPatch.data.mapAccounts": '["111122223333"]'},
    {"aws.access.configMap": True},
)
edit("eks", "aws.access.configMap", True, {"Cluster.authenticationMode": "API_AND_CONFIG_MAP"})
edit("eks", "aws.fargate.f.selectors.0.namespace", "b", "FargateProfile.selectors.0.namespace", FARGATE)
edit("eks", "aws.fargate.f.selectors.0.labels", {"a": "b"}, "FargateProfile.selectors.0.labels", FARGATE)
edit("eks", "aws.fargate.f.tags", {"a": "b"}, {"FargateProfile.tags.a": "b"}, FARGATE)
for name in ("vpc-cni", "kube-proxy", "coredns"):
    edit(
        "eks",
        "aws.addonVersions",
        {name: "v1.20.0-eksbuild.1"},
        {"Addon.addonName": name, "Addon.addonVersion": "v1.20.0-eksbuild.1"},
    )

for key, value, flag in (
    ("expander", "most-pods", "--expander=most-pods"),
    ("scaleDownUnneededMinutes", 5, "--scale-down-unneeded-time=5m"),
    ("scaleDownUtilization", 0.6, "--scale-down-utilization-threshold=0.6"),
    ("balanceSimilarPools", True, "--balance-similar-node-groups=true"),
):
    edit(
        "eks",
        f"autoscaler.{key}",
        value,
        {"Deployment.spec.template.spec.containers.0.args": Has(flag)},
        SCALES,
    )
edit(
    "eks",
    "addons.blockStorage",
    True,
    {
        "Addon.addonName": "aws-ebs-csi-driver",
        "Addon.podIdentityAssociations.0.serviceAccount": "ebs-csi-controller-sa",
        "RolePolicyAttachment.policyArn": "arn:aws:iam::aws:policy/AmazonEBSCSIDriverPolicyV2",
        "StorageClass.parameters": {"type": "gp3", "encrypted": "true"},
        "StorageClass.metadata.annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
)
edit(
    "eks",
    "aws.securityGroups.g.ingress.0.sourceSecurityGroups",
    ["sg-00000000000000001"],
    {"SecurityGroupIngressRule.referencedSecurityGroupId": "sg-00000000000000001"},
    RULE,
)
edit(
    "eks",
    "aws.endpoint.privateCidrs",
    ["10.8.0.0/16"],
    {
        "SecurityGroupIngressRule.cidrIpv4": "10.8.0.0/16",
        "SecurityGroupIngressRule.toPort": 443,
        "SecurityGroupIngressRule.securityGroupId": "sg-0123456789abcdef0",
    },
)
edit(
    "eks",
    "aws.logRetentionDays",
    30,
    {"LogGroup.retentionInDays": 30, "LogGroup.name": "/aws/eks/c-dev/cluster"},
    {"aws.logs": ["audit"]},
)
edit("eks", "aws.permissionsBoundaryArn", IAM + "policy/b", "Role.permissionsBoundary")
edit(
    "eks",
    "aws.clusterRolePolicies",
    [IAM + "policy/c"],
    {"RolePolicyAttachment.policyArn": IAM + "policy/c", "RolePolicyAttachment.role": Has("control-plane")},
)
edit("eks", "aws.supportType", "standard", {"Cluster.upgradePolicy.supportType": "STANDARD"})
PREFIXES = {
    "Addon.configurationValues": '{"env": {"ENABLE_PREFIX_DELEGATION": "true", "WARM_PREFIX_TARGET": "1"}}'
}
edit("eks", "aws.prefixDelegation", True, PREFIXES)
edit("asg", "aws.prefixDelegation", True, PREFIXES | {USER_DATA: Has("maxPods: 110")})
for kind in ("role", "user"):
    edit(
        "eks",
        f"aws.access.{kind}s.0.namespaces",
        ["a"],
        {"AccessPolicyAssociation.accessScope": {"type": "namespace", "namespaces": ["a"]}},
        {f"aws.access.{kind}s": [{"arn": f"{IAM}{kind}/a", "policies": ["AmazonEKSViewPolicy"]}]},
    )
POD_ROLE = {"serviceAccount": "a", "roleArn": IAM + "role/a"}
ADDON, POD = {"aws.addons.f": POD_ROLE}, {"aws.podIdentities.f": POD_ROLE | {"namespace": "a"}}
edit("eks", "aws.addons.f.version", "v1.2.3-eksbuild.1", "Addon.addonVersion", ADDON)
edit("eks", "aws.addons.f.values", {"a": [1]}, {"Addon.configurationValues": '{"a": [1]}'}, ADDON)
edit("eks", "aws.podIdentities.f.namespace", "b", "PodIdentityAssociation.namespace", POD)
for block, needs, inputs in (
    ("aws.addons.f", ADDON, "Addon.podIdentityAssociations.0"),
    ("aws.podIdentities.f", POD, "PodIdentityAssociation"),
):
    edit("eks", f"{block}.serviceAccount", "b", f"{inputs}.serviceAccount", needs)
    edit("eks", f"{block}.roleArn", IAM + "role/b", f"{inputs}.roleArn", needs)
    edit(
        "eks",
        f"{block}.iamPolicies",
        ["arn:aws:iam::aws:policy/ReadOnlyAccess"],
        {"RolePolicyAttachment.policyArn": "arn:aws:iam::aws:policy/ReadOnlyAccess"},
        needs
        | {f"{block}.roleArn": None, f"{block}.iamPolicies": ["arn:aws:iam::aws:policy/AmazonS3FullAccess"]},
    )

# An EKS pool.
VOLUME = {"p.aws.volumes": [{"device": "/dev/xvdf", "sizeGb": 200}]}
SSH = {"p.aws.ssh.keyName": "a"}
BOTTLEROCKET = {"p.os": "bottlerocket"}
GROUPS, DISKS = "LaunchTemplate.vpcSecurityGroupIds", "LaunchTemplate.blockDeviceMappings."
AMI = "ami-00000000000000001"
edit("eks", "p.aws.selfManaged", True, {"NodeGroup": GONE, "Group.name": "c-dev-p-0000"})
edit(AWS, "p.aws.subnets", "public", subnets(IDS[2:4]))
edit(AWS, "p.aws.subnets", IDS[:1], subnets(IDS[:1]))
edit(
    AWS,
    "p.aws.publicIp",
    True,
    {
        "LaunchTemplate.networkInterfaces.0.associatePublicIpAddress": "true",
        "LaunchTemplate.networkInterfaces": ANY,
        GROUPS: None,
    },
    {"p.aws.subnets": "public"},
)
edit(
    AWS,
    "p.aws.clusterSecurityGroup",
    False,
    {GROUPS: ["sg-00000000000000001"]},
    {"p.aws.securityGroups": ["sg-00000000000000001"]},
)
edit(AWS, "p.aws.securityGroups", ["g"], {GROUPS: IdOf("SecurityGroup")}, RULE)
edit("eks", "p.aws.amiType", "BOTTLEROCKET_x86_64_FIPS", "NodeGroup.amiType", BOTTLEROCKET)
edit(
    "asg",
    "p.aws.amiType",
    "BOTTLEROCKET_x86_64_FIPS",
    {IMAGE: image("bottlerocket/aws-k8s-1.35-fips/x86_64/latest")},
    BOTTLEROCKET,
)
edit(
    AWS,
    "p.aws.amiId",
    AMI,
    {IMAGE: AMI, "NodeGroup.amiType": None, "NodeGroup.version": None, USER_DATA: ANY},
)
edit(AWS, "p.aws.amiId", "ami-00000000000000002", IMAGE, {"p.aws.amiId": AMI})
edit("eks", "p.aws.releaseVersion", "1.35.2-20260715", "NodeGroup.releaseVersion")
edit(
    "asg",
    "p.aws.releaseVersion",
    "1.35.2-20260715",
    {IMAGE: al2023("1.35", "amazon-eks-node-al2023-x86_64-standard-1.35-v20260715")},
)
for when in ("pre", "post"):
    edit(
        AWS,
        f"p.aws.{when}Script",
        "echo hi",
        {USER_DATA: Has(f"{when}-script <<'NODEPOOLS_END'\n#!/bin/bash\necho hi\n")},
    )
edit(AWS, "p.aws.kubeletArgs", "--v=4", {USER_DATA: Has('"--v=4"')})
edit("eks", "p.aws.kubeletArgs", "--node-labels=a=b", {"NodeGroup.labels.a": "b"})
edit(
    "asg",
    "p.aws.kubeletArgs",
    "--node-labels=a=b",
    {USER_DATA: Has("--node-labels=a=b"), "Group.tags": autoscaler_tag("label/a", "b")},
)
edit(
    "asg",
    "p.aws.bootstrapArgs",
    "--ip-family ipv4",
    {USER_DATA: Has("--ip-family ipv4")},
    {"version": "1.32", "p.os": "al2"},
)
edit(AWS, "p.aws.bottlerocket", {"motd": "hi"}, {USER_DATA: Has('[settings]\nmotd = "hi"')}, BOTTLEROCKET)
for key, value, name in (
    ("type", "gp2", "volumeType"),
    ("iops", 4000, "iops"),
    ("throughput", 200, "throughput"),
    ("kmsKeyId", KEY, "kmsKeyId"),
):
    edit(AWS, f"p.aws.disk.{key}", value, f"{DISKS}0.ebs.{name}")
    edit(AWS, f"p.aws.volumes.0.{key}", value, f"{DISKS}1.ebs.{name}", VOLUME)
edit(
    AWS,
    "p.aws.volumes.0.device",
    "/dev/xvdg",
    {DISKS + "1.deviceName": "/dev/xvdg", USER_DATA: Has("mount_volume g")},
    VOLUME,
)
edit(AWS, "p.aws.volumes.0.sizeGb", 300, DISKS + "1.ebs.volumeSize", VOLUME)
edit(AWS, "p.aws.localDisks", "mount", {USER_DATA: Has("NVMe_Instance_Storage")})
edit(AWS, "p.aws.localDisks", "raid0", {USER_DATA: Has('strategy: "RAID0"')})
edit(AWS, "p.aws.monitoring", True, "LaunchTemplate.monitoring.enabled")
edit(AWS, "p.aws.ssh.keyName", "b", "LaunchTemplate.keyName", SSH)
for key, value, name in (
    ("sourceSecurityGroups", "sg-00000000000000001", "referencedSecurityGroupId"),
    ("cidrs", "10.0.0.0/8", "cidrIpv4"),
):
    edit(
        AWS,
        f"p.aws.ssh.{key}",
        [value],
        {
            f"SecurityGroupIngressRule.{name}": value,
            "SecurityGroupIngressRule.toPort": 22,
            GROUPS: IdOf("SecurityGroup"),
        },
        SSH,
    )
edit(AWS, "p.aws.imdsHopLimit", 2, "LaunchTemplate.metadataOptions.httpPutResponseHopLimit")
edit(AWS, "p.aws.placementGroup", "a", "LaunchTemplate.placement.groupName")
edit(
    AWS,
    "p.aws.capacityReservationId",
    "cr-00000000000000001",
    "LaunchTemplate.capacityReservationSpecification.capacityReservationTarget.capacityReservationId",
)
IN_A_BLOCK = {
    "LaunchTemplate.capacityReservationSpecification.capacityReservationTarget.capacityReservationId": "cr-1",
    "LaunchTemplate.instanceMarketOptions.marketType": "capacity-block",
    "LaunchTemplate.instanceType": "p5.48xlarge",
}
for base, own in (
    ("eks", {"NodeGroup.capacityType": "CAPACITY_BLOCK", "NodeGroup.instanceTypes": None}),
    (
        "asg",
        {
            "Group.launchTemplate": ANY,
            "Group.launchTemplate.version": "1",
            "Group.mixedInstancesPolicy": None,
        },
    ),
):
    edit(
        base,
        "p.aws.capacityBlockId",
        "cr-1",
        IN_A_BLOCK | own,
        {"p.size": "p5.48xlarge", "p.aws.subnets": IDS[:1]},
    )
edit(
    AWS,
    "p.aws.iamPolicies",
    ["arn:aws:iam::aws:policy/ReadOnlyAccess"],
    {
        "RolePolicyAttachment.policyArn": "arn:aws:iam::aws:policy/ReadOnlyAccess",
        "RolePolicyAttachment.role": Has("p-0000"),
    },
)
edit("eks", "p.aws.nodeRoleArn", IAM + "role/a", {"NodeGroup.nodeRoleArn": IAM + "role/a"})
edit(
    "asg",
    "p.aws.nodeRoleArn",
    IAM + "role/a",
    {"InstanceProfile.role": "a", "AccessEntry.principalArn": IAM + "role/a"},
)
edit(
    AWS,
    "p.aws.efa",
    True,
    {
        "LaunchTemplate.networkInterfaces.0.interfaceType": "efa",
        "LaunchTemplate.networkInterfaces.0.securityGroups": IdOf("SecurityGroup"),
        "LaunchTemplate.networkInterfaces.1.interfaceType": "efa-only",
        "LaunchTemplate.networkInterfaces.1.networkCardIndex": 1,
        "LaunchTemplate.networkInterfaces.2": None,
        "LaunchTemplate.networkInterfaces": ANY,
        "SecurityGroupEgressRule.ipProtocol": "-1",
        GROUPS: None,
    },
    {"p.size": "c6in.32xlarge", "p.zones": ["us-east-1a"]},
)
for key, value, line in (
    ("cpuManagerPolicy", "static", 'cpuManagerPolicy: "static"'),
    ("cpuCfsQuota", False, "cpuCFSQuota: false"),
    ("topologyManagerPolicy", "restricted", 'topologyManagerPolicy: "restricted"'),
    ("imageGcHighThreshold", 90, "imageGCHighThresholdPercent: 90"),
    ("imageGcLowThreshold", 0, "imageGCLowThresholdPercent: 0"),
    ("allowedUnsafeSysctls", ["net.*"], 'allowedUnsafeSysctls: ["net.*"]'),
    ("containerLogMaxSizeMb", 50, 'containerLogMaxSize: "50Mi"'),
    ("containerLogMaxFiles", 3, "containerLogMaxFiles: 3"),
    ("podMaxPids", 4096, "podPidsLimit: 4096"),
):
    edit("eks", f"p.aws.kubelet.{key}", value, {USER_DATA: Has(line)})
edit("eks", "p.aws.nodeRepair", True, "NodeGroup.nodeRepairConfig.enabled")

# Karpenter on EKS.
TEMPLATE, DISRUPTION, CLASS = "NodePool.spec.template", "NodePool.spec.disruption", "EC2NodeClass.spec"
CHOICES, DISK = f"{TEMPLATE}.spec.requirements", f"{CLASS}.blockDeviceMappings"
TAINTED = {"p.taints": [{"key": "a", "effect": "NoSchedule"}]}
WINDOW = {"p.karpenter.budgets": [{"nodes": "0", "schedule": "@daily", "durationMinutes": 60}]}
edit(
    "karpenter",
    "p.provisioner",
    "karpenter",
    {"NodePool.metadata.name": "p-0000", "Release.version": "1.14.1", "Queue.sqsManagedSseEnabled": True},
    {"p.provisioner": "cloud"},
    wide=True,
)
for path, value, expected, *needs in (
    (
        "size",
        "m6id.?xlarge",
        {f"{CHOICES}.0.values": [f"m6id.{n}xlarge" for n in "248"], "NodePool.spec.limits.cpu": "96"},
    ),
    ("spot", True, {f"{CHOICES}.1.values": ["spot"]}),
    (
        "zones",
        ["us-east-1b"],
        {
            f"{CHOICES}.2.values": ["us-east-1b"],
            CHOICES: ANY,
            f"{CLASS}.subnetSelectorTerms": [{"id": IDS[1]}],
        },
    ),
    ("autoscale.max", 7, {"NodePool.spec.limits": {"nodes": "7", "cpu": "14"}}),
    ("labels", {"a": "b"}, {f"{TEMPLATE}.metadata.labels.a": "b"}),
    (
        "taints.0.value",
        "b",
        {f"{TEMPLATE}.spec.taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]},
        TAINTED,
    ),
    (
        "taints.0.key",
        "a/not-ready",
        {
            f"{TEMPLATE}.spec.startupTaints": [{"key": "a/not-ready", "effect": "NoSchedule"}],
            f"{TEMPLATE}.spec.taints": None,
        },
        TAINTED,
    ),
    ("tags", {"a": "b"}, {f"{CLASS}.tags.a": "b", "Role.tags.a": "b", "InstanceProfile.tags.a": "b"}),
    (
        "os",
        "bottlerocket",
        {
            f"{CLASS}.amiFamily": "Bottlerocket",
            f"{DISK}.1.rootVolume": True,
            DISK: ANY,
            f"{CLASS}.amiSelectorTerms": ANY,
        },
    ),
    ("diskGb", 80, {f"{DISK}.0.ebs.volumeSize": "80Gi"}),
    ("maxPods", 20, {f"{CLASS}.kubelet.maxPods": 20, f"{CLASS}.userData": ANY}),
    (
        "karpenter.consolidation",
        "whenUnderutilized",
        {f"{DISRUPTION}.consolidationPolicy": "WhenEmptyOrUnderutilized"},
    ),
    ("karpenter.consolidateAfterMinutes", 0.5, {f"{DISRUPTION}.consolidateAfter": "30s"}),
    ("karpenter.expireAfterDays", 30, {f"{TEMPLATE}.spec.expireAfter": "43200m"}),
    ("karpenter.terminationGraceMinutes", 60, {f"{TEMPLATE}.spec.terminationGracePeriod": "60m"}),
    ("karpenter.budgets.0.nodes", "20%", {f"{DISRUPTION}.budgets.1.nodes": "20%"}, WINDOW),
    ("karpenter.budgets.0.schedule", "0 9 * * 1", {f"{DISRUPTION}.budgets.1.schedule": "0 9 * * 1"}, WINDOW),
    ("karpenter.budgets.0.durationMinutes", 90, {f"{DISRUPTION}.budgets.1.duration": "90m"}, WINDOW),
    ("aws.subnets", "public", {f"{CLASS}.subnetSelectorTerms": [{"id": id_} for id_ in IDS[2:4]]}),
    ("aws.publicIp", False, {f"{CLASS}.associatePublicIPAddress": False}),
    ("aws.securityGroups", ["sg-01"], {f"{CLASS}.securityGroupSelectorTerms.1.id": "sg-01"}),
    ("aws.amiId", "ami-01", {f"{CLASS}.amiSelectorTerms": [{"id": "ami-01"}]}),
    ("aws.disk.iops", 4000, {f"{DISK}.0.ebs.iops": 4000}),
    ("aws.disk.kmsKeyId", KEY, {f"{DISK}.0.ebs.kmsKeyID": KEY, "RolePolicy.policy": Has("kms:CreateGrant")}),
    ("aws.localDisks", "raid0", {f"{CLASS}.instanceStorePolicy": "RAID0", f"{CLASS}.userData": ANY}),
    ("aws.monitoring", True, {f"{CLASS}.detailedMonitoring": True}),
    ("aws.imdsHopLimit", 2, {f"{CLASS}.metadataOptions.httpPutResponseHopLimit": 2}),
    (
        "aws.kubelet.imageGcHighThreshold",
        90,
        {f"{CLASS}.userData": Has('image-gc-high-threshold-percent = "90"')},
        {"p.os": "bottlerocket"},
    ),
    ("aws.preScript", "echo first", {f"{CLASS}.userData": Has("echo first")}),
    ("aws.kubelet.podMaxPids", 4096, {f"{CLASS}.userData": Has("podPidsLimit: 4096")}),
    (
        "aws.nodeRoleArn",
        f"{IAM}role/own",
        {"InstanceProfile.role": "own", "RolePolicy.policy": Has("role/own")},
    ),
):
    edit("karpenter", f"p.{path}", value, expected, *needs)

# DOKS.
DOKS_RANGES = {"digitalocean.clusterSubnet": "10.1.0.0/16", "digitalocean.serviceSubnet": "10.2.0.0/19"}
edit("doks", "digitalocean.vpcId", GUID, "KubernetesCluster.vpcUuid")
for key in ("clusterSubnet", "serviceSubnet"):
    edit("doks", f"digitalocean.{key}", "10.9.0.0/16", f"KubernetesCluster.{key}", DOKS_RANGES)
edit(
    "doks",
    "digitalocean.authorizedIpRanges",
    ["203.0.113.0/24"],
    {
        "KubernetesCluster.controlPlaneFirewall.enabled": True,
        "KubernetesCluster.controlPlaneFirewall.allowedAddresses": ["203.0.113.0/24"],
    },
)
edit("doks", "digitalocean.registryIntegration", True, "KubernetesCluster.registryIntegration")
edit("doks", "digitalocean.ha", True, "KubernetesCluster.ha")
for key, value in (("day", "monday"), ("startTime", "05:00")):
    edit(
        "doks",
        f"digitalocean.maintenance.{key}",
        value,
        f"KubernetesCluster.maintenancePolicy.{key}",
        {"digitalocean.maintenance.day": "any"},
    )
edit("doks", "digitalocean.patchUpgrades", True, "KubernetesCluster.autoUpgrade")
for key, value, name, wanted in (
    ("expander", "priority", "expanders", ["priority"]),
    ("scaleDownUnneededMinutes", 5, "scaleDownUnneededTime", "5m"),
    ("scaleDownUtilization", 0.3, "scaleDownUtilizationThreshold", 0.3),
):
    edit(
        "doks",
        f"autoscaler.{key}",
        value,
        {f"KubernetesCluster.clusterAutoscalerConfigurations.0.{name}": wanted},
        SCALES,
    )
edit("doks", "digitalocean.surgeUpgrade", False, "KubernetesCluster.surgeUpgrade")
edit(
    "doks",
    "p.digitalocean.gpuPartitionMode",
    "AMD_PARTITION_MODE_DPX_NPS2",
    "KubernetesNodePool.gpuPartitionMode",
    {"p.size": "gpu-mi300x1-192gb", "pools.cpu": {}},
)
