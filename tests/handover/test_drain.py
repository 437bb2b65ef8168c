"""The drain against the in-memory cluster. Times are virtual, so they are exact and cost nothing."""

import asyncio
import json

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import record
from nodepools.kube import objects
from nodepools.kube.connection import Response
from nodepools.spec import UserError
from tests.handover.faults import Faults, FaultyConnection
from tests.handover.manifests import NEVER_READY, app, budget
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow


def test_a_budget_is_spent_in_full_across_nodes_and_never_overdrawn(scene):
    scene.deploy(app("web", 16), budget("web", 8), size=4)
    scene.drain()
    assert scene.observer.fewest == {"web": 8} and scene.observer.ready("web") == 16 and not scene.on_old()
    assert len({objects.node_name(pod) for at, pod in scene.api.evicted if at < scene.began + 6}) > 1
    assert scene.api.requests["POST"] == 16, "no eviction is sent that the budget would refuse"


def test_workloads_without_a_budget_move_side_by_side_and_lose_one_pod_each(scene):
    scene.deploy(app("a", 3), app("b", 3, "StatefulSet"), app("c", 3, CUSTOM))
    scene.drain(surge=False)
    assert scene.observer.fewest == {"a": 2, "b": 2, "c": 2}
    assert sorted(scene.evicted()[:3]) == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", CUSTOM])
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_replacement_that_is_never_ready_fails_every_run_and_costs_one_pod(scene, kind, replicas):
    scene.deploy(app("api", replicas, kind), pods_start=False)
    for _ in range(3):
        message = scene.fails(timeout_minutes=0.5, surge=False)
        assert f"{kind} default/api was healthy before the change" in message
        assert "is not ready on new-" in message and record.ACCEPT in message
    assert scene.evicted() == ["api"]


def test_the_record_outlives_a_node_that_vanishes_during_the_run(scene):
    scene.deploy(app("api"), pods_start=False)
    scene.loop.call_later(10, scene.delete_nodes, [objects.node_name(scene.on_old()[0])])
    scene.fails(timeout_minutes=0.5)
    assert "default/api was healthy" in scene.fails(timeout_minutes=0.5)


def test_removing_the_record_accepts_the_workloads_as_they_are(scene):
    scene.deploy(app("api"), pods_start=False)
    scene.fails(timeout_minutes=0.5)
    for name in scene.old + scene.new:
        scene.edit("nodes", name, {"metadata": {"annotations": {record.ANNOTATION: None}}})
    assert scene.drain() < 1


@pytest.mark.parametrize(("surge", "fewest"), [(False, 2), (True, 3)])
def test_a_revert_takes_no_second_replica_while_the_first_is_starting(scene, surge, fewest):
    scene.deploy(app("api", 3, start=20))
    scene.kill_after(30, surge=surge)
    scene.run(marks.release(scene.kube, "us"))
    scene.drain("new", surge=surge)
    assert scene.observer.fewest == {"api": fewest} and scene.observer.ready("api") == 3


def test_a_revert_that_cannot_mend_a_workload_says_so_and_goes_through(scene):
    scene.deploy(app("api", 2))
    scene.edit(
        "replicasets", "api-0", {"spec": {"template": {"metadata": {"annotations": {NEVER_READY: "true"}}}}}
    )
    scene.edit(
        "deployments", "api", {"spec": {"template": {"metadata": {"annotations": {NEVER_READY: "true"}}}}}
    )
    scene.fails(timeout_minutes=0.5, surge=False)
    scene.drain("new")
    assert scene.observer.ready("api") == 1
    assert "Deployment default/api has not recovered" in scene.log[-1]


def test_workloads_that_were_already_broken_do_not_hold_the_drain_up(scene):
    scene.deploy(app("dead", 2, broken=2), app("lame", 3, broken=1))
    scene.drain()
    assert not scene.on_old() and scene.observer.fewest == {"lame": 2} and scene.observer.ready("lame") == 2


def test_a_partly_broken_workload_is_not_made_worse_than_by_one_pod(scene):
    scene.deploy(app("lame", 3, broken=1), pods_start=False)
    for _ in range(2):
        assert "had 2 ready before the change and has 1 of 3" in scene.fails(surge=False)


