"""What `nodes replace` will do, or has done."""

from pydantic import Field

from nodepools.record import Record
from nodepools.run.report import (
    ClusterReport,
    Preflight,
    ReplacedPool,
    WorkloadFate,
    WorkloadMove,
    WorkloadProblem,
)
from nodepools_cli.api.plan import Plan, describe


class Replacement(Record):
    """A `nodes replace` as it was checked, or once it is done. `nodes` are the names that were asked for."""

    stack: str
    cluster: str
    nodes: list[str]
    pools: list[ReplacedPool] = Field(default_factory=list)
    blockers: list[WorkloadProblem] = Field(default_factory=list)
    warnings: list[WorkloadProblem] = Field(default_factory=list)
    moves: list[WorkloadMove] = Field(default_factory=list)
    unready: dict[str, str] = Field(default_factory=dict)
    """Afterwards: the workloads that were short of pods before the drain and still are, with the cause."""
    allowed: list[WorkloadProblem] = Field(default_factory=list)
    """The blockers and warnings that `drain.allowDisruption` lifts."""
    fates: list[WorkloadFate] = Field(default_factory=list)

    @classmethod
    def from_report(cls, stack: str, nodes: list[str], report: ClusterReport) -> "Replacement":
        assert report.replacement
        found = report.preflight or Preflight()
        return cls(
            stack=stack,
            cluster=report.key,
            nodes=nodes,
            pools=report.replacement.pools,
            blockers=found.blockers,
            warnings=found.warnings,
            moves=found.moves,
            allowed=found.allowed,
            fates=found.fates,
        )

    def refusal(self) -> str | None:
        """Why `replace_nodes` would refuse, or None if it would go on."""
        if not self.blockers:
            return None
        heading = "nothing was changed, as the drain is blocked:"
        return "\n  - ".join([heading, *(describe(self.cluster, item) for item in self.blockers)])


def other_changes(plan: Plan, replacement: Replacement | None) -> list[str]:
    """What the engine would do beside the replacement."""
    found = list(map(str, plan.steps))
    resumed = {(replacement.cluster, p.name) for p in replacement.pools if p.resumed} if replacement else ()
    for cluster in plan.clusters:
        if cluster.action != "none":
            found.append(f"{cluster.action} cluster {cluster.name}")
        for pool in cluster.pools:
            # After a kill, `recover` records the grown pool. Its update only puts the state right again.
            expected = (cluster.name, pool.name) in resumed and pool.action == "update" and not pool.causes
            if pool.action != "none" and not expected:
                found.append(f"{pool.action} pool {cluster.name}/{pool.name}")
    return found
