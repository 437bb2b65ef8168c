"""What the plan says of a replacement in waves."""

from dataclasses import replace

import pytest

from tests.support.preflight_cluster import (
    APP,
    CLOUDS,
    NO_SURGE,
    ZONE,
    ZONES,
    Live,
    affinity,
    reasons,
    silent,
    spread,
)


def in_waves(live, surge, **edit):
    return live.replace(rollout={"maxSurge": surge}, **edit)


def codes(problems):
    return {each.workload.removeprefix("default/"): each.problems[0].code for each in problems}


def zonal_database(cloud):
    """One pod in each zone, which its disk ties it to."""
    live = Live(cloud, app={"count": 3, "zones": ZONES[cloud], "labels": APP})
    top = live.workload("db", [], kind="StatefulSet", outer={"replicas": 3})
    for number, node in enumerate(live.nodes["app"]):
        volumes = live.volume(f"data-{number}", ZONE, live.node(node)["metadata"]["labels"][ZONE])
        spec = top["spec"]["template"]["spec"] | {"volumes": volumes}
        live.pod(f"db-{number}", node, spec, top, labels={"app": "db"})
    live.budget("db", "db", maxUnavailable=1)
    return live


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize(
    ("surge", "edit", "first", "peak"),
    [
        (0, {}, 0, 8),
        (1, {}, 1, 9),
        ("30%", {}, 3, 11),
        ("100%", {}, 8, 16),
        (1, {"count": 10}, 3, 11),
        (1, {"count": 4}, 1, 9),
        (2, {"count": None, "autoscale": {"min": 1, "max": 20}}, 2, 10),
    ],
)
def test_the_new_pool_starts_small_and_the_peak_is_known(cloud, surge, edit, first, peak):
    live = Live(cloud, app={"count": 8, "labels": APP})
    live.workload("web")
    changes = live.changes(app={"revision": "2", "rollout": {"maxSurge": surge}, **edit})
    found = live.evaluate(changes)
    assert (changes.pools["app"].size.nodes, found.peak_nodes) == (first, peak) and silent(found)


def test_with_no_extra_node_a_full_pool_leaves_a_pod_pending():
    live = Live("aws")
    live.workload("model", cpu="1500m")
    assert silent(in_waves(live, 1))
    found = in_waves(live, 0)
    assert not found.blockers and "short of a pod from when its node" in reasons(found.warnings)["model"]


@pytest.mark.parametrize(
    ("rule", "blocks"), [(None, True), ({"minAvailable": 5}, True), ({"maxUnavailable": 2}, False)]
)
def test_a_workload_must_be_able_to_spare_all_its_pods_on_one_full_node(rule, blocks):
    live = Live("aws")
    live.workload("web", live.nodes["app"] * 2, cpu="800m")
    if rule:
        live.budget("web", "web", **rule)
    assert codes(in_waves(live, 0).blockers) == ({"web": "wave-stuck"} if blocks else {})
    assert not in_waves(live, 1).blockers
    consent = {"drain": {"allowDisruption": ["default/web"]}}
    assert not live.replace(consent, rollout={"maxSurge": 0}).blockers


@pytest.mark.parametrize("cloud", ZONES)
def test_zonal_disks_need_an_extra_node_since_the_cloud_chooses_the_zone(cloud):
    live = zonal_database(cloud)
    assert silent(in_waves(live, 1))
    assert codes(in_waves(live, 0).blockers) == {"db": "wave-stuck"}


def test_more_and_smaller_nodes_start_with_a_larger_wave():
    live = Live("aws", app={"count": 4, "size": "m5.xlarge", "labels": APP})
    live.workload("web", live.nodes["app"] * 2, cpu="1700m")
    assert silent(in_waves(live, 1, size="m5.large", count=8))


def test_a_wave_blocks_if_its_new_node_may_be_in_a_zone_that_no_pod_can_use():
    live = Live("aws", app={"count": 3, "zones": ZONES["aws"][:1], "labels": APP})
    live.workload("web", cpu="1500m", nodeSelector=APP | {ZONE: ZONES["aws"][0]})
    edit = {"zones": ZONES["aws"][:2], "size": live.large, "count": 2}
    assert not live.replace(**edit).blockers and not in_waves(live, 2, **edit).blockers
    assert codes(in_waves(live, 1, **edit).blockers) == {"web": "wave-no-room"}


def test_a_pending_pod_must_not_preempt_another_workload():
    live = Live("aws", app={"count": 2, "labels": APP}, shop={"count": 1, "labels": {"tier": "shop"}})
    first, second = live.nodes["app"]
    live.workload("urgent", [second], cpu="1500m", priority=1000)
    live.workload("low", [first], cpu="1500m")
    found = in_waves(live, 0)
    assert not found.blockers and codes(found.warnings) == dict.fromkeys(("low", "urgent"), "waits-for-wave")
    live.items["Pod"][0]["spec"]["nodeSelector"] = {}
    live.workload("shop", live.nodes["shop"], cpu="1500m", nodeSelector={"tier": "shop"})
    assert codes(in_waves(live, 0).blockers) == {"shop": "preempted"}


