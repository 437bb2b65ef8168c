"""New pod first, against the in-memory cluster: its pace, its limits, and what it leaves behind."""

import copy

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import set_aside
from nodepools.kube import objects
from nodepools.kube.connection import Response
from tests.handover.drain_scene import moved
from tests.handover.manifests import app, budget
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow


def keeping(name, pods):
    found = budget(name, None, minAvailable=pods)
    del found["spec"]["maxUnavailable"]
    return found


def surge(most):
    return {"strategy": {"rollingUpdate": {"maxSurge": most}}}


def quota(pods):
    metadata = {"name": "pods", "namespace": "default"}
    return {"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": str(pods)}}}


def most_pods(scene, count=lambda pod: not objects.terminating(pod)):
    """A list whose only item follows the most pods that there have been at once."""
    most = [0]
    scene.on_pod(lambda *_: most.__setitem__(0, max(most[0], sum(map(count, scene.all("pods"))))))
    return most


def assert_owned(scene, replicas):
    scene.wait(60)
    pods = scene.all("pods")
    assert [objects.controller(pod)["kind"] for pod in pods] == ["ReplicaSet"] * replicas
    assert not any(objects.annotation(pod, set_aside.ANNOTATION) for pod in pods)


@pytest.mark.parametrize(
    ("more", "own", "fewest", "extra", "turns"),
    [
        ([], {}, 12, 3, 4),
        ([], surge(1), 12, 1, 12),
        ([], surge("100%"), 12, 12, 1),
        ([keeping("web", 12)], {}, 12, 3, 4),
        ([budget("web", 3)], {}, 9, 3, 2),
        ([budget("web", 3)], surge("100%"), 12, 12, 1),
        ([budget("web", 3)], surge(0), 9, 0, 4),
        ([], {"strategy": {"type": "Recreate"}}, 11, 0, 12),
    ],
)
def test_the_pace_is_that_of_max_surge_and_the_budget_together(scene, more, own, fewest, extra, turns):
    scene.deploy(app("web", 12, **own), *more)
    before, most = copy.deepcopy(scene.all("deployments")[0]["spec"]), most_pods(scene)
    seconds = scene.drain()
    assert (scene.observer.fewest["web"], most[0]) == (fewest, 12 + extra)
    assert turns * 6 < seconds < (turns + 1) * 6 + turns
    assert len(scene.evicted()) == len(moved(scene)) == 12 and scene.all("deployments")[0]["spec"] == before
    assert_owned(scene, 12)


def test_surge_false_evicts_first_but_leaves_a_single_replica_to_its_own_key(scene):
    scene.deploy(app("web", 4), app("one"), budget("one", 0))
    scene.drain(surge=False, single_replicas="restart")
    assert scene.observer.fewest == {"web": 3, "one": 1} and not scene.on_old()


def test_a_budget_that_forbids_evictions_gets_no_extra_pod(scene):
    scene.deploy(app("web", 4), budget("web", 0))
    most = most_pods(scene)
    assert "relax its disruption budget" in scene.fails(timeout_minutes=0.5)
    assert most[0] <= 4 and not scene.evicted()


@pytest.mark.parametrize("replicas", [1, 4])
def test_a_new_pod_that_is_never_ready_costs_no_old_one(scene, replicas):
    scene.deploy(app("web", replicas), pods_start=False)
    for _ in range(2):
        assert "default/web" in scene.fails(single_replicas="restart", timeout_minutes=0.5)
        assert_owned(scene, replicas)
    assert scene.observer.fewest == {} and len(scene.on_old()) == replicas


@pytest.mark.parametrize("seconds", [1, 6.2, 9, 13])
@pytest.mark.parametrize("then", ["resume", "release", "revert"])
def test_nothing_is_left_over_after_a_kill(scene, seconds, then):
    scene.deploy(app("web", 8))
    scene.kill_after(seconds)
    assert any(map(objects.is_set_aside, scene.all("pods")))
    if then == "resume":
        scene.drain()
    else:
        scene.run(marks.release(scene.kube, "us"))
    if then == "revert":
        scene.drain("new")
    assert_owned(scene, 8)
    assert scene.observer.fewest.get("web", 8) == 8
    assert then == "release" or len(scene.on_old()) == (8 if then == "revert" else 0)


@pytest.mark.parametrize("seconds", [1, 9])
@pytest.mark.parametrize(
    "edit",
    [{"replicas": 12}, {"replicas": 3}, {"replicas": 0}, {"template": {"metadata": {"labels": {"v": "2"}}}}],
)
def test_a_scale_or_a_release_in_mid_drain_ends_with_the_right_count(scene, seconds, edit):
    scene.deploy(app("web", 8))
    scene.loop.call_later(seconds, scene.edit, "deployments", "web", {"spec": edit})
    scene.drain()
    replicas = edit.get("replicas", 8)
    assert not scene.on_old() and scene.observer.fewest["web"] >= min(replicas, 8)
    assert_owned(scene, replicas)


@pytest.mark.parametrize("status", [403, 422])
def test_a_pod_that_we_may_not_edit_is_evicted_first(scene, status):
    scene.deploy(app("one"))
    scene.answer("PATCH", Response(status, {"message": "denied"}), path=scene.on_old()[0]["metadata"]["name"])
    scene.drain(single_replicas="restart")
    assert scene.observer.fewest == {"one": 0} and any("are evicted before" in line for line in scene.log)


@pytest.mark.parametrize(("room", "fewest"), [(0, 2), (1, 3)])
def test_workloads_take_turns_at_the_room_in_a_quota(scene, room, fewest):
    scene.deploy(app("a", 3), app("b", 3), quota(6 + room))
    most = most_pods(scene)
    scene.drain()
    assert scene.observer.fewest == {"a": fewest, "b": fewest} and most[0] == 6 + room
    assert_owned(scene, 6)


def count_budgets_in_turn(scene, seconds):
    """As Kubernetes does: one at a time, and with an eviction kept while a live pod has that name."""
    count, queue = scene._count_budget, []

    def work():
        held = scene.api.objects["poddisruptionbudgets"][queue.pop(0)]
        live = {pod["metadata"]["name"] for pod in scene.all("pods") if not objects.terminating(pod)}
        if live.isdisjoint(held["status"].get("disruptedPods") or ()):
            count(held)
        else:
            scene.loop.call_later(120, count, held)
        if queue:
            scene.loop.call_later(seconds, work)

    def enqueue(held):
        if not queue:
            scene.loop.call_later(seconds, work)
        if held["metadata"]["name"] not in queue:
            queue.append(held["metadata"]["name"])

    scene._count_budget = enqueue


@pytest.mark.parametrize("kind", ["StatefulSet", CUSTOM])
def test_surges_do_not_keep_a_budget_from_seeing_a_pod_go_before_its_name_returns(scene, kind):
    webs = [each for n in range(12) for each in (app(f"web{n}", 2), budget(f"web{n}", 1))]
    scene.deploy(*webs, app("db", 2, kind, start=20), budget("db", 1))
    count_budgets_in_turn(scene, 0.25)
    assert scene.drain() < 60
    assert scene.observer.fewest["db"] == 1 and not scene.on_old()
