"""What must be ready before a drain may go on, or end: operators' pods, starting pods and DaemonSets."""

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import record
from nodepools.kube import objects
from nodepools.kube.connection import Response
from nodepools.spec import UserError
from tests.handover.manifests import app, budget
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow
NO_REPLACEMENT = {objects.EXPECT_REPLACEMENT: "false"}


def test_a_custom_workload_keeps_its_pods_while_its_operator_is_down(scene):
    scene.deploy(app("db", 3, CUSTOM), size=3)
    scene.refuse_new_pods(True)
    for _ in range(2):
        message = scene.fails(timeout_minutes=0.5)
        assert "Database default/db was healthy before the change and has 2 of 3" in message
        assert objects.EXPECT_REPLACEMENT in message
    scene.loop.call_later(30, scene.refuse_new_pods, False)
    scene.drain()
    assert scene.observer.fewest == {"db": 2} and scene.observer.ready("db") == 3


@pytest.mark.parametrize("change", ["scaled down", "deleted"])
@pytest.mark.parametrize("may_read", [True, False])
def test_a_custom_controller_is_believed_if_it_says_that_it_wants_no_pod(scene, change, may_read):
    scene.deploy(app("db", 1, CUSTOM))
    scene.refuse_new_pods(True)
    scene.kill_after(10)
    if change == "deleted":
        scene.api.delete("databases", scene.all("databases")[0])
    else:
        scene.edit("databases", "db", {"spec": {"replicas": 0}})
    if may_read:
        assert scene.drain() < 2
        return
    real = scene.api.request

    async def request(method, path, *rest):
        return Response(403, {}) if "/databases/" in path else await real(method, path, *rest)

    scene.api.request = request
    assert "Database default/db was healthy" in scene.fails(timeout_minutes=0.2)


def test_pods_that_expect_no_replacement_get_none_waited_for(scene):
    scene.deploy(app("runners", 3, CUSTOM, annotations=NO_REPLACEMENT))
    scene.refuse_new_pods(True)
    assert scene.drain() < 10 and not scene.on_old()


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_a_workflows_pod_is_waited_for_unless_it_is_safe_to_evict(scene, policy):
    scene.deploy()
    scene.api.update("pods", scene.add_pod("train", "Workflow"), {"spec": {"restartPolicy": policy}})
    assert "its Workflow may not start it again" in scene.fails(timeout_minutes=0.1)
    assert not scene.evicted()
    scene.edit("pods", "train", {"metadata": {"annotations": {objects.SAFE_TO_EVICT: "true"}}})
    assert scene.drain() < 5 and scene.evicted() == ["train"]


@pytest.mark.parametrize("budgets", [[], [budget("db", 1, unhealthyPodEvictionPolicy="AlwaysAllow")]])
def test_pods_that_are_starting_on_leaving_nodes_are_held_to_the_health_that_they_reach(scene, budgets):
    scene.deploy()
    scene.apply(app("db", 2, start=30, pod={"nodeSelector": {"pool": "old"}}), *budgets)
    scene.wait(25)
    assert "default/db was healthy before the change and has 1 of 2" in scene.fails(
        timeout_minutes=1.5, surge=False
    )
    scene.wait(31)
    assert scene.observer.fewest == {"db": 1} and scene.observer.ready("db") == 2


@pytest.mark.parametrize(("restarts", "wait"), [(0, 120), (5, 0)])
def test_a_pod_that_is_not_ready_gets_two_minutes_unless_it_has_long_been_crashing(scene, restarts, wait):
    scene.deploy(app("api"))
    status = {
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": scene.api.stamp()}],
        "containerStatuses": [
            {"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
        ],
    }
    scene.api.update("pods", scene.on_old()[0], {"status": status})
    assert scene.drain(timeout_minutes=10) == pytest.approx(wait, abs=5)


@pytest.mark.parametrize("deleted", [1, 2])
def test_the_record_outlives_emptied_nodes_that_are_deleted_between_runs(scene, deleted):
    scene.deploy(app("api"), pods_start=False)
    scene.fails(timeout_minutes=0.2)
    scene.delete_nodes(scene.old[:deleted])
    assert "default/api was healthy" in scene.fails(timeout_minutes=0.2)
    scene.run(marks.release(scene.kube, "us", forget=True))
    assert not any(objects.annotation(node, record.ANNOTATION) for node in scene.all("nodes"))


def test_a_shrink_that_chooses_another_node_still_answers_for_its_first_run(scene):
    scene.deploy(app("api"), pods_start=False)
    scene.edit("nodes", scene.old[1], {"spec": {"unschedulable": True}})
    for name in scene.old:
        scene.edit("nodes", name, {"metadata": {"labels": {"pool": name}}})
        drainer = scene.drainer(name, arriving=lambda node: False, timeout_minutes=0.2)
        with pytest.raises(UserError, match="default/api was healthy"):
            scene.run(drainer.run())
        scene.run(marks.release(scene.kube, "us"))


def daemon_pod(scene, node, ready, scheduled=True):
    owner = [{"kind": "DaemonSet", "name": "ingress", "uid": "ingress", "controller": True}]
    pod = scene.add_pod(f"ingress-{node}", ownerReferences=owner)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    spec = {"nodeName": node if scheduled else None, "affinity": {"nodeAffinity": required}}
    spec["nodeSelector"] = {} if scheduled else {"room": "none"}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    scene.api.update("pods", pod, {"spec": spec, "status": status})
    return pod


@pytest.mark.parametrize("scheduled", [True, False])
def test_a_daemon_set_that_fails_on_the_new_nodes_stops_the_drain_before_it_costs_anything(scene, scheduled):
    scene.deploy(app("web", 2))
    daemon_pod(scene, scene.old[0], ready=True)
    new = daemon_pod(scene, scene.new[0], ready=False, scheduled=scheduled)
    with pytest.raises(UserError, match="DaemonSet default/ingress is ready on the old nodes and not"):
        scene.drain(timeout_minutes=0.2)
    assert not scene.evicted() and not any(map(marks.excluded, scene.all("nodes")))
    scene.api.update("pods", new, {"metadata": {"annotations": NO_REPLACEMENT}})
    scene.drain()


@pytest.mark.parametrize(("old", "new"), [(False, [False, False]), (True, [True, False]), (True, [])])
def test_a_daemon_set_that_was_broken_or_lags_on_one_node_does_not_hold_the_drain_up(scene, old, new):
    scene.deploy()
    daemon_pod(scene, scene.old[0], old)
    for node, ready in zip(scene.new, new, strict=False):
        daemon_pod(scene, node, ready)
    assert scene.drain() < 1
