"""Each workload's own care in a drain, whatever its budget, tolerations or earlier runs say."""

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import fences
from nodepools.handover.drain.settling import PodsFailed
from nodepools.kube import objects
from tests.handover.drain_scene import moved, set_ready
from tests.handover.manifests import NEVER_READY, app, budget
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
SAFE = {objects.SAFE_TO_EVICT: "true"}


def times(scene):
    return [at for at, _ in scene.api.evicted]


def gaps(scene):
    return [later - earlier for earlier, later in zip(times(scene), times(scene)[1:], strict=False)]


@pytest.mark.parametrize("namespace", ["default", "kube-system"])
@pytest.mark.parametrize("annotations", [{}, SAFE])
def test_pods_that_tolerate_the_cordon_move_within_their_budget_and_stay_away(scene, namespace, annotations):
    limit = budget("ingress", 1)
    limit["metadata"]["namespace"] = namespace
    scene.deploy(app("ingress", 6, pod=TOLERANT, annotations=annotations, namespace=namespace), limit)
    scene.drain()
    assert scene.observer.fewest == {"ingress": 5} and len(moved(scene)) == len(scene.evicted()) == 6
    assert [fences.LABEL in objects.labels(pod) for pod in scene.on_old()] == [True, True]
    scene.run(marks.release(scene.kube, "us"))
    scene.wait(1)
    assert not scene.on_old() and not any(marks.marked(node, "us") for node in scene.all("nodes"))


def test_a_single_replica_that_tolerates_the_cordon_moves_with_no_gap_behind_the_fence(scene):
    scene.deploy(app("operator", pod=TOLERANT))
    scene.drain(single_replicas="restart")
    assert scene.observer.fewest == {"operator": 1} and len(moved(scene)) == 1


