"""Fargate profiles."""

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks import access
from nodepools.clouds.eks.cluster_settings import FargateProfile
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.names import logical
from nodepools.discovery.state import State
from nodepools.discovery.updates import Selectors
from nodepools.spec import Cluster
from nodepools.spec.generation import short_hash, slug

_PROFILE = "aws:eks/fargateProfile:FargateProfile"


def _name(cluster: Cluster, key: str, profile: FargateProfile) -> str:
    """A profile cannot be edited, so new selectors get a new name, and it is made before the old one goes."""
    selectors = sorted((item.namespace, sorted(item.labels.items())) for item in profile.selectors)
    return f"fargate-{slug(key)}-{short_hash([cluster.owner, key, selectors])}"


def removed(cluster: Cluster, state: State) -> dict[str, Selectors]:
    """The deployed profiles that config has edited or removed. EKS deletes their pods with them."""
    wanted = {logical(_name(cluster, *item), cluster.owner) for item in cluster.spec.aws.fargate.items()}
    return {
        outputs["fargateProfileName"]: [
            (item["namespace"], item.get("labels") or {}) for item in outputs.get("selectors") or ()
        ]
        for name, outputs in state.all(_PROFILE).items()
        if name == logical(outputs.get("fargateProfileName", ""), cluster.owner) and name not in wanted
    }


def make(context: EksBuildContext) -> list[pulumi.Resource]:
    cluster, network = context.cluster, context.network
    if not cluster.spec.aws.fargate:
        return []
    policy = context.policy("AmazonEKSFargatePodExecutionRolePolicy")
    role, attachments = context.role("fargate", "eks-fargate-pods.amazonaws.com", [policy], context.options())
    entry = access.node_entry(context, "fargate", role.arn, "FARGATE_LINUX", context.options())
    return [
        aws.eks.FargateProfile(
            context.name(name := _name(cluster, key, profile)),
            cluster_name=context.plane.name,
            fargate_profile_name=name,
            pod_execution_role_arn=role.arn,
            subnet_ids=network.ids(public=False),
            selectors=[{"namespace": item.namespace, "labels": item.labels} for item in profile.selectors],
            tags=cluster.tags | profile.tags,
            opts=context.options(
                depends_on=[entry, *attachments, *network.routes], delete_before_replace=False
            ),
        )
        for key, profile in sorted(cluster.spec.aws.fargate.items())
    ]
