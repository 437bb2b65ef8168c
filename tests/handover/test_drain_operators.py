"""Drains beside operators. Each stand-in does what its operator's source does, or fails to."""

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import record
from nodepools.handover.drain.drainer import Drainer
from nodepools.kube import objects
from nodepools.kube.connection import Response
from nodepools.spec import Drain
from tests.handover import memory_cluster
from tests.handover.manifests import app, budget
from tests.handover.memory_api import is_live, is_ready
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow
HOST = "kubernetes.io/hostname"


def owner(kind, name):
    return [{"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": name, "controller": True}]


def owned(manifest, kind="CephCluster", name="store"):
    manifest["metadata"]["ownerReferences"] = owner(kind, name)
    return manifest


def at_least(name, count, **selector):
    made = budget(name, 0)
    return made | {"spec": {"minAvailable": count, "selector": {"matchLabels": selector or {"app": name}}}}


def every_second(scene, step):
    scene.loop.call_later(1, lambda: (step(), every_second(scene, step)))


def pods_of(scene, name):
    return [pod for pod in scene.all("pods") if objects.labels(pod).get("app") == name and is_live(pod)]


def is_cordoned(scene, name):
    return objects.cordoned(scene.api.objects["nodes"][name])


def drop(scene, plural, name):
    if item := scene.api.objects[plural].get(name):
        scene.api.delete(plural, item)


@pytest.mark.parametrize("deleted", [True, False])
def test_an_operators_deployment_for_one_node_is_no_workload_to_keep(scene, deleted):
    scene.deploy(app("web", 2))
    node = scene.old[0]
    scene.edit("nodes", node, {"metadata": {"labels": {HOST: node}}})
    scene.apply(owned(app("collector", labels={"node_name": node}, pod={"nodeSelector": {HOST: node}})))
    scene.wait(10)
    if deleted:
        scene.loop.call_later(5, drop, scene, "replicasets", "collector-0")
        scene.loop.call_later(5, drop, scene, "deployments", "collector")
        scene.loop.call_later(5, scene.api.terminate, *pods_of(scene, "collector"))
    scene.drain(single_replicas="restart", settle_seconds=30)
    assert scene.evicted() == ["web", "web"]
    assert list(record.read(scene.all("nodes"), "us")) == ["Deployment/default/web"]


def test_an_app_that_was_pinned_to_a_node_after_the_check_keeps_that_node(scene):
    scene.deploy(app("web", 2))
    node = scene.old[0]
    scene.edit("nodes", node, {"metadata": {"labels": {HOST: node}}})
    pod = {
        "nodeSelector": {HOST: node},
        "containers": [{"name": "shop", "ports": [{"containerPort": 80}]}],
        "volumes": [{"name": "logs", "hostPath": {"path": "/var/log/shop"}}],
    }
    scene.apply(owned(app("shop", pod=pod), "Object", "shop"))
    scene.wait(10)
    assert "default/shop" in scene.fails()


def daemons(name):
    """One Deployment for each member, as Rook makes."""
    return [owned(app(f"{name}-{zone}", labels={"app": name, "zone": zone})) for zone in "abc"]


def test_an_operators_deployments_of_one_app_go_one_at_a_time_with_no_budget(scene):
    scene.deploy(*daemons("mon"), size=3)
    scene.drain(max_nodes="100%")
    assert scene.observer.fewest == {"mon": 2} and not scene.on_old()


@pytest.mark.parametrize("restores", [True, False])
def test_the_drain_follows_an_operator_that_swaps_its_budgets(scene, restores):
    """Rook makes the new budgets before it deletes the old, so for a moment a pod has two."""
    default = owned(budget("osd", 1))
    blocking = {zone: owned(budget("", 0, zone, selector={"matchLabels": {"zone": zone}})) for zone in "abc"}
    scene.deploy(*daemons("osd"), default, size=3)

    def reconcile():
        up = {objects.labels(pod)["zone"] for pod in pods_of(scene, "osd") if is_ready(pod)}
        present = scene.api.objects["poddisruptionbudgets"]
        if len(up) == 3 and not restores:
            return
        wanted = {"osd": default} if len(up) == 3 else {zone: blocking[zone] for zone in up}
        if missing := [wanted[name] for name in wanted if name not in present]:
            scene.apply(*missing)
            scene._reconcile()
            return
        for name in present.keys() - wanted.keys():
            drop(scene, "poddisruptionbudgets", name)

    every_second(scene, reconcile)
    if restores:
        scene.drain()
        assert not scene.on_old()
    else:
        message = scene.fails()
        assert "its operator" in message and "relax its" not in message
    assert scene.observer.fewest == {"osd": 2}


