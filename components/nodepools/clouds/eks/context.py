"""What the parts of an EKS cluster share while they are built."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.late_size import LateSizes
from nodepools.discovery.changes import Changes
from nodepools.discovery.names import logical
from nodepools.discovery.secrets import Secrets
from nodepools.discovery.state import State
from nodepools.spec import Cluster
from nodepools.spec.generation import short_hash

if TYPE_CHECKING:
    from nodepools.clouds.eks.control_plane import EksControlPlane
    from nodepools.clouds.eks.network import ClusterNetwork


@dataclass
class EksBuildContext:
    cluster: Cluster
    state: State
    changes: Changes
    client: EksClient
    secrets: Secrets
    options: Callable[..., pulumi.ResourceOptions]
    partition: str
    edited: bool
    """Whether the cluster is new or its config has changed. If not, nothing that is deployed may change."""
    sizes: LateSizes
    network: "ClusterNetwork" = field(init=False)
    plane: "EksControlPlane" = field(init=False)
    """It is made after the network, and before all other parts."""

    def name(self, stem: str) -> str:
        return logical(stem, self.cluster.owner)

    def policy(self, name: str) -> str:
        return f"arn:{self.partition}:iam::aws:policy/{name}"

    def role(
        self,
        stem: str,
        service: str,
        policies: Iterable[str],
        opts: pulumi.ResourceOptions,
        tags: dict[str, str] | None = None,
        actions: tuple[str, ...] = ("sts:AssumeRole",),
    ) -> tuple[aws.iam.Role, list[pulumi.Resource]]:
        """Make a role and its attachments. A group must wait for those, or its deletion can strand instances.

        Its name is random, as EKS refuses one that is made again under its old name.
        """
        statement: dict[str, Any] = {"Effect": "Allow", "Principal": {"Service": service}, "Action": actions}
        role = aws.iam.Role(
            self.name(stem),
            assume_role_policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
            permissions_boundary=self.cluster.spec.aws.permissions_boundary_arn,
            tags=tags or self.cluster.tags,
            opts=opts,
        )
        attachments: list[pulumi.Resource] = [
            aws.iam.RolePolicyAttachment(
                self.name(f"{stem}-{short_hash(arn, 8)}"), role=role.name, policy_arn=arn, opts=opts
            )
            for arn in sorted(set(policies))
        ]
        return role, attachments