def test_a_workload_that_is_only_starting_is_waited_for_and_then_held_to_its_health(scene):
    scene.deploy(app("api", 2, start=30), pods_start=False)
    scene.edit("nodes", scene.new[0], {"spec": {"unschedulable": True}})
    scene.edit("nodes", scene.new[1], {"spec": {"unschedulable": True}})
    scene.add_nodes("other", 1)
    scene.edit("deployments", "api", {"spec": {"replicas": 3}})
    scene.wait(1)
    scene.drain()
    assert scene.observer.fewest == {"api": 3} and scene.observer.ready("api") == 3


@pytest.mark.parametrize("change", ["scaled down", "deleted"])
def test_a_workload_that_no_longer_wants_its_pod_is_not_waited_for(scene, change):
    scene.deploy(app("api", 1, "StatefulSet"), pods_start=False)
    scene.fails(timeout_minutes=0.5)
    if change == "deleted":
        scene.api.delete("statefulsets", scene.all("statefulsets")[0])
        scene.api.delete("pods", scene.all("pods")[0])
    else:
        scene.edit("statefulsets", "api", {"spec": {"replicas": 0}})
    assert scene.drain() < 10


def test_an_ordered_stateful_set_loses_no_pod_that_it_could_not_make_again(scene):
    scene.deploy(app("db", 3, "StatefulSet", broken=1, podManagementPolicy="OrderedReady"))
    assert "makes no pod while db-0 is not ready" in scene.fails()
    assert scene.observer.ready("db") == 2


def test_a_job_that_cannot_spare_the_retries_for_all_its_pods_loses_none_and_is_waited_for(scene):
    scene.deploy(app("batch", 4, "Job"))
    for _ in range(2):
        assert "under half of its retries (backoffLimit) if evicted" in scene.fails(timeout_minutes=0.5)
    assert not scene.evicted()
    scene.loop.call_later(60, scene.finish_jobs)
    assert scene.drain() > 60


@pytest.mark.parametrize("value", ["true", "5m"])
def test_do_not_disrupt_is_honoured(scene, value):
    scene.deploy(app("api", annotations={"karpenter.sh/do-not-disrupt": value}))
    assert "karpenter.sh/do-not-disrupt" in scene.fails(timeout_minutes=0.5) and not scene.evicted()
    if value == "5m":
        scene.drain()
        assert scene.api.evicted[0][0] > 305


def test_critical_pods_go_last(scene):
    critical = {"priorityClassName": "system-cluster-critical"}
    scene.deploy(app("dns", pod=critical), app("web", 2, stop=20), size=1)
    scene.drain()
    assert scene.evicted() == ["web", "web", "dns"]
    assert scene.api.evicted[2][0] >= scene.api.evicted[1][0] + 20


def test_only_pods_that_must_move_are_evicted(scene):
    scene.deploy()
    scene.add_pod("agent", "DaemonSet")
    scene.add_pod("static", annotations={"kubernetes.io/config.mirror": "x"})
    scene.add_pod("bare")
    assert "default/bare has no controller" in scene.fails(timeout_minutes=0.1)
    scene.edit("pods", "bare", {"metadata": {"annotations": {objects.SAFE_TO_EVICT: "true"}}})
    scene.drain()
    assert scene.evicted() == ["bare"]


