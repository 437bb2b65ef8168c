"""`nodes`, and `nodes replace` under a budgeted workload, through the real engine and Kubernetes."""

import re
import signal
import sys

import pytest

from nodepools.spec import UserError
from nodepools_cli.api import Project
from nodepools_cli.rightsize import rightsize
from tests.support.rig import KINDS, bare_pod, budget, cluster, deployment, lost_pods, use_up_budget, volume
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
ZONE = "topology.kubernetes.io/zone"


def serve(rig, kind, **app):
    """Six replicas of `web` with a budget of five. Each takes a third of a node, less a little."""
    rig.clusters = {kind: cluster(kind, app={"labels": {"tier": "app"}, **app})}
    rig.up()
    cpu = "500m" if kind in ("eks", "asg") else "1100m"
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}}}
    rig.apply(kind, deployment(containers=[container], terminationGracePeriodSeconds=2), budget(5))
    eventually(lambda: len(rig.ready(kind)) == 6)
    rig.journal()
    return rig.pools(kind)["app"]


def replace(rig, *nodes, expect=0):
    return rig.nodepools("nodes", "replace", *nodes, "--yes", "--format", "json", expect=expect)


def removed(journal):
    return [entry.name for entry in journal if entry.operation == "delete-node"]


def assert_settled(rig, kind, before, gone):
    """The pool is as it was but for those nodes, and nothing is left to do."""
    after = rig.pools(kind)["app"]
    assert (after.name, after.count, after.min, after.max) == (
        before.name,
        before.count,
        before.min,
        before.max,
    )
    assert set(before.nodes) - set(after.nodes) == set(gone)
    assert len(rig.ready(kind)) == 6 and rig.marked_nodes(kind) == []
    rig.assert_matches_config()
    return after


def assert_no_drift(rig):
    plan = rig.nodepools("plan", "--format", "json").stack
    assert (plan["changes"], plan["drift"]) == (False, [])


@pytest.mark.exhaustive
def test_rightsize_reads_the_live_pods(rig):
    serve(rig, "doks", count=4)
    with Project(sandbox=True) as project:
        stack = project.stack(project.stacks()[0])
        report = rightsize(stack.config.clusters["doks"], stack.workloads(), stack=stack.config)
    (app,) = [pool for pool in report.pools if pool.name == "app"]
    assert app.usage.requested["cpu"] >= 6 * 1100 and app.after.monthly_usd < app.before.monthly_usd


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.exhaustive] * (kind != "doks")) for kind in KINDS]
)
def test_a_node_of_a_full_pool_is_listed_and_replaced(rig, kind):
    before = serve(rig, kind, count=2)
    bad = before.nodes[0]  # Left to choose, the cloud would take the newest.
    (listed,) = rig.nodepools("nodes", "--format", "json").stack["clusters"]
    by_name = {node["name"]: node for node in listed["nodes"]}
    assert {name for name, node in by_name.items() if node["pool"] == "app"} == set(before.nodes)
    node = by_name[bad]
    assert node["ours"] and node["ready"] and node["image"] and node["version"].startswith("1.34.")
    assert node["requested"]["pods"] > 3 and node["requested"]["cpu"] / node["allocatable"]["cpu"] > 0.75

    with rig.watching([kind]) as fewest:
        result = replace(rig, bad).stack
    journal = rig.journal()
    assert fewest[kind] >= 5 and (lost_pods(journal), removed(journal)) == ([], [bad])
    after = assert_settled(rig, kind, before, [bad])
    assert result["pools"][0]["added"] == sorted(set(after.nodes) - set(before.nodes))
    moved = {"workload": "default/web", "pool": "app", "pods": 3, "extraPods": 2, "reason": ""}
    assert result["moves"] == [moved]
    assert_no_drift(rig)


def start_until_cordoned(rig, kind, node):
    command = ["-m", "nodepools_cli", "nodes", "replace", node, "--stack", "dev", "--sandbox", "--yes"]
    process = rig.spawn([sys.executable, *command])
    eventually(lambda: process.poll() is not None or node in rig.marked_nodes(kind))
    assert process.poll() is None, process.communicate()[0]
    return process


