"""Kills a run at a chosen stage, and checks what the next run leaves."""

from tests.support.rig import budget, lost_pods, use_up_budget
from tests.support.waiting import eventually


def locks(rig):
    return list((rig.sandbox.root / "backend/.pulumi/locks").rglob("*.json"))


def wait_for_holds(rig, count):
    entries = []
    eventually(
        lambda: entries.extend(rig.journal()) or sum(entry.operation == "hold" for entry in entries) >= count
    )
    return entries


def kill_at(rig, stage):
    """Start the change, and kill the run once every cluster has reached `stage`."""
    kinds, seen = list(rig.clusters), []
    if stage in ("create", "delete"):
        rig.cloud.add_fault("hold", operation=stage, resource="pool", when="after")
    elif stage == "wait":
        rig.cloud.add_fault("nodes-never-join")
    elif stage == "cordon":
        for kind in kinds:
            use_up_budget(rig, kind)
    process = rig.start("up", "--yes", "--skip-preview")

    def reached(kind):
        pools = rig.cloud.cluster(kind).pools
        old = [pool for pool in pools if "nodepools-handover" in pool.tags]
        if stage == "wait" or not old:
            return bool(old)
        if stage == "cordon":
            return set(old[0].nodes) <= set(rig.marked_nodes(kind))
        return any(pod["spec"]["nodeName"] not in old[0].nodes for pod in rig.ready(kind))

    if stage in ("create", "delete"):
        # The engine deletes in waves, and the clusters' pools need not be in the same one.
        seen = wait_for_holds(rig, len(kinds) if stage == "create" else 1)
    else:
        for kind in kinds:
            eventually(lambda kind=kind: reached(kind))
    rig.kill(process)
    rig.cloud.clear_faults()
    for kind in kinds:
        rig.apply(kind, budget(5))
    return seen


def assert_whole(rig, journal=()):
    rig.assert_matches_config()
    assert lost_pods([*journal, *rig.journal()]) == []
    for kind in rig.clusters:
        assert rig.marked_nodes(kind) == []
        eventually(lambda kind=kind: len(rig.ready(kind)) == 6)
