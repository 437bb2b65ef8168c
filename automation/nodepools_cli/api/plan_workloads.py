"""Adds to a plan where the given workloads would run on its pools."""

from nodepools.spec.stackfile import StackFile
from nodepools_cli.api.driver import RunResult
from nodepools_cli.api.events import resource_name
from nodepools_cli.api.plan import Plan
from nodepools_cli.fit import Workloads, fit, zones
from nodepools_cli.fit.report import NO_WORKLOADS


def place(plan: Plan, workloads: Workloads, only: str | None, config: StackFile, run: RunResult) -> None:
    """Fit the workloads on the cluster `only`, or on every cluster that stays."""
    chosen = [item for item in plan.clusters if only in (None, item.name) and item.action != "delete"]
    if plan.preview_ok and not chosen:
        plan.errors.append("there is no cluster for the workloads to run on; add one, or leave them out")
    resources = [
        (step.type, resource_name(step.urn), step.new.inputs or {}) for step in run.events.steps if step.new
    ]
    for item in chosen:
        if not (cluster := config.clusters.get(item.name)):
            item.workloads = []
            item.workload_caveats = [
                "It is not in the stack file, so its nodes are not known; use --cluster."
            ]
            continue
        live = {pool.name: pool.zones for each in run.reports if each.key == item.name for pool in each.pools}
        known = zones.of_network(cluster, resources) or zones.of_pools(cluster, live)
        report = fit(cluster, zones.knowing(workloads, cluster, known))
        refused = [each for each in report.system_pods if not each.fits]
        item.workloads = [each.to_json() for each in (*report.workloads, *refused)]
        item.workload_caveats = [
            f"{each.kind} {each.name} is not checked. {each.advice}" for each in report.unchecked
        ]
        if not report.workloads:
            item.workload_caveats.append(NO_WORKLOADS)
        if report.accepted:
            plan.warnings.append(
                f"workloads on {item.name}: accepted unchecked: {', '.join(report.accepted)}"
            )
