"""Access entries for the user's own node roles. A role has one, however many pools and generations use it."""

import asyncio

import pulumi

from nodepools.clouds.eks import access
from nodepools.clouds.eks.client import ABSENT
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.lookups import Lookups
from nodepools.spec import Cluster, Pool, UserError
from nodepools.spec.generation import short_hash
from nodepools.spec.outputs import is_unknown


def _users(cluster: Cluster) -> dict[str, Pool]:
    """By each role's ARN, one of the pools that use it."""
    return {arn: pool for pool in cluster.pools.values() if (arn := pool.spec.aws.node_role_arn)}


async def with_entry(cluster: Cluster, lookups: Lookups) -> set[str]:
    """The roles that have an entry on the live cluster. Raises UserError if nodes cannot join with it."""

    async def has_entry(arn: str, pool: Pool) -> bool:
        query = {"clusterName": cluster.name, "principalArn": arn}
        found = await lookups.find("eks/getAccessEntry:getAccessEntry", query, ABSENT)
        if found and found["type"] != (needed := access.node_entry_type(pool)):
            raise UserError(
                f"pool {pool.key}: {arn} has an access entry of type {found['type']}, and these nodes need "
                f"{needed}; give `aws.nodeRoleArn` another role, or delete that entry if nothing uses it"
            )
        return bool(found)

    users = {arn: pool for arn, pool in _users(cluster).items() if not is_unknown(arn)}
    answers = await asyncio.gather(*(has_entry(*item) for item in users.items()))
    return {arn for arn, found in zip(users, answers, strict=True) if found}


def make_entries(context: EksBuildContext, live: set[str]) -> dict[str, pulumi.Resource]:
    """An entry that someone else made is left alone. Ours are never deleted: other nodes may use the role."""
    entries = {}
    for arn, pool in _users(context.cluster).items():
        stem = f"node-role-{short_hash(arn, 8)}"
        if arn not in live or context.state.get(access.ENTRY_TYPE, context.name(stem)):
            opts = context.options(retain_on_delete=True)
            entries[arn] = access.node_entry(context, stem, arn, access.node_entry_type(pool), opts)
    return entries
