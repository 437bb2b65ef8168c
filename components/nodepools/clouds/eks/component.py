"""An EKS cluster and its pools."""

from collections.abc import Sequence
from functools import partial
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
    node_roles,
    pod_identity,
    security_groups,
    storage,
)
from nodepools.clouds.eks import addons as eks_addons
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.groups import Groups
from nodepools.clouds.eks.inspection import EksInspection
from nodepools.clouds.eks.outputs import EksOutputs, named_outputs
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, installs_autoscaler
from nodepools.clouds.late_size import LateSizes
from nodepools.component import NodePoolComponent
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.lookups import Lookups
from nodepools.resource_options import BuiltPool, created_resources


class EksNodePoolComponent(NodePoolComponent, EksOutputs):
    """An EKS cluster with managed and self-managed groups, and Fargate. `opts` may carry an aws provider."""

    CLOUD = "aws"
    _found: EksInspection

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
            self._options,
            found.partition,
            self._declared.is_edited,
            LateSizes(found.client, self._log),
            partial(found.client.sdk, attempts=1),
        )
        found.addon_upgrade.register(ResourceOptions(parent=self))
        self._network = network.make(context, found.network) if network.is_made(cluster) else found.network
        if cluster.spec.existing and changes.live:
            plane = control_plane.found(changes.live)
        else:
            log_group = logs.make(context, bool(found.log_group), found.client.sdk)
            plane = control_plane.make(
                context, self._network, changes, found.settings, found.creator, self._secrets, log_group
            )
        self._plane, self._cluster_resource = plane, plane.resource
        self._addons = eks_addons.ManagedAddons(context, plane, self._secrets)
        plane.before_nodes += self._addons.before_nodes()
        groups = security_groups.make_named(context, self._network.vpc_id)
        self._groups = Groups(
            context,
            plane,
            self._network,
            {name: group.id for name, group in groups.items()},
            node_roles.make_entries(context, plane, found.roles_with_entry),
            found.images,
            self._secrets,
        )
        for principal in (*own.access.roles, *own.access.users):
            if principal.arn == found.creator:
                self._log.warn(
                    f"{principal.arn} made the cluster and is its admin already, so its `aws.access` "
                    "entry is skipped"
                )
            else:
                self._made += access.entry(context, plane, principal, changes.last_run.get("spec"))
        self._fargate = fargate.make(context, plane, self._network)
        self._made += [*groups.values(), *self._fargate]
        self._made += security_groups.open_endpoint(context, plane.security_group_id)
        self._made += [pod_identity.make(context, plane, each) for each in own.pod_identities.values()]
        return plane.join.apply(found.kubeconfig)

    def _named_outputs(self) -> dict[str, Any]:
        return named_outputs(self._changes, self._plane, self._network, self._groups.role_arns)

    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        return self._groups.make(change, opts)

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        cluster, context, plane = self.cluster, self._context, self._plane
        wanted, made = cluster.spec.addons, list[pulumi.Resource]()
        linux = [self.pools[key] for key, pool in cluster.pools.items() if not pool.is_windows]
        self._addons.after_nodes([*linux, *self._fargate])
        made += self._addons.made.values()
        if wanted.block_storage:
            after = ResourceOptions(depends_on=created_resources([self._addons.made[EBS_DRIVER]]))
            made.append(storage.default_class(context, ResourceOptions.merge(opts, after)))
        if cluster.spec.aws.access.accounts:
            made.append(access.accounts(context, opts))
        made += metrics_server(cluster, opts)
        made += gpu_plugin(cluster, opts)
        if installs_autoscaler(cluster):
            made += autoscaler.make(context, plane, self._changes.live, self._addons.agent, opts)
        return made
