"""What rules out a run for reasons that no single cluster's component can see."""

from collections.abc import Collection, Iterable, Iterator

from nodepools.discovery import names, refusals
from nodepools.discovery.live import tag_map
from nodepools.discovery.state import State
from nodepools.run import engine
from nodepools.run.report import ClusterReport, Preflight, WorkloadProblem
from nodepools.spec import Cluster, Finding
from nodepools.spec.resolved import RETAIN_TAG


def undrained(key: str, pools: Iterable[str]) -> WorkloadProblem:
    """The blocker for the pools, by cloud name, of an existing cluster whose entry has gone."""
    return WorkloadProblem(
        workload=f"cluster/{key}",
        pool="",
        reason=(
            f"with its entry gone, each of its pools ({', '.join(sorted(pools))}) is deleted with its pods "
            "on it; to drain it, first deploy `pools: {}`"
        ),
        overridable=True,
    )


def removed_entries(state: State, owners: Collection[str]) -> Iterator[ClusterReport]:
    """A report for each existing cluster that would lose pools undrained, as it has no entry any more.

    `owners` are those of the entries in config.
    """
    recorded = {
        outputs["identity"]["owner"]: (key, outputs["identity"])
        for type_ in names.CLUSTER_COMPONENTS.values()
        for key, outputs in state.all(type_).items()
        if "identity" in outputs
    }
    for owner, (key, was) in recorded.items():
        if was.get("existing") and owner not in owners and (pools := _deleted_pools(state, owner, recorded)):
            found = Preflight(blockers=[undrained(key, pools)])
            yield ClusterReport(key=key, cloud=was["cloud"], name=was["name"], owner=owner, preflight=found)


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


def forced_replacements(cluster: Cluster, state: State) -> Iterator[Finding]:
    """With --replace the provider makes a second one under the same name, which no cloud allows."""
    cloud = cluster.cloud
    replaced = {tuple(urn.rpartition("$")[2].split("::")[-2:]) for urn in engine.replaced(state.urns)}
    if (cloud.cluster_type, names.cluster_resource(cloud.name, cluster.owner)) in replaced:
        yield refusals.refuse(
            cluster, "", "--replace cannot replace a cluster; add a new one under another key and name"
        )
    for key, pool in cluster.pools.items():
        if (names.POOL_TYPES[pool.kind], names.logical(pool.cloud_name, cluster.owner)) in replaced:
            message = "--replace would make this pool again under the same name, which fails; change its "
            yield refusals.refuse(cluster, "", f"{message}`revision` instead", key)


def missing_programs(cluster: Cluster) -> Iterator[Finding]:
    for program, page in cluster.cloud.required_programs.items():
        if engine.lacks_program(program):
            message = f"the {program} CLI is not on PATH, and {cluster.cloud.title} needs it; install it"
            yield refusals.refuse(cluster, "", f"{message} ({page})")
