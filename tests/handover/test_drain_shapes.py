"""Drains of workloads whose pods are not all alike, or that depend on one another."""

import pytest

from nodepools.handover.drain.settling import PodsFailed
from nodepools.kube import objects
from tests.handover.drain_scene import moved, set_ready
from tests.handover.manifests import NEVER_READY, app
from tests.handover.memory_cluster import CUSTOM

pytestmark = pytest.mark.slow


def pods_of(scene, name):
    return [pod for pod in scene.all("pods") if objects.labels(pod).get("app") == name]


def replica_set(name, owner, spec):
    metadata = {"name": name, "namespace": "default", "ownerReferences": owner}
    return {"kind": "ReplicaSet", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("pods_start", [True, False])
def test_an_operators_helper_pod_takes_no_care_from_its_servers(scene, monkeypatch, pods_start):
    scene.deploy(app("db", 3, CUSTOM, start=20), pods_start=pods_start)
    (other,) = scene.add_nodes("other", 1)
    scene.edit("nodes", other, {"spec": {"unschedulable": True}})
    helper = scene.add_pod("backup", ownerReferences=pods_of(scene, "db")[0]["metadata"]["ownerReferences"])
    scene.api.update("pods", helper, {"spec": {"restartPolicy": "Never", "nodeName": other}})
    owned = scene._pods_of
    monkeypatch.setattr(scene, "_pods_of", lambda *args: [pod for pod in owned(*args) if pod is not helper])
    if pods_start:
        scene.drain()
    else:
        assert "default/db" in scene.fails()
    assert scene.observer.fewest["db"] == 2


@pytest.mark.parametrize("size", [1, 2])
def test_the_stable_and_canary_pods_of_a_rollout_do_not_go_together(scene, size):
    owner = [
        {"apiVersion": "argoproj.io/v1", "kind": "Rollout", "name": "web", "uid": "r", "controller": True}
    ]
    scene.deploy(*(replica_set(name, owner, app("web")["spec"]) for name in ("stable", "canary")), size=size)
    scene.drain(max_nodes="100%")
    assert scene.observer.fewest == {"web": 1} and not scene.on_old()


def test_a_release_that_was_stalled_already_is_not_blamed_on_the_new_nodes(scene, monkeypatch):
    scene.deploy(app("web", 3, start=20))
    monkeypatch.setattr(scene, "_roll_out", lambda deployment: None)
    (stable,) = scene.all("replicasets")
    for name in scene.new:
        scene.edit("nodes", name, {"spec": {"unschedulable": True}})
    scene.apply(replica_set("next", stable["metadata"]["ownerReferences"], app("web", broken=1)["spec"]))
    scene.wait(600)
    for name in scene.new:
        scene.edit("nodes", name, {"spec": {"unschedulable": None}})

    def crash():
        (pod,) = (pod for pod in moved(scene) if objects.annotation(pod, NEVER_READY))
        status = {"name": "app", "restartCount": 5, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
        scene.api.update("pods", pod, {"status": {"containerStatuses": [status]}})

    scene.loop.call_later(15, crash)
    scene.drain(settle_seconds=30)
    assert scene.observer.ready("web") == 3 and not scene.on_old()


@pytest.mark.parametrize(("lapse_at", "fails"), [(20, False), (100, True)])
def test_a_pod_may_lapse_while_the_drain_has_another_workload_down(scene, lapse_at, fails):
    """The only pod of `db` is down for the first 40 s, and the readiness of `web` may hang on it."""
    scene.deploy(app("db", 1, "StatefulSet", start=40), app("web", 2))

    def lapse():
        pod = next(pod for pod in moved(scene) if objects.labels(pod)["app"] == "web")
        set_ready(scene, pod, False)
        scene.loop.call_later(20, set_ready, scene, pod, True)

    scene.loop.call_later(lapse_at, lapse)
    if fails:
        with pytest.raises(PodsFailed, match="stopped being ready"):
            scene.drain(settle_seconds=120, max_nodes="100%")
    else:
        assert scene.drain(settle_seconds=120, max_nodes="100%") > 160
