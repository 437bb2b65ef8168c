"""Edits that would hurt a workload are stopped before anything is made, and those that would not are not."""

import copy

import pytest

from tests.support.rig import (
    CLOUDS,
    bare_pod,
    budget,
    cluster,
    daemon_set,
    deployment,
    job,
    lost_pods,
    volume,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
one_cloud_in_ci = pytest.mark.parametrize(
    "kinds", [["doks"], pytest.param(["aks", "eks"], marks=pytest.mark.exhaustive)], ids="+".join
)
SLOW_START = "sandbox.nodepools/start-seconds"


def _asking(cpu):
    return [{"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}]


def _claiming(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def _run(rig, kind, *objects):
    rig.apply(kind, *objects)
    for item in objects:
        if item["kind"] in ("Deployment", "Pod", "DaemonSet", "Job"):
            name, replicas = item["metadata"]["name"], item["spec"].get("replicas", 1)
            eventually(lambda name=name, replicas=replicas: len(rig.ready(kind, name)) >= replicas)


def _reasons(problems):
    found = {}
    for item in problems:
        found[item["workload"], item["pool"]] = (
            found.get((item["workload"], item["pool"]), "") + item["reason"]
        )
    return found


@pytest.mark.exhaustive
def test_every_cloud_foresees_what_would_stop_or_hurt(rig):
    counts = {"revised": 2, "fewer": 3, "shrunk": 3, "relabelled": 1, "removed": 1}
    pools = {key: {"count": count, "labels": {"tier": key}} for key, count in counts.items()}
    rig.clusters = {kind: cluster(kind, **pools) for kind in CLOUDS}
    rig.up()
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}}
    anti = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    nightly = {"schedule": "0 3 1 1 *", "jobTemplate": {"spec": job("nightly", "removed")["spec"]}}
    for kind in CLOUDS:
        _run(
            rig,
            kind,
            bare_pod("bare", "revised"),
            deployment("pinned", 2, "revised"),
            budget("100%", "pinned", "pinned"),
            deployment("twice", 2, "revised"),
            *(budget(1, name, "twice") for name in ("first", "second")),
            deployment("single", 1, "revised"),
            deployment("keep", 2, "revised", {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
            deployment("fine", 3, "revised"),
            budget(2, "fine", "fine"),
            deployment("apart", 3, "fewer", affinity=anti),
            deployment("big", 3, "shrunk", containers=_asking("1500m")),
            deployment("selecting", 2, "relabelled"),
            daemon_set("ingress", "removed"),
            {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": nightly},
            *volume("data", node=rig.pools(kind)["removed"].nodes[0]),
        )
        rig.apply(kind, deployment("broken", 2, "nowhere"))
    good = copy.deepcopy(rig.clusters)
    for entry in rig.clusters.values():
        entry["pools"]["revised"]["revision"] = "2"
        entry["pools"]["fewer"] |= {"count": 2, "revision": "2"}
        entry["pools"]["shrunk"]["count"] = 1
        entry["pools"]["relabelled"]["labels"] = {"tier": "other"}
        del entry["pools"]["removed"]
    rig.journal()

    plan = rig.nodepools("plan", "--format", "json", expect=1)
    for entry in plan.stack["clusters"]:
        blockers = _reasons(entry["blockers"])
        assert blockers.keys() == {
            ("default/bare", "revised"),
            ("default/pinned", "revised"),
            ("default/twice", "revised"),
            ("default/keep", "revised"),
            ("default/nightly", "removed"),
            ("default/apart", "fewer"),
            ("default/big", "shrunk"),
            ("default/selecting", "relabelled"),
            ("default/data", "removed"),
        }
        assert all(name in blockers["default/twice", "revised"] for name in ("first", "second"))
        warned = {workload for workload, _ in _reasons(entry["warnings"])}
        assert warned >= {"default/ingress"}
        assert not warned & {"default/fine", "default/single", "default/broken"}
    assert plan.actions()["aks/revised"] == "replace"
    assert "default/bare" in rig.nodepools("up", "--allow-disruption", expect=1).text
    refused = rig.up(expect=1).text
    assert all(workload in refused for workload, _ in blockers)
    assert rig.journal() == [] and not any(map(rig.marked_nodes, CLOUDS))

    rig.clusters = good
    for entry in rig.clusters.values():
        entry["pools"]["relabelled"]["labels"] = {"tier": "other"}
    rig.nodepools("up", "--allow-disruption")
    rig.assert_matches_config()


def test_volumes_selectors_spread_and_room_stop_it_before_any_node_is_made(rig):
    rig.clusters = {"aks": cluster("aks", app={"count": 2, "zones": [1], "labels": {"tier": "app"}})}
    rig.up()
    old = rig.pools("aks")["app"]
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "spread"}}
    stuck = [
        deployment("zonal", 1, volumes=_claiming("zonal")),
        deployment("local", 1, volumes=_claiming("local")),
        deployment("picky", 1, nodeSelector={"kubernetes.azure.com/agentpool": old.name}),
        deployment("spread", 4, topologySpreadConstraints=[spread]),
        deployment("big", 1, containers=_asking("3")),
    ]
    claims = [*volume("zonal", zone="westeurope-1"), *volume("local", node=old.nodes[0])]
    scratch = deployment("web", 2, volumes=[{"name": "scratch", "emptyDir": {}}])
    _run(rig, "aks", *claims, *stuck, scratch, daemon_set("agent"))
    rig.journal()

    rig.clusters["aks"]["pools"]["app"] |= {"zones": [2], "size": "Standard_D2s_v5", "count": 3}
    (entry,) = rig.nodepools("plan", "--format", "json", expect=1).stack["clusters"]
    reasons = {workload: reason for (workload, _), reason in _reasons(entry["blockers"]).items()}
    assert reasons.keys() == {f"default/{item['metadata']['name']}" for item in stuck}
    assert "westeurope-1" in reasons["default/zonal"] and "local" in reasons["default/local"]
    assert "nodeTaintsPolicy: Honor" in reasons["default/spread"]

    rig.cloud.add_fault("api-unreachable")
    (entry,) = rig.nodepools("plan", "--format", "json", "--allow-disruption", expect=1).stack["clusters"]
    assert [item["workload"] for item in entry["blockers"]] == ["cluster/aks"]
    rig.cloud.clear_faults()
    assert rig.journal() == []

    gone = [f"{item['kind']}/{item['metadata']['name']}" for item in (*stuck, *claims)]
    rig.kubectl("aks", "delete", *gone)
    assert "emptyDir" in rig.up().text
    rig.assert_matches_config()


@one_cloud_in_ci
def test_running_again_never_takes_a_replica_or_fails_a_job(rig, kinds):
    pools = {key: {"count": 2, "labels": {"tier": key}} for key in ("app", "batch")}
    rig.clusters = {kind: cluster(kind, **pools) | {"drain": {"timeoutMinutes": 0.1}} for kind in kinds}
    rig.up()
    exits = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    jobs = [
        job("policy", "batch", backoffLimit=0, podFailurePolicy={"rules": [exits]}),
        job("indexed", "batch", completionMode="Indexed", completions=1, backoffLimitPerIndex=0),
    ]
    for kind in kinds:
        # The running pods are ready, and no replacement ever will be.
        rig.apply(kind, deployment("web", 2, annotations={SLOW_START: "9999"}))
        path = "/api/v1/namespaces/default/pods?labelSelector=app%3Dweb"
        eventually(lambda kind=kind, path=path: len(rig.get(kind, path)) == 2)
        rig.kubectl(kind, "annotate", "pod", "-l", "app=web", f"{SLOW_START}=0", "--overwrite")
        _run(rig, kind, *jobs)
        eventually(lambda kind=kind: len(rig.ready(kind)) == 2)
    old = {kind: {pool.name for pool in rig.cloud.cluster(kind).pools} for kind in kinds}

    for entry in rig.clusters.values():
        entry["defaults"]["revision"] = "2"
        entry["pools"]["system"]["revision"] = ""
    for _ in range(3):
        assert "default/web" in rig.up(expect=1).text
        for kind in kinds:
            old_nodes = {
                node
                for pool in rig.cloud.cluster(kind).pools
                if pool.name in old[kind]
                for node in pool.nodes
            }
            assert len(rig.ready(kind)) == 2 and old_nodes.isdisjoint(rig.marked_nodes(kind))
            assert old[kind] <= {pool.name for pool in rig.cloud.cluster(kind).pools}
            assert all(rig.ready(kind, name) for name in ("policy", "indexed"))

    for entry in rig.clusters.values():
        del entry["defaults"]["revision"]
        entry["drain"] = {"settleSeconds": 1}
    for kind in kinds:
        _run(rig, kind, deployment("web", 2))
    rig.up()
    rig.assert_matches_config()
    assert all(len(rig.ready(kind)) == 2 for kind in kinds) and lost_pods(rig.journal()) == []
