"""What the check before a handover foresees when a pool is replaced or removed, and what it lets pass."""

import asyncio
from datetime import UTC, datetime

import pytest

from nodepools.handover import verdict
from nodepools.handover.drain import record
from nodepools.spec import UserError
from tests.support.preflight_cluster import (
    APP,
    CLOUDS,
    DO_NOT_DISRUPT,
    HOST,
    NO_SURGE,
    SAFE_TO_EVICT,
    ZONE,
    ZONES,
    Api,
    Live,
    affinity,
    pod_spec,
    reasons,
    silent,
    spread,
)


@pytest.fixture(params=CLOUDS)
def live(request):
    return Live(request.param)


@pytest.fixture
def one():
    """For what does not depend on the cloud."""
    return Live("digitalocean")


@pytest.fixture(params=ZONES)
def zonal(request):
    return Live(request.param, app={"count": 3, "labels": APP, "zones": ZONES[request.param]})


def test_an_ordinary_replacement_lists_its_moves_and_nothing_else(live):
    live.workload(
        "web",
        cpu="1100m",
        affinity=affinity("podAntiAffinity", "web"),
        topologySpreadConstraints=spread("web"),
    )
    live.budget("web", "web", maxUnavailable=1)
    live.workload("agent", kind="DaemonSet", cpu="200m")
    host = {
        "volumes": [{"name": "v", "hostPath": {"path": "/etc/kubernetes"}}, {"name": "tmp", "emptyDir": {}}]
    }
    mounts = {"volumeMounts": [{"name": "v"}]}
    live.workload("dns", live.nodes["app"][:1], namespace="kube-system", container=mounts, **host)
    live.pod("done", live.nodes["app"][0])["status"]["phase"] = "Succeeded"
    live.pod("static", live.nodes["app"][0], annotations={"kubernetes.io/config.mirror": "x"})
    found = live.replace()
    assert silent(found)
    assert [(move.workload, move.pool, move.pods) for move in found.moves] == [
        ("default/web", "app", 3),
        ("kube-system/dns", "app", 1),
    ]
    assert (found.peak_nodes, found.nodes_to_remove) == (6, {})


def test_a_bare_pod_and_a_budget_of_zero_block_for_good(live):
    live.workload("web", cpu="1100m")
    live.budget("web", "web", maxUnavailable=0)
    live.pod("bare", live.nodes["app"][0])
    live.pod("spare", live.nodes["app"][0], annotations={SAFE_TO_EVICT: "true"})
    found = live.replace()
    assert [(each.workload, each.pool, each.overridable) for each in found.blockers] == [
        ("default/bare", "app", False),
        ("default/web", "app", False),
    ]
    assert "has no controller" in found.blockers[0].reason
    assert "can never allow an eviction (maxUnavailable is 0)" in found.blockers[1].reason


@pytest.mark.parametrize(
    ("budget", "blocks", "blocks_a_surge"),
    [
        ({"maxUnavailable": 0}, True, True),
        ({"maxUnavailable": "0%"}, True, True),
        ({"maxUnavailable": "1%"}, False, False),
        ({"minAvailable": 4}, True, True),
        ({"minAvailable": 3}, True, False),
        ({"minAvailable": 2}, False, False),
        ({"minAvailable": "100%"}, True, True),
        ({"minAvailable": "67%"}, True, False),
        ({"minAvailable": "66%"}, False, False),
    ],
)
def test_which_budgets_can_never_allow_an_eviction(one, budget, blocks, blocks_a_surge):
    one.workload("web")
    one.budget("web", "web", **budget)
    assert bool(one.replace(NO_SURGE).blockers) == blocks
    assert bool(one.replace().blockers) == blocks_a_surge


def test_a_budget_counts_the_pods_of_every_workload_that_it_selects(one):
    one.workload("web")
    one.workload("worker")
    for pod in one.items["Pod"][-3:]:
        pod["metadata"]["labels"] = {"app": "web"}
    one.budget("web", "web", {"expectedPods": 6}, minAvailable=3)
    assert not one.replace().blockers


