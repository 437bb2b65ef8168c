"""One cluster as a program declares it, checked before its component is registered."""

from collections.abc import Iterable, Iterator
from typing import Any

import pulumi
from pulumi import ResourceOptions

from nodepools import enforcement, inputs
from nodepools.discovery import generations, names, refusals
from nodepools.discovery.secrets import Secrets, credentials_in_config
from nodepools.discovery.state import stack_state
from nodepools.handover import clean_stop
from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.resource_options import created_resources
from nodepools.run import engine
from nodepools.run.report import save_findings
from nodepools.spec import Cluster, ClusterSpec, ConfigError, Finding, policy_config, provider_keys
from nodepools.spec.generation import short_hash
from nodepools.spec.located import FileError
from nodepools.spec.rules import SYSTEM_TAINT_CODE
from nodepools.spec.rules.system import ALL_TAINTED_CODE

# The engine would save the components' new inputs, dependencies and `protect`, and apply none of them.
NOT_DEPLOYED = (
    "it has edits that are not deployed, and a refresh or destroy that runs the program would record them as "
    "deployed. Run `up` first, or add --run-program=false."
)


def stop_on_errors(findings: Iterable[Finding], secrets: Secrets) -> None:
    """End the run with all of the errors. The system taint is left to the policies, which take exemptions."""
    errors = [item for item in findings if item.severity == "error" and item.code != SYSTEM_TAINT_CODE]
    if errors:
        raise refusal(ConfigError(errors), secrets)


def refusal(error: ConfigError | FileError, secrets: Secrets) -> pulumi.RunError:
    """The error that ends the run. The command gets its findings one by one too."""
    text = secrets.redact(str(error))
    if folder := engine.current_run().request.report_dir:
        save_findings(folder, text, secrets.redact(list(map(str, error.findings))))
    return pulumi.RunError(text)


class Declaration:
    """A spec with values in place of its Outputs. Making one ends the run if the spec breaks a rule or a
    policy, or if state rules it out."""

    def __init__(self, key: str, spec: ClusterSpec, opts: ResourceOptions, secrets: Iterable[str]) -> None:
        clean_stop.begin()
        written = Cluster(key, _with_options(spec, opts), pulumi.get_project(), pulumi.get_stack())
        self._given, self._opts = inputs.resolve(written), opts
        self.state = stack_state()
        self.cluster = cluster = generations.with_deployed_generations(self._given.cluster, self.state)
        self.secrets = Secrets([*secrets, *self._given.secrets])
        self.identity = refusals.identity_to_record(cluster, self.state)
        self._findings = [item for item in self._given.findings() if item.code != SYSTEM_TAINT_CODE]
        refused = [*refusals.against_state(cluster, self.state), *self._unknown_provider_keys()]
        stop_on_errors([*self._findings, *refused], self.secrets)
        enforcement.check([cluster], opts)

        self.type = names.CLUSTER_COMPONENTS[cluster.spec.cloud]
        self.inputs = _component_inputs(cluster)
        self._digest = short_hash(self.secrets.redact(self.inputs), 8)
        self._recorded = self.state.get(self.type, key) or {}
        self.is_edited = self._recorded.get("config") != self._digest
        if self.is_edited:
            self._begin_edit()

    def _unknown_provider_keys(self) -> Iterator[Finding]:
        """Config may come from an environment, or to a program of the user's, where no file is checked."""
        package = self.cluster.cloud.provider
        if not self.state.run.is_update or package == pulumi.get_project():
            return
        for key in engine.config_keys():
            if key.startswith(f"{package}:") and (mistake := provider_keys.mistake(key)):
                yield refusals.refuse(self.cluster, "", f"the stack's config has `{key}`, but {mistake}")

    def _begin_edit(self) -> None:
        """Only an update deploys an edit. It must know the last spec, which registering would overwrite."""
        cluster, run = self.cluster, self.state.run
        if self._recorded and not run.is_update:
            raise pulumi.RunError(f"clusters.{cluster.key}: {NOT_DEPLOYED}")
        if run.request.replace_nodes:
            raise pulumi.RunError(f"clusters.{cluster.key}: {PENDING_EDITS}")
        if self._recorded:
            before = engine.run_sync(engine.recorded_inputs(self.type, cluster.key))
            self.state.last_tried[cluster.owner] = before.get("spec")

    @property
    def stands_alone(self) -> bool:
        """False if the user's program may yet make what the spec names, or may rename what we make."""
        opts = self._opts
        is_tied = self._given.resources or opts.depends_on or opts.parent
        renames = opts.transformations or opts.transforms or "pulumi:autonaming" in engine.config_keys()
        return not (is_tied or renames)

    def options(self) -> ResourceOptions:
        """The component's: the caller's, and what its Outputs and secrets need."""
        transformations: list[pulumi.ResourceTransformation] = []
        if self._given.unknown:
            transformations.append(inputs.send_as_unknown)
        if self.secrets:
            transformations.append(self.secrets.transformation)
        # Children would inherit `protect`, and then no pool could ever be replaced.
        own = ResourceOptions(protect=False, transformations=transformations)
        if self._given.resources:
            own.depends_on = created_resources(self._given.resources)
        return ResourceOptions.merge(self._opts, own)

    def record(self) -> dict[str, Any]:
        """The component's outputs: what the next run must hold to, even if this one fails."""
        digest = self._recorded.get("config") if self.state.run.is_targeted else self._digest
        found = {"identity": self.secrets.seal(self.identity), "config": digest}
        if self.cluster.kept_generations:
            found[generations.RECORD] = self.cluster.kept_generations
        return found

    def warnings(self) -> Iterator[str]:
        has_pack = policy_config.has_pack(self.cluster.catalog.folder)
        yield from (str(item) for item in self._findings if not (has_pack and item.code == ALL_TAINTED_CODE))
        for key in credentials_in_config(self.cluster.cloud.provider):
            yield (
                f"Pulumi keeps `{key}` in the state, as it does every setting of a provider; give it in the "
                "environment instead, and then rotate it"
            )


def _with_options(spec: ClusterSpec, opts: ResourceOptions) -> ClusterSpec:
    """`protect` and `retain_on_delete` mean what the settings `protect` and `retain` do."""
    if opts.protect is not None:
        spec = spec.model_copy(update={"protect": opts.protect})
    if opts.retain_on_delete:
        pools = {key: pool.model_copy(update={"retain": True}) for key, pool in spec.pools.items()}
        spec = spec.model_copy(update={"pools": pools})
    return spec


def _component_inputs(cluster: Cluster) -> dict[str, Any]:
    """What the policy pack and the plan read of a cluster."""
    spec = cluster.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"defaults"})
    found: dict[str, Any] = {"key": cluster.key, "name": cluster.name, "owner": cluster.owner, "spec": spec}
    if cluster.as_written or cluster.kept_generations:  # The policy pack cannot work these out.
        found["cloudNames"] = {key: pool.cloud_name for key, pool in cluster.pools.items()}
    return found
