"""What AKS nodes are like: their sizes, labels and reserved resources, and what the cluster runs on them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodepools.clouds.aks import windows
from nodepools.clouds.aks.definition import DEFAULT_SURGE, MAX_PODS
from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.prediction import DISK, Hardware, NodeModel, machine_of, usable_disk
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.scheduling.system_pods import Storage, SystemPods, SystemWorkload, nvidia_plugin
from nodepools.spec import Cluster, Pool, catalog
from nodepools.spec.catalog import Machine

_EVICTION_THRESHOLD_MIB = 100
_WINDOWS_RESERVED_MIB = 2048
# These four are fitted to lie just above every measurement that docs/fit.md names.
_WINDOWS_KERNEL_MIB = 16
_KERNEL_MIB = 145
_KERNEL_SHARE = {"amd64": 0.0175, "arm64": 0.019}
_DISK_OVERHEAD = 0.035
# MicrosoftDocs/azure-compute-docs has these in `retired-sizes-list.md`.
_RETIRED = r"(ds?|fs?|gs?|l|b)[\d-]+[a-z]*|(a|ds?|f|l)[\d-]+[ms]?_v2(_promo)?|m192i\w+_v2"
_NO_PREMIUM_DISKS = r"[a-z][\d-]+[a-rt-z]*_v\d"
_PARTIAL_GPUS = r"standard_n(v|g|c\d+ads_a10_).*"

_KARPENTER_MEMORY_SHARE, _KARPENTER_EVICTION_MIB = 0.925, 750
_KARPENTER_RESERVED = ((0, 4, 0.25), (4, 8, 0.2), (8, 16, 0.1), (16, 128, 0.06), (128, math.inf, 0.02))
"""The share that Karpenter reserves of the memory between two amounts, in GiB."""
_OTHER_KARPENTER_LABELS = """
    sku-series sku-gpu-name sku-hyperv-generation sku-networking-accelerated sku-storage-premium-capable
    sku-storage-ephemeralos-maxsize sku-storage-ultra-ssd placement-scope
