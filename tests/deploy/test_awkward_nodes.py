"""Edits among the clouds' own pods, on nodes that start tainted and outlive their machines."""

import pytest

from tests.support.rig import budget, cluster, deployment, lost_pods, resize, serve, size
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
EBS = "ebs.csi.aws.com/agent-not-ready:NoExecute"


def lost(journal):
    return [pod for entry in journal if entry.operation == "delete-node" for pod in entry.detail["pods"]]


def plan_quietly(rig):
    (plan,) = rig.nodepools("plan", "--format", "json").stack["clusters"]
    assert (plan["blockers"], plan["warnings"]) == ([], [])


def test_the_only_pool_has_the_ebs_drivers_taint(rig):
    entry = rig.clusters["eks"] = cluster("eks")
    entry["pools"] = {"app": {"count": 2, "labels": {"tier": "app"}, "taints": [EBS]}}
    entry["addons"]["blockStorage"] = True
    rig.up()
    rig.apply("eks", deployment(), budget(5))
    eventually(lambda: len(rig.ready("eks")) == 6)
    resize(rig, 1)
    rig.nodepools("up")
    assert lost(rig.journal()) == [] and len(rig.ready("eks")) == 6
    rig.assert_matches_config()


@pytest.mark.exhaustive
def test_doks_is_not_drained_onto_nodes_that_are_starting(rig, monkeypatch):
    serve(rig, ["doks"])
    rig.sandbox._world.minute_seconds = 12
    monkeypatch.setenv("NODEPOOLS_SANDBOX_MINUTE_SECONDS", "12")
    resize(rig, 1)
    with rig.watching(["doks"]) as fewest:
        rig.nodepools("up")
    assert fewest["doks"] >= 5 and lost_pods(rig.journal()) == []
    rig.clusters["doks"]["pools"]["app"]["count"] = 1  # while the old Nodes are still listed
    rig.nodepools("up")
    rig.assert_matches_config()


@pytest.mark.exhaustive
def test_a_taint_that_nothing_lifts_stops_the_run_before_any_drain(rig):
    serve(rig, ["eks"])
    pods = {pod["metadata"]["uid"] for pod in rig.ready("eks")}
    rig.clusters["eks"]["drain"]["timeoutMinutes"] = 0.1
    rig.clusters["eks"]["pools"]["app"] |= {"revision": "2", "taints": [EBS]}
    assert "ebs.csi.aws.com/agent-not-ready" in rig.up(expect=1).words
    assert {pod["metadata"]["uid"] for pod in rig.ready("eks")} == pods and rig.marked_nodes("eks") == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["aks", "eks", "doks"])
def test_the_system_pool_shrinks_to_one_node_and_is_replaced(rig, kind):
    entry = rig.clusters[kind] = cluster(kind, app={"count": 1})
    if kind == "aks":
        entry["azure"] = {"azurePolicy": True, "networkPolicy": "calico"}
    rig.up()
    for edit in ({"count": 1}, {"size": size(kind, 1)}):
        entry["pools"]["system"] |= edit
        plan_quietly(rig)
        rig.journal()
        rig.nodepools("up")
        assert lost(rig.journal()) == []
    rig.assert_matches_config()
