"""What a reviewer must know of a plan, the gravest first, and each thing once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodepools.run.report import WorkloadProblem
from nodepools.spec import catalog, prices
from nodepools_cli.api import ClusterPlan, Drift, Plan, PoolPlan
from nodepools_cli.api.cost import Cost, total
from nodepools_cli.api.plan import ALREADY_GONE, describe
from nodepools_cli.render.formatting import (
    ACTIONS,
    cost_change,
    counted,
    grouped,
    listed,
    money,
    pods_by_workload,
)

_NAMED = 5
"""The most pools or clusters that a sentence names. The rows have them all."""
_FINDINGS = re.compile(r"[^\n]*, and nothing was changed:\n  - (.*)", re.DOTALL)
"""A ConfigError or a FileError."""


class Item(NamedTuple):
    kind: str
    text: str
    """It may have several lines."""


def verdict(plan: Plan) -> str:
    if plan.locked:
        return "Locked."
    if violations := sum(item.blocks for item in plan.violations):
        return f"Blocked by {counted(violations, 'policy violation')}."
    if not plan.preview_ok:
        return "Refused." if all(map(_FINDINGS.fullmatch, plan.errors)) else "The preview failed."
    clusters = Counter[str](cluster.action for cluster in plan.clusters)
    pools = Counter[str](pool.action for cluster in plan.clusters for pool in cluster.pools)
    parts = [
        f"{counted(counts[action], noun)} to {action}"
        for action in ACTIONS[:-1]
        for noun, counts in (("cluster", clusters), ("pool", pools))
        if counts[action]
    ]
    if plan.steps:
        parts.append(f"{counted(len(plan.steps), 'resource')} outside the clusters to change")
    sentences = [counted(len(blockers), "blocker")] if (blockers := plan.blockers()) else []
    misfits = [item for cluster in plan.clusters for item in cluster.misfits]
    if refused := sum(bool(item["reason"]) for item in misfits):
        sentences.append(f"{counted(refused, 'workload')} with nowhere to run")
    if len(misfits) > refused:
        sentences.append(f"{counted(len(misfits) - refused, 'workload')} that may not start")
    if any(cluster.workload_caveats for cluster in plan.clusters):
        sentences.append("The workloads could not be counted")
    if plan.refusal() and not plan.refusal(allow_disruption=True):
        sentences.append("Needs --allow-disruption")
    sentences.append(", ".join(parts) or "No changes")
    if count := len(warnings(plan)):
        sentences.append(counted(count, "warning"))
    return ". ".join(sentences) + "."


def headline(plan: Plan) -> list[Item]:
    """What stops the run, what cannot be undone, what moves pods, who gains access, and the cost."""
    if not plan.preview_ok:
        return list(_obstacles(plan))
    return [
        *_obstacles(plan),
        *(Item("irreversible", text) for cluster in plan.clusters for text in cluster.irreversible),
        *_consented(plan),
        *_pods(plan),
        *(Item("new access", text) for text in _access(plan)),
        *([Item("cost", " ".join(_cost(plan)))] if plan.clusters else []),
    ]


def _workloads(cluster: ClusterPlan, problems: Sequence[WorkloadProblem]) -> Iterator[str]:
    for alike in grouped(problems, lambda item: (item.pool, item.reason)).values():
        yield describe(cluster.name, *alike)


def _obstacles(plan: Plan) -> Iterator[Item]:
    violations = [str(item) for item in plan.violations if item.blocks]
    for error in plan.errors:
        for violation in violations:  # A failed run's error ends with them.
            error = error.replace(f"\n{violation}", "")
        if findings := _FINDINGS.fullmatch(error):
            yield from (Item("error", finding) for finding in findings[1].split("\n  - "))
        else:
            yield Item("error", error)
    yield from (Item("policy", text) for text in violations)
    for cluster in plan.clusters:
        blockers = cluster.blockers_in_force(allow_disruption=plan.allow_disruption)
        yield from (Item("blocker", text) for text in _workloads(cluster, blockers))
        yield from (Item("workload", text) for text in cluster.workload_problems)


def _consented(plan: Plan) -> Iterator[Item]:
    """What would stop the run, or be warned of, if the user had not agreed to it."""
    for cluster in plan.clusters:
        blockers = cluster.blockers_in_force(allow_disruption=plan.allow_disruption)
        by_flag = [item for item in cluster.blockers if item not in blockers]
        for consent, problems in (
            ("--allow-disruption", by_flag),
            ("`drain.allowDisruption`", cluster.allowed),
        ):
            yield from (Item("allowed", f"by {consent}: {text}") for text in _workloads(cluster, problems))


def _where(pools: Sequence[tuple[ClusterPlan, PoolPlan]]) -> str:
    """Such as `all 7 nodes of shop`, or `2 nodes of shop/app`."""
    names, whole = [], not any(pool.nodes_to_remove for _, pool in pools)
    for name, alike in grouped(pools, lambda pair: pair[0].name).items():
        if len(alike) == len(alike[0][0].pools) > 1:
            names.append(name)
        else:
            names += [f"{name}/{pool.name}" for _, pool in alike]
            whole = False
    nodes = sum(len(pool.nodes_to_remove) or pool.nodes for _, pool in pools)
    return f"{'all ' * (whole and nodes > 1)}{counted(nodes, 'node')} of {listed(names, _NAMED)}"


def _renewal(pool: PoolPlan) -> str:
    """A sentence's start, which the nodes complete."""
    if pool.action == "delete":
        return "Removing pools deletes"
    if pool.action == "update":
        return "Shrinking removes"
    if not pool.renewed_by:
        return f"This run {pool.action}s"
    return f"Changing {listed((f'`{key}`' for key in pool.renewed_by), _NAMED)} {pool.action}s"


