"""Rules for system pools."""

from nodepools.spec.hints import show
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter
from nodepools.spec.taints import SYSTEM_KEY, SYSTEM_TAINT, Taint, isolates_system_pods

SYSTEM_TAINT_CODE = "system-taint"
"""An error for `validate`. In a run, the policy system-pool-taint finds it instead."""
ALL_TAINTED_CODE, ROOM_POLICY = "all-tainted", "untainted-pool"
"""A warning, and the policy whose exemptions lift it. In a run with policies, that one finds it instead."""


def keeps_off_system_pods(taint: Taint) -> bool:
    """Whether this taint is one that the cluster's own pods, such as CoreDNS, do not tolerate."""
    return taint.reserves_node and taint.key != SYSTEM_KEY


def check_any_cloud(pool: Pool, report: Reporter) -> None:
    if pool.is_system and not isolates_system_pods(pool.taints):
        fix = (
            f'add "{SYSTEM_TAINT}" to taints'
            if pool.spec.taints
            else f'add the line: taints: ["{SYSTEM_TAINT}"]'
        )
        message = f"system pool {pool.key} lacks its taint; {fix}"
        report.error(SYSTEM_TAINT_CODE, "taints", message, f"role {pool.cloud.taint_settings}")


def check(pool: Pool, report: Reporter) -> None:
    if not pool.is_system:
        return
    report, cloud = report.depends_on("role"), pool.cloud
    strict = cloud.requires_system_pool
    if pool.is_spot:
        at, fix = ("spot", "set spot: false on it") if pool.spec.spot else ("size", "choose another size")
        report.error("system-spot", at, f"a system pool cannot be spot; {fix}")
    if pool.is_windows:
        at = "os" if pool.spec.os == "windows" else cloud.os_settings[-1]
        report.error("system-os", at, "a system pool cannot run Windows; set os: linux on it")
    if pool.min in (0, 1):
        at = "autoscale.min" if pool.spec.autoscale else "count"
        risk = "has no spare" if pool.min else "leaves the cluster's own pods nowhere to run"
        message = f"a system pool of {pool.min} {'node' if pool.min else 'nodes'} {risk}; use 2 or 3"
        report.add(
            "error" if strict and not pool.min else "warning", "system-count", at, message, "autoscale"
        )
    for at_taint, taint in pool.cloud.written_taints(pool.spec):
        is_trouble = taint.hard if strict else keeps_off_system_pods(taint)
        if is_trouble and taint.key.lower() != SYSTEM_KEY.lower():
            risk = f"{cloud.title} refuses" if strict else "CoreDNS does not tolerate"
            message = f"{risk} {show(str(taint))} on a system pool; remove it, or use PreferNoSchedule"
            report.add("error" if strict else "warning", "system-extra-taint", at_taint, message)
    for machine in filter(None, pool.machines):
        if cloud.refuses_system_size(machine):
            message = f"{machine.size} is too small for a system pool; use 2 vCPUs and 4 GiB or more"
            report.error("system-size", "size", message)
        elif machine.burstable and cloud.has_cpu_credits:
            message = f"{machine.size} is burstable, and slows once its credits are spent; use a steady size"
            report.warning("system-size", "size", message)
