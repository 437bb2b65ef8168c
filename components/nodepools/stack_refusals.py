"""What rules out a run for reasons that no single cluster's component can see."""

import shutil
from collections.abc import Collection, Iterable, Iterator

from nodepools.discovery import names, refusals
from nodepools.discovery.live import tag_map
from nodepools.discovery.state import State
from nodepools.problem import Problem
from nodepools.run import engine
from nodepools.run.engine_process import EngineProcess
from nodepools.run.kind import HOW_TO_OVERRIDE
from nodepools.run.report import ClusterReport, Preflight, WorkloadProblem
from nodepools.spec import Cluster, Finding
from nodepools.spec.resolved import RETAIN_TAG


def find(clusters: Collection[Cluster], state: State) -> Iterator[Finding]:
    """All that state and the engine's flags rule out, for the clusters in config."""
    owners = {cluster.owner for cluster in clusters}
    for cluster in clusters:
        yield from refusals.against_state(cluster, state, owners)
    if state.run.is_update:
        for cluster in clusters:
            yield from _forced_replacements(cluster, state, state.run.engine)
            if state.run.process:
                yield from _missing_programs(cluster, state.run.process)


def of_removed_entries(clusters: Collection[Cluster], state: State) -> Iterator[Finding]:
    """The blockers of existing clusters that would lose pools undrained, as they have no entry any more.

    Each has a report, for the command to show.
    """
    run, owners = state.run, {cluster.owner for cluster in clusters}
    recorded = {
        outputs["identity"]["owner"]: (key, outputs["identity"])
        for type_ in names.CLUSTER_COMPONENTS.values()
        for key, outputs in state.all(type_).items()
        if "identity" in outputs
    }
    for owner, (key, was) in recorded.items():
        if was.get("existing") and owner not in owners and (pools := _deleted_pools(state, owner, recorded)):
            blocker = undrained(key, pools)
            report = ClusterReport(key=key, cloud=was["cloud"], name=was["name"], owner=owner)
            report.preflight = Preflight(blockers=[blocker])
            if run.request.report_dir:
                report.save(run.request.report_dir)
            if not (run.command_shows_plan or run.request.allow_disruption):
                yield Finding("error", "refused", (key,), f"{blocker.reason}. {HOW_TO_OVERRIDE}")


def undrained(key: str, pools: Iterable[str]) -> WorkloadProblem:
    """The blocker for the pools, by cloud name, of an existing cluster whose entry has gone."""
    listed = ", ".join(sorted(pools))
    reason = f"with its entry gone, each of its pools ({listed}) is deleted with its pods on it"
    problem = Problem("undrained", key, reason, "to drain it, first deploy `pools: {}`")
    return WorkloadProblem.of_cluster(problem, overridable=True)


def _deleted_pools(state: State, owner: str, owners: Collection[str]) -> list[str]:
    retained = engine.run_sync(engine.retained_on_delete())
    # A name ends in its owner, and one owner can end in another.
    longer = tuple(f"-{other}" for other in owners if other.endswith(f"-{owner}"))
    found = []
    for type_ in set(names.POOL_TYPES.values()):
        for name, outputs in state.all(type_).items():
            stays = (
                RETAIN_TAG in tag_map(outputs.get("tags")) if retained is None else (type_, name) in retained
            )
            if name.endswith(f"-{owner}") and not name.endswith(longer) and not stays:
                found.append(name.removesuffix(f"-{owner}"))
    return found


def _forced_replacements(cluster: Cluster, state: State, process: EngineProcess) -> Iterator[Finding]:
    """With --replace the provider makes a second one under the same name, which no cloud allows."""
    cloud = cluster.cloud
    replaced = {tuple(urn.rpartition("$")[2].split("::")[-2:]) for urn in state.urns if process.replaces(urn)}
    if (cloud.cluster_type, names.cluster_resource(cloud.name, cluster.owner)) in replaced:
        yield refusals.refuse(
            cluster, "", "--replace cannot replace a cluster; add a new one under another key and name"
        )
    for key, pool in cluster.pools.items():
        if (names.POOL_TYPES[pool.kind], names.logical(pool.cloud_name, cluster.owner)) in replaced:
            message = "--replace would make this pool again under the same name, which fails; change its "
            yield refusals.refuse(cluster, "", f"{message}`revision` instead", key)


def _missing_programs(cluster: Cluster, process: EngineProcess) -> Iterator[Finding]:
    """The providers run these, and get the engine's PATH."""
    for program, page in cluster.cloud.required_programs.items():
        if not shutil.which(program, path=process.environment.get("PATH")):
            message = f"the {program} CLI is not on PATH, and {cluster.cloud.title} needs it; install it"
            yield refusals.refuse(cluster, "", f"{message} ({page})")
