"""The pods, drivers and storage classes that AKS and our add-ons put in a cluster."""

from collections.abc import Iterator
from functools import partial

from nodepools.scheduling.system_pods import Storage, SystemPods, SystemWorkload, nvidia_plugin
from nodepools.spec import Cluster
from nodepools.spec.catalog import Machine

_DISK, _FILE, _SECRETS = "disk.csi.azure.com", "file.csi.azure.com", "secrets-store.csi.k8s.io"
_CLASSES = {"default": _DISK} | {
    stem + suffix: driver
    for stem, driver in (("managed", _DISK), ("azurefile", _FILE))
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


def predict(cluster: Cluster) -> SystemPods:
    drivers = [_DISK, _FILE]
    if cluster.spec.azure.key_vault_secrets:
        drivers.append(_SECRETS)
    storage = Storage(
        drivers,
        _CLASSES,
        "default",
        {_SECRETS: "azure.keyVaultSecrets: true"},
        disk_driver=_DISK,
        disks_per_node=_disks,
    )
    workloads = [*_ON_EVERY_NODE, *_network(cluster), *_addons(cluster), *nvidia_plugin(cluster)]
    if not cluster.spec.existing:
        workloads += _IN_EVERY_CLUSTER
    return SystemPods(workloads, storage)


def _disks(machine: Machine) -> float:
    """Most sizes take at least two for each vCPU, up to 32."""
    return machine.data_disks or min(2 * (machine.vcpus or 2), 32)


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
