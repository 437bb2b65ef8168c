"""What EKS nodes are like: their sizes, labels, zones and room, and what runs on them or on Fargate."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nodepools.clouds.eks import allocatable, wanted_addons
from nodepools.clouds.eks.coredns import LABELS as COREDNS_LABELS
from nodepools.clouds.eks.coredns import profiles_for
from nodepools.clouds.eks.definition import SUBNET, capacity_type
from nodepools.clouds.eks.karpenter import release as karpenter
from nodepools.scheduling.nodes import OS, ZONE
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.prediction import Hardware, NodeModel
from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.scheduling.system_pods import (
    CLUSTER_AUTOSCALER,
    METRICS_SERVER,
    Storage,
    SystemPods,
    SystemWorkload,
    nvidia_plugin,
)
from nodepools.spec import Cluster, Pool
from nodepools.spec.catalog import Machine

_LARGEST_FARGATE_POD = {
    "pods": UNIT,
    "cpu": 16 * UNIT,
    "memory": (120 * 1024 - 256) * MIB,  # Fargate adds 256 MB for Kubernetes' own components.
    "ephemeral-storage": 175 * 1024 * MIB,
}
_FARGATE_LABELS = {OS: "linux", "kubernetes.io/arch": "amd64"}
_POOL_LABELS = ("nodepools/", "eks.amazonaws.com/nodegroup", "karpenter.")
_OTHER_KARPENTER_LABELS = """
    instance-capability-flex instance-cpu-sustained-clock-speed-mhz instance-ebs-bandwidth
    instance-encryption-in-transit-supported instance-gpu-memory instance-hypervisor instance-local-nvme
    instance-network-bandwidth instance-tenancy