def test_it_waits_for_volumes_to_detach_except_those_of_pods_that_stay(scene):
    scene.deploy(app("db", 1, "StatefulSet", detach=100))
    agent = scene.add_pod("agent", "DaemonSet")
    agent["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "logs"}}]
    claim = {"metadata": {"name": "logs", "namespace": "default"}, "spec": {"volumeName": "logs"}}
    scene.api.create("persistentvolumeclaims", claim)
    spec = {"nodeName": scene.old[0], "source": {"persistentVolumeName": "logs"}}
    scene.api.create("volumeattachments", {"metadata": {"name": "logs"}, "spec": spec})
    assert "volume disk-db-0 is still attached to old-" in scene.fails(timeout_minutes=0.5)
    scene.drain()
    assert 100 < scene.loop.time() - scene.began < 110


def test_a_dead_node_does_not_hold_the_drain_up(scene):
    scene.deploy(app("web", 2))
    scene.edit("nodes", scene.old[0], {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    scene.drain()
    assert [objects.terminating(pod) for pod in scene.on_old()] == [True]


def test_a_pod_that_stops_slowly_does_not_suspend_the_timeout(scene):
    scene.deploy(app("slow", stop=3000, pod={"terminationGracePeriodSeconds": 3600}))
    assert "is still terminating; if it needs its whole grace period" in scene.fails(timeout_minutes=0.5)
    assert scene.loop.time() - scene.began < 45
    assert scene.drain(timeout_minutes=60) > 2900


@pytest.mark.parametrize(("max_nodes", "expected"), [(1, 1), ("50%", 3), ("100%", 5)])
def test_nodes_leave_the_load_balancers_a_batch_at_a_time_and_before_their_pods(scene, max_nodes, expected):
    scene.deploy(app("web", 10, stop=10), budget("web", 10), size=5)
    in_batch, in_service = [], []

    def look(change, pod):
        out = {objects.name(node) for node in scene.all("nodes") if marks.excluded(node)}
        in_batch.append(len(out & set(map(objects.node_name, scene.on_old()))))
        if objects.terminating(pod) and objects.node_name(pod) not in out:
            in_service.append(pod)

    scene.on_pod(look)
    scene.drain(max_nodes=max_nodes)
    assert max(in_batch) == expected and not in_service
    assert [objects.name(node) for node in scene.all("nodes") if marks.excluded(node)] == scene.old


def test_a_node_stays_in_the_load_balancer_while_it_is_the_only_way_to_a_pod(scene):
    service = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": "ingress"}}
    metadata = {"name": "ingress", "namespace": "default"}
    scene.deploy(app("ingress", 4), {"kind": "Service", "metadata": metadata, "spec": service})
    cut_off = []

    def look(*_):
        for pod in scene.on_old():
            node = scene.api.objects["nodes"][objects.node_name(pod)]
            if marks.excluded(node) and not objects.terminating(pod):
                cut_off.append(pod)

    scene.api.listeners.append(look)
    scene.drain()
    assert not cut_off and all(marks.excluded(scene.api.objects["nodes"][name]) for name in scene.old)


def test_a_node_that_an_autoscaler_adds_is_drained_too_and_new_nodes_are_held(scene):
    scene.deploy(app("web", 4))
    scene.loop.call_later(3, lambda: scene.old.extend(scene.add_nodes("old", 1)))
    scene.drain(timeout_minutes=0.2)
    assert [objects.name(node) for node in scene.all("nodes") if objects.cordoned(node)] == scene.old
    assert all(objects.annotation(node, marks.NO_SCALE_DOWN) == "true" for node in scene.all("nodes"))
    assert not scene.on_old()


@pytest.mark.parametrize("namespace", ["default", "kube-system"])
def test_a_pod_that_ignores_the_cordon_is_not_evicted_for_ever_where_no_fence_may_stand(scene, namespace):
    clingy = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "old"}}
    scene.deploy(app("clingy", 2, pod=clingy, namespace=namespace))
    scene.answer("POST", Response(403, {"message": "no fence"}), path="/pods")
    message = scene.fails() if namespace == "default" else (scene.drain(), scene.log)[1]
    assert f"{namespace}/clingy ignores the cordon and keeps coming back" in str(message)
    assert 0 < len(scene.evicted()) <= 3


@pytest.mark.parametrize(
    ("cause", "may_grow", "early", "words"),
    [
        ("quota", True, True, "cannot be replaced (exceeded quota)"),
        ("room", False, True, "has nowhere to go (0 nodes are available); add room"),
        ("room", True, False, "has nowhere to go"),
    ],
)
def test_what_will_not_pass_by_itself_ends_the_drain_early(scene, cause, may_grow, early, words):
    scene.deploy(app("web", 2, pod={"nodeSelector": {"pool": "old"}} if cause == "room" else {}))
    scene.refuse_new_pods(cause == "quota")
    assert words in scene.fails(may_grow=may_grow, surge=False)
    assert (scene.loop.time() - scene.began < 240) == early and scene.evicted() == ["web"]


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        ([app("web", 2), budget("web", 0)], "default/web needs 2 healthy pods and has 2); relax"),
        ([app("web", 2), budget("web", 1, "a"), budget("web", 2, "b")], "default/a and default/b"),
        ([app("web", 2, broken=2), budget("web", 1)], "unhealthyPodEvictionPolicy: AlwaysAllow"),
    ],
)
def test_a_budget_is_never_bypassed(scene, manifests, words):
    scene.deploy(*manifests)
    message = scene.fails(timeout_minutes=0.5)
    assert words in message and "of Deployment default/web" in message and not scene.evicted()


