"""Whether the security groups of a cluster's live nodes let in a pool's nodes.

Nodes that are shut out still join and turn Ready, but their pods reach neither CoreDNS nor any other pod on
the old nodes. Terraform's EKS module and pulumi-eks both make such groups by default.
"""

import asyncio
from collections.abc import Mapping

from nodepools.clouds.eks import live
from nodepools.clouds.eks.details import Answer, AwsReader, Details, security_groups, source_group
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LivePool
from nodepools.spec import Finding
from nodepools.spec.grants import at

_SETTINGS = ("aws.securityGroups", "aws.clusterSecurityGroup")
_DNS_PORT = 53


async def check(changes: Changes, details: Mapping[str, Details], reader: AwsReader) -> list[Finding]:
    """A finding for each pool that is shut out. It is an error if an edit makes nodes that none lets in."""
    assert changes.live
    cluster_group = changes.live.raw["vpcConfig"]["clusterSecurityGroupId"]
    old = {
        name: groups
        for name, pool in changes.live.pools.items()
        if pool.nodes and (groups := _groups(pool, details.get(name), cluster_group))
    }
    pools = [change for change in changes.pools.values() if not change.pool.spec.adopt]
    found = await asyncio.gather(*(_check(change, old, cluster_group, reader) for change in pools))
    return [finding for finding in found if finding]


def _groups(pool: LivePool, details: Details | None, cluster_group: str) -> set[str]:
    """Empty if they are not known. EKS uses the cluster's group for a node group that names none."""
    if details is None:
        terms = at(pool.raw["nodeClass"], "spec.securityGroupSelectorTerms") or ()
        return {term["id"] for term in terms if "id" in term}
    if details.template is None and live.launch_template(pool.raw):
        return set()
    return security_groups(details.template or {}) or ({cluster_group} if pool.kind == "eks" else set())


async def _check(
    change: PoolChange, old: dict[str, set[str]], cluster_group: str, reader: AwsReader
) -> Finding | None:
    pool, own = change.pool, change.pool.spec.aws
    ours = {*own.security_groups, *([cluster_group] if own.cluster_security_group else [])}
    others = {name: groups for name, groups in old.items() if name != pool.cloud_name}
    apart = {name: groups for name, groups in others.items() if not groups & ours}
    rules = await reader.inbound_rules(set().union(*apart.values())) if apart else []
    open_groups = {rule["groupId"] for rule in rules or () if _admits_dns(rule, ours)}
    if not (closed := {name: groups for name, groups in apart.items() if not groups & open_groups}):
        return None
    deployed = change.deployed or change.settings
    edited = not change.live or any(deployed.get(key) != change.settings.get(key) for key in _SETTINGS)
    certain = rules is not None and closed.keys() == others.keys()
    why = "their rules could not be read" if rules is None else "no rule of theirs lets it in"
    ids = ", ".join(sorted(set().union(*closed.values())))
    return Finding(
        "error" if edited and certain else "warning",
        "refused" if edited and certain else "unreachable",
        (pool.cluster.key, "pools", pool.key, "aws", "securityGroups"),
        f"this pool shares no security group with {', '.join(sorted(closed))}, and {why}, so its pods may "
        f"reach neither DNS nor other pods there; add their node group ({ids}), and set "
        "`aws.clusterSecurityGroup: false` if that group has the tag kubernetes.io/cluster/"
        f"{pool.cluster.name}",
    )


def _admits_dns(rule: Answer, sources: set[str]) -> bool:
    """Whether it lets DNS in from `sources`. One for a range of addresses is taken to cover them."""
    source = source_group(rule)
    on_port = rule["ipProtocol"] in ("udp", "17") and rule["fromPort"] <= _DNS_PORT <= rule["toPort"]
    return (source is None or source in sources) and (rule["ipProtocol"] == "-1" or on_port)