def _pods(plan: Plan) -> Iterator[Item]:
    pools = [(c, pool) for c in plan.clusters if c.action != "delete" for pool in c.pools if pool.nodes]
    pools = [(c, pool) for c, pool in pools if ALREADY_GONE not in pool.notes]
    pools.sort(key=lambda pair: ACTIONS.index(pair[1].action))
    disrupted = set()
    for cluster in plan.clusters:
        for text in cluster.disruptions:
            key = text.partition(": ")[0]
            if all(item.pool != key for item in (*cluster.blockers, *cluster.allowed)):
                disrupted.add(f"{cluster.name}/{key}")
                yield Item(
                    "disruption", f"{cluster.name}/{text}. Its pods go outside their disruption budgets."
                )
    evicting = (f"{c.name}/{pool.name}" for c, pool in pools if pool.evicts_outside_budgets)
    if names := listed(name for name in evicting if name not in disrupted):
        yield Item("evicts pods", f"Pods on {names} go outside their disruption budgets.")
    leaving = [(c, p) for c, p in pools if p.action in ("delete", "replace", "roll") or p.nodes_to_remove]
    for start, alike in grouped(leaving, lambda pair: _renewal(pair[1])).items():
        moves = [move for c, pool in alike for move in c.moves if move.pool == pool.name]
        pods = f", with {counted(sum(move.pods for move in moves), 'pod')} to move" * bool(moves)
        yield Item("moves pods", f"{start} {_where(alike)}{pods}.")
    for cluster in plan.clusters:
        if lost := [item for item in cluster.fates if item.fate == "may be lost"]:
            yield Item("may lose", f"On {cluster.name}, {pods_by_workload(lost)}.")
        if cluster.unchecked and not any(cluster.unchecked in item.reason for item in cluster.blockers):
            yield Item("unchecked", f"could not check the workloads of {cluster.name}: {cluster.unchecked}")


