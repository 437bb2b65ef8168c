"""The ways in which an EKS cluster grants access."""

from collections.abc import Iterator, Mapping
from typing import Any

from nodepools.clouds.eks.cluster_settings import mapped_type
from nodepools.spec.grants import ANY_ADDRESS, API_SERVER, CLUSTER_ADMIN, Declared, Grant, at, each, ranges

MASTERS_GROUP = "system:masters"
ADMIN_POLICY = "AmazonEKSClusterAdminPolicy"


def grants(cluster: Declared) -> Iterator[Grant]:
    spec = cluster.spec
    for principal in (*each(spec, "aws.access.roles"), *each(spec, "aws.access.users")):
        yield from _principal(principal)
    for account in each(spec, "aws.access.accounts"):
        yield Grant(f"every principal of account {account}", "sign-in")
    if cluster.inputs and at(cluster.inputs, "vpcConfig.endpointPublicAccess") is not False:
        yield from ranges(each(cluster.inputs, "vpcConfig.publicAccessCidrs") or [ANY_ADDRESS], API_SERVER)
    yield from ranges(each(spec, "aws.endpoint.privateCidrs"), "a route to the private endpoint")
    for name, group in (at(spec, "aws.securityGroups") or {}).items():
        for rule in each(group, "ingress"):
            ports = "-".join(f"{rule[key]:g}" for key in ("port", "toPort") if rule.get(key) is not None)
            what = f"{rule.get('protocol', 'tcp').upper()} {ports} in security group {name}"
            yield from _sources(each(rule, "cidrs"), each(rule, "sourceSecurityGroups"), what)
    yield from _role("the control plane", {"iamPolicies": at(spec, "aws.clusterRolePolicies")})
    for name, addon in (at(spec, "aws.addons") or {}).items():
        yield from _role(f"add-on {name}", addon)
    for identity in (at(spec, "aws.podIdentities") or {}).values():
        yield from _role(f"service account {identity['namespace']}/{identity['serviceAccount']}", identity)
    for key, pool in cluster.pools.items():
        yield from _pool(f"pool {key}", pool)


def _principal(entry: Mapping[str, Any]) -> Iterator[Grant]:
    who, groups = entry["arn"], each(entry, "groups")
    if {entry.get("type", "standard"), mapped_type(entry.get("username"), groups)} != {"standard"}:
        yield Grant(who, "the rights of a node")
        return
    policies = [policy.rpartition("/")[2] for policy in each(entry, "policies")]
    if MASTERS_GROUP in groups:
        policies.append(ADMIN_POLICY)
    for policy in policies:
        for namespace in each(entry, "namespaces") or [None]:
            yield Grant(who, CLUSTER_ADMIN if policy == ADMIN_POLICY else policy, namespace)
    yield from (Grant(who, f"the rights of group {group}") for group in groups if group != MASTERS_GROUP)
    if username := entry.get("username"):
        yield Grant(who, f"the rights of user {username}")
    elif not (groups or policies):
        yield Grant(who, "sign-in")


def _sources(cidrs: list[str], groups: list[str], what: str) -> Iterator[Grant]:
    yield from ranges(cidrs, what)
    yield from (Grant(f"security group {group}", what) for group in groups)


def _role(who: str, settings: Mapping[str, Any]) -> Iterator[Grant]:
    yield from (Grant(who, f"the IAM policy {arn}") for arn in each(settings, "iamPolicies"))
    yield from (Grant(who, f"the IAM role {arn}") for arn in each(settings, "roleArn"))


def _pool(who: str, pool: Mapping[str, Any]) -> Iterator[Grant]:
    yield from _role(
        who, {"iamPolicies": pool.get("aws.iamPolicies"), "roleArn": pool.get("aws.nodeRoleArn")}
    )
    ssh = pool.get("aws.ssh")
    yield from _sources(each(ssh, "cidrs"), each(ssh, "sourceSecurityGroups"), f"SSH to {who}")
    yield from (Grant(f"key pair {key}", f"a login on {who}") for key in each(ssh, "keyName"))
    for group in each(pool.get("aws.securityGroups")):
        yield Grant(f"whatever security group {group} admits", f"a route to {who}")
    if pool.get("aws.imdsHopLimit", 1) > 1:
        yield Grant(f"every pod on {who}", "the nodes' IAM role")
    if pool.get("aws.publicIp", pool.get("aws.subnets") == ["public"]):
        yield Grant(who, "public addresses")
