"""The labels and reserved resources of DOKS nodes, and the cluster's bootstrap node."""

import math
from collections.abc import Mapping
from typing import Any

from nodepools.clouds.doks.settings import BOOTSTRAP_NAME, BOOTSTRAP_SIZE
from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.prediction import DISK, Hardware, NodeModel, usable_disk
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.spec import Cluster, Pool, PoolSpec
from nodepools.spec.catalog import Machine

# DigitalOcean publishes none of these. They are fitted to the nodes that docs/fit.md names.
_KERNEL_MIB, _KERNEL_SHARE = 140, 0.016
_RESERVED_ABOVE_GIB = {128: 0.02, 16: 0.06, 8: 0.1, 4: 0.15, 0: 0.2}
"""The share that is reserved of the memory above each size, up to the one before it."""
_EVICTION_THRESHOLD_MIB = 100
_DISK_OVERHEAD = 0.025
_SMALLEST_DISK_GB = 25


class DoksNodeModel(NodeModel):
    label_domains = ("digitalocean.com",)
    keeps_removed_labels = True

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

    def builtin_pools(self, cluster: Cluster) -> list[Pool]:
        if cluster.spec.existing:
            return []
        # Like an adopted pool, it has a fixed name and none of our labels.
        return [Pool(BOOTSTRAP_NAME, PoolSpec(size=(BOOTSTRAP_SIZE,), adopt=BOOTSTRAP_NAME), cluster)]


def _reserved_mib(memory_mib: int) -> int:
    reserved = 0.0
    for gib, share in _RESERVED_ABOVE_GIB.items():
        above = max(memory_mib - gib * 1024, 0)
        reserved += share * above
        memory_mib -= above
    return math.ceil(reserved)
