"""The whole Pulumi program: read the stack's config, build one component per cluster, export."""

import gc
from pathlib import Path

import pulumi

from nodepools import enforcement, stack_refusals
from nodepools.component import NodePoolComponent, build
from nodepools.declaration import refusal, stop_on_errors
from nodepools.discovery import names
from nodepools.discovery.secrets import Secrets
from nodepools.discovery.state import stack_state
from nodepools.handover import clean_stop
from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.run import approval, engine
from nodepools.run.kind import Run
from nodepools.spec import Cluster, UserError, stackfile
from nodepools.spec.config_file import CLUSTERS, EXTENDS
from nodepools.spec.given import GivenClusters
from nodepools.spec.located import FileError


def deploy(opts: pulumi.ResourceOptions | None = None) -> dict[str, NodePoolComponent]:
    """Deploy `nodepools:clusters`, and export the stack output `clusters`. `opts` go to every component."""
    # The SDKs make many objects that last until exit, so the default of 700 collects far too often.
    gc.set_threshold(100_000)
    try:
        clusters, secrets = _read_config(engine.current_run())
    except FileError as error:
        raise refusal(error, Secrets()) from None
    except UserError as error:
        raise pulumi.RunError(str(error)) from None
    clean_stop.begin()
    enforcement.check(clusters.values(), opts)
    _check_against_state(clusters, Secrets(secrets))

    components: dict[str, NodePoolComponent] = {}
    for name, cluster in clusters.items():
        component = cluster.cloud.component()
        components[name] = component(name, cluster.spec, opts, secrets=secrets, _build=False)
    build(list(components.values()))
    pulumi.export("clusters", {name: component.outputs for name, component in components.items()})
    return components


def _read_config(run: Run) -> tuple[dict[str, Cluster], list[str]]:
    """The clusters in config, if they pass every rule, and the texts in them that are secret."""
    project, stack, folder = pulumi.get_project(), pulumi.get_stack(), stackfile.project_dir(Path("any"))
    key, value = stackfile.from_engine(pulumi.runtime.get_config, project, CLUSTERS)
    _, extends = stackfile.from_engine(pulumi.runtime.get_config, project, EXTENDS)
    file = (run.process and run.process.config_file) or stackfile.path_of(folder, stack)
    is_secret = pulumi.runtime.is_config_secret(key)
    given = GivenClusters(file, folder, value, extends, is_secret=is_secret, strict=run.is_update)
    approval.check(given.merged, run.request)
    clusters, findings = given.parse(project, stack)
    stop_on_errors(findings, Secrets(given.secrets))
    return clusters, given.secrets


def _check_against_state(clusters: dict[str, Cluster], secrets: Secrets) -> None:
    """End the run for what no single cluster's component can see."""
    state = stack_state()
    deployed = {key for type_ in names.CLUSTER_COMPONENTS.values() for key in state.all(type_)}
    if state.run.request.replace_nodes and deployed - clusters.keys():
        raise pulumi.RunError(PENDING_EDITS)
    stop_on_errors(stack_refusals.find(clusters.values(), state), secrets)
    if state.run.is_update:
        stop_on_errors(stack_refusals.of_removed_entries(clusters.values(), state), secrets)
