"""Rules that only AKS's Karpenter pools have."""

import re

from nodepools.clouds.aks import features
from nodepools.clouds.aks.definition import CLOUD, has_own_network
from nodepools.scheduling.prediction import machine_of
from nodepools.spec.catalog import Machine
from nodepools.spec.hints import show
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.reporter import Reporter

_OWN_TAGS = (
    "karpenter.azure.com_cluster",
    "karpenter.azure.com_aksmachine_nodeclaim",
    "karpenter.sh_nodepool",
    "compute.aks.billing",
)
_LEFT_OUT = {
    r"Standard_[A-Z]+\d+-\d+.*": "has constrained vCPUs",
    r"Standard_([DE]C|NCC).*": "is a confidential size",
    r"Standard_E64is?_v3": "is an isolated size",
    r"Standard_NV\d+(as_v4|s_v2)": "has a GPU that it does not support",
}
_ONLY_UBUNTU = r"Standard_(NV\d+s_v3|N[CDV]\d+r?s?(_v2|_Promo)?|.*_(GB\d00|RTXPRO\w+|V710|MI300X)_.*)"
_V100 = "standard_nd40rs_v2"  # The one GPU size of version 2 that Azure Linux has a driver for.


def check_cluster(cluster: Cluster, report: Reporter) -> None:
    if not cluster.has_karpenter:
        return
    report = report.depends_on("pools.*.provisioner")
    if cluster.spec.azure.network_policy == "calico":
        message = "AKS runs no Karpenter beside Calico; use networkDataplane: cilium, or agent pools"
        report.error("unsupported", "azure.networkPolicy", message)
    check_identity(cluster, report)
    for key, pool in cluster.pools.items():
        own = report.under("pools", key)
        if pool.is_windows:
            message = "AKS runs no Karpenter in a cluster with Windows nodes; use another cluster for those"
            own.error("unsupported", "os", message)
        elif pool.autoscales and not pool.is_karpenter:
            message = (
                "beside a Karpenter pool this needs a feature, and both autoscalers may add a node for one "
                f"Pending pod; give it a count, or run {features.BOTH_AUTOSCALERS.how_to_register} once"
            )
            own.warning("needs-feature", "autoscale", message)


def check_identity(cluster: Cluster, report: Reporter) -> None:
    """Only a warning, since the identity of a deployed cluster may have been given the role."""
    if cluster.has_karpenter and has_own_network(cluster) and not cluster.spec.azure.identity_id:
        message = (
            "Karpenter does not start until the cluster's identity is Network Contributor on your virtual "
            "network, and one that AKS makes is not; set this to one that is"
        )
        report.warning("no-rights", "azure.identityId", message, "azure.subnetId pools.*.azure.subnetId")


def check_pool(pool: Pool, report: Reporter) -> None:
    report = report.depends_on("provisioner")
    for size in pool.sizes:
        if why := _left_out(pool, machine_of(pool, size)):
            message = f"Karpenter on AKS makes no {size}, which {why}; leave it out"
            report.error("unsupported", "size", message, "os azure.gpuDriver")
    for key in (key for key in pool.tags if key.lower() in _OWN_TAGS):
        at = ("tags", key) if key in pool.spec.tags else "provisioner"
        report.error("bad-tag", at, f"Karpenter sets the tag {show(key)} itself; remove it", "/tags")
    most = CLOUD.tag_syntax.max_count
    if most and len(pool.tags) <= most:
        report.at_most("tags", len(pool.tags) + len(_OWN_TAGS), most, "tags, with Karpenter's own,", "/tags")


def _left_out(pool: Pool, machine: Machine) -> str | None:
    """Why Karpenter never offers the size. It would take the NodePool, and make no node."""
    if (machine.vcpus or 2) < 2 or (machine.memory_gib or 4) < 3.5:
        return "has under 2 vCPUs or 3.5 GiB"
    if why := next((why for sizes, why in _LEFT_OUT.items() if _is(sizes, machine)), None):
        return why
    if machine.gpus and machine.gpu_vendor == "amd" and pool.spec.azure.gpu_driver:
        return "needs `azure.gpuDriver: false`, and AMD's GPU operator"
    if pool.os == "azurelinux" and _is(_ONLY_UBUNTU, machine) and machine.size.lower() != _V100:
        return "has a GPU that needs `os: linux`"
    return None


def _is(sizes: str, machine: Machine) -> bool:
    return bool(re.fullmatch(sizes, machine.size, re.IGNORECASE))
