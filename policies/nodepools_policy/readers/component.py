"""Our own cluster components. They carry their whole spec, so a violation stops every resource beneath."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pulumi_policy.proxy import UnknownValueError

from nodepools import clouds
from nodepools.spec import Cluster, ClusterSpec, Pool, Taint
from nodepools.spec.findings import KeyPath
from nodepools.spec.outputs import unknown_text
from nodepools.spec.shape import takes_output
from nodepools.spec.taints import SYSTEM_TAINT
from nodepools_policy.subjects import Bound, ClusterSubject, NodePool, Props

TYPES = tuple(cloud.component_type for cloud in clouds.all_clouds())


class ConfiguredPool(NodePool):
    """A pool in config. A cloud's reader adds what that cloud's own settings decide."""

    fixes: ClassVar[Mapping[str, str]] = {
        "taint": f'add `taints: ["{SYSTEM_TAINT}"]`',
        "gpu": 'add `taints: ["nvidia.com/gpu:NoSchedule"]`',
        "spot": "use on-demand machines",
        "windows": "remove `os: windows`",
        "nodes": "change `count` or `autoscale`",
        "zones": "list more `zones`",
        "labels": "add to `labels`",
        "tags": "add to `tags`",
        "size": "change `size`",
        "public-ip": "remove `publicIp` and `subnets: public`",
    }
    karpenter_fixes: ClassVar[Mapping[str, str]] = {
        "nodes": "lower `autoscale.max`",
        "size": "narrow the patterns in `size`, or name each size",
        "encryption": "remove `provisioner: karpenter`, as its pools offer no encryption at host",
    }

    def __init__(self, pool: Pool, given_name: str | None) -> None:
        super().__init__(f"{pool.cluster.key}/{pool.key}", {})
        self.pool, self.spec, self.cloud = pool, pool.spec, pool.cluster.spec.cloud
        self.given_name = given_name
        """Its name in the cloud, where Outputs keep that from being worked out here."""

    def __str__(self) -> str:
        return f'pool "{self.pool.key}" of cluster "{self.pool.cluster.key}"'

    def fix(self, fault: str) -> str:
        fixes = {**self.fixes, **self.karpenter_fixes} if self.pool.is_karpenter else self.fixes
        return f"Under clusters.{self.pool.cluster.key}.pools.{self.pool.key}, {fixes[fault]}."

    def cloud_name(self) -> str:
        return self.given_name or self.pool.cloud_name

    def is_system(self, options: Mapping[str, Any]) -> bool:
        return self.pool.is_system

    def taints(self) -> Sequence[Taint]:
        return self.pool.node_taints

    def labels(self) -> Mapping[str, str]:
        return self.pool.labels

    def tag_keys(self) -> Collection[str]:
        return self.pool.tags

    def sizes(self) -> Sequence[str]:
        return self.pool.sizes

    def nodes(self, bound: Bound) -> float:
        return self.pool.min if bound == "min" else self.pool.max

    def spot(self) -> bool:
        return self.pool.is_spot

    def windows(self) -> bool:
        return self.pool.is_windows


class ConfiguredCluster(ClusterSubject):
    fixes: ClassVar[Mapping[str, str]] = {"region": "change `region`"}
    pool_class: ClassVar[type[ConfiguredPool]] = ConfiguredPool

    def __init__(self, cluster: Cluster, cloud_names: Mapping[str, str]) -> None:
        super().__init__(cluster.key, {})
        self.cluster, self.spec = cluster, cluster.spec
        self.pools = [self.pool_class(pool, cloud_names.get(key)) for key, pool in cluster.pools.items()]

    def fix(self, fault: str) -> str:
        return f"Under clusters.{self.name}, {self.fixes[fault]}."

    def region(self) -> str:
        return self.spec.region

    def has_other_compute(self) -> bool:
        return self.spec.existing or self.cluster.cloud.runs_pods_without_nodes(self.spec)


def _plain(value: Any, path: KeyPath = ()) -> Any:
    """A spec as ordinary data. The engine sends every number as a float."""

    def item(key: Any) -> Any:
        try:
            return _plain(value[key], (*path, key))
        except UnknownValueError:
            if not takes_output(ClusterSpec, (*path, key)):
                raise
            return unknown_text(0)

    if isinstance(value, Mapping):
        return {key: item(key) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [item(index) for index in range(len(value))]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def declared_cluster(props: Props) -> Cluster:
    """The cluster in a component's inputs."""
    spec = ClusterSpec.model_validate(
        {**_plain(props["spec"]), "name": props["name"], "owner": props["owner"]}
    )
    # Project and stack only feed the name and the owner, which are given.
    return Cluster(props["key"], spec, project="", stack="")
