"""A DOKS cluster and its pools."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pulumi
import pulumi_digitalocean as digitalocean
from pulumi import Output, ResourceOptions

from nodepools.addons.metrics import metrics_server
from nodepools.clouds.doks import profiles, sign_in, upgrades
from nodepools.clouds.doks.client import DoksClient, tag_list
from nodepools.clouds.doks.inspection import DoksInspection
from nodepools.clouds.doks.settings import BOOTSTRAP_NAME, BOOTSTRAP_SIZE
from nodepools.clouds.late_size import LateSizes
from nodepools.component import NodePoolComponent
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.lookups import Lookups
from nodepools.kube.deadline import Deadline
from nodepools.resource_options import BuiltPool, pool_options
from nodepools.run import engine
from nodepools.spec import UserError
from nodepools.spec.fields import api_inputs

_OF_SIZE = ["nodeCount", "minNodes", "maxNodes"]
_IN_PLACE = [*_OF_SIZE, "autoScale", "labels", "taints", "tags"]
_ALL_INPUTS = engine.input_names(digitalocean.KubernetesNodePoolArgs)


def _with_user(kubeconfig: str, user: sign_in.User) -> str:
    config = json.loads(kubeconfig)
    config["users"][0]["user"] = user
    return json.dumps(config, indent=2)


def _dropped_by_provider(change: PoolChange, live: LivePool) -> dict[str, Any]:
    """The edits that the provider leaves out of its update, since their values are empty."""
    edits: dict[str, Any] = {}
    if change.is_sent and live.labels and not change.pool.labels:  # An adopted pool's last label
        edits["labels"] = {}
    if change.is_sent and live.settings["max"] and not change.pool.max:  # Any drain has ended by then.
        edits |= {"count": 0, "auto_scale": False, "min_nodes": 0, "max_nodes": 0}
    return edits


class DoksNodePoolComponent(NodePoolComponent):
    """A DOKS cluster with any number of pools. `opts` may carry a digitalocean provider."""

    CLOUD = "digitalocean"
    _found: DoksInspection

    cluster_id: Output[str]
    vpc_id: Output[str | None]
    """None if the token may not read VPCs."""

    def _inspection(self) -> DoksInspection:
        lookups = Lookups("digitalocean", self.get_provider("digitalocean:index:Provider"))
        client = DoksClient(self.cluster, lookups, self._declared.state)
        return DoksInspection(self._declared, self._log, client, lookups)

    def _build_cluster(self) -> Output[str]:
        found, live, slug = self._found, self._changes.live, None
        if self.cluster.spec.existing and live:
            cluster_id = Output.from_input(live.id)
            config = Output.from_input(found.kubeconfig(live.raw["endpoint"], found.certificate_authority))
        else:
            made = self._cluster_resource = self.kubernetes_cluster = self._make_cluster(self._changes)
            cluster_id, slug = made.id, found.slug
            config = Output.all(made.endpoint, made.kube_configs).apply(
                lambda known: found.kubeconfig(known[0], known[1][0]["cluster_ca_certificate"])
            )
        self._cluster_id: Output[str] = cluster_id
        upgrading = live and (upgrades.in_progress(live) or slug not in (None, live.version))
        if not upgrading or self._changes.run.is_preview:
            return config
        # The provider returns as soon as it has asked for an upgrade. Pools and drains need the cluster's
        # id or kubeconfig, so holding these back keeps them from running while DigitalOcean rolls nodes.
        upgraded: Output[LiveCluster] = cluster_id.apply(lambda _: self._wait_for_upgrade(slug))
        self._cluster_id = upgraded.apply(lambda _: cluster_id)
        return upgraded.apply(lambda _: config)

    async def _wait_for_upgrade(self, slug: str | None) -> LiveCluster:
        minutes = upgrades.MINUTES_A_NODE + self.cluster.spec.drain.timeout_minutes
        deadline = Deadline(minutes, self._log.status)
        try:
            return await upgrades.wait(self._found.client, slug, deadline)
        except UserError as error:
            raise self._log.failure(error) from None

    def _to_hand_out(self, kubeconfig: Output[str]) -> Output[str]:
        return Output.all(kubeconfig, self._cluster_id).apply(
            lambda found: _with_user(found[0], sign_in.with_doctl(found[1]))
        )

    def _to_store(self, kubeconfig: Output[str]) -> Output[str]:
        return kubeconfig.apply(lambda text: _with_user(text, self._found.stored_user))

    def _make_cluster(self, changes: Changes) -> digitalocean.KubernetesCluster:
        cluster, live = self.cluster, changes.live
        own, recorded = cluster.spec.digitalocean, changes.state.cluster(self.CLOUD, cluster.owner) or {}
        vendors = {pool.gpu_vendor for pool in cluster.gpu_plugin_pools}
        # If DigitalOcean has upgraded the cluster itself, sending the live version would repeat the upgrade.
        upgraded_for_us = (
            live and self._found.slug == live.version and live.version != recorded.get("version")
        )
        return digitalocean.KubernetesCluster(
            self._logical("cluster"),
            name=cluster.name,
            region=cluster.spec.region,
            version=self._found.slug,
            auto_upgrade=own.patch_upgrades,
            cluster_autoscaler_configurations=profiles.autoscaler(cluster.spec.autoscaler),
            control_plane_firewall=profiles.firewall(
                own.authorized_ip_ranges,
                recorded.get("controlPlaneFirewall"),
                # Not `was_set`: a run that failed before it set the firewall must not open one made by hand.
                was_set=profiles.RANGES in changes.settings.wanted,
            ),
            registry_integration=own.registry_integration or None,
            surge_upgrade=own.surge_upgrade,
            ha=own.ha,
            vpc_uuid=own.vpc_id,
            cluster_subnet=own.cluster_subnet,
            service_subnet=own.service_subnet,
            maintenance_policy=profiles.maintenance(
                own.maintenance, was_set=changes.was_set(profiles.WINDOW)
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
        pool, scales = change.pool, change.pool.autoscales
        # Every update sends a count, so that must be the live one. A new count alone is no reason to update.
        ignore = ["nodeCount"] if scales and not change.is_sent else []
        cluster_id = self._cluster_id
        if change.live and (dropped := _dropped_by_provider(change, change.live)):
            cluster_id = Output.all(cluster_id, opts.depends_on).apply(
                partial(self._send_first, change.live, dropped)
            )
        opts = ResourceOptions.merge(opts, ResourceOptions(deleted_with=self._cluster_resource))
        sizes = LateSizes(self._found.client, self._log)
        nodes = change.size.nodes if ignore else sizes.to_send(change, {"cluster_id": self._cluster_id}, opts)
        made = digitalocean.KubernetesNodePool(
            change.name,
            cluster_id=cluster_id,
            name=pool.cloud_name,
            size=pool.sizes[0],
            node_count=nodes,
            auto_scale=scales,
            min_nodes=change.size.min if scales else None,
            max_nodes=change.size.max if scales else None,
            labels=pool.labels,
            taints=[
                {"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in pool.taints
            ],
            tags=[tag for tag in tag_list(change.tags) if not tag.startswith("terraform:")],
            **api_inputs(pool.spec.digitalocean),
            opts=pool_options(change, opts, _ALL_INPUTS, _IN_PLACE, ignore, _OF_SIZE),
        )
        return BuiltPool(made, made.name)

    async def _send_first(self, pool: LivePool, edits: dict[str, Any], awaited: list[Any]) -> str:
        """Edit a pool just before the provider does. Returns the cluster's id, the first of `awaited`."""
        if self._changes.run.deploys_everything:
            deadline = Deadline(self.cluster.spec.drain.timeout_minutes, self._log.say)
            try:
                await deadline.retry(partial(self._found.client.edit_pool, pool, edits))
            except UserError as error:
                raise self._log.failure(error) from None
        return str(awaited[0])

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        return metrics_server(self.cluster, opts)