@pytest.mark.parametrize(
    ("method", "status", "words"),
    [
        ("GET", 401, "refused our credential"),
        ("PATCH", 403, "refused our credential"),
        ("POST", 403, "we may not evict pods"),
        ("GET", 503, "tried for 2 minutes"),
        ("POST", 500, "answered 500"),
    ],
)
def test_a_failing_api_server_never_looks_like_an_empty_node(scene, method, status, words):
    scene.deploy(app("web"))
    scene.answer(method, Response(status, {"message": "no"}))
    with pytest.raises(UserError, match=words):
        scene.drain(timeout_minutes=0.5)
    assert scene.api.open_watches == 0 and not asyncio.all_tasks(scene.loop)


def test_a_pod_in_a_terminating_namespace_is_left_to_go_by_itself(scene):
    scene.deploy(app("web"))
    scene.answer("POST", Response(403, {"details": {"causes": [{"reason": "NamespaceTerminating"}]}}))
    scene.loop.call_later(20, scene.edit, "deployments", "web", {"spec": {"replicas": 0}})
    assert scene.drain() > 20 and not scene.on_old()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("surge", "fewest"), [(False, 3), (True, 4)])
def test_errors_and_late_or_broken_watches_cost_no_extra_pod(scene, seed, surge, fewest):
    scene.deploy(app("web", 4), app("batch", 3, "Job", backoffLimit=6))
    scene.connection = FaultyConnection(scene.api, Faults(errors=0.3, broken_watches=0.1, lag=5, seed=seed))
    scene.drain(surge=surge)
    assert scene.observer.fewest["web"] == fewest and not scene.on_old()


def test_calling_it_again_writes_nothing_and_opens_no_watch(scene):
    scene.deploy(app("web", 2))
    drainer = scene.drainer()
    scene.run(drainer.run())
    scene.api.requests.clear()
    scene.run(drainer.run())
    assert set(scene.api.requests) == {"GET"}


def test_release_undoes_our_marks_and_no_one_elses(scene):
    scene.deploy(app("web", 2))
    theirs = {
        "metadata": {"labels": {marks.NO_LOAD_BALANCERS: ""}, "annotations": {marks.NO_SCALE_DOWN: "true"}},
        "spec": {"unschedulable": True},
    }
    scene.edit("nodes", scene.old[0], theirs)
    other_owner = {marks.HELD_BY: "them", marks.NO_SCALE_DOWN: "true"}
    scene.edit("nodes", scene.new[0], {"metadata": {"annotations": other_owner}})

    def found():
        return json.loads(
            json.dumps(
                [
                    [node["spec"], objects.labels(node), node["metadata"].get("annotations", {})]
                    for node in scene.all("nodes")
                ]
            )
        )

    before = found()
    scene.drain()
    scene.run(marks.release(scene.kube, "us", keep=lambda node: objects.name(node) == scene.old[1]))
    assert [objects.name(node) for node in scene.all("nodes") if marks.marked(node, "us")] == [scene.old[1]]
    assert record.read(scene.all("nodes"), "us") == {"Deployment/default/web": (2, 2)}
    assert record.read(scene.all("nodes"), "them") == {}
    scene.run(marks.release(scene.kube, "us", forget=True))
    assert found() == before


def test_release_undoes_the_marks_that_the_first_release_of_nodepools_left(scene):
    scene.deploy()
    held = {"nodepools/held-by": "us", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    cordoned = {"metadata": {"annotations": {"nodepools/cordoned-by": "us"}}, "spec": {"unschedulable": True}}
    scene.edit("nodes", scene.new[0], {"metadata": {"annotations": held}})
    scene.edit("nodes", scene.old[0], cordoned)
    scene.run(marks.release(scene.kube, "us"))
    assert not any(node["spec"] or node["metadata"].get("annotations") for node in scene.all("nodes"))
