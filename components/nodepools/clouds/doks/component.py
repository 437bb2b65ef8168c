"""A DOKS cluster and its pools."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pulumi
import pulumi_digitalocean as digitalocean
from pulumi import Output, ResourceOptions

from nodepools import addons
from nodepools.clouds.doks import autoscaler, firewall, maintenance, sign_in, upgrades
from nodepools.clouds.doks.client import INLINE_TAG, DoksClient, tag_list
from nodepools.clouds.doks.settings import BOOTSTRAP_NAME, BOOTSTRAP_SIZE
from nodepools.clouds.late_size import LateSizes, is_deploying
from nodepools.component import NodePoolComponent
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.refusals import refuse
from nodepools.handover.log import Log
from nodepools.kube.deadline import Deadline
from nodepools.resource_options import BuiltPool, kubeconfig, pool_options
from nodepools.run import engine
from nodepools.spec import Finding, UserError
from nodepools.spec.fields import api_inputs
from nodepools.spec.generation import minor

_IN_PLACE = ["nodeCount", "autoScale", "minNodes", "maxNodes", "labels", "taints", "tags"]
_ALL_INPUTS = engine.input_names(digitalocean.KubernetesNodePoolArgs)


def _with_user(kubeconfig: str, user: sign_in.User) -> str:
    config = json.loads(kubeconfig)
    config["users"][0]["user"] = user
    return json.dumps(config, indent=2)


class DoksNodePoolComponent(NodePoolComponent):
    """A DOKS cluster with any number of pools. `opts` may carry a digitalocean provider."""

    CLOUD = "digitalocean"
    _cloud: DoksClient

    cluster_id: Output[str]
    vpc_id: Output[str | None]
    """None if the token may not read VPCs."""

    def _connect(self) -> DoksClient:
        self._lookups = Lookups("digitalocean", self.get_provider("digitalocean:index:Provider"))
        self._recorded = self._state.cluster(self.CLOUD, self.cluster.owner) or {}
        return DoksClient(self.cluster, self._lookups, self._state)

    async def _inspect(self, changes: Changes) -> None:
        if (live := changes.live) is None:
            return
        if not live.raw.get("tags"):  # DigitalOcean gives every cluster tags of its own.
            changes.unread.add("tags, which record each pool's owner", "give the token the scope tag:read")
        if firewall.RANGES not in changes.settings.wanted:
            changes.resource_drift = changes.settings.changed_by_hand(live, firewall.live_settings)
        if changes.resource_drift:
            self._warn(
                "a firewall that config never had stays even with --refresh, as that would open the API "
                f"server; list its ranges in `{firewall.RANGES}`"
            )

    def _refusals(self, changes: Changes) -> Iterator[Finding]:
        cluster, live = self.cluster, changes.live
        if live and live.raw.get("ha") and not (cluster.spec.digitalocean.ha or cluster.spec.existing):
            yield refuse(
                cluster,
                "digitalocean.ha",
                "DigitalOcean cannot turn high availability off again; set it to true",
            )
        if (
            live
            and live.raw.get("surge_upgrade")
            and not (cluster.spec.digitalocean.surge_upgrade or cluster.spec.existing)
        ):
            yield refuse(
                cluster,
                "digitalocean.surgeUpgrade",
                "the provider cannot turn this off; do so with doctl or in the control panel first",
            )
        if live and cluster.spec.digitalocean.vpc_id and not live.raw.get("vpc_uuid"):
            yield refuse(
                cluster,
                "digitalocean.vpcId",
                "this token cannot read the cluster's VPC, so the provider would see a changed VPC and "
                "replace the cluster; give the token the scope vpc:read",
            )
        for key, change in changes.pools.items():
            if change.live and INLINE_TAG in (change.live.raw.get("tags") or ()):
                yield refuse(
                    cluster,
                    "adopt",
                    f"the provider takes no pool tagged {INLINE_TAG}; remove that tag once nothing else "
                    "manages the cluster",
                    key,
                )

    async def _prepare(self, changes: Changes) -> None:
        await self._choose_stored_user()
        await self._choose_version(changes)

    async def _choose_stored_user(self) -> None:
        """How the Kubernetes provider, whose inputs are kept in state, comes by the token."""
        token, process = self._cloud.token, engine.find_process()
        from_config = sign_in.at_run_time(engine.stack_name())
        if self._cloud.token_in_environment:
            self._stored_user = sign_in.at_run_time()
        elif process is not None and await asyncio.to_thread(
            sign_in.finds, token, from_config, process.environment
        ):
            self._stored_user = from_config
        else:
            # Only the DigitalOcean provider has it, and Pulumi keeps that provider's inputs in state anyway.
            self._stored_user = {"token": token}
            return
        provider = self._state.get("pulumi:providers:kubernetes", self._logical("kubernetes")) or {}
        users = json.loads(provider.get("kubeconfig") or "{}").get("users") or ()
        if engine.is_update() and any("token" in entry["user"] for entry in users):
            self._warn(
                "the stored kubeconfig holds a DigitalOcean token, which `up` takes out with nothing "
                "replaced. Earlier copies of the state still have it, so rotate the token after that"
            )

    async def _choose_version(self, changes: Changes) -> None:
        """Choose the version's slug, never one below the live version: that would replace the cluster."""
        wanted, live = self.cluster.spec.version, changes.live
        if self.cluster.spec.existing or wanted is None:
            self._certificate_authority = await self._cloud.certificate_authority()
            return
        if live and upgrades.order(wanted) <= upgrades.order(live.version):
            self._slug = live.version
            if minor(wanted) < minor(live.version):
                self._warn(
                    f"DigitalOcean has upgraded this cluster to {live.version}; raise `version` to match"
                )
        elif live:
            if upgrades.in_progress(live):
                raise UserError(
                    f"DigitalOcean is upgrading this cluster, which has {live.version}; run again when "
                    "that has ended"
                )
            self._slug = upgrades.choose(wanted, live.version, await self._cloud.available_upgrades())
        elif "-do." in wanted:
            self._slug = wanted
        else:
            prefix = f"{wanted}." if wanted.count(".") == 1 else f"{wanted}-"
            found = await self._lookups.find(
                "index/getKubernetesVersions:getKubernetesVersions", {"versionPrefix": prefix}
            )
            self._slug = (found or {}).get("latestVersion", "")
            if not self._slug:
                raise UserError(
                    f"DigitalOcean does not offer version {wanted}; see `doctl kubernetes options versions`"
                )

    def _kubeconfig(self, endpoint: str, certificate_authority: str) -> str:
        """For this run alone. The API token opens the cluster too."""
        user = sign_in.at_run_time() if self._cloud.token_in_environment else {"token": self._cloud.token}
        return kubeconfig(self.cluster.name, endpoint, certificate_authority, user)

    async def _live_kubeconfig(self, changes: Changes) -> str:
        assert changes.live
        return self._kubeconfig(changes.live.raw["endpoint"], await self._cloud.certificate_authority())

    def _build_cluster(self, changes: Changes) -> Output[str]:
        live, slug = changes.live, None
        if self.cluster.spec.existing and live:
            cluster_id = Output.from_input(live.id)
            config = Output.from_input(self._kubeconfig(live.raw["endpoint"], self._certificate_authority))
        else:
            made = self._cluster_resource = self.kubernetes_cluster = self._make_cluster(changes)
            cluster_id, slug = made.id, self._slug
            config = Output.all(made.endpoint, made.kube_configs).apply(
                lambda found: self._kubeconfig(found[0], found[1][0]["cluster_ca_certificate"])
            )
        self._cluster_id: Output[str] = cluster_id
        upgrading = live and (upgrades.in_progress(live) or slug not in (None, live.version))
        if not upgrading or pulumi.runtime.is_dry_run():
            return config
        # The provider returns as soon as it has asked for an upgrade. Pools and drains need the cluster's
        # id or kubeconfig, so holding these back keeps them from running while DigitalOcean rolls nodes.
        upgraded: Output[LiveCluster] = cluster_id.apply(lambda _: self._wait_for_upgrade(slug))
        self._cluster_id = upgraded.apply(lambda _: cluster_id)
        return upgraded.apply(lambda _: config)

    async def _wait_for_upgrade(self, slug: str | None) -> LiveCluster:
        minutes = upgrades.MINUTES_A_NODE + self.cluster.spec.drain.timeout_minutes
        deadline = Deadline(minutes, Log(self._changes, self, self._secrets).status)
        try:
            return await upgrades.wait(self._cloud, slug, deadline)
        except UserError as error:
            raise pulumi.RunError(self._secrets.redact(f"cluster {self.cluster.key}: {error}")) from None

    def _to_hand_out(self, kubeconfig: Output[str]) -> Output[str]:
        return Output.all(kubeconfig, self._cluster_id).apply(
            lambda found: _with_user(found[0], sign_in.with_doctl(found[1]))
        )

    def _to_store(self, kubeconfig: Output[str]) -> Output[str]:
        return kubeconfig.apply(lambda text: _with_user(text, self._stored_user))

    def _make_cluster(self, changes: Changes) -> digitalocean.KubernetesCluster:
        cluster, live = self.cluster, changes.live
        own = cluster.spec.digitalocean
        vendors = {pool.gpu_vendor for pool in cluster.gpu_plugin_pools}
        # If DigitalOcean has upgraded the cluster itself, sending the live version would repeat the upgrade.
        upgraded_for_us = live and self._slug == live.version != self._recorded.get("version")
        return digitalocean.KubernetesCluster(
            self._logical("cluster"),
            name=cluster.name,
            region=cluster.spec.region,
            version=self._slug,
            auto_upgrade=own.patch_upgrades,
            cluster_autoscaler_configurations=autoscaler.configurations(cluster.spec.autoscaler),
            control_plane_firewall=firewall.to_send(
                own.authorized_ip_ranges,
                self._recorded.get("controlPlaneFirewall"),
                # Not `was_set`: a run that failed before it set the firewall must not open one made by hand.
                was_set=firewall.RANGES in changes.settings.wanted,
            ),
            surge_upgrade=own.surge_upgrade,
            ha=own.ha,
            vpc_uuid=own.vpc_id,
            cluster_subnet=own.cluster_subnet,
            service_subnet=own.service_subnet,
            maintenance_policy=maintenance.to_send(
                own.maintenance, was_set=changes.was_set(maintenance.WINDOW)
            ),
            nvidia_gpu_device_plugin={"enabled": "nvidia" in vendors},
            amd_gpu_device_plugin={"enabled": "amd" in vendors},
            # The provider always fetches a token of the account's, and keeps it in state. We never use it.
            kubeconfig_expire_seconds=1,
            tags=tag_list(cluster.tags),
            node_pool={"name": BOOTSTRAP_NAME, "size": BOOTSTRAP_SIZE, "node_count": 1},
            opts=self._options(
                protect=cluster.spec.protect,
                delete_before_replace=False,
                ignore_changes=["nodePool", *(["version"] if upgraded_for_us else [])],
            ),
        )

    def _named_outputs(self) -> dict[str, Any]:
        live = self._changes.live
        if self.cluster.spec.existing and live:
            endpoint, vpc = live.raw["endpoint"], live.raw.get("vpc_uuid") or None
        else:
            endpoint = self.kubernetes_cluster.endpoint
            vpc = self.kubernetes_cluster.vpc_uuid.apply(lambda found: found or None)
        # The provider reports no issuer of service account tokens.
        return {"endpoint": endpoint, "oidc_issuer": None, "cluster_id": self._cluster_id, "vpc_id": vpc}

    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        pool, scales = change.pool, change.pool.spec.autoscale is not None
        # Every update sends a count, so that must be the live one. A new count alone is no reason to update.
        ignore = ["nodeCount"] if scales and not change.is_sent else []
        cluster_id = self._cluster_id
        if change.live and change.live.labels and change.is_sent and not pool.labels:
            cluster_id = Output.all(cluster_id, opts.depends_on).apply(
                partial(self._clear_labels, change.live)
            )
        opts = ResourceOptions.merge(opts, ResourceOptions(deleted_with=self._cluster_resource))
        sizes = LateSizes(self._cloud, self._secrets)
        nodes = change.nodes if ignore else sizes.to_send(change, {"cluster_id": self._cluster_id}, opts)
        made = digitalocean.KubernetesNodePool(
            change.name,
            cluster_id=cluster_id,
            name=pool.cloud_name,
            size=pool.sizes[0],
            node_count=nodes,
            auto_scale=scales,
            min_nodes=pool.min if scales else None,
            max_nodes=pool.max if scales else None,
            labels=pool.labels,
            taints=[
                {"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in pool.taints
            ],
            tags=[tag for tag in tag_list(change.tags) if not tag.startswith("terraform:")],
            **api_inputs(pool.spec.digitalocean),
            opts=pool_options(change, opts, _ALL_INPUTS, _IN_PLACE, ignore),
        )
        return BuiltPool(made, made.name)

    async def _clear_labels(self, pool: LivePool, awaited: list[Any]) -> str:
        """The provider leaves an empty map out of its update, so an adopted pool would keep its last label.

        `awaited` starts with the cluster's id, which this returns.
        """
        if is_deploying() and not engine.is_targeted():
            deadline = Deadline(self.cluster.spec.drain.timeout_minutes, self._say)
            try:
                await deadline.retry(partial(self._cloud.clear_labels, pool))
            except UserError as error:
                raise pulumi.RunError(self._secrets.redact(f"cluster {self.cluster.key}: {error}")) from None
        return str(awaited[0])

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        return (
            addons.metrics_server(self.cluster.owner, opts) if self.cluster.spec.addons.metrics_server else ()
        )
