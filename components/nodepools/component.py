"""NodePoolComponent: registers a cluster, its pools, what runs in it, and the handover between pools."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import Output, ResourceOptions
from pydantic.alias_generators import to_camel

from nodepools.declaration import Declaration
from nodepools.discovery import names
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.log import ClusterLog
from nodepools.discovery.successors import WAVES_FROM
from nodepools.handover.step import Handover
from nodepools.inspection import Inspection, inspect_all
from nodepools.resource_options import BuiltPool, created_resources
from nodepools.run import engine
from nodepools.spec import ClusterSpec


class NodePoolComponent(pulumi.ComponentResource, ABC):
    """A cluster and its pools.

    `name` is the cluster's key. In `spec`, ids, ARNs and tag values may be Outputs, and the constructor waits
    for them. `opts` may carry your own provider for the cloud, and transformations, which reach every child
    but those of pulumi-eks. Each text in `secrets` is kept out of plain state and out of reports, wherever
    `spec` has it.
    """

    CLOUD: ClassVar[str]

    cluster_name: Output[str]
    """The cluster's name in the cloud."""
    endpoint: Output[str]
    """The API server's URL."""
    oidc_issuer: Output[str | None]
    """The URL of the issuer of service account tokens, if the cloud publishes one."""
    kubeconfig: Output[str]
    """The cluster's credentials, as a secret."""
    kubernetes_provider: kubernetes.Provider
    """For your own workloads; it is ready once the cloud's own pools exist."""
    pools: dict[str, pulumi.CustomResource]
    """The provider's resource for each pool, by key."""
    handover: Output[None]
    """Resolves once old pools are drained."""
    outputs: Output[dict[str, Any]]
    """The named Outputs, and each pool's `nodeSelector` and `tolerations`, as one map to export."""

    _cluster_resource: pulumi.Resource | None = None

    def __init__(
        self,
        name: str,
        spec: ClusterSpec,
        opts: ResourceOptions | None = None,
        *,
        secrets: Iterable[str] = (),
        _build: bool = True,
    ) -> None:
        if spec.cloud != self.CLOUD:
            raise pulumi.RunError(
                f"{name}: {type(self).__name__} takes `cloud: {self.CLOUD}`, not {spec.cloud}"
            )
        self._declared = declared = Declaration(name, spec, opts or ResourceOptions(), secrets)
        opts = declared.options()
        self._depends_on = opts.depends_on
        super().__init__(declared.type, name, declared.inputs, opts)
        self.register_outputs(declared.record())

        self.cluster, self._secrets = declared.cluster, declared.secrets
        self.pools = {}
        self._made: list[pulumi.Resource] = []
        self._log = ClusterLog(name, self, self._secrets, declared.state.run.request)
        for warning in declared.warnings():
            self._log.warn(warning)
        if _build:
            build([self])

    @abstractmethod
    def _inspection(self) -> Inspection:
        """Choose the cloud's provider, and return the inspection that looks at the cloud as its identity."""

    @abstractmethod
    def _build_cluster(self) -> Output[str]:
        """Make or find the cluster, set `_cluster_resource` if it is ours, and return its kubeconfig."""

    def _to_hand_out(self, kubeconfig: Output[str]) -> Output[str]:
        """That kubeconfig, for others: without any credential that opens more than the cluster."""
        return kubeconfig

    def _to_store(self, kubeconfig: Output[str]) -> Output[str]:
        """That kubeconfig, for the Kubernetes provider: without the account's credentials."""
        return kubeconfig

    @abstractmethod
    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        """Make one pool. `opts` are for all of its resources; `pool_options` adds the pool's own.

        Karpenter's pools come last, when `kubernetes_provider` is there.
        """

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        """Make what runs in the cluster. `opts` has the Kubernetes provider."""
        return ()

    @abstractmethod
    def _named_outputs(self) -> dict[str, Any]:
        """Once all is built: `endpoint`, `oidc_issuer` and the cloud's ids, by their attributes' names."""

    def _logical(self, stem: str) -> str:
        return names.logical(stem, self.cluster.owner)

    def _options(self, **options: Any) -> ResourceOptions:
        return ResourceOptions.merge(
            ResourceOptions(parent=self, depends_on=self._depends_on), ResourceOptions(**options)
        )

    def _register(self, found: Inspection) -> None:
        """Register everything, in the order in which the engine is to make it."""
        self._found, self._changes = found, found.changes
        ours: Output[str] = Output.secret(self._build_cluster())
        self.kubeconfig = self._to_hand_out(ours)
        self._record_credentials()
        self._record_settings()

        handover = Handover(found.changes, found.pools, found.report, self._log, found.roll)
        changes, deferred = found.changes.pools, found.changes.updated_after_drain
        first: dict[str, Output[Any]] = {}
        last: dict[str, Output[Any]] = {}

        def add_pools(*, karpenter: bool, after_drain: bool) -> None:
            for key, change in changes.items():
                if (change.pool.is_karpenter, key in deferred) == (karpenter, after_drain):
                    shrunk = handover.after_shrinking() if after_drain else None
                    (last if after_drain else first)[f"pool {key}"] = self._add_pool(change, shrunk)

        add_pools(karpenter=False, after_drain=False)
        # Add-ons do not wait for a shrink, because the drain may need them, such as a GPU's device plugin.
        self._add_kubernetes_provider(ours, [*self.pools.values(), *self._made])
        add_pools(karpenter=False, after_drain=True)
        add_pools(karpenter=True, after_drain=False)
        add_pools(karpenter=True, after_drain=True)
        addons = self._build_addons(
            self._options(provider=self.kubernetes_provider, deleted_with=self._cluster_resource)
        )

        protection = self._shield([self.kubernetes_provider, *self.pools.values(), *self._made, *addons])
        final_parts = last if deferred else first
        final_parts["an add-on"] = protection.urn  # It depends on every add-on, and so stands for them.
        self.handover = handover.start(ours.apply(found.credential), first, last)
        self._protect_pools_in_use()
        self._set_outputs()

    def _add_pool(self, change: PoolChange, shrunk: Output[bool] | None = None) -> Output[Any]:
        """Register one pool, and return what is known once it is deployed. Its update waits for `shrunk`."""
        pool, after = change.pool, None
        if shrunk is not None:
            after = shrunk.apply(lambda _: list[pulumi.Resource]())
        props = {
            "cluster": self.cluster.key,
            "key": pool.key,
            "kind": pool.kind,
            "cloudName": pool.cloud_name,
            "settings": change.settings,
        }
        parent = pulumi.ComponentResource(names.POOL_COMPONENT, change.name, props, self._options())
        opts = ResourceOptions(parent=parent, retain_on_delete=pool.spec.retain or None, depends_on=after)
        built = self._build_pool(change, opts)
        self.pools[pool.key] = built.resource
        self._made += built.after
        done = Output.all(built.resource.id, built.name)
        settings = done.apply(lambda _: self._secrets.seal(self._changes.settings_to_record(change)))
        in_waves = {WAVES_FROM: [old.name for old in change.waves.old]} if change.waves else {}
        parent.register_outputs(
            {"settings": settings, "poolId": built.resource.id, **in_waves, **built.record}
        )
        return done

    def _add_kubernetes_provider(self, kubeconfig: Output[str], after: list[pulumi.Resource]) -> None:
        self.kubernetes_provider = kubernetes.Provider(
            self._logical("kubernetes"),
            kubeconfig=self._to_store(kubeconfig),
            # Without it, new credentials would count as a new cluster and replace all that runs in it.
            cluster_identifier=self.cluster.owner,
            opts=self._options(depends_on=created_resources(after)),
        )

    def _shield(self, resources: list[pulumi.Resource]) -> pulumi.ComponentResource:
        """Protect resources from a destroy: the engine deletes nothing that a protected one depends on."""
        options = self._options(protect=self.cluster.spec.protect, depends_on=created_resources(resources))
        protection = pulumi.ComponentResource(names.PROTECTION, self._logical("protection"), {}, options)
        record = self._changes.run_to_record(self._declared.inputs["spec"])
        protection.register_outputs(self._secrets.seal(record))
        return protection

    def _protect_pools_in_use(self) -> None:
        """Shield the pools that have the pods, which until a handover has finished are the old ones.

        This is registered only after the handover, so a run that stops leaves it as the last one saved it.
        """
        name, protect = self._logical("pools-in-use"), self.cluster.spec.protect
        if protect:
            made = created_resources([*self.pools.values(), *self._made])
            pools: Output[list[pulumi.Resource]] = self.handover.apply(lambda _: made)
            options = self._options(protect=True, depends_on=pools)
        elif self._declared.state.get(names.POOLS_IN_USE, name) is not None:
            options = self._options(protect=False)
        else:
            return
        pulumi.ComponentResource(names.POOLS_IN_USE, name, {}, options).register_outputs({})

    def _record_credentials(self) -> None:
        """Keep the kubeconfig in state, where the command finds it."""
        name, options = self._logical("credentials"), self._options(protect=self.cluster.spec.protect)
        record = pulumi.ComponentResource(names.CREDENTIALS, name, {"cluster": self.cluster.key}, options)
        record.register_outputs({"kubeconfig": self.kubeconfig})

    def _record_settings(self) -> None:
        """Keep the cluster's watched settings in state, once the cloud has taken them."""
        settings = self._changes.settings
        if not (settings.wanted and self._cluster_resource):
            return
        # An id stays known through a failed update, so this waits for an output of the cluster as well.
        made = [item.id for item in self._made if isinstance(item, pulumi.CustomResource)]
        done = Output.all(Output.unsecret(self.kubeconfig.apply(lambda _: None)), *made)
        deployed = done.apply(lambda _: self._secrets.seal(settings.to_record))
        record = pulumi.ComponentResource(names.SETTINGS, settings.name, {}, self._options())
        record.register_outputs({"paths": sorted(settings.wanted), "settings": deployed})

    def _set_outputs(self) -> None:
        cluster = self.cluster
        pools = {
            key: {
                "cloudName": pool.cloud_name,
                "nodeSelector": pool.node_selector,
                "tolerations": [taint.toleration for taint in pool.node_taints],
            }
            for key, pool in cluster.pools.items()
        }
        # Providers mark more as secret than is, such as all that they make from one secret input.
        named = {
            key: Output.unsecret(Output.from_input(value)).apply(
                lambda found: Output.from_input(self._secrets.seal(found))
            )
            for key, value in self._named_outputs().items()
        }
        vars(self).update(named)
        # Whatever takes the name waits for the cluster.
        self.cluster_name = Output.unsecret(
            self.endpoint.apply(lambda _: cluster.name, run_with_unknowns=True)
        )
        self.outputs = engine.OutputMap(
            {
                **{to_camel(key): value for key, value in named.items()},
                "cloud": self.CLOUD,
                "name": cluster.name,
                "owner": cluster.owner,
                "pools": self._secrets.seal(pools),
                "kubeconfig": self.kubeconfig,
            }
        )


def build(components: Sequence[NodePoolComponent]) -> None:
    """Look at all clusters side by side, and register their resources only if all can be built."""
    inspections = [component._inspection() for component in components]
    inspect_all(inspections)
    for component, found in zip(components, inspections, strict=True):
        component._register(found)
