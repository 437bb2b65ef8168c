"""What an EKS component hands to the rest of a program."""

from typing import Any

from pulumi import Input, Output

from nodepools.clouds.eks.control_plane import EksControlPlane
from nodepools.clouds.eks.network import ClusterNetwork
from nodepools.discovery.changes import Changes


class EksOutputs:
    cluster_arn: Output[str]
    vpc_id: Output[str]
    private_subnet_ids: Output[list[str]]
    public_subnet_ids: Output[list[str]]
    cluster_security_group_id: Output[str]
    """The group that EKS made for the cluster."""
    oidc_provider_arn: Output[str | None]
    """The IAM provider that `aws.oidcProvider` makes."""
    node_role_arns: Output[dict[str, str]]
    """By pool key."""


def named_outputs(
    changes: Changes, plane: EksControlPlane, network: ClusterNetwork, roles: dict[str, Input[str]]
) -> dict[str, Any]:
    made: Any = plane.resource
    live = changes.live
    if made is None and live:
        arn, issuer, provider = live.raw["arn"], _issuer(live.raw.get("identities")), None
    else:
        arn, issuer = made.eks_cluster.arn, made.eks_cluster.identities.apply(_issuer)
        # A preview would take an output that pulumi-eks leaves out for an unknown one.
        provider = made.oidc_provider_arn if changes.cluster.spec.aws.oidc_provider else None
    return {
        "endpoint": plane.join.apply(lambda join: join.endpoint),
        "oidc_issuer": issuer,
        "cluster_arn": arn,
        "vpc_id": network.vpc_id,
        "private_subnet_ids": network.ids(public=False),
        "public_subnet_ids": network.ids(public=True),
        "cluster_security_group_id": plane.security_group_id,
        "oidc_provider_arn": provider,
        "node_role_arns": roles,
    }


def _issuer(identities: Any) -> str | None:
    return str(identities[0]["oidcs"][0]["issuer"]) if identities else None
