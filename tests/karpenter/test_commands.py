"""`plan`, `drift`, `outdated` and `destroy` on a Karpenter pool, with the real controller."""

import json

import pytest

from tests.karpenter.scene import (
    APP,
    app,
    claims,
    classes,
    hosts,
    node_pools,
    on_karpenter,
    serve_on_karpenter,
)
from tests.support.kills import assert_whole, wait_for_holds
from tests.support.rig import cluster, deployment, serve
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.exhaustive]


def edit_by_hand(rig, kind, name, spec):
    rig.kubectl("eks", "patch", kind, name, "--type=merge", "--patch", json.dumps({"spec": spec}))


def is_drifted(claim):
    return any(
        (each["type"], each["status"]) == ("Drifted", "True") for each in claim["status"]["conditions"]
    )


def test_neither_a_new_image_nor_an_edit_by_hand_rolls_a_node(rig):
    serve_on_karpenter(rig)
    (name,), before = node_pools(rig), hosts(rig)
    rig.cloud.publish("image")
    assert rig.nodepools("plan", "--format", "json").actions() == {}
    assert "pools.app.revision" in rig.nodepools("outdated", expect=3).words
    rig.nodepools("drift")

    by_hand = {"template": {"metadata": {"labels": {"by": "hand"}}}, "limits": {"nodes": "9"}}
    edit_by_hand(rig, "nodepool", name, by_hand | {"disruption": {"consolidateAfter": "1h"}})
    edit_by_hand(rig, "ec2nodeclass", name, {"detailedMonitoring": True})
    eventually(lambda: all(map(is_drifted, claims(rig))))
    rig.pulumi("refresh", "--yes")
    said = rig.nodepools("drift", expect=3).words
    for difference in ("max is 9", "by: hand", "consolidateAfterMinutes is 1h", "detailedMonitoring"):
        assert difference in said
    rig.nodepools("up", "--refresh")
    rig.nodepools("drift")
    assert hosts(rig) == before and not [entry for entry in rig.journal() if entry.operation == "delete-node"]


def test_consolidation_is_turned_on_in_place_and_each_plan_names_its_workloads(rig):
    serve_on_karpenter(rig)
    rig.apply("eks", deployment("single", replicas=1))
    eventually(lambda: rig.ready("eks", "single"))
    assert "default/single" not in rig.nodepools("plan").text
    app(rig)["karpenter"] = {"consolidation": "whenUnderutilized"}
    assert rig.nodepools("plan", "--format", "json").actions() == {"eks/app": "update"}
    for said in (rig.pulumi("preview"), rig.nodepools("up"), rig.nodepools("plan")):
        assert "whenever Karpenter consolidates" in said.words and "default/web" not in said.words


def test_with_no_way_to_the_api_server_only_an_edit_to_such_a_pool_is_refused(rig):
    serve_on_karpenter(rig)
    rig.cloud.add_fault("api-unreachable")
    assert rig.nodepools("plan", "--format", "json").actions() == {}
    assert "Karpenter's pools" in rig.nodepools("drift", expect=1).words
    app(rig)["autoscale"] = {"min": 0, "max": 9}
    assert "cannot be read" in rig.nodepools("plan", expect=1).words


def test_a_second_karpenter_is_refused(rig):
    serve(rig, ["eks"])
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    names = {"plural": "nodepools", "kind": "NodePool"}
    spec = {"group": "karpenter.sh", "scope": "Cluster", "names": names, "versions": [version]}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    rig.apply("eks", crd | {"metadata": {"name": "nodepools.karpenter.sh"}})
    on_karpenter(rig)
    assert "not in this stack's state" in rig.nodepools("plan", expect=1).words


def test_the_controller_stays_while_a_teams_own_node_pool_needs_it(rig):
    rig.clusters = {"eks": cluster("eks", app=dict(APP))}
    rig.up()
    (ours,) = node_pools(rig).values()
    ours["spec"]["template"].pop("metadata")
    rig.apply(
        "eks", {key: ours[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "own"}}
    )
    rig.nodepools("drift")
    del rig.clusters["eks"]["pools"]["app"]
    assert "the NodePools own" in rig.nodepools("plan", expect=1).words


def test_a_destroy_gets_past_a_budget_and_leaves_nothing_after_a_kill(rig):
    rig.clusters = {"eks": cluster("eks", app=APP | {"karpenter": {"terminationGraceMinutes": 0.6}})}
    del rig.clusters["eks"]["aws"]  # With a VPC of our own, which an instance would hold up.
    serve_on_karpenter(rig)
    process = rig.start("destroy", "--yes", "--skip-preview")
    eventually(lambda: all("deletionTimestamp" in each["metadata"] for each in claims(rig)))
    rig.kill(process)
    assert rig.cloud.resources("Instance")
    rig.nodepools("recover")
    rig.nodepools("destroy")
    assert rig.cloud.resources() == []


def test_a_destroy_after_a_killed_edit_leaves_nothing(rig):
    serve_on_karpenter(rig)
    app(rig)["revision"] = "2"
    rig.cloud.add_fault("hold", operation="create", resource="pool", when="after")
    process = rig.start("up", "--yes", "--skip-preview")
    wait_for_holds(rig, 1)
    rig.kill(process)
    rig.cloud.clear_faults()
    rig.kubectl("eks", "delete", "pdb", "web")
    rig.nodepools("recover")
    rig.nodepools("destroy")
    assert rig.cloud.resources() == []


def test_a_node_pool_that_was_deleted_by_hand_comes_back(rig):
    serve_on_karpenter(rig)
    rig.kubectl("eks", "delete", "pdb", "web")
    rig.kubectl("eks", "delete", "nodepool", "--all", "--cascade=foreground")
    assert "deleted" in rig.nodepools("drift", expect=3).words
    rig.nodepools("up", "--refresh")
    rig.journal()
    assert_whole(rig)


def test_a_tag_may_be_an_output(rig):
    rig.clusters = None
    spec = f"ClusterSpec(**{cluster('eks', app=APP)!r}, tags=dict(cost=pulumi.Output.from_input('shop')))"
    program = f"import pulumi\nfrom nodepools import *\nEksNodePoolComponent('eks', {spec})"
    (rig.folder / "__main__.py").write_text(program)
    (rig.folder / "Pulumi.dev.yaml").write_text("config: {aws:region: us-east-1}")
    rig.up()
    rig.pulumi("preview", "--expect-no-changes")
    assert classes(rig)[0]["spec"]["tags"]["cost"] == "shop"
