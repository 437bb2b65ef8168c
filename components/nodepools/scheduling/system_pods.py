"""What runs in a cluster before any workload does. Each cloud's part is in `clouds/<cloud>/nodes.py`.

`spec/data/SOURCES.md` says where each figure comes from.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodepools.spec import Cluster, Pool


@dataclass(frozen=True)
class SystemWorkload:
    """A DaemonSet, which tolerates every taint, or a Deployment, which tolerates `CriticalAddonsOnly`."""

    name: str
    cpu: str = "0"
    memory: str = "0"
    replicas: int | None = None
    """None for a DaemonSet."""
    namespace: str = "kube-system"
    os: str = "linux"
    pools: Sequence[Pool] | None = None
    """The only pools that it runs on. None is any."""
    labels: Mapping[str, str] = field(default_factory=dict)
    prefers_system_pool: bool = False

    @property
    def requests(self) -> dict[str, str]:
        return {"cpu": self.cpu, "memory": self.memory}


@dataclass(frozen=True)
class Storage:
    """The CSI drivers and storage classes that a cluster comes with."""

    drivers: Collection[str]
    classes: Mapping[str, str]
    """Each class's driver."""
    default_class: str | None
    disk_driver: str
    """The driver whose volumes are attached to a node."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """For a driver that config can install, what to write."""
    serverless_drivers: Collection[str] = ()
    """The only drivers for pods that run without a node of any pool."""


@dataclass(frozen=True)
class SystemPods:
    workloads: Sequence[SystemWorkload]
    storage: Storage
    unknown_addons: Sequence[str] = ()
    """Add-ons in config whose pods, or whose changes to them, `workloads` lacks."""


def _addon(name: str, memory: str) -> SystemWorkload:
    labels = {"app.kubernetes.io/name": name}
    return SystemWorkload(name, "100m", memory, replicas=1, labels=labels, prefers_system_pool=True)


METRICS_SERVER = _addon("metrics-server", "200Mi")
CLUSTER_AUTOSCALER = _addon("cluster-autoscaler", "300Mi")


def nvidia_plugin(cluster: Cluster) -> Iterator[SystemWorkload]:
    """Our own device plugin, which requests nothing."""
    if pools := [pool for pool in cluster.gpu_plugin_pools if pool.gpu_vendor == "nvidia"]:
        yield SystemWorkload(f"nvidia-device-plugin-{cluster.owner}", pools=pools)
