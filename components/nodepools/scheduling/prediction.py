"""The node that a pool would make. Each cloud's part is a `NodeModel`, in `clouds/<cloud>/nodes.py`."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nodepools.scheduling.nodes import HOSTNAME, INSTANCE_TYPE, OS, ZONE, Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.scheduling.system_pods import SystemPods
from nodepools.spec import Cluster, Pool, PoolSpec
from nodepools.spec.catalog import Machine
from nodepools.spec.karpenter import CAPACITY_LABEL, POOL_LABEL

GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
DISK = "ephemeral-storage"
_SMALLEST_GIB = 2
_SMALLEST_WINDOWS_GIB = 4  # Windows Server itself takes much of a smaller node, which no pod's request shows.


@dataclass(frozen=True)
class Hardware:
    """A size whose figures are known."""

    machine: Machine
    vcpus: int
    memory_mib: int


class NodeModel(ABC):
    """What one cloud's nodes are like: their sizes, labels and room, and the pods that they come with."""

    label_domains: tuple[str, ...] = ()
    """The domains of the cloud's own labels, of which `labels` predicts only some."""
    admission_plugins: tuple[str, ...] = ()
    """The plugins that bear on scheduling and that its API server runs beside Kubernetes' default ones."""
    keeps_removed_labels = False
    """Whether a label that is removed from a pool stays on the nodes that the pool already has."""
    roll_cordons_whole_pool = False
    """Whether a roll cordons all of a pool's old nodes before it drains the first."""
    room_settings: tuple[str, ...] = ("maxPods", "diskGb")
    """The paths of the pool settings that bear on what is allocatable, beside its size and system."""
    specialized_sizes: str
    """Matches the lower-case names of sizes that are chosen for hardware which the catalog does not list."""
    discouraged_sizes: str = ""
    """Likewise, the sizes to which no pool should move, such as retired ones."""

    @abstractmethod
    def labels(self, pool: Pool, machine: Machine, zone: str | None) -> Mapping[str, str | None]:
        """The cloud's labels. None marks one that this node lacks, though other nodes on the cloud have it.

        `zone` is spelled as in config. None leaves it to the cloud.
        """

    @abstractmethod
    def kernel_mib(self, pool: Pool, hardware: Hardware) -> float:
        """At least the part of the memory that the hypervisor and the kernel keep from Kubernetes."""

    @abstractmethod
    def allocatable(self, pool: Pool, hardware: Hardware, capacity_mib: int) -> Amounts:
        """The CPU, memory, pods and disk left for pods, on a node that reports this much memory."""

    @abstractmethod
    def disks_per_node(self, machine: Machine) -> float:
        """How many volumes of the cloud's disk driver a size takes, erring low."""

    @abstractmethod
    def system_pods(self, cluster: Cluster) -> SystemPods:
        """What the cloud and our add-ons run in the cluster."""

    @abstractmethod
    def series(self, size: str) -> str:
        """The same for sizes that differ only in how large they are."""

    def suits(self, pool: Pool, machine: Machine) -> bool:
        """Whether the pool's settings allow the size, in what the rules cannot judge."""
        return True

    def can_replace(self, pool: Pool, own: Machine, other: Machine) -> bool:
        """Whether `other` serves the same purpose as `own`, which is a size of the pool."""
        if (other.arch, other.gpu_vendor, bool(other.gpus)) != (own.arch, own.gpu_vendor, bool(own.gpus)):
            return False
        if (other.burstable and not own.burstable) or (own.local_nvme_gb and not other.local_nvme_gb):
            return False
        smallest = _SMALLEST_WINDOWS_GIB if pool.is_windows else _SMALLEST_GIB
        if (other.memory_gib or 0) < min(smallest, own.memory_gib or 0):
            return False
        mine, name = own.size.lower(), other.size.lower()
        special = own.gpus or any(re.fullmatch(self.specialized_sizes, size) for size in (mine, name))
        if (special or re.fullmatch(self.discouraged_sizes, name)) and self.series(name) != self.series(mine):
            return False
        # A part of a GPU counts as one device too.
        return min(other.gpus or 0, 1) >= min(own.gpus or 0, 1) and self.suits(pool, other)

    def hardware(self, machine: Machine) -> Hardware | None:
        """None if the size lacks a figure that `allocatable` needs."""
        if not (machine.vcpus and machine.memory_gib):
            return None
        return Hardware(machine, math.ceil(machine.vcpus), int(machine.memory_gib * 1024))

    def disk_is_known(self, pool: Pool, machine: Machine) -> bool:
        """If not, the predicted disk is only the least that the cloud would give."""
        return True

    def as_deployed(self, pool: Pool, settings: Mapping[str, Any], size: str) -> Pool:
        """A pool that makes nodes of this size with the room that these earlier `pool_settings` gave."""
        paths = (*pool.cloud.os_settings, *self.room_settings)
        return Pool(pool.key, partial_spec(settings, paths, size), pool.cluster)

    def zones(self, pool: Pool) -> Sequence[str]:
        """The zones that config gives the pool's nodes."""
        return pool.spec.zones

    def likely_zones(self, pool: Pool) -> Sequence[str]:
        """`zones`, or a guess where the cloud chooses them."""
        return self.zones(pool)

    def possible_zones(self, pool: Pool) -> Sequence[str]:
        """Those that the cloud chooses among. They outnumber `likely_zones` where those are a guess."""
        return self.likely_zones(pool)

    def zone_of_subnet(self, type_: str, inputs: Mapping[str, Any]) -> str | None:
        """For a Pulumi resource that is a subnet in one zone, that zone."""
        return None

    def subnets(self, pool: Pool) -> object:
        """What decides the zones of a pool that names none. Pools that agree in it get the same zones."""
        return None

    def nodes_down_in_roll(self, cluster: Cluster, settings: Mapping[str, Any], nodes: int) -> int:
        """How many nodes of a pool with these settings a roll drains at once, with none in their place."""
        return 0

    def surge_in_any_zone(self, settings: Mapping[str, Any], nodes: int) -> int:
        """How many extra nodes a roll adds in zones of the cloud's choice. 0 if each node's zone gets one."""
        return 0

    def builtin_pools(self, cluster: Cluster) -> list[Pool]:
        """The pools that are not in config, but that the cluster keeps and that take pods."""
        first = cluster.cloud.bootstrap_pool
        if cluster.spec.existing or not (first and first.size):
            return []
        # Like an adopted pool, it has a fixed name and none of our labels.
        return [Pool(first.name, PoolSpec(size=(first.size,), adopt=first.name), cluster)]

    def serverless_target(self, cluster: Cluster, namespace: str, labels: Mapping[str, str]) -> str | None:
        """What runs such a pod without a node of any pool, if anything does."""
        return None

    def serverless_refusal(self, pod: Pod) -> str | None:
        """Why a `serverless_target` would leave the pod Pending, if it would."""
        return None


