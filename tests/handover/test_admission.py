"""The check tries each write of the run, and a drain does without those that it can spare."""

from dataclasses import replace

import pytest

from nodepools.handover import marks
from nodepools.handover.node_replace.step import NodeReplace
from nodepools.handover.preflight import rights
from nodepools.handover.preflight.evaluation import evaluate
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.stages import Stages
from nodepools.handover.verdict import check_ahead
from nodepools.kube import objects, refusals
from nodepools.kube.connection import Response
from nodepools.run.kind import Request, Run
from nodepools.run.report import ClusterReport
from nodepools.spec import UserError
from nodepools.spec.resolved import HANDOVER_TAG
from tests.handover.manifests import app, budget
from tests.handover.memory_api import is_dry_run
from tests.handover.memory_removal import removal_for
from tests.support.preflight_cluster import APP, Live

ON_APP = {"nodeSelector": APP}
NEXT = {"app": None, "next": {"count": 2, "labels": APP}}
NO_RIGHT = Response(
    403, {"message": 'pods is forbidden: User "ci" cannot do resource "pods" in API group ""'}
)
POLICY = Response(
    422, {"message": "pods \"a\" is forbidden: ValidatingAdmissionPolicy 'p' denied request: no"}
)
DOWN = Response(500, {"message": 'Internal error occurred: failed calling webhook "w": connection refused'})


def webhook(status=403):
    return Response(status, {"message": 'admission webhook "w.example.com" denied the request: not here'})


def edits_labels(method, path, body):
    return method == "PATCH" and "/nodes/" in path and any(body["metadata"].get("labels", ()))


def cordons(method, path, body):
    return method == "PATCH" and body.get("spec", {}).get("unschedulable")


def evicts(name):
    return lambda method, path, body: path.endswith("/eviction") and f"/pods/{name}" in path


def deletes(method, path, body):
    return method == "DELETE"


def sets_aside(method, path, body):
    return method == "PATCH" and "/pods/" in path


def fences(method, path, body):
    return method == "POST" and path.endswith("kube-system/pods")


def refuse(api, picks, response=None):
    """From now on the requests that `picks` get this answer. Returns them, as they come."""
    real, seen = api.request, []

    async def request(method, path, query, body):
        if picks(method, path, body):
            seen.append((path, is_dry_run(method, query, body)))
            return response or webhook()
        return await real(method, path, query, body)

    api.request = request
    return seen


def lack(api, *verbs):
    """Access reviews say no to these verbs."""

    def picks(method, path, body):
        return path.endswith("accessreviews") and body["spec"]["resourceAttributes"]["verb"] in ("*", *verbs)

    refuse(api, picks, Response(201, {"status": {"allowed": False}}))


def check(cloud, changes=None, **run):
    changes = changes or cloud.live.changes(**NEXT)
    changes.run = Run(**run)
    return cloud.kube.run(check_ahead(changes, cloud.connect()))


def codes(found):
    return {(each.workload, problem.code) for each in found for problem in each.problems}


def run(cloud, *manifests):
    cloud.kube.apply(*manifests)
    cloud.kube.wait(200)


def everything(api):
    return {
        objects.uid(item): item["metadata"]["resourceVersion"]
        for kind in list(api.objects)
        for item in api.all(kind)
    }


def test_a_drain_finishes_where_no_label_of_a_node_may_change(scene):
    scene.deploy(app("web", 8), budget("web", 2), size=4)
    tried = refuse(scene.api, edits_labels)
    scene.drain(max_nodes=1)
    assert not scene.on_old() and scene.observer.fewest == {"web": 6}
    assert len(tried) == len([line for line in scene.log if "load balancers" in line]) == 1
    scene.run(marks.release(scene.kube, "us", forget=True))
    assert not any(
        node["metadata"].get("annotations") or objects.cordoned(node) for node in scene.all("nodes")
    )


