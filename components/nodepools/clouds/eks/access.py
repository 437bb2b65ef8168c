"""Who may use the cluster."""

import asyncio
import json
from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.client import ABSENT
from nodepools.clouds.eks.cluster_settings import Principal
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.grants import ADMIN_POLICY, MASTERS_GROUP
from nodepools.discovery.lookups import Lookups
from nodepools.spec import Cluster, Pool, UserError
from nodepools.spec.generation import short_hash
from nodepools.spec.grants import each
from nodepools.spec.outputs import is_unknown

ENTRY_TYPE = "aws:eks/accessEntry:AccessEntry"
POLICY_TYPE = "aws:eks/accessPolicyAssociation:AccessPolicyAssociation"


def entry_stem(principal: Principal) -> str:
    return f"access-{short_hash(principal.arn, 8)}"


def _user_name(context: EksBuildContext, principal: Principal) -> str | None:
    """The name to send. The provider keeps one that is left out, so a removed one gives way to EKS's own."""
    recorded = (context.state.get(ENTRY_TYPE, context.name(entry_stem(principal))) or {}).get("userName")
    if principal.username or not recorded:
        return principal.username
    if (last_spec := context.changes.last_run.get("spec")) is None:
        removed = context.edited and not recorded.startswith("arn:")
    else:
        before = (*each(last_spec, "aws.access.roles"), *each(last_spec, "aws.access.users"))
        removed = any(item["arn"] == principal.arn and item.get("username") for item in before)
    if not removed:
        return None
    _, partition, _, _, account, path = principal.arn.split(":", 5)
    if not path.startswith("role/"):
        return principal.arn
    return f"arn:{partition}:sts::{account}:assumed-role/{path.rpartition('/')[2]}/" + "{{SessionName}}"


def entry(context: EksBuildContext, principal: Principal) -> list[pulumi.Resource]:
    """A principal's entry and policies."""
    stem = entry_stem(principal)
    made = aws.eks.AccessEntry(
        context.name(stem),
        cluster_name=context.plane.name,
        principal_arn=principal.arn,
        user_name=_user_name(context, principal),
        # EKS refuses the group system:masters; its access policy grants the same.
        kubernetes_groups=sorted(set(principal.groups) - {MASTERS_GROUP}),
        tags=context.cluster.tags,
        opts=context.options(),
    )
    policies = set(principal.policies)
    if MASTERS_GROUP in principal.groups:
        policies.add(ADMIN_POLICY)
    scope: Any = {"type": "cluster"}
    if principal.namespaces:
        scope = {"type": "namespace", "namespaces": sorted(principal.namespaces)}
    return [
        made,
        *(
            aws.eks.AccessPolicyAssociation(
                context.name(f"{stem}-{policy}"),
                cluster_name=context.plane.name,
                principal_arn=made.principal_arn,
                policy_arn=f"arn:{context.partition}:eks::aws:cluster-access-policy/{policy}",
                access_scope=scope,
                # EKS holds one association for each policy, so deleting the old one last would take the new.
                opts=context.options(delete_before_replace=True),
            )
            for policy in sorted({policy.rpartition("/")[2] for policy in policies})
        ),
    ]


def node_entry(
    context: EksBuildContext, stem: str, role_arn: pulumi.Input[str], type_: str, opts: pulumi.ResourceOptions
) -> pulumi.Resource:
    """Lets a role's nodes join. EKS would make a managed group's entry itself, but never delete it."""
    return aws.eks.AccessEntry(
        context.name(stem),
        cluster_name=context.plane.name,
        principal_arn=role_arn,
        type=type_,
        tags=context.cluster.tags,
        opts=opts,
    )


def node_entry_type(pool: Pool) -> str:
    return "EC2_WINDOWS" if pool.is_windows else "EC2_LINUX"


def accounts(context: EksBuildContext, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """An access entry names one principal, so whole accounts go in aws-auth, of which we own this one key."""
    from pulumi_kubernetes.core.v1 import ConfigMapPatch

    return ConfigMapPatch(
        context.name("accounts"),
        metadata={"name": "aws-auth", "namespace": "kube-system"},
        data={"mapAccounts": json.dumps(sorted(context.cluster.spec.aws.access.accounts))},
        opts=opts,
    )


def _role_users(cluster: Cluster) -> dict[str, Pool]:
    """By the ARN of each of the user's own node roles, one pool that uses it. A role has only one entry."""
    return {arn: pool for pool in cluster.pools.values() if (arn := pool.spec.aws.node_role_arn)}


async def roles_with_entry(cluster: Cluster, lookups: Lookups) -> set[str]:
    """The roles that have an entry on the live cluster. Raises UserError if nodes cannot join with it."""

    async def has_entry(arn: str, pool: Pool) -> bool:
        query = {"clusterName": cluster.name, "principalArn": arn}
        found = await lookups.find("eks/getAccessEntry:getAccessEntry", query, ABSENT)
        if found and found["type"] != (needed := node_entry_type(pool)):
            raise UserError(
                f"pool {pool.key}: {arn} has an access entry of type {found['type']}, and these nodes need "
                f"{needed}; give `aws.nodeRoleArn` another role, or delete that entry if nothing uses it"
            )
        return bool(found)

    users = {arn: pool for arn, pool in _role_users(cluster).items() if not is_unknown(arn)}
    answers = await asyncio.gather(*(has_entry(*item) for item in users.items()))
    return {arn for arn, found in zip(users, answers, strict=True) if found}


def role_entries(context: EksBuildContext, live: set[str]) -> dict[str, pulumi.Resource]:
    """An entry that someone else made is left alone. Ours are never deleted: other nodes may use the role."""
    entries = {}
    for arn, pool in _role_users(context.cluster).items():
        stem = f"node-role-{short_hash(arn, 8)}"
        if arn not in live or context.state.get(ENTRY_TYPE, context.name(stem)):
            opts = context.options(retain_on_delete=True)
            entries[arn] = node_entry(context, stem, arn, node_entry_type(pool), opts)
    return entries