def test_a_budget_that_is_short_now_or_that_an_operator_manages_only_warns(one):
    one.workload("web")
    one.budget(
        "web", "web", {"disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 2}, minAvailable=2
    )
    database = one.add("Cluster", "db", {})
    one.workload("db")
    one.budget("db", "db", owner=database, maxUnavailable=0)
    found = one.replace(NO_SURGE)
    assert not found.blockers
    assert "allows no eviction now" in reasons(found.warnings)["web"]
    assert "unless its Cluster relaxes it" in reasons(found.warnings)["db"]


def test_a_budget_that_was_just_relaxed_is_not_judged_by_its_old_status(one):
    one.workload("web")
    one.budget("web", "web", {"disruptionsAllowed": 0, "observedGeneration": 1}, minAvailable=1)
    assert "allows no eviction now" in reasons(one.replace(NO_SURGE).warnings)["web"]
    one.items["PodDisruptionBudget"][0]["metadata"]["generation"] = 2
    found = one.replace(NO_SURGE)
    assert not found.blockers and not found.warnings


@pytest.mark.parametrize(
    ("budget", "required", "blocks"),
    [
        ({"minAvailable": 2}, 2, True),
        ({"minAvailable": 1}, 1, False),
        ({"minAvailable": "60%"}, 3, True),
        ({"minAvailable": "50%"}, 2, False),
        ({"maxUnavailable": 1}, 3, False),
        ({"maxUnavailable": "25%"}, 3, False),
    ],
)
def test_a_budget_that_still_counts_relabelled_pods_is_judged_without_them(one, budget, required, blocks):
    one.workload("web", one.nodes["app"][:2])
    stale = {"expectedPods": 4, "currentHealthy": 4, "desiredHealthy": required}
    one.budget("web", "web", stale | {"disruptionsAllowed": 4 - required}, **budget)
    found = one.replace(NO_SURGE)
    assert bool(found.blockers) == blocks and not found.warnings


def test_a_budget_that_counts_a_relabelled_pod_in_place_of_a_broken_one_is_used_up(one):
    one.workload("web", one.nodes["app"][:1] * 3)
    one.items["Pod"][-1]["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    stale = {"expectedPods": 4, "currentHealthy": 3, "desiredHealthy": 2, "disruptionsAllowed": 1}
    one.budget("web", "web", stale, minAvailable=2)
    found = one.replace()
    assert "allows no eviction" in reasons([*found.blockers, *found.warnings])["web"]


def test_a_budget_that_still_expects_a_relabelled_pod_that_was_not_ready_can_never_allow_an_eviction(one):
    one.workload("web", one.nodes["app"][:2])
    stale = {"expectedPods": 3, "currentHealthy": 2, "desiredHealthy": 2, "disruptionsAllowed": 0}
    one.budget("web", "web", stale, minAvailable=2)
    assert "minAvailable is 2, of 2 pods" in reasons(one.replace(NO_SURGE).blockers)["web"]


def test_two_budgets_are_both_named(live):
    live.workload("two")
    live.budget("a", "two", maxUnavailable=1)
    live.budget("b", "two", maxUnavailable=2)
    assert "PodDisruptionBudgets a and b" in reasons(live.replace().blockers)["two"]


def test_restart_moves_a_single_replica_past_its_budget(one):
    evict = {"drain": {"singleReplicas": "evict"}}
    one.workload("single", one.nodes["app"][:1])
    assert "singleReplicas: restart" in reasons(one.replace(evict).warnings)["single"]
    one.budget("single", "single", minAvailable=1)
    assert list(reasons(one.replace(evict).blockers)) == ["single"]
    assert silent(one.replace())


def test_what_only_hurts_is_a_warning(live):
    first = live.nodes["app"][:1]
    live.workload("single", first, kind="StatefulSet", volumes=[{"name": "scratch", "emptyDir": {}}])
    live.workload("crash", first, ready=False)
    live.workload("slow", terminationGracePeriodSeconds=3600)
    live.workload("anywhere", tolerations=[{"operator": "Exists"}])
    found = live.replace()
    warned = reasons(found.warnings)
    assert (found.blockers, list(warned)) == ([], ["single", "slow"])
    assert "emptyDir data (scratch)" in warned["single"] and "single replica" in warned["single"]
    assert "3600 seconds to stop" in warned["slow"]
    assert "slow" not in reasons(live.replace({"drain": {"timeoutMinutes": 60}}).warnings)


def test_jobs_that_an_eviction_could_fail_are_waited_for_and_do_not_move(live):
    node = live.nodes["app"][0]
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    live.job("policy", node, backoffLimit=0, podFailurePolicy={"rules": [rule]})
    live.job("indexed", node, backoffLimitPerIndex=0)
    live.job("plain", node)
    found = live.replace()
    assert (found.blockers, list(reasons(found.warnings))) == ([], ["indexed", "policy"])
    assert [move.workload for move in found.moves] == ["default/plain"]


def test_a_mark_against_eviction_blocks_unless_it_ends_in_time(one):
    one.workload("forever", annotations={DO_NOT_DISRUPT: "true"})
    one.workload("an-hour", annotations={DO_NOT_DISRUPT: "1h"})
    one.workload("a-minute", annotations={DO_NOT_DISRUPT: "1m"})
    one.workload("batch", kind="Job", annotations={DO_NOT_DISRUPT: "true"}, restartPolicy="Never")
    one.workload("marked", annotations={SAFE_TO_EVICT: "false"})
    one.workload("both", annotations={SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "1m"})
    one.workload("add-on", namespace="kube-system", annotations={SAFE_TO_EVICT: "false"})
    found = one.replace()
    assert list(reasons(found.blockers)) == ["an-hour", "both", "forever", "marked"]
    assert list(reasons(found.warnings)) == ["a-minute", "batch"]


def test_a_host_folder_blocks_only_if_it_is_written_and_wanted(one):
    def mount(name, path, annotations=None, **options):
        volumes = [{"name": "v", "hostPath": {"path": path}}]
        container = {"volumeMounts": [{"name": "v", **options}]}
        one.workload(name, volumes=volumes, container=container, annotations=annotations)

    mount("writer", "/data")
    mount("reader", "/data", readOnly=True)
    mount("clock", "/etc/localtime")
    mount("library", "/library")
    mount("socket", "/var/run/docker.sock")
    mount("cache", "/cache", {f"{SAFE_TO_EVICT}-local-volumes": "v"})
    assert list(reasons(one.replace().blockers)) == ["library", "writer"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"labels": {"tier": "web"}}, "node selector or affinity (tier=app)"),
        ({"taints": ["new:NoSchedule"]}, "taints of the pools that remain (new)"),
        ({"count": 2}, "no room"),
        ({"count": 0}, "no node remains"),
    ],
)
def test_a_successor_that_cannot_take_the_pods(live, edit, cause):
    live.workload("web", cpu="1100m")
    assert cause in reasons(live.replace(**edit).blockers)["web"]


