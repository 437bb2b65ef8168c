"""What a reviewer must know of a plan, the gravest first, and each thing once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.spec import catalog, prices
from nodepools.spec.grants import Grant
from nodepools_cli.api import ClusterPlan, Drift, Plan, PoolPlan
from nodepools_cli.api.cost import Cost, total
from nodepools_cli.api.plan import describe
from nodepools_cli.render.document import Item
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


def verdict(plan: Plan) -> str:
    if plan.locked:
        return "Locked."
    if violations := sum(item.blocks for item in plan.violations):
        return f"Blocked by {counted(violations, 'policy violation')}."
    if not plan.preview_ok:
        return "Refused." if all(error in plan.findings for error in plan.errors) else "The preview failed."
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
    for error in plan.errors:
        yield from (Item("error", text) for text in plan.findings.get(error, [error]))
    yield from (Item("policy", str(item)) for item in plan.violations if item.blocks)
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
    where = f"{counted(nodes, 'node')} of {listed(names, _NAMED)}"
    return f"all {where}" if whole and nodes > 1 else where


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
    pools = [(c, pool) for c, pool in pools if not pool.already_gone]
    pools.sort(key=lambda pair: ACTIONS.index(pair[1].action))
    disrupted = set()
    for cluster in plan.clusters:
        for edit in cluster.disrupted:
            if all(item.pool != edit.pool for item in (*cluster.blockers, *cluster.allowed)):
                name = f"{cluster.name}/{edit.pool}"
                disrupted.add(name)
                yield Item(
                    "disruption", f"{name}: {edit.reason}. Its pods go outside their disruption budgets."
                )
    evicting = (f"{c.name}/{pool.name}" for c, pool in pools if pool.evicts_outside_budgets)
    if names := listed(name for name in evicting if name not in disrupted):
        yield Item("evicts pods", f"Pods on {names} go outside their disruption budgets.")
    leaving = [(c, p) for c, p in pools if p.action in ("delete", "replace", "roll") or p.nodes_to_remove]
    for start, alike in grouped(leaving, lambda pair: _renewal(pair[1])).items():
        moves = [move for c, pool in alike for move in c.moves if move.pool == pool.name]
        pods = f", with {counted(sum(move.pods for move in moves), 'pod')} to move" if moves else ""
        yield Item("moves pods", f"{start} {_where(alike)}{pods}.")
    for cluster in plan.clusters:
        if lost := [item for item in cluster.fates if item.fate == "may be lost"]:
            yield Item("may lose", f"On {cluster.name}, {pods_by_workload(lost)}.")


def _access(plan: Plan) -> Iterator[str]:
    """A sentence for each holder. One that is the same on several clusters names them all."""
    sentences = []
    for cluster in plan.clusters:
        for who, grants in grouped(cluster.access, lambda grant: grant.who).items():
            rights = map(_right, grouped(grants, lambda grant: grant.what).values())
            sentences.append((f"{who} gains {listed(rights)}", cluster.name))
    for sentence, pairs in grouped(sentences, lambda pair: pair[0]).items():
        yield f"On {listed(name for _, name in pairs)}, {sentence}."


def _right(alike: Sequence[Grant]) -> str:
    namespaces = [grant.namespace for grant in alike if grant.namespace]
    if len(namespaces) < len(alike):
        return alike[0].what
    return f"{alike[0].what} in namespace {listed(namespaces)}"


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
    if any(pool.karpenter for cluster in plan.clusters for pool in cluster.pools) and after.min is not None:
        yield "The most is with every Karpenter pool full of its dearest size."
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
    return f"{item}. {item.remedy}" if item.remedy else str(item)


def _has_its_own_line(plan: Plan, logged: Problem | None) -> bool:
    """Whether the plan says elsewhere what the program has logged for users of plain `pulumi`."""
    if logged is None:
        return False
    if logged.code == "disruption":
        return any(item.pool == logged.subject for cluster in plan.clusters for item in cluster.disrupted)
    if logged.code == "retained":
        pools = (pool for cluster in plan.clusters for pool in cluster.pools if pool.action != "none")
        return plan.preview_ok and any(logged.subject in pool.retained for pool in pools)
    return logged.code == "drift"


def warnings(plan: Plan) -> list[Item]:
    """What is worth knowing, and stops nothing."""
    return [
        *(Item("drift", text) for text in dict.fromkeys(map(_drift, plan.drift))),
        *(Item("warning", text) for c in plan.clusters for text in _workloads(c, c.warnings)),
        *(Item("advisory", str(item)) for item in plan.violations if not item.blocks),
        *(
            Item("warning", text)
            for text in plan.warnings
            if not _has_its_own_line(plan, plan.reported.get(text))
        ),
    ]