"""
_CPU_MAKERS = {"a": "amd", "g": "aws", "i": "intel"}
_GPU_NAMES = {
    "g4dn": "t4",
    "g5g": "t4g",
    "g5": "a10g",
    "g6": "l4",
    "g6e": "l40s",
    "p4d": "a100",
    "p5": "h100",
}
# The regions whose zones are not a, b and c.
_ZONE_LETTERS = {
    "us-east-1": "abcdef",
    "us-west-2": "abcd",
    "ap-northeast-1": "acd",
    "ap-northeast-2": "abcd",
    "ca-central-1": "abd",
    "cn-north-1": "abd",  # github.com/eksctl-io/eksctl/issues/5783
}
# Here one zone is of no use to EKS, and its letter differs from account to account.
_UNUSABLE_ZONES = {"us-east-1": 1, "us-west-1": 1}

_EBS, _EFS = "ebs.csi.aws.com", "efs.csi.aws.com"
_cloudwatch = partial(SystemWorkload, namespace="amazon-cloudwatch")
_DRIVERS = wanted_addons.VOLUME_DRIVERS | {
    "aws-secrets-store-csi-driver-provider": "secrets-store.csi.k8s.io"
}
_PODS = {
    wanted_addons.VPC_CNI: [SystemWorkload("aws-node", "50m")],
    wanted_addons.KUBE_PROXY: [SystemWorkload("kube-proxy", "100m")],
    wanted_addons.COREDNS: [SystemWorkload("coredns", "100m", "70Mi", replicas=2, labels=COREDNS_LABELS)],
    wanted_addons.POD_IDENTITY_AGENT: [SystemWorkload("eks-pod-identity-agent")],
    wanted_addons.EBS_DRIVER: [
        SystemWorkload("ebs-csi-node", "30m", "120Mi"),
        SystemWorkload("ebs-csi-node-windows", "30m", "120Mi", os="windows"),
        SystemWorkload("ebs-csi-controller", "60m", "240Mi", replicas=2),
    ],
    "aws-efs-csi-driver": [SystemWorkload("efs-csi-node"), SystemWorkload("efs-csi-controller", replicas=2)],
    wanted_addons.CLOUDWATCH: [
        _cloudwatch("cloudwatch-agent", "250m", "128Mi"),
        _cloudwatch("cloudwatch-agent-windows", "250m", "128Mi", os="windows"),
        _cloudwatch("fluent-bit", "50m", "25Mi"),
        _cloudwatch("fluent-bit-windows", "50m", "25Mi", os="windows"),
        _cloudwatch("amazon-cloudwatch-observability-controller-manager", "100m", "64Mi", replicas=1),
    ],
}
_SCHEDULING_VALUES = {
    "resources",
    "replicaCount",
    "replicas",
    "autoScaling",
    "nodeSelector",
    "affinity",
    "tolerations",
}


class EksNodeModel(NodeModel):
    label_domains = ("amazonaws.com", "aws.com", "k8s.aws")
    admission_plugins = ("ExtendedResourceToleration",)
    roll_cordons_whole_pool = True
    room_settings = (
        *NodeModel.room_settings,
        *("provisioner", "aws.selfManaged", "aws.kubeletArgs", "aws.bottlerocket", "aws.localDisks"),
    )
    specialized_sizes = r"(d|f|h|inf|trn|vt|u|mac).*"
    discouraged_sizes = (
        r"(a1|[cm][1-4]|r[34]|t[12]|i[23]|x1e?)\..*"  # Graviton 1, and those from before Nitro
    )

    def labels(self, pool: Pool, machine: Machine, zone: str | None) -> Mapping[str, str | None]:
        managed = pool.kind == "eks"
        return {
            **_karpenter_labels(pool, machine),
            "eks.amazonaws.com/nodegroup": pool.cloud_name if managed else None,
            "eks.amazonaws.com/capacityType": capacity_type(pool) if managed else None,
            **({ZONE: zone, "topology.ebs.csi.aws.com/zone": zone} if zone else {}),
        }

    def kernel_mib(self, pool: Pool, hardware: Hardware) -> float:
        """It differs by family. A size that was not measured gets the most that nearly any family loses."""
        if measured := hardware.machine.kernel_mib:
            lost = measured + 16 + 0.0005 * hardware.memory_mib  # Kernels differ by this much.
        else:
            lost = 250 + (0.056 if hardware.machine.gpus else 0.044) * hardware.memory_mib
        if pool.is_karpenter:  # It makes no node for a pod that it does not expect to fit.
            return max(lost, 0.075 * hardware.memory_mib + (64 if pool.arch == "arm64" else 0))
        return lost

    def allocatable(self, pool: Pool, hardware: Hardware, capacity_mib: int) -> Amounts:
        return allocatable.of(pool, hardware, capacity_mib)

    def hardware(self, machine: Machine) -> Hardware | None:
        return super().hardware(machine) if machine.max_pods else None

    def disk_is_known(self, pool: Pool, machine: Machine) -> bool:
        return pool.spec.aws.local_disks != "raid0" or bool(machine.local_nvme_gb)

    def as_deployed(self, pool: Pool, settings: Mapping[str, Any], size: str) -> Pool:
        before, spec = super().as_deployed(pool, settings, size), pool.cluster.spec
        aws = spec.aws.model_copy(update={"prefix_delegation": "aws.prefixDelegation" in settings})
        return replace(before, cluster=replace(pool.cluster, spec=spec.model_copy(update={"aws": aws})))

    def zones(self, pool: Pool) -> Sequence[str]:
        named_subnets = pool.spec.aws.subnets not in (("private",), ("public",))
        return pool.spec.zones or (() if named_subnets else pool.cluster.spec.aws.network.zones)

    def likely_zones(self, pool: Pool) -> Sequence[str]:
        """A VPC that we make gets the region's first zones."""
        network = pool.cluster.spec.aws.network
        if known := pool.spec.zones or network.zones or pool.cluster.found_zones.get(pool.key):
            return known
        subnets = pool.spec.aws.subnets
        if subnets in (("private",), ("public",)):
            own = network.public_subnet_ids if subnets == ("public",) else network.private_subnet_ids
            subnets = own or network.private_subnets
        zones = _zones_of(pool.cluster)
        usable = len(zones) - _UNUSABLE_ZONES.get(pool.cluster.spec.region, 0)
        return zones[: min(len(subnets) or 3, usable)]

    def possible_zones(self, pool: Pool) -> Sequence[str]:
        cluster, likely = pool.cluster, self.likely_zones(pool)
        network = cluster.spec.aws.network
        if pool.spec.zones or network.zones or pool.key in cluster.found_zones:
            return likely
        if cluster.spec.existing or network.vpc_id:
            return _zones_of(cluster)
        return _zones_of(cluster)[: len(likely) + _UNUSABLE_ZONES.get(cluster.spec.region, 0)]

    def zone_of_subnet(self, type_: str, inputs: Mapping[str, Any]) -> str | None:
        return inputs.get("availabilityZone") if type_ == SUBNET else None

    def subnets(self, pool: Pool) -> object:
        return pool.spec.aws.subnets

    def serverless_target(self, cluster: Cluster, namespace: str, labels: Mapping[str, str]) -> str | None:
        """Of the Fargate profiles that select the pod, the one that it names, or else the first by name."""
        matching = profiles_for(cluster, namespace, labels)
        named = labels.get("eks.amazonaws.com/fargate-profile")
        return f"fargate/{named if named in matching else matching[0]}" if matching else None

    def serverless_refusal(self, pod: Pod) -> str | None:
        """From the EKS user guide's Fargate considerations, and its table of pod sizes."""
        if pod.spec.get("hostNetwork") or pod.host_ports:
            return "Fargate allows neither hostNetwork nor hostPort"
        if lacking := pod.lacking(_LARGEST_FARGATE_POD):
            return f"No Fargate pod has that much {', '.join(lacking)}"
        for key, value in (pod.spec.get("nodeSelector") or {}).items():
            if key.startswith(_POOL_LABELS) or _FARGATE_LABELS.get(key, value) != value:
                return f"No Fargate node has the label {key}={value}"
        return None

    def series(self, size: str) -> str:
        return size.partition(".")[0]

    def suits(self, pool: Pool, machine: Machine) -> bool:
        own = pool.spec.aws
        return not (own.capacity_reservation_id or own.capacity_block_id) and bool(machine.max_pods)

    def disks_per_node(self, machine: Machine) -> int:
        """The root volume takes one attachment. Most sizes have 28, of which network interfaces take some."""
        if re.match(r"[cmr](7[ai]|8)", machine.size):  # These have 32 or more for volumes alone.
            return 31
        return 24

    def system_pods(self, cluster: Cluster) -> SystemPods:
        addons = wanted_addons.wanted(cluster)
        # Config says nothing of an existing cluster's add-ons, but EKS installs these two in every cluster.
        names = list(addons) or [wanted_addons.VPC_CNI, wanted_addons.KUBE_PROXY]
        workloads = [each for name in names for each in _PODS.get(name, ())]
        if wanted_addons.installs_autoscaler(cluster):
            workloads.append(CLUSTER_AUTOSCALER)
            if cluster.spec.existing:
                workloads += _PODS[wanted_addons.POD_IDENTITY_AGENT]
        if cluster.has_karpenter:
            workloads.append(karpenter.pods(cluster))
        if wanted_addons.CLOUDWATCH in addons:
            gpus = [pool for pool in cluster.pools.values() if pool.gpu_vendor == "nvidia"]
            workloads.append(_cloudwatch("dcgm-exporter", "250m", "128Mi", pools=gpus))
        if cluster.spec.addons.metrics_server:
            workloads.append(METRICS_SERVER)
        unknown = [name for name, addon in addons.items() if name not in _PODS or _changes_pods(addon.values)]
        return SystemPods([*workloads, *nvidia_plugin(cluster)], _storage(cluster, names), unknown)


