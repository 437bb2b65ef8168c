"""pulumi-aws: clusters, node groups, Auto Scaling groups, launch templates and security groups."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pulumi_policy import ResourceValidationArgs
from pulumi_policy.proxy import UnknownValueError

from nodepools.spec import Taint
from nodepools.spec.grants import at
from nodepools.spec.taints import SYSTEM_KEY
from nodepools_policy.readers.base import Reader, one, says
from nodepools_policy.subjects import (
    Bound,
    ClusterSubject,
    Machines,
    NodePool,
    Props,
    Subject,
    all_of,
    covers_login,
    is_everyone,
    read_taints,
)

NODE_TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
FARGATE_PROFILE = "aws:eks/fargateProfile:FargateProfile"
_CLUSTER_TAGS = ("kubernetes.io/cluster/", "k8s.io/cluster-autoscaler/", "eks:cluster-name")


class EksNodeGroup(NodePool):
    cloud, name_key = "aws", "nodeGroupName"
    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f'Add `taints: [{{key: {SYSTEM_KEY}, value: "true", effect: NO_SCHEDULE}}]`.',
        "gpu": "Add `taints: [{key: nvidia.com/gpu, effect: NO_SCHEDULE}]`.",
        "spot": "Remove `capacityType`.",
        "windows": "Choose a Linux `amiType`.",
        "nodes": "Change `scalingConfig`.",
        "zones": "List a subnet of each zone in `subnetIds`.",
        "labels": "Add to `labels`.",
        "tags": "Add to `tags`.",
        "size": "Change `instanceTypes`.",
        "imds": "Move to AL2023, or give it a launch template that requires tokens.",
        "encryption": "Give it a launch template with encrypted volumes.",
        "ssh": "Set `remoteAccess.sourceSecurityGroupIds`.",
    }

    def tag_keys(self) -> Collection[str]:
        return {*super().tag_keys(), *(self.props.get("tagsAll") or ())}

    def _has_template(self) -> bool:
        return "launchTemplate" in set(self.props)

    def sizes(self) -> Sequence[str] | None:
        return self.props.get("instanceTypes") or (None if self._has_template() else ["t3.medium"])

    def nodes(self, bound: Bound) -> float:
        return float(at(self.props, f"scalingConfig.{bound}Size") or 0)

    def zone_count(self) -> int | None:
        return len(self.props.get("subnetIds") or ()) or None

    def spot(self) -> bool:
        return says(self.props.get("capacityType"), "spot")

    def _image_is(self, family: str) -> bool:
        return str(self.props.get("amiType")).upper().startswith(f"{family}_")

    def windows(self) -> bool:
        return self._image_is("WINDOWS")

    def imdsv1(self) -> bool:
        return not self._has_template() and self._image_is("AL2")

    def unencrypted(self, on_host: bool) -> bool:
        return not self._has_template()

    def open_ssh(self) -> bool:
        access = self.props.get("remoteAccess") or {}
        return all_of(lambda: "ec2SshKey" in set(access), lambda: not access.get("sourceSecurityGroupIds"))


class AutoScalingGroup(NodePool):
    """Its labels and taints are in user data, so they are read from the Cluster Autoscaler's tags."""

    cloud = "aws"
    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f"Register the nodes with the taint, and add the tag `{NODE_TEMPLATE}taint/{SYSTEM_KEY}` "
        "with the value `true:NoSchedule`.",
        "gpu": f"Taint the nodes, and add the tag `{NODE_TEMPLATE}taint/<key>` to say so.",
        "spot": "Set `onDemandPercentageAboveBaseCapacity: 100`.",
        "windows": "Use a Linux image.",
        "nodes": "Change `minSize` and `maxSize`.",
        "zones": "List a subnet of each zone in `vpcZoneIdentifiers`.",
        "labels": f"Label the nodes, and add the tag `{NODE_TEMPLATE}label/<key>` to say so.",
        "tags": "Add to `tags`.",
        "size": "Change the overrides of `mixedInstancesPolicy`.",
    }

    def _tags(self, prefix: str) -> dict[str, Props]:
        """The tags under a prefix. A key that holds the cluster's name may be unknown; it is left out."""
        found = {}
        for tag in self.props.get("tags") or ():
            try:
                if tag["key"].startswith(prefix):
                    found[tag["key"].removeprefix(prefix)] = tag
            except UnknownValueError:
                continue
        return found

    def in_a_cluster(self) -> bool:
        try:
            return any(tag["key"].startswith(_CLUSTER_TAGS) for tag in self.props.get("tags") or ())
        except UnknownValueError:
            return True

    def labels(self) -> Mapping[str, str]:
        return {key: tag["value"] for key, tag in self._tags(f"{NODE_TEMPLATE}label/").items()}

    def taints(self) -> Sequence[Taint]:
        tags = self._tags(f"{NODE_TEMPLATE}taint/")
        return read_taints(f"{key}={tag['value']}" for key, tag in tags.items())

    def tag_keys(self) -> Collection[str]:
        return self._tags("").keys()

    def sizes(self) -> Sequence[str] | None:
        overrides = at(self.props, "mixedInstancesPolicy.launchTemplate.overrides") or ()
        return [item["instanceType"] for item in overrides if item.get("instanceType")] or None

    def nodes(self, bound: Bound) -> float:
        return float(self.props.get(f"{bound}Size") or 0)

    def zone_count(self) -> int | None:
        return len(self.props.get("vpcZoneIdentifiers") or self.props.get("availabilityZones") or ()) or None

    def spot(self) -> bool:
        mix = at(self.props, "mixedInstancesPolicy.instancesDistribution") or {}
        return bool(mix.get("onDemandPercentageAboveBaseCapacity", 100) < 100)

    def windows(self) -> bool:
        return self.labels().get("kubernetes.io/os") == "windows"


