"""The production settings of AKS and DOKS through the engine: deployed, patched, edited by hand, undone."""

import copy
from contextlib import ExitStack

import pytest

from tests.support.clouds_client import Provider
from tests.support.mocks import ROOT, clusters_of
from tests.support.rig import cluster

pytestmark = pytest.mark.engine
EXAMPLE = ROOT / "examples" / "aks-production.yaml"


def live(rig, type_):
    return [record.state for record in rig.cloud.resources(type_)]


def plan(rig, *flags):
    found = rig.nodepools("plan", "--format", "json", *flags).stack
    return found["changes"], found["drift"]


def by_hand(rig, stack, type_):
    record = rig.cloud.resources(type_.rpartition(":")[2])[0]
    provider = Provider(rig.sandbox, stack, "azure-native", {"subscriptionId": record.id.split("/")[2]})
    resource = provider.adopt(type_, record.id)
    resource.inputs = record.inputs
    return resource


def test_the_example_deploys_under_the_prod_policies_and_a_patch_is_no_drift(rig):
    rig.clusters = None
    (rig.folder / "Pulumi.dev.yaml").write_text(EXAMPLE.read_text())
    assert rig.nodepools("up", "--format", "json").stack["violations"] == []
    (made,) = live(rig, "ManagedCluster")
    assert made["id"].split("/")[2] == clusters_of(EXAMPLE)["billing"]["azure"]["subscriptionId"]
    (grant,) = live(rig, "RoleAssignment")
    assert grant["principalId"] == made["identityProfile"]["kubeletidentity"]["objectId"]
    assert len(live(rig, "MaintenanceConfiguration")) == 2

    rig.cloud.publish("patch")
    rig.cloud.take_patch("billing-dev")
    assert plan(rig, "--refresh") == (False, [])


@pytest.mark.exhaustive
def test_hand_edits_are_drift_and_removed_keys_are_undone(rig):
    rig.clusters = clusters_of(EXAMPLE)
    entry = rig.clusters["billing"]
    rig.up()
    assert plan(rig) == (False, [])

    with ExitStack() as stack:
        resource = by_hand(rig, stack, "containerservice:ManagedCluster")
        balancer = {"loadBalancerProfile": {"managedOutboundIPs": {"count": 1}}}
        resource.update(
            agentPoolProfiles=None,
            addonProfiles={"azurepolicy": {"enabled": False}},
            networkProfile=resource.inputs["networkProfile"] | balancer,
        )
        by_hand(rig, stack, "authorization:RoleAssignment").delete()
        by_hand(rig, stack, "containerservice:MaintenanceConfiguration").delete()
    (drift,) = rig.nodepools("drift", "--format", "json", expect=3).stack["drift"]
    assert [text.split()[0] for text in drift["differences"]] == [
        f"azure.{key}" for key in ("outboundIpIds", "maintenance", "registryIds", "azurePolicy")
    ]
    rig.up("--refresh")
    assert plan(rig) == (False, [])

    rig.clusters = {"billing": copy.deepcopy(entry)}
    rig.clusters["billing"]["azure"]["networkDataplane"] = "azure"
    assert "would replace the cluster" in rig.pulumi("preview", expect=1).words

    rig.clusters = {"billing": entry}
    del entry["autoscaler"]
    for key in ("outboundIpIds", "registryIds", "logAnalyticsWorkspaceId", "azurePolicy", "maintenance"):
        del entry["azure"][key]
    rig.up()
    (now,) = live(rig, "ManagedCluster")
    assert [name for name, addon in now["addonProfiles"].items() if addon["enabled"]] == [
        "azureKeyvaultSecretsProvider"
    ]
    assert now["networkProfile"]["loadBalancerProfile"] == {"managedOutboundIPs": {"count": 1}}
    assert now["autoScalerProfile"]["expander"] == "random"
    left = {record.type.rpartition(":")[2] for record in rig.cloud.resources()}
    assert left == {"ResourceGroup", "ManagedCluster", "AgentPool"}
    assert plan(rig) == (False, [])


@pytest.mark.exhaustive
def test_a_patch_is_never_rolled_back_and_the_next_minor_can_follow(rig):
    rig.clusters = {
        "aks": cluster("aks") | {"azure": {"patchUpgrades": True}},
        "doks": cluster("doks") | {"digitalocean": {"patchUpgrades": True}},
    }
    rig.clusters["doks"]["autoscaler"] = {"expander": "least-waste", "scaleDownUnneededMinutes": 3}

    def versions():
        found = map(rig.cloud.cluster, rig.clusters)
        return {version for each in found for version in (each.version, *(p.version for p in each.pools))}

    rig.up()
    rig.cloud.publish("patch")
    for name in rig.clusters:
        rig.cloud.take_patch(name)
    assert plan(rig) == (False, [])
    rig.journal()
    for flags in ((), ("--refresh",)):
        for entry in rig.clusters.values():
            entry["tags"] = {"edit": str(len(flags))}
        rig.up(*flags)
        assert versions() == {"1.34.5", "1.34.2-do.0"}
    assert [entry for entry in rig.journal() if entry.operation == "roll"] == []

    for entry in rig.clusters.values():
        entry["version"] = "1.35"
    assert "run `up` once more" in rig.up().words
    assert versions() == {"1.35.5", "1.35.2-do.0"}
    assert plan(rig) == (True, [])
    rig.up()
    assert live(rig, "ManagedCluster")[0]["autoUpgradeProfile"]["upgradeChannel"] == "patch"


