"""The check for edits that keep the pool: shrinks, labels and taints."""

import pytest

from nodepools.handover.drain import record
from tests.support.preflight_cluster import APP, CLOUDS, HOST, ZONE, ZONES, Live, affinity, reasons


@pytest.fixture(params=CLOUDS)
def live(request):
    return Live(request.param)


@pytest.mark.parametrize("count", [0, 1])
def test_a_shrink_that_drops_pods_has_blockers_that_can_be_overridden(live, count):
    live.workload("web", cpu="1100m")
    live.budget("web", "web", maxUnavailable=0)
    live.pod("bare", live.nodes["app"][1])
    found = live.check(app={"count": count})
    blocked = reasons(found.blockers)
    assert list(blocked) == (["web"] if count else ["bare", "web"])
    assert "can never allow" in blocked["web"] and "nowhere to go" in blocked["web"]
    assert all(blocker.overridable and blocker.pool == "app" for blocker in found.blockers)
    assert (len(found.nodes_to_remove["app"]), found.peak_nodes) == (3 - count, 3)


def test_deleting_autoscale_shrinks_the_pool(live):
    live = Live(live.cloud, app={"autoscale": {"min": 3, "max": 5}, "labels": APP})
    live.workload("web", cpu="1100m")
    assert "no room" in reasons(live.check(app={"autoscale": None}).blockers)["web"]


def test_the_order_in_which_a_shrink_takes_nodes(live):
    live = Live(live.cloud, app={"count": 7, "labels": APP})
    blocked, waited_for, busy, light, empty, dead, begun = nodes = live.nodes["app"]
    live.pod("bare", blocked)
    live.job("last-try", waited_for, backoffLimit=0)
    live.workload("web", [busy, busy, light, begun, begun, begun, dead])
    live.not_ready(dead)
    live.cordon(begun, by=live.cluster.owner)
    order = [begun, dead, empty, light, busy, waited_for]
    for taken in range(1, len(nodes)):
        found = live.check(app={"count": len(nodes) - taken})
        assert (found.nodes_to_remove, found.blockers) == ({"app": sorted(order[:taken])}, [])
        live.items["Node"].reverse()


@pytest.mark.parametrize("cloud", ZONES)
def test_a_shrink_keeps_zones_balanced_before_it_saves_evictions(cloud):
    live = Live(cloud, app={"count": 6, "labels": APP, "zones": ZONES[cloud]})
    nodes = live.nodes["app"]
    live.workload(
        "web", [nodes[1], nodes[2], nodes[4], nodes[4], nodes[5], nodes[5]]
    )  # The first zone is empty.
    removed = live.check(app={"count": 3}).nodes_to_remove["app"]
    assert len({live.node(name)["metadata"]["labels"][ZONE] for name in removed}) == 3
    assert {nodes[1], nodes[2]} < set(removed)


def test_a_shrink_spares_the_node_whose_pod_could_go_nowhere_else(live):
    pinned, local, busy = live.nodes["app"]
    live.workload("pinned", [pinned], nodeSelector={HOST: pinned})
    live.volume("data", HOST, local, local={"path": "/mnt"})
    live.workload("a", [busy])
    live.workload("b", [busy])
    found = live.check(app={"count": 2})
    assert (found.nodes_to_remove, found.blockers) == ({"app": [busy]}, [])


def test_a_shrink_minds_the_anti_affinity_of_the_pods_that_stay(live):
    live.workload("anti", affinity=affinity("podAntiAffinity", "anti"))
    assert "anti-affinity" in reasons(live.check(app={"count": 2}).blockers)["anti"]


def test_a_shrink_takes_no_healthy_node_in_place_of_one_that_never_joined(live):
    live.items["Node"].pop()
    found = live.check(app={"count": 2})
    (blocker,) = found.blockers
    assert "Kubernetes shows 2" in blocker.reason
    assert (blocker.overridable, found.nodes_to_remove) == (True, {"app": []})


@pytest.mark.parametrize("edit", [{"labels": {"tier": "web"}}, {"taints": ["new:NoSchedule"]}])
def test_an_edit_in_place_that_strands_pods_blocks_until_another_pool_takes_them(live, edit):
    live.workload("web", cpu="1100m")
    live.budget("web", "web", maxUnavailable=0)
    live.pod("bare", live.nodes["app"][0])
    live.workload("tolerant", nodeSelector={}, tolerations=[{"key": "new", "operator": "Exists"}])
    found = live.check(app=edit)
    (blocker,) = found.blockers
    assert (blocker.workload, blocker.pool, blocker.overridable) == ("default/web", "app", True)
    assert "when it next restarts" in blocker.reason and not found.moves
    assert "no room" in live.check(app=edit, more={"labels": APP, "count": 2}).blockers[0].reason
    assert not live.check(app=edit, more={"labels": APP, "count": 3}).blockers


def test_a_new_no_execute_taint_blocks_for_a_bare_pod(live):
    live.pod("bare", live.nodes["app"][0])
    assert "evicts it" in reasons(live.check(app={"taints": ["new:NoExecute"]}).blockers)["bare"]


def test_a_removed_label_blocks_for_the_pods_that_select_it(live):
    live.workload("web")
    found = live.check(app={"labels": {}})
    assert (list(reasons(found.blockers)), found.warnings) == (["web"], [])


def test_a_label_edit_replaces_a_self_managed_group_so_it_cannot_be_overridden():
    live = Live("aws", app={"count": 3, "labels": APP, "aws": {"selfManaged": True}})
    live.workload("web")
    found = live.check(app={"labels": {"tier": "web"}})
    assert ([blocker.overridable for blocker in found.blockers], found.peak_nodes) == ([False], 6)


def test_a_cron_job_blocks_when_its_pool_has_no_node_just_now(live):
    live = Live(live.cloud, app={"autoscale": {"min": 0, "max": 3}, "labels": APP}, other={})
    live.workload("asleep", [])
    assert list(reasons(live.check(app={"labels": {"tier": "web"}}).blockers)) == ["asleep"]
    assert list(reasons(live.check(app=None).blockers)) == ["asleep"]
    assert not live.replace().blockers


@pytest.mark.parametrize("before", [{"labels": {"tier": "b"}}, {"labels": APP, "taints": ["b:NoSchedule"]}])
def test_drained_pods_cannot_count_on_an_edit_that_comes_after_the_drain(live, before):
    live = Live(live.cloud, app={"count": 2, "labels": APP}, b={"autoscale": {"min": 2, "max": 10}, **before})
    live.workload("web")
    edit = {"labels": APP, "taints": []}
    assert not live.check(app=None, b=edit).blockers
    found = live.check(app=None, b=edit | {"autoscale": {"min": 2, "max": 6}})
    assert "pool b is updated only after the drain" in reasons(found.blockers)["web"]


def test_a_shrink_cannot_escape_a_pod_that_it_left_pending_by_choosing_another_node(live):
    first = live.nodes["app"][0]
    live.workload("web", [None], nodeSelector={"absent": "label"})
    entries = {"Deployment/default/web": record.Health(1, 1)}
    live.node(first)["metadata"]["annotations"][record.ANNOTATION] = record.text(entries, live.cluster.owner)
    found = live.check(app={"count": 2})
    assert (list(reasons(found.blockers)), found.nodes_to_remove) == (["web"], {"app": [first]})
    assert found.abandoned == {"app": ["default/web"]}
