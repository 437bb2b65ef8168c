"""An EKS cluster and its pools."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from nodepools.addons.gpu import gpu_plugin
from nodepools.addons.metrics import metrics_server
from nodepools.clouds.eks import (
    access,
    autoscaler,
    control_plane,
    fargate,
    identity,
    logs,
    network,
    pod_identity,
    security_groups,
    token_plugin,
)
from nodepools.clouds.eks import addons as eks_addons
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.groups import Groups
from nodepools.clouds.eks.inspection import EksInspection
from nodepools.clouds.eks.karpenter import controller
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, installs_autoscaler
from nodepools.clouds.late_size import LateSizes
from nodepools.component import NodePoolComponent
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.lookups import Lookups
from nodepools.resource_options import BuiltPool, created_resources


class EksNodePoolComponent(NodePoolComponent):
    """An EKS cluster with groups, Karpenter pools and Fargate. `opts` may carry an aws provider."""

    CLOUD = "aws"
    _found: EksInspection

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

    def _inspection(self) -> EksInspection:
        self.aws_provider = self.get_provider("aws:index:Provider") or identity.make_provider(
            self._logical("aws"), self.cluster, super()._options()
        )
        lookups = Lookups("aws", self.aws_provider)
        return EksInspection(self._declared, self._log, EksClient(self.cluster, lookups), lookups)

    def _options(self, **options: Any) -> ResourceOptions:
        return super()._options(**{"providers": {"aws": self.aws_provider}, **options})

    def _build_cluster(self) -> Output[str]:
        cluster, own, found, changes = self.cluster, self.cluster.spec.aws, self._found, self._changes
        self._context = context = EksBuildContext(
            cluster,
            changes.state,
            changes,
            found.client,
            self._secrets,
            self._options,
            found.partition,
            self._declared.is_edited,
            LateSizes(found.client, self._log),
        )
        found.addon_upgrade.register(ResourceOptions(parent=self))
        context.network = network.make(context, found.network) if network.is_made(cluster) else found.network
        if cluster.spec.existing and changes.live:
            context.plane = control_plane.found(changes.live)
        else:
            log_group = logs.make(context, bool(found.log_group))
            context.plane = control_plane.make(
                context, found.settings, found.user(found.settings), found.creator, log_group
            )
        self._cluster_resource = context.plane.resource
        self._addons = eks_addons.ManagedAddons(context)
        groups = security_groups.make_named(context)
        self._groups = Groups(
            context,
            self._addons.before_nodes(),
            {name: group.id for name, group in groups.items()},
            access.role_entries(context, found.roles_with_entry),
            found.images,
        )
        for principal in (*own.access.roles, *own.access.users):
            if principal.arn == found.creator:
                self._log.warn(
                    f"{principal.arn} made the cluster and is its admin already, so its `aws.access` "
                    "entry is skipped"
                )
            else:
                self._made += access.entry(context, principal)
        self._fargate = fargate.make(context)
        self._made += [*groups.values(), *self._fargate]
        self._made += security_groups.open_endpoint(context)
        self._made += [pod_identity.make(context, each) for each in own.pod_identities.values()]
        return context.plane.join.apply(found.kubeconfig)

    def _to_hand_out(self, kubeconfig: Output[str]) -> Output[str]:
        user = self._found.user(token_plugin.without_secrets(self._found.settings))
        return kubeconfig.apply(lambda text: token_plugin.with_user(text, user))

    def _named_outputs(self) -> dict[str, Any]:
        plane, vpc, live = self._context.plane, self._context.network, self._changes.live
        made: Any = plane.resource
        if made is None and live:
            arn, issuer, provider = live.raw["arn"], _issuer(live.raw.get("identities")), None
        else:
            arn, issuer = made.eks_cluster.arn, made.eks_cluster.identities.apply(_issuer)
            # A preview would take an output that pulumi-eks leaves out for an unknown one.
            provider = made.oidc_provider_arn if self.cluster.spec.aws.oidc_provider else None
        return {
            "endpoint": plane.join.apply(lambda join: join.endpoint),
            "oidc_issuer": issuer,
            "cluster_arn": arn,
            "vpc_id": vpc.vpc_id,
            "private_subnet_ids": vpc.ids(public=False),
            "public_subnet_ids": vpc.ids(public=True),
            "cluster_security_group_id": plane.security_group_id,
            "oidc_provider_arn": provider,
            "node_role_arns": self._groups.role_arns,
        }

    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        if not change.pool.is_karpenter:
            return self._groups.make(change, opts)
        assert self._found.karpenter
        in_cluster = ResourceOptions(provider=self.kubernetes_provider)
        return self._groups.make_node_pool(change, opts, self._karpenter, in_cluster, self._found.karpenter)

    @cached_property
    def _karpenter(self) -> controller.Controller:
        system = [self.pools[key] for key, pool in self.cluster.pools.items() if pool.is_system]
        opts = self._options(provider=self.kubernetes_provider)
        made = controller.make(self._context, [*system, *self._addons.agent], opts)
        self._made += made.resources
        return made

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        cluster, context = self.cluster, self._context
        wanted, made = cluster.spec.addons, list[pulumi.Resource]()
        linux = [self.pools[key] for key, pool in cluster.pools.items() if not pool.is_windows]
        self._addons.after_nodes([*linux, *self._fargate])
        made += self._addons.made.values()
        if wanted.block_storage:
            after = ResourceOptions(depends_on=created_resources([self._addons.made[EBS_DRIVER]]))
            made.append(eks_addons.default_storage_class(context, ResourceOptions.merge(opts, after)))
        if cluster.spec.aws.access.accounts:
            made.append(access.accounts(context, opts))
        made += metrics_server(cluster, opts)
        made += gpu_plugin(cluster, opts)
        if installs_autoscaler(cluster) or autoscaler.stays(context):
            made += autoscaler.make(context, self._addons.agent, opts)
        return made


def _issuer(identities: Any) -> str | None:
    return str(identities[0]["oidcs"][0]["issuer"]) if identities else None
