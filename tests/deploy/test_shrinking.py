"""A pool that gets smaller is drained first, and loses exactly the drained nodes."""

from collections import Counter

import pytest

from tests.support.rig import KINDS, bare_pod, budget, cluster, lost_pods, serve, use_up_budget
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


def _edit(rig, **settings):
    for entry in rig.clusters.values():
        entry["pools"]["app"] |= settings


@pytest.mark.exhaustive
def test_lowering_a_count_or_a_maximum_drains_and_removes_the_chosen_nodes(rig):
    serve(rig, KINDS, count=4)
    before = {kind: rig.pools(kind)["app"] for kind in KINDS}
    for kind in KINDS:
        # The clouds would take the newest node, or the oldest.
        for index in (0, -1):
            pod = bare_pod(f"stays{-index}")
            pod["spec"]["nodeName"] = before[kind].nodes[index]
            rig.apply(kind, pod)
    with rig.watching(KINDS) as fewest:
        _edit(rig, count=None, autoscale={"min": 1, "max": 3})
        run = rig.nodepools("up", "--format", "json")
        assert run.actions() == {f"{kind}/app": "update" for kind in KINDS}
        assert {rig.pools(kind)["app"].count for kind in KINDS} == {3}
        _edit(rig, count=2, autoscale=None)
        rig.up()
    assert min(fewest.values()) >= 5 and lost_pods(rig.journal()) == []
    rig.assert_matches_config()
    for kind, old in before.items():
        pool = rig.pools(kind)["app"]
        assert (pool.name, sorted(pool.nodes)) == (old.name, sorted([old.nodes[0], old.nodes[-1]]))
        assert rig.marked_nodes(kind) == []
    after = rig.nodepools("plan", "--format", "json").stack
    assert (after["changes"], after["drift"]) == (False, [])


@pytest.mark.parametrize(
    "kinds", [["eks"], pytest.param(["aks", "asg", "doks"], marks=pytest.mark.exhaustive)], ids="+".join
)
def test_a_shrink_that_stops_removes_nothing_and_can_be_reverted_or_resumed(rig, kinds):
    serve(rig, kinds, count=3)
    nodes = {kind: rig.pools(kind)["app"].nodes for kind in kinds}
    for kind in kinds:
        use_up_budget(rig, kind)
        rig.clusters[kind]["drain"]["timeoutMinutes"] = 0.1
    _edit(rig, count=1)
    assert "default/web" in rig.up(expect=1).text
    assert not any(map(rig.marked_nodes, kinds))

    for kind in kinds:
        del rig.clusters[kind]["drain"]["timeoutMinutes"]
    process = rig.start("up", "--yes", "--skip-preview")
    eventually(lambda: all(map(rig.marked_nodes, kinds)))
    rig.kill(process)
    _edit(rig, count=3)
    rig.nodepools("recover")
    rig.up()
    rig.assert_matches_config()
    assert {kind: rig.pools(kind)["app"].nodes for kind in kinds} == nodes
    assert not any(map(rig.marked_nodes, kinds))

    # The pods' new home comes in the same edit.
    for kind in kinds:
        rig.apply(kind, budget(5))
        rig.clusters[kind]["pools"]["more"] = {"count": 2, "labels": {"tier": "app"}}
    _edit(rig, count=1)
    if "aks" in kinds:
        rig.clusters["aks"]["pools"]["app"]["count"] = 0
    rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and all(len(rig.ready(kind)) == 6 for kind in kinds)


@pytest.mark.parametrize("kinds", [["doks"], ["aks", "eks", "asg"]], ids="+".join)
@pytest.mark.exhaustive
def test_a_pool_that_grows_during_a_drain_is_not_sent_its_old_size(rig, kinds):
    serve(rig, kinds)
    for kind in kinds:
        rig.clusters[kind]["pools"]["more"] = {"autoscale": {"min": 1, "max": 9}, "labels": {"tier": "app"}}
    rig.up()
    for kind in kinds:
        use_up_budget(rig, kind)
        pools = rig.clusters[kind]["pools"]
        del pools["app"]
        pools["more"]["autoscale"]["max"] = 4
    process = rig.start("up", "--yes", "--skip-preview")
    eventually(lambda: all(map(rig.marked_nodes, kinds)))
    for kind in kinds:
        rig.cloud.scale(kind, rig.pools(kind)["more"].name, 3)
        eventually(lambda kind=kind: len(rig.get(kind, "/api/v1/nodes?labelSelector=tier%3Dapp")) == 5)
        rig.apply(kind, budget(5))
    output = process.communicate()[0]
    assert process.returncode == 0, output
    rig.assert_matches_config()
    assert {rig.pools(kind)["more"].count for kind in kinds} == {3} and lost_pods(rig.journal()) == []


@pytest.mark.exhaustive
def test_a_shrink_keeps_zones_balanced_and_the_flag_goes_past_a_blocker(rig):
    rig.clusters = {"aks": cluster("aks", app={"count": 6, "zones": [1, 2, 3], "labels": {"tier": "app"}})}
    rig.up()
    _edit(rig, count=3)
    rig.up()
    labels = [node["metadata"]["labels"] for node in rig.get("aks", "/api/v1/nodes?labelSelector=tier%3Dapp")]
    assert list(Counter(item["topology.kubernetes.io/zone"] for item in labels).values()) == [1, 1, 1]

    rig.apply("aks", bare_pod("bare"))
    eventually(lambda: rig.ready("aks", "bare"))
    _edit(rig, count=0)
    assert "default/bare" in rig.nodepools("up", expect=1).text
    assert rig.pools("aks")["app"].count == 3
    rig.nodepools("up", "--allow-disruption")
    rig.assert_matches_config()
