"""What shared code knows of EKS."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any, ClassVar

from nodepools.clouds.definition import (
    HOURS_A_MONTH,
    CloudDefinition,
    CloudRules,
    NodeClass,
    PoolKind,
    Syntax,
    TagSyntax,
    karpenter_kind,
)
from nodepools.clouds.eks import addresses
from nodepools.clouds.ranges import same_ranges
from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.fields import REPLACE, ROLL, UPDATE
from nodepools.spec.findings import KeyPath
from nodepools.spec.generation import minor
from nodepools.spec.pool import PoolSpec
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.kubernetes import SET_BY_KUBELET
from nodepools.spec.rules.versions import MINOR
from nodepools.spec.taints import Taint

if TYPE_CHECKING:
    from nodepools.component import NodePoolComponent
    from nodepools.discovery.updates import Updates
    from nodepools.scheduling.prediction import NodeModel
    from nodepools.spec.grants import Declared, Grant
    from nodepools.spec.price_lists import PriceReader

MAX_TAGS = 50
TAGS_FROM_EKS = 5
STANDARD_SUPPORT_ENDS: dict[tuple[int, ...], date] = {
    (1, 31): date(2025, 11, 26),
    (1, 32): date(2026, 3, 23),
    (1, 33): date(2026, 7, 29),
    (1, 34): date(2026, 12, 2),
    (1, 35): date(2027, 3, 27),
    (1, 36): date(2027, 8, 2),
}
_RAID_OVERHEAD = 0.02
_USD_AN_HOUR = 0.10
EXTENDED_SUPPORT_USD_AN_HOUR = 0.50
"""Beyond the control plane's usual price."""
_SOVEREIGN = ("cn-", "eusc-", "us-iso", "eu-iso")  # These partitions have price lists of their own.
_KUBELET_ARGS = ("aws", "kubeletArgs")
_TAG_TEXT = r"[\w .:/=+@-]"
_REGIONS = """
    us-east-1 af-south-1 ap-east-1 ap-east-2 ap-northeast-1 ap-northeast-2 ap-northeast-3 ap-south-1
    ap-south-2 ap-southeast-1 ap-southeast-2 ap-southeast-3 ap-southeast-4 ap-southeast-5 ap-southeast-6
    ap-southeast-7 ca-central-1 ca-west-1 cn-north-1 cn-northwest-1 eu-central-1 eu-central-2 eu-north-1
    eu-south-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 eusc-de-east-1 il-central-1 me-central-1 me-south-1
    me-west-1 mx-central-1 sa-east-1 sa-west-1 us-east-2 us-gov-east-1 us-gov-west-1 us-west-1 us-west-2
"""
_IN_NODE_CLASS = """
    subnets publicIp securityGroups clusterSecurityGroup amiType amiId releaseVersion preScript postScript
    kubelet bottlerocket disk volumes localDisks monitoring imdsHopLimit nodeRoleArn
"""

SUBNET = "aws:ec2/subnet:Subnet"


def default_disk_gb(pool: Pool) -> int:
    """The size that EKS itself would give the disk."""
    return 50 if pool.is_windows else 20


def capacity_type(pool: Pool) -> str:
    """How a managed group's nodes are bought, in EKS's words."""
    if pool.spec.aws.capacity_block_id:
        return "CAPACITY_BLOCK"
    return "SPOT" if pool.is_spot else "ON_DEMAND"


def raid_mib(local_nvme_gb: float) -> int:
    """What a size's own disks hold once they are joined."""
    return int(local_nvme_gb * 10**9 * (1 - _RAID_OVERHEAD)) // 2**20


def _same_subnets(wanted: list[str], live: list[str]) -> bool:
    return wanted in (["private"], ["public"]) or sorted(wanted) == live


def deployed_zones(deployed: Callable[[str, str], Any]) -> list[str]:
    """The zones of the VPC that the stack has made, in the order of its subnets."""
    subnets = takewhile(bool, (deployed(SUBNET, f"private-{index}") for index in count()))
    return [subnet["availabilityZone"] for subnet in subnets]


