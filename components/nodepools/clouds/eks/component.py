"""An EKS cluster and its pools."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from nodepools import addons
from nodepools.clouds.eks import (
    access,
    autoscaler,
    control_plane,
    drift,
    fargate,
    identity,
    images,
    instance_tags,
    launch_template,
    logs,
    network,
    node_roles,
    pod_identity,
    reachability,
    resource_drift,
    security_groups,
    storage,
    updates,
    volume_drivers,
)
from nodepools.clouds.eks import addons as eks_addons
from nodepools.clouds.eks.addon_upgrade import AddonUpgrade
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.details import Reader
from nodepools.clouds.eks.groups import Groups
from nodepools.clouds.eks.outputs import EksOutputs, named_outputs
from nodepools.clouds.eks.refusals import refusals
from nodepools.clouds.eks.userdata import JoinInfo
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, installs_autoscaler
from nodepools.clouds.late_size import LateSizes
from nodepools.component import NodePoolComponent
from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.lookups import Lookups
from nodepools.resource_options import BuiltPool, created_resources, kubeconfig
from nodepools.run.report import Preflight
from nodepools.run.upgrade_report import Upgrade
from nodepools.spec import Finding, UserError
from nodepools.spec.generation import minor
from nodepools.upgrades.releases import Releases


class EksNodePoolComponent(NodePoolComponent, EksOutputs):
    """An EKS cluster with managed and self-managed groups, and Fargate. `opts` may carry an aws provider."""

    CLOUD = "aws"

    def _connect(self) -> EksClient:
        self.aws_provider = self.get_provider("aws:index:Provider") or identity.make_provider(
            self._logical("aws"), self.cluster, super()._options()
        )
        self._lookups = Lookups("aws", self.aws_provider)
        self._client = EksClient(self.cluster, self._lookups)
        self._unreachable: list[Finding] = []
        self._taken: list[Finding] = []
        return self._client

    def _options(self, **options: Any) -> ResourceOptions:
        return super()._options(**{"providers": {"aws": self.aws_provider}, **options})

    def _refusals(self, changes: Changes) -> Iterator[Finding]:
        yield from refusals(changes)
        yield from self._taken
        yield from (finding for finding in self._unreachable if finding.severity == "error")

    async def _inspect(self, changes: Changes) -> None:
        if self._lookups.skipped:
            changes.note_unanswered()
        self._log_group = await logs.find(self.cluster, self._lookups)
        if not changes.live:
            return
        reader, live = Reader(await self._client.sdk(), changes.unread), changes.live.pools
        wanted = {change.live.name: change for change in changes.pools.values() if change.live}
        found = await asyncio.gather(
            *(reader.details(pool, in_config=name in wanted) for name, pool in live.items())
        )
        details = dict(zip(live, found, strict=True))
        self._unreachable, *_ = await asyncio.gather(
            reachability.check(changes, details, reader),
            asyncio.gather(
                *(drift.compare(change, changes, details[name], reader) for name, change in wanted.items())
            ),
        )
        await self._inspect_cluster(changes, reader)
        if self._state.refreshing:
            await updates.read_newest_templates(changes, self._lookups)
        for finding in self._unreachable:
            if finding.severity == "warning":
                self._warn(str(finding))

    async def _inspect_cluster(self, changes: Changes, reader: Reader) -> None:
        cluster, state = self.cluster, self._state
        if not (cluster.spec.existing or state.cluster(self.CLOUD, cluster.owner)):
            return  # It is someone else's, which is refused.
        assert changes.live
        policy = (changes.live.raw.get("upgradePolicies") or [{}])[0]
        found = {
            "aws.supportType": policy.get("supportType", "EXTENDED").lower(),
            "aws.logRetentionDays": (self._log_group or {}).get("retentionInDays") or None,
        }
        changes.live.settings.update(found)
        changes.resource_drift, installed, associated = await asyncio.gather(
            resource_drift.compare(changes, self._lookups, reader),
            eks_addons.already_installed(cluster, state, self._lookups),
            pod_identity.already_associated(cluster, state, reader),
        )
        changes.resource_drift += changes.settings.changed_by_hand(changes.live, control_plane.live_settings)
        self._taken = [*installed, *associated]
        for message in eks_addons.warnings(cluster, state):
            self._warn(message)

    async def _prepare(self, changes: Changes) -> None:
        cluster, own, find = self.cluster, self.cluster.spec.aws, self._lookups.find
        self._settings, caller = await asyncio.gather(
            self._lookups.settings(*identity.KEYS), find("index/getCallerIdentity:getCallerIdentity", {})
        )
        have = {
            "region": self._settings.get("region", cluster.spec.region),
            "aws.assumeRoleArn": identity.role_arn(self._settings),
            "aws.profile": self._settings.get("profile"),
        }
        for (path, actual), wanted in zip(
            have.items(), (cluster.spec.region, own.assume_role_arn, own.profile), strict=True
        ):
            if wanted and wanted != actual:
                raise UserError(
                    f"`{path}` is {wanted}, but the aws provider in `opts` has {actual or 'none'}; make "
                    "them agree"
                )
        if identity.beyond_kubeconfig(self._settings):
            self._warn(
                "the aws provider has keys, a web identity, an external id or a chain of roles, which a "
                "kubeconfig cannot carry; put them in an AWS profile, or add-ons and drains will sign in as "
                "someone else"
            )
        self._context = EksBuildContext(
            cluster,
            self._state,
            self._options,
            caller["arn"].split(":")[1],
            self._edited,
            LateSizes(self._client, self._secrets),
            partial(self._client.sdk, attempts=1),
        )
        self_managed = [
            change
            for change in changes.pools.values()
            if change.pool.kind == "eks_self" and not change.pool.spec.aws.ami_id
        ]
        self._network, self._creator, image_ids = await asyncio.gather(
            network.find(self._context, self._lookups, changes.live),
            self._find_creator(changes, caller["arn"]),
            asyncio.gather(*(self._find_image(change, changes) for change in self_managed)),
        )
        self._roles_with_entry = (
            await node_roles.with_entry(cluster, self._lookups) if changes.live else set()
        )
        self._images = {change.pool.key: image for change, image in zip(self_managed, image_ids, strict=True)}
        for pool in cluster.pools.values():
            if not pool.spec.adopt:
                self._network.for_pool(pool)
        if own.fargate and not self._network.ids(public=False):
            raise UserError("Fargate needs private subnets; set `aws.network.privateSubnetIds`")
        for message in (*instance_tags.notices(changes), *launch_template.notices(changes)):
            self._warn(message)
        self._addon_upgrade = self._client.addon_upgrade = AddonUpgrade(changes, self._client.sdk)
        if moves := await self._addon_upgrade.plan(self._warn):
            self._report.upgrade = Upgrade(addons=moves)

    async def _check_edit(self, changes: Changes, releases: Releases) -> Preflight | None:
        found = await super()._check_edit(changes, releases)
        if in_use := await volume_drivers.blockers(changes, lambda: self._live_kubeconfig(changes)):
            found = found or Preflight()
            found.blockers += in_use
        return found

    async def _live_kubeconfig(self, changes: Changes) -> str:
        assert changes.live
        self._settings = await self._lookups.settings(*identity.KEYS)  # `outdated` asks before `_prepare`.
        return self._kubeconfig(control_plane.join_info(changes.live))

    def _kubeconfig(self, join: JoinInfo) -> str:
        deployed = (self._state.get(names.CREDENTIALS, self._logical("credentials")) or {}).get(
            "kubeconfig", ""
        )
        # Keep a deployed kubeconfig's form until config is edited, so that upgrading nodepools plans nothing.
        in_env = "AWS_PROFILE" in deployed and not self._edited
        user = identity.kubeconfig_user(self.cluster, self._settings, profile_in_env=in_env)
        return kubeconfig(join.name, join.endpoint, join.certificate_authority, user)

    async def _find_creator(self, changes: Changes, caller: str) -> str:
        """Whoever made the cluster is its admin already, and a second entry for them would fail."""
        if changes.live:
            return changes.live.tags.get(control_plane.CREATOR_TAG, "")
        return str(
            (await self._lookups.find("iam/getSessionContext:getSessionContext", {"arn": caller}))[
                "issuerArn"
            ]
        )

    async def _find_image(self, change: PoolChange, changes: Changes) -> str:
        """AWS's parameter moves with each release, so a deployed pool keeps the image that it has."""
        if made := self._state.get(launch_template.TEMPLATE_TYPE, change.name):
            return str(made["imageId"])
        version = minor(change.settings.get("version") or (changes.live.version if changes.live else ""))
        pool = change.pool
        path = images.image_parameter(
            images.ami_type(pool), ".".join(map(str, version)), pool.spec.aws.release_version
        )
        if not (found := await self._client.parameter(path)):
            raise UserError(
                f"pool {pool.key}: AWS publishes no image at {path}; check its `version` and "
                "`aws.releaseVersion`"
            )
        return found

    def _build_cluster(self, changes: Changes) -> Output[str]:
        cluster, context, own = self.cluster, self._context, self.cluster.spec.aws
        self._addon_upgrade.register(ResourceOptions(parent=self))
        if network.is_made(cluster):
            self._network = network.make(context, self._network)
        if cluster.spec.existing and changes.live:
            plane = control_plane.found(changes.live)
        else:
            log_group = logs.make(context, bool(self._log_group), self._client.sdk)
            plane = control_plane.make(
                context, self._network, changes, self._settings, self._creator, self._secrets, log_group
            )
        self._plane, self._cluster_resource = plane, plane.resource
        self._addons = eks_addons.Addons(context, plane, self._secrets)
        plane.before_nodes += self._addons.before_nodes()
        groups = security_groups.make_named(context, self._network.vpc_id)
        self._groups = Groups(
            context,
            plane,
            self._network,
            {name: group.id for name, group in groups.items()},
            node_roles.make_entries(context, plane, self._roles_with_entry),
            self._images,
            self._secrets,
        )
        for principal in (*own.access.roles, *own.access.users):
            if principal.arn == self._creator:
                self._warn(
                    f"{principal.arn} made the cluster and is its admin already, so its `aws.access` "
                    "entry is skipped"
                )
            else:
                self._made += access.entry(context, plane, principal, changes.last_run.get("spec"))
        self._fargate = fargate.make(context, plane, self._network)
        self._made += [*groups.values(), *self._fargate]
        self._made += security_groups.open_endpoint(context, plane.security_group_id)
        self._made += [pod_identity.make(context, plane, each) for each in own.pod_identities.values()]
        return plane.join.apply(self._kubeconfig)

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
        if wanted.metrics_server:
            made += addons.metrics_server(cluster.owner, opts)
        if gpus := [pool for pool in cluster.gpu_plugin_pools if pool.gpu_vendor == "nvidia"]:
            made += addons.gpu_plugin(cluster.owner, gpus, opts)
        if installs_autoscaler(cluster):
            made += autoscaler.make(context, plane, self._changes.live, self._addons.agent, opts)
        return made