@pytest.mark.parametrize("picks", [edits_labels, deletes], ids=["label", "fence"])
def test_a_mark_that_may_not_be_removed_is_an_error_and_keeps_no_cordon_in_place(scene, picks):
    scene.deploy(app("web", 4, pod={"tolerations": [{"operator": "Exists"}]}))
    scene.kill_after(8)
    admitted = scene.api.request
    refuse(scene.api, picks)
    with pytest.raises(UserError, match="not here"):
        scene.run(marks.release(scene.kube, "us"))
    assert not any(map(objects.cordoned, scene.all("nodes")))
    scene.api.request = admitted
    scene.run(marks.release(scene.kube, "us"))
    scene.wait(5)
    assert not any(marks.NO_LOAD_BALANCERS in objects.labels(node) for node in scene.all("nodes"))
    assert not any(objects.namespace(pod) == "kube-system" for pod in scene.all("pods"))


def test_a_revert_is_refused_while_it_cannot_put_a_node_back_in_the_load_balancers(cloud):
    (pool,) = (each for each in cloud.live.pools.values() if "app" in each.name)
    cloud.live.pools[pool.name] = replace(
        pool, settings=pool.settings | {"tags": pool.tags | {HANDOVER_TAG: "x"}}
    )
    ours = {marks.EXCLUDED_BY: cloud.live.cluster.owner}
    left = {"metadata": {"labels": {marks.NO_LOAD_BALANCERS: "true"}, "annotations": ours}}
    cloud.kube.edit("nodes", cloud.live.nodes["app"][0], left)
    assert not check(cloud, cloud.live.changes()).blockers
    refuse(cloud.kube.api, edits_labels)
    assert codes(check(cloud, cloud.live.changes()).blockers) == {("cluster/main", "admission-denied")}
    lack(cloud.kube.api, "patch")
    assert ("cluster/main", "missing-right") in codes(check(cloud, cloud.live.changes()).blockers)


def test_the_check_changes_nothing_and_tries_one_pod_of_each_workload(cloud):
    clingy = ON_APP | {"tolerations": [{"operator": "Exists"}]}
    run(
        cloud,
        app("one", pod=ON_APP),
        app("clingy", 2, pod=clingy),
        app("held", 2, pod=ON_APP),
        budget("held", 0),
    )
    before, sent, real = everything(cloud.kube.api), [], cloud.kube.api.request

    async def request(method, path, query, body):
        if method != "GET" and not path.endswith("accessreviews"):
            sent.append((method, path.split("/")[-1 if method == "POST" else -2], query))
        return await real(method, path, query, body)

    cloud.kube.api.request = request
    changes = cloud.live.changes({"drain": {"allowDisruption": ["default/held"]}}, **NEXT)
    assert not check(cloud, changes).blockers
    assert everything(cloud.kube.api) == before and all(query == {"dryRun": "All"} for *_, query in sent)
    assert sorted(what[:2] for what in sent) == [
        *[("DELETE", "pods")],
        *[("PATCH", "nodes")] * 2,
        *[("PATCH", "pods")] * 3,
        *[("POST", "eviction")] * 4,
        ("POST", "pods"),
    ]


def test_one_pod_answers_for_a_stateful_set_although_each_has_labels_of_its_own(cloud):
    run(cloud, app("db", 5, "StatefulSet", pod=ON_APP))
    for number, pod in enumerate(cloud.kube.all("pods")):
        own = {
            "statefulset.kubernetes.io/pod-name": f"db-{number}",
            "apps.kubernetes.io/pod-index": f"{number}",
        }
        cloud.kube.api.update("pods", pod, {"metadata": {"labels": own}})
    tried = refuse(cloud.kube.api, evicts("db"))
    assert codes(check(cloud).blockers) == {("default/db", "admission-denied")} and len(tried) == 1


def test_a_plan_only_warns_of_the_label_for_load_balancers(cloud):
    refuse(cloud.kube.api, edits_labels)
    found = check(cloud)
    assert not found.blockers and codes(found.warnings) == {("cluster/main", "admission-denied")}