class Eks(CloudDefinition):
    name, title, aliases = "aws", "EKS", ("amazon",)
    kinds = (
        PoolKind(
            "eks",
            "EKS managed groups",
            "aws:eks/nodeGroup:NodeGroup",
            count_input="scalingConfig",
            edits={"diskGb": ROLL, "maxPods": ROLL, "upgrade.maxSurge": None},
            name_label="eks.amazonaws.com/nodegroup",
            image_label="eks.amazonaws.com/nodegroup-image",
            label_domains=("eks.amazonaws.com",),
            refused_labels=SET_BY_KUBELET,
        ),
        PoolKind(
            "eks_self",
            "EKS self-managed groups",
            "aws:autoscaling/group:Group",
            count_input="desiredCapacity",
            not_read=("os", "version"),
            edits={
                **dict.fromkeys(("role", "taints", "labels", "version"), REPLACE),
                **dict.fromkeys(("upgrade.maxSurge", "upgrade.maxUnavailable", "adopt")),
            },
        ),
        karpenter_kind(
            "eks_karpenter",
            "EKS Karpenter pools",
            NodeClass("karpenter.k8s.aws", "v1", "EC2NodeClass", "ec2nodeclasses"),
            edits={
                **{f"aws.{key}": REPLACE for key in _IN_NODE_CLASS.split()},
                "tags": REPLACE,
                "aws.iamPolicies": UPDATE,
            },
            label_domains=("eks.amazonaws.com",),
        ),
    )
    kind_setting = "aws.selfManaged provisioner"

    irreversible_settings = ("aws.secretsKmsKeyArn",)
    used_when_existing = (
        "aws.assumeRoleArn",
        "aws.profile",
        "aws.permissionsBoundaryArn",
        "aws.securityGroups",
        "aws.fargate",
        "aws.access.roles",
        "aws.access.users",
        "aws.network.vpcId",
        "aws.network.privateSubnetIds",
        "aws.network.publicSubnetIds",
    )
    watched_settings = ("aws.supportType", "aws.logRetentionDays")
    identity_settings = (("aws", "assumeRoleArn"), ("aws", "profile"))
    taint_settings = "taints aws.kubeletArgs"
    serverless_setting = "aws.fargate aws.access.roles"
    other_key_names: ClassVar = {
        "AwsPool": {
            "amiId": "ami image_id custom_ami_id",
            "releaseVersion": "ami_release_version",
            "subnets": "subnet_ids private_networking subnet_type",
            "securityGroups": "vpc_security_group_ids additional_security_group_ids",
            "preScript": "pre_bootstrap_user_data pre_bootstrap_commands pre_userdata user_data",
            "postScript": "post_bootstrap_user_data post_userdata additional_userdata",
            "kubeletArgs": "kubelet_extra_args kubelet_extra_config",
            "bootstrapArgs": "bootstrap_extra_args",
            "volumes": "block_device_mappings additional_volumes",
            "disk.type": "volume_type",
            "disk.iops": "volume_iops",
            "monitoring": "enable_monitoring enable_detailed_monitoring",
            "iamPolicies": "iam_role_additional_policies attach_policy_arns iam",
            "nodeRoleArn": "iam_role_arn instance_role_arn node_role",
            "capacityBlockId": "capacity_block instance_market_options",
            "efa": "efa_enabled enable_efa_support",
            "ssh": "remote_access ec2_ssh_key",
        },
        "AwsCluster": {
            "network": "vpc vpc_config",
            "network.privateSubnetIds": "subnet_ids",
            "fargate": "fargate_profiles",
            "logs": "cluster_enabled_log_types enabled_log_types cloud_watch",
            "logRetentionDays": "cloudwatch_log_group_retention_in_days log_retention_in_days",
            "permissionsBoundaryArn": "permissions_boundary iam_role_permissions_boundary",
            "clusterRolePolicies": "iam_role_additional_policies vpc_resource_controller_policy",
            "supportType": "upgrade_policy",
            "addons": "cluster_addons",
            "podIdentities": "pod_identity_associations",
            "access.roles": "map_roles aws_auth_roles access_entries iam_identity_mappings",
            "access.users": "map_users aws_auth_users",
            "access.accounts": "map_accounts aws_auth_accounts",
        },
        "Volume": {
            "device": "device_name volume_name",
            "sizeGb": "volume_size size",
            "type": "volume_type",
        },
        "Principal": {
            "arn": "rolearn userarn principal_arn",
            "groups": "kubernetes_groups",
        },
        "Ingress": {
            "port": "from_port",
            "cidrs": "cidr_blocks",
            "sourceSecurityGroups": "source_security_group_id referenced_security_group_id security_groups",
        },
        "EksAddon": {
            "version": "addon_version",
            "values": "configuration_values",
            "iamPolicies": "attach_policy_arns",
        },
        "PodIdentity": {
            "serviceAccount": "service_account_name",
            "iamPolicies": "permission_policy_arns",
        },
    }
    regions = tuple(_REGIONS.split())
    region_pattern = r"[a-z]{2,4}(-[a-z]+)+-\d+"
    cluster_name_syntax = Syntax(
        r"[a-zA-Z0-9][\w-]{0,99}", "100 letters, digits, - and _, starting with a letter or digit"
    )
    pool_name_pattern = r"[a-zA-Z0-9][\w-]{0,62}"
    version_syntax = Syntax(MINOR, '"1.36", with no patch')
    tag_syntax = TagSyntax(
        key=f"{_TAG_TEXT}{{1,128}}",
        value=f"{_TAG_TEXT}{{0,256}}",
        description="a key has up to 128 and a value up to 256 letters, digits, spaces and _ . : / = + - @",
        reserved_prefixes="nodepools-|aws:",
        max_count=MAX_TAGS,
    )
    operating_systems = ("linux", "al2", "bottlerocket", "windows")

    example_size = "m6i.large"
    arm_size_pattern = r"[a-z]+\d+g[a-z-]*\."
    mixes_sizes = True
    prices_dated = "2026-07-20"
    price_region = "us-east-1"
    os_settings = ("os", "aws.amiType")
    reservation_settings = ("aws.capacityReservationId", "aws.capacityBlockId")

    component_type = "nodepools:index:EksNodePoolComponent"
    cluster_type = "aws:eks/cluster:Cluster"
    cluster_suffix = "-eksCluster"
    former_provider_settings: ClassVar = {
        "assumeRole": "since version 7 it is aws:assumeRoles, which takes a list of roles"
    }
    required_programs: ClassVar = {"aws": "https://aws.amazon.com/cli/"}
    predictable_ids: ClassVar = {
        "aws:iam/role:Role": "{name}",
        "aws:iam/instanceProfile:InstanceProfile": "{name}",
        "aws:cloudwatch/logGroup:LogGroup": "{name}",
        "aws:eks/accessEntry:AccessEntry": "{clusterName}:{principalArn}",
        "aws:cloudwatch/eventRule:EventRule": "{name}",
        "kubernetes:helm.sh/v3:Release": "{namespace}/{name}",
        "aws:eks/addon:Addon": "{clusterName}:{addonName}",
        "aws:eks/fargateProfile:FargateProfile": "{clusterName}:{fargateProfileName}",
    }
    repeatable_types = (
        "aws:iam/rolePolicyAttachment",
        "aws:autoscaling/tag",
        "aws:cloudwatch/eventTarget",
        "aws:sqs/queuePolicy",
    )
    comparisons: ClassVar = {
        "aws.subnets": _same_subnets,
        "aws.endpoint.publicCidrs": same_ranges,
        "aws.logs": lambda wanted, live: set(wanted) == set(live),
    }

    def rules(self) -> CloudRules:
        from nodepools.clouds.eks import rules

        return rules

    def node_model(self) -> "NodeModel":
        from nodepools.clouds.eks.nodes import EksNodeModel

        return EksNodeModel()

    def price_reader(self) -> "PriceReader":
        from nodepools.clouds.eks import prices

        return prices

    def grants(self, cluster: "Declared") -> Iterator["Grant"]:
        from nodepools.clouds.eks.grants import grants

        return grants(cluster)

    def updates(self) -> type["Updates"]:
        from nodepools.clouds.eks.updates import EksUpdates

        return EksUpdates

    def component(self) -> type["NodePoolComponent"]:
        from nodepools.clouds.eks.component import EksNodePoolComponent

        return EksNodePoolComponent

    def identity(self, cluster: Cluster) -> tuple[str | None, ...]:
        aws = cluster.spec.aws
        account = "".join((aws.assume_role_arn or "").split(":")[4:5])
        return cluster.spec.region, account or aws.profile, cluster.name

    def control_plane_usd(self, spec: Mapping[str, Any]) -> float | None:
        if spec.get("region", "").startswith(_SOVEREIGN):
            return None
        may_stay = spec.get("aws", {}).get("supportType") != "standard"
        extended = may_stay and minor(spec.get("version") or "") and self.support_problem(spec["version"])
        usd = _USD_AN_HOUR + EXTENDED_SUPPORT_USD_AN_HOUR if extended else _USD_AN_HOUR
        return round(usd * HOURS_A_MONTH, 2)

    def support_problem(self, version: str) -> str | None:
        if not (ends := STANDARD_SUPPORT_ENDS.get(minor(version))):
            return "is out of support" if minor(version) < min(STANDARD_SUPPORT_ENDS) else None
        if (last := ends.replace(year=ends.year + 1)) < date.today():
            return f"left extended support on {last}"
        return f"left standard support on {ends}, and costs extra" if ends < date.today() else None

    def spelled_out(self, cluster: Cluster, deployed: Callable[[str, str], Any]) -> Collection[str]:
        written = sorted(zone.lower() for zone in cluster.spec.aws.network.zones)
        return ["aws.network.zones"] if written == sorted(deployed_zones(deployed)) else []

    def runs_pods_without_nodes(self, spec: ClusterSpec) -> bool:
        return bool(spec.aws.fargate) or spec.aws.access.admits_linux_nodes

    def kind_of(self, spec: PoolSpec) -> str:
        if spec.provisioner == "karpenter":
            return "eks_karpenter"
        return "eks_self" if spec.aws.self_managed else "eks"

    def inherited_settings(self, pool: Pool) -> dict[str, Any]:
        # A node's pod limit is set at its start, and AWS advises against mixing both kinds in one group.
        replaced = addresses.delegates_prefixes(pool) and not pool.spec.adopt
        return {"aws.prefixDelegation": True} if replaced else {}

    def normalise(self, pool: Pool, fixed: dict[str, Any]) -> dict[str, Any]:
        spec, aws = pool.spec, pool.spec.aws
        fixed |= {path: sorted(set(fixed.get(path, ()))) for path in ("aws.subnets", "aws.securityGroups")}
        fixed["aws.amiType"] = aws.ami_type and aws.ami_type.lower()
        if pool.kind == "eks":
            return fixed | {"aws.amiId": "set" if aws.ami_id else None}
        if spec.disk_gb == default_disk_gb(pool):
            del fixed["diskGb"]
        if pool.is_karpenter:
            return fixed | {"tags": pool.tags}
        return fixed | {
            "labels": aws.parsed_kubelet_args.labels | spec.labels,
            "taints": [str(taint) for taint in pool.taints],
            "aws.kubeletArgs": list(aws.parsed_kubelet_args.rest),
            "version": ".".join(map(str, minor(spec.version or pool.cluster.spec.version or ""))),
        }

    def pool_name(self, pool: Pool) -> str:
        name = super().pool_name(pool)
        # Auto Scaling groups share one namespace with every other cluster in the account and region.
        return f"{pool.cluster.name}-{name}" if pool.kind == "eks_self" else name

    def operating_system(self, spec: PoolSpec) -> str:
        named = (spec.aws.ami_type or "").lower().partition("_")[0]
        return named if spec.os == "linux" and named in self.operating_systems else spec.os

    def written_labels(self, spec: PoolSpec) -> Iterator[tuple[KeyPath, str, str]]:
        yield from super().written_labels(spec)
        if spec.aws.kubelet_args:
            yield from (
                (_KUBELET_ARGS, key, value) for key, value in spec.aws.parsed_kubelet_args.labels.items()
            )

    def written_taints(self, spec: PoolSpec) -> Iterator[tuple[KeyPath, Taint]]:
        yield from super().written_taints(spec)
        if spec.aws.kubelet_args:
            yield from ((_KUBELET_ARGS, taint) for taint in spec.aws.parsed_kubelet_args.taints)


CLOUD = Eks()
