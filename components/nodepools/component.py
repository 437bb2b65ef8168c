"""NodePoolComponent: what the clouds share."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import Output, ResourceOptions
from pydantic.alias_generators import to_camel

from nodepools import enforcement, inputs, mending
from nodepools.clouds.client import CloudClient
from nodepools.clouds.late_size import is_deploying
from nodepools.discovery import generations, names, refusals, report
from nodepools.discovery.changes import Changes, PoolChange, remember_first_sight
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.secrets import Secrets, credentials_in_config
from nodepools.discovery.state import stack_state
from nodepools.handover import clean_stop, roll, verdict
from nodepools.handover.node_replace.step import Replacement
from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.handover.rollout.ahead import check_findings
from nodepools.handover.step import Handover
from nodepools.resource_options import BuiltPool, created_resources
from nodepools.run import engine
from nodepools.run.report import ALLOW_DISRUPTION, REPORT_DIR, Preflight, nodes_to_replace
from nodepools.run.upgrade_report import CHECK_OUTDATED
from nodepools.spec import Cluster, ClusterSpec, ConfigError, Finding, UserError
from nodepools.spec.generation import short_hash
from nodepools.spec.rules import SYSTEM_TAINT_CODE
from nodepools.upgrades import outdated, preview
from nodepools.upgrades.releases import Releases

# The engine would save the components' new inputs, dependencies and `protect`, and apply none of them.
_NOT_DEPLOYED = (
    "it has edits that are not deployed, and a refresh or destroy that runs the program would record them as "
    "deployed. Run `up` first, or add --run-program=false."
)


def stop_on_errors(findings: Iterable[Finding], secrets: Secrets, *, part_way: bool = False) -> None:
    """The system taint is left to the policies, since they alone take exemptions."""
    errors = [item for item in findings if item.severity == "error" and item.code != SYSTEM_TAINT_CODE]
    if errors and part_way:
        raise pulumi.RunError(secrets.redact("\n  - ".join(["the run stopped part-way:", *map(str, errors)])))
    if errors:
        raise pulumi.RunError(secrets.redact(str(ConfigError(errors))))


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
    """For your own workloads; it is ready once the pools exist."""
    pools: dict[str, pulumi.CustomResource]
    """The provider's resource for each pool, by key."""
    handover: Output[None]
    """Resolves once old pools are drained."""
    outputs: Output[dict[str, Any]]
    """The named Outputs, and each pool's `nodeSelector` and `tolerations`, as one map to export."""

    def __init__(
        self,
        name: str,
        spec: ClusterSpec,
        opts: ResourceOptions | None = None,
        *,
        secrets: Iterable[str] = (),
        _build: bool = True,
    ) -> None:
        opts = opts or ResourceOptions()
        spec = self._with_options(spec, opts)
        if spec.cloud != self.CLOUD:
            raise pulumi.RunError(
                f"{name}: {type(self).__name__} takes `cloud: {self.CLOUD}`, not {spec.cloud}"
            )
        engine.end_quietly_on_interrupt()
        clean_stop.begin()
        given = inputs.resolve(Cluster(name, spec, pulumi.get_project(), pulumi.get_stack()))
        self._state = stack_state()
        self.cluster = cluster = generations.with_deployed_generations(given.cluster, self._state)
        spec = cluster.spec
        self._secrets = Secrets([*secrets, *given.secrets])
        self._identity = refusals.identity_to_record(cluster, self._state)
        findings = [item for item in given.findings() if item.code != SYSTEM_TAINT_CODE]
        stop_on_errors([*findings, *refusals.against_state(cluster, self._state)], self._secrets)
        enforcement.check([cluster], opts)

        props = {
            "key": name,
            "name": cluster.name,
            "owner": cluster.owner,
            "spec": spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"defaults"}),
        }
        if cluster.as_written or cluster.kept_generations:  # The policy pack cannot work these out.
            props["cloudNames"] = {key: pool.cloud_name for key, pool in cluster.pools.items()}
        self._written = props["spec"]
        digest = short_hash(self._secrets.redact(props), 8)
        recorded = self._state.get(names.CLUSTER_COMPONENTS[self.CLOUD], name) or {}
        self._edited = recorded.get("config") != digest
        if recorded and self._edited and not engine.is_update():
            raise pulumi.RunError(f"clusters.{name}: {_NOT_DEPLOYED}")
        if self._edited and nodes_to_replace():
            raise pulumi.RunError(f"clusters.{name}: {PENDING_EDITS}")
        if recorded and self._edited:
            before = engine.run_sync(engine.recorded_inputs(names.CLUSTER_COMPONENTS[self.CLOUD], name))
            self._state.last_tried[cluster.owner] = before.get("spec")
        # Children would inherit `protect`, and then no pool could ever be replaced.
        own = ResourceOptions(
            protect=False,
            transformations=[
                *([inputs.send_as_unknown] if given.unknown else []),
                *([self._secrets.transformation] if self._secrets else []),
            ],
        )
        if given.resources:
            opts = ResourceOptions.merge(opts, ResourceOptions(depends_on=created_resources(given.resources)))
        super().__init__(names.CLUSTER_COMPONENTS[self.CLOUD], name, props, ResourceOptions.merge(opts, own))
        # Recorded at once, so that a run which fails later still leaves what the next one must hold to.
        self.register_outputs(
            {
                "identity": self._secrets.seal(self._identity),
                "config": recorded.get("config") if engine.is_targeted() else digest,
                **({generations.RECORD: cluster.kept_generations} if cluster.kept_generations else {}),
            }
        )
        self._depends_on = opts.depends_on
        self._made: list[pulumi.Resource] = []
        for finding in findings:
            self._warn(str(finding))
        for key in credentials_in_config(cluster.cloud.cluster_type.partition(":")[0]):
            self._warn(
                f"Pulumi keeps `{key}` in the state, as it does every setting of a provider; give it in the "
                "environment instead, and then rotate it"
            )
        if _build:
            build([self])

    @staticmethod
    def _with_options(spec: ClusterSpec, opts: ResourceOptions) -> ClusterSpec:
        """`protect` and `retain_on_delete` mean what the settings `protect` and `retain` do."""
        if opts.protect is not None:
            spec = spec.model_copy(update={"protect": opts.protect})
        if opts.retain_on_delete:
            pools = {key: pool.model_copy(update={"retain": True}) for key, pool in spec.pools.items()}
            spec = spec.model_copy(update={"pools": pools})
        return spec

    @abstractmethod
    def _connect(self) -> CloudClient:
        """Our way to the cloud outside resources, as the provider's own identity."""

    async def _inspect(self, changes: Changes) -> None:
        """Read the live pools' further settings, which `get_cluster` leaves out since it is polled."""

    @abstractmethod
    async def _live_kubeconfig(self, changes: Changes) -> str:
        """What we drain with, for a cluster that is live already, from look-ups alone."""

    def _refusals(self, changes: Changes) -> Iterator[Finding]:
        """Edits that this cloud rules out, given its live cluster."""
        return iter(())

    async def _prepare(self, changes: Changes) -> None:
        """Further look-ups that building needs."""

    @abstractmethod
    def _build_cluster(self, changes: Changes) -> Output[str]:
        """Make or find the cluster, set `_cluster_resource` if it is ours, and return its kubeconfig."""

    def _to_hand_out(self, kubeconfig: Output[str]) -> Output[str]:
        """That kubeconfig, for others: without any credential that opens more than the cluster."""
        return kubeconfig

    def _to_store(self, kubeconfig: Output[str]) -> Output[str]:
        """That kubeconfig, for the Kubernetes provider: without the account's credentials."""
        return kubeconfig

    @abstractmethod
    def _build_pool(self, change: PoolChange, opts: ResourceOptions) -> BuiltPool:
        """Make one pool. `opts` are for all of its resources; `pool_options` adds the pool's own."""

    def _build_addons(self, opts: ResourceOptions) -> Sequence[pulumi.Resource]:
        """Make what runs in the cluster. `opts` has the Kubernetes provider."""
        return ()

    @abstractmethod
    def _named_outputs(self) -> dict[str, Any]:
        """Once all is built: `endpoint`, `oidc_issuer` and the cloud's ids, by their attributes' names."""

    _cluster_resource: pulumi.Resource | None = None
    _replacement: Replacement | None = None
    _roll: roll.Roll | None = None

    def _logical(self, stem: str) -> str:
        return names.logical(stem, self.cluster.owner)

    def _options(self, **options: Any) -> ResourceOptions:
        return ResourceOptions.merge(
            ResourceOptions(parent=self, depends_on=self._depends_on), ResourceOptions(**options)
        )

    def _warn(self, message: str) -> None:
        pulumi.log.warn(self._secrets.redact(message), self)

    def _say(self, message: str) -> None:
        pulumi.log.info(self._secrets.redact(message), self)

    async def _read_cloud(self) -> LiveCluster | None:
        """An update first waits for what the cloud is at work on, as for a run that was killed."""
        live = await self._cloud.get_cluster()
        if live is None or not (work := mending.work_in_progress(self.cluster, live)):
            return live
        if not is_deploying():
            self._warn(f"the cloud is still at work on {work}; `up` waits for that to end")
            return live
        remember_first_sight(self.cluster, self._state, live)  # The workloads are checked after such a roll.
        return await mending.wait_for_cloud(self.cluster, self._cloud, live, self._say)

    async def _discover(self) -> list[Finding]:
        self._cloud = self._connect()
        return await self._compare(nodes_to_replace().get(self.cluster.key))

    async def _replace_nodes(self) -> list[Finding]:
        """Carry out a `nodes replace`, and then read the cloud again, to build on what it has now."""
        if self._replacement is None or pulumi.runtime.is_dry_run():
            return []
        result = await self._replacement.run()
        refused = await self._compare()
        self._report.replacement = result
        self._secrets.redact_report(self._report).save()
        return refused

    async def _prepare_roll(self) -> list[Finding]:
        """Record the workloads' health, before the cloud is asked to renew their nodes."""
        changes, checked = self._changes, self._report.preflight
        if checked and not (checked.unchecked or pulumi.runtime.is_dry_run()) and roll.is_followed(changes):
            kubeconfig = await self._live_kubeconfig(changes)
            self._roll = await roll.begin(changes, kubeconfig, verdict.abandoned(checked))
        return []

    async def _compare(self, to_replace: list[str] | None = None) -> list[Finding]:
        """Read the cloud and, if the edit moves pods, the cluster. Returns what rules the edit out."""
        live = await self._read_cloud()
        changes = Changes(self.cluster, self._state, live)
        if changes.to_delete or changes.retained:
            self._state.retained_on_delete = await engine.retained_on_delete()
            changes = Changes(self.cluster, self._state, live)
        self._changes = changes
        await self._inspect(changes)
        self._report = report.describe(changes, self._cloud.bootstrap_pool(live))
        releases = await self._read_releases(changes) if live else None
        try:
            if refused := [*refusals.against_cloud(changes), *self._refusals(changes)]:
                return refused
            if engine.is_targeted() and (changes.to_delete or changes.retained or changes.shrinking):
                raise UserError("nodes are leaving, which needs the whole cluster; run without --target")
            if changes.to_delete and not engine.is_update():
                raise UserError(_NOT_DEPLOYED)
            await self._prepare(changes)
            if releases and pulumi.runtime.is_dry_run() and engine.is_update():
                await preview.describe(releases, self._report, self._warn)
            if live and engine.is_update() and to_replace:
                self._replacement = Replacement(changes, self._cloud, self._report, self, self._secrets)
                await self._replacement.check(to_replace, await self._live_kubeconfig(changes))
            elif releases and engine.is_update():
                self._report.preflight = await self._check_edit(changes, releases)
            return [*self._stages_that_cannot_start(), *self._announce()]
        finally:
            self._secrets.redact_report(self._report).save()

    async def _check_edit(self, changes: Changes, releases: Releases) -> Preflight | None:
        """What the live cluster says of the edit. None if it touches no pod, and nothing is in its way."""
        found = None
        if verdict.needs_cluster(changes):
            deploying = not pulumi.runtime.is_dry_run()
            found = await verdict.check_ahead(changes, self._live_kubeconfig(changes), deploying=deploying)
            self._report.disruptions = found.disruptions
        if in_the_way := await preview.blockers(releases, lambda: self._live_kubeconfig(changes)):
            found = found or Preflight()
            found.blockers += in_the_way
        return found

    async def _read_releases(self, changes: Changes) -> Releases:
        """Report each live pool's version and image and, for `nodepools outdated`, what is behind."""
        releases: Releases = self.cluster.cloud.module("releases").RELEASES(self._cloud, changes)
        for pool in self._report.pools:
            live = releases.live.pools[pool.cloud_name]
            pool.version, pool.image = releases.pool_version(live), releases.image(live)
        if os.environ.get(CHECK_OUTDATED) and pulumi.runtime.is_dry_run():
            self._report.outdated = await outdated.describe(releases, lambda: self._live_kubeconfig(changes))
        return releases

    def _stages_that_cannot_start(self) -> Iterator[Finding]:
        for finding in check_findings(self._changes, self._report.preflight) if engine.is_update() else ():
            if finding.severity == "error":
                yield finding
            else:
                self._warn(str(finding))

    def _announce(self) -> list[Finding]:
        """Log what was found, and return the blockers. The command shows those itself, from the report."""
        found, for_command = self._report, bool(os.environ.get(REPORT_DIR)) and pulumi.runtime.is_dry_run()
        for message in report.warnings(found):
            self._warn(message)
        if for_command:
            return []
        for message in (*preview.outlook(found), *report.outlook(self._changes, found.preflight)):
            self._say(message)
        for message in report.workload_warnings(found.preflight):
            self._warn(message)
        override = f" To go on regardless, set {ALLOW_DISRUPTION}=1 or pass --allow-disruption."
        return [
            refusals.refuse(self.cluster, "", f"{item}." + override * item.overridable)
            for item in (verdict.blockers_in_force(found.preflight) if found.preflight else ())
        ]

    def _build(self) -> None:
        changes, cluster = self._changes, self.cluster
        ours: Output[str] = Output.secret(self._build_cluster(changes))
        self.kubeconfig = self._to_hand_out(ours)
        pulumi.ComponentResource(
            names.CREDENTIALS,
            self._logical("credentials"),
            {"cluster": cluster.key},
            self._options(protect=cluster.spec.protect),
        ).register_outputs({"kubeconfig": self.kubeconfig})
        self._record_settings()

        handover = Handover(changes, self._cloud, self._report, self, self._secrets, self._roll)
        self.pools = {}
        deferred = changes.updated_after_drain
        first = {
            f"pool {key}": self._add_pool(change)
            for key, change in changes.pools.items()
            if key not in deferred
        }
        # Add-ons do not wait for a shrink, because the drain may need them, such as a GPU's device plugin.
        before_addons = [*self.pools.values(), *self._made]
        last = {
            f"pool {key}": self._add_pool(changes.pools[key], handover.after_shrinking()) for key in deferred
        }
        self.kubernetes_provider = kubernetes.Provider(
            self._logical("kubernetes"),
            kubeconfig=self._to_store(ours),
            # Without it, new credentials would count as a new cluster and replace all that runs in it.
            cluster_identifier=cluster.owner,
            opts=self._options(depends_on=created_resources(before_addons)),
        )
        addons = self._build_addons(
            self._options(provider=self.kubernetes_provider, deleted_with=self._cluster_resource)
        )
        # The engine deletes nothing that a protected resource depends on.
        shielded = [self.kubernetes_provider, *self.pools.values(), *self._made, *addons]
        protection = pulumi.ComponentResource(
            names.PROTECTION,
            self._logical("protection"),
            {},
            self._options(protect=cluster.spec.protect, depends_on=created_resources(shielded)),
        )
        protection.register_outputs(self._secrets.seal(self._run_record()))
        (last if deferred else first)["an add-on"] = protection.urn
        self.handover = handover.start(ours, first, last).apply(lambda _: self._finish_mending())
        self._protect_pools_in_use()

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

    def _protect_pools_in_use(self) -> None:
        """Shield the pools that have the pods, which until a handover has finished are the old ones.

        This is registered only after the handover, so a run that stops leaves it as the last one saved it.
        """
        name, protect = self._logical("pools-in-use"), self.cluster.spec.protect
        if protect:
            made = created_resources([*self.pools.values(), *self._made])
            pools: Output[list[pulumi.Resource]] = self.handover.apply(lambda _: made)
            options = self._options(protect=True, depends_on=pools)
        elif self._state.get(names.POOLS_IN_USE, name) is not None:
            options = self._options(protect=False)
        else:
            return
        pulumi.ComponentResource(names.POOLS_IN_USE, name, {}, options).register_outputs({})

    def _run_record(self) -> dict[str, Any]:
        """The next run's `Changes.last_run`. It is saved once the pools are made, before any is deleted."""
        changes = self._changes
        if engine.is_targeted() or not engine.is_update():
            return {key: value for key, value in changes.last_run.items() if key == "leaving"}
        remade = [change.pool.cloud_name for change in changes.pools.values() if change.remade]
        return {"spec": self._written, "leaving": [*(pool.name for pool in changes.to_delete), *remade]}

    async def _finish_mending(self) -> None:
        try:
            if is_deploying():
                await mending.finish(self._changes, self._cloud, self._say)
        except UserError as error:
            raise pulumi.RunError(self._secrets.redact(f"cluster {self.cluster.key}: {error}")) from None

    def _record_settings(self) -> None:
        """Keep the cluster's watched settings in state, once the cloud has taken them."""
        settings, cluster = self._changes.settings, self._cluster_resource
        if not (settings.wanted and cluster):
            return
        deployed = settings.deployed if engine.is_targeted() else settings.wanted
        # An id stays known through a failed update, so this waits for an output of the cluster as well.
        made = [item.id for item in self._made if isinstance(item, pulumi.CustomResource)]
        done = Output.all(Output.unsecret(self.kubeconfig.apply(lambda _: None)), *made)
        pulumi.ComponentResource(names.SETTINGS, settings.name, {}, self._options()).register_outputs(
            {"paths": sorted(settings.wanted), "settings": done.apply(lambda _: self._secrets.seal(deployed))}
        )

    def _add_pool(self, change: PoolChange, shrunk: Output[bool] | None = None) -> Output[Any]:
        """With `shrunk`, the pool is updated only once that is known."""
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
        # The engine saves a component's outputs even if --target skips its pool.
        deployed = (engine.is_targeted() and change.deployed) or change.settings
        settings = done.apply(lambda _: self._secrets.seal(deployed))
        parent.register_outputs({"settings": settings, "poolId": built.resource.id, **built.record})
        return done


def build(components: Sequence[NodePoolComponent]) -> None:
    """Look at all clusters side by side, and build none unless all can be built."""

    async def run(component: NodePoolComponent, work: Awaitable[list[Finding]]) -> list[Finding]:
        try:
            found = await work
        except UserError as error:
            found = [refusals.refuse(component.cluster, "", str(error))]
        return [
            Finding(item.severity, item.code, item.path, component._secrets.redact(item.message))
            for item in found
        ]

    async def run_all(stage: Callable[[NodePoolComponent], Awaitable[list[Finding]]]) -> list[Finding]:
        found = await asyncio.gather(*(run(component, stage(component)) for component in components))
        return [finding for findings in found for finding in findings]

    for stage in (
        NodePoolComponent._discover,
        NodePoolComponent._replace_nodes,
        NodePoolComponent._prepare_roll,
    ):
        part_way = stage is NodePoolComponent._replace_nodes
        stop_on_errors(engine.run_sync(run_all(stage)), Secrets(), part_way=part_way)
    for component in components:
        component._build()
