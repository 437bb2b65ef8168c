"""What a cloud gives a node: its name, labels, taints and the resources left for pods."""

import csv
import hashlib
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple


class Taint(NamedTuple):
    """A taint, with the effect in Kubernetes' spelling (`NoSchedule`)."""

    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Taint":
        """Read `key=value:Effect` or `key:Effect`."""
        pair, _, effect = text.rpartition(":")
        key, _, value = pair.partition("=")
        return cls(key, value, effect)

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> "Taint":
        return cls(fields.get("key", ""), fields.get("value", ""), fields.get("effect", ""))


@dataclass(frozen=True)
class Shape:
    """A size's hardware. The defaults stand in for whatever the catalog does not know."""

    vcpus: int = 2
    memory_mib: int = 8192
    arch: str = "amd64"
    gpus: int = 0
    gpu_vendor: str = ""
    max_pods: int = 110
    efa_interfaces: int | None = None
    kernel_mib: int = 0  # EC2: what real instances were measured to lose
    interface_addresses: int = 10  # EC2
    disk_gb: int = 50  # a Droplet's own disk


@dataclass(frozen=True)
class NodeTemplate:
    """What a cloud knows about a pool when it makes a node for it."""

    cloud: str  # azure, aws or digitalocean
    region: str
    pool: str  # the pool's name in the cloud
    pool_id: str  # unique to this life of the pool: node names and instance ids come from it
    sizes: Sequence[str]  # nodes take sizes and zones in turn
    zones: Sequence[str] = ()  # as the cloud's API spells them: "1" or "us-east-1a"
    version: str = "1.35"
    os: str = "linux"  # linux, windows, azurelinux, bottlerocket or al2
    spot: bool = False
    system: bool = False  # AKS: mode System
    managed: bool = True  # False for a plain Auto Scaling group, and for a machine of Karpenter's
    image: str = ""  # AKS: the node image version
    max_pods: int | None = None
    disk_gb: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Taint] = ()


@dataclass(frozen=True)
class Node:
    """A node as it registers with Kubernetes."""

    name: str
    instance_id: str
    provider_id: str
    version: str
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    capacity: Mapping[str, str]
    allocatable: Mapping[str, str]
    ready: bool = True
    os_image: str = ""
    boot_id: str = ""  # changes when the machine is reimaged
    startup_taints: Sequence[Taint] = ()  # the cloud's own, for as long as it has them
    pod_fault: str = ""  # one of POD_FAULTS, which every pod on the node then has


# What a kubelet reports as its osImage, without the build.
_LINUX_IMAGES = {"azure": "Ubuntu", "aws": "Amazon Linux 2023", "digitalocean": "Debian GNU/Linux"}
_OS_IMAGES = {
    "al2": "Amazon Linux 2",
    "azurelinux": "Microsoft Azure Linux",
    "bottlerocket": "Bottlerocket OS",
    "windows": "Windows Server",
}


@cache
def catalog_rows(path: Path) -> dict[str, dict[str, str]]:
    """A file of the catalog, by its first column in lower case. An empty cell is unknown."""
    with path.open(encoding="utf-8", newline="") as file:
        return {next(iter(row.values())).lower(): row for row in csv.DictReader(file)}


def shape(catalog: Path, cloud: str, size: str) -> Shape:
    """Look a size up in a folder of `<cloud>.csv` files."""
    row = catalog_rows(catalog / f"{cloud}.csv").get(size.lower(), {})
    return Shape(
        vcpus=math.ceil(float(row.get("vcpus") or Shape.vcpus)),
        memory_mib=int(float(row.get("memory_gib") or 0) * 1024) or Shape.memory_mib,
        arch=row.get("arch") or Shape.arch,
        gpus=math.ceil(float(row.get("gpus") or 0)),  # a slice of a GPU is one device
        gpu_vendor=row.get("gpu_vendor") or "",
        max_pods=int(row.get("max_pods") or Shape.max_pods),
        efa_interfaces=int(adapters) if (adapters := row.get("efa_interfaces")) else None,
        kernel_mib=int(row.get("kernel_mib") or 0),
        interface_addresses=int(row.get("interface_addresses") or Shape.interface_addresses),
        disk_gb=int(row.get("disk_gb") or Shape.disk_gb),
    )


def managed_disk_gb(vcpus: int) -> int:
    """The size of an AKS node's managed OS disk, unless its pool sets one."""
    return next((gb for below, gb in ((8, 128), (16, 256), (64, 512)) if vcpus < below), 1024)


