"""The pack on resources that any program may declare."""

import subprocess
import sys

import pytest

from tests.policy.harness import UNKNOWN, Resource, broken, judge

EKS_TAINT = {"key": "CriticalAddonsOnly", "value": "true", "effect": "NO_SCHEDULE"}
TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"
OFFICE = ["203.0.113.0/24"]

AGENT_POOL = Resource(
    "azure-native:containerservice:AgentPool",
    "core",
    {
        "mode": "System",
        "vmSize": "Standard_D4s_v5",
        "count": 3,
        "availabilityZones": ["1", "2"],
        "nodeTaints": ["CriticalAddonsOnly=true:NoSchedule"],
    },
)
AKS = Resource(
    "azure-native:containerservice/v20250901:ManagedCluster",
    "aks",
    {"location": "West Europe", "apiServerAccessProfile": {"authorizedIPRanges": OFFICE}},
)
NODE_GROUP = Resource(
    "aws:eks/nodeGroup:NodeGroup",
    "system",
    {
        "instanceTypes": ["m6i.large"],
        "scalingConfig": {"minSize": 3, "maxSize": 3},
        "subnetIds": [UNKNOWN, UNKNOWN],
        "launchTemplate": {"id": UNKNOWN},
        "taints": [EKS_TAINT],
    },
)
OWNED = {"key": "kubernetes.io/cluster/shop", "value": "owned"}
GROUP = Resource(
    "aws:autoscaling/group:Group",
    "system",
    {
        "minSize": 3,
        "maxSize": 3,
        "tags": [OWNED, {"key": f"{TEMPLATE_TAG}taint/CriticalAddonsOnly", "value": "true:NoSchedule"}],
    },
)
TEMPLATE = Resource(
    "aws:ec2/launchTemplate:LaunchTemplate",
    "nodes",
    {
        "metadataOptions": {"httpTokens": "required"},
        "blockDeviceMappings": [{"ebs": {"encrypted": "true"}}],
        "userData": UNKNOWN,
    },
)
CONFIGURATION = Resource(
    "aws:ec2/launchConfiguration:LaunchConfiguration",
    "nodes",
    {"metadataOptions": {"httpTokens": "required"}, "rootBlockDevice": {"encrypted": True}},
)
EKS = Resource(
    "aws:eks/cluster:Cluster",
    "eks",
    {"vpcConfig": {"publicAccessCidrs": OFFICE}},
    provider={"region": "us-east-1"},
)
SSH = {"protocol": "tcp", "fromPort": 22, "toPort": 22, "cidrBlocks": OFFICE}
FIREWALL = Resource("aws:ec2/securityGroup:SecurityGroup", "ssh", {"ingress": [SSH]})
OLD_RULE = Resource("aws:ec2/securityGroupRule:SecurityGroupRule", "ssh", {"type": "ingress", **SSH})
RULE = Resource(
    "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule",
    "all",
    {"ipProtocol": "-1", "cidrIpv4": "10.0.0.0/8"},
)
MANAGED = Resource("eks:index:ManagedNodeGroup", "system", NODE_GROUP.props)
SELF_MANAGED = Resource(
    "eks:index:NodeGroupV2",
    "system",
    {
        "minSize": 3,
        "maxSize": 3,
        "taints": {"CriticalAddonsOnly": {"value": "true", "effect": "NoSchedule"}},
        "nodeRootVolumeEncrypted": True,
        "nodeAssociatePublicIpAddress": False,
    },
)
EKS_COMPONENT = Resource("eks:index:Cluster", "eks", {"skipDefaultNodeGroup": True})
DOKS_POOL = Resource(
    "digitalocean:index/kubernetesNodePool:KubernetesNodePool",
    "core",
    {
        "size": "s-4vcpu-8gb",
        "nodeCount": 3,
        "labels": {"role": "system"},
        "taints": [{**EKS_TAINT, "effect": "NoSchedule"}],
    },
)
DOKS = Resource(
    "digitalocean:index/kubernetesCluster:KubernetesCluster",
    "doks",
    {"region": "fra1", "controlPlaneFirewall": {"enabled": True, "allowedAddresses": OFFICE}},
)
POOLS = [AGENT_POOL, NODE_GROUP, GROUP, MANAGED, SELF_MANAGED, DOKS_POOL]
OTHERS = [AKS, TEMPLATE, CONFIGURATION, EKS, FIREWALL, OLD_RULE, RULE, EKS_COMPONENT, DOKS]
UNTAINTED = [
    AGENT_POOL.but(nodeTaints=None),
    AGENT_POOL.but(nodeTaints=["CriticalAddonsOnly=true:PreferNoSchedule", "CriticalAddonsOnly"]),
    AKS.but(agentPoolProfiles=[AGENT_POOL.but(name="first", nodeTaints=None).props]),
    NODE_GROUP.but(taints=[{**EKS_TAINT, "effect": "PREFER_NO_SCHEDULE"}]),
    NODE_GROUP.named("a").but(taints=None, nodeGroupName="prod-system"),
    GROUP.but(tags=[OWNED]),
    GROUP.named("a").but(tags=[{"key": f"{TEMPLATE_TAG}label/role", "value": "system"}]),
    MANAGED.but(taints=None),
    SELF_MANAGED.but(taints=None),
    EKS_COMPONENT.but(
        skipDefaultNodeGroup=None,
        nodeGroupOptions=SELF_MANAGED.but(taints=None, labels={"role": "system"}).props,
    ),
    DOKS_POOL.but(taints=None),
    DOKS.but(nodePool=DOKS_POOL.but(taints=None, name="first").props),
]


