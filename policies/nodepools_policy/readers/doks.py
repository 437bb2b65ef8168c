"""DigitalOcean's node pools, on their own and inline in a cluster."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from nodepools.spec import Taint
from nodepools.spec.taints import SYSTEM_KEY
from nodepools_policy.readers.base import Reader, one, with_inline_pools
from nodepools_policy.readers.component import ConfiguredCluster
from nodepools_policy.subjects import Bound, ClusterSubject, NodePool, is_everyone


class ConfiguredDoksCluster(ConfiguredCluster):
    fixes: ClassVar[Mapping[str, str]] = {
        **ConfiguredCluster.fixes,
        "endpoint": "set `digitalocean.authorizedIpRanges`",
    }

    def open_endpoint(self) -> bool:
        ranges = self.spec.digitalocean.authorized_ip_ranges
        return not self.spec.existing and is_everyone(ranges or ["0.0.0.0/0"])


class DoksPool(NodePool):
    cloud = "digitalocean"
    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f'Add `taints: [{{key: {SYSTEM_KEY}, value: "true", effect: NoSchedule}}]`.',
        "spot": "Choose a `size` that does not end in `-spot`.",
        "nodes": "Change `nodeCount`, or `minNodes` and `maxNodes`.",
        "labels": "Add to `labels`.",
        "tags": "Add to `tags`, as `key:value`.",
        "size": "Change `size`.",
    }

    def taints(self) -> Sequence[Taint]:
        # DigitalOcean taints GPU nodes by itself. No rule asks which vendor's key it uses.
        return [*super().taints(), Taint(key="gpu", effect="NoSchedule")] if self.gpu() else super().taints()

    def tag_keys(self) -> Collection[str]:
        return {tag.partition(":")[0] for tag in self.props.get("tags") or ()}

    def sizes(self) -> Sequence[str]:
        return [self.props.get("size") or ""]

    def nodes(self, bound: Bound) -> float:
        return float(self.props.get(f"{bound}Nodes" if self.props.get("autoScale") else "nodeCount") or 0)

    def spot(self) -> bool:
        return self.sizes()[0].endswith("-spot")


class DoksCluster(ClusterSubject):
    fixes: ClassVar[Mapping[str, str]] = {
        "region": "Change `region`.",
        "endpoint": "Set `enabled` and `allowedAddresses` in `controlPlaneFirewall`.",
    }

    def region(self) -> str | None:
        return self.props.get("region")

    def open_endpoint(self) -> bool:
        firewall = self.props.get("controlPlaneFirewall") or {}
        return not firewall.get("enabled") or is_everyone(firewall.get("allowedAddresses") or ())


CONFIGURED = ConfiguredDoksCluster
READERS: dict[str, Reader] = {
    "digitalocean:index/kubernetesNodePool:KubernetesNodePool": one(DoksPool),
    "digitalocean:index/kubernetesCluster:KubernetesCluster": with_inline_pools(
        DoksCluster, DoksPool, "nodePool"
    ),
}
