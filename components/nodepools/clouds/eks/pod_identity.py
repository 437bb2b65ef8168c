"""AWS credentials for pods, through EKS Pod Identity."""

import asyncio
from collections.abc import Iterable
from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.cluster_settings import PodIdentity, PodRole
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.details import AwsReader
from nodepools.discovery.names import logical
from nodepools.discovery.state import State
from nodepools.run import engine
from nodepools.spec import Cluster, Finding
from nodepools.spec.generation import short_hash, slug

ASSOCIATION_TYPE = "aws:eks/podIdentityAssociation:PodIdentityAssociation"
_SECONDS_TO_TAKE_EFFECT = 15


def stem(scope: str, service_account: str) -> str:
    """Begins the Pulumi names for a service account of a namespace or add-on. It leaves room for the owner.

    The key in config is no part of it, since EKS would refuse the second association of a renamed one.
    """
    return f"{slug(service_account, 14)}-{short_hash([scope, service_account], 8)}"


async def find(cluster: Cluster, reader: AwsReader, identity: PodIdentity) -> list[str] | None:
    """The id of the service account's live association, if it has one. None if EKS could not be asked."""
    found = await reader.call(
        "eks",
        "list_pod_identity_associations",
        clusterName=cluster.name,
        namespace=identity.namespace,
        serviceAccount=identity.service_account,
    )
    return None if found is None else [item["associationId"] for item in found["associations"]]


async def already_associated(cluster: Cluster, state: State, reader: AwsReader) -> list[Finding]:
    """A service account can have only one association."""
    new = {
        key: identity
        for key, identity in cluster.spec.aws.pod_identities.items()
        if not state.get(
            ASSOCIATION_TYPE, logical(stem(identity.namespace, identity.service_account), cluster.owner)
        )
    }
    live = await asyncio.gather(*(find(cluster, reader, identity) for identity in new.values()))
    return [
        Finding(
            "error",
            "refused",
            (cluster.key, "aws", "podIdentities", key),
            "this service account has a role already, which is not in this stack's state; remove the entry, "
            f"or run `aws eks delete-pod-identity-association --cluster-name {cluster.name} "
            f"--association-id {ids[0]}` just before `up`",
        )
        for key, ids in zip(new, live, strict=True)
        if ids
    ]


def new_role(
    context: EksBuildContext, name: str, policies: Iterable[str]
) -> tuple[aws.iam.Role, list[pulumi.Resource]]:
    actions = ("sts:AssumeRole", "sts:TagSession")
    return context.role(name, "pods.eks.amazonaws.com", policies, context.options(), actions=actions)


def role(
    context: EksBuildContext, name: str, given: PodRole
) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
    """The role's ARN, and what must exist before pods use it."""
    if given.role_arn:
        return given.role_arn, []
    made, attachments = new_role(context, name, given.iam_policies)
    return made.arn, attachments


def for_addon(
    context: EksBuildContext,
    name: str,
    service_account: str,
    role: aws.iam.Role,
    first: list[pulumi.Resource],
) -> tuple[pulumi.Resource, pulumi.Output[list[pulumi.Resource]]]:
    """The association for one of our own add-ons, and what its pods wait for: that, and all of `first`.

    A pod that is made within seconds of its association never gets credentials.
    """
    association = aws.eks.PodIdentityAssociation(
        context.name(name),
        cluster_name=context.plane.name,
        namespace="kube-system",
        service_account=service_account,
        role_arn=role.arn,
        tags=context.cluster.tags,
        opts=context.options(),
    )
    # On a new cluster the pod cannot start before the first nodes have joined, which takes far longer.
    is_late = context.changes.live and context.state.get(ASSOCIATION_TYPE, context.name(name)) is None

    async def later() -> list[pulumi.Resource]:
        if is_late and not engine.current_run().is_preview and await engine.is_known(association.id):
            await asyncio.sleep(_SECONDS_TO_TAKE_EFFECT)
        return [association, *first]

    found: Any = later()
    return association, pulumi.Output.from_input(found)


def make(context: EksBuildContext, identity: PodIdentity) -> pulumi.Resource:
    name = stem(identity.namespace, identity.service_account)
    arn, ready = role(context, name, identity)
    return aws.eks.PodIdentityAssociation(
        context.name(name),
        cluster_name=context.plane.name,
        namespace=identity.namespace,
        service_account=identity.service_account,
        role_arn=arn,
        tags=context.cluster.tags,
        opts=context.options(depends_on=ready),
    )
