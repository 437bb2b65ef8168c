"""Which nodes a Karpenter pool is counted with, and what the real scheduler makes of them."""

from collections import Counter

import pytest

from nodepools.scheduling.nodes import INSTANCE_TYPE
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster, ClusterSpec
from nodepools_cli.fit import fit, zones
from nodepools_cli.fit.karpenter import choose_nodes
from nodepools_cli.fit.nodes import node_groups
from nodepools_cli.fit.scheduler import PodSet
from nodepools_cli.fit.system import with_system_pods
from tests.support.manifests import HOST, REQUIRED, ZONE, on, read, tolerate, workload

A, B, C = (f"eu-west-1{letter}" for letter in "abc")
SYSTEM = {"role": "system", "size": "m6i.large", "count": 2, "taints": ["CriticalAddonsOnly:NoSchedule"]}


def karpenter(size, most, **rest):
    return {"provisioner": "karpenter", "size": size, "autoscale": {"min": 0, "max": most}, **rest}


def cluster(**pools):
    entry = {"cloud": "aws", "region": "eu-west-1", "version": "1.35", "pools": {"system": SYSTEM, **pools}}
    return Cluster("test", ClusterSpec.model_validate(entry), "nodepools", "dev")


def apart(name, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def chosen(folder, pool, *objects):
    """How many nodes the pool gets, by size and zone."""
    groups = [group for group in node_groups(cluster(app=pool)) if group.pool.key == "app"]
    batches = []
    for each in read(folder, objects).items:
        pod = Pod(each.replicas[0].spec)
        allowed = [group for group in groups if pod.allows(group.sample)]
        batches.append(PodSet(each, each.replicas[0], pod, allowed, allowed))
    found = [group for group in choose_nodes(groups, batches).values() if group.size]
    assert sorted(number for group in found for number in group.numbers) == list(
        range(pool["autoscale"]["max"])
    )
    return Counter({(g.sample.labels[INSTANCE_TYPE], g.sample.labels[ZONE]): g.size for g in found})


def test_for_pods_that_run_anywhere_it_has_its_largest_size_in_each_zone(tmp_path):
    found = chosen(tmp_path, karpenter(["m6i.large", "m6i.4xlarge", "m6i.xlarge"], 6), workload("web"))
    assert found == {("m6i.4xlarge", zone): 2 for zone in (A, B, C)}


def test_a_single_node_suits_all_of_its_pods(tmp_path):
    found = chosen(
        tmp_path,
        karpenter(["c6i.8xlarge", "r6i.4xlarge", "m6i.large"], 1),
        workload("zonal", nodeSelector={ZONE: C}),
        workload("cache", requests={"memory": "100Gi"}),
    )
    assert found == {("r6i.4xlarge", C): 1}


def test_pods_that_keep_apart_get_nodes_and_zones_of_their_own(tmp_path):
    small = {INSTANCE_TYPE: "m6i.large", ZONE: B}
    pool = karpenter("m6i.*", 3)
    hosts = workload("a", 3, nodeSelector=small, affinity=apart("a", HOST))
    assert chosen(tmp_path, pool, hosts) == {("m6i.large", B): 3}
    spread = workload("a", 3, nodeSelector={INSTANCE_TYPE: "m6i.large"}, affinity=apart("a", ZONE))
    assert chosen(tmp_path, pool, spread) == {("m6i.large", zone): 1 for zone in (A, B, C)}


def test_a_size_that_the_daemonsets_fill_is_passed_over(tmp_path):
    found = chosen(
        tmp_path,
        karpenter(["c6i.2xlarge", "r6i.xlarge"], 3),
        workload("agent", kind="DaemonSet", requests={"memory": "16Gi"}),
        workload("web", requests={"memory": "8Gi"}),
    )
    assert {size for size, _ in found} == {"r6i.xlarge"}


def test_the_controller_counts_on_the_system_pool_alone(tmp_path):
    taints = ["CriticalAddonsOnly:NoSchedule", "infra:NoSchedule"]
    own = cluster(system=SYSTEM | {"taints": taints}, web={"size": "m6i.large"}, app=karpenter("m6i.*", 2))
    (controller,) = (
        w for w in with_system_pods(own, read(tmp_path, [workload("web")])).items if w.name == "karpenter"
    )
    pod = Pod(controller.replicas[0].spec)
    assert {group.pool.key for group in node_groups(own) if pod.allows(group.sample)} == {"system"}


def test_two_of_its_nodes_in_one_zone_do_not_show_all_of_its_zones():
    found = zones.of_nodes(cluster(app=karpenter("m6i.*", 9)), {"app": [A, A]}, [B, C])
    assert found["app"] == [A, B, C]


@pytest.mark.engine
@pytest.mark.exhaustive
def test_the_real_scheduler_on_a_pattern_of_over_a_hundred_sizes(tmp_path):
    own = cluster(
        app=karpenter(["[cmr][67][ia].*"], 2),
        small=karpenter(["m6i.large", "m6i.2xlarge"], 2, taints=["small:NoSchedule"]),
    )
    assert len(own.pools["app"].sizes) > 100
    small = {"nodeSelector": on("small"), "tolerations": tolerate("small")}
    objects = [
        workload("agent", kind="DaemonSet", requests={"cpu": "100m"}, tolerations=tolerate("small")),
        workload("largest", requests={"memory": "1300Gi"}),
        workload("zonal", 20, requests={"cpu": "1"}, nodeSelector={ZONE: C}),
        workload("grouped", nodeSelector={"eks.amazonaws.com/capacityType": "ON_DEMAND"}),
        workload("other-size", nodeSelector={INSTANCE_TYPE: "t3.large"}),
        workload("too-many", 3, requests={"cpu": "5"}, **small),
        workload("too-large", requests={"cpu": "7850m"}, **small),
    ]
    report = fit(own, read(tmp_path, objects))
    found = {each.name.partition("/")[2]: each for each in report.workloads}
    assert [name for name, each in found.items() if each.fits] == ["agent", "largest", "zonal"]
    assert found["agent"].pods == 4 and found["too-many"].placed == 2
    assert "raise autoscale.max of small (now 2)" in found["too-many"].reason
    assert "use another size" in found["too-large"].reason
    assert "to run on system" in found["grouped"].reason
    assert len(found["other-size"].reason) < 1000
    assert {pool.name: pool.nodes for pool in report.pools} == {"system": 2, "app": 2, "small": 2}
    assert next(each.pools for each in report.system_pods if "karpenter" in each.name) == ["system"]
