"""AKS through the engine, where it matters what state holds."""

import json
from contextlib import ExitStack

import pytest

from nodepools_sandbox.credentials import PLACEHOLDER
from tests.support.clouds_client import Provider
from tests.support.rig import cluster

pytestmark = pytest.mark.engine
CLUSTER = "containerservice:ManagedCluster"


def pool_dependencies(state):
    """By the start of each pool's name, the pools that it depends on."""
    pools = {item["urn"]: item for item in state if item["type"].endswith(":AgentPool")}
    keys = {urn: item["inputs"]["agentPoolName"][:-4] for urn, item in pools.items()}
    return {keys[urn]: [keys[on] for on in item["dependencies"] if on in keys] for urn, item in pools.items()}


def live(rig, type_, start):
    (record,) = [record for record in rig.cloud.resources(type_) if record.name.startswith(start)]
    return record.state


def test_a_refresh_leaks_no_secret_and_replaces_no_cluster_and_edits_are_ones_that_azure_takes(rig):
    secure = {"secure": "v1:any"}  # The sandbox gives it the value PLACEHOLDER.
    entry = cluster(
        "aks",
        fixed={"count": 2, "labels": {"key": secure}, "tags": {"key": secure}},
        scaled={"autoscale": {"min": 1, "max": 2}},
        parked={"size": "Standard_D4ds_v5", "azure": {"scaleDownMode": "deallocate"}},
    )
    entry["tags"] = {"whole": secure}
    rig.clusters = {"aks": entry}
    rig.up()
    assert live(rig, "AgentPool", "parked")["osDiskType"] == "Managed"

    with ExitStack() as stack:
        by_hand = Provider(rig.sandbox, stack, "azure-native", {}).adopt(CLUSTER, rig.cloud.cluster("aks").id)
        by_hand.update(
            agentPoolProfiles=None,
            networkProfile=by_hand["networkProfile"] | {"networkPolicy": "calico"},
            linuxProfile={"adminUsername": "me", "ssh": {"publicKeys": [{"keyData": "ssh-rsa AAAA"}]}},
        )
    rig.pulumi("refresh", "--yes", "--skip-preview")
    state = rig.state()
    assert PLACEHOLDER not in json.dumps(state)
    assert pool_dependencies(state) == {
        "system": [],
        "fixed": ["system"],
        "parked": ["fixed"],
        "scaled": ["parked"],
    }

    entry["azure"] = {"nodeOsUpgrades": "securityPatch"}
    entry["pools"]["fixed"] |= {"count": None, "autoscale": {"min": 1, "max": 4}}
    entry["pools"]["scaled"]["autoscale"] = {"min": 3, "max": 4}
    entry["pools"]["parked"]["azure"] = {"scaleDownMode": "delete"}
    uid = rig.cloud.cluster("aks").uid
    rig.up()
    assert rig.cloud.cluster("aks").uid == uid
    counts = {key: pool.count for key, pool in rig.pools("aks").items()}
    assert counts == {"system": 2, "fixed": 2, "scaled": 3, "parked": 1}
    assert rig.pools("aks")["fixed"].labels["key"] == PLACEHOLDER
    properties = live(rig, "ManagedCluster", "aks")
    assert properties["autoUpgradeProfile"]["nodeOSUpgradeChannel"] == "SecurityPatch"
    assert properties["networkProfile"]["networkPolicy"] == "calico"

    rig.pulumi("refresh", "--yes", "--skip-preview")
    assert PLACEHOLDER not in json.dumps(rig.state())


@pytest.mark.exhaustive
def test_a_pool_waits_for_the_nearest_earlier_one_that_a_targeted_run_did_not_skip(rig):
    rig.clusters = {"aks": cluster("aks")}
    rig.up()
    rig.clusters = {"aks": cluster("aks", skipped={}, wanted={})}
    rig.up("--target", "**::wanted*", expect=1)  # The run says that it left a pool out.
    assert pool_dependencies(rig.state()) == {"system": [], "wanted": ["system"]}
    rig.up()
    assert pool_dependencies(rig.state()) == {"system": [], "skipped": ["system"], "wanted": ["skipped"]}


@pytest.mark.exhaustive
def test_a_pool_that_deallocates_plans_no_change_with_or_without_a_stored_disk_type(rig):
    def steps():
        plan = rig.nodepools("plan", "--format", "json")
        return plan.actions(), plan.stack["steps"], plan.stack["clusters"][0]["steps"]

    rig.clusters = {"aks": cluster("aks", parked={"azure": {"scaleDownMode": "deallocate"}})}
    rig.up()
    assert steps() == ({}, [], [])
    # Earlier releases sent no disk type.
    exported = json.loads(rig.pulumi("stack", "export").out)
    removed = [item.get("inputs", {}).pop("osDiskType", None) for item in exported["deployment"]["resources"]]
    assert list(filter(None, removed)) == ["Managed"]
    (rig.folder / "earlier.json").write_text(json.dumps(exported))
    rig.pulumi("stack", "import", "--file", str(rig.folder / "earlier.json"))
    assert steps() == ({}, [], [])


@pytest.mark.exhaustive
def test_a_cluster_with_entra_id_is_drained_under_a_managed_identity(rig):
    entry = cluster("aks", app={}) | {"azure": {"entraId": {"azureRbac": True}}}
    rig.clusters = {"aks": entry}
    rig.up()
    entry["pools"]["app"]["revision"] = "2"
    assert "drained" in rig.up().text
    rig.assert_matches_config()