def test_an_eviction_whose_budget_is_deleted_as_it_is_asked_is_asked_again(scene):
    """The API server then answers 404 for the budget, and keeps the pod."""
    scene.deploy(app("osd", 2), owned(budget("osd", 1)))
    real = scene.api.request

    async def request(method, path, query, body):
        if path.endswith("/eviction") and scene.all("poddisruptionbudgets"):
            drop(scene, "poddisruptionbudgets", "osd")
            details = {"name": "osd", "group": "policy", "kind": "poddisruptionbudgets"}
            return Response(
                404, {"message": 'poddisruptionbudgets.policy "osd" not found', "details": details}
            )
        return await real(method, path, query, body)

    scene.api.request = request
    scene.drain()
    assert scene.evicted() == ["osd", "osd"] and scene.observer.fewest == {"osd": 2}


class Longhorn:
    """A manager on each node, and one volume that has a replica on each node in `replicas`.

    A cordoned node's budget is lifted once a node that is not cordoned has a replica. A replica is rebuilt
    only when its manager has stopped, and only if the volume is `attached`.
    """

    def __init__(self, scene, replicas, *, attached=True, in_use=lambda node: False):
        self.scene, self.replicas, self.attached, self.in_use = scene, set(replicas), attached, in_use
        self.wanted, self.fewest, self.short_for = len(replicas), len(replicas), 0
        every_second(scene, self.reconcile)
        scene.wait(2)

    def reconcile(self):
        scene = self.scene
        open_nodes = {name for name in (*scene.old, *scene.new) if not is_cordoned(scene, name)}
        running = {objects.node_name(pod) for pod in pods_of(scene, "manager")}
        healthy = self.replicas & running
        for node in open_nodes - running:
            self.start_manager(node)
        for node in running:
            if node in open_nodes and node not in scene.api.objects["poddisruptionbudgets"]:
                scene.apply(at_least(node, 1, node=node))
            safe = node not in healthy or healthy & open_nodes
            if node not in open_nodes and safe and not self.in_use(node):
                drop(scene, "poddisruptionbudgets", node)
        if running:
            self.fewest = min(self.fewest, len(healthy))
            self.short_for = self.short_for + 1 if len(healthy) < self.wanted and self.attached else 0
            if self.short_for > 60:
                self.replicas.add(min(set(scene.new) - self.replicas))

    def start_manager(self, node):
        fields = [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]
        metadata = {"labels": {"app": "manager", "node": node}, "managedFields": fields}
        pod = self.scene.add_pod(
            f"manager-{node}", ownerReferences=owner("InstanceManager", node), **metadata
        )
        spec = {"nodeName": node, "restartPolicy": "Never", "containers": [{"livenessProbe": {"exec": {}}}]}
        self.scene.api.update("pods", pod, {"spec": spec})


def test_nodes_go_as_soon_as_their_operator_lifts_their_budgets(scene):
    scene.deploy(app("web", 2))
    Longhorn(scene, [scene.old[0], scene.new[0]])
    assert scene.drain() < 30 and scene.evicted() == ["web", "web"]


@pytest.mark.parametrize("killed_after", [None, 150, 170])
def test_nodes_that_have_all_the_replicas_take_turns_until_a_new_node_has_one(scene, killed_after):
    scene.deploy(app("web", 3), size=3)
    storage = Longhorn(scene, scene.old)
    if killed_after:
        scene.kill_after(killed_after)
    scene.drain()
    assert storage.replicas & set(scene.new) and storage.fewest >= 1
    assert all(is_cordoned(scene, name) for name in scene.old)
    assert scene.observer.fewest["web"] == 3 and scene.evicted().count("web") == 3


def test_taking_turns_is_not_reported_as_a_cordon_that_was_lost(scene):
    scene.deploy(size=3)
    Longhorn(scene, scene.old)
    scene.run(drainer(scene).run())
    assert any("one at a time" in line for line in scene.log)
    assert not any("do not keep our cordon" in line for line in scene.log)


def test_a_node_with_a_last_replica_stays_and_the_run_says_why(scene):
    scene.deploy(app("web", 3), size=3)
    storage = Longhorn(scene, scene.old, attached=False)
    message = scene.fails()
    assert f"default/{scene.old[2]} does not allow yet" in message and storage.fewest == 1
    scene.wait(5)
    assert len(pods_of(scene, "manager")) == 6
    assert not any(marks.marked(node, "us") for node in scene.all("nodes"))