def make_node(catalog: Path, template: NodeTemplate, serial: int, *, ready: bool = True) -> Node:
    """Make a pool's `serial`-th node. The same arguments always give the same node."""
    size = template.sizes[serial % len(template.sizes)]
    zone = template.zones[serial % len(template.zones)] if template.zones else ""
    hardware = shape(catalog, template.cloud, size)
    extra = _CLOUDS[template.cloud](template, hardware, zone, serial)
    system = "windows" if template.os == "windows" else "linux"
    labels = {
        "kubernetes.io/hostname": extra.name,
        "kubernetes.io/os": system,
        "kubernetes.io/arch": hardware.arch,
        "node.kubernetes.io/instance-type": size,
        "topology.kubernetes.io/region": template.region,
        "beta.kubernetes.io/os": system,
        "beta.kubernetes.io/arch": hardware.arch,
        "beta.kubernetes.io/instance-type": size,
        **extra.labels,
        **template.labels,
    }
    taints = {(taint.key, taint.effect): taint for taint in (*extra.taints, *template.taints)}
    disk_mib, memory_mib = extra.disk_mib, hardware.memory_mib - extra.hidden_mib
    whole = {"pods": str(extra.max_pods)}
    if hardware.gpus and hardware.gpu_vendor in ("nvidia", "amd"):
        whole[f"{hardware.gpu_vendor}.com/gpu"] = str(hardware.gpus)
    return Node(
        name=extra.name,
        instance_id=extra.instance_id,
        provider_id=extra.provider_id,
        version=template.version,
        labels=labels,
        taints=tuple(taints.values()),
        capacity={
            "cpu": str(hardware.vcpus),
            "memory": f"{memory_mib}Mi",
            "ephemeral-storage": f"{disk_mib}Mi",
            **whole,
        },
        allocatable={
            "cpu": f"{hardware.vcpus * 1000 - extra.reserved_millicpu}m",
            "memory": f"{max(memory_mib - extra.reserved_mib, 0)}Mi",
            "ephemeral-storage": f"{max(disk_mib * 9 // 10 - extra.reserved_disk_mib, 0)}Mi",
            **whole,
        },
        ready=ready,
        os_image=_OS_IMAGES.get(template.os) or _LINUX_IMAGES[template.cloud],
    )


@dataclass(frozen=True)
class _CloudPart:
    name: str
    instance_id: str
    provider_id: str
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    max_pods: int
    disk_mib: int  # the file system that the kubelet is on
    hidden_mib: int  # the memory that the operating system never reports
    reserved_millicpu: int
    reserved_mib: int
    reserved_disk_mib: int = 0


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _linux_keeps(hardware: Shape, image_mib: int) -> int:
    """Linux describes each 4 KiB page in 64 bytes, and its image and boot buffers come on top."""
    return hardware.memory_mib // 64 + image_mib