def test_a_selector_on_the_clouds_name_for_the_old_pool_blocks(live):
    (pool,) = live.pools.values()
    live.workload("tied", nodeSelector=pool.node_labels)
    live.workload("unknown", nodeSelector={"feature.node.kubernetes.io/avx": "true"})
    assert list(reasons(live.replace().blockers)) == ["tied"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"affinity": affinity("podAntiAffinity", "web")}, "anti-affinity"),
        ({"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}, "hostPort"),
        ({"topologySpreadConstraints": spread("web")}, "nodeTaintsPolicy: Honor"),
        ({"resources": {"requests": {"cpu": "1"}}}, "no room"),
        ({"cpu": "800m", "overhead": {"cpu": "250m"}}, "no room"),
    ],
)
def test_three_pods_that_need_a_node_each_do_not_go_on_two(live, spec, cause):
    live.workload("web", **spec)
    assert silent(live.replace())
    assert cause in reasons(live.replace(count=2).blockers)["web"]


def test_a_spread_that_leaves_out_cordoned_nodes_passes(one):
    one.workload(
        "web", one.nodes["app"] * 2, topologySpreadConstraints=spread("web", nodeTaintsPolicy="Honor")
    )
    one.workload("stuck", one.nodes["app"] * 2, topologySpreadConstraints=spread("stuck"))
    assert list(reasons(one.replace().blockers)) == ["stuck"]


