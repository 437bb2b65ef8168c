"""Rules for a pool on every cloud."""

import re

from nodepools import clouds
from nodepools.spec.catalog import OWN_FILE
from nodepools.spec.fields import settings
from nodepools.spec.hints import did_you_mean, show
from nodepools.spec.karpenter import is_pattern
from nodepools.spec.resolved import Pool
from nodepools.spec.rules import versions
from nodepools.spec.rules.kubernetes import NAME, NAME_FORM
from nodepools.spec.rules.reporter import Reporter, amount


def check_any_cloud(pool: Pool, report: Reporter) -> None:
    spec = pool.spec
    report.matches("", pool.key, NAME, f"a pool key, which becomes a label's value; {NAME_FORM}", "bad-name")
    if not spec.size:
        example = pool.cloud.example_size
        message = f"size is missing; add one here or under defaults, such as {example}"
        report.error("missing-key", "size", message, "size")
    if spec.adopt is not None and not pool.cluster.spec.existing:
        message = (
            f"{show(spec.adopt)} can only be adopted on a live cluster; set existing: true, or remove it"
        )
        report.error("adopt", "adopt", message, "/existing")
    _rollout(pool, report)
    counted = report.within("count", spec.count, 0)
    if not spec.autoscale:
        return
    low, high = spec.autoscale.min, spec.autoscale.max
    if not all([report.within("autoscale.min", low, 0), report.within("autoscale.max", high, 0)]):
        return
    if low > high:
        report.error("autoscale", "autoscale", f"min {low} is above max {high}; swap them", "autoscale")
    elif counted and not low <= pool.count <= high:
        message = (
            f"{spec.count} is outside autoscale's {low} to {high}; change it, or remove it to start at min"
        )
        report.error("autoscale", "count", message, "autoscale")


def _rollout(pool: Pool, on_pool: Reporter) -> None:
    rollout, report = pool.spec.rollout, on_pool.under("rollout")
    report.within("canaryNodes", rollout.canary_nodes, 0)
    report.within("soakMinutes", rollout.soak_minutes, 0)
    limits = {"readyMinutes": rollout.ready_minutes, "checkTimeoutMinutes": rollout.check_timeout_minutes}
    for key, minutes in limits.items():
        if minutes <= 0:
            report.error("out-of-range", key, f"{minutes:g} is out of range; use more than 0")
    if rollout.check and not rollout.check[0].strip():
        report.error("bad-arguments", ("check", 0), "the first item is empty; name the program to run")
    for index, argument in enumerate(rollout.check):
        if "\0" in argument:
            report.error(
                "bad-arguments", ("check", index), "an argument cannot hold a NUL character; remove it"
            )
    if (
        amount(report, "maxSurge", rollout.max_surge) == 0
        and pool.is_system
        and pool.cloud.requires_system_pool
    ):
        message = (
            f"a system pool on {pool.cloud.title} always has a node, so it needs one extra; use 1 or more"
        )
        on_pool.error("out-of-range", "rollout.maxSurge", message, "role")
    if (rollout.staged or rollout.max_surge is not None) and not pool.cluster.spec.drain.enabled:
        why = "`drain.enabled` is false and so no pod is moved; remove one of the two"
        report.no_effect("", why, "/drain.enabled")


def check(pool: Pool, report: Reporter) -> None:
    _unused_settings(pool, report)
    _sizes(pool, report)
    systems, kind = pool.cloud.operating_systems, pool.kind_definition
    if kind.offers("version"):
        versions.check_pool(pool, report)
    if kind.offers("os") and pool.spec.os not in systems:
        message = f"{pool.spec.os} is not offered on this cloud; use one of {', '.join(systems)}"
        report.error("unsupported", "os", message)
    if pool.is_windows and pool.arch == "arm64":
        message = f"Windows does not run on the ARM size {show(pool.spec.size[0])}; choose an x86 size"
        report.error("architecture", "size", message, "os")
    what = "the name of a pool on this cloud"
    report.matches("adopt", pool.spec.adopt, pool.cloud.pool_name_pattern, what, "bad-name")
    if pool.gpu_vendor and not pool.is_system and not any(taint.hard for taint in pool.node_taints):
        taint = f"{pool.gpu_vendor}.com/gpu:NoSchedule"
        message = f'any pod may land on these GPU nodes and keep them up; add taints: ["{taint}"]'
        report.warning("gpu-untainted", "taints", message, f"{pool.cloud.taint_settings} size spot role")


def _unused_settings(pool: Pool, report: Reporter) -> None:
    for setting in settings(pool.spec):
        if not (setting.is_default or pool.kind_definition.edit(setting)):
            offering = [kind for kind in clouds.all_kinds() if kind.edit(setting)]
            by_kind = any(kind in pool.cloud.kinds for kind in offering)
            here = pool.kind_definition.title if by_kind else pool.cloud.title
            where = ", ".join(kind.title for kind in offering)
            message = f"{setting.key} is not a setting on {here}, only on {where}; remove it"
            report.error("unsupported", setting.path, message, pool.cloud.kind_setting if by_kind else "")


def _sizes(pool: Pool, report: Reporter) -> None:
    cloud, catalog = pool.cluster.spec.cloud, pool.cluster.catalog
    if len(pool.spec.size) > 1 and not (pool.cloud.mixes_sizes or pool.spec.provisioner == "karpenter"):
        mixing = " and ".join(other.title for other in clouds.all_clouds() if other.mixes_sizes)
        message = (
            f"{len(pool.spec.size)} sizes are given, and only {mixing} can mix them; make a pool for each"
        )
        report.error("unsupported", "size", message)
    for at, size in report.distinct("size", pool.spec.size):
        if catalog.machine(cloud, size):
            continue
        at = at if len(pool.spec.size) > 1 else ("size",)
        search = f"look one up with `nodepools sizes --cloud {cloud}`"
        if is_pattern(size):
            if pool.spec.provisioner != "karpenter":
                message = f"{show(size)} is a pattern, which needs `provisioner: karpenter`; {search}"
                report.error("bad-size", at, message, "provisioner")
            elif not pool.matching(size):
                report.error("bad-size", at, f"{show(size)} matches no size in the catalog; {search}")
            continue
        if owner := next((other for other in clouds.PACKAGES if catalog.machine(other, size)), None):
            report.error("bad-size", at, f"{show(size)} is a size on {owner}, not on {cloud}; {search}")
            continue
        fix = did_you_mean(size, catalog.names(cloud), f"{search}.")
        if re.fullmatch(r"[\w.-]{1,100}", size, re.ASCII):
            message = f"{show(size)} is not in the catalog; {fix} If it is new, add it to {OWN_FILE}"
            report.warning("unknown-size", at, message)
        else:
            report.error("bad-size", at, f"{show(size)} cannot be a size; {fix}")