def partial_spec(settings: Mapping[str, Any], paths: Iterable[str], size: str) -> PoolSpec:
    """A pool of this size with some of the `pool_settings` that state holds, and defaults for the rest."""
    spec: dict[str, Any] = {"size": size}
    for path in settings.keys() & set(paths):
        block, _, key = path.rpartition(".")
        holder = spec.setdefault(block, {}) if block else spec
        holder[key] = settings[path]
    return PoolSpec.model_validate(spec)


def unpredictable_labels(cluster: Cluster) -> tuple[str, ...]:
    """The domains in which the cloud, device plugins and node feature discovery may add labels."""
    return ("kubernetes.io", "k8s.io", "nvidia.com", "amd.com", *cluster.cloud.node_model().label_domains)


def machine_of(pool: Pool, size: str) -> Machine:
    known = pool.machines[pool.sizes.index(size)] if size in pool.sizes else pool.cluster.machine(size)
    return known or Machine(size)


def zone_labels(pool: Pool, zones: Iterable[str]) -> list[str]:
    """These zones of config, as the pool's nodes spell them."""
    model, machine = pool.cloud.node_model(), machine_of(pool, pool.sizes[0])
    return [str(model.labels(pool, machine, zone)[ZONE]) for zone in zones]


def unknown_sizes(pool: Pool) -> list[str]:
    """Those of the pool's sizes whose room cannot be predicted."""
    return [size for size in pool.sizes if not pool.cloud.node_model().hardware(machine_of(pool, size))]


def predict_room(pool: Pool, size: str, capacity_mib: int | None = None) -> Amounts:
    """What a new node would have for pods, erring low. It lacks whatever is not known.

    `capacity_mib` is the memory that a live node of that size reports.
    """
    model, machine = pool.cloud.node_model(), machine_of(pool, size)
    room = {"pods": pool.spec.max_pods * UNIT} if pool.spec.max_pods else {}
    if hardware := model.hardware(machine):
        capacity = capacity_mib or math.floor(hardware.memory_mib - model.kernel_mib(pool, hardware))
        room = {name: max(amount, 0) for name, amount in model.allocatable(pool, hardware, capacity).items()}
    if hardware or machine.gpus is not None:
        gpus = math.ceil(machine.gpus or 0) * UNIT  # A slice of a GPU is one device.
        room |= {name: gpus if vendor == pool.gpu_vendor else 0 for vendor, name in GPU_RESOURCES.items()}
    return room


def usable_disk(gib: float, overhead: float) -> int:
    """What is left of a disk without this share for its file systems, and the tenth that must stay free."""
    return int(gib * 1024 * (1 - overhead) * 0.9) * MIB


def _karpenter_labels(pool: Pool) -> Mapping[str, str | None]:
    labels = {
        POOL_LABEL: pool.cloud_name,
        CAPACITY_LABEL: "spot" if pool.is_spot else "on-demand",
        "karpenter.sh/registered": "true",
        "karpenter.sh/initialized": "true",
    }
    return labels if pool.is_karpenter else dict.fromkeys(labels)


def predict_node(pool: Pool, size: str, zone: str | None) -> Node:
    """A new node of the pool, before any pod runs on it."""
    allocatable = predict_room(pool, size)
    system = "windows" if pool.is_windows else "linux"
    labels = {
        HOSTNAME: pool.cloud_name,
        OS: system,
        "kubernetes.io/arch": pool.arch,
        INSTANCE_TYPE: size,
        "topology.kubernetes.io/region": pool.cluster.spec.region,
        "beta.kubernetes.io/os": system,
        "beta.kubernetes.io/arch": pool.arch,
        "beta.kubernetes.io/instance-type": size,
        **_karpenter_labels(pool),
        **pool.cloud.node_model().labels(pool, machine_of(pool, size), zone),
        **pool.labels,
    }
    return Node(
        pool.cloud_name,
        {key: value for key, value in labels.items() if value is not None},
        list({(taint.key, taint.effect): taint.model_dump() for taint in pool.node_taints}.values()),
        allocatable,
        predicted=True,
        possible_labels={key: (None,) for key, value in labels.items() if value is None},
        unknown_labels=unpredictable_labels(pool.cluster),
        unknown_sizes=() if "memory" in allocatable else (size,),
    )
