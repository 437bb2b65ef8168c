"""Cluster Autoscaler for EKS, which brings none. Its AWS credentials come from EKS Pod Identity."""

import json
from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s

from nodepools.addons.common import READ, Addon, locked_down, probe, rule
from nodepools.scheduling.system_pods import CLUSTER_AUTOSCALER
from nodepools.spec import Cluster
from nodepools.spec.cluster import Autoscaler
from nodepools.spec.generation import minor
from nodepools.spec.resolved import GENERATION_LABEL, POOL_LABEL

_TAG = "k8s.io/cluster-autoscaler"
_DIFFER_BETWEEN_SIMILAR_POOLS = (
    POOL_LABEL,
    GENERATION_LABEL,
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "topology.k8s.aws/zone-id",
)
_RELEASES: dict[tuple[int, ...], str] = {
    (1, 29): "v1.29.5",
    (1, 30): "v1.30.7",
    (1, 31): "v1.31.5",
    (1, 32): "v1.32.7",
    (1, 33): "v1.33.6",
    (1, 34): "v1.34.5",
    (1, 35): "v1.35.2",
    (1, 36): "v1.36.1",
}


def image(version: str) -> str:
    """The release for the cluster's minor version, whose scheduler it embeds, or else the nearest one."""
    nearest = max((known for known in _RELEASES if known <= minor(version)), default=min(_RELEASES))
    return f"registry.k8s.io/autoscaling/cluster-autoscaler:{_RELEASES[nearest]}"


def cluster_autoscaler(cluster: Cluster, version: str, opts: pulumi.ResourceOptions) -> list[pulumi.Resource]:
    """A pod gets credentials only as it is created, so `opts` must depend on the identity's association."""
    addon = Addon(CLUSTER_AUTOSCALER.name, cluster.owner, opts)
    _access(addon)
    groups = [pool for pool in cluster.pools.values() if not pool.is_karpenter]
    startup_keys = {taint.key for pool in groups for taint in pool.startup_taints}
    container = k8s.core.v1.ContainerArgs(
        name=addon.app,
        image=image(version),
        command=["/cluster-autoscaler"],
        args=[
            "--cloud-provider=aws",
            f"--node-group-auto-discovery=asg:tag={_TAG}/enabled,{_TAG}/{cluster.name}",
            *_flags(cluster.spec.autoscaler),
            # It would take these for the nodes' own, and add none for a pod that does not tolerate them.
            *(f"--startup-taint={key}" for key in sorted(startup_keys)),
        ],
        # Pods cannot ask the instance metadata service for it.
        env=[k8s.core.v1.EnvVarArgs(name="AWS_REGION", value=cluster.spec.region)],
        liveness_probe=probe("/health-check", 8085, "HTTP"),
        resources=k8s.core.v1.ResourceRequirementsArgs(requests=CLUSTER_AUTOSCALER.requests),
        security_context=locked_down(65534),
    )
    addon.deployment(container, evictable=False)
    return addon.made


def _flags(given: Autoscaler) -> list[str]:
    flags = [f"--expander={given.expander or 'least-waste'}"]
    if given.scale_down_unneeded_minutes is not None:
        flags.append(f"--scale-down-unneeded-time={given.scale_down_unneeded_minutes}m")
    if given.scale_down_utilization is not None:
        flags.append(f"--scale-down-utilization-threshold={given.scale_down_utilization:g}")
    if given.balance_similar_pools:
        # Only groups whose labels agree count as similar.
        flags.append("--balance-similar-node-groups=true")
        flags += [f"--balancing-ignore-label={label}" for label in _DIFFER_BETWEEN_SIMILAR_POOLS]
    return flags


def _access(addon: Addon) -> None:
    addon.service_account()
    core = "namespaces pods podtemplates services replicationcontrollers"
    storage = "storageclasses csinodes csidrivers csistoragecapacities volumeattachments"
    addon.allow(
        [
            rule("", "nodes", f"{READ} update"),
            rule("", "pods/eviction", "create"),
            rule("", "pods/status", "update"),
            rule("", "events", "create patch"),
            rule("", f"{core} persistentvolumes persistentvolumeclaims", READ),
            rule("apps", "daemonsets deployments replicasets statefulsets", READ),
            rule("batch", "jobs cronjobs", READ),
            rule("policy", "poddisruptionbudgets", READ),
            rule("storage.k8s.io", storage, READ),
            rule("resource.k8s.io", "deviceclasses resourceclaims resourceslices", READ),
        ],
        namespaced=False,
    )
    addon.allow(
        [
            rule("", "configmaps", "create list watch"),
            rule("", "configmaps", "get update delete", only="cluster-autoscaler-status"),
            rule("coordination.k8s.io", "leases", "create"),
            rule("coordination.k8s.io", "leases", "get update", only="cluster-autoscaler"),
        ],
        namespaced=True,
    )


def autoscaler_policy(cluster_name: str, parked: Sequence[str] = ()) -> str:
    """An IAM policy that resizes only the groups tagged for this cluster, less the `parked` managed ones."""
    statements: list[dict[str, object]] = [
        {
            "Sid": "Look",  # IAM cannot limit these actions to some resources.
            "Action": [
                "autoscaling:DescribeAutoScalingGroups",
                "autoscaling:DescribeAutoScalingInstances",
                "autoscaling:DescribeLaunchConfigurations",
                "autoscaling:DescribeScalingActivities",
                "autoscaling:DescribeTags",
                "ec2:DescribeImages",
                "ec2:DescribeInstanceTypes",
                "ec2:DescribeLaunchTemplateVersions",
                "ec2:GetInstanceTypesFromInstanceRequirements",
            ],
            "Resource": "*",
        },
        {
            "Sid": "ReadNodeGroups",
            "Action": ["eks:DescribeNodegroup"],
            "Resource": f"arn:*:eks:*:*:nodegroup/{cluster_name}/*",
        },
        {
            "Sid": "Resize",
            "Action": ["autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup"],
            "Resource": "*",
            # The tag may have any value, as when the autoscaler looks for its groups.
            "Condition": {"Null": {f"aws:ResourceTag/{_TAG}/{cluster_name}": "false"}},
        },
    ]
    if parked:
        statements.append(
            {
                "Sid": "Parked",
                "Effect": "Deny",
                "Action": ["autoscaling:SetDesiredCapacity"],
                "Resource": "*",
                "Condition": {"StringEquals": {"aws:ResourceTag/eks:nodegroup-name": sorted(parked)}},
            }
        )
    return json.dumps(
        {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in statements]}
    )