def ident(value):
    return value.type.rpartition(":")[2] if isinstance(value, Resource) else None


@pytest.mark.parametrize("resource", [*POOLS, *OTHERS], ids=ident)
def test_sound_resources_pass(resource):
    assert judge(resource) == []


@pytest.mark.parametrize("resource", UNTAINTED, ids=ident)
def test_an_untainted_system_pool_is_refused_with_the_line_to_add(resource):
    [violation] = judge(resource)
    assert (violation.policy, violation.level) == ("system-pool-taint", "mandatory")
    assert violation.message.startswith(f'Pool "{resource.name}')
    assert "CriticalAddonsOnly" in violation.message.partition("`")[2]


SPOT_MIX = {"instancesDistribution": {"onDemandPercentageAboveBaseCapacity": 0}}


@pytest.mark.parametrize(
    ("policy", "resource"),
    [
        ("system-pool-not-spot", AGENT_POOL.but(scaleSetPriority="Spot")),
        ("system-pool-not-spot", NODE_GROUP.but(capacityType="SPOT")),
        ("system-pool-not-spot", GROUP.but(mixedInstancesPolicy=SPOT_MIX)),
        ("system-pool-not-spot", SELF_MANAGED.but(spotPrice="0.1")),
        ("system-pool-not-spot", DOKS_POOL.but(size="gpu-any-spot")),
        ("system-pool-linux", AGENT_POOL.but(osType="Windows")),
        ("system-pool-linux", NODE_GROUP.but(amiType="WINDOWS_CORE_2022_x86_64")),
        ("system-pool-size", AGENT_POOL.but(enableAutoScaling=True, minCount=1, maxCount=5)),
        ("system-pool-size", MANAGED.but(scalingConfig=None)),
        ("system-pool-size", AGENT_POOL.but(vmSize="Standard_A1_v2")),
        ("system-pool-other-taints", NODE_GROUP.but(taints=[EKS_TAINT, {**EKS_TAINT, "key": "more"}])),
        ("system-pool-size", GROUP.but(minSize=0)),
        ("system-pool-size", DOKS_POOL.but(autoScale=True, maxNodes=3)),
        ("system-pool-zones", AGENT_POOL.but(availabilityZones=None)),
        ("system-pool-zones", NODE_GROUP.but(subnetIds=["subnet-1"])),
        ("system-pool-zones", GROUP.but(vpcZoneIdentifiers=["subnet-1"])),
        ("system-pool-zones", SELF_MANAGED.but(nodeSubnetIds=["subnet-1"])),
        ("gpu-pool-taint", AGENT_POOL.but(mode="User", vmSize="Standard_NC4as_T4_v3", nodeTaints=None)),
        ("gpu-pool-taint", NODE_GROUP.named("ml").but(instanceTypes=["g4dn.xlarge"], taints=None)),
        ("gpu-pool-taint", SELF_MANAGED.named("ml").but(gpu=True, taints=None)),
        ("imdsv2", TEMPLATE.but(metadataOptions=None)),
        ("imdsv2", CONFIGURATION.but(metadataOptions={"httpTokens": "optional"})),
        ("encrypted-disks", TEMPLATE.but(blockDeviceMappings=None)),
        ("encrypted-disks", TEMPLATE.but(blockDeviceMappings=[{"ebs": {"encrypted": "false"}}])),
        ("encrypted-disks", CONFIGURATION.but(rootBlockDevice=None)),
        ("encrypted-disks", NODE_GROUP.but(launchTemplate=None)),
        ("encrypted-disks", SELF_MANAGED.but(nodeRootVolumeEncrypted=None)),
        ("no-public-node-ips", AGENT_POOL.but(enableNodePublicIP=True)),
        ("no-public-node-ips", TEMPLATE.but(networkInterfaces=[{"associatePublicIpAddress": "true"}])),
        ("no-public-node-ips", SELF_MANAGED.but(nodeAssociatePublicIpAddress=None)),
        ("no-open-ssh", NODE_GROUP.but(remoteAccess={"ec2SshKey": UNKNOWN})),
        ("no-open-ssh", FIREWALL.but(ingress=[{**SSH, "ipv6CidrBlocks": ["::/0"]}])),
        ("no-open-ssh", OLD_RULE.but(fromPort=3000, toPort=4000, cidrBlocks=["0.0.0.0/0"])),
        ("no-open-ssh", RULE.but(cidrIpv4="0.0.0.0/0")),
        ("restricted-api-endpoint", AKS.but(apiServerAccessProfile=None)),
        ("restricted-api-endpoint", DOKS.but(controlPlaneFirewall=None)),
        (
            "restricted-api-endpoint",
            DOKS.but(controlPlaneFirewall={"enabled": False, "allowedAddresses": OFFICE}),
        ),
        (
            "restricted-api-endpoint",
            DOKS.but(controlPlaneFirewall={"enabled": True, "allowedAddresses": ["0.0.0.0/0"]}),
        ),
        ("restricted-api-endpoint", EKS.but(vpcConfig={"subnetIds": UNKNOWN})),
    ],
    ids=ident,
)
def test_each_fault_is_reported_by_its_policy_alone(policy, resource):
    assert broken(resource) == [policy]


