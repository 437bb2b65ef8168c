"""What a plan says of staged replacements, before anything is made."""

from collections.abc import Iterator

from nodepools.discovery.changes import Changes
from nodepools.handover.rollout import command, staged_pool
from nodepools.kube.client import Kube
from nodepools.run.report import Preflight
from nodepools.spec import Finding


async def annotate(found: Preflight, changes: Changes, kube: Kube | None) -> Preflight:
    """Adds the stages to the result of the check. `kube` is None if the cluster cannot be reached."""
    if staged_pool.any_staged(changes) and changes.live:
        nodes = await kube.list("nodes") if kube and not found.unchecked else []
        staged = [item for item in staged_pool.find(changes, changes.live.pools, nodes) if item.staged]
        found.staged = {item.pool.key: item.describe() for item in staged}
        found.checks_due = [item.pool.key for item in staged if item.stage not in ("passed", "rolling-back")]
        # The blockers are of the way forward, which the next run does not take.
        if any(item.stage == "rolling-back" for item in staged):
            found.blockers = []
    return found


def check_findings(changes: Changes, found: Preflight | None) -> Iterator[Finding]:
    """A check that cannot start is an error if this edit would run it, and otherwise a warning."""
    for key, pool in changes.cluster.pools.items():
        check = pool.spec.rollout.check
        if check and (reason := command.why_cannot_start(check[0])):
            path = (changes.cluster.key, "pools", key, "rollout", "check")
            if found and key in found.checks_due:
                yield Finding("error", "refused", path, f"the check cannot start: {reason}")
            else:
                yield Finding(
                    "warning", "refused", path, f"the check could not start if it were due: {reason}"
                )
