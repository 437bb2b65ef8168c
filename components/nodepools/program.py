"""The whole Pulumi program: read the stack's config, build one component per cluster, export."""

import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pulumi

import nodepools
from nodepools import enforcement, stack_refusals
from nodepools.component import NodePoolComponent, build, stop_on_errors
from nodepools.discovery import names, refusals
from nodepools.discovery.secrets import Secrets
from nodepools.discovery.state import State, stack_state
from nodepools.handover import clean_stop
from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.run import approval, engine
from nodepools.run.report import ALLOW_DISRUPTION, REPORT_DIR, disruption_allowed, nodes_to_replace
from nodepools.spec import Finding, UserError, parse_clusters, stackfile
from nodepools.spec.config_file import CLUSTERS, EXTENDS
from nodepools.spec.findings import KeyPath

_SCRIPTS = ("preScript", "postScript", "bootstrapArgs")


def deploy(opts: pulumi.ResourceOptions | None = None) -> dict[str, NodePoolComponent]:
    """Deploy `nodepools:clusters`, and export the stack output `clusters`. `opts` go to every component."""
    # The SDKs make many objects that last until exit, so the default of 700 collects far too often.
    gc.set_threshold(100_000)
    project, stack = pulumi.get_project(), pulumi.get_stack()
    key, raw = stackfile.from_engine(pulumi.runtime.get_config, project, CLUSTERS)
    _, extends = stackfile.from_engine(pulumi.runtime.get_config, project, EXTENDS)
    try:
        process, folder = engine.find_process(), stackfile.project_dir(Path("any"))
        file = (process and process.config_file) or stackfile.path_of(folder, stack)
        if engine.is_update():
            stackfile.refuse_dropped_settings(file, folder)
        is_secret = pulumi.runtime.is_config_secret(key)
        secure = stackfile.secure_paths(file) if is_secret else []
        texts = list(_secret_texts(raw, secure)) if is_secret else []
        layers = stackfile.extended(file, folder, raw, extends) if extends else None
        merged = layers.value if layers else raw
        approval.check(merged)
        clusters, findings = parse_clusters(merged, project, stack, secure)
        if layers:
            findings = [layers.locate(finding) if finding.path else finding for finding in findings]
        # The file still shows what an unquoted number was before Pulumi read it.
        altered = {finding.path: finding for finding in stackfile.lost_information(file)}
        findings = [*altered.values(), *(finding for finding in findings if finding.path not in altered)]
        stop_on_errors(findings, Secrets(texts))
    except UserError as error:
        raise pulumi.RunError(str(error)) from None
    engine.end_quietly_on_interrupt()
    clean_stop.begin()
    enforcement.check(clusters.values(), opts)
    state = stack_state()
    deployed = {key for type_ in names.CLUSTER_COMPONENTS.values() for key in state.all(type_)}
    if nodes_to_replace() and deployed - clusters.keys():  # A component checks only its own entry.
        raise pulumi.RunError(PENDING_EDITS)
    owners = {cluster.owner for cluster in clusters.values()}
    refused = [
        item for cluster in clusters.values() for item in refusals.against_state(cluster, state, owners)
    ]
    if engine.is_update():
        for cluster in clusters.values():
            refused += stack_refusals.forced_replacements(cluster, state)
            refused += stack_refusals.missing_programs(cluster)
    stop_on_errors(refused, Secrets(texts))
    if engine.is_update():
        stop_on_errors(_removed_entries(state, owners), Secrets(texts))

    components: dict[str, NodePoolComponent] = {}
    for name, cluster in clusters.items():
        component = getattr(nodepools, cluster.cloud.component)
        components[name] = component(name, cluster.spec, opts, secrets=texts, _build=False)
    build(list(components.values()))
    pulumi.export("clusters", {name: component.outputs for name, component in components.items()})
    return components


def _removed_entries(state: State, owners: set[str]) -> Iterator[Finding]:
    """The blockers of entries that have gone. The command shows those itself, from the reports."""
    for_command = bool(os.environ.get(REPORT_DIR)) and pulumi.runtime.is_dry_run()
    override = f"To go on regardless, set {ALLOW_DISRUPTION}=1 or pass --allow-disruption."
    for report in stack_refusals.removed_entries(state, owners):
        report.save()
        if report.preflight and not for_command:
            for item in report.preflight.blockers_in_force(allow_disruption=disruption_allowed()):
                yield Finding("error", "refused", (report.key,), f"{item.reason}. {override}")


def _secret_texts(raw: Any, paths: list[KeyPath]) -> Iterator[str]:
    """The engine says only that some value is secret. The stack file says which; without it, scripts are."""
    for path, value in _leaves(raw, ()):
        if any(path[: len(secure)] == secure for secure in paths) or (
            not paths and path[-1:] and path[-1] in _SCRIPTS
        ):
            yield str(value)


def _leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif value is not None:
        yield path, value
