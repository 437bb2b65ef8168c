"""Security groups and their rules."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.cluster_settings import Ingress
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.names import logical
from nodepools.discovery.state import State
from nodepools.spec.generation import short_hash, slug

Ids = Mapping[str, pulumi.Input[str]]
"""The ids of the cluster's `aws.securityGroups`, by name."""
ENDPOINT_STEM = "endpoint"
_HTTPS = 443


def deployed_id(state: State, owner: str, stem: str) -> str | None:
    """The id of the security group whose Pulumi name begins so, if state has it."""
    group = state.get("aws:ec2/securityGroup:SecurityGroup", logical(stem, owner))
    return str(group["arn"]).rpartition("/")[2] if group else None


def named_group_stem(name: str) -> str:
    """How the Pulumi name of one of the cluster's `aws.securityGroups` begins."""
    return f"nodes-{slug(name)}-{short_hash(name)}"


def rule_stem(stem: str, rule: Ingress, source: str) -> str:
    return f"{stem}-{short_hash([rule.protocol, rule.port, rule.to_port or rule.port, source], 8)}"


def endpoint_rule(cidrs: Iterable[str]) -> Ingress:
    return Ingress(port=_HTTPS, cidrs=tuple(cidrs))


def group(context: EksBuildContext, stem: str, opts: pulumi.ResourceOptions) -> aws.ec2.SecurityGroup:
    """It has no outbound rule. Nodes get that from the cluster's own group, or from one of the user's."""
    return aws.ec2.SecurityGroup(
        context.name(stem), vpc_id=context.network.vpc_id, tags=context.cluster.tags, opts=opts
    )


def let_in(
    context: EksBuildContext,
    stem: str,
    group_id: pulumi.Input[str],
    ingress: Iterable[Ingress],
    named: Ids,
    opts: pulumi.ResourceOptions,
) -> list[pulumi.Resource]:
    """One resource for each rule and source."""
    rules: dict[str, dict[str, Any]] = {}
    for rule in ingress:
        ports = {"ip_protocol": rule.protocol, "from_port": rule.port, "to_port": rule.to_port or rule.port}
        for cidr in rule.cidrs:
            rules[rule_stem(stem, rule, cidr)] = ports | {"cidr_ipv6" if ":" in cidr else "cidr_ipv4": cidr}
        for source in rule.source_security_groups:
            referenced = {"referenced_security_group_id": named.get(source, source)}
            rules[rule_stem(stem, rule, source)] = ports | referenced
    return [
        aws.vpc.SecurityGroupIngressRule(context.name(name), security_group_id=group_id, **inputs, opts=opts)
        for name, inputs in sorted(rules.items())
    ]


def make_named(context: EksBuildContext) -> dict[str, aws.ec2.SecurityGroup]:
    """The groups come before any rule, because they may name each other."""
    wanted = dict(sorted(context.cluster.spec.aws.security_groups.items()))
    groups = {name: group(context, named_group_stem(name), context.options()) for name in wanted}
    ids = {name: made.id for name, made in groups.items()}
    for name, given in wanted.items():
        let_in(context, named_group_stem(name), ids[name], given.ingress, ids, context.options())
    return groups


def open_endpoint(context: EksBuildContext) -> list[pulumi.Resource]:
    """The private endpoint is in the group that EKS made, which by itself lets in only its members."""
    rule = endpoint_rule(context.cluster.spec.aws.endpoint.private_cidrs)
    return let_in(context, ENDPOINT_STEM, context.plane.security_group_id, [rule], {}, context.options())


def for_efa(context: EksBuildContext, stem: str, opts: pulumi.ResourceOptions) -> pulumi.Input[str]:
    """EFA traffic is not IP, so only rules for all traffic that name the group itself let it pass."""
    made = group(context, stem, opts)
    for rule in (aws.vpc.SecurityGroupIngressRule, aws.vpc.SecurityGroupEgressRule):
        rule(
            context.name(stem),
            security_group_id=made.id,
            ip_protocol="-1",
            referenced_security_group_id=made.id,
            opts=opts,
        )
    return made.id