def test_pod_affinity_may_follow_a_pod_that_moves_but_not_one_that_is_gone(one):
    one.workload("a-follower", affinity=affinity("podAffinity", "leader"))
    one.workload("leader")
    one.workload("orphan", affinity=affinity("podAffinity", "gone"))
    found = one.replace()
    assert (list(reasons(found.blockers)), found.warnings) == (["orphan"], [])


def test_pod_affinity_to_a_broken_pod_does_not_block(one):
    one.workload("follower", affinity=affinity("podAffinity", "leader"))
    one.workload("leader", ready=False)
    assert not one.replace().blockers


def test_daemon_sets_take_their_share_of_new_nodes(live):
    live.workload("web", cpu="900m")
    assert silent(live.replace(count=2))
    live.workload("agent", kind="DaemonSet", cpu="200m")
    assert "no room" in reasons(live.replace(count=2).blockers)["web"]


def test_workloads_that_fit_one_by_one_but_not_together(one):
    for name, node in zip("abc", one.nodes["app"], strict=True):
        one.workload(name, [node], cpu="1100m")
    assert list(reasons(one.replace(count=2).blockers)) == ["c"]


def test_pods_that_fit_in_some_order_pass_and_those_that_fit_in_none_block(one):
    # Two nodes of 1900m hold these as 800 + 550 + 550 each. Largest first, both of 800 go on one.
    one.workload("large", one.nodes["app"][:2], cpu="800m")
    one.workload("small", one.nodes["app"][:2] * 2, cpu="550m")
    assert silent(one.replace(count=2))
    one.items["Pod"].clear()
    # These ask for less than two nodes have, but cannot be shared out between them.
    for name, cpu in {"a": "1200m", "b": "1000m", "c": "750m", "d": "750m"}.items():
        one.workload(name, one.nodes["app"][:1], cpu=cpu)
    assert "no room" in one.replace(count=2).blockers[0].reason


def test_the_pod_limit_of_a_node_counts_unless_live_nodes_show_a_higher_one():
    live = Live("aws")
    live.workload("many", live.nodes["app"] * 20)
    assert "no room" in reasons(live.replace(count=2).blockers)["many"]
    for node in live.items["Node"]:  # As with prefix delegation.
        node["status"]["allocatable"]["pods"] = "110"
    assert silent(live.replace(count=2))
    assert live.replace(count=2, maxPods=20).blockers


def test_a_size_that_the_catalog_lacks_takes_pods_that_request_nothing(one):
    one.workload("web")
    assert silent(one.replace(count=1, size="s-64vcpu-next"))


def test_pods_that_are_already_pending_or_broken_do_not_block(live):
    live.workload("crash", ready=False, cpu="1800m", nodeSelector={"absent": "label"})
    live.workload("pending", [None], nodeSelector={"absent": "label"})
    live.pod("bare-pending", None)
    assert silent(live.replace())


