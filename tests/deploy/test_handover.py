"""Changing pools under a running workload, through the real engine and real Kubernetes."""

import pytest

from nodepools.discovery.names import POOL_TYPES
from nodepools_sandbox.errors import SandboxError
from tests.support.rig import (
    KINDS,
    budget,
    cluster,
    deployment,
    lost_pods,
    resize,
    serve,
    size,
    use_up_budget,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


@pytest.mark.exhaustive
def test_resize_rename_and_removal_keep_the_workload_up(rig):
    serve(rig, KINDS)
    clusters = {kind: rig.cloud.cluster(kind).uid for kind in KINDS}
    rig.cloud.expire_doks_tokens()
    with rig.watching(KINDS) as fewest:
        resize(rig, 1)
        rig.clusters["aks"]["pools"]["system"]["size"] = size("aks", 1)
        run = rig.nodepools("up", "--format", "json")
        assert run.actions() == {f"{kind}/app": "replace" for kind in KINDS} | {"aks/system": "replace"}
        assert run.err.count("evicted pod default/web") == 6 * len(KINDS)
        rig.assert_matches_config()

        for entry in rig.clusters.values():
            pools = entry["pools"]
            pools["web"] = pools.pop("app") | {"count": None, "autoscale": {"min": 1, "max": 4}}
        rig.up()
        assert {rig.pools(kind)["web"].count for kind in KINDS} == {2}, "it starts at its predecessor's size"

        for entry in rig.clusters.values():
            entry["pools"]["spare"] = {"count": 2, "labels": {"tier": "app"}}
        rig.up()
        for entry in rig.clusters.values():
            del entry["pools"]["web"]
        rig.up()
    assert min(fewest.values()) >= 5
    assert lost_pods(rig.journal()) == []
    rig.assert_matches_config()
    assert {kind: rig.cloud.cluster(kind).uid for kind in KINDS} == clusters
    assert not any(rig.marked_nodes(kind) for kind in KINDS)

    # The control: without the drain, the same watch does see an outage.
    with rig.watching(KINDS) as fewest:
        resize(rig, 2, "spare")
        for entry in rig.clusters.values():
            entry["drain"] = {"enabled": False}
        rig.up()
        eventually(lambda: max(fewest.values()) < 5)
    assert len(lost_pods(rig.journal())) >= 6 * len(KINDS)

    for kind in KINDS:
        rig.apply(kind, budget(6))
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


@pytest.mark.parametrize("kinds", [["aks", "asg"], ["eks", "doks"]], ids="+".join)
@pytest.mark.exhaustive
def test_a_budget_that_stays_used_up_stops_the_change_cleanly(rig, kinds):
    serve(rig, kinds)
    before = {kind: {pod["metadata"]["uid"] for pod in rig.ready(kind)} for kind in kinds}

    def blocked(*flags):
        resize(rig, 1)
        for kind in kinds:
            use_up_budget(rig, kind)
            rig.clusters[kind]["drain"]["timeoutMinutes"] = 0.2
        text = rig.up(*flags, expect=1).text
        assert "pod default/web-" in text and "disruption budget" in text and "revert the edit" in text
        assert {kind: {pod["metadata"]["uid"] for pod in rig.ready(kind)} for kind in kinds} == before
        assert not any(rig.marked_nodes(kind) for kind in kinds)
        for kind in kinds:
            del rig.clusters[kind]["drain"]["timeoutMinutes"]

    blocked()
    resize(rig, 0)
    rig.up()
    rig.assert_matches_config()

    blocked("--continue-on-error")
    for kind in kinds:
        rig.apply(kind, budget(5))
    assert set(rig.nodepools("up", "--format", "json").actions().values()) == {"replace"}
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []


@pytest.mark.parametrize(
    "others", [["aks"], pytest.param(["eks", "asg"], marks=pytest.mark.exhaustive)], ids="+".join
)
def test_one_clusters_trouble_leaves_no_other_half_moved(rig, others):
    serve(rig, ["doks", *others])
    old = {kind: set(rig.pools(kind)["app"].nodes) for kind in rig.clusters}
    use_up_budget(rig, "doks")
    rig.clusters["doks"]["drain"]["timeoutMinutes"] = 0.1
    resize(rig, 1)

    def old_nodes(kind):
        return old[kind] & {node for pool in rig.cloud.cluster(kind).pools for node in pool.nodes}

    assert "default/web" in rig.up(expect=1).text
    assert old_nodes("doks") == old["doks"] and not any(map(old_nodes, others))
    assert [len(rig.ready(kind)) for kind in rig.clusters] == [6] * len(rig.clusters)

    rig.apply("doks", budget(5))
    del rig.clusters["doks"]["drain"]["timeoutMinutes"]
    rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and not any(map(rig.marked_nodes, rig.clusters))


def test_the_autoscaler_adds_no_node_to_a_pool_that_is_drained(rig):
    serve(rig, ["doks"])
    pool = rig.clusters["doks"]["pools"]["app"]
    pool["autoscale"] = {"min": 1, "max": 4}
    rig.up()
    old = rig.pools("doks")["app"].name
    use_up_budget(rig, "doks")
    resize(rig, 1)
    process = rig.start("up", "--yes", "--skip-preview")

    def cordoned():
        assert process.poll() is None, process.communicate()[0]
        return [node for node in rig.get("doks", "/api/v1/nodes") if node["spec"].get("unschedulable")]

    eventually(lambda: len(cordoned()) == 2)
    assert len(rig.marked_nodes("doks")) == 4, "the new nodes are held against the autoscaler"
    with pytest.raises(SandboxError, match="scales from 1 to 2"):
        rig.cloud.scale("doks", old, 3)
    rig.apply("doks", budget(5))
    assert process.communicate() and process.returncode == 0
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []
    assert rig.marked_nodes("doks") == []


@pytest.mark.parametrize(
    "kinds", [["aks", "doks"], pytest.param(["eks", "asg"], marks=pytest.mark.exhaustive)], ids="+".join
)
def test_target_deletes_no_pool_undrained(rig, kinds):
    rig.clusters = {kind: cluster(kind, app={}, web={}) for kind in kinds}
    rig.up()
    rig.journal()
    old = [
        item["urn"]
        for item in rig.state()
        if item["type"] in POOL_TYPES.values() and "app" in item["urn"].rpartition("::")[2]
    ]
    resize(rig, 1)
    for _ in range(2):
        assert "run without --target" in rig.up(*(f"--target={urn}" for urn in old), expect=1).text
    assert not [entry for entry in rig.journal() if entry.operation == "delete"]
    rig.up()
    rig.assert_matches_config()


def test_pods_that_eviction_would_lose_keep_their_pool(rig):
    rig.clusters = {"doks": cluster("doks", app={"labels": {"tier": "app"}})}
    rig.up()
    old = rig.pools("doks")["app"]
    rig.clusters["doks"]["drain"]["timeoutMinutes"] = 0.15
    resize(rig, 1)

    def stops(workload, replicas, cause, then=lambda: None):
        rig.apply("doks", workload)
        name = workload["metadata"]["name"]
        eventually(lambda: len(rig.ready("doks", name)) == replicas)
        then()
        assert cause in " ".join(rig.up(expect=1).text.split())
        assert len(rig.ready("doks", name)) >= replicas - 1 and rig.marked_nodes("doks") == []
        rig.kubectl("doks", "delete", f"{workload['kind']}/{name}")
        eventually(lambda: not rig.ready("doks", name))

    def restrict(level):
        rig.kubectl(
            "doks", "label", "--overwrite", "ns/default", f"pod-security.kubernetes.io/enforce={level}"
        )

    stops(deployment("refused", 3), 3, "cannot be replaced", lambda: restrict("restricted"))
    restrict("privileged")
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": old.nodes}
    prefers = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": {"matchExpressions": [here]}}
        ]
    }
    drawn = {"affinity": {"nodeAffinity": prefers}}
    template = deployment("once", restartPolicy="Never", **drawn)["spec"]["template"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "template": template}}
    stops(deployment("once") | job, 1, "must finish first")
    assert "is part-way through a handover" in rig.nodepools("drift", expect=3).out

    rig.apply("doks", deployment("web", 3, **drawn) | {"kind": "StatefulSet"}, budget(2))
    rig.apply("doks", deployment("clingy", 2, tolerations=[{"operator": "Exists"}], **drawn))
    eventually(lambda: len(rig.ready("doks")) == 3 and len(rig.ready("doks", "clingy")) == 2)
    del rig.clusters["doks"]["drain"]["timeoutMinutes"]
    with rig.watching(["doks"]) as fewest:
        rig.up()
    assert fewest == {"doks": 2} and lost_pods(rig.journal()) == []
    assert len(rig.ready("doks", "clingy")) == 2


def test_reverting_removes_a_pool_whose_nodes_never_joined(rig):
    serve(rig, ["doks"])
    rig.cloud.add_fault("nodes-never-join")
    rig.clusters["doks"]["drain"]["timeoutMinutes"] = 0.05
    resize(rig, 1)
    assert "only 0 of the 2 nodes" in rig.up(expect=1).text
    resize(rig, 0)
    rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []

    # Every node of the cluster is in another pool, so one that nobody waited for is empty too.
    rig.clusters["doks"]["pools"]["unseen"] = {}
    rig.up()
    del rig.clusters["doks"]["pools"]["unseen"]
    rig.up()
    assert "unseen" not in rig.pools("doks") and lost_pods(rig.journal()) == []
