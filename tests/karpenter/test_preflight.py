"""What the check before an edit says of Karpenter pools."""

from tests.support.preflight_cluster import APP, DO_NOT_DISRUPT, ZONE, ZONES, Live, reasons, silent

KARPENTER = {"provisioner": "karpenter", "count": None, "autoscale": {"min": 0, "max": 6}}
CONSOLIDATES = {"consolidation": "whenUnderutilized"}


def groups(**pool):
    return Live("aws", app={"count": 3, "labels": APP, "zones": ZONES["aws"], **pool})


def test_a_group_moves_with_a_new_node_for_each_old_one():
    live = groups()
    live.workload("web", cpu="1500m")
    found = live.check(app=KARPENTER | {"size": "m7i.*"})
    assert silent(found) and found.peak_nodes == 6


def test_a_new_node_is_no_smaller_than_the_old_one_where_the_pool_has_such_a_size():
    live = groups(size="m5.2xlarge")
    live.workload("web", cpu="7")
    assert silent(live.check(app=KARPENTER | {"size": "m7i.*", "autoscale": {"min": 0, "max": 3}}))
    assert "no room" in reasons(live.check(app=KARPENTER | {"size": "m7i.xlarge"}).blockers)["web"]


def test_max_bounds_the_nodes_that_karpenter_may_add():
    live = groups(size="m5.2xlarge")
    live.workload("web", live.nodes["app"] * 2, cpu="1500m")
    assert live.check(app=KARPENTER | {"size": "m5.large"}).blockers == []
    tight = KARPENTER | {"size": "m5.large", "autoscale": {"min": 0, "max": 5}}
    assert list(reasons(live.check(app=tight).blockers)) == ["web"]


def test_a_volume_needs_its_zone():
    live = groups()
    (node,) = (
        name for name in live.nodes["app"] if live.node(name)["metadata"]["labels"][ZONE].endswith("c")
    )
    live.workload("db", [node], kind="StatefulSet", volumes=live.volume("data", ZONE, "us-east-1c"))
    assert live.check(app=KARPENTER).blockers == []
    assert list(reasons(live.check(app=KARPENTER | {"zones": ZONES["aws"][:2]}).blockers)) == ["db"]


def test_a_pod_that_selects_on_a_node_groups_label_blocks_the_move():
    live = groups()
    live.workload("web", nodeSelector={"eks.amazonaws.com/capacityType": "ON_DEMAND"})
    assert list(reasons(live.check(app=KARPENTER).blockers)) == ["web"]


def test_a_pod_that_selects_on_karpenters_labels_blocks_the_move_back():
    live = groups()
    for key, value in {
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.k8s.aws/instance-cpu": "2",
    }.items():
        for name in live.nodes["app"]:
            live.node(name)["metadata"]["labels"][key] = value
        live.workload(key.partition("/")[2], nodeSelector={key: value})
    assert live.check(app=KARPENTER).blockers == []
    assert list(reasons(live.replace().blockers)) == ["capacity-type", "instance-cpu"]


def estate():
    live = groups()
    live.workload("safe")
    live.budget("safe", "safe", maxUnavailable=1)
    live.workload("single", live.nodes["app"][:1])
    live.workload("unbudgeted")
    live.workload("strict")
    live.budget(
        "strict", "strict", {"expectedPods": 3, "currentHealthy": 3, "desiredHealthy": 3}, minAvailable=3
    )
    live.workload("held", annotations={DO_NOT_DISRUPT: "5m"})
    return live


def by_code(found, code):
    entries = [*found.blockers, *found.warnings]
    return {
        entry.workload.removeprefix("default/"): problem.reason
        for entry in entries
        for problem in entry.problems
        if problem.code == code
    }


def test_by_default_karpenter_takes_no_workload_down():
    found = estate().check(app=KARPENTER)
    assert by_code(found, "karpenter-evicts") == by_code(found, "stalls-karpenter") == {}


def test_consolidation_names_what_it_takes_down_and_what_stalls_it():
    found = estate().check(app=KARPENTER | {"karpenter": CONSOLIDATES})
    down, stalling = by_code(found, "karpenter-evicts"), by_code(found, "stalls-karpenter")
    assert down.keys() == {"single", "unbudgeted"} and "consolidates" in down["single"]
    assert stalling.keys() == {"strict", "held"} and "stalls the consolidation" in stalling["strict"]


def test_expiry_names_what_is_deleted_at_the_deadline():
    found = estate().check(app=KARPENTER | {"karpenter": {"expireAfterDays": 7}})
    assert "expires" in by_code(found, "karpenter-evicts")["single"]
    assert "deleted 15 minutes after" in by_code(found, "stalls-karpenter")["strict"]


def test_a_workload_that_cannot_land_on_the_pool_is_not_named():
    live = Live("aws", app={"count": 2, "labels": APP})
    live.workload("single", live.nodes["app"][:1])
    other = KARPENTER | {"taints": ["batch:NoSchedule"], "karpenter": CONSOLIDATES}
    assert by_code(live.check(app={"revision": "2"}, other=other), "karpenter-evicts") == {}
