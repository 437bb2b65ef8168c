"""What DOKS nodes are like: their sizes, labels and reserved resources, and what the cluster runs on them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.prediction import DISK, Hardware, NodeModel, usable_disk
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.scheduling.system_pods import METRICS_SERVER, Storage, SystemPods, SystemWorkload
from nodepools.spec import Cluster, Pool
from nodepools.spec.catalog import Machine

# DigitalOcean publishes none of these. They are fitted to the nodes that docs/fit.md names.
_KERNEL_MIB, _KERNEL_SHARE = 140, 0.016
_RESERVED_ABOVE_GIB = {128: 0.02, 16: 0.06, 8: 0.1, 4: 0.15, 0: 0.2}
"""The share that is reserved of the memory above each size, up to the one before it."""
_EVICTION_THRESHOLD_MIB = 100
_DISK_OVERHEAD = 0.025
_SMALLEST_DISK_GB = 25

_DRIVER, _CLASS = "dobs.csi.digitalocean.com", "do-block-storage"
_CLASSES = [_CLASS + suffix for suffix in ("", "-retain", "-xfs", "-xfs-retain")]
_STORAGE = Storage([_DRIVER], dict.fromkeys(_CLASSES, _DRIVER), _CLASS, disk_driver=_DRIVER)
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


class DoksNodeModel(NodeModel):
    label_domains = ("digitalocean.com",)
    keeps_removed_labels = True
    specialized_sizes = r"(gpu|so).*"

    def labels(self, pool: Pool, machine: Machine, zone: str | None) -> Mapping[str, str | None]:
        gpu = bool(machine.gpus and pool.gpu_vendor)
        model = machine.size.removeprefix("gpu-").partition("-")[0].rpartition("x")[0]
        own = {
            "node-pool": pool.cloud_name,
            # DigitalOcean assigns these ids, so no pod can be selecting on a new node's yet.
            "node-pool-id": pool.cloud_name,
            "node-id": pool.cloud_name,
            "gpu-brand": pool.gpu_vendor if gpu else None,
            "gpu-model": model if gpu else None,
        }
        return {
            "region": pool.cluster.spec.region,
            ZONE: None,
            **{f"doks.digitalocean.com/{key}": value for key, value in own.items()},
        }

    def kernel_mib(self, pool: Pool, hardware: Hardware) -> float:
        return _KERNEL_MIB + _KERNEL_SHARE * hardware.memory_mib

    def allocatable(self, pool: Pool, hardware: Hardware, capacity_mib: int) -> Amounts:
        cores = hardware.vcpus
        return {
            "cpu": cores * UNIT - (100 if cores <= 2 else 100 + math.ceil(2.5 * cores)),
            "memory": (capacity_mib - _reserved_mib(hardware.memory_mib) - _EVICTION_THRESHOLD_MIB) * MIB,
            "pods": 110 * UNIT,
            DISK: usable_disk(hardware.machine.disk_gb or _SMALLEST_DISK_GB, _DISK_OVERHEAD),
        }

    def disk_is_known(self, pool: Pool, machine: Machine) -> bool:
        return bool(machine.disk_gb)

    def nodes_down_in_roll(self, cluster: Cluster, settings: Mapping[str, Any], nodes: int) -> int:
        return 0 if cluster.spec.digitalocean.surge_upgrade else 1

    def series(self, size: str) -> str:
        """A GPU size's slug has the model, the number of GPUs, their memory, and whether it is spot."""
        return re.sub(r"x\d+-\d+gb", "", size) if size.startswith("gpu-") else size.partition("-")[0]

    def disks_per_node(self, machine: Machine) -> float:
        return _VOLUMES_PER_DROPLET

    def system_pods(self, cluster: Cluster) -> SystemPods:
        pools = [*cluster.pools.values(), *self.builtin_pools(cluster)]
        without_gpu = [pool for pool in pools if not pool.gpu_vendor]
        workloads = [*_ON_EVERY_NODE, SystemWorkload("do-node-agent", "102m", "80Mi", pools=without_gpu)]
        for vendor, (agent, plugin) in _GPU_PODS.items():
            own = [pool for pool in pools if pool.gpu_vendor == vendor]
            workloads.append(SystemWorkload(agent, "312m", "312Mi", pools=own))
            with_plugin = [pool for pool in cluster.gpu_plugin_pools if pool.gpu_vendor == vendor]
            workloads.append(SystemWorkload(plugin, pools=with_plugin))
        if not cluster.spec.existing:
            workloads.append(SystemWorkload("coredns", "100m", "150M", replicas=2))
            workloads.append(SystemWorkload("cilium-operator", "100m", "150M", replicas=1))
        if cluster.spec.addons.metrics_server:
            workloads.append(METRICS_SERVER)
        return SystemPods(workloads, _STORAGE)


def _reserved_mib(memory_mib: int) -> int:
    reserved = 0.0
    for gib, share in _RESERVED_ABOVE_GIB.items():
        above = max(memory_mib - gib * 1024, 0)
        reserved += share * above
        memory_mib -= above
    return math.ceil(reserved)