@pytest.mark.parametrize(
    "resource",
    [
        AGENT_POOL.named("system").but(mode="User", nodeTaints=UNKNOWN, scaleSetPriority="Spot"),
        AGENT_POOL.but(mode=UNKNOWN),
        NODE_GROUP.but(taints=[{**EKS_TAINT, "value": UNKNOWN}], labels=UNKNOWN),
        NODE_GROUP.but(taints=None, labels={"nodepools/role": "user", "other": UNKNOWN}),
        GROUP.but(tags=[{"key": "Name", "value": "not in a cluster"}]),
        GROUP.but(tags=[{"key": UNKNOWN, "value": "owned"}, GROUP.props["tags"][1]]),
        SELF_MANAGED.but(
            taints=None, kubeletExtraArgs="--register-with-taints=CriticalAddonsOnly:NoSchedule"
        ),
        DOKS_POOL.but(size="gpu-h100x1-80gb", labels=None, taints=None),
        DOKS.but(nodePool=DOKS_POOL.but(name=UNKNOWN).props),
        OLD_RULE.but(type="egress", cidrBlocks=["0.0.0.0/0"]),
        OLD_RULE.but(fromPort=443, toPort=443, cidrBlocks=UNKNOWN),
        EKS.but(vpcConfig={"endpointPublicAccess": False}),
    ],
    ids=ident,
)
def test_what_only_looks_like_a_fault_passes(resource):
    assert judge(resource) == []


