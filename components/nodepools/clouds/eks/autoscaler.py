"""Cluster Autoscaler, with a role of its own through Pod Identity."""

import pulumi
import pulumi_aws as aws
from pulumi import ResourceOptions

from nodepools.addons.autoscaler import autoscaler_policy, cluster_autoscaler
from nodepools.clouds.eks import pod_identity
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.wanted_addons import bounded_pools


def stays(context: EksBuildContext) -> bool:
    """One that was deployed for pools whose bounds are equal goes with the next edit of config."""
    cluster = context.cluster
    is_deployed = context.state.get(pod_identity.ASSOCIATION_TYPE, context.name("autoscaler")) is not None
    is_implied = cluster.spec.addons.cluster_autoscaler is None and bool(bounded_pools(cluster))
    return is_deployed and is_implied and not context.edited


def make(
    context: EksBuildContext, agent: list[pulumi.Resource], opts: ResourceOptions
) -> list[pulumi.Resource]:
    cluster, live = context.cluster, context.changes.live
    role, _ = pod_identity.new_role(context, "autoscaler", [])
    policy = aws.iam.RolePolicy(
        context.name("autoscaler"),
        role=role.name,
        policy=autoscaler_policy(cluster.name, _parked(context)),
        opts=context.options(),
    )
    first = [policy, *agent]
    association, after = pod_identity.for_addon(context, "autoscaler", "cluster-autoscaler", role, first)
    version = live.version if live and cluster.spec.existing else cluster.spec.version or ""
    opts = ResourceOptions.merge(opts, ResourceOptions(depends_on=after))
    return [association, *first, *cluster_autoscaler(cluster, version, opts)]


def _parked(context: EksBuildContext) -> list[str]:
    """The managed groups that are to stay empty, although EKS gives each a maximum of 1.

    A policy that was deployed without them gains them with the next edit of config.
    """
    deployed = context.state.get("aws:iam/rolePolicy:RolePolicy", context.name("autoscaler"))
    if deployed and not context.edited and '"Deny"' not in deployed["policy"]:
        return []
    return [pool.cloud_name for pool in context.cluster.pools.values() if pool.kind == "eks" and not pool.max]