@pytest.mark.parametrize("ahead", ["Pending", "broken"])
def test_pods_that_are_not_ready_take_room_first(live, ahead):
    live.workload("web", cpu="1100m")
    live.workload("big", [None if ahead == "Pending" else live.nodes["app"][0]], ready=False, cpu="1100m")
    assert list(blocked := reasons(live.replace().blockers)) == ["web"]
    assert "default/big that are not ready" in blocked["web"]
    assert silent(live.replace(count=4))


def test_a_rollout_that_waits_for_the_new_pool_is_judged_by_its_template(one):
    web = one.workload("web")
    web["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "2"}
    web["spec"] = web["spec"] | {"template": {"spec": pod_spec(nodeSelector={"tier": "web"})}}
    assert silent(one.replace(labels={"tier": "web"}))
    assert silent(one.replace()), "a rollout that is stuck leaves the old ReplicaSet to replace its pods"


def test_the_extra_pod_of_a_rollout_needs_no_node_of_its_own(one):
    new = one.make_pool(one.changes(app={"revision": "2"}).pools["app"].pool)
    anti = affinity("podAntiAffinity", "web")
    one.workload("web", [*one.nodes["app"], new[0]], affinity=anti, outer={"replicas": 3})
    assert silent(one.replace())


def test_an_autoscaled_pool_counts_up_to_its_maximum(live):
    live.workload("web", cpu="1100m")
    live.workload("api", cpu="700m")
    live.workload("extra", live.nodes["app"][:2], cpu="100m")

    def successor(most):
        pools = {"a": {"labels": APP, "count": 1}, "b": {"labels": APP, "autoscale": {"min": 0, "max": most}}}
        return live.check(app=None, **pools)

    found = successor(2)
    assert (found.blockers, found.peak_nodes) == ([], 6)
    assert "until the autoscaler of pool b adds a node" in reasons(found.warnings)["web"]
    assert "web" in reasons(successor(1).blockers)


def test_nodes_that_are_not_ours_count_while_they_take_pods(live):
    live.workload("web", cpu="1100m")
    (theirs,) = live.foreign_pool(size=live.large, labels=APP)
    assert silent(live.check(app=None))
    live.cordon(theirs, by=live.cluster.owner)
    assert silent(live.check(app=None))
    live.cordon(theirs, by="someone-else")
    assert live.check(app=None).blockers


def test_another_owners_autoscaled_pool_may_add_room(live):
    live.workload("web", cpu="1100m")
    live.foreign_pool(labels=APP, autoscale={"min": 0, "max": 3})
    found = live.check(app=None)
    assert (found.blockers, list(reasons(found.warnings))) == ([], ["web"])


def test_karpenter_may_add_room_for_the_pods_that_its_pools_admit():
    live = Live("aws")
    live.workload("web", cpu="1100m")
    live.workload("other", nodeSelector={"nodepools/pool": "app"})
    requirement = {"key": "tier", "operator": "In", "values": ["app", "batch"]}
    live.add("NodePool", "general", {"template": {"spec": {"requirements": [requirement]}}}, namespace=None)
    found = live.check(app=None)
    assert list(reasons(found.blockers)) == ["other"]
    assert "Karpenter" in reasons(found.warnings)["web"]


def test_nodes_of_karpenter_or_of_an_unlisted_group_show_that_more_can_come(one):
    one.workload("web", cpu="1100m")
    (theirs,) = one.foreign_pool(labels=APP)
    one.pools.popitem()
    assert one.check(app=None).blockers
    one.workload("cluster-autoscaler", [], namespace="kube-system")
    assert "Cluster Autoscaler" in reasons(one.check(app=None).warnings)["web"]
    one.node(theirs)["metadata"]["labels"]["karpenter.sh/nodepool"] = "general"
    assert "Karpenter" in reasons(one.check(app=None).warnings)["web"]


def test_fargate_may_take_the_pods_that_it_selects():
    live = Live("aws", {"aws": {"fargate": {"shop": {"selectors": [{"namespace": "shop"}]}}}})
    live.workload("web", namespace="shop", nodeSelector={})
    found = live.check(app=None)
    assert not found.blockers
    assert "fargate/shop" in reasons(found.warnings)["shop/web"]


def test_a_placeholder_is_room_and_a_running_job_is_not(one):
    (theirs,) = one.foreign_pool(labels=APP)
    one.workload("web", one.nodes["app"][:2], cpu="900m")
    one.workload("placeholder", [theirs], cpu="1800m", priority=-10)
    assert silent(one.check(app=None))
    one.workload("batch", [theirs], kind="Job", cpu="1800m", restartPolicy="Never")
    assert list(reasons(one.check(app=None).blockers)) == ["web"]


def test_a_local_volume_blocks_with_no_pod_on_it_and_so_do_idle_workloads(live):
    live = Live(live.cloud, app={"count": 3, "labels": APP}, other={})
    volumes = live.volume("data", HOST, live.nodes["app"][0], local={"path": "/mnt/data"})
    template = {"spec": pod_spec(volumes=volumes, restartPolicy="Never")}
    live.add("CronJob", "nightly", {"jobTemplate": {"spec": {"template": template}}})
    live.workload("ingress", kind="DaemonSet")
    live.workload("asleep", [])
    live.workload("never-ran", [], nodeSelector={"absent": "label"})
    live.workload("logs", kind="DaemonSet", nodeSelector={})
    found = live.check(app=None)
    assert "local to the node" in reasons(found.blockers)["data"]
    assert list(reasons(found.blockers)) == ["asleep", "data", "nightly"]
    assert list(reasons(found.warnings)) == ["ingress"]
    assert {each.pool for each in (*found.blockers, *found.warnings)} == {"app"}


def test_a_local_volume_counts_from_when_a_claim_names_it_until_it_is_released(one):
    one.volume("data", HOST, one.nodes["app"][0], local={"path": "/mnt/data"})
    (volume,), (claim,) = one.items["PersistentVolume"], one.items["PersistentVolumeClaim"]
    del volume["spec"]["claimRef"]
    assert silent(one.replace())
    claim["spec"]["volumeName"] = "data"
    assert list(reasons(one.replace().blockers)) == ["data"]
    volume["status"]["phase"] = "Released"
    assert silent(one.replace())


def test_a_local_volume_in_use_is_named_by_its_workload(one):
    node = one.nodes["app"][0]
    one.node(node)["metadata"]["labels"]["topology.topolvm.io/node"] = node
    one.workload(
        "db", [node], kind="StatefulSet", volumes=one.volume("data", "topology.topolvm.io/node", node, csi={})
    )
    assert reasons(one.replace().blockers) == {
        "db": "uses the claim default/data, whose volume is local to its node; move the data and delete the "
        "claim first. Or, if it may be lost, name it in `drain.allowDisruption`"
    }


def test_zonal_volumes_need_their_zone(zonal):
    last = zonal.nodes["app"][2]
    zone = zonal.node(last)["metadata"]["labels"][ZONE]
    used = zonal.volume("used", "disk.example.com/zone", zone, "ReadWriteMany")
    zonal.workload("db", [last, last], kind="StatefulSet", volumes=used)
    zonal.volume("unused", ZONE, zone)
    assert silent(zonal.replace())
    found = zonal.replace(zones=ZONES[zonal.cloud][:2])
    assert f"is in {zone}" in reasons(found.blockers)["db"]
    assert list(reasons(found.warnings)) == ["unused"]


def test_rules_over_zones(zonal):
    zonal.workload("anti", affinity=affinity("podAntiAffinity", "anti", ZONE))
    zonal.workload("even", topologySpreadConstraints=spread("even", ZONE))
    assert silent(zonal.replace())
    assert list(reasons(zonal.replace(zones=ZONES[zonal.cloud][:2], count=4).blockers)) == ["anti", "even"]


def test_a_node_whose_zone_is_open_does_not_hide_a_lost_zone(zonal):
    zonal.workload("even", topologySpreadConstraints=spread("even", ZONE))
    assert list(reasons(zonal.replace(zones=ZONES[zonal.cloud][:2]).blockers)) == ["even"]
    assert silent(zonal.replace(count=4))


def test_fewer_new_nodes_than_zones_block_each_workload_that_needs_one_of_them(zonal):
    zonal.workload("web")
    assert silent(zonal.replace(count=2))
    for name, node in zip("abc", zonal.nodes["app"], strict=True):
        zone = zonal.node(node)["metadata"]["labels"][ZONE]
        zonal.workload(name, [node, node], volumes=zonal.volume(name, ZONE, zone, "ReadWriteMany"))
        cause = reasons(zonal.replace(count=2).blockers)[name]
        assert f"needs a node in {zone}" in cause and "2 nodes for 3 zones" in cause
    assert list(reasons(zonal.replace(count=2).blockers)) == ["a", "b", "c"]
    assert silent(zonal.replace(count=4))


def test_zones_that_config_does_not_name_are_kept_only_by_a_node_for_each():
    live = Live("aws")
    live.workload("db", kind="StatefulSet", volumes=live.volume("data", ZONE, "us-east-1a"))
    live.workload("even", topologySpreadConstraints=spread("even", ZONE))
    assert silent(live.replace())
    assert "2 nodes for 3 zones" in reasons(live.replace(count=2, size=live.large).blockers)["db"]
    assert "db" in reasons(live.replace(count=None, autoscale={"min": 1, "max": 2}).blockers)
    assert "db" not in reasons(live.replace(count=1, zones=["us-east-1a"]).blockers)


def test_a_second_run_counts_the_new_pool_once_and_the_pod_that_the_first_left_pending(live):
    new = live.make_pool(live.changes(app={"revision": "2", "count": 2}).pools["app"].pool, in_state=False)
    live.workload("anti", [*new, None], affinity=affinity("podAntiAffinity", "anti"))
    assert silent(live.replace(count=2))
    for name in live.nodes["app"]:
        live.cordon(name, by=live.cluster.owner)
        health = {"Deployment/default/anti": record.Health(3, 3)}
        live.node(name)["metadata"]["annotations"][record.ANNOTATION] = record.text(
            health, live.cluster.owner
        )
    found = live.replace(count=2)
    assert (list(reasons(found.blockers)), found.peak_nodes) == (["anti"], 5)
    assert silent(live.replace(count=3))


def test_new_nodes_that_are_still_starting_count(live):
    live.workload("web", cpu="1100m")
    for name in live.make_pool(live.changes(app={"revision": "2"}).pools["app"].pool):
        live.not_ready(name)
    found = live.replace()
    assert silent(found) and found.peak_nodes == 6


def test_nodes_that_kubernetes_does_not_show_block_unless_they_never_joined(live):
    live.items["Node"].clear()
    assert live.replace().blockers
    (theirs,) = live.foreign_pool()
    assert silent(live.replace()), "each node that Kubernetes shows is another pool's"
    live.node(theirs)["metadata"]["labels"].clear()
    (blocker,) = live.replace().blockers
    assert (blocker.pool, blocker.overridable) == ("app", False)
    assert "cannot count as drained" in blocker.reason
    next(iter(live.pools.values())).settings["tags"] = {"nodepools-handover": "never-joined"}
    assert silent(live.replace())


def test_the_check_is_needed_only_when_pods_are_affected(live):
    def needed(settings=None, **edit):
        return verdict.needs_cluster(live.changes(settings, app=edit))

    assert not (
        needed() or needed(count=5) or needed(tags={"a": "b"}) or needed(taints=["a:PreferNoSchedule"])
    )
    assert needed(count=2) and needed(revision="2") and needed(labels={}) and needed(taints=["a:NoSchedule"])
    assert not needed({"drain": {"enabled": False}}, revision="2")
    assert not needed({"drain": {"enabled": False}}, count=2)


def test_check_reads_the_cluster_and_says_when_it_cannot(one):
    one.pod("bare", one.nodes["app"][0])
    changes = one.changes(app=None)
    assert asyncio.run(verdict.check(Api(one.items), changes)) == one.check(app=None)
    with pytest.raises(UserError, match=r"^GET pods failed$"):
        asyncio.run(verdict.check(Api(one.items, refused="Pod"), changes))


def test_a_pod_that_runs_to_completion_is_waited_for_whoever_owns_it(one):
    one.workload("train", kind="Workflow", restartPolicy="Never")
    one.workload("runner", kind="Runner", restartPolicy="Never", annotations={SAFE_TO_EVICT: "true"})
    found = one.replace()
    assert not found.blockers and "must finish first" in reasons(found.warnings)["train"]
    assert [move.workload for move in found.moves] == ["default/runner"]


@pytest.mark.parametrize("lost", ["label", "zone"])
def test_a_pod_that_would_have_no_node_blocks_if_it_is_starting_and_warns_if_it_is_broken(zonal, lost):
    last = zonal.nodes["app"][2]
    volumes = zonal.volume("data", ZONE, zonal.node(last)["metadata"]["labels"][ZONE])
    zonal.workload("db", [last], kind="StatefulSet", ready=False, volumes=volumes)
    edit = {"labels": {"tier": "web"}} if lost == "label" else {"zones": ZONES[zonal.cloud][:2]}
    found = zonal.replace(**edit)
    assert not found.blockers and "no node to recover on" in reasons(found.warnings)["db"]
    zonal.items["Pod"][0]["metadata"]["creationTimestamp"] = datetime.now(UTC).isoformat()
    assert "has nowhere to go" in reasons(zonal.replace(**edit).blockers)["db"]


@pytest.mark.parametrize(
    ("spec", "failed", "blocks"),
    [
        ({}, False, True),
        ({"minAvailable": 0}, False, False),
        ({"maxUnavailable": 1}, True, True),
        ({"minAvailable": "50%"}, True, True),
        ({"minAvailable": 1}, True, False),
    ],
)
def test_a_budget_whose_pods_kubernetes_cannot_count_blocks(one, spec, failed, blocks):
    one.workload("db", kind="Database")
    conditions = [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}] * failed
    one.budget("db", "db", {"conditions": conditions}, **spec)
    found = one.replace().blockers
    assert ["whole number in minAvailable" in each.reason for each in found] == [True] * blocks


def test_a_label_that_a_daemon_set_may_add_warns_until_the_new_nodes_show_whether_they_have_it(live):
    kata = {"katacontainers.io/kata-runtime": "true"}
    live.workload("web", nodeSelector=kata)
    for name in live.nodes["app"]:
        assert live.replace().blockers, "not all the old nodes have it"
        live.node(name)["metadata"]["labels"] |= kata
    found = live.replace()
    assert not found.blockers and "kata-runtime=true, which the old" in reasons(found.warnings)["web"]
    new = live.make_pool(live.changes(app={"revision": "2"}).pools["app"].pool)
    assert live.replace().blockers
    for name in new:
        live.node(name)["metadata"]["labels"] |= kata
    assert silent(live.replace())


@pytest.mark.parametrize("tiers", [("app", "other"), ("other", "app")])
def test_unlisted_groups_that_differ_only_in_their_labels_can_each_grow(one, tiers):
    one.workload("web", cpu="1100m")
    one.workload("cluster-autoscaler", [], namespace="kube-system")
    for name, tier in zip(one.foreign_pool(count=2), tiers, strict=True):
        one.node(name)["metadata"]["labels"]["tier"] = tier
    one.pools.popitem()
    assert not one.check(app=None).blockers