@pytest.mark.exhaustive
def test_a_patched_cluster_stays_patched_under_a_full_slug_and_once_patches_are_off(rig):
    rig.clusters = {
        "aks": cluster("aks") | {"azure": {"patchUpgrades": True}},
        "doks": cluster("doks") | {"version": "1.34.1-do.0", "digitalocean": {"patchUpgrades": True}},
    }
    rig.up()
    rig.cloud.publish("patch")
    for name in rig.clusters:
        rig.cloud.take_patch(name)
    assert plan(rig, "--refresh") == (False, [])

    rig.journal()
    del rig.clusters["aks"]["azure"], rig.clusters["doks"]["digitalocean"]
    rig.up()
    assert [entry for entry in rig.journal() if entry.operation == "roll"] == []
    assert [rig.cloud.cluster(name).version for name in rig.clusters] == ["1.34.5", "1.34.2-do.0"]
    assert live(rig, "ManagedCluster")[0]["autoUpgradeProfile"]["upgradeChannel"] == "none"
    assert live(rig, "KubernetesCluster")[0]["autoUpgrade"] is False
    assert plan(rig) == (False, [])


@pytest.mark.exhaustive
def test_a_deployed_cluster_takes_egress_addresses_and_refuses_what_would_replace_it(rig):
    example = clusters_of(EXAMPLE)["billing"]["azure"]
    rig.clusters = {"aks": cluster("aks")}
    entry = rig.clusters["aks"]
    rig.up()
    rig.journal()
    for_life = {key: example[key] for key in ("nodeResourceGroup", "diskEncryptionSetId")}
    for edit in (for_life, {"networkPolicy": "calico", "outboundType": "managedNatGateway"}):
        entry["azure"] = edit
        for _ in range(2):  # A refused run must not record the edit as deployed.
            assert rig.up(expect=1).words.count("would replace the cluster") >= len(edit)
    assert rig.journal() == []

    entry["azure"] = {"outboundIpIds": example["outboundIpIds"]}
    rig.up()
    assert [each.operation for each in rig.journal()] == ["update"]
    balancer = live(rig, "ManagedCluster")[0]["networkProfile"]["loadBalancerProfile"]
    assert balancer == {"outboundIPs": {"publicIPs": [{"id": example["outboundIpIds"][0]}]}}
    assert plan(rig, "--refresh") == (False, [])


@pytest.mark.exhaustive
def test_a_deployed_cluster_may_name_its_own_subscription_and_no_other(rig):
    rig.clusters = {"aks": cluster("aks")}
    entry = rig.clusters["aks"]
    rig.up()
    rig.up()  # The second run takes the bootstrap pool out of the cluster's inputs.
    own = live(rig, "ManagedCluster")[0]["id"].split("/")[2]
    rig.journal()
    entry["azure"] = {"subscriptionId": clusters_of(EXAMPLE)["billing"]["azure"]["subscriptionId"]}
    assert "a cluster cannot move" in rig.up(expect=1).words
    entry["azure"] = {"subscriptionId": own}
    rig.up()
    assert rig.journal() == []
    assert plan(rig) == (False, [])


def test_ranges_and_os_upgrades_go_back(rig):
    def azure():
        (now,) = live(rig, "ManagedCluster")
        ranges = now["apiServerAccessProfile"].get("authorizedIPRanges")
        return ranges or [], now["autoUpgradeProfile"]["nodeOSUpgradeChannel"]

    def set_ranges(*ranges):
        with ExitStack() as stack:
            by_hand(rig, stack, "containerservice:ManagedCluster").update(
                agentPoolProfiles=None, apiServerAccessProfile={"authorizedIPRanges": list(ranges)}
            )

    office = "203.0.113.0/24"
    rig.clusters = {"aks": cluster("aks") | {"azure": {"authorizedIpRanges": [office]}}}
    rig.clusters["aks"]["azure"]["nodeOsUpgrades"] = "none"
    rig.up()
    set_ranges()
    assert f"azure.authorizedIpRanges is [], not [{office}]" in rig.nodepools("drift", expect=3).out
    rig.up("--refresh")
    assert azure() == ([office], "None")

    del rig.clusters["aks"]["azure"]
    assert "by hand" not in rig.up().words
    assert azure() == ([], "NodeImage")
    assert plan(rig) == (False, [])
    set_ranges(office)
    assert f"azure.authorizedIpRanges is [{office}], not []" in rig.up("--refresh").words
    assert azure() == ([], "NodeImage")


@pytest.mark.exhaustive
def test_a_channel_that_only_a_failed_run_set_goes_back_to_its_default(rig):
    def channel():
        (now,) = live(rig, "ManagedCluster")
        return now["autoUpgradeProfile"]["nodeOSUpgradeChannel"]

    rig.clusters = {"aks": cluster("aks") | {"azure": {"nodeOsUpgrades": "none"}}}
    rig.cloud.add_fault("quota", resource="system", times=None)
    assert "quota" in rig.up(expect=1).words.lower()
    assert channel() == "None"
    rig.cloud.clear_faults()
    del rig.clusters["aks"]["azure"]
    rig.up()
    assert channel() == "NodeImage"
