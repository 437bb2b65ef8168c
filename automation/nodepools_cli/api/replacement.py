"""What `nodes replace` will do, or has done."""

from dataclasses import dataclass, field
from typing import Any

from nodepools.run.report import (
    ClusterReport,
    Preflight,
    ReplacedPool,
    WorkloadFate,
    WorkloadMove,
    WorkloadProblem,
)
from nodepools_cli.api.plan import PROBLEMS_IN_JSON, Plan, describe
from nodepools_cli.api.serialize import camel_case, to_json


@camel_case
@dataclass
class Replacement:
    """`nodes` are the names that were asked for."""

    stack: str
    cluster: str
    nodes: list[str]
    pools: list[ReplacedPool] = field(default_factory=list)
    blockers: list[WorkloadProblem] = field(default_factory=list)
    warnings: list[WorkloadProblem] = field(default_factory=list)
    moves: list[WorkloadMove] = field(default_factory=list)
    unready: dict[str, str] = field(default_factory=dict)
    """Afterwards: the workloads that were short of pods before the drain and still are, with the cause."""
    allowed: list[WorkloadProblem] = field(default_factory=list, kw_only=True)
    """The blockers and warnings that `drain.allowDisruption` lifts."""
    fates: list[WorkloadFate] = field(default_factory=list, kw_only=True)

    @classmethod
    def from_report(cls, stack: str, nodes: list[str], report: ClusterReport) -> "Replacement":
        assert report.replacement
        found = report.preflight or Preflight()
        return cls(
            stack,
            report.key,
            nodes,
            report.replacement.pools,
            found.blockers,
            found.warnings,
            found.moves,
            allowed=found.allowed,
            fates=found.fates,
        )

    def refusal(self) -> str | None:
        """Why `replace_nodes` would refuse, or None if it would go on."""
        if not self.blockers:
            return None
        heading = "nothing was changed, as the drain is blocked:"
        return "\n  - ".join([heading, *(describe(self.cluster, item) for item in self.blockers)])

    def to_json(self) -> dict[str, Any]:
        return to_json(self, PROBLEMS_IN_JSON)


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