@pytest.mark.parametrize("is_preview", [True, False])
@pytest.mark.parametrize(
    ("picks", "response", "blocked", "words"),
    [
        (cordons, webhook(), ("cluster/main", "admission-denied"), "not here"),
        (cordons, webhook(500), ("cluster/main", "admission-denied"), "not here"),
        (cordons, POLICY, ("cluster/main", "admission-denied"), "'p' denied"),
        (cordons, NO_RIGHT, ("cluster/main", "missing-right"), "may not patch nodes"),
        (cordons, Response(401, {}), ("cluster/main", "bad-login"), "Sign in again"),
        (evicts("web"), webhook(400), ("default/web", "admission-denied"), "not here"),
        (evicts("web"), POLICY, ("default/web", "admission-denied"), "'p' denied"),
        (evicts("web"), NO_RIGHT, ("cluster/main", "missing-right"), "create pods/eviction in default"),
        (evicts("web"), DOWN, ("cluster/main", "unchecked"), "failed calling webhook"),
        (lambda *_: True, Response(401, {}), ("cluster/main", "bad-login"), "Sign in again"),
        (lambda *_: True, NO_RIGHT, ("cluster/main", "missing-right"), "a right"),
    ],
)
def test_a_refusal_is_a_blocker_that_says_which_kind_it_is(
    cloud, picks, response, blocked, words, is_preview
):
    refuse(cloud.kube.api, picks, response)
    found = check(cloud, is_preview=is_preview)
    assert codes(found.blockers_in_force(allow_disruption=True)) == {blocked}
    assert words in found.blockers[0].reason


@pytest.mark.parametrize(
    "response",
    [
        Response(429, {"message": "Cannot evict pod as it would violate the pod's disruption budget."}),
        webhook(429),  # KubeVirt's, which migrates the machine when the eviction is for real.
        webhook(500),  # Strimzi's Drain Cleaner's, whose operator then rolls the pod.
    ],
)
def test_an_eviction_that_is_only_put_off_is_no_problem(cloud, response):
    refuse(cloud.kube.api, evicts("web"), response)
    found = check(cloud)
    assert not found.blockers and not found.warnings


@pytest.mark.parametrize("picks", [cordons, evicts("web")])
def test_a_webhook_that_takes_no_dry_run_blocks_nothing(cloud, picks):
    refuse(
        cloud.kube.api, picks, Response(400, {"message": 'admission webhook "w" does not support dry run'})
    )
    found = check(cloud)
    assert not found.blockers and codes(found.warnings) == {("cluster/main", "untried")}


@pytest.mark.parametrize(("response", "blocks"), [(webhook(), False), (POLICY, True)])
def test_only_a_webhook_can_move_an_operators_pod_in_place_of_its_eviction(response, blocks):
    live = Live("aws")
    live.workload("db", kind="Database")
    snapshot = Snapshot(live.items)
    error = refusals.error_of("host", "POST", response)
    snapshot.refused = {rights.EVICT.on(pod): error for pod in snapshot.pods}
    found = evaluate(snapshot, live.changes(app={"revision": "2"}))
    assert ("default/db", "admission-denied") in codes(found.blockers if blocks else found.warnings)
    assert bool(found.blockers) == blocks


def test_a_label_that_the_nodes_may_not_lose_is_not_taken_off_their_pool(cloud):
    live = Live("digitalocean", app={"count": 2, "labels": {"extra": "x"}})
    for node in live.items["Node"]:
        cloud.kube.api.create("nodes", node)
    changes = live.changes(app={"labels": {}})
    assert not check(cloud, changes).blockers
    refuse(cloud.kube.api, edits_labels)
    assert "remove the label extra from the nodes of app" in check(cloud, changes).blockers[0].reason


def test_a_shrink_spares_the_node_of_a_pod_that_may_not_be_evicted(cloud):
    run(cloud, app("kept", pod=ON_APP, strategy={"type": "Recreate"}))
    (pod,) = (pod for pod in cloud.kube.all("pods") if objects.labels(pod)["app"] == "kept")
    smaller = cloud.live.changes(app={"count": 1})
    for node in cloud.live.nodes["app"]:
        cloud.kube.api.update("pods", pod, {"spec": {"nodeName": node}})
        cloud.kube.edit("nodes", node, {"spec": {"unschedulable": True}})
        refuse(cloud.kube.api, evicts("kept"))
        assert node not in check(cloud, smaller).nodes_to_remove["app"]
        cloud.kube.edit("nodes", node, {"spec": {"unschedulable": None}})