@pytest.mark.parametrize(
    ("cloud", "block", "key"),
    [("aws", "aws", "capacityReservationId"), ("azure", "azure", "capacityReservationGroupId")],
)
def test_the_plan_suggests_waves_for_a_pool_that_stays_on_its_reservation(cloud, block, key):
    live = Live(cloud, app={"count": 3, "labels": APP, block: {key: "cr-1"}})
    assert "room for 3 more nodes in its reservation" in reasons(live.replace().warnings)["cluster/main"]
    assert silent(in_waves(live, 0)) and silent(live.replace(**{block: {key: "cr-2"}}))


@pytest.mark.parametrize(("cache", "web"), [("100m", "1500m"), ("1500m", "100m")])
def test_a_pod_follows_the_one_that_it_must_be_beside(cache, web):
    live = Live("aws")
    live.workload("cache", affinity=affinity("podAntiAffinity", "cache"), cpu=cache)
    live.workload("web", affinity=affinity("podAffinity", "cache"), cpu=web)
    assert silent(in_waves(live, 1))


@pytest.mark.parametrize(("settings", "expected"), [({}, set()), (NO_SURGE, {"web"})])
def test_a_spread_by_host_counts_only_the_old_nodes_that_are_still_there(settings, expected):
    live = Live("aws")
    live.workload("web", live.nodes["app"] * 2, topologySpreadConstraints=spread("web"))
    assert set(codes(live.replace(settings, rollout={"maxSurge": 1}).blockers)) == expected


@pytest.mark.parametrize(("cpu", "expected"), [("100m", {}), ("900m", {"web": "wave-no-room"})])
def test_a_budget_of_all_replicas_needs_room_in_another_zone_than_the_fullest(cpu, expected):
    live = Live("aws", app={"count": 3, "zones": ZONES["aws"], "labels": APP})
    nodes = live.nodes["app"]
    live.workload("web", [*nodes, nodes[0]], cpu=cpu, topologySpreadConstraints=spread("web", ZONE))
    live.workload("ballast", nodes[1:], cpu="900m", nodeSelector=APP)
    live.budget("web", "web", minAvailable=4)
    assert codes(in_waves(live, 1).blockers) == expected


@pytest.mark.parametrize("surges", [(0, 1), (1, 0)])
def test_the_order_of_two_pools_in_config_does_not_matter(surges):
    live = Live("aws", app={"count": 3, "labels": APP}, other={"count": 3, "labels": APP})
    live.workload("web", live.nodes["app"] + live.nodes["other"], cpu="1500m")
    edits = {
        key: {"revision": "2", "rollout": {"maxSurge": surge}}
        for key, surge in zip(live.config, surges, strict=True)
    }
    found = live.check(**edits)
    assert not found.blockers and codes(found.warnings) == {"web": "waits-for-wave"}


def test_the_plan_says_when_it_cannot_tell_which_pool_to_shrink():
    live = Live("aws", a={"count": 2, "labels": {"x": "a"}}, b={"count": 2, "labels": {"x": "b"}})
    found = live.check(a=None, b=None, c={"count": 2, "rollout": {"maxSurge": 1}}, d={"count": 2})
    assert "gets all the nodes of pool c at once" in reasons(found.warnings)["cluster/main"]


AUTOSCALED = {"count": 4, "autoscale": {"min": 1, "max": 8}, "labels": APP}
EDIT = {"revision": "2", "count": None, "rollout": {"maxSurge": 1}}


def part_way(live, old_nodes, new_nodes):
    """As a run that stopped leaves the cloud and the state. Returns the old pool's name."""
    change = live.changes(app=EDIT).pools["app"]
    old = change.predecessor
    live.make_pool(change.pool, new_nodes, wavesFrom=[old.name])
    mark = {"nodepools-handover": "waves-4-4-1"} if old_nodes < 4 else {}
    live.pools[old.name] = replace(old, nodes=old_nodes, settings=old.settings | {"tags": old.tags | mark})
    return old.name


@pytest.mark.parametrize("rollout", [{}, {"maxSurge": "100%"}, {"maxSurge": 0}])
@pytest.mark.parametrize("standing", [(4, 1), (3, 2)])
def test_waves_that_stopped_end_at_the_old_pools_size_whatever_the_key_says_now(rollout, standing):
    live = Live("aws", app=AUTOSCALED)
    part_way(live, *standing)
    change = live.changes(app=EDIT | {"rollout": rollout}).pools["app"]
    assert (change.nodes, change.size.nodes) == (4, standing[1])


@pytest.mark.parametrize("labels", [APP, {"tier": "main"}])
def test_a_rename_half_way_takes_over_from_both_pools(labels):
    live = Live("aws", app=AUTOSCALED)
    part_way(live, 2, 3)
    change = live.changes(app=None, main=AUTOSCALED | EDIT | {"labels": labels}).pools["main"]
    assert (change.nodes, change.size.nodes, change.waves.old_nodes, change.waves.ceiling) == (4, 0, 5, 5)


def test_a_pool_that_has_finished_its_waves_takes_over_from_no_other():
    live = Live("aws", app=AUTOSCALED, batch={"count": 7})
    del live.pools[part_way(live, 0, 4)]
    change = live.changes(app=EDIT, batch=None).pools["app"]
    assert (change.predecessor, change.nodes) == (None, 4)
