"""pulumi-eks's node groups. A release that records no inputs is judged by its pulumi-aws children."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from pulumi_policy import ResourceValidationArgs

from nodepools.clouds.eks.pool_settings import KubeletArgs
from nodepools.spec import Taint
from nodepools.spec.grants import at
from nodepools.spec.taints import SYSTEM_KEY
from nodepools_policy.readers.base import Reader
from nodepools_policy.readers.eks.provider import EksNodeGroup
from nodepools_policy.subjects import Bound, NodePool, Subject, read_taints

PREFIX = "eks:index:"
CLUSTER = f"{PREFIX}Cluster"
_DEFAULT_NODES = {"min": 1, "max": 2}


class ManagedNodeGroup(EksNodeGroup):
    def nodes(self, bound: Bound) -> float:
        return float((self.props.get("scalingConfig") or {}).get(f"{bound}Size", _DEFAULT_NODES[bound]))

    def gpu(self) -> bool:
        return bool(self.props.get("gpu")) or super().gpu()

    def imdsv1(self) -> bool:
        return super().imdsv1() and not self.props.get("enableIMDSv2")


class SelfManagedGroup(NodePool):
    cloud = "aws"
    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f'Add `taints: {{{SYSTEM_KEY}: {{value: "true", effect: NoSchedule}}}}`.',
        "gpu": 'Add `taints: {nvidia.com/gpu: {value: "true", effect: NoSchedule}}`.',
        "spot": "Remove `spotPrice`.",
        "nodes": "Change `minSize` and `maxSize`.",
        "zones": "List a subnet of each zone in `nodeSubnetIds`.",
        "labels": "Add to `labels`.",
        "tags": "Add to `autoScalingGroupTags`.",
        "size": "Change `instanceType`.",
        "encryption": "Set `nodeRootVolumeEncrypted: true`.",
        "public-ip": "Set `nodeAssociatePublicIpAddress: false`.",
    }

    def _kubelet(self) -> KubeletArgs:
        try:
            return KubeletArgs.parse(self.props.get("kubeletExtraArgs") or "")
        except ValueError:
            return KubeletArgs.parse("")

    def labels(self) -> Mapping[str, str]:
        return {**flags, **super().labels()} if (flags := self._kubelet().labels) else super().labels()

    def taints(self) -> Sequence[Taint]:
        taints = self.props.get("taints") or {}
        listed = read_taints({"key": key, "effect": at(taints[key], "effect")} for key in taints)
        return [*listed, *self._kubelet().taints]

    def tag_keys(self) -> Collection[str]:
        return {*super().tag_keys(), *(self.props.get("autoScalingGroupTags") or ())}

    def sizes(self) -> Sequence[str]:
        return [self.props.get("instanceType") or "t3.medium"]

    def nodes(self, bound: Bound) -> float:
        return float(self.props.get(f"{bound}Size", _DEFAULT_NODES[bound]))

    def zone_count(self) -> int | None:
        return len(self.props.get("nodeSubnetIds") or ()) or None

    def spot(self) -> bool:
        return bool(self.props.get("spotPrice"))

    def gpu(self) -> bool:
        return bool(self.props.get("gpu")) or super().gpu()

    def unencrypted(self, on_host: bool) -> bool:
        return not (self.props.get("nodeRootVolumeEncrypted") or self.props.get("encryptRootBlockDevice"))

    def public_ip(self) -> bool:
        return bool(self.props.get("nodeAssociatePublicIpAddress", True))


def _group(kind: type[NodePool]) -> Reader:
    return lambda args: [kind(args.name, args.props)] if args.props else []


def _default_group(args: ResourceValidationArgs) -> list[Subject]:
    """The control plane is judged as the aws.eks.Cluster beneath, where its region is known."""
    props = args.props
    if (
        not props
        or props.get("skipDefaultNodeGroup")
        or props.get("fargate")
        or at(props, "autoMode.enabled")
    ):
        return []
    # Without `nodeGroupOptions`, the cluster's own inputs shape the group, under the same names.
    return [SelfManagedGroup(args.name, props.get("nodeGroupOptions") or props)]


READERS: dict[str, Reader] = {
    CLUSTER: _default_group,
    f"{PREFIX}ManagedNodeGroup": _group(ManagedNodeGroup),
    f"{PREFIX}NodeGroup": _group(SelfManagedGroup),
    f"{PREFIX}NodeGroupV2": _group(SelfManagedGroup),
}