def test_consent_gets_past_a_denied_eviction_unless_the_deletion_is_denied_too(cloud):
    refuse(cloud.kube.api, evicts("web"))
    changes = cloud.live.changes(app={"count": 0})
    changes.run = Run(Request(allow_disruption=True))
    request = cloud.kube.api.request
    refuse(cloud.kube.api, deletes)
    found = check(cloud, changes, request=changes.run.request)
    assert codes(found.blockers_in_force(allow_disruption=True)) == {("cluster/main", "admission-denied")}
    cloud.kube.api.request = request
    assert not check(cloud, changes, request=changes.run.request).blockers_in_force(allow_disruption=True)
    assert cloud.hand_over(changes)["app"] == 0 and cloud.deleted_pods == []


@pytest.mark.parametrize("response", [webhook(), NO_RIGHT])
def test_a_single_replica_that_may_not_be_set_aside_is_judged_as_one_to_evict(cloud, response):
    run(cloud, app("one", pod=ON_APP), budget("one", 0))
    assert not check(cloud).blockers
    refuse(cloud.kube.api, sets_aside, response)
    assert codes(check(cloud).blockers) == {("default/one", "strict-budget")}


@pytest.mark.parametrize("response", [webhook(), NO_RIGHT])
@pytest.mark.parametrize("namespace", ["default", "kube-system"])
def test_a_fence_that_is_refused_blocks_what_the_drain_would_stop_at(cloud, response, namespace):
    run(cloud, app("clingy", 2, pod=ON_APP | {"tolerations": [{"operator": "Exists"}]}, namespace=namespace))
    refuse(cloud.kube.api, fences, response)
    expected = {("default/clingy", "cannot-fence")} if namespace == "default" else set()
    assert codes(check(cloud).blockers) == expected


def test_a_reviewer_sends_no_write_and_is_told_so(cloud):
    lack(cloud.kube.api, "create", "patch", "delete", "watch")
    sent = refuse(cloud.kube.api, lambda method, path, _: method != "GET" and "reviews" not in path, NO_RIGHT)
    found = check(cloud, is_preview=True)
    assert not found.blockers and not sent and codes(found.warnings) == {("cluster/main", "untried")}
    assert "patch nodes, create pods/eviction in default" in found.warnings[0].reason


def test_the_rights_for_jobs_and_for_moving_back_are_asked_for(cloud):
    lack(cloud.kube.api, "get", "delete")
    found = check(cloud)
    assert not found.blockers and "delete pods in default" in found.warnings[0].reason
    run(cloud, app("work", 1, "Job", pod=ON_APP, annotations={objects.SAFE_TO_EVICT: "true"}))
    assert "may not get jobs in default" in check(cloud).blockers[0].reason


@pytest.mark.parametrize(
    ("picks", "blocked"),
    [(cordons, "cluster/main"), (evicts("web"), "default/web"), (edits_labels, None), (None, "cluster/main")],
)
def test_nodes_replace_is_checked_alike(cloud, picks, blocked):
    if picks:
        refuse(cloud.kube.api, picks)
    else:
        lack(cloud.kube.api, "watch")
    changes, report = cloud.live.changes(), ClusterReport(key="main", cloud="aws", name="main")
    step = NodeReplace(changes, cloud, report, removal_for(changes, cloud).log)
    cloud.kube.run(step.check(cloud.live.nodes["app"][:1], cloud.kube.api))
    assert [each.workload for each in report.preflight.blockers] == ([blocked] if blocked else [])


def test_an_edit_that_was_not_checked_as_it_takes_no_node_does_not_write_to_any(cloud):
    changes = cloud.live.changes(spare={"autoscale": {"min": 2, "max": 4}})
    sent = refuse(cloud.kube.api, lambda *_: True, NO_RIGHT)
    cloud.kube.run(Stages(removal_for(changes, cloud), cloud.connect).hold_new_nodes())
    assert not sent
