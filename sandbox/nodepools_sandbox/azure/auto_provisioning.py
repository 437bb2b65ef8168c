"""What AKS refuses of node auto-provisioning, which is the Karpenter that it runs itself."""

from nodepools_sandbox import account, props
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.karpenter.resources import INSTANCE, POOL
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

WITH_AUTOSCALER = "AllowClusterAutoscalerAndNAP"


def is_on(cluster: Props) -> bool:
    return bool(props.get(cluster, "nodeProvisioningProfile.mode") == "Auto")


def check_cluster(call: Call, record: Record, pools: list[Record]) -> None:
    """Judge a cluster as it would be after a PUT, and fill in what Azure does."""
    cluster, network = record.state, record.state["networkProfile"]
    if (profile := cluster.get("nodeProvisioningProfile")) is None:
        return
    refuse(
        profile.setdefault("mode", "Manual") not in ("Manual", "Auto"), "The provisioning mode is invalid."
    )
    defaults = profile.setdefault("defaultNodePools", "Auto")
    refuse(defaults not in ("None", "Auto"), f"The defaultNodePools '{defaults}' is invalid.")
    if not is_on(cluster):
        _check_unused(call, record)
        return
    for used, what in (
        (network["networkPlugin"] == "kubenet", "kubenet"),
        (network.get("networkPolicy") == "calico", "the Calico network policy"),
        ("IPv6" in network.get("ipFamilies", ()), "IPv6"),
        ("identity" not in cluster, "a service principal"),
    ):
        refuse(used, f"Node auto-provisioning is not supported with {what}.")
    for pool in pools:
        check_pool(call, cluster, pool.state)


def check_pool(call: Call, cluster: Props, pool: Props) -> None:
    if not is_on(cluster):
        return
    refuse(pool.get("osType") == "Windows", "Node auto-provisioning is not supported with Windows pools.")
    refuse("podSubnetID" in pool, "Node auto-provisioning is not supported with dynamic IP allocation.")
    refuse(
        pool.get("enableAutoScaling") and not account.has(call.store, WITH_AUTOSCALER),
        f"With node auto-provisioning, a pool can autoscale only if {WITH_AUTOSCALER} is registered.",
    )


def _check_unused(call: Call, record: Record) -> None:
    start = "Node auto-provisioning cannot be turned off while"
    refuse(call.store.find(INSTANCE, cluster=record.cluster), f"{start} it has nodes.")
    for pool in call.store.find(POOL, cluster=record.cluster):
        is_open = str(props.get(pool.state, "spec.limits.cpu")) != "0"
        refuse(is_open, f"{start} the limits.cpu of the NodePool {pool.name} is not 0.")