def test_a_nodes_budget_is_waited_for_only_after_the_pods_that_may_be_lost(scene):
    scene.deploy(app("cache", 2))
    Longhorn(scene, scene.new, in_use=lambda node: node in map(objects.node_name, pods_of(scene, "cache")))
    assert scene.drain(allow_disruption=["default/cache"]) < 30


def drainer(scene, **narrowed):
    settings = Drain(timeout_minutes=4, settle_seconds=0)
    sides = {
        "leaving": lambda node: objects.name(node) in scene.old,
        "arriving": lambda node: objects.name(node) in scene.new,
    }
    quiet = {"log": scene.log.append, "status": scene.log.append}
    return Drainer(scene.kube, "us", settings, may_grow=False, **sides, **quiet, **narrowed)


def test_pods_move_off_nodes_that_stay_whatever_those_nodes_hold(scene):
    """As in a canary or a rollback."""
    scene.deploy(app("web", 2))
    Longhorn(scene, scene.old)
    scene.run(drainer(scene, going_back=True).move())
    assert scene.evicted() == ["web", "web"]


def test_a_server_that_is_never_restarted_in_place_moves_and_must_come_back(scene):
    """As Longhorn's share manager."""
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "nfs", "readinessProbe": {"exec": {}}}],
        "volumes": [{"name": "dev", "hostPath": {"path": "/dev"}}],
    }
    scene.deploy(app("share", 1, CUSTOM, pod=pod))
    scene.drain()
    assert scene.evicted() == ["share"] and scene.observer.ready("share") == 1


@pytest.mark.parametrize("canary", [False, True])
@pytest.mark.parametrize("instances", [2, 3])
def test_a_primary_goes_once_all_its_replicas_have_moved_and_one_has_taken_over(scene, instances, canary):
    budgets = [at_least("primary", 1, role="primary"), at_least("replicas", instances - 2, role="replica")]
    scene.deploy(
        app("pg", instances, CUSTOM, labels={"role": "replica"}),
        *(owned(each, CUSTOM, "pg") for each in budgets[: instances - 1]),
        size=3,
    )
    first = pods_of(scene, "pg")[0]
    scene.api.update("pods", first, {"metadata": {"labels": {"role": "primary"}}})

    def switch_over():
        safe = [pod for pod in pods_of(scene, "pg") if objects.node_name(pod) in scene.new and is_ready(pod)]
        if len(safe) == instances - 1 and objects.labels(first)["role"] == "primary":
            scene.api.update("pods", safe[0], {"metadata": {"labels": {"role": "primary"}}})
            scene.api.update("pods", first, {"metadata": {"labels": {"role": "replica"}}})

    every_second(scene, switch_over)
    scene.wait(1)
    only = (lambda node: objects.name(node) == objects.node_name(first)) if canary else lambda node: True
    scene.run(drainer(scene, only_nodes=only).move())
    assert not scene.on_old() and scene.observer.fewest == {"pg": instances - 1}


def test_a_budget_that_still_counts_the_new_primary_does_not_cost_both_replicas(scene, monkeypatch):
    scene.deploy(app("pg", 3, CUSTOM, labels={"role": "replica"}), at_least("replicas", 1, role="replica"))
    primary = {"metadata": {"labels": {"role": "primary"}}, "spec": {"nodeName": scene.new[0]}}
    scene.api.update("pods", pods_of(scene, "pg")[0], primary)
    scene.wait(5)
    assert scene.all("poddisruptionbudgets")[0]["status"]["disruptionsAllowed"] == 2
    monkeypatch.setattr(memory_cluster, "CONTROLLER_LAG", 0.5)
    scene.drain(max_nodes="100%")
    assert not scene.on_old() and scene.observer.fewest == {"pg": 2}


def test_a_held_primary_waits_for_a_replicas_eviction_that_a_stop_cut_short(scene):
    budgets = [at_least("primary", 1, role="primary"), at_least("replicas", 1, role="replica")]
    scene.deploy(
        app("pg", 3, CUSTOM, labels={"role": "replica"}),
        *(owned(each, CUSTOM, "pg") for each in budgets),
        size=1,
    )
    first, second, _ = pods_of(scene, "pg")
    scene.api.update("pods", first, {"metadata": {"labels": {"role": "primary"}}})
    scene.wait(1)
    replicas = scene.all("poddisruptionbudgets")[1]
    scene._count_budget = lambda budget: None
    granted = {second["metadata"]["name"]: scene.api.stamp()}
    scene.api.update(
        "poddisruptionbudgets", replicas, {"status": {"disruptionsAllowed": 0, "disruptedPods": granted}}
    )

    def expire():
        del scene._count_budget
        scene._count_budget(replicas)

    def switch_over():
        if any(objects.node_name(pod) in scene.new and is_ready(pod) for pod in pods_of(scene, "pg")):
            scene.api.update("pods", first, {"metadata": {"labels": {"role": "replica"}}})
        else:
            scene.loop.call_later(1, switch_over)

    scene.loop.call_later(120, expire)
    switch_over()
    assert scene.drain(timeout_minutes=1) > 120 and not scene.on_old()


