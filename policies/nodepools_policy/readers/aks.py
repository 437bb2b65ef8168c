"""AKS: our component, and azure-native's agent pools, on their own and inline in a cluster."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from nodepools.spec import Taint
from nodepools.spec.grants import at
from nodepools.spec.taints import SYSTEM_TAINT
from nodepools_policy.readers.base import Reader, one, says, with_inline_pools
from nodepools_policy.readers.component import ConfiguredCluster, ConfiguredPool
from nodepools_policy.subjects import (
    Bound,
    ClusterSubject,
    NodePool,
    is_everyone,
    read_taints,
)


class ConfiguredAksPool(ConfiguredPool):
    fixes: ClassVar[Mapping[str, str]] = {
        **ConfiguredPool.fixes,
        "encryption": "add `azure: {hostEncryption: true}`",
    }

    def zone_count(self) -> int:
        return len(set(self.spec.zones))

    def unencrypted(self, on_host: bool) -> bool:
        return on_host and not self.spec.azure.host_encryption

    def public_ip(self) -> bool:
        return self.spec.azure.public_ip


class ConfiguredAksCluster(ConfiguredCluster):
    pool_class = ConfiguredAksPool
    fixes: ClassVar[Mapping[str, str]] = {
        **ConfiguredCluster.fixes,
        "endpoint": "set `azure.authorizedIpRanges` or `azure.privateCluster`",
    }

    def open_endpoint(self) -> bool:
        azure = self.spec.azure
        public = not (self.spec.existing or azure.private_cluster)
        return public and is_everyone(azure.authorized_ip_ranges or ["0.0.0.0/0"])


class AgentPool(NodePool):
    cloud, name_key, labels_key = "azure", "agentPoolName", "nodeLabels"
    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f'Add `nodeTaints: ["{SYSTEM_TAINT}"]`.',
        "gpu": 'Add `nodeTaints: ["nvidia.com/gpu=true:NoSchedule"]`.',
        "spot": "Remove `scaleSetPriority`.",
        "windows": "Set `osType: Linux`.",
        "nodes": "Change `count`, or `minCount` and `maxCount`.",
        "zones": 'Set `availabilityZones: ["1", "2", "3"]`.',
        "labels": "Add to `nodeLabels`.",
        "tags": "Add to `tags`.",
        "size": "Change `vmSize`.",
        "encryption": "Set `enableEncryptionAtHost: true`.",
        "public-ip": "Remove `enableNodePublicIP`.",
    }

    def is_system(self, options: Mapping[str, Any]) -> bool:
        return says(self.props.get("mode"), "system")

    def taints(self) -> Sequence[Taint]:
        return read_taints(self.props.get("nodeTaints") or ())

    def takes_any_pod(self) -> bool:
        # AKS taints spot nodes by itself.
        return super().takes_any_pod() and not self.spot()

    def sizes(self) -> Sequence[str]:
        manual = at(self.props, "virtualMachinesProfile.scale.manual") or ()
        return [size for size in (self.props.get("vmSize"), *(item.get("size") for item in manual)) if size]

    def nodes(self, bound: Bound) -> float:
        if manual := at(self.props, "virtualMachinesProfile.scale.manual"):
            return float(sum(item.get("count") or 0 for item in manual))
        nodes = self.props.get(f"{bound}Count" if self.props.get("enableAutoScaling") else "count")
        return 1 if nodes is None else float(nodes)

    def zone_count(self) -> int:
        return len(set(self.props.get("availabilityZones") or ()))

    def spot(self) -> bool:
        return says(self.props.get("scaleSetPriority"), "spot")

    def windows(self) -> bool:
        return says(self.props.get("osType"), "windows")

    def unencrypted(self, on_host: bool) -> bool:
        return on_host and not self.props.get("enableEncryptionAtHost")

    def public_ip(self) -> bool:
        return bool(self.props.get("enableNodePublicIP"))


class ManagedCluster(ClusterSubject):
    name_key = member_key = "resourceName"
    fixes: ClassVar[Mapping[str, str]] = {
        "region": "Change `location`.",
        "endpoint": "Set `authorizedIPRanges` or `enablePrivateCluster` in `apiServerAccessProfile`.",
    }

    def region(self) -> str | None:
        return str(self.props.get("location") or "").replace(" ", "") or None

    def open_endpoint(self) -> bool:
        if at(self.props, "apiServerAccessProfile.enablePrivateCluster"):
            return False
        ranges = at(self.props, "apiServerAccessProfile.authorizedIPRanges")
        return not ranges or is_everyone(ranges)

    def has_other_compute(self) -> bool:
        return says(at(self.props, "nodeProvisioningProfile.mode"), "auto")


CONFIGURED = ConfiguredAksCluster
READERS: dict[str, Reader] = {
    "azure-native:containerservice:AgentPool": one(AgentPool),
    "azure-native:containerservice:ManagedCluster": with_inline_pools(
        ManagedCluster, AgentPool, "agentPoolProfiles"
    ),
}