@pytest.mark.parametrize(
    ("metadata", "spec"),
    [
        ({"managedFields": [{"manager": "operator", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}, {}),
        ({}, {"nodeSelector": {"kubernetes.io/hostname": "old-0"}}),
    ],
)
def test_an_operators_pod_for_one_node_goes_with_it_once_its_budget_allows(scene, metadata, spec):
    scene.deploy()
    owner = {
        "apiVersion": "example.com/v1",
        "kind": "Agent",
        "name": "agent",
        "uid": "agent",
        "controller": True,
    }
    scene.api.update("pods", scene.add_pod("agent", ownerReferences=[owner], **metadata), {"spec": spec})
    scene.apply(budget("agent", 0, selector={"matchLabels": {"app": "agent"}}))
    scene.wait(1)
    (held,) = scene.all("poddisruptionbudgets")
    scene.api.listeners.clear()
    scene.api.update("poddisruptionbudgets", held, {"status": {"disruptionsAllowed": 0}})
    assert "default/agent does not allow yet" in scene.fails(timeout_minutes=0.1)
    scene.api.delete("poddisruptionbudgets", held)
    assert scene.drain() < 1 and not scene.evicted()


def test_a_fence_that_a_full_node_rejects_is_put_up_again_and_other_drains_need_none(scene):
    scene.deploy(app("web", 2), app("ingress", 4, pod=TOLERANT, start=20), size=1)

    def fence():
        return next(pod for pod in scene.on_old() if fences.LABEL in objects.labels(pod))

    scene.loop.call_later(2, lambda: scene.api.update("pods", fence(), {"status": {"phase": "Failed"}}))
    scene.drain()
    assert fence()["status"]["phase"] == "Pending"
    scene.run(marks.release(scene.kube, "us"))
    scene.edit("deployments", "ingress", {"spec": {"replicas": 0}})
    scene.wait(5)
    scene.drain("new")
    assert not any(fences.LABEL in objects.labels(pod) for pod in scene.all("pods"))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", CUSTOM])
@pytest.mark.parametrize("budgets", [[], [budget("api", 2)]])
def test_the_last_available_pod_stays(scene, kind, budgets):
    scene.deploy(app("api", 2, kind, broken=1), *budgets)
    assert f"is the last available of 2 in {kind} default/api" in scene.fails(surge=False)
    assert scene.observer.fewest == {} and scene.observer.ready("api") == 1


def test_a_budget_that_allows_all_pods_to_go_does_not_make_them(scene):
    scene.deploy(app("api", 3), budget("api", 3))
    scene.drain(max_nodes="100%")
    assert scene.observer.fewest == {"api": 1}


def test_no_sequence_of_fail_revert_and_retry_takes_the_last_ready_pod(scene):
    scene.deploy(app("api", 2))
    never = {"spec": {"template": {"metadata": {"annotations": {NEVER_READY: "true"}}}}}
    scene.edit("replicasets", "api-0", never)
    scene.edit("deployments", "api", never)
    for _ in range(2):
        scene.fails(timeout_minutes=0.5, surge=False)
        scene.drain("new", timeout_minutes=0.5)
        scene.run(marks.release(scene.kube, "us", forget=True))
    assert scene.observer.fewest == {"api": 1} and scene.observer.ready("api") == 1


@pytest.mark.parametrize(("replicas", "allowed", "fewest"), [(2, 2, 1), (4, 3, 3), (4, 6, 2)])
def test_a_shared_budget_is_split_between_its_workloads(scene, replicas, allowed, fewest):
    shared = budget("team", allowed, selector={"matchLabels": {"team": "x"}})
    scene.deploy(*(app(name, replicas, labels={"team": "x"}) for name in "abc"), shared, size=1)
    scene.drain(surge=False)
    assert scene.observer.fewest == dict.fromkeys("abc", fewest)


@pytest.mark.parametrize("max_nodes", [1, "100%"])
@pytest.mark.parametrize("primary", range(3))
def test_replicas_move_while_their_primary_waits_for_one_to_take_over(scene, primary, max_nodes):
    held = budget("primary", None, minAvailable=1, selector={"matchLabels": {"role": "primary"}})
    held["metadata"]["ownerReferences"] = [{"kind": "Database", "name": "db", "uid": "db"}]
    scene.deploy(app("db", 3, CUSTOM), app("web", 3), held, size=3)
    pod = [pod for pod in scene.on_old() if objects.labels(pod)["app"] == "db"][primary]
    scene.api.update("pods", pod, {"metadata": {"labels": {"role": "primary"}}})
    scene.wait(1)

    def switch_over():
        if any(objects.ready(each) and objects.labels(each)["app"] == "db" for each in moved(scene)):
            scene.api.update("pods", pod, {"metadata": {"labels": {"role": "replica"}}})
        else:
            scene.loop.call_later(1, switch_over)

    switch_over()
    scene.drain(max_nodes=max_nodes)
    assert scene.observer.fewest == {"db": 2, "web": 3} and not scene.on_old()


def test_a_budget_that_counts_an_eviction_which_a_kill_cut_short_is_waited_for(scene):
    scene.deploy(app("web", 3), budget("web", 1))
    (held,) = scene.all("poddisruptionbudgets")
    scene._count_budget = lambda budget: None
    granted = {scene.on_old()[0]["metadata"]["name"]: scene.api.stamp()}
    spent = {"disruptionsAllowed": 0, "disruptedPods": granted}
    scene.api.update("poddisruptionbudgets", held, {"status": spent})

    def expire():
        del scene._count_budget
        scene._count_budget(held)

    scene.loop.call_later(120, expire)
    assert scene.drain(timeout_minutes=1) > 120 and not scene.on_old()


def test_a_budget_does_not_let_an_ordered_stateful_set_lose_a_pod_that_it_would_not_make_again(scene):
    scene.deploy(app("db", 3, "StatefulSet", broken=1, podManagementPolicy="OrderedReady"), budget("db", 2))
    assert "makes no pod while db-0 is not ready" in scene.fails()
    assert scene.observer.fewest == {}


@pytest.mark.parametrize("budgets", [[], [budget("api", 1)]])
def test_min_ready_seconds_paces_the_drain_and_does_not_count_toward_the_timeout(scene, budgets):
    scene.deploy(app("api", 3, minReadySeconds=60), *budgets)
    assert scene.drain(timeout_minutes=0.2, surge=False) > 3 * 60
    assert min(gaps(scene)) > 60


def test_a_job_loses_a_pod_only_once_the_one_before_has_been_replaced(scene):
    scene.deploy(app("batch", 3, "Job", start=20))
    scene.kill_after(25)
    scene.drain()
    assert min(gaps(scene)) > 20 and scene.observer.fewest == {"batch": 2}
    assert scene.observer.ready("batch") == 3 and scene.all("jobs")[0]["status"] == {"failed": 3}


def test_a_service_that_is_marked_as_not_safe_to_evict_is_not_evicted(scene):
    scene.deploy(app("api", 2, annotations={objects.SAFE_TO_EVICT: "false"}))
    assert "and never ends" in scene.fails(timeout_minutes=0.1) and not scene.evicted()


def test_moved_pods_must_stay_available_for_the_settle_time_which_no_timeout_cuts_short(scene):
    scene.deploy(app("api", 2, minReadySeconds=10))
    scene.drain(settle_seconds=100, timeout_minutes=0.2, surge=False)
    assert 116 < scene.loop.time() - times(scene)[-1] < 120
    assert scene.drain(settle_seconds=100) < 3, "they have settled, and a second run sees that"


def test_a_run_that_is_killed_while_pods_settle_does_not_shorten_the_time(scene):
    scene.deploy(app("api", 1))
    scene.kill_after(20, settle_seconds=100)
    scene.drain(settle_seconds=100, arriving=lambda node: False)
    assert 106 < scene.loop.time() - times(scene)[0] < 111


@pytest.mark.parametrize(
    ("ready", "restarts", "words"),
    [
        (False, 0, "stopped being ready"),
        (True, 0, "stopped being ready"),
        (True, 1, "restarted its container"),
    ],
)
def test_a_moved_pod_that_fails_within_the_settle_time_fails_the_drain_at_once(scene, ready, restarts, words):
    scene.deploy(app("api", 1))
    scene.loop.call_later(25, lambda: set_ready(scene, moved(scene)[0], ready, restarts))
    with pytest.raises(PodsFailed, match=words):
        scene.drain(settle_seconds=30)
    assert scene.loop.time() - scene.began < 26


def test_a_restart_before_a_pod_is_first_ready_or_of_a_pod_that_stayed_is_no_failure(scene):
    scene.deploy(app("api", 1, start=20))
    (other,) = scene.add_nodes("other", 1)
    scene.apply(app("bystander", 1, pod={"nodeSelector": {"pool": "other"}}))
    scene.loop.call_later(5, lambda: set_ready(scene, moved(scene)[0], False, restarts=2))

    def break_bystander():
        (pod,) = [pod for pod in scene.all("pods") if objects.node_name(pod) == other]
        set_ready(scene, pod, False, restarts=1)

    scene.loop.call_later(30, break_bystander)
    scene.drain(settle_seconds=30)
    assert scene.observer.ready("api") == 1


@pytest.mark.parametrize(
    ("priority", "consent", "stops"), [(0, [], True), (-1, [], False), (0, ["default/shop"], False)]
)
def test_a_moved_pod_that_preempts_a_bystander_fails_the_drain(scene, priority, consent, stops):
    scene.deploy(app("api", 1, pod={"priority": 1000}), size=1)
    scene.apply(app("shop", 1, pod={"priority": priority, "nodeSelector": {"pool": "new"}}))
    scene.wait(10)
    (victim,) = moved(scene)

    def preempt():
        target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        scene.api.update("pods", victim, {"status": {"conditions": [target]}})
        scene.api.delete("pods", victim)

    scene.loop.call_later(2, preempt)
    if stops:
        with pytest.raises(
            PodsFailed, match=r"of Deployment default/api on new-.* preempted pod default/shop"
        ):
            scene.drain(allow_disruption=consent)
    else:
        scene.drain(allow_disruption=consent)
        assert not scene.on_old()


@pytest.mark.parametrize(
    "consent",
    [{"allow_disruption": ["default/st*", "*/bare"]}, {"abandoned": ["default/stuck", "default/bare"]}],
)
def test_consent_lifts_the_care_for_the_named_workloads_alone_and_they_go_last(scene, consent):
    scene.deploy(app("web", 4), budget("web", 1), app("stuck", 3), budget("stuck", 0))
    scene.add_pod("bare")
    first_loss = []
    scene.on_pod(
        lambda _, pod: (
            objects.terminating(pod)
            and objects.labels(pod)["app"] != "web"
            and first_loss.append(scene.loop.time())
        )
    )
    scene.drain(settle_seconds=30, **consent)
    assert scene.observer.fewest == {"web": 3, "stuck": 2, "bare": 0} and not scene.on_old()
    assert first_loss[0] > times(scene)[3] + 30


def test_a_drain_that_fails_has_cost_the_named_workloads_nothing(scene):
    scene.deploy(app("web", 2), app("stuck", 2), budget("stuck", 0), pods_start=False)
    scene.fails(allow_disruption=["default/stuck"])
    assert scene.observer.fewest == {}


def test_a_named_workload_that_does_not_come_back_does_not_hold_the_drain_up(scene):
    scene.deploy(app("stuck", 5, stop=3000, pod={"terminationGracePeriodSeconds": 3600}), pods_start=False)
    assert scene.drain(allow_disruption=["default/stuck"]) < 400