def _karpenter_labels(pool: Pool, machine: Machine) -> Mapping[str, str | None]:
    """Those that follow from the size's name and the catalog. A group's nodes have none of them."""
    family, _, size = machine.size.partition(".")
    name = re.match(r"([a-z]+)(?:-\d+tb)?(\d+)(.?)", family)
    known = {
        "ec2nodeclass": pool.cloud_name,
        "instance-family": family,
        "instance-size": size,
        "instance-category": name and name[1],
        "instance-generation": name and name[2],
        "instance-cpu": machine.vcpus and f"{machine.vcpus:.0f}",
        "instance-cpu-manufacturer": name and _CPU_MAKERS.get(name[3]),
        "instance-memory": machine.memory_gib and f"{machine.memory_gib * 1024:.0f}",
        "instance-gpu-count": machine.gpus and machine.gpus >= 1 and f"{machine.gpus:.0f}",
        "instance-gpu-manufacturer": machine.gpu_vendor,
        "instance-gpu-name": _GPU_NAMES.get(family),
    }
    absent = [*known, *_OTHER_KARPENTER_LABELS.split()]
    if pool.is_karpenter:
        lacks = {"instance-gpu-": machine.gpus == 0, "instance-local-nvme": machine.local_nvme_gb == 0}
        absent = [key for key in absent if key.startswith(tuple(filter(lacks.get, lacks)))]
    labels = {key: str(value) for key, value in known.items() if value} | dict.fromkeys(absent)
    return {f"karpenter.k8s.aws/{key}": value for key, value in labels.items()}


def _zones_of(cluster: Cluster) -> list[str]:
    return [cluster.spec.region + letter for letter in _ZONE_LETTERS.get(cluster.spec.region, "abc")]


def _changes_pods(values: object) -> bool:
    return isinstance(values, Mapping) and any(
        key in _SCHEDULING_VALUES or _changes_pods(value) for key, value in values.items()
    )


def _storage(cluster: Cluster, addons: list[str]) -> Storage:
    """EKS makes the class gp2, but neither installs its driver nor makes it the default."""
    default = "gp3" if cluster.spec.addons.block_storage else None
    settings = {driver: f"aws.addons.{name}" for name, driver in _DRIVERS.items()}
    return Storage(
        [_DRIVERS[name] for name in addons if name in _DRIVERS],
        dict.fromkeys(("gp2", default or "gp2"), _EBS),
        default,
        _EBS,
        settings | {_EBS: "addons.blockStorage: true"},
        serverless_drivers=[_EFS],
    )