"""
_ONLY_ON_AGENT_POOLS = ("agentpool", "accelerator", "storageprofile", "storagetier")

_DISK_DRIVER, _FILE_DRIVER, _SECRETS_DRIVER = (
    "disk.csi.azure.com",
    "file.csi.azure.com",
    "secrets-store.csi.k8s.io",
)
_CLASSES = {"default": _DISK_DRIVER} | {
    stem + suffix: driver
    for stem, driver in (("managed", _DISK_DRIVER), ("azurefile", _FILE_DRIVER))
    for suffix in ("", "-premium", "-csi", "-csi-premium")
}
_deployment = partial(SystemWorkload, prefers_system_pool=True)
_windows = partial(SystemWorkload, os="windows")

_ON_EVERY_NODE = (
    SystemWorkload("azure-cns", "40m", "250Mi"),
    SystemWorkload("azure-ip-masq-agent", "100m", "50Mi"),
    SystemWorkload("cloud-node-manager", "50m", "50Mi"),
    SystemWorkload("csi-azuredisk-node", "30m", "60Mi"),
    SystemWorkload("csi-azurefile-node", "30m", "60Mi"),
    _windows("azure-cns-win", "40m", "250Mi"),
    _windows("cloud-node-manager-windows", "50m", "50Mi"),
    _windows("csi-azuredisk-node-win", "60m", "120Mi"),
    _windows("csi-azurefile-node-win", "60m", "120Mi"),
)
_IN_EVERY_CLUSTER = (
    _deployment("coredns", "100m", "70Mi", replicas=2),
    _deployment("coredns-autoscaler", "20m", "10Mi", replicas=1),
    _deployment("konnectivity-agent", "20m", "20Mi", replicas=2),
    _deployment("konnectivity-agent-autoscaler", "20m", "10Mi", replicas=1),
    _deployment("metrics-server", "156m", "138Mi", replicas=2),
)


class AksNodeModel(NodeModel):
    label_domains = ("azure.com", "storageprofile", "storagetier")
    admission_plugins = ("ExtendedResourceToleration",)
    room_settings = (*NodeModel.room_settings, "provisioner", "azure.diskType", "azure.kubeletDiskType")
    specialized_sizes = r"standard_([de]c|[hlnp]).*"
    discouraged_sizes = rf"standard_({_RETIRED}|{_NO_PREMIUM_DISKS})"

    def nodes_down_in_roll(self, cluster: Cluster, settings: Mapping[str, Any], nodes: int) -> int:
        """A Spot pool never surges."""
        down = _nodes(settings.get("upgrade.maxUnavailable") or 0, nodes)
        return max(down, 1) if settings.get("spot") else down

    def surge_in_any_zone(self, settings: Mapping[str, Any], nodes: int) -> int:
        return _nodes(settings.get("upgrade.maxSurge") or DEFAULT_SURGE, nodes)

    def labels(self, pool: Pool, machine: Machine, zone: str | None) -> Mapping[str, str | None]:
        accelerator = pool.gpu_vendor if machine.gpus else None
        skus = {"windows": f"Windows{windows.release(pool)}", "azurelinux": "AzureLinux"}
        own = {
            "agentpool": pool.cloud_name,
            "mode": pool.spec.role,
            "role": "agent",
            "cluster": pool.cluster.name,  # Really the node resource group. Pods only ask that it exists.
            "priority": "spot" if pool.is_spot else "regular",
            "scalesetpriority": "spot" if pool.is_spot else None,
            "os-sku": skus.get(pool.os, "Ubuntu"),
            "accelerator": accelerator,
        }
        if hardware := self.hardware(machine):
            own |= {"sku-cpu": str(hardware.vcpus), "sku-memory": str(hardware.memory_mib)}
        full_zone = f"{pool.cluster.spec.region}-{zone}" if zone else ""
        plain = {"agentpool": pool.cloud_name, "accelerator": accelerator}
        if pool.is_karpenter:
            plain = dict.fromkeys(_ONLY_ON_AGENT_POOLS)
            own |= plain | {"scalesetpriority": own["priority"]}
        return {
            **plain,
            **_karpenter_labels(pool, machine),
            ZONE: full_zone or "0",  # A node in no zone has its fault domain here.
            "topology.disk.csi.azure.com/zone": full_zone,
            **{f"kubernetes.azure.com/{key}": value for key, value in own.items()},
        }

    def zones(self, pool: Pool) -> Sequence[str]:
        """An agent pool that names none is in no zone. Karpenter takes any of the region's."""
        takes_any = pool.is_karpenter and catalog.has_zones("azure", pool.cluster.spec.region)
        return pool.spec.zones or (("1", "2", "3") if takes_any else ())

    def kernel_mib(self, pool: Pool, hardware: Hardware) -> float:
        if pool.is_windows:
            return _WINDOWS_KERNEL_MIB
        return _KERNEL_MIB + _KERNEL_SHARE[pool.arch] * hardware.memory_mib

    def allocatable(self, pool: Pool, hardware: Hardware, capacity_mib: int) -> Amounts:
        cores, max_pods = hardware.vcpus, pool.spec.max_pods or MAX_PODS
        reserved_mib = min(20 * max_pods + 50, hardware.memory_mib // 4) + _EVICTION_THRESHOLD_MIB
        if pool.is_windows:
            reserved_mib += _WINDOWS_RESERVED_MIB
        memory_mib, disk_gb = (
            capacity_mib - reserved_mib,
            pool.spec.disk_gb or _default_disk_gb(pool, hardware),
        )
        if pool.is_karpenter:
            memory_mib, disk_gb = min(memory_mib, _karpenter_memory_mib(hardware)), node_class_disk_gb(pool)
        return {
            "cpu": cores * UNIT - {1: 60, 2: 100, 3: 120}.get(cores, 100 + 10 * cores),
            "memory": memory_mib * MIB,
            "pods": max_pods * UNIT,
            DISK: usable_disk(disk_gb, _DISK_OVERHEAD),
        }

    def disk_is_known(self, pool: Pool, machine: Machine) -> bool:
        """The catalog has no temporary disks, and AKS sizes an ephemeral disk by the machine's own."""
        if pool.spec.azure.kubelet_disk_type == "temporary":
            return False
        return bool(pool.spec.disk_gb) or pool.is_karpenter or _has_managed_disk(pool, machine)

    def series(self, size: str) -> str:
        return re.sub(r"[\d-]+", "", size, count=1)

    def suits(self, pool: Pool, machine: Machine) -> bool:
        azure = pool.spec.azure
        # The rules pass a figure that the catalog lacks, but advice must not rest on one.
        return not (
            azure.capacity_reservation_group_id
            or (azure.disk_type == "ephemeral" and not machine.ephemeral_disk_gb)
            or (azure.host_encryption and not machine.host_encryption)
            or re.fullmatch(_PARTIAL_GPUS, machine.size.lower())  # The catalog counts any part as 1.
        )

    def disks_per_node(self, machine: Machine) -> float:
        """Most sizes take at least two for each vCPU, up to 32."""
        return machine.data_disks or min(2 * (machine.vcpus or 2), 32)

    def system_pods(self, cluster: Cluster) -> SystemPods:
        drivers = [_DISK_DRIVER, _FILE_DRIVER]
        if cluster.spec.azure.key_vault_secrets:
            drivers.append(_SECRETS_DRIVER)
        settings = {_SECRETS_DRIVER: "azure.keyVaultSecrets: true"}
        storage = Storage(drivers, _CLASSES, "default", _DISK_DRIVER, settings)
        workloads = [*_ON_EVERY_NODE, *_network(cluster), *_addons(cluster), *nvidia_plugin(cluster)]
        if not cluster.spec.existing:
            workloads += _IN_EVERY_CLUSTER
        return SystemPods(workloads, storage)


def _karpenter_labels(pool: Pool, machine: Machine) -> Mapping[str, str | None]:
    """Those that follow from the size's name and the catalog. An agent pool's nodes have none of them."""
    family, version = re.search(r"_([A-Z])", machine.size), re.search(r"_v(\d+)", machine.size)
    known = {
        "aksnodeclass": pool.cloud_name,
        "sku-name": machine.size,
        "sku-family": family and family[1],
        "sku-version": version[1] if version else "1",
        "sku-cpu": machine.vcpus and f"{machine.vcpus:.0f}",
        "sku-memory": machine.memory_gib and f"{machine.memory_gib * 1024:.0f}",
        "sku-gpu-count": machine.gpus is not None and str(math.ceil(machine.gpus)),
        "sku-gpu-manufacturer": machine.gpus and pool.gpu_vendor,
    }
    if not pool.is_karpenter:
        return {f"karpenter.azure.com/{key}": None for key in (*known, *_OTHER_KARPENTER_LABELS.split())}
    lacking = ("sku-gpu-manufacturer", "sku-gpu-name") if machine.gpus == 0 else ()
    labels = {key: str(value) for key, value in known.items() if value} | dict.fromkeys(lacking)
    return {f"karpenter.azure.com/{key}": value for key, value in labels.items()}


def _karpenter_memory_mib(hardware: Hardware) -> int:
    """What Karpenter expects to be allocatable. It makes no node for a pod that needs more."""
    gib = hardware.memory_mib / 1024
    reserved = sum(share * max(min(gib, high) - low, 0) for low, high, share in _KARPENTER_RESERVED)
    return int(1024 * (int(gib) * _KARPENTER_MEMORY_SHARE - reserved)) - _KARPENTER_EVICTION_MIB


def node_class_disk_gb(pool: Pool) -> float:
    """A Karpenter pool has one disk size. Left out, it is the least that agent pools of its sizes get."""
    known = (AksNodeModel().hardware(machine_of(pool, size)) for size in pool.sizes)
    return pool.spec.disk_gb or min((_default_disk_gb(pool, each) for each in known if each), default=128)


def _has_managed_disk(pool: Pool, machine: Machine) -> bool:
    return pool.spec.azure.disk_type == "managed" or machine.ephemeral_disk_gb == 0


def _default_disk_gb(pool: Pool, hardware: Hardware) -> float:
    managed = next((gb for below, gb in ((8, 128), (16, 256), (64, 512)) if hardware.vcpus < below), 1024)
    local = hardware.machine.ephemeral_disk_gb
    too_small = local and local < 128 and pool.spec.azure.disk_type != "ephemeral"
    if _has_managed_disk(pool, hardware.machine) or too_small:
        return managed
    return min(managed, local or 128)


def _network(cluster: Cluster) -> Iterator[SystemWorkload]:
    azure = cluster.spec.azure
    if azure.network_dataplane == "cilium":
        yield SystemWorkload("cilium", "100m", "100Mi")
        yield _deployment("cilium-operator", replicas=2)
    else:
        yield SystemWorkload("kube-proxy", "100m")
    if azure.network_policy == "azure":
        yield SystemWorkload("azure-npm", "50m", "300Mi")
    elif azure.network_policy == "calico":
        yield SystemWorkload("calico-node", namespace="calico-system")
        yield _deployment("calico-typha", replicas=1, namespace="calico-system")
        yield _deployment("calico-kube-controllers", replicas=1, namespace="calico-system")
        yield _deployment("tigera-operator", replicas=1, namespace="tigera-operator")


def _addons(cluster: Cluster) -> Iterator[SystemWorkload]:
    azure = cluster.spec.azure
    if azure.workload_identity:
        yield _deployment("azure-wi-webhook-controller-manager", "100m", "20Mi", replicas=2)
    if azure.log_analytics_workspace_id:
        yield SystemWorkload("ama-logs", "150m", "550Mi")
        yield _windows("ama-logs-windows", "500m", "600Mi")
        yield _deployment("ama-logs-rs", "150m", "250Mi", replicas=1)
    if azure.key_vault_secrets:
        for system, suffix in (("linux", ""), ("windows", "-windows")):
            yield SystemWorkload(f"aks-secrets-store-csi-driver{suffix}", "70m", "140Mi", os=system)
            yield SystemWorkload(f"aks-secrets-store-provider-azure{suffix}", "50m", "100Mi", os=system)
    if azure.azure_policy:
        yield _deployment("gatekeeper-audit", "100m", "256Mi", replicas=1, namespace="gatekeeper-system")
        yield _deployment("gatekeeper-controller", "100m", "256Mi", replicas=2, namespace="gatekeeper-system")
        yield _deployment("azure-policy", "30m", "50Mi", replicas=1)
        yield _deployment("azure-policy-webhook", "30m", "50Mi", replicas=1)


def _nodes(amount: int | str, of: int) -> int:
    """AKS rounds a percentage up."""
    text = str(amount)
    return math.ceil(int(text[:-1]) * of / 100) if text.endswith("%") else int(text)
