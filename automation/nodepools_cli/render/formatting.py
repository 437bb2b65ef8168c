"""The rows and phrases of a plan."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from nodepools.run.report import WorkloadFate, ways
from nodepools.spec.prices import PriceSource
from nodepools_cli.api import ClusterPlan, Plan, PoolPlan
from nodepools_cli.api.cost import Cost, bootstrap_size, total
from nodepools_cli.api.plan import Cause, Step

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
ACTIONS = ("delete", "replace", "roll", "update", "create", "none")
"""The gravest first."""
_FATES = (
    ("moves", "moves"),
    ("finishes", "waits for the end of"),
    ("goes with its node", "ends with their nodes"),
    ("may be lost", "may lose"),
)
UNKNOWN = "unknown"
_FEW = 3
"""Up to this many like resources are named, and more are counted."""
_KARPENTER_RELEASES = 2
"""Its CRDs, and its controller."""


class ChangeRow(NamedTuple):
    """Pools that change alike, with their totals. `pools` is empty for the cluster's own resources."""

    pools: list[str]
    action: str
    nodes: int
    cost: list[str]
    """The monthly cost, and then any change to it."""
    why: list[Cause | str]


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """`a, b and c`, or with more than `most`, `a, b and 5 more`."""
    items = list(names)
    if most and len(items) > most + 1:
        items[most:] = [f"{len(items) - most} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def money(cost: Cost, sign: bool = False) -> str:
    if cost.min is None or cost.max is None:
        return UNKNOWN
    # A change can raise the least and lower the most, as a move from Karpenter to a fixed count does.
    ends = (cost.max, cost.min) if cost.max < 0 < cost.min else (cost.min, cost.max)
    low, high = (f"{'-' if usd < 0 else '+' if sign else ''}${abs(usd):,.2f}" for usd in ends)
    return low if low == high else f"{low} to {high}"


def cost_change(before: Cost, after: Cost) -> str:
    change = after + -before
    return "" if change == Cost() else money(change, sign=True)


def _monthly(before: Cost, after: Cost) -> list[str]:
    change = cost_change(before, after)
    if after == Cost() and change:
        return [change]
    if change and before != Cost() and after.min is not None:
        return [money(after), f"({change})"]
    return [money(after)]


def steps(found: Sequence[Step], named: bool = True) -> Iterator[str]:
    """Steps as lines. Like steps are counted by type, but what is deleted or replaced is always named.

    Karpenter's parts count as one thing when they come or go with its controller.
    """
    for op, verb in (("create", "install"), ("delete", "uninstall")):
        parts = [step for step in found if step.of_karpenter and step.op == op]
        if sum(step.kind == "Release" for step in parts) == _KARPENTER_RELEASES:
            yield f"{verb} Karpenter, with its role and interruption queue ({len(parts)} resources)"
            found = [step for step in found if step not in parts]
    for (op, properties), alike in grouped(found, lambda step: (step.op, step.properties)).items():
        types = Counter(step.kind for step in alike).most_common()
        what = f"{listed(properties)} of " if properties else ""
        if (named and len(alike) <= _FEW) or op in ("delete", "replace"):
            yield from map(str, alike)
            continue
        if len(types) > _FEW:
            what += f"{len(alike)} resources: "
        if op != "create" and len(types) > _FEW + 1:
            types[_FEW:] = [("others", sum(count for _, count in types[_FEW:]))]
        yield f"{op} {what}{listed(f'{count} {name}' for name, count in types)}"


def _why(cluster: ClusterPlan, pool: PoolPlan) -> Iterator[Cause | str]:
    """Why a pool changes, with what renews its nodes first. It repeats no value of the cluster's row."""
    own = {cause.setting: cause for cause in pool.causes if cause not in cluster.causes}
    for setting in pool.renewed_by:
        yield own.pop(setting) if setting in own else f"because of the cluster's `{setting}`"
    if pool.renewed_by and own:
        yield "and along with that:"
    yield from own.values()
    inherited = (cause.setting for cause in pool.causes if cause in cluster.causes)
    if others := [f"`{setting}`" for setting in inherited if setting not in pool.renewed_by]:
        yield f"takes the cluster's {listed(others)}"
    # No setting explains a change that a transformation made, or one that a refresh takes back.
    unexplained = {"roll": not pool.renewed_by, "update": not (pool.causes or pool.notes)}
    if unexplained.get(pool.action):
        yield from steps(pool.steps)
    if pool.image:
        yield Cause("image", pool.image.before, pool.image.after)
    yield from pool.notes
    if pool.action != "none":
        yield from _karpenter_costs(pool)


def _karpenter_costs(pool: PoolPlan) -> Iterator[str]:
    """What makes its range so wide, and where in that range it is."""
    if (own := pool.karpenter) and (pool.action == "create" or pool.monthly_usd != pool.monthly_usd_before):
        each = "" if own.node_monthly_usd.min is None else f", each at {money(own.node_monthly_usd)} a month"
        yield f"Karpenter makes up to {counted(own.max_nodes, 'node')} of {' or '.join(own.sizes)}{each}"
    if pool.monthly_usd_now and pool.monthly_usd_now.min is not None:
        yield f"today's nodes cost {money(pool.monthly_usd_now)} a month"


def _cluster_details(cluster: ClusterPlan) -> Iterator[Cause | str]:
    """What changes besides the pools. The dozens of resources of a new or deleted cluster are counted."""
    if cluster.action in ("create", "delete"):
        counts = Counter(step.op for step in cluster.steps)
        yield from (f"{op} {counted(count, 'resource')} besides the pools" for op, count in counts.items())
        return
    yield from cluster.causes
    yield from steps(cluster.steps, named=not cluster.causes)
    if addons := cluster.upgrade.addons if cluster.upgrade else {}:
        yield f"after the nodes, {counted(len(addons), 'add-on')}:"
        yield from (Cause(name, change.before, change.after) for name, change in addons.items())


def base_label(cluster: ClusterPlan) -> str:
    return "control plane and bootstrap node" if bootstrap_size(cluster.cloud) else "control plane"


def pods_by_workload(items: Iterable[WorkloadFate]) -> str:
    """Such as `4 pods: 3 of shop/web and 1 of shop/db`."""
    pods = Counter[str]()
    for item in items:
        pods[item.workload] += item.pods
    each = (f"{count} of {workload}" for workload, count in pods.most_common())
    return f"{counted(pods.total(), 'pod')}: {listed(each, 10)}"


def fates(found: Iterable[WorkloadFate]) -> Iterator[str]:
    """A line for each fate that some pod has."""
    by_fate = grouped(found, lambda item: str(item.fate))
    for fate, verb in _FATES:
        if alike := by_fate.get(fate):
            yield f"{verb} {pods_by_workload(alike)}"


def rows(cluster: ClusterPlan) -> list[ChangeRow]:
    """The cluster's own row, then the pools', the gravest first. Unchanged pools share the last."""

    def likeness(pool: PoolPlan) -> Hashable:
        # Nothing but its cost tells one new pool from another.
        return pool.action, *_why(cluster, pool), pool.monthly_usd if pool.action == "create" else None

    base = _monthly(cluster.base_usd_before, cluster.base_usd)
    found = [ChangeRow([], cluster.action, 0, base, list(_cluster_details(cluster)))]
    for pools in grouped(sorted(cluster.pools, key=lambda p: ACTIONS.index(p.action)), likeness).values():
        names = [pool.name for pool in pools]
        cost = _monthly(total(p.monthly_usd_before for p in pools), total(p.monthly_usd for p in pools))
        pods = fates(item for item in cluster.fates if item.pool in names)
        how = ways(move for move in cluster.moves if move.pool in names)
        why = [*_why(cluster, pools[0]), *pods, *how]
        found.append(ChangeRow(names, pools[0].action, sum(pool.nodes for pool in pools), cost, why))
    return found


def peak(cluster: ClusterPlan) -> str:
    """The most nodes that the cluster will have during the run, if that is known."""
    parts, quota = [], cluster.quota
    if cluster.peak_nodes is not None and cluster.peak_nodes != (quota and quota.nodes):
        parts.append(f"peaks at {counted(cluster.peak_nodes, 'node')}")
    if quota:
        sizes = ", ".join(f"{count} {size}" for size, count in quota.extra_nodes_by_size.items())
        spread = quota.vcpus - quota.fewest_vcpus if quota.vcpus and quota.fewest_vcpus else 0
        parts.append(
            f"the quota must hold {_machines(quota.nodes, quota.vcpus, spread)}, which is "
            f"{_machines(quota.extra_nodes, quota.extra_vcpus, spread)} more than now ({sizes})"
        )
    return "; ".join(parts)


def _machines(nodes: int, vcpus: int | None, spread: int) -> str:
    """`spread` is how many vCPUs fewer it may be."""
    number = "an unknown number of" if vcpus is None else f"{vcpus - spread} to {vcpus}" if spread else vcpus
    return f"{counted(nodes, 'node')} and {number} vCPUs"


def _prices(cluster: ClusterPlan) -> str:
    """Where its prices come from. It names pools where they differ."""
    pools: dict[PriceSource, list[str]] = {}
    for pool in cluster.pools:
        for source in pool.prices:
            if source.source != "unknown":
                pools.setdefault(source, []).append(pool.name)
    if len(pools) == 1:
        return str(next(iter(pools)))
    return "; ".join(f"{source} ({', '.join(names)})" for source, names in pools.items())


def footnotes(plan: Plan) -> Iterator[str]:
    """Which policies judged the plan, and where its prices come from."""
    if plan.policies_ran:
        passed = "Policies pass. " if plan.preview_ok and not plan.violations else ""
        yield f"{passed}Policy file: {plan.policy_config or 'none, so each policy has its default level'}"
    clusters = plan.clusters if plan.preview_ok else []
    for sources, alike in grouped(clusters, _prices).items():
        if sources:
            yield f"Prices for {listed(cluster.name for cluster in alike)}: {sources}."
    for cluster in clusters:
        for pool in cluster.pools:
            if pool.karpenter and (sizes := listed(pool.karpenter.unpriced_sizes, _FEW)):
                yield f"The cost of {cluster.name}/{pool.name} leaves out {sizes}, for lack of a price."
