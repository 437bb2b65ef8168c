"""The pods, drivers and storage classes that DOKS and our add-ons put in a cluster."""

from collections.abc import Iterator

from nodepools.scheduling.system_pods import METRICS_SERVER, Storage, SystemPods, SystemWorkload
from nodepools.spec import Cluster

_DRIVER, _CLASS = "dobs.csi.digitalocean.com", "do-block-storage"
_CLASSES = [_CLASS + suffix for suffix in ("", "-retain", "-xfs", "-xfs-retain")]
_VOLUMES_PER_DROPLET = 15
_ON_EVERY_NODE = (
    SystemWorkload("cilium", "310m", "310Mi"),
    SystemWorkload("cpc-bridge-proxy", "100m", "75Mi"),
    SystemWorkload("csi-do-node"),
    SystemWorkload("konnectivity-agent"),
    SystemWorkload("kube-proxy", memory="125Mi"),
)
_GPU_PODS = {
    "nvidia": ("do-node-agent-nvidia-dcgm-exporter", "k8s-nvidia-device-plugin"),
    "amd": ("do-node-agent-amd-device-metrics-exporter", "amd-gpu-device-plugin"),
}


def predict(cluster: Cluster) -> SystemPods:
    classes = dict.fromkeys(_CLASSES, _DRIVER)
    storage = Storage(
        [_DRIVER], classes, _CLASS, disk_driver=_DRIVER, disks_per_node=lambda _: _VOLUMES_PER_DROPLET
    )
    return SystemPods(list(_workloads(cluster)), storage)


def _workloads(cluster: Cluster) -> Iterator[SystemWorkload]:
    yield from _ON_EVERY_NODE
    pools = [*cluster.pools.values(), *cluster.cloud.node_model().builtin_pools(cluster)]
    yield SystemWorkload(
        "do-node-agent", "102m", "80Mi", pools=[pool for pool in pools if not pool.gpu_vendor]
    )
    for vendor, (agent, plugin) in _GPU_PODS.items():
        own = [pool for pool in pools if pool.gpu_vendor == vendor]
        yield SystemWorkload(agent, "312m", "312Mi", pools=own)
        yield SystemWorkload(
            plugin, pools=[pool for pool in cluster.gpu_plugin_pools if pool.gpu_vendor == vendor]
        )
    if not cluster.spec.existing:
        yield SystemWorkload("coredns", "100m", "150M", replicas=2)
        yield SystemWorkload("cilium-operator", "100m", "150M", replicas=1)
    if cluster.spec.addons.metrics_server:
        yield METRICS_SERVER
