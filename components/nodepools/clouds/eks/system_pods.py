"""The pods, drivers and storage classes that EKS and our add-ons put in a cluster."""

import re
from collections.abc import Mapping
from functools import partial

from nodepools.clouds.eks import wanted_addons
from nodepools.clouds.eks.coredns import LABELS as COREDNS_LABELS
from nodepools.scheduling.system_pods import (
    CLUSTER_AUTOSCALER,
    METRICS_SERVER,
    Storage,
    SystemPods,
    SystemWorkload,
    nvidia_plugin,
)
from nodepools.spec import Cluster
from nodepools.spec.catalog import Machine

_EBS, _EFS = "ebs.csi.aws.com", "efs.csi.aws.com"
_CLOUDWATCH = "amazon-cloudwatch-observability"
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
    _CLOUDWATCH: [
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


def predict(cluster: Cluster) -> SystemPods:
    addons = wanted_addons.wanted(cluster)
    # Config says nothing of an existing cluster's add-ons, but EKS installs these two in every cluster.
    names = list(addons) or [wanted_addons.VPC_CNI, wanted_addons.KUBE_PROXY]
    workloads = [each for name in names for each in _PODS.get(name, ())]
    if wanted_addons.installs_autoscaler(cluster):
        workloads.append(CLUSTER_AUTOSCALER)
        if cluster.spec.existing:
            workloads += _PODS[wanted_addons.POD_IDENTITY_AGENT]
    if _CLOUDWATCH in addons:
        gpus = [pool for pool in cluster.pools.values() if pool.gpu_vendor == "nvidia"]
        workloads.append(_cloudwatch("dcgm-exporter", "250m", "128Mi", pools=gpus))
    if cluster.spec.addons.metrics_server:
        workloads.append(METRICS_SERVER)
    unknown = [name for name, addon in addons.items() if name not in _PODS or _changes_pods(addon.values)]
    return SystemPods([*workloads, *nvidia_plugin(cluster)], _storage(cluster, names), unknown)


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
        settings | {_EBS: "addons.blockStorage: true"},
        serverless_drivers=[_EFS],
        disk_driver=_EBS,
        disks_per_node=_disks,
    )


def _disks(machine: Machine) -> int:
    """The root volume takes one attachment. Most sizes have 28, of which network interfaces take some."""
    if re.match(r"[cmr](7[ai]|8)", machine.size):  # These have 32 or more for volumes alone.
        return 31
    return 24