def _azure(pool: NodeTemplate, hardware: Shape, zone: str, serial: int) -> _CloudPart:
    scale_set = f"aks-{pool.pool}-{int(_digest(pool.pool_id), 16) % 10**8:08d}-vmss"
    windows, cores = pool.os == "windows", hardware.vcpus
    own = {
        "agentpool": pool.pool,
        "mode": "system" if pool.system else "user",
        "role": "agent",
        "cluster": "sandbox",
        "priority": "spot" if pool.spot else "regular",
        "os-sku": {"windows": "Windows2022", "azurelinux": "AzureLinux"}.get(pool.os, "Ubuntu"),
        "sku-cpu": str(cores),
        "sku-memory": str(hardware.memory_mib),
    }
    labels = {
        "agentpool": pool.pool,
        "topology.kubernetes.io/zone": f"{pool.region}-{zone}" if zone else "0",
        "topology.disk.csi.azure.com/zone": f"{pool.region}-{zone}" if zone else "",
    }
    if pool.image:
        own["node-image-version"] = pool.image
    if pool.spot:
        own["scalesetpriority"] = "spot"
    if hardware.gpus and hardware.gpu_vendor:
        own["accelerator"] = labels["accelerator"] = hardware.gpu_vendor
    max_pods = pool.max_pods or 250
    disk_gb = pool.disk_gb or managed_disk_gb(cores)
    name = f"aks{pool.pool}{serial:06d}" if windows else f"{scale_set}{serial:06d}"
    machine = f"virtualMachineScaleSets/{scale_set}/virtualMachines/{serial}"
    taints = [Taint("kubernetes.azure.com/scalesetpriority", "spot", "NoSchedule")] if pool.spot else []
    if not pool.managed:  # a single machine, named after its NodeClaim
        name, machine, taints = f"aks-{pool.pool}", f"virtualMachines/aks-{pool.pool}", []
        own["scalesetpriority"] = own["priority"]
        del own["agentpool"], labels["agentpool"]
    return _CloudPart(
        name=name,
        instance_id=str(serial) if pool.managed else name,
        provider_id="azure:///subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/sandbox"
        f"/providers/Microsoft.Compute/{machine}",
        labels=labels | {f"kubernetes.azure.com/{key}": value for key, value in own.items()},
        taints=taints,
        max_pods=max_pods,
        disk_mib=disk_gb * 991,  # 128 GiB report 129886128Ki
        hidden_mib=1 if windows else _linux_keeps(hardware, 125),  # 8 GiB report 8129936Ki
        reserved_millicpu=60 if cores == 1 else 100 + 20 * min(cores - 2, 2) + 10 * max(cores - 4, 0),
        reserved_mib=min(20 * max_pods + 50, hardware.memory_mib // 4) + 100 + (2048 if windows else 0),
    )


def _aws(pool: NodeTemplate, hardware: Shape, zone: str, serial: int) -> _CloudPart:
    instance, cores = f"i-0{_digest(pool.pool_id, serial)[:16]}", hardware.vcpus
    zone = zone or f"{pool.region}a"
    labels = {"topology.kubernetes.io/zone": zone, "topology.ebs.csi.aws.com/zone": zone}
    max_pods = hardware.max_pods
    if pool.managed:
        labels["eks.amazonaws.com/nodegroup"] = pool.pool
        labels["eks.amazonaws.com/capacityType"] = "SPOT" if pool.spot else "ON_DEMAND"
        max_pods = min(max_pods, 110 if cores < 30 else 250)
    if pool.os == "windows":
        max_pods = hardware.interface_addresses - 1  # Windows uses one network interface
    max_pods = pool.max_pods or max_pods
    # nodeadm and bootstrap.sh reserve for the size's addresses, and Bottlerocket for its max-pods setting.
    reserved_for = hardware.max_pods if pool.os in ("linux", "al2") else max_pods
    return _CloudPart(
        name=f"{instance}.{pool.region}.compute.internal",
        instance_id=instance,
        provider_id=f"aws:///{zone}/{instance}",
        labels=labels,
        taints=[],
        max_pods=max_pods,
        disk_mib=(pool.disk_gb or (50 if pool.os == "windows" else 20)) * 1024 - 76,  # 20 report 20893676Ki
        # Where it was not measured, Nitro takes about as much as Linux does.
        hidden_mib=hardware.kernel_mib or 2 * _linux_keeps(hardware, 80),
        reserved_millicpu=60 if cores == 1 else int(70 + 5 * min(cores - 2, 2) + 2.5 * max(cores - 4, 0)),
        reserved_mib=255 + 11 * reserved_for + 100,
        reserved_disk_mib=1024,
    )


# GiB of memory and GiB left for pods, as DigitalOcean publishes them. Other sizes are interpolated.
_DOKS_MEMORY = (
    *((0, 0), (2, 1), (3, 1.66), (4, 2.5), (8, 6), (16, 13), (32, 28), (48, 43)),
    *((64, 58), (96, 88.5), (128, 119.5), (160, 151), (192, 182)),
)


def _doks_reserves(gib: float, capacity_mib: int) -> int:
    if gib > 192:
        return int(6611 + 20.48 * gib)  # 1280, 2048 and 3584 GiB keep 32825, 48554 and 80011 MiB back
    (low, left_low), (high, left_high) = next(step for step in pairwise(_DOKS_MEMORY) if gib <= step[1][0])
    left = left_low + (gib - low) * (left_high - left_low) / (high - low)
    # The table is net of DigitalOcean's own pods: nodes of 4 and 8 GiB report 3110Mi and 6694Mi.
    return max(capacity_mib - int(left * 1024) - 550, 0)


def _digitalocean(pool: NodeTemplate, hardware: Shape, zone: str, serial: int) -> _CloudPart:
    digest, gib = _digest(pool.pool_id, serial), hardware.memory_mib / 1024
    droplet = str(10**8 + int(digest, 16) % (9 * 10**8))
    own = {
        "node-pool": pool.pool,
        "node-pool-id": pool.pool_id,
        "node-id": str(uuid.UUID(digest[:32])),
        "version": pool.version,
    }
    hidden = _linux_keeps(hardware, 117)  # 4 GiB report 4009092Ki
    taints = []
    if hardware.gpus and hardware.gpu_vendor:
        own["gpu-brand"] = hardware.gpu_vendor
        own["gpu-model"] = pool.sizes[0].removeprefix("gpu-").partition("-")[0].rpartition("x")[0]
        taints.append(Taint(f"{hardware.gpu_vendor}.com/gpu", "", "NoSchedule"))
    return _CloudPart(
        name=f"{pool.pool}-{digest[:6]}",
        instance_id=droplet,
        provider_id=f"digitalocean://{droplet}",
        labels={"region": pool.region} | {f"doks.digitalocean.com/{key}": text for key, text in own.items()},
        taints=taints,
        max_pods=110,
        disk_mib=hardware.disk_gb * 1006,  # 80 GB report 82394940Ki
        hidden_mib=hidden,
        reserved_millicpu=100 if hardware.vcpus <= 4 else 100 + hardware.vcpus * 5 // 2,
        reserved_mib=_doks_reserves(gib, hardware.memory_mib - hidden),
    )


_CLOUDS = {"azure": _azure, "aws": _aws, "digitalocean": _digitalocean}
