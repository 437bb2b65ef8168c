"""Which add-ons a cluster's config asks for, by name or through another setting."""

from collections.abc import Mapping
from typing import Any

from nodepools.clouds.eks.cluster_settings import EksAddon
from nodepools.clouds.eks.coredns import coredns_on_fargate, coredns_pools
from nodepools.spec.cluster import Autoscaler, overlay
from nodepools.spec.resolved import Cluster, Pool

VPC_CNI, KUBE_PROXY, COREDNS = "vpc-cni", "kube-proxy", "coredns"
POD_IDENTITY_AGENT = "eks-pod-identity-agent"
EBS_DRIVER, EBS_SERVICE_ACCOUNT = "aws-ebs-csi-driver", "ebs-csi-controller-sa"
BEFORE_NODES = (POD_IDENTITY_AGENT, VPC_CNI, KUBE_PROXY)
"""These are DaemonSets, which turn active with no node. Any other add-on may need somewhere to run."""
CLOUDWATCH = "amazon-cloudwatch-observability"
PREFIX_VARIABLE, POD_ENI_VARIABLE = "ENABLE_PREFIX_DELEGATION", "ENABLE_POD_ENI"
VOLUME_DRIVERS = {
    EBS_DRIVER: "ebs.csi.aws.com",
    "aws-efs-csi-driver": "efs.csi.aws.com",
    "aws-fsx-csi-driver": "fsx.csi.aws.com",
    "aws-mountpoint-s3-csi-driver": "s3.csi.aws.com",
}
"""The name that each add-on's volumes give as their driver."""


def bounded_pools(cluster: Cluster) -> list[Pool]:
    """The groups that have `autoscale`."""
    return [pool for pool in cluster.pools.values() if pool.spec.autoscale and not pool.is_karpenter]


def scaled_pools(cluster: Cluster) -> list[Pool]:
    """Those whose size Cluster Autoscaler chooses. A parked one counts, so that parking removes nothing."""
    return [pool for pool in bounded_pools(cluster) if pool.min != pool.max or not pool.max]


def installs_autoscaler(cluster: Cluster) -> bool:
    if (asked := cluster.spec.addons.cluster_autoscaler) is not None:
        return asked
    pools = scaled_pools if cluster.spec.autoscaler == Autoscaler() else bounded_pools
    return not cluster.spec.existing and bool(pools(cluster))


def wanted(cluster: Cluster, partition: str = "aws") -> dict[str, EksAddon]:
    """Each add-on with all of its settings: the user's, over those that follow from other keys."""
    if cluster.spec.existing:
        return {}
    aws, has_linux = cluster.spec.aws, any(not pool.is_windows for pool in cluster.pools.values())
    defaults: dict[str, dict[str, Any]] = {VPC_CNI: _cni_values(cluster), KUBE_PROXY: {}}
    if has_linux or aws.fargate:
        on_fargate = coredns_on_fargate(cluster) and not coredns_pools(cluster)
        defaults[COREDNS] = {"computeType": "Fargate"} if on_fargate else {}
    found = dict.fromkeys(defaults, EksAddon()) | aws.addons
    if cluster.spec.addons.block_storage:
        found[EBS_DRIVER] = _ebs_driver(aws.addons.get(EBS_DRIVER, EksAddon()), partition)
    autoscales = installs_autoscaler(cluster) or cluster.has_karpenter
    if autoscales or aws.pod_identities or any(each.has_role for each in found.values()):
        found.setdefault(POD_IDENTITY_AGENT, EksAddon())
    return {
        name: addon.model_copy(
            update={
                "values": overlay(defaults.get(name, {}), addon.values),
                "version": aws.pinned_version(name),
            }
        )
        for name, addon in found.items()
    }


def cni_variables(cluster: Cluster) -> Mapping[str, Any]:
    """The environment that config gives the VPC CNI."""
    given = cluster.spec.aws.addons.get(VPC_CNI)
    variables = given.values.get("env") if given else None
    return variables if isinstance(variables, Mapping) else {}


def cni_is_on(cluster: Cluster, variable: str) -> bool:
    return str(cni_variables(cluster).get(variable)).lower() in ("true", "t", "1")


def lifters(cluster: Cluster) -> dict[str, str]:
    """By the key of a pool's start-up taint, the add-on in config that lifts it."""
    keys = {taint.key for pool in cluster.pools.values() for taint in pool.startup_taints}
    drivers = {f"{driver}/agent-not-ready": addon for addon, driver in VOLUME_DRIVERS.items()}
    return {key: drivers[key] for key in sorted(keys & drivers.keys()) if drivers[key] in wanted(cluster)}


def _cni_values(cluster: Cluster) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if any(pool.is_windows for pool in cluster.pools.values()):
        values["enableWindowsIpam"] = "true"
    if cluster.spec.aws.prefix_delegation:
        values["env"] = {PREFIX_VARIABLE: "true", "WARM_PREFIX_TARGET": "1"}
    return values


def _ebs_driver(given: EksAddon, partition: str) -> EksAddon:
    policy = f"arn:{partition}:iam::aws:policy/AmazonEBSCSIDriverPolicyV2"
    return given.model_copy(
        update={
            "service_account": given.service_account or EBS_SERVICE_ACCOUNT,
            "iam_policies": () if given.role_arn else (policy, *given.iam_policies),
        }
    )