class LaunchTemplate(Machines):
    noun = "launch template"
    fixes: ClassVar[Mapping[str, str]] = {
        "imds": "Set `metadataOptions: {httpTokens: required}`.",
        "encryption": "List each volume, the root one included, with `encrypted` set to true.",
        "public-ip": "Remove `associatePublicIpAddress`.",
        "size": "Change `instanceType`.",
    }

    def sizes(self) -> Sequence[str] | None:
        return [size] if (size := self.props.get("instanceType")) else None

    def imdsv1(self) -> bool:
        options = self.props.get("metadataOptions") or {}
        return not (
            says(options.get("httpTokens"), "required") or says(options.get("httpEndpoint"), "disabled")
        )

    def _volumes(self) -> list[Props]:
        return [device["ebs"] for device in self.props.get("blockDeviceMappings") or () if device.get("ebs")]

    def unencrypted(self, on_host: bool) -> bool:
        volumes = self._volumes()
        return not volumes or not all(says(volume.get("encrypted"), "true") for volume in volumes)

    def public_ip(self) -> bool:
        places = [self.props, *(self.props.get("networkInterfaces") or ())]
        return any(says(place.get("associatePublicIpAddress"), "true") for place in places)


class LaunchConfiguration(LaunchTemplate):
    noun = "launch configuration"

    def _volumes(self) -> list[Props]:
        return [self.props.get("rootBlockDevice") or {}, *(self.props.get("ebsBlockDevices") or ())]


class Firewall(Subject):
    """A security group with inline rules, or a rule of either standalone type."""

    noun = "security group"
    fixes: ClassVar[Mapping[str, str]] = {"ssh": "Narrow the rule to your own ranges."}

    def open_ssh(self) -> bool:
        if self.props.get("type") == "egress":
            return False
        return any(map(self._opens, self.props.get("ingress") or [self.props]))

    @staticmethod
    def _opens(rule: Props) -> bool:
        def reaches_login() -> bool:
            protocol = str(rule.get("protocol") or rule.get("ipProtocol")).lower()
            return protocol in ("-1", "all") or (
                protocol in ("tcp", "6") and covers_login(rule.get("fromPort") or 0, rule.get("toPort") or 0)
            )

        def sources() -> list[Any]:
            lists = [*(rule.get("cidrBlocks") or ()), *(rule.get("ipv6CidrBlocks") or ())]
            return [*lists, *filter(None, (rule.get("cidrIpv4"), rule.get("cidrIpv6")))]

        return all_of(reaches_login, lambda: is_everyone(sources()))


class EksCluster(ClusterSubject):
    fixes: ClassVar[Mapping[str, str]] = {
        "region": "Set `region`, on it or on its provider.",
        "endpoint": "Set `publicAccessCidrs`, or `endpointPublicAccess: false`.",
    }

    def __init__(self, args: ResourceValidationArgs) -> None:
        super().__init__(args.name, args.props)
        self._provider = args.provider.props if args.provider else {}

    def region(self) -> str | None:
        return self.props.get("region") or self._provider.get("region")

    def open_endpoint(self) -> bool:
        config = self.props.get("vpcConfig") or {}
        return all_of(
            lambda: config.get("endpointPublicAccess", True),
            lambda: is_everyone(config.get("publicAccessCidrs") or ["0.0.0.0/0"]),
        )

    def has_other_compute(self) -> bool:
        return bool(at(self.props, "computeConfig.enabled"))


def _group(args: ResourceValidationArgs) -> list[Subject]:
    group = AutoScalingGroup(args.name, args.props)
    return [group] if group.in_a_cluster() else []


READERS: dict[str, Reader] = {
    "aws:eks/cluster:Cluster": lambda args: [EksCluster(args)],
    "aws:eks/nodeGroup:NodeGroup": one(EksNodeGroup),
    "aws:autoscaling/group:Group": _group,
    "aws:ec2/launchTemplate:LaunchTemplate": one(LaunchTemplate),
    "aws:ec2/launchConfiguration:LaunchConfiguration": one(LaunchConfiguration),
    "aws:ec2/securityGroup:SecurityGroup": one(Firewall),
    "aws:ec2/securityGroupRule:SecurityGroupRule": one(Firewall),
    "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule": one(Firewall),
}
