"""An AKS cluster, its agent pools and its Karpenter pools."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_azure_native as azure_native
from pulumi import UNKNOWN, Output, ResourceOptions
from pulumi_azure_native import containerservice, resources

from nodepools.addons.gpu import gpu_plugin
from nodepools.clouds import node_pool
from nodepools.clouds.aks import attachments, inputs, profiles
from nodepools.clouds.aks.client import AksClient
from nodepools.clouds.aks.definition import subnet_id
from nodepools.clouds.aks.inspection import AksInspection
from nodepools.clouds.aks.karpenter import node_class, profile
from nodepools.clouds.aks.live import agent_pools
from nodepools.clouds.aks.resource_manager import environment, metadata_host, sovereign_cloud
from nodepools.clouds.aks.sign_in import unattended
from nodepools.clouds.late_size import LateSizes
from nodepools.component import NodePoolComponent
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.lookups import Lookups, provider_arguments, stack_settings
from nodepools.resource_options import BuiltPool, created_resources, pool_options
from nodepools.run import engine
from nodepools.spec.grants import at
from nodepools.spec.outputs import is_unknown

_IN_PLACE = [
    "mode",
    "count",
    "enableAutoScaling",
    "minCount",
    "maxCount",
    "nodeLabels",
    "nodeTaints",
    "tags",
    "orchestratorVersion",
    "upgradeSettings",
    "scaleDownMode",
]
_OF_SIZE = ["count", "minCount", "maxCount"]
_ALL_INPUTS = engine.input_names(containerservice.AgentPoolArgs)


def _no_aliases(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult:
    """The SDK gives a pool an alias for each old API version. We never used those, and they cost memory."""
    args.opts.aliases = None
    return pulumi.ResourceTransformationResult(args.props, args.opts)


class AksNodePoolComponent(NodePoolComponent):
    """An AKS cluster whose only pools are those in `spec`. `opts` may carry an azure-native provider."""

    CLOUD = "azure"
    _found: AksInspection
    _subnets: Mapping[str, str] = {}
    """The subnet that each pool was given, by key."""
    _own_provider: pulumi.ProviderResource | None = None
    _maintenance: Sequence[pulumi.CustomResource] = ()

    cluster_id: Output[str]
    resource_group: Output[str]
    node_resource_group: Output[str]
    """The group that AKS made for the nodes."""
    vnet_id: Output[str | None]
    """None if AKS made the network."""
    subnet_ids: Output[dict[str, str]]
    """By pool key; empty if AKS made the network."""
    kubelet_identity_object_id: Output[str | None]
    """The principal to grant what the nodes need, such as pulling images."""
    kubelet_identity_client_id: Output[str | None]

    def _inspection(self) -> AksInspection:
        given = self.get_provider("azure-native:index:Provider")
        # Only a cluster that was first deployed with the setting has a provider of its own.
        subscription = self._declared.identity.get("azure.subscriptionId")
        if subscription and not given:
            self._own_provider = self._make_provider(subscription)
        lookups = Lookups("azure-native", given or self._own_provider)
        return AksInspection(self._declared, self._log, AksClient(self.cluster, lookups), lookups)

    def _make_provider(self, subscription: str) -> pulumi.ProviderResource:
        # Given no environment, the SDK would send `public`, which wins over the variables and the CLI.
        settings = stack_settings("azure-native", ["environment", "metadataHost"])
        by_region = None if metadata_host(settings) else sovereign_cloud(self.cluster.spec.region)
        chosen = environment(settings) or by_region
        own = {"subscriptionId": subscription, "environment": chosen}
        arguments = provider_arguments(
            "azure-native", azure_native.ProviderArgs, own, self.cluster.cloud.unlisted_provider_settings
        )
        return azure_native.Provider(self._logical("azure"), **arguments, opts=self._options())

    def _options(self, **options: Any) -> ResourceOptions:
        own = {"providers": {"azure-native": self._own_provider}} if self._own_provider else {}
        return super()._options(**own | options)

    def _build_cluster(self) -> Output[str]:
        cluster, live = self.cluster, self._changes.live
        self._group: pulumi.Input[str] = self._found.client.group
        self._cluster_name: pulumi.Input[str] = cluster.name
        if not cluster.spec.existing:
            self._make_cluster(bootstrap=not agent_pools(live))
        if (found := self._found.known_kubeconfig) is not None:
            known: Any = found or UNKNOWN
            return Output.from_input(self._cluster_name).apply(lambda _: known)
        credentials = containerservice.list_managed_cluster_user_credentials_output(
            resource_group_name=self._group,
            resource_name=self._cluster_name,
            opts=pulumi.InvokeOutputOptions(parent=self, provider=self._own_provider),
        )
        return credentials.apply(lambda found: unattended(found.kubeconfigs[0].value))

    def _to_store(self, kubeconfig: Output[str]) -> Output[str]:
        return kubeconfig.apply(self._found.to_store)

    def _make_cluster(self, bootstrap: bool) -> None:
        spec = self.cluster.spec
        if not spec.azure.resource_group:
            self._group = resources.ResourceGroup(
                self._logical("group"),
                resource_group_name=self._found.client.group,
                location=spec.region,
                tags=self.cluster.tags,
                # A group's location only says where its metadata is kept, and a change would replace it.
                opts=self._options(delete_before_replace=False, ignore_changes=["location"]),
            ).name
        attached = attachments.Attachments(self._changes, self._group, self._options)
        # The rule comes first, so that a wrong workspace fails in seconds.
        rule = attached.log_rule()
        self._cluster_resource = self.managed_cluster = containerservice.ManagedCluster(
            self._logical("cluster"),
            resource_group_name=self._group,
            agent_pool_profiles=self._inline_pools(bootstrap),
            **inputs.cluster_inputs(self._changes),
            opts=self._options(
                protect=spec.protect,
                delete_before_replace=False,
                depends_on=[rule] if rule else None,
                ignore_changes=[
                    *self._not_editable(),
                    *self._left_to_azure(),
                    *profile.left_as_sent(self._changes),
                ],
                additional_secret_outputs=["agentPoolProfiles"] if self._secrets else None,
            ),
        )
        self._cluster_name = self.managed_cluster.name
        self._maintenance = attached.maintenance_windows(self.managed_cluster)
        self._made += [*self._maintenance, *attached.registry_access(self.managed_cluster)]
        if rule:
            self._made += [rule, attached.log_association(self.managed_cluster, rule)]
        if inputs.pauses_patches(self._changes):
            self._changes.settings.wanted["azure.patchUpgrades"] = False

    def _not_editable(self) -> list[str]:
        """Config cannot edit these inputs, and a change in them replaces the cluster.

        A refresh copies into them what was done by hand, such as turning on a network policy.
        """
        network = ["networkProfile"]
        if profiles.sets_egress(self._changes.settings.wanted):
            parts = engine.input_names(containerservice.ContainerServiceNetworkProfileArgs)
            network = [f"networkProfile.{part}" for part in parts if part != "loadBalancerProfile"]
        return ["linuxProfile", *network, "windowsProfile"]

    def _left_to_azure(self) -> list[str]:
        """Dropping the default that a removed setting was once sent as would be an update for nothing."""
        live = self._changes.live
        is_default = live and profiles.sent_settings(live.raw)["azure.nodeOsUpgrades"] == "nodeImage"
        left_out = is_default and not inputs.os_upgrades(self._changes)
        return ["autoUpgradeProfile.nodeOSUpgradeChannel"] if left_out else []

    def _inline_pools(self, bootstrap: bool) -> Any:
        """The cluster's own list of pools. Only a new one has any: naming a deleted pool fails an update."""
        inline = [inputs.bootstrap_profile(self.cluster)] if bootstrap else []
        settings = [[change.settings, subnet_id(change.pool)] for change in self._changes.pools.values()]
        # A refresh copies every live pool into this input, and keeps it secret only if it was secret before.
        return Output.secret(inline) if self._secrets.within(settings) else inline or None

    def _named_outputs(self) -> dict[str, Any]:
        made, live = self._cluster_resource, self._changes.live

        def read(in_resource: str, in_lookup: str) -> Output[Any]:
            """A property by its dotted path, which the SDK's classes spell in their own way."""
            if made is None and live:
                return Output.from_input(at(live.raw, in_lookup))
            first = in_resource.partition(".")[0]
            return Output.from_input(getattr(made, first)).apply(lambda part: at({first: part}, in_resource))

        # A cluster that is not private has no private name, which a preview cannot tell from an unknown one.
        # Without a private DNS zone, only the public name resolves.
        access, found_access = "api_server_access_profile", "apiServerAccessProfile"
        private = Output.all(
            read(f"{access}.enable_private_cluster", f"{found_access}.enablePrivateCluster"),
            read(f"{access}.private_dns_zone", f"{found_access}.privateDNSZone"),
        ).apply(lambda found: found[0] and (found[1] or "system").lower() != "none")
        host = private.apply(lambda yes: read("private_fqdn", "privateFQDN") if yes else read("fqdn", "fqdn"))
        # Not the pools' own output, which a preview takes for unknown where AKS made the network.
        subnets: Output[Any] = Output.from_input(
            UNKNOWN if is_unknown(self._subnets) else dict(self._subnets)
        )
        kubelet, found_kubelet = "identity_profile.kubeletidentity", "identityProfile.kubeletidentity"
        return {
            "endpoint": host.apply(lambda name: f"https://{name}"),
            "oidc_issuer": read("oidc_issuer_profile.issuer_url", "oidcIssuerProfile.issuerURL"),
            "cluster_id": read("id", "id"),
            "resource_group": self._group,
            "node_resource_group": read("node_resource_group", "nodeResourceGroup"),
            "vnet_id": subnets.apply(
                lambda found: next((id_.rsplit("/", 2)[0] for id_ in found.values()), None)
            ),
            "subnet_ids": subnets,
            "kubelet_identity_object_id": read(f"{kubelet}.object_id", f"{found_kubelet}.objectId"),
            "kubelet_identity_client_id": read(f"{kubelet}.client_id", f"{found_kubelet}.clientId"),
        }

    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        build = self._build_node_pool if change.pool.is_karpenter else self._build_agent_pool
        return build(change, opts)

    def _build_node_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        assert self._found.karpenter
        if subnet := subnet_id(change.pool):
            self._subnets = {**self._subnets, change.pool.key: subnet}
        own = ResourceOptions(
            provider=self.kubernetes_provider,
            # The cluster's update brings the CRDs, and the version that new nodes get.
            depends_on=created_resources([self.managed_cluster]),
            # The machines are in the nodes' resource group, which goes with the cluster.
            deleted_with=self._cluster_resource,
        )
        spec = node_class.spec(change.pool, self._changes.state.get(node_class.TYPE, change.name))
        return node_pool.make(change, spec, self._found.karpenter, ResourceOptions.merge(opts, own))

    def _build_agent_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        values = inputs.pool_inputs(change)
        if (live := self._changes.live) and self.cluster.spec.existing and not change.live:
            # Azure's default. Later runs send the pool's live version, which would otherwise be a change.
            values.setdefault("orchestrator_version", live.version)
        if self.cluster.spec.existing and "vnet_subnet_id" not in values and self._changes.live:
            values["vnet_subnet_id"] = inputs.subnet_of_existing(change, self._changes)
        if subnet := values.get("vnet_subnet_id"):
            self._subnets = {**self._subnets, change.pool.key: subnet}
        own = ResourceOptions(
            # Azure answers 409 to operations that overlap, so each pool waits for the one before it. Were it
            # to name all earlier pools, the engine's work on a refused delete would double with each pool.
            depends_on=created_resources([*self._maintenance, *self.pools.values()]).apply(
                lambda earlier: earlier[-1:]
            ),
            # On destroy, leave the pools to the cluster's deletion: Azure refuses to delete the last System
            # pool, and a PodDisruptionBudget could hold up the others for ever.
            deleted_with=self._cluster_resource,
            transformations=[_no_aliases],
        )
        # A disk type that config does not state is chosen once, when the pool is made.
        ignore = [] if change.pool.spec.azure.disk_type else ["osDiskType"]
        if change.pool.is_windows and change.live:
            ignore += ["osSKU", "enableFIPS"]  # So is a release of Windows.
        elif change.pool.is_windows:
            values |= inputs.windows_image(change, self._changes)
        if change.pool.spec.autoscale and not change.is_sent:
            # State has the count that the pool was made with. Dropping that would send the whole pool again.
            ignore = _ALL_INPUTS
        options = pool_options(
            change, ResourceOptions.merge(opts, own), _ALL_INPUTS, _IN_PLACE, ignore, _OF_SIZE
        )
        values |= {"resource_group_name": self._group, "resource_name_": self._cluster_name}
        if "count" in values:
            sizes = LateSizes(self._found.client, self._log)
            values["count"] = sizes.to_send(change, dict(values), options, inputs.starting_count)
        pool = containerservice.AgentPool(change.name, **values, opts=options)
        return BuiltPool(pool, pool.name)

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        return gpu_plugin(self.cluster, opts)
