"""What a run finds out about an EKS cluster before it registers anything."""

import asyncio
import json
import os
from collections.abc import Iterator, Sequence

from nodepools.clouds.eks import (
    access,
    control_plane,
    drift,
    given_arns,
    identity,
    images,
    launch_template,
    logs,
    network,
    offerings,
    other_nodes,
    pod_identity,
    reachability,
    resource_drift,
    rights,
    token_plugin,
    updates,
)
from nodepools.clouds.eks import addons as eks_addons
from nodepools.clouds.eks.addon_upgrade import AddonUpgrade
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.details import AwsReader
from nodepools.clouds.eks.karpenter import controller, node_class
from nodepools.clouds.eks.provider_settings import ProviderSettings, is_socks
from nodepools.clouds.eks.refusals import refusals
from nodepools.clouds.eks.releases import EksReleases
from nodepools.clouds.eks.userdata import JoinInfo
from nodepools.clouds.eks.wanted_addons import installs_autoscaler
from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.work import Work
from nodepools.inspection import Inspection
from nodepools.kube.credential import Credential, TokenSource
from nodepools.problem import Problem
from nodepools.resource_options import kubeconfig
from nodepools.run.report import WorkloadProblem
from nodepools.run.upgrade_report import ClusterUpgrade
from nodepools.spec import Finding, UserError
from nodepools.spec.generation import minor

_KUBERNETES_PROVIDER = "pulumi:providers:kubernetes"


