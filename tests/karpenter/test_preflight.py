"""What the check before an edit says of Karpenter pools."""

import pytest

from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.karpenter import claims
from nodepools.scheduling.prediction import predict_room
from nodepools.scheduling.resources import MIB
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


def claimed(live, **edit):
    """The sizes among which Karpenter may choose, for each node that a move would claim."""
    snapshot, pool = Snapshot(live.items), live.changes(app=KARPENTER | edit).pools["app"].pool
    due = claims.in_place_of(pool, snapshot.with_their_pods(snapshot.all("Node")), ZONES["aws"])
    return [list(claim.sizes) for claim in due[: pool.max]]


def test_a_node_is_claimed_in_a_size_that_its_pods_select():
    live = groups(count=1)
    sizes = ["m5.large", "m6a.large"]
    assert claimed(live, size=sizes) == [sizes]
    live.workload("web", nodeSelector={"node.kubernetes.io/instance-type": "m5.large"})
    assert claimed(live, size=sizes) == [["m5.large"]]


def test_gpus_that_the_pool_lacks_make_no_claim_larger():
    assert claimed(groups(count=1, size="g5.xlarge"), size="m7i.*")[0][0] == "m7i.xlarge"


def test_fewer_nodes_are_larger():
    live = groups()
    live.workload("web", cpu="1500m")
    edit = {"size": ["m5.large", "m5.2xlarge"], "autoscale": {"min": 0, "max": 1}}
    assert claimed(live, **edit) == [["m5.2xlarge"]] and silent(live.check(app=KARPENTER | edit))


@pytest.mark.parametrize("zone", ZONES["aws"])
def test_fewer_nodes_have_the_zone_of_a_volume(zone):
    live = groups(count=6)
    node = max(name for name in live.nodes["app"] if live.node(name)["metadata"]["labels"][ZONE] == zone)
    live.workload("db", [node], kind="StatefulSet", volumes=live.volume("data", ZONE, zone))
    assert live.check(app=KARPENTER | {"autoscale": {"min": 0, "max": 1}}).blockers == []


@pytest.mark.parametrize("label", ["feature.node.kubernetes.io/cpu-avx", "example.com/kata"])
def test_karpenter_is_not_counted_on_for_a_label_that_an_agent_sets(label):
    live = groups(count=1, size="m5.2xlarge")
    live.node(live.nodes["app"][0])["metadata"]["labels"][label] = "true"
    live.workload("web", live.nodes["app"] * 6, cpu="500m", nodeSelector={label: "true"})
    assert list(reasons(live.check(app=KARPENTER | {"size": "m5.large"}).blockers)) == ["web"]
    found = live.check(app=KARPENTER)
    assert found.blockers == [] and label in by_code(found, "unknown-label")["web"]


@pytest.mark.parametrize(
    ("key", "value", "suits", "lacks"),
    [
        ("gpu-name", "a10g", "g5.xlarge", "g4dn.xlarge"),
        ("gpu-name", "a10g", "g5.xlarge", "m5.xlarge"),
        ("local-nvme", "75", "m5d.large", "m5.large"),
        ("cpu-manufacturer", "amd", "m6a.large", "m6i.large"),
    ],
)
def test_a_size_that_lacks_a_selected_label_blocks(key, value, suits, lacks):
    live = groups()
    live.workload("web", nodeSelector={f"karpenter.k8s.aws/instance-{key}": value})
    assert live.check(app=KARPENTER | {"size": suits}).blockers == []
    assert list(reasons(live.check(app=KARPENTER | {"size": lacks}).blockers)) == ["web"]


def test_a_budget_that_keeps_no_pod_and_a_daemon_that_holds_its_node_are_named():
    live = groups()
    live.workload("open")
    live.budget("open", "open", maxUnavailable="100%")
    live.workload("agent", kind="DaemonSet", annotations={DO_NOT_DISRUPT: "true"})
    found = live.check(app=KARPENTER | {"karpenter": CONSOLIDATES})
    assert list(by_code(found, "karpenter-evicts")) == ["open"]
    assert list(by_code(found, "stalls-karpenter")) == ["agent"]


def test_a_node_has_no_more_memory_than_karpenter_expects():
    pool = groups().changes(app=KARPENTER | {"size": "m6i.2xlarge"}).pools["app"].pool
    # 92.5% of 32 GiB, less 893 MiB that is reserved for 58 pods and 100 MiB for eviction.
    assert predict_room(pool, "m6i.2xlarge")["memory"] == 29317 * MIB
