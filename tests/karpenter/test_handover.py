"""Karpenter pools on EKS, through the real engine, real Kubernetes and the real controller."""

from functools import partial

import pytest

from tests.karpenter.scene import (
    APP,
    app,
    claims,
    classes,
    hosts,
    leftovers,
    node_pools,
    on_karpenter,
    serve_on_karpenter,
)
from tests.support.kills import assert_whole, kill_at
from tests.support.rig import budget, deployment, lost_pods, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


def test_a_group_moves_to_karpenter_takes_edits_moves_back_and_leaves_nothing(rig):
    serve(rig, ["eks"])
    rig.apply("eks", budget(6))
    group = dict(app(rig))

    with rig.watching(["eks"]) as fewest:
        on_karpenter(rig)
        rig.up()
        first = rig.pools("eks")["app"]
        assert first.mode == "karpenter" and hosts(rig) == set(first.nodes) and len(first.nodes) == 2

        app(rig)["labels"] = APP["labels"] | {"team": "shop"}
        rig.up()
        second = rig.pools("eks")["app"]
        assert second.name != first.name and hosts(rig) == set(second.nodes)
        assert list(node_pools(rig)) == [second.name] and len(claims(rig)) == 2

        app(rig).update(size="r6i.large", rollout={"canaryNodes": 1})
        rig.cloud.add_fault("pods-crash", resource="r6i.large")
        assert "moved back" in rig.up(expect=1).words
        assert hosts(rig) <= set(second.nodes)
        rig.cloud.clear_faults()

        rig.clusters["eks"]["pools"]["app"] = group
        rig.up()
    assert fewest == {"eks": 6} and lost_pods(rig.journal()) == [] and rig.marked_nodes("eks") == []
    rig.assert_matches_config()
    assert leftovers(rig) == []
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


def kill_in_the_drain(rig):
    """While pods have been set aside, and their new ones do not turn ready."""
    before = hosts(rig)
    rig.cloud.add_fault("pods-never-ready", resource="m6i.xlarge")
    process = rig.start("up", "--yes", "--skip-preview")
    pods = partial(rig.get, "eks", "/api/v1/namespaces/default/pods")
    eventually(lambda: {pod["spec"].get("nodeName") for pod in pods()} - before - {None})
    rig.kill(process)
    rig.cloud.clear_faults()
    return []


@pytest.mark.exhaustive
@pytest.mark.parametrize("stage", ["create", "drain", "delete"])
@pytest.mark.parametrize("then", ["resume", "revert"])
def test_a_killed_edit_is_resumed_or_reverted(rig, stage, then):
    serve_on_karpenter(rig)
    before = dict(app(rig))
    app(rig)["size"] = "m6i.xlarge"
    journal = kill_in_the_drain(rig) if stage == "drain" else kill_at(rig, stage)
    if then == "revert":
        rig.clusters["eks"]["pools"]["app"] = before
    rig.nodepools("recover")
    rig.nodepools("up")
    assert_whole(rig, journal)
    (node_pool,) = node_pools(rig).values()
    assert node_pool["spec"]["limits"]["nodes"] == "6" and len(classes(rig)) == 1
    assert "nodepools/handover" not in node_pool["metadata"]["annotations"]
    assert rig.nodepools("plan", "--format", "json").actions() == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize("revision", ["2", ""], ids=["resume", "revert"])
def test_a_plain_up_mends_a_killed_one_and_the_command_can_follow(rig, revision):
    serve_on_karpenter(rig)
    app(rig)["revision"] = "2"
    journal = kill_at(rig, "create")
    rig.pulumi("cancel", "--yes")
    app(rig)["revision"] = revision
    rig.up()
    assert_whole(rig, journal)
    assert rig.nodepools("plan", "--format", "json").actions() == {}


@pytest.mark.exhaustive
def test_a_canary_that_failed_passes_once_karpenter_has_taken_its_empty_nodes_away(rig):
    serve_on_karpenter(rig, karpenter={"consolidateAfterMinutes": 0, "budgets": [{"nodes": "100%"}]})
    app(rig).update(size="r6i.large", rollout={"canaryNodes": 1})
    rig.cloud.add_fault("pods-crash", resource="r6i.large")
    rig.up(expect=1)
    eventually(lambda: len(claims(rig)) == 2)
    rig.cloud.clear_faults()
    rig.up()
    assert_whole(rig)