class EksInspection(Inspection):
    RELEASES = EksReleases
    client: EksClient
    _unreachable: Sequence[Finding] = ()
    _unusable: Sequence[Finding] = ()
    _taken: Sequence[Finding] = ()
    """Add-ons and Pod Identity associations in config that someone else has made."""

    def _refusals(self) -> Iterator[Finding]:
        yield from refusals(self.changes)
        if self.karpenter and self._run.is_update:
            yield from controller.refusals(self.changes, self.karpenter)
        yield from (*self._taken, *self._unusable)
        yield from (finding for finding in self._unreachable if finding.severity == "error")

    async def _read_further(self) -> None:
        changes = self.changes
        self.settings = (await self.client.sdk()).settings
        identity.check(self.cluster, self.settings)
        self.log_group = await logs.find(self.cluster, self._lookups)
        if self._run.is_update and not self._run.request.look_only:
            must_exist = self._declared.stands_alone
            self._unusable = await given_arns.unusable(changes, self._lookups, must_exist=must_exist)
        if not changes.live:
            return
        reader = AwsReader(await self.client.sdk(), changes.unread)
        live = {name: pool for name, pool in changes.live.pools.items() if not pool.is_karpenter}
        wanted = {
            each.live.name: each for each in changes.pools.values() if each.live and each.live.name in live
        }
        in_config = {name: change.pool for name, change in wanted.items()}
        found = await asyncio.gather(
            *(reader.details(pool, in_config.get(name)) for name, pool in live.items())
        )
        details = dict(zip(live, found, strict=True))
        self._unreachable, *_ = await asyncio.gather(
            reachability.check(changes, details, reader),
            asyncio.gather(
                *(drift.compare(change, changes, details[name], reader) for name, change in wanted.items())
            ),
        )
        await self._inspect_cluster(changes, reader)
        if self._state.run.refreshes:
            await updates.read_newest_templates(changes, self._lookups)
        for finding in self._unreachable:
            if finding.severity == "warning":
                self.log.warn(str(finding))

    async def _inspect_cluster(self, changes: Changes, reader: AwsReader) -> None:
        cluster, state = self.cluster, self._state
        if not (cluster.spec.existing or state.cluster(self.cluster.spec.cloud, cluster.owner)):
            return  # It is someone else's, which is refused.
        assert changes.live
        policy = (changes.live.raw.get("upgradePolicies") or [{}])[0]
        found = {
            "aws.supportType": policy.get("supportType", "EXTENDED").lower(),
            "aws.logRetentionDays": (self.log_group or {}).get("retentionInDays") or None,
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
            self.log.warn(message)

    async def _prepare(self) -> None:
        changes = self.changes
        cluster, own = self.cluster, self.cluster.spec.aws
        self._refuse_unusable_kubeconfig()
        await self._refuse_unusable_proxy()
        if not (caller := await self._lookups.find("index/getCallerIdentity:getCallerIdentity", {})):
            raise UserError("the aws provider's settings are not known yet; deploy what they come from first")
        self._caller: str = caller["arn"]
        self.partition = self._caller.split(":")[1]
        by_id = [
            change
            for change in changes.pools.values()
            if change.pool.kind != "eks" and not change.pool.spec.aws.ami_id
        ]
        self.network, self.creator, image_ids = await asyncio.gather(
            network.find(cluster, self._state, self._lookups, changes.live),
            self._find_creator(),
            asyncio.gather(*(self._find_image(change, changes) for change in by_id)),
        )
        self.roles_with_entry = (
            await access.roles_with_entry(cluster, self._state, self._lookups) if changes.live else set()
        )
        self.images = {change.pool.key: image for change, image in zip(by_id, image_ids, strict=True)}
        for pool in cluster.pools.values():
            if not pool.spec.adopt:
                self.network.for_pool(pool)
        await offerings.check(changes, self.network, self._lookups, self.log.warn)
        if own.fargate and not self.network.ids(public=False):
            raise UserError("Fargate needs private subnets; set `aws.network.privateSubnetIds`")
        for message in (*launch_template.tag_notices(changes), *launch_template.disk_notices(changes)):
            self.log.warn(message)
        self.addon_upgrade = self.client.addon_upgrade = AddonUpgrade(changes, self.client.sdk)
        self._addon_moves = await self.addon_upgrade.plan(self.log.warn)
        if self._addon_moves:
            self.report.upgrade = ClusterUpgrade(addons=self._addon_moves)

    async def _cloud_blockers(self) -> list[WorkloadProblem]:
        addons = await eks_addons.blockers(self.changes, self._live_credential)
        return addons + await other_nodes.blockers(self.changes, self._live_credential)

    async def _lacking_rights(self, work: Work) -> list[Problem]:
        """A first run calls AWS itself only to take over a log group."""
        changes, sdk = self.changes, await self.client.sdk()
        calls_aws = changes.live or self.log_group
        if calls_aws and (problems := await rights.check_sign_in(sdk, self.cluster.key, self._caller)):
            return problems
        renewed = [pool.name for pool in self.report.replacement.pools] if self.report.replacement else []
        needed = await rights.on_live_pools(sdk, changes, renewed)
        needed += rights.to_build(work, self._caller, names_are_known=self._declared.stands_alone)
        moving = (eks_addons.find(self.cluster, self._lookups, name) for name in self._addon_moves)
        for addon in filter(None, await asyncio.gather(*moving)):
            needed += [("eks:UpdateAddon", addon["arn"]), ("eks:DescribeUpdate", addon["arn"])]
        return await rights.lacking(sdk, self._lookups, changes, self._caller, needed)

    def _token_source(self, kubeconfig: str) -> TokenSource:
        return self.client.kubernetes_token

    async def _kubeconfig(self) -> str:
        assert self.changes.live
        return self.kubeconfig(control_plane.join_info(self.changes.live))

    async def _first_credential(self, live: LiveCluster) -> Credential:
        join = control_plane.join_info(live)
        return self.credential(kubeconfig(join.name, join.endpoint, join.certificate_authority, {}))

    def kubeconfig(self, join: JoinInfo) -> str:
        return kubeconfig(join.name, join.endpoint, join.certificate_authority, self.user(self.settings))

    def user(self, settings: ProviderSettings) -> token_plugin.User:
        """A deployed kubeconfig keeps its form until an edit, so that upgrading nodepools plans nothing."""
        cluster, state = self.cluster, self._state
        recorded = state.get(names.CREDENTIALS, names.logical("credentials", cluster.owner)) or {}
        if '"AWS_PROFILE"' in recorded.get("kubeconfig", "") and not self._is_edited:
            return token_plugin.plain(cluster, settings, profile_in_env=True)
        plain = token_plugin.plain(cluster, settings)
        provider = state.get(_KUBERNETES_PROVIDER, names.logical("kubernetes", cluster.owner)) or {}
        deployed = [
            entry["user"] for entry in json.loads(provider.get("kubeconfig") or "{}").get("users", ())
        ]
        return plain if deployed == [plain] and not self._is_edited else token_plugin.exact(cluster, settings)

    @property
    def _is_edited(self) -> bool:
        """A run that was refused has recorded its config all the same, and has left the work."""
        addons_before, addons = self.work.before_and_after("addons")
        return self._declared.is_edited or bool(self.work) or addons_before != addons

    def _refuse_unusable_kubeconfig(self) -> None:
        """Kubernetes resources are made through the kubeconfig. So is the command's last look at the pods."""
        cluster, run, addons = self.cluster, self._run, self.cluster.spec.addons
        if run.request.look_only or not (run.is_update and self._is_edited):
            return
        access = cluster.spec.aws.access
        has_resources = (
            addons.metrics_server
            or addons.block_storage
            or cluster.gpu_plugin_pools
            or installs_autoscaler(cluster)
            or self.karpenter
            or access.accounts
            or access.config_map
        )
        is_needed = has_resources or (run.request.report_dir and self.work.moves_pods)
        if is_needed and (obstacle := token_plugin.obstacle(self.settings)):
            raise UserError(
                f"this run needs a kubeconfig, and none can sign in as the aws provider does: {obstacle}"
            )

    async def _refuse_unusable_proxy(self) -> None:
        """On every run pulumi-eks asks this proxy for the issuer's certificate, whatever NO_PROXY says."""
        variables = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
        proxy = next(filter(None, map(os.environ.get, variables)), "")
        if is_socks(proxy) and self.cluster.spec.aws.oidc_provider and not self.cluster.spec.existing:
            raise UserError("pulumi-eks cannot make `aws.oidcProvider` through SOCKS; use an HTTP proxy")
        if self.work and not self._run.request.look_only:
            (await self.client.sdk()).check_proxy()

    async def _find_creator(self) -> str:
        """The ARN of whoever made the cluster. They are its admin already, so a second entry would fail."""
        if live := self.changes.live:
            return live.tags.get(control_plane.CREATOR_TAG, "")
        return await rights.issuer(self._lookups, self._caller)

    async def _find_image(self, change: PoolChange, changes: Changes) -> str:
        """An image that we name by id. AWS's parameter moves, so a deployed pool keeps the one it has."""
        live = self.karpenter.classes.get(change.pool.cloud_name) if self.karpenter else None
        if image := node_class.image_of(self._state.get(node_class.TYPE, change.name) or live):
            return image
        if made := self._state.get(launch_template.TEMPLATE_TYPE, change.name):
            return str(made["imageId"])
        version = minor(change.settings.get("version") or (changes.live.version if changes.live else ""))
        pool = change.pool
        path = images.image_parameter(
            images.ami_type(pool), ".".join(map(str, version)), pool.spec.aws.release_version
        )
        if not (found := await self.client.parameter(path)):
            raise UserError(
                f"pool {pool.key}: AWS publishes no image at {path}; check its `version` and "
                "`aws.releaseVersion`"
            )
        return found
