"""Killed runs and misbehaving clouds: the next run ends with config's pools and no others."""

import pytest

from tests.support.kills import assert_whole, kill_at, locks, wait_for_holds
from tests.support.rig import KINDS, cluster, lost_pods, resize, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
exhaustive = pytest.mark.exhaustive
ALL = list(KINDS)


@pytest.mark.parametrize(
    ("kinds", "stages"),
    [
        (["aks", "eks"], [("create", True), ("cordon", True)]),
        *(
            pytest.param(ALL, [(stage, False), (stage, True)], marks=exhaustive, id=stage)
            for stage in ("create", "wait", "cordon", "drain", "delete")
        ),
    ],
)
def test_a_killed_run_recovers(rig, kinds, stages):
    serve(rig, kinds)
    current = 0
    for stage, revert in stages:
        resize(rig, 1 - current)
        journal = kill_at(rig, stage)
        current = current if revert else 1 - current
        resize(rig, current)
        eventually(lambda: not locks(rig))
        rig.up()
        assert_whole(rig, journal)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_run_killed_while_deleting_default_recovers(rig, when):
    rig.clusters = {"aks": cluster("aks", app={})}
    rig.cloud.add_fault("hold", operation="delete", resource="default", when=when)
    process = rig.start("up", "--yes", "--skip-preview")
    wait_for_holds(rig, 1)
    rig.kill(process)
    if when == "before":
        assert "aks/default was not deleted" in rig.nodepools("drift", expect=3).out
    rig.cloud.clear_faults()
    rig.nodepools("up")
    rig.assert_matches_config()


@exhaustive
@pytest.mark.parametrize("kind", ["aks", "eks", "doks"])
def test_a_run_killed_while_making_the_cluster_recovers(rig, kind):
    rig.clusters = {kind: cluster(kind, app={})}
    rig.cloud.add_fault("hold", operation="create", resource="cluster", when="after")
    process = rig.start("up", "--yes", "--skip-preview")
    wait_for_holds(rig, 1)
    rig.kill(process)
    rig.cloud.clear_faults()
    uid = rig.cloud.cluster(kind).uid
    assert "recorded as" in rig.nodepools("recover" if kind == "doks" else "plan").out
    rig.up()
    rig.assert_matches_config()
    assert rig.cloud.cluster(kind).uid == uid


def test_default_is_deleted_through_passing_faults_and_kept_on_a_lasting_one(rig):
    rig.clusters = {"aks": cluster("aks") | {"drain": {"timeoutMinutes": 0.05, "settleSeconds": 1}}}
    rig.cloud.add_fault("busy", operation="delete", resource="default")
    assert "tried for 0.05 minutes" in rig.up(expect=1).text
    assert "default" in rig.pools("aks")

    rig.cloud.clear_faults()
    del rig.clusters["aks"]["drain"]["timeoutMinutes"]
    for kind in ("busy", "throttle", "server-error", "credential-refused"):
        rig.cloud.add_fault(kind, operation="delete", resource="default", times=1)
    rig.up()
    assert {fault.times for fault in rig.cloud.faults()} == {0}
    rig.assert_matches_config()


_FAULTS = {
    "throttle": {"resource": "pool", "operation": "create"},
    "busy": {"resource": "pool", "operation": "update"},
    "server-error": {"resource": "pool", "operation": "delete"},
    "fail-late": {"resource": "pool", "operation": "create"},
    "quota": {},
    "nodes-never-join": {},
    "api-unreachable": {},
    "credential-refused": {},
}


@pytest.mark.parametrize(
    ("kinds", "faults", "reverts"),
    [
        (["doks"], ["quota", "nodes-never-join", "api-unreachable", "credential-refused"], [False]),
        *(pytest.param(ALL, [fault], [False, True], marks=exhaustive, id=fault) for fault in _FAULTS),
    ],
)
def test_a_fault_costs_no_pod_and_the_next_run_finishes(rig, kinds, faults, reverts):
    serve(rig, kinds)
    current = 0
    for revert in reverts:
        resize(rig, 1 - current)
        for fault in faults:
            for entry in rig.clusters.values():
                entry["drain"]["timeoutMinutes"] = 5 if fault == "server-error" else 0.05
            rig.cloud.add_fault(fault, **_FAULTS[fault])
            rig.up("--continue-on-error", expect=1)
            rig.cloud.clear_faults()
            assert lost_pods(rig.journal()) == []
            # A delete that failed leaves its pool drained.
            assert fault == "server-error" or not any(rig.marked_nodes(kind) for kind in kinds)
        for entry in rig.clusters.values():
            del entry["drain"]["timeoutMinutes"]
        current = current if revert else 1 - current
        resize(rig, current)
        rig.up()
        assert_whole(rig)
