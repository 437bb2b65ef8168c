"""Turns the problems into the report: one line for each workload, and what consent lifts."""

from collections.abc import Iterable

from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.problems import Problem
from nodepools.run import report

_CONSENT = ". Or, if it may be lost, name it in `drain.allowDisruption`"


def of(problems: Iterable[Problem], plan: NodePlan) -> report.Preflight:
    def pool(problem: Problem) -> str:
        return problem.pool or plan.pool_of[problem.node]

    def entries(found: Iterable[Problem]) -> list[report.WorkloadProblem]:
        return merge(
            report.WorkloadProblem(
                workload=each.workload,
                pool=pool(each),
                reason=each.reason,
                overridable=each.blocks and not each.final and each.node not in plan.deleted,
            )
            for each in found
        )

    everything = list(dict.fromkeys(problems))
    lifted = [each for each in everything if plan.drain.allows_disruption(each.workload)]
    in_force = [each for each in everything if not plan.drain.allows_disruption(each.workload)]
    blockers = entries(each for each in in_force if each.blocks)
    harmful = {each.workload for each in in_force if each.harms_others}
    for blocker in blockers:
        if blocker.workload not in harmful:
            blocker.reason += _CONSENT
    blocked = {blocker.workload for blocker in blockers}
    abandoned: dict[str, set[str]] = {}
    for each in in_force:
        emptied = (each.node in plan.rolled or each.node in plan.drained) and each.node not in plan.deleted
        if each.blocks and not each.final and (emptied or each.disruption):
            abandoned.setdefault(pool(each), set()).add(each.workload)
    disruptions = sorted({(pool(each), each.disruption) for each in everything if each.disruption})
    return report.Preflight(
        blockers=blockers,
        warnings=entries(each for each in in_force if each.workload not in blocked),
        allowed=entries(lifted),
        abandoned={key: sorted(names) for key, names in abandoned.items()},
        disruptions=[report.Disruption(pool=key, reason=reason) for key, reason in disruptions],
    )


def merge(problems: Iterable[report.WorkloadProblem]) -> list[report.WorkloadProblem]:
    """One entry for each workload, with each kind of reason that it has."""
    by_workload: dict[str, list[report.WorkloadProblem]] = {}
    for problem in sorted(problems, key=lambda each: (each.workload, each.overridable, each.pool)):
        by_workload.setdefault(problem.workload, []).append(problem)
    return [
        report.WorkloadProblem(
            workload=workload,
            pool=found[0].pool,
            reason=". It also ".join(_one_for_each_fix([each.reason for each in found])),
            overridable=all(each.overridable for each in found),
        )
        for workload, found in by_workload.items()
    ]


def _one_for_each_fix(reasons: list[str]) -> list[str]:
    """The pods of a StatefulSet may each have the same trouble, with a claim or a zone of their own."""
    by_fix: dict[str, str] = {}
    for reason in reasons:
        by_fix.setdefault(reason.rpartition("; ")[2], reason)
    return list(by_fix.values())