def _access(plan: Plan) -> Iterator[str]:
    """A sentence for each holder. One that is the same on several clusters names them all."""
    sentences = []
    for cluster in plan.clusters:
        for who, grants in grouped(cluster.access, lambda grant: grant.who).items():
            rights = (
                what
                + f" in namespace {listed(filter(None, (g.namespace for g in alike)))}"
                * all(g.namespace for g in alike)
                for what, alike in grouped(grants, lambda grant: grant.what).items()
            )
            sentences.append((f"{who} gains {listed(rights)}", cluster.name))
    for sentence, pairs in grouped(sentences, lambda pair: pair[0]).items():
        yield f"On {listed(name for _, name in pairs)}, {sentence}."


def _cost(plan: Plan) -> Iterator[str]:
    before = total(cluster.monthly_usd_before for cluster in plan.clusters)
    after = total(cluster.monthly_usd for cluster in plan.clusters)
    change = cost_change(before, after)
    if after.min is None:
        yield from _unknown_cost(plan)
    elif not change:
        yield f"Unchanged, at {money(after)} a month."
    elif before.min is None or before == Cost():
        yield f"{money(after)} a month."
    else:
        yield f"{change} a month, for a total of {money(after)}."
    for cluster in plan.clusters:
        if cluster.upgrade and (usd := cluster.upgrade.extended_support_usd_before):
            what = "goes on" if cluster.upgrade.extended_support_usd else "ends"
            yield f"On {cluster.name}, the extended-support charge of {money(Cost(usd, usd))} a month {what}."


def _unknown_cost(plan: Plan) -> Iterator[str]:
    by_region: dict[str | None, list[str]] = {}
    for cluster in plan.clusters:
        for pool in cluster.pools:
            if pool.monthly_usd.min is None:
                region = next((each.region for each in pool.prices if each.source == "unknown"), None)
                name = f"{cluster.name}/{pool.name}" if len(plan.clusters) > 1 else pool.name
                by_region.setdefault(region, []).append(name)
    parts = [
        f"{listed(names)} {'has' if len(names) == 1 else 'have'} no price in {region or 'its region'}"
        for region, names in by_region.items()
    ]
    if planes := [cluster.name for cluster in plan.clusters if cluster.base_usd.min is None]:
        parts.append(f"no price is known for the control plane of {listed(planes)}")
    yield f"Unknown, as {'; '.join(parts)}."
    if by_region:
        yield f"Run `{prices.REFRESH}`, or give your own in {catalog.OWN_FILE}."


def _drift(item: Drift) -> str:
    undone = "it back" if item.pool else "back what can change in place"
    return f"{item}" + f". A run with --refresh puts {undone}." * (item.kind in ("changed", "deleted"))


def _repeats(plan: Plan, warning: str) -> bool:
    """The program logs these for users of plain `pulumi`, and the plan has them in a line of their own."""
    pool, _, reason = warning.partition(": this evicts pods outside their disruption budgets: ")
    if any(f"{pool}: {reason}" in cluster.disruptions for cluster in plan.clusters):
        return True
    for item in plan.drift:
        if warning.startswith(
            f"{f'pool {item.pool}' if item.pool else 'the cluster'} was {item.kind} by hand"
        ):
            return True
    if retained := re.match(r"(\S+) was deployed with `retain`", warning):
        notes = (note for c in plan.clusters for p in c.pools if p.action != "none" for note in p.notes)
        return plan.preview_ok and any(note.startswith(f"{retained[1]} leaves") for note in notes)
    if untainted := re.match(r"(\S+)\.taints: system pool \S+ lacks its taint", warning):
        return any(f"Under {untainted[1]}, add `taints" in item.message for item in plan.violations)
    return False


def warnings(plan: Plan) -> list[Item]:
    """What is worth knowing, and stops nothing."""
    return [
        *(Item("drift", text) for text in dict.fromkeys(map(_drift, plan.drift))),
        *(Item("warning", text) for c in plan.clusters for text in _workloads(c, c.warnings)),
        *(Item("advisory", str(item)) for item in plan.violations if not item.blocks),
        *(Item("warning", text) for text in plan.warnings if not _repeats(plan, text)),
    ]