@pytest.mark.exhaustive
def test_with_no_machine_to_be_had_nothing_is_drained_and_a_smaller_size_will_do(rig):
    serve_on_karpenter(rig)
    before = hosts(rig)
    app(rig)["size"] = "r6i.large"
    rig.clusters["eks"]["drain"]["timeoutMinutes"] = 0.2
    rig.cloud.set_limit("r6i.large", 0)
    said = rig.up(expect=1).words
    assert "only 0 of the 2 new nodes" in said and "had no r6i.large" in said
    assert hosts(rig) == before and rig.marked_nodes("eks") == []

    app(rig)["size"] = ["r6i.large", "c6i.large"]
    rig.clusters["eks"]["drain"]["timeoutMinutes"] = 3
    rig.up()
    sizes = {claim["metadata"]["labels"]["node.kubernetes.io/instance-type"] for claim in claims(rig)}
    assert sizes == {"c6i.large"} and len(rig.ready("eks")) == 6 and lost_pods(rig.journal()) == []


@pytest.mark.exhaustive
def test_a_lower_max_drains_and_nodes_replace_claims_first(rig):
    serve_on_karpenter(rig)
    first = min(hosts(rig))
    rig.nodepools("nodes", "replace", first, "--yes")
    assert first not in hosts(rig) and len(claims(rig)) == 2
    assert rig.nodepools("plan", "--format", "json").actions() == {}

    app(rig)["autoscale"] = {"min": 0, "max": 1}
    assert "default/web" in rig.nodepools("plan", expect=1).text
    rig.apply("eks", deployment())
    eventually(lambda: len(rig.get("eks", "/api/v1/namespaces/default/pods")) == len(rig.ready("eks")) == 6)
    rig.up()
    assert len(rig.pools("eks")["app"].nodes) == 1
    assert_whole(rig)


@pytest.mark.exhaustive
def test_an_upgrade_replaces_the_pool_after_the_control_plane(rig):
    serve_on_karpenter(rig)
    rig.clusters["eks"]["version"] = "1.35"
    assert rig.nodepools("plan", "--format", "json").actions() == {"eks/system": "roll", "eks/app": "replace"}
    rig.nodepools("up")
    versions = {node["status"]["nodeInfo"]["kubeletVersion"][:5] for node in rig.get("eks", "/api/v1/nodes")}
    assert versions == {"v1.35"}
    assert_whole(rig)


@pytest.mark.exhaustive
def test_the_system_pool_is_replaced_and_shrunk_under_the_controller(rig):
    serve_on_karpenter(rig)
    system = rig.clusters["eks"]["pools"]["system"]
    system.update(revision="2", taints=["CriticalAddonsOnly=only:NoSchedule"])
    rig.up()
    system["count"], app(rig)["revision"] = 1, "2"
    assert "one after the other" in rig.up(expect=1).words
    del app(rig)["revision"]
    rig.up()
    assert_whole(rig)
    rig.kubectl("eks", "delete", "pdb", "web")
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


@pytest.mark.exhaustive
def test_consolidation_moves_no_pod_ahead_of_the_canary(rig):
    hasty = {
        "consolidation": "whenUnderutilized",
        "consolidateAfterMinutes": 0,
        "budgets": [{"nodes": "100%"}],
    }
    serve_on_karpenter(rig, karpenter=hasty)
    before = hosts(rig)
    app(rig).update(size="r6i.large", rollout={"canaryNodes": 1})
    rig.clusters["eks"]["drain"]["timeoutMinutes"] = 1  # Karpenter takes under half of that to begin.
    rig.cloud.add_fault("pods-crash", resource="r6i.large")
    rig.cloud.set_limit("r6i.large", 1)
    with rig.watching(["eks"]) as fewest:
        assert "only 1 of the 2 new nodes" in rig.up(expect=1).words
    assert fewest == {"eks": 6} and hosts(rig) == before
