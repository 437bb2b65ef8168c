"""Replacement in waves, under a quota or a full reservation, through the real engine and real Kubernetes."""

import pytest

from tests.support.kills import assert_whole
from tests.support.rig import KINDS, budget, cluster, deployment, lost_pods, resize, serve, size
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine

RESERVATION = "cr-0123456789abcdef0"
ZONE = "topology.kubernetes.io/zone"


def limit(rig, extra):
    """Let the clouds have this many machines beyond those that they have now."""
    rig.cloud.set_limit("*", extra + sum(len(rig.cloud.nodes(kind)) for kind in rig.clusters))


def in_waves(rig, surge, **more):
    for entry in rig.clusters.values():
        entry["pools"]["app"]["rollout"] = {"maxSurge": surge, **more}


def revert(rig):
    """The whole edit, and so the key too."""
    resize(rig, 0)
    for entry in rig.clusters.values():
        del entry["pools"]["app"]["rollout"]


def sizes(rig, kind):
    """How many nodes the generations of `app` have, by the index of their size."""
    pools = [pool for pool in rig.cloud.cluster(kind).pools if pool.labels.get("nodepools/pool") == "app"]
    return {KINDS[kind][1].index(pool.size): pool.count for pool in pools}


def accelerator(name, replicas):
    """Each pod takes a node's one host port, as a model takes its GPU."""
    container = {"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}
    return deployment(name, replicas, containers=[container])


def each_kind(in_ci):
    return [pytest.param(kind, marks=() if kind in in_ci else pytest.mark.exhaustive) for kind in KINDS]


@pytest.mark.parametrize("autoscaled", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", each_kind(["aks"]))
def test_a_pool_is_replaced_with_room_for_one_more_node(rig, kind, autoscaled):
    app = {"count": 4, "labels": {"tier": "app"}} | ({"zones": ["1", "2"]} if kind == "aks" else {})
    rig.clusters = {
        kind: cluster(kind, app=app | ({"autoscale": {"min": 2, "max": 6}} if autoscaled else {}))
    }
    rig.up()
    rig.apply(kind, deployment(), budget(6))
    eventually(lambda: len(rig.ready(kind)) == 6)
    before = {node.name: node.labels.get(ZONE) for node in rig.cloud.nodes(kind)}
    limit(rig, 1)
    resize(rig, 1)
    assert "quota" in rig.up(expect=1).words.lower()

    in_waves(rig, "25%")
    plan = rig.nodepools("plan").words
    assert "in waves of 1 node" in plan and f"the quota must hold {len(before) + 1} nodes" in plan
    rig.journal()
    with rig.watching([kind]) as fewest:
        assert f"peaks at {len(before) + 1} nodes" in rig.up().words
    journal = rig.journal()
    assert fewest == {kind: 6} and sizes(rig, kind) == {1: 4}
    assert_whole(rig, journal)
    gone = [before[entry.name] for entry in journal if entry.operation == "delete-node"]
    assert len(gone) == 4 and (kind == "doks" or (gone[0] != gone[1] and gone[2] != gone[3]))
    live = rig.pools(kind)["app"]
    assert not autoscaled or (live.min, live.max) == (2, 6)

    # State has the first wave's size until the next update.
    rig.pulumi("preview", "--expect-no-changes")
    assert rig.nodepools("plan", "--format", "json").actions() == {}
    rig.nodepools("drift")
    rig.clusters[kind]["tags"] = {"team": "shop"}
    rig.up()
    assert rig.pools(kind)["app"].nodes == live.nodes
    rig.pulumi("preview", "--expect-no-changes")


@pytest.mark.parametrize("kind", each_kind([])[1:3])
def test_a_pool_on_a_full_reservation_gives_up_a_node_before_it_gets_one(rig, kind):
    own = {"capacityReservationId": RESERVATION, "selfManaged": kind == "asg"}
    rig.clusters = {kind: cluster(kind, app={"count": 3, "labels": {"tier": "app"}, "aws": own})}
    rig.cloud.set_limit(RESERVATION, 3)
    rig.up()
    rig.apply(kind, accelerator("web", 3), budget(3))
    eventually(lambda: len(rig.ready(kind)) == 3)
    rig.clusters[kind]["pools"]["app"]["revision"] = "2"
    assert "set the pool's `rollout.maxSurge` to 0" in rig.nodepools("plan").words
    assert "ReservationCapacityExceeded" in rig.up(expect=1).words

    in_waves(rig, 0, canaryNodes=1)
    assert "more pods Pending at once" in rig.nodepools("plan", expect=1).words
    rig.apply(kind, budget(2))
    old = rig.pools(kind)["app"].name
    with rig.watching([kind]) as fewest:
        assert "will be short of a pod" in rig.nodepools("up").words
    assert fewest == {kind: 2} and len(rig.ready(kind)) == 3 and rig.pools(kind)["app"].name != old
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and rig.marked_nodes(kind) == []


@pytest.mark.parametrize("surge", [0, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", each_kind(["eks"]))
def test_a_failed_last_stage_rolls_back_in_waves(rig, kind, surge):
    serve(rig, [kind], count=3)
    limit(rig, surge)
    resize(rig, 1)
    in_waves(rig, surge, canaryNodes=1, check=["sh", "-c", 'test "$NODEPOOLS_STAGE" = canary'])
    with rig.watching([kind]) as fewest:
        said = rig.up(expect=1).words
        assert "the canary has passed" in said and "The pods were moved back" in said
        assert sizes(rig, kind) == {0: 3, 1: surge}
        old = next(pool for pool in rig.cloud.cluster(kind).pools if pool.count == 3)
        assert {pod["spec"]["nodeName"] for pod in rig.ready(kind)} <= set(old.nodes)
        revert(rig)
        rig.up()
    assert fewest[kind] >= 5 and sizes(rig, kind) == {0: 3}
    assert_whole(rig)


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["pods-crash", "nodes-never-join"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_pod_that_gave_up_its_node_gets_one_back_if_the_new_pool_is_no_good(rig, kind, fault):
    rig.clusters = {kind: cluster(kind, app={"count": 2, "labels": {"tier": "app"}})}
    rig.clusters[kind]["drain"]["timeoutMinutes"] = 0.4
    rig.up()
    rig.apply(kind, accelerator("web", 2))
    eventually(lambda: len(rig.ready(kind)) == 2)
    limit(rig, 0)
    resize(rig, 1)
    in_waves(rig, 0)
    rig.cloud.add_fault(fault, resource=size(kind, 1) if fault == "pods-crash" else "pool")
    with rig.watching([kind]) as fewest:
        assert "The pods were moved back" in rig.up(expect=1).words
        assert sizes(rig, kind) == {0: 2, 1: 0} and len(rig.ready(kind)) == 2
        rig.cloud.clear_faults()
        rig.up()
    assert fewest == {kind: 1} and sizes(rig, kind) == {1: 2} and len(rig.ready(kind)) == 2
    rig.assert_matches_config()


@pytest.mark.parametrize("then", ["resume", "revert"])
@pytest.mark.parametrize("surge", [pytest.param(0, marks=pytest.mark.exhaustive), 1])
@pytest.mark.parametrize("kind", each_kind(["doks"]))
def test_waves_go_on_or_back_after_a_kill(rig, kind, surge, then):
    serve(rig, [kind], count=3)
    limit(rig, surge)
    resize(rig, 1)
    in_waves(rig, surge)
    with rig.watching([kind]) as fewest:
        process = rig.start("up", "--yes", "--skip-preview")
        eventually(lambda: sizes(rig, kind).get(0, 0) < 3 or process.poll() is not None, 300)
        assert process.poll() is None, process.communicate()[0]
        rig.kill(process)
        rig.nodepools("recover")
        if then == "revert":
            revert(rig)
        rig.up()
    assert fewest[kind] >= 5 and sizes(rig, kind) == {0 if then == "revert" else 1: 3}
    assert_whole(rig)
    assert rig.nodepools("plan", "--format", "json").actions() == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_a_pool_can_shrink_to_the_size_that_state_still_has(rig, kind):
    serve(rig, [kind], count=3)
    resize(rig, 1)
    in_waves(rig, 1)
    rig.up()
    rig.clusters[kind]["pools"]["app"]["count"] = 1
    rig.up()
    assert sizes(rig, kind) == {1: 1}
    assert_whole(rig)
    rig.nodepools("drift")


@pytest.mark.exhaustive
@pytest.mark.parametrize("waves", [False, True])
def test_uneven_zones_under_a_required_spread_move_with_no_pod_missing(rig, waves):
    """Without waves each node takes one pod, so that the order of the moves decides."""
    app = {"count": 3 if waves else 4, "zones": ["1", "2", "3"], "labels": {"tier": "app"}}
    rig.clusters = {"aks": cluster("aks", app=app)}
    rig.clusters["aks"]["drain"]["timeoutMinutes"] = 1
    rig.up()
    web = deployment(replicas=4) if waves else accelerator("web", 4)
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    web["spec"]["template"]["spec"]["topologySpreadConstraints"] = [
        rule | {"labelSelector": web["spec"]["selector"]}
    ]
    rig.apply("aks", web, budget(4))
    eventually(lambda: len(rig.ready("aks")) == 4)
    resize(rig, 1)
    if waves:
        in_waves(rig, 1)
    with rig.watching(["aks"]) as fewest:
        rig.up()
    zones = {node.name: node.labels[ZONE] for node in rig.cloud.nodes("aks") if "tier" in node.labels}
    assert fewest == {"aks": 4} and len({zones[pod["spec"]["nodeName"]] for pod in rig.ready("aks")}) == 3
