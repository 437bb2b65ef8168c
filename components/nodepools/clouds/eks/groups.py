"""What a pool of any kind needs before its nodes: a role, security groups, and a template or node class."""

from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import ResourceOptions

from nodepools.clouds import node_pool
from nodepools.clouds.eks import access, images, launch_template, managed, security_groups, self_managed
from nodepools.clouds.eks.cluster_settings import Ingress
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.definition import capacity_type
from nodepools.clouds.eks.karpenter import node_class, policy
from nodepools.clouds.eks.karpenter.controller import Controller
from nodepools.clouds.eks.network import is_made
from nodepools.discovery.changes import PoolChange
from nodepools.karpenter.client import KarpenterClient
from nodepools.resource_options import BuiltPool, created_resources
from nodepools.spec import Pool
from nodepools.spec.generation import short_hash, slug

NODE_POLICIES = ("AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryPullOnly", "AmazonEKS_CNI_Policy")


def pool_stem(pool: Pool) -> str:
    """How the Pulumi names of a pool's role, access entry and SSH security group begin."""
    return f"{slug(pool.key, 16)}-{pool.generation}"


@dataclass
class Groups:
    context: EksBuildContext
    before_nodes: list[pulumi.Resource]
    named_groups: security_groups.Ids
    role_entries: dict[str, pulumi.Resource]
    """The access entries that we keep for the user's own roles, by ARN."""
    images: dict[str, str]
    """The image of each self-managed or Karpenter pool, by key."""
    role_arns: dict[str, pulumi.Input[str]] = field(default_factory=dict)
    """The node role of each pool that has been made, by key."""

    def make(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        pool, context = change.pool, self.context
        if pool.spec.adopt and change.live:
            raw = change.live.raw
            self.role_arns[pool.key] = raw["nodeRoleArn"]
            return managed.make(
                context,
                change,
                opts,
                cluster_name=context.plane.name,
                node_role_arn=raw["nodeRoleArn"],
                subnet_ids=raw["subnetIds"],
                # EKS refuses a version for a group with an image of its own.
                version=None if raw.get("amiType") == "CUSTOM" else change.settings.get("version"),
            )
        stem = pool_stem(pool)
        role_arn, role_name, role_ready = self._role(pool, stem, opts)
        self.role_arns[pool.key] = role_arn
        profile = None
        if pool.kind == "eks_self":
            profile = aws.iam.InstanceProfile(
                context.name(stem), role=role_name, tags=pool.tags, opts=opts
            ).arn
        template = launch_template.make(
            context,
            change,
            image_id=pool.spec.aws.ami_id or self.images.get(pool.key),
            security_groups=self._security_groups(pool, stem, opts),
            instance_profile=profile,
            opts=opts,
        )
        first = [*role_ready, *self.before_nodes, *context.network.routes]
        opts = ResourceOptions.merge(opts, ResourceOptions(depends_on=first))
        # With "$Latest" the provider would miss a new version. The number is None if --target skipped it.
        newest = template.latest_version.apply(lambda number: str(int(number or 1)))
        # A preview does not know that number after any edit of the template, even of its own tags.
        version = launch_template.kept_version(change, context.state) or newest
        record = {launch_template.VERSION_RECORD: template.latest_version}
        if pool.kind == "eks_self":
            return replace(self_managed.make(context, change, opts, template.id, version), record=record)
        subnets = context.network.for_pool(pool)
        if change.live and not is_made(context.cluster):
            subnets = change.live.raw["subnetIds"]
        group = managed.make(
            context,
            change,
            opts,
            cluster_name=context.plane.name,
            node_role_arn=role_arn,
            subnet_ids=subnets,
            launch_template={"id": template.id, "version": version},
            # For a Capacity Block, EKS wants the size in the launch template.
            instance_types=None if pool.spec.aws.capacity_block_id else list(pool.sizes),
            capacity_type=capacity_type(pool),
            **self._image(change),
        )
        return replace(group, record=record)

    def make_node_pool(
        self,
        change: PoolChange,
        opts: ResourceOptions,
        controller: Controller,
        in_cluster: ResourceOptions,
        client: KarpenterClient,
    ) -> BuiltPool:
        """A Karpenter pool. `in_cluster` has the Kubernetes provider.

        With an instance profile of our making, the controller needs no right to write in IAM.
        """
        pool, context, stem = change.pool, self.context, pool_stem(change.pool)
        self.role_arns[pool.key], role_name, first = self._role(pool, stem, opts)
        profile = aws.iam.InstanceProfile(context.name(stem), role=role_name, tags=pool.tags, opts=opts)
        if statements := policy.for_pool(pool):
            text = policy.document(statements)
            first.append(
                aws.iam.RolePolicy(context.name(stem), role=controller.role.name, policy=text, opts=opts)
            )
        spec = node_class.spec(
            context,
            pool,
            image_id=pool.spec.aws.ami_id or self.images[pool.key],
            security_groups=self._security_groups(pool, stem, opts),
            instance_profile=profile.name,
        )
        after = ResourceOptions(depends_on=created_resources([*first, *controller.resources]))
        opts = ResourceOptions.merge(ResourceOptions.merge(opts, in_cluster), after)
        return node_pool.make(change, spec, client, opts)

    def _role(
        self, pool: Pool, stem: str, opts: ResourceOptions
    ) -> tuple[pulumi.Input[str], pulumi.Input[str], list[pulumi.Resource]]:
        """The role's ARN and name, and what must exist before nodes use it."""
        if arn := pool.spec.aws.node_role_arn:
            return arn, arn.rpartition("/")[2], [self.role_entries[arn]] if arn in self.role_entries else []
        policies = [*map(self.context.policy, NODE_POLICIES), *pool.spec.aws.iam_policies]
        role, attachments = self.context.role(stem, "ec2.amazonaws.com", policies, opts, pool.tags)
        entry_type = access.node_entry_type(pool)
        entry = access.node_entry(self.context, stem, role.arn, entry_type, opts)
        return role.arn, role.name, [entry, *attachments]

    def _security_groups(self, pool: Pool, stem: str, opts: ResourceOptions) -> list[pulumi.Input[str]]:
        def known(name_or_id: str) -> pulumi.Input[str]:
            return self.named_groups.get(name_or_id, name_or_id)

        groups = [known(name) for name in sorted(set(pool.spec.aws.security_groups))]
        ssh = pool.spec.aws.ssh
        if ssh and (ssh.cidrs or ssh.source_security_groups):
            port = 3389 if pool.is_windows else 22
            group = security_groups.group(self.context, f"{stem}-ssh", opts)
            rules = [Ingress(port=port, cidrs=ssh.cidrs)]
            security_groups.let_in(self.context, f"{stem}-ssh", group.id, rules, {}, opts)
            for source in sorted(set(ssh.source_security_groups)):
                aws.vpc.SecurityGroupIngressRule(
                    self.context.name(f"{stem}-ssh-{short_hash(source, 8)}"),
                    security_group_id=group.id,
                    ip_protocol="tcp",
                    from_port=port,
                    to_port=port,
                    referenced_security_group_id=known(source),
                    opts=opts,
                )
            groups.append(group.id)
        if pool.spec.aws.efa:
            groups.append(security_groups.for_efa(self.context, f"{stem}-efa", opts))
        return groups

    def _image(self, change: PoolChange) -> dict[str, Any]:
        """A managed group's inputs for EKS's image. With an image of the user's own it takes none."""
        pool, own = change.pool, change.pool.spec.aws
        if own.ami_id:
            return {}
        return {
            "ami_type": change.live.settings["aws.amiType"] if change.live else images.ami_type(pool),
            # Taking the control plane's output makes Pulumi upgrade the control plane first.
            "version": change.settings.get("version")
            if pool.spec.version or pool.cluster.spec.existing
            else self.context.plane.version,
        }
