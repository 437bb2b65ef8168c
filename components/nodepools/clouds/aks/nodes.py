"""The labels and reserved resources of AKS nodes."""

import math
from collections.abc import Mapping
from typing import Any

from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.prediction import DISK, Hardware, NodeModel, usable_disk
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.spec import Cluster, Pool
from nodepools.spec.catalog import Machine

_DEFAULT_MAX_PODS = 250  # With Azure CNI Overlay.
_EVICTION_THRESHOLD_MIB = 100
_WINDOWS_RESERVED_MIB = 2048
# These four are fitted to lie just above every measurement that docs/fit.md names.
_WINDOWS_KERNEL_MIB = 16
_KERNEL_MIB = 145
_KERNEL_SHARE = {"amd64": 0.0175, "arm64": 0.019}
_DISK_OVERHEAD = 0.035


class AksNodeModel(NodeModel):
    label_domains = ("azure.com", "storageprofile", "storagetier")
    admission_plugins = ("ExtendedResourceToleration",)
    room_settings = (*NodeModel.room_settings, "azure.diskType", "azure.kubeletDiskType")

    def nodes_down_in_roll(self, cluster: Cluster, settings: Mapping[str, Any], nodes: int) -> int:
        """A Spot pool never surges."""
        amount = str(settings.get("upgrade.maxUnavailable") or 0)
        down = math.ceil(int(amount[:-1]) * nodes / 100) if amount.endswith("%") else int(amount)
        return max(down, 1) if settings.get("spot") else down

    def labels(self, pool: Pool, machine: Machine, zone: str | None) -> Mapping[str, str | None]:
        accelerator = pool.gpu_vendor if machine.gpus else None
        own = {
            "agentpool": pool.cloud_name,
            "mode": pool.spec.role,
            "role": "agent",
            "cluster": pool.cluster.name,  # Really the node resource group. Pods only ask that it exists.
            "priority": "spot" if pool.is_spot else "regular",
            "scalesetpriority": "spot" if pool.is_spot else None,
            "os-sku": {"windows": "Windows2022", "azurelinux": "AzureLinux"}.get(pool.os, "Ubuntu"),
            "accelerator": accelerator,
        }
        if hardware := self.hardware(machine):
            own |= {"sku-cpu": str(hardware.vcpus), "sku-memory": str(hardware.memory_mib)}
        full_zone = f"{pool.cluster.spec.region}-{zone}" if zone else ""
        return {
            "agentpool": pool.cloud_name,
            "accelerator": accelerator,
            ZONE: full_zone or "0",  # A node in no zone has its fault domain here.
            "topology.disk.csi.azure.com/zone": full_zone,
            **{f"kubernetes.azure.com/{key}": value for key, value in own.items()},
        }

    def kernel_mib(self, pool: Pool, hardware: Hardware) -> float:
        if pool.is_windows:
            return _WINDOWS_KERNEL_MIB
        return _KERNEL_MIB + _KERNEL_SHARE[pool.arch] * hardware.memory_mib

    def allocatable(self, pool: Pool, hardware: Hardware, capacity_mib: int) -> Amounts:
        cores, max_pods = hardware.vcpus, pool.spec.max_pods or _DEFAULT_MAX_PODS
        reserved_mib = min(20 * max_pods + 50, hardware.memory_mib // 4) + _EVICTION_THRESHOLD_MIB
        if pool.is_windows:
            reserved_mib += _WINDOWS_RESERVED_MIB
        return {
            "cpu": cores * UNIT - {1: 60, 2: 100, 3: 120}.get(cores, 100 + 10 * cores),
            "memory": (capacity_mib - reserved_mib) * MIB,
            "pods": max_pods * UNIT,
            DISK: usable_disk(pool.spec.disk_gb or _default_disk_gb(pool, hardware), _DISK_OVERHEAD),
        }

    def disk_is_known(self, pool: Pool, machine: Machine) -> bool:
        """The catalog has no temporary disks, and AKS sizes an ephemeral disk by the machine's own."""
        if pool.spec.azure.kubelet_disk_type == "temporary":
            return False
        return bool(pool.spec.disk_gb) or _has_managed_disk(pool, machine)


def _has_managed_disk(pool: Pool, machine: Machine) -> bool:
    return pool.spec.azure.disk_type == "managed" or machine.ephemeral_disk_gb == 0


def _default_disk_gb(pool: Pool, hardware: Hardware) -> float:
    managed = next((gb for below, gb in ((8, 128), (16, 256), (64, 512)) if hardware.vcpus < below), 1024)
    local = hardware.machine.ephemeral_disk_gb
    too_small = local and local < 128 and pool.spec.azure.disk_type != "ephemeral"
    if _has_managed_disk(pool, hardware.machine) or too_small:
        return managed
    return min(managed, local or 128)
