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
from nodepools.discovery.names import logical
from nodepools.discovery.state import State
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
    """A principal's entry and policies. `role_entries` makes that of a node role."""
    if principal.is_for_nodes:
        return []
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


def node_role_stem(arn: str) -> str:
    return f"node-role-{short_hash(arn, 8)}"


def _role_users(cluster: Cluster) -> dict[str, Pool]:
    """By the ARN of each of the user's own node roles, one pool that uses it. A role has only one entry."""
    return {arn: pool for pool in cluster.pools.values() if (arn := pool.spec.aws.node_role_arn)}


def node_roles(cluster: Cluster) -> dict[str, str]:
    """The type of entry for each of the user's own node roles, whether a pool or `aws.access` names it."""
    listed = {role.arn: role.entry_type for role in cluster.spec.aws.access.roles if role.is_for_nodes}
    return listed | {arn: node_entry_type(pool) for arn, pool in _role_users(cluster).items()}


async def live_type(cluster: Cluster, lookups: Lookups, arn: str) -> str | None:
    """The type of a principal's entry on the live cluster, if it has one."""
    query = {"clusterName": cluster.name, "principalArn": arn}
    found = await lookups.find("eks/getAccessEntry:getAccessEntry", query, ABSENT)
    return found["type"] if found else None


async def roles_with_entry(cluster: Cluster, state: State, lookups: Lookups) -> set[str]:
    """The roles that have an entry on the live cluster. Raises UserError if one is of the wrong type."""

    async def has_entry(arn: str, needed: str) -> bool:
        if (found := await live_type(cluster, lookups, arn)) in (None, needed):
            return bool(found)
        who = "signing in needs" if needed == "STANDARD" else "these nodes need"
        problem = f"{arn} has an access entry of type {found}, and {who} {needed}"
        if pool := _role_users(cluster).get(arn):
            raise UserError(
                f"pool {pool.key}: {problem}; give `aws.nodeRoleArn` another role, or delete that entry if "
                "nothing uses it"
            )
        raise UserError(
            f"aws.access.roles: {problem}. A role has one entry, whose type cannot change; use another role, "
            "or deploy without this one first, and delete its entry if that is still there"
        )

    new = (
        role
        for role in cluster.spec.aws.access.roles
        if state.get(ENTRY_TYPE, logical(entry_stem(role), cluster.owner)) is None
    )
    wanted = {role.arn: role.entry_type for role in new} | node_roles(cluster)
    known = {arn: needed for arn, needed in wanted.items() if not is_unknown(arn)}
    answers = await asyncio.gather(*(has_entry(*item) for item in known.items()))
    return {arn for arn, found in zip(known, answers, strict=True) if found}


def role_entries(context: EksBuildContext, live: set[str]) -> dict[str, pulumi.Resource]:
    """An entry that someone else made is left alone. A pool's is never deleted: other nodes may use the role.

    One that only `aws.access` asks for goes when it leaves config, as any other access does.
    """
    entries, of_pools = {}, _role_users(context.cluster)
    for arn, type_ in node_roles(context.cluster).items():
        stem = node_role_stem(arn)
        if arn not in live or context.state.get(ENTRY_TYPE, context.name(stem)):
            opts = context.options(retain_on_delete=arn in of_pools)
            entries[arn] = node_entry(context, stem, arn, type_, opts)
    return entries