def test_a_canary_moves_the_replicas_of_a_stateful_set_whose_primary_has_a_budget_with_no_owner(scene):
    scene.deploy(app("pg", 2, "StatefulSet"), at_least("primary", 1, role="master"))
    first = pods_of(scene, "pg")[0]
    scene.api.update("pods", first, {"metadata": {"labels": {"role": "master"}}})

    def switch_over():
        safe = [pod for pod in pods_of(scene, "pg") if objects.node_name(pod) in scene.new and is_ready(pod)]
        if safe and objects.labels(first)["role"] == "master":
            scene.api.update("pods", safe[0], {"metadata": {"labels": {"role": "master"}}})
            scene.api.update("pods", first, {"metadata": {"labels": {"role": "replica"}}})

    every_second(scene, switch_over)
    scene.wait(1)
    scene.run(drainer(scene, only_nodes=lambda node: objects.name(node) == objects.node_name(first)).move())
    assert not scene.on_old() and scene.observer.fewest == {"pg": 1}


def drain_cleaner(scene, status):
    """Marks each pod whose eviction is asked for, which its operator rolls later. 0 leaves the verdict."""
    real, marked = scene.api.request, {}

    async def request(method, path, query, body):
        if path.endswith("/eviction") and (pod := scene.api.objects["pods"].get(body["metadata"]["name"])):
            marked[objects.uid(pod)] = pod
            if status:
                message = 'admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: rolling'
                return Response(status, {"message": message})
        return await real(method, path, query, body)

    def roll():
        if marked and int(scene.loop.time()) % 120 == 0:
            for pod in marked.values():
                scene.api.terminate(pod)
            marked.clear()

    scene.api.request = request
    every_second(scene, roll)


@pytest.mark.parametrize(
    ("status", "required"), [(500, 2), (500, 3), (0, 3), (400, 2), (403, 2)], ids=lambda value: str(value)
)
def test_an_operator_that_rolls_a_pod_when_its_eviction_is_asked_for_is_asked(scene, status, required):
    scene.deploy(app("kafka", 3, CUSTOM), owned(at_least("kafka", required), "Kafka", "main"), size=3)
    drain_cleaner(scene, status)
    scene.drain()
    assert not scene.on_old() and not scene.evicted() and scene.observer.fewest == {"kafka": 2}


def test_with_nothing_to_roll_them_the_pods_stay_and_the_run_says_why(scene):
    scene.deploy(app("kafka", 3, CUSTOM), owned(at_least("kafka", 3), "Kafka", "main"), size=3)
    message = scene.fails()
    assert "default/kafka" in message and "its operator" in message and scene.observer.fewest == {}


def test_a_sidecars_scratch_space_is_not_reported_as_lost(scene):
    scene.deploy(app("web", 1, pod={"volumes": [{"name": "cache", "emptyDir": {}}]}))
    (pod,) = scene.all("pods")
    volumes = [*pod["spec"]["volumes"], {"name": "istio-data", "emptyDir": {}}]
    scene.api.update("pods", pod, {"spec": {"volumes": volumes}})
    scene.drain()
    assert any("emptyDir data (cache) " in line for line in scene.log)


@pytest.mark.parametrize("managed", [True, False])
def test_a_pod_that_keeps_coming_back_goes_with_its_node_only_if_the_cloud_manages_it(scene, managed):
    labels = {"kubernetes.azure.com/managedby": "aks"} if managed else {}
    scene.apply({"kind": "Namespace", "metadata": {"name": "tigera", "labels": labels}})
    pod = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "old"}}
    scene.deploy(app("operator", namespace="tigera", pod=pod))
    scene.answer("POST", Response(403, {"message": "no fences here"}), "kube-system/pods")
    if managed:
        scene.drain()
        assert any("its pods go with their nodes" in line for line in scene.log)
    else:
        assert "keeps coming back" in scene.fails()