def lose_node(rig, kind, node):
    """The sandbox never evicts by taint, so the budget must let pods go that are not ready."""
    lenient = budget(5)
    lenient["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    rig.apply(kind, lenient)
    rig.cloud.add_fault("node-not-ready", resource=node)
    eventually(lambda: node not in [pod["spec"]["nodeName"] for pod in rig.ready(kind)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_a_pool_at_its_maximum_takes_one_node_through_a_stop_and_a_kill_and_loses_a_dead_one(rig, kind):
    before = serve(rig, kind, count=2, autoscale={"min": 1, "max": 2})
    bad, dead = before.nodes
    assert re.search(r"app .* 2 +1-2 +1\.34\S* +(?!unknown)\S", rig.nodepools("status").out)
    use_up_budget(rig, kind)
    with rig.watching([kind]) as fewest:
        process = start_until_cordoned(rig, kind, bad)
        process.send_signal(signal.SIGINT)
        text = process.communicate()[0]
        assert process.returncode == 130 and "Traceback" not in text, text
        assert rig.marked_nodes(kind) == []
        (new,) = set(rig.pools(kind)["app"].nodes) - set(before.nodes)

        rig.kill(start_until_cordoned(rig, kind, bad))
        rig.apply(kind, budget(5))
        assert replace(rig, bad).stack["pools"][0]["resumed"]
    journal = rig.journal()
    assert fewest[kind] >= 5 and (lost_pods(journal), removed(journal)) == ([], [bad])
    before = assert_settled(rig, kind, before, [bad])
    assert set(before.nodes) == {dead, new}

    lose_node(rig, kind, dead)
    assert re.search(rf"{dead} +app +NotReady", rig.nodepools("nodes").out)
    assert f"replaced {dead} with" in rig.nodepools("nodes", "replace", dead, "--yes").out
    assert removed(rig.journal()) == [dead]
    assert_settled(rig, kind, before, [dead])
    assert_no_drift(rig)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_a_fixed_pool_takes_one_node_through_a_kill(rig, kind):
    """`recover` records the grown pool, so the second run ends with an update that must remove nothing."""
    before = serve(rig, kind, count=2)
    bad = before.nodes[0]
    use_up_budget(rig, kind)
    with rig.watching([kind]) as fewest:
        rig.kill(start_until_cordoned(rig, kind, bad))
        rig.nodepools("recover")
        rig.apply(kind, budget(5))
        replace(rig, bad)
    journal = rig.journal()
    assert fewest[kind] >= 5 and (lost_pods(journal), removed(journal)) == ([], [bad])
    assert_settled(rig, kind, before, [bad])
    assert_no_drift(rig)


def test_a_replacement_that_stops_does_not_say_that_nothing_was_changed(rig):
    before = serve(rig, "doks", count=2)
    rig.clusters["doks"]["drain"]["timeoutMinutes"] = 0.1
    rig.up()
    use_up_budget(rig, "doks")
    words = rig.nodepools("nodes", "replace", before.nodes[0], "--yes", expect=1).words
    assert "the run stopped part-way" in words and "nothing was changed" not in words


@pytest.mark.exhaustive
def test_what_is_refused_changes_nothing_and_a_replacement_can_be_given_up(rig):
    before = serve(rig, kind := "doks", count=2)
    bad = before.nodes[0]

    def refused(node=bad):
        error = replace(rig, node, expect=1).stack["error"]
        assert [item for item in rig.journal() if item.operation != "kubernetes"] == []
        assert rig.marked_nodes(kind) == []
        return error

    assert "there is no node absent" in refused("absent")
    assert "not in any of this stack's pools" in refused(rig.pools(kind)["bootstrap"].nodes[0])
    rig.clusters[kind]["pools"]["system"]["count"] = 3
    assert "not deployed" in refused()
    rig.clusters[kind]["pools"]["system"]["count"] = 2
    rig.cloud.add_fault("api-unreachable")
    for error in (rig.nodepools("nodes", expect=1).err, replace(rig, bad, expect=1).stack["error"]):
        assert "its nodes cannot be read" in error
    rig.cloud.clear_faults()
    pod = bare_pod("bare")
    pod["spec"]["nodeName"] = bad
    rig.apply(kind, pod)
    assert f"default/bare on {kind}/app: has no controller" in refused()
    rig.kubectl(kind, "delete", "pod", "bare")

    use_up_budget(rig, kind)
    process = start_until_cordoned(rig, kind, bad)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert "`nodes replace`" in rig.nodepools("drift", expect=3).words
    rig.apply(kind, budget(5))
    rig.nodepools("up", "--refresh")
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and len(rig.ready(kind)) == 6
    assert_no_drift(rig)


@pytest.mark.exhaustive
def test_an_edit_made_after_the_check_is_not_deployed_to_any_cluster(rig):
    before = serve(rig, "doks", count=2)
    other = rig.clusters["other"] = cluster("doks") | {"name": "other"}
    rig.up()
    rig.journal()
    bad = before.nodes[0]
    assert "pass --cluster" in replace(rig, bad, expect=1).stack["error"]
    with Project(sandbox=True) as project:
        approved = project.stack("dev").plan_replace_nodes([f"node/{bad}"], "doks")
        for edited in ({}, {"other": other | {"tags": {"team": "web"}}}):
            rig.write(clusters={"doks": rig.clusters["doks"], **edited})
            with pytest.raises(UserError, match="not deployed"):
                project.stack("dev").replace_nodes(approved)
        assert rig.journal() == []
        rig.write()
        project.stack("dev").replace_nodes(approved)
        assert [found.name for found in project.stack("dev").nodes()] == ["doks", "other"]
    assert_settled(rig, "doks", before, [bad])


@pytest.mark.exhaustive
def test_a_dead_node_with_a_volume_gets_a_successor_in_its_zone(rig):
    before = serve(rig, kind := "eks", count=2)
    dead = before.nodes[1]  # The next node goes to the other zone.
    zone = next(node.labels[ZONE] for node in rig.cloud.nodes(kind) if node.name == dead)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    database = deployment("db", 1, volumes=volumes, terminationGracePeriodSeconds=2) | {"kind": "StatefulSet"}
    rig.apply(kind, *volume("data", zone=zone), database)
    eventually(lambda: rig.ready(kind, "db"))
    lose_node(rig, kind, dead)
    result = replace(rig, dead).stack
    assert (result["pools"][0]["volumeZones"], result["unready"]) == ([zone], {})
    assert len(rig.ready(kind, "db")) == 1 and len(rig.ready(kind)) == 6
    rig.assert_matches_config()
    assert_no_drift(rig)
