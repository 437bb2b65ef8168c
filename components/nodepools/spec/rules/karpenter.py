"""Rules for a pool whose nodes Karpenter makes, on any cloud."""

import re

from nodepools import clouds
from nodepools.spec.hints import show
from nodepools.spec.karpenter import Budget
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter, RuleResult, amount

_MOST_BUDGETS = 49  # Karpenter takes 50, and one is ours.
_LONGEST_MINUTES = 10 * 365 * 24 * 60
_NAMED_SCHEDULE = "@(annually|yearly|monthly|weekly|daily|midnight|hourly)"
_CRON_FIELDS = (
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
)
"""Each field's lowest and highest number, and the names that stand for those from the lowest on."""


def check(pool: Pool, report: Reporter) -> None:
    if not pool.is_karpenter:
        offering = (cloud for cloud in clouds.all_clouds() if cloud.karpenter_kind)
        message = (
            f"Karpenter does not run on {pool.cloud.title}, only on "
            f"{' and '.join(cloud.title for cloud in offering)}; remove this, and use autoscale"
        )
        report.error("unsupported", "provisioner", message)
        return
    report = report.depends_on("provisioner")
    _place_in_cluster(pool, report)
    _bounds(pool, report)
    _alike(pool, report)
    _disruption(pool, report.under("karpenter"))
    for at, taint in pool.cloud.written_taints(pool.spec):
        if taint.key.startswith("karpenter.sh/"):
            report.error(
                "reserved-taint", at, f"Karpenter sets taints such as {show(taint.key)}; use another"
            )


def without_repeats(pool: Pool, results: list[RuleResult]) -> list[RuleResult]:
    """A pattern may match dozens of sizes, so a finding that holds for several is given for the first."""
    sizes = set(pool.sizes)
    first: dict[object, RuleResult] = {}
    for result in results:
        words = tuple(
            word for word in re.findall(r"[a-zA-Z][\w.-]*", result.finding.message) if word not in sizes
        )
        first.setdefault((result.finding.path, words), result)
    return list(first.values())


def _place_in_cluster(pool: Pool, report: Reporter) -> None:
    cluster = pool.cluster
    if pool.is_system:
        message = "Karpenter's own pods need a system pool that it does not run; remove one of the two"
        report.error("no-system-pool", "provisioner", message, "role")
    elif cluster.spec.existing:
        message = "Karpenter is set up only on a cluster that this stack makes; use the cloud's own pools"
        report.error("unsupported", "provisioner", message, "/existing")
    elif not any(each.is_system and each.min and not each.is_windows for each in cluster.pools.values()):
        message = "Karpenter needs a system pool that always has a node; add one with `role: system`"
        report.error(
            "no-system-pool", "provisioner", message, "/pools.*.role /pools.*.count /pools.*.autoscale"
        )


def _bounds(pool: Pool, report: Reporter) -> None:
    spec = pool.spec
    if spec.autoscale is None and spec.count is None:
        message = "Karpenter needs a limit; add such as `autoscale: {min: 0, max: 20}`"
        report.error("missing-key", "provisioner", message, "autoscale count")
    elif spec.count is not None:
        most = spec.autoscale.max if spec.autoscale else spec.count
        message = f"Karpenter makes nodes only for pods; write `autoscale: {{min: 0, max: {most}}}` instead"
        report.error("autoscale", "count", message)
    elif pool.min > 0:
        report.error("autoscale", "autoscale.min", "Karpenter keeps no minimum of nodes; write 0")


def _alike(pool: Pool, report: Reporter) -> None:
    """A pool has one image, so its sizes need the same one."""
    known = [machine for machine in pool.machines if machine]
    by_arch = {machine.arch or pool.arch: machine.size for machine in reversed(known)}
    by_gpu = {bool(machine.gpus) and machine.gpu_vendor: machine.size for machine in reversed(known)}
    if len(by_arch) > 1:
        message = f"{by_arch['amd64']} is x86 and {by_arch['arm64']} is ARM; make a pool for each"
        report.error("architecture", "size", message)
    elif len(by_gpu) > 1:
        message = f"{' and '.join(by_gpu.values())} need different drivers; make a pool for each kind"
        report.error("mixed-sizes", "size", message)


def _disruption(pool: Pool, report: Reporter) -> None:
    own = pool.spec.karpenter
    report.within("consolidateAfterMinutes", own.consolidate_after_minutes, 0, _LONGEST_MINUTES)
    report.within("terminationGraceMinutes", own.termination_grace_minutes, 0, _LONGEST_MINUTES)
    report.within("expireAfterDays", own.expire_after_days, 1, _LONGEST_MINUTES // (24 * 60))
    report.at_most("budgets", len(own.budgets), _MOST_BUDGETS, "budgets")
    for index, budget in enumerate(own.budgets):
        _budget(budget, report.under("budgets", index))


def _budget(budget: Budget, report: Reporter) -> None:
    amount(report, "nodes", budget.nodes)
    report.within("durationMinutes", budget.duration_minutes, 1, _LONGEST_MINUTES)
    if (budget.schedule is None) != (budget.duration_minutes is None):
        report.error("missing-key", "", "schedule and durationMinutes go together; give both or neither")
    if budget.schedule is not None and not _is_schedule(budget.schedule):
        message = f'{show(budget.schedule)} is not a schedule; write five fields, such as "0 9 * * mon-fri"'
        report.error("bad-time", "schedule", message)


def _is_schedule(text: str) -> bool:
    """The API server takes any five words, and Karpenter then consolidates nothing if it cannot read them."""
    if re.fullmatch(_NAMED_SCHEDULE, text):
        return True
    fields = text.lower().split(" ")
    return len(fields) == len(_CRON_FIELDS) and all(
        _is_range(item, *limits)
        for field, limits in zip(fields, _CRON_FIELDS, strict=True)
        for item in field.split(",")
    )


def _is_range(item: str, low: int, high: int, names: str) -> bool:
    if not (match := re.fullmatch(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/[1-9]\d?)?", item, re.ASCII)):
        return False
    numbers = {name: low + place for place, name in enumerate(names.split())}
    ends = [int(end) if end.isdigit() else numbers.get(end, -1) for end in match.groups() if end]
    return ends == sorted(ends) and all(low <= end <= high for end in ends)
