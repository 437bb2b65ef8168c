"""What a run sends to the pools of AKS and DOKS, and which of them it rolls."""

from dataclasses import replace

import pytest

from nodepools.clouds.aks import inputs
from nodepools.clouds.aks.live import live_cluster
from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.settings import pool_settings
from nodepools.discovery.state import State
from nodepools.run.kind import Run
from tests.program.clusters import AKS, DOKS, config


def state(*pools, refreshing=False):
    """Each is a pool as it was deployed, and its provider's outputs."""
    resources = {}
    for pool, outputs in pools:
        name = names.logical(pool.cloud_name, pool.cluster.owner)
        recorded = {
            names.POOL_TYPES[pool.kind]: outputs,
            names.POOL_COMPONENT: {"settings": pool_settings(pool)},
        }
        for type_, values in recorded.items():
            resources[f"urn:pulumi:dev::test::{type_}::{name}"] = {"type": type_, "outputs": values}
    return State(resources, Run(refreshes=refreshing))


def agent_pool(pool):
    return {
        "name": pool.cloud_name,
        "vmSize": pool.sizes[0],
        "count": 2,
        "enableAutoScaling": True,
        "minCount": 1,
        "maxCount": 5,
        "nodeLabels": pool.labels,
        "tags": pool.tags,
        "orchestratorVersion": "1.34",
        "currentOrchestratorVersion": "1.34.2",
        "provisioningState": "Succeeded",
    }


def aks(*profiles, channel="NodeImage"):
    found = {
        "id": "/c",
        "location": "westeurope",
        "kubernetesVersion": "1.34.2",
        "agentPoolProfiles": profiles,
    }
    return live_cluster(found | {"autoUpgradeProfile": {"nodeOSUpgradeChannel": channel}})


DEPLOYED = config(AKS).pools["app"]
AS_MADE = agent_pool(DEPLOYED)
BY_HAND = AS_MADE | {"nodeLabels": DEPLOYED.labels | {"by": "hand"}}


@pytest.mark.parametrize(
    ("edit", "recorded", "refreshing", "sent"),
    [
        ({}, AS_MADE, False, False),
        ({"rollout": {"soakMinutes": 1}}, AS_MADE, False, False),
        ({}, AS_MADE, True, True),
        ({}, BY_HAND, False, True),
        ({"tags": {"a": "b"}}, AS_MADE, False, True),
    ],
)
def test_a_label_set_by_hand_stays_unless_the_pool_is_sent(edit, recorded, refreshing, sent):
    changes = Changes(config(AKS, **edit), state((DEPLOYED, recorded), refreshing=refreshing), aks(BY_HAND))
    assert (changes.pools["app"].is_sent, changes.pools["app"].rolls) == (sent, False)


@pytest.mark.parametrize(
    ("version", "rolls", "sent"),
    [("1.34.2", False, "1.34"), ("1.34.3", True, "1.34.3"), ("1.35", True, "1.35")],
)
def test_only_another_version_rolls_an_aks_pool(version, rolls, sent):
    wanted, recorded = config(AKS | {"version": version}), state((DEPLOYED, AS_MADE))
    change = Changes(wanted, recorded, aks(AS_MADE)).pools["app"]
    assert (change.rolls, inputs.pool_inputs(change)["orchestrator_version"]) == (rolls, sent)
    later_in_the_run = aks(AS_MADE | {"currentOrchestratorVersion": version})
    assert Changes(wanted, recorded, later_in_the_run).pools["app"].rolls == rolls


def test_an_upgrade_that_failed_rolls_again():
    failed = AS_MADE | {"currentOrchestratorVersion": "1.35.1", "provisioningState": "Failed"}
    assert (
        Changes(config(AKS | {"version": "1.35"}), state((DEPLOYED, failed)), aks(failed)).pools["app"].rolls
    )


@pytest.mark.parametrize(
    ("live", "wanted", "rolls"),
    [
        ("NodeImage", "unmanaged", True),
        ("Unmanaged", "none", True),
        ("Unmanaged", "unmanaged", False),
        ("NodeImage", "securityPatch", False),
    ],
)
def test_some_os_channels_reimage_every_pool(live, wanted, rolls):
    cluster = aks(AS_MADE, AS_MADE | {"name": "other"}, channel=live)
    changes = Changes(
        config(AKS | {"azure": {"nodeOsUpgrades": wanted}}), state((DEPLOYED, AS_MADE)), cluster
    )
    assert (changes.pools["app"].rolls, len(changes.also_rolled)) == (rolls, int(rolls))


def test_a_pool_that_was_emptied_is_no_drift_and_takes_its_size_back():
    successor = config(AKS, revision="2").pools["app"]
    grown = agent_pool(successor) | {"count": 4}
    emptied = AS_MADE | {
        "count": 0,
        "minCount": 0,
        "maxCount": 1,
        "nodeTaints": ["nodepools/closed=true:NoSchedule"],
    }

    def reverted(tags):
        recorded = state((DEPLOYED, AS_MADE), (successor, grown))
        return Changes(config(AKS), recorded, aks(emptied | {"tags": DEPLOYED.tags | tags}, grown)).pools[
            "app"
        ]

    ours, by_hand = reverted({"nodepools-handover": "started"}), reverted({})
    assert (ours.nodes, ours.drift) == (4, [])
    assert (by_hand.nodes, [item.path for item in by_hand.drift]) == (1, ["min", "max"])


@pytest.mark.parametrize(("version", "rolls"), [("1.34", False), ("1.34.2-do.0", True), ("1.35", True)])
def test_a_doks_upgrade_rolls_every_pool_and_sends_none(version, rolls):
    pool = config(DOKS).pools["app"]
    tags = [f"{key}:{tag}" for key, tag in pool.tags.items()]
    outputs = {"name": pool.cloud_name, "autoScale": True, "minNodes": 1, "maxNodes": 5}
    app = LivePool("doks", pool.cloud_name, "1", 2, "running", pool_settings(pool), {})
    bootstrap = replace(app, name="bootstrap")
    live = LiveCluster("id", "fra1", "1.34.1-do.0", {}, {app.name: app, "bootstrap": bootstrap}, {})
    recorded = state((pool, outputs | {"labels": pool.labels, "tags": tags}))
    changes = Changes(config(DOKS | {"version": version}), recorded, live)
    assert (changes.pools["app"].rolls, changes.pools["app"].is_sent) == (rolls, False)
    assert changes.also_rolled == ([bootstrap] if rolls else [])
