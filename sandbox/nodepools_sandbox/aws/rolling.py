"""How EKS updates a managed node group: new nodes come, and the old are cordoned, drained and terminated."""

from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.props import Props
from nodepools_sandbox.rolls import Roll

_DRAIN_MINUTES = 15
_DEREGISTER_MINUTES = 1  # between a node's last pod and its termination


def at_once(group: Props) -> int:
    """How many nodes are drained together."""
    limits, count = group["updateConfig"], group["scalingConfig"]["desiredSize"]
    return int(limits.get("maxUnavailable") or max(count * limits["maxUnavailablePercentage"] // 100, 1))


def update(roll: Roll) -> None:
    """A failed update is rolled back. The nodes that it has replaced stay, and a retry replaces them too."""
    if not roll.has_pods():
        roll.replace(roll.stale)
    pool = roll.pool
    surge = max(2 * len(pool.meta["template"]["zones"]), at_once(pool.state))
    if pool.state["updateConfig"]["updateStrategy"] == "MINIMAL":
        surge = 0
    while "rolled_back" not in roll.pool.meta["rolling"] and (batch := roll.stale[: at_once(pool.state)]):
        roll.surge_to(surge)
        roll.cordon(roll.stale)
        blocked = roll.drain(batch, _DRAIN_MINUTES, until_empty=True)
        if blocked and pool.state.get("forceUpdateVersion"):
            roll.drain(blocked, _DRAIN_MINUTES, force=True)
        elif blocked:
            _roll_back(roll)
            break
        roll.wait(_DEREGISTER_MINUTES)
        roll.replace(batch)
    if "rolled_back" not in roll.pool.meta["rolling"]:
        _scale_down(roll)
        return
    roll.cordon([serial for serial in roll.stale if serial not in roll.surge], unschedulable=False)
    _scale_down(roll)
    message = f"Reached max retries while trying to evict pods from nodes in node group {pool.name}"
    raise CloudError(200, "PodEvictionFailure", message)


def _roll_back(roll: Roll) -> None:
    with roll.editing() as pool:
        pool.meta["rolling"]["rolled_back"] = True
        pool.meta["stale"] = [*pool.meta["nodes"]]  # each keeps the image that it has
        pool.state |= pool.meta["rolling"]["before"]


def _scale_down(roll: Roll) -> None:
    """Auto Scaling takes the extra nodes away after a drain, whether or not that ended."""
    if extra := roll.surge:
        roll.drain(extra, _DRAIN_MINUTES)
        roll.terminate(extra)
        roll.wait(_DEREGISTER_MINUTES)