@pytest.mark.parametrize(
    ("policy", "resource"),
    [
        ("system-pool-taint", AGENT_POOL.but(nodeTaints=UNKNOWN)),
        ("system-pool-taint", AGENT_POOL.but(nodeTaints=[UNKNOWN])),
        ("system-pool-taint", AGENT_POOL.but(nodeTaints=None, mode=UNKNOWN)),
        ("system-pool-taint", AKS.but(agentPoolProfiles=UNKNOWN)),
        ("system-pool-taint", NODE_GROUP.named("a").but(taints=None, labels={"role": UNKNOWN})),
        ("system-pool-taint", NODE_GROUP.but(taints=[{**EKS_TAINT, "effect": UNKNOWN}])),
        ("system-pool-taint", GROUP.but(tags=UNKNOWN)),
        ("system-pool-taint", DOKS.but(nodePool=UNKNOWN)),
        ("system-pool-not-spot", NODE_GROUP.but(capacityType=UNKNOWN)),
        ("system-pool-linux", AGENT_POOL.but(osType=UNKNOWN)),
        ("allowed-regions", DOKS.but(region=UNKNOWN)),
    ],
    ids=ident,
)
def test_an_unknown_value_never_passes_a_mandatory_rule(policy, resource):
    found = judge(resource, config={"allowed-regions": {"regions": ["fra1", "westeurope"]}})
    [violation] = [violation for violation in found if violation.policy == policy]
    assert violation.level == "mandatory"
    assert "not known in a preview" in violation.message


@pytest.mark.parametrize("pool", POOLS, ids=ident)
def test_configured_limits_hold_for_every_kind_of_pool(pool):
    config = {"required-labels": {"keys": ["a"]}, "required-tags": {"keys": ["a"]}}
    config |= {"node-ceiling": {"maxNodesPerPool": 2}}
    assert broken(pool, config=config) == sorted(config)


def test_required_labels_and_tags_are_read_in_each_providers_form():
    config = {"required-labels": {"keys": ["team"]}, "required-tags": {"keys": ["cost"]}}
    labels, tags = {"team": UNKNOWN}, {"cost": UNKNOWN}
    group_tags = [{"key": f"{TEMPLATE_TAG}label/team", "value": "a"}, {"key": "cost", "value": UNKNOWN}]
    pools = [
        AGENT_POOL.but(nodeLabels=labels, tags=tags),
        NODE_GROUP.but(labels=labels, tagsAll=tags),
        GROUP.but(tags=[*GROUP.props["tags"], *group_tags]),
        SELF_MANAGED.but(labels=labels, autoScalingGroupTags=tags),
        DOKS_POOL.but(labels=labels, tags=["cost:1"]),
    ]
    assert judge(*pools, config=config) == []


def test_sizes_and_regions_are_checked_without_repeating_them():
    resources = [AGENT_POOL, NODE_GROUP, TEMPLATE.but(instanceType="m6i.large"), DOKS_POOL, AKS, EKS, DOKS]
    sizes, regions = ["Standard_D*", "m6i.*", "s-*"], ["westeurope", "us-*", "fra1"]
    assert not judge(
        *resources, config={"allowed-sizes": {"sizes": sizes}, "allowed-regions": {"regions": regions}}
    )
    found = judge(
        *resources, config={"allowed-sizes": {"sizes": ["x"]}, "allowed-regions": {"regions": ["x"]}}
    )
    assert [violation.policy for violation in found] == ["allowed-sizes"] * 4 + ["allowed-regions"] * 3
    assert "m6i" not in str(found)


def test_the_ceiling_adds_up_the_stack():
    config = {"node-ceiling": {"maxNodes": 8}}
    [violation] = judge(AGENT_POOL, DOKS_POOL, NODE_GROUP, config=config)
    assert violation.message.startswith('Pool "system" lets the stack\'s pools together grow past 8')


def test_how_a_system_pool_is_recognised_is_set_once_for_all_policies():
    config = {"system-pool-taint": {"systemLabels": {"tier": "platform"}, "systemNames": ["infra-*"]}}
    bare = NODE_GROUP.but(taints=None, capacityType="SPOT")
    both = ["system-pool-not-spot", "system-pool-taint"]
    assert broken(bare, config=config) == []
    assert broken(bare.named("infra-a"), config=config) == both
    assert broken(bare.but(labels={"tier": "platform"}), config=config) == both


def test_a_pulumi_eks_group_is_reported_once_whether_or_not_it_records_inputs():
    child = NODE_GROUP.but(taints=None).under(MANAGED.type)
    assert broken(MANAGED.but(taints=None), child) == ["system-pool-taint"]
    assert broken(Resource(MANAGED.type, "system", {}), child) == ["system-pool-taint"]
    assert broken(SELF_MANAGED, GROUP.but(tags=[OWNED]).under(SELF_MANAGED.type)) == []


def test_the_pack_loads_no_provider_sdk():
    code = "import sys, nodepools_policy; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {name for name in loaded.split() if name.startswith("pulumi")} == {"pulumi", "pulumi_policy"}
