"""Karpenter pools on AKS. The engine tests run real Kubernetes and the real controller."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodepools.clouds.aks import refusals, registrations
from nodepools.clouds.aks.definition import CLOUD, SPOT_KEY
from nodepools.clouds.aks.karpenter import node_class, profile
from nodepools.clouds.aks.releases import AksReleases
from nodepools.clouds.aks.rights import Rights
from nodepools.discovery.changes import Changes
from nodepools.discovery.state import State
from nodepools.discovery.work import Work
from nodepools.karpenter import node_pools
from nodepools.scheduling.prediction import predict_node, predict_room
from nodepools.scheduling.resources import MIB
from tests.support.aks import changes, parsed
from tests.support.mocks import AZURE_GROUP, run_program
from tests.support.rig import cluster, deployment, lost_pods, serve
from tests.support.stacks import IDENTITY, SUBNET, brief, findings
from tests.support.stacks import cluster as config
from tests.support.waiting import eventually

KARPENTER = "app.provisioner: karpenter, app.autoscale: {min: 0, max: 6}"
SCALED = "sys.count: null, sys.autoscale: {min: 2, max: 4}"
ON = {"nodeProvisioningProfile": {"mode": "Auto", "defaultNodePools": "None"}}
APP = {"provisioner": "karpenter", "autoscale": {"min": 0, "max": 6}, "labels": {"tier": "app"}}
FEATURE = "AllowClusterAutoscalerAndNAP"
GPU = "app.taints: ['gpu:NoSchedule'], app.size: Standard_"
IMAGE = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Compute/galleries/AKSUbuntu/images/2404gen2"


def app(edit=""):
    return parsed(f"{KARPENTER}, {edit}").pools["app"]


def with_node_pool(edit=KARPENTER, claims=(), status=None):
    """The edit against a live cluster that has the Karpenter pool `app`."""
    pool, live = app(), changes(edit, **ON).live
    made = {"metadata": {"name": pool.cloud_name}, "spec": node_pools.spec(pool)}
    own = node_pools.live_pool(CLOUD.karpenter_kind, made, {"spec": {}, "status": status}, list(claims))
    return Changes(parsed(edit), State({}), replace(live, pools={own.name: own, **live.pools}))


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("", []),
        ("app.size: [Standard_D4s_v5, 'Standard_D?ds_v5'], app.os: azurelinux, app.maxPods: 10", []),
        (f"app.spot: true, app.taints: ['{SPOT_KEY}=spot:NoSchedule']", []),
        ("app.taints: ['a/not-ready:NoSchedule']", []),
        ("app.size: Standard_B1ms", ["unsupported app.size"]),
        ("app.size: 'Standard_E8-?s_v5'", ["unsupported app.size"]),
        ("app.size: Standard_DC4as_v5", ["unsupported app.size"]),
        (f"{GPU}NV12s_v3", []),
        (f"{GPU}NV12s_v3, app.os: azurelinux", ["unsupported app.size"]),
        (f"{GPU}NC6s_v3, app.os: azurelinux", []),
        (f"{GPU}ND96isr_MI300X_v5", ["unsupported app.size"]),
        ("app.os: windows", ["unsupported app.os"]),
        ("new.os: windows, new.size: Standard_D4s_v5", ["unsupported new.os"]),
        ("azure.networkPolicy: calico", ["unsupported azure.networkPolicy"]),
        (SCALED, ["?needs-feature sys.autoscale"]),
        ("app.labels: {agentpool: a}", ["reserved-label app.labels.agentpool"]),
        ("app.azure.diskType: managed", ["unsupported app.azure.diskType"]),
        ("app.azure.kubeletDiskType: os", ["unsupported app.azure.kubeletDiskType"]),
        ("app.azure.publicIp: true", ["unsupported app.azure.publicIp"]),
        ("app.spot: true, app.azure.spotMaxPrice: 0.1", ["unsupported app.azure.spotMaxPrice"]),
        (f"azure.subnetId: {SUBNET}", ["?no-rights azure.identityId", "?no-rights azure.subnetId"]),
        (f"azure.subnetId: {SUBNET}, {IDENTITY}", []),
    ],
)
def test_rules(edit, expected):
    found = findings("azure", f"{KARPENTER}, pools.plain.size: Standard_D4s_v5, {edit}")
    assert sorted(brief(found)) == expected


def test_each_offered_setting_reaches_the_node_class():
    kubelet = "{cpuCfsQuota: false, imageGcLowThreshold: 0, containerLogMaxSizeMb: 20, podMaxPids: 500}"
    own = f"{{fips: true, hostEncryption: true, gpuDriver: false, kubelet: {kubelet}}}"
    pool = app(
        f"app.azure: {own}, azure.subnetId: {SUBNET}, app.os: azurelinux, app.diskGb: 64, app.maxPods: 50, "
        f"{GPU}NC4as_T4_v3"
    )
    assert node_class.spec(pool, None) == {
        "imageFamily": "AzureLinux",
        "osDiskSizeGB": 64,
        "maxPods": 50,
        "vnetSubnetID": SUBNET,
        "fipsMode": "FIPS",
        "security": {"encryptionAtHost": True},
        "gpu": {"mode": "None"},
        "kubelet": {
            "cpuCFSQuota": False,
            "imageGCLowThresholdPercent": 0,
            "containerLogMaxSize": "20Mi",
            "podPidsLimit": 500,
        },
        "tags": pool.tags,
    }


def test_the_default_disk_is_an_agent_pools_and_a_deployed_class_keeps_its_own():
    pool = app("app.size: [Standard_D16s_v5, Standard_D8s_v5]")
    assert node_class.spec(pool, None)["osDiskSizeGB"] == 256
    assert node_class.spec(pool, {"spec": {"osDiskSizeGB": 128.0}})["osDiskSizeGB"] == 128


@pytest.mark.parametrize(
    ("edit", "replaced"),
    [
        ("app.azure.fips: true", True),
        ("app.azure.kubelet.podMaxPids: 500", True),
        ("app.labels: {a: b}", True),
        ("version: '1.99.5'", True),
        ("azure.networkDataplane: cilium", True),
        ("app.tags: {a: b}", False),
        ("app.maxPods: 250", False),
    ],
)
def test_what_would_drift_a_node_is_a_new_generation(edit, replaced):
    assert (app(edit).cloud_name != app().cloud_name) is replaced


def test_a_new_cluster_gets_the_profile_only_with_a_karpenter_pool():
    def sent(edit):
        return {
            item.type.rpartition(":")[2]: item.inputs for item in run_program({"c": config("azure", edit)})
        }

    made = sent(KARPENTER)
    assert made["ManagedCluster"]["nodeProvisioningProfile"] == ON["nodeProvisioningProfile"]
    assert made["NodePool"]["spec"]["template"]["spec"]["nodeClassRef"]["name"] == app().cloud_name
    assert made["AKSNodeClass"]["metadata"]["name"] == app().cloud_name
    assert "nodeProvisioningProfile" not in sent("")["ManagedCluster"]


def test_the_profile_stays_after_the_last_pool_and_keeps_default_node_pools():
    assert (profile.left_as_sent(changes("", **ON)), profile.left_as_sent(changes(""))) == (
        [profile.INPUT],
        [],
    )
    by_hand = changes(KARPENTER, nodeProvisioningProfile={"mode": "Auto", "defaultNodePools": "Auto"})
    assert profile.to_send(by_hand)["default_node_pools"] == "Auto"


@pytest.mark.parametrize(
    ("edit", "old", "live", "at"),
    [
        (KARPENTER, {}, {}, None),
        (KARPENTER, {"enableAutoScaling": True}, {}, "app.provisioner"),
        (f"{KARPENTER}, {SCALED}", {}, {}, "sys.autoscale"),
        ("app.autoscale: {min: 1, max: 3}", None, ON, "app.autoscale"),
        ("app.autoscale: {min: 1, max: 3}", None, {}, None),
        (SCALED, {"enableAutoScaling": True}, ON, None),
    ],
)
@pytest.mark.parametrize("state", ["Registered", "NotRegistered"])
def test_both_autoscalers_need_the_feature(edit, old, live, at, state):
    async def find(token, args, absent):
        assert args["featureName"] == FEATURE
        return {"properties": {"state": state}}

    found = changes(edit, None if old is None else old | {"name": "old"}, **live)
    refused = asyncio.run(registrations.missing(found, SimpleNamespace(find=find), print))
    assert brief(refused) == [f"refused {at}"] * bool(at and state != "Registered")


@pytest.mark.parametrize(
    ("edit", "old", "live", "foreign", "words"),
    [
        (KARPENTER, {"osType": "Windows"}, {}, [], "Windows pool old"),
        (KARPENTER, {}, {"networkProfile": {"networkPolicy": "calico"}}, [], "Calico"),
        (KARPENTER, {}, {}, ["theirs"], "NodePools theirs"),
        ("app.os: windows", {}, ON, [], "--node-provisioning-mode Manual"),
    ],
)
def test_the_live_cluster_can_rule_it_out(edit, old, live, foreign, words):
    (refused,) = profile.refusals(changes(edit, old | {"name": "old"}, **live), foreign)
    assert words in refused.message


def test_a_new_cluster_in_an_own_network_needs_an_own_identity():
    def refused(edit):
        return brief(refusals.against_cloud(Changes(parsed(edit), State({}), None)))

    own = f"{KARPENTER}, azure.subnetId: {SUBNET}"
    assert (len(refused(own)), refused(f"{own}, {IDENTITY}")) == (1, [])


def test_neither_a_node_pool_nor_the_pool_of_its_machines_is_taken_for_an_agent_pool():
    assert "aksmanagedap" not in changes(KARPENTER, {"name": "aksmanagedap"}, **ON).live.pools
    found = with_node_pool()
    assert [*refusals.against_cloud(found), *profile.refusals(found, ["default"])] == []


@pytest.mark.parametrize(("live", "needs_write"), [(ON, False), ({}, True)])
def test_a_karpenter_pool_needs_no_right_in_azure_but_to_turn_it_on(live, needs_write):
    async def get(path, api_version):
        return {"value": [{"actions": ["*/listClusterUserCredential/action"]}]}

    found = changes(KARPENTER, **live)
    found.pools["sys"].is_sent = False
    work = Work(found, {}, replaces_nodes=False, has_bootstrap_pool=False)
    lacking = asyncio.run(Rights(SimpleNamespace(get=get), work, "/c").lacking())
    assert [item.reason.split()[1] for item in lacking] == [
        "Microsoft.ContainerService/managedClusters/write"
    ] * needs_write


def test_each_kind_of_node_lacks_the_labels_of_the_other():
    size = "Standard_D4s_v5"
    ours, agent = (predict_node(pool, size, "1") for pool in (app(), parsed("").pools["app"]))
    assert (ours.labels["karpenter.azure.com/sku-family"], ours.labels[SPOT_KEY]) == ("D", "regular")
    assert agent.possible_labels["karpenter.azure.com/sku-family"] == (None,)
    assert (
        ours.possible_labels["kubernetes.azure.com/agentpool"] == ours.possible_labels["agentpool"] == (None,)
    )
    spot = predict_node(app("app.spot: true"), size, "1")
    assert (spot.labels[SPOT_KEY], spot.taints) == (
        "spot",
        [{"key": SPOT_KEY, "value": "spot", "effect": "NoSchedule"}],
    )


def test_a_node_has_no_more_memory_than_karpenter_expects():
    # 92.5% of 64 GiB, less 5.48 GiB that it reserves and 750 MiB for eviction.
    assert predict_room(app(), "Standard_D16s_v5")["memory"] == 54259 * MIB


@pytest.mark.parametrize(
    ("offered", "reason", "newest", "version"),
    [
        ("202612.09.0", None, "202612.09.0", "1.99"),
        ("202701.02.0", "ImageDrift", "202701.02.0", "1.99"),
        ("202612.09.0", "K8sVersionDrift", "202612.09.0+1.99", ""),
    ],
)
def test_drifted_nodes_are_renewed_by_a_revision(offered, reason, newest, version):
    drift = [{"type": "Drifted", "status": "True", "reason": reason}] if reason else []
    status = {"imageID": f"{IMAGE}/versions/202612.09.0", "conditions": drift}
    images = [{"id": f"{IMAGE}arm64/versions/202702.01.0"}, {"id": f"{IMAGE}/versions/{offered}"}]
    found = with_node_pool(claims=[{"metadata": {"name": "a"}, "status": status}], status={"images": images})
    releases, change = AksReleases(None, found), found.pools["app"]
    assert releases.image(change.live) == "AKSUbuntu-2404gen2-202612.09.0"
    assert releases.pool_version(change.live) == version
    available = asyncio.run(releases.newest_image(change.pool, change.live))
    assert available == f"AKSUbuntu-2404gen2-{newest}"
    update = asyncio.run(releases.image_update(change.pool, change.live, available))
    assert [(edit.path, edit.value) for edit in update.edits] == [(["pools", "app", "revision"], available)]


def hosts(rig):
    return {pod["spec"]["nodeName"] for pod in rig.ready("aks")}


def live_profile(rig):
    (made,) = rig.cloud.resources("ManagedCluster")
    return made.state.get("nodeProvisioningProfile")


def settle(rig):
    """Deploy, and see that a second run has nothing to do."""
    rig.nodepools("up")
    assert rig.nodepools("plan", "--format", "json").stack["changes"] is False


@pytest.mark.engine
@pytest.mark.exhaustive
def test_an_agent_pool_moves_to_karpenter_takes_an_edit_and_moves_back(rig):
    serve(rig, ["aks"])
    pools = rig.clusters["aks"]["pools"]
    agent_pool = pools["app"]
    assert live_profile(rig) is None

    with rig.watching(["aks"]) as fewest:
        pools["app"] = APP
        settle(rig)
        first = rig.pools("aks")["app"]
        assert first.mode == "karpenter" and hosts(rig) <= set(first.nodes)
        assert live_profile(rig) == {"mode": "Auto", "defaultNodePools": "None"}

        pools["app"] = APP | {"labels": {"tier": "app", "team": "shop"}}
        settle(rig)
        second = rig.pools("aks")["app"]
        assert second.name != first.name and hosts(rig) <= set(second.nodes)

        pools["app"] = {"autoscale": {"min": 2, "max": 4}, "labels": {"tier": "app"}}
        assert FEATURE in rig.up(expect=1).words
        pools["app"] = agent_pool | {"size": "Standard_E4s_v5", "rollout": {"canaryNodes": 1}}
        rig.cloud.add_fault("pods-crash", resource="Standard_E4s_v5")
        assert "moved back" in rig.up(expect=1).words
        assert live_profile(rig)["mode"] == "Auto" and hosts(rig) <= set(second.nodes)
        rig.cloud.clear_faults()
        pools["app"] = agent_pool
        settle(rig)
    assert fewest["aks"] >= 5 and lost_pods(rig.journal()) == [] and rig.marked_nodes("aks") == []
    rig.assert_matches_config()
    assert rig.cloud.resources("NodePool") == rig.cloud.resources("Instance") == []

    rig.clusters["aks"]["tags"] = {"team": "shop"}
    rig.up()
    assert live_profile(rig)["mode"] == "Auto"
    rig.nodepools("destroy")
    assert rig.cloud.resources() == []


@pytest.mark.engine
@pytest.mark.exhaustive
def test_a_new_cluster_with_karpenter_is_upgraded_and_destroyed_with_its_nodes(rig):
    own = {"azure": {"fips": True, "kubelet": {"podMaxPids": 500}}, "spot": True, "zones": ["1", "2"]}
    rig.clusters = {"aks": cluster("aks", app=APP | own)}
    settle(rig)
    rig.apply("aks", deployment(tolerations=[{"key": SPOT_KEY, "operator": "Exists"}]))
    eventually(lambda: len(rig.ready("aks")) == 6)
    first = rig.pools("aks")["app"]

    rig.clusters["aks"]["pools"]["app"]["tags"] = {"team": "shop"}
    settle(rig)
    (node_class,) = rig.get("aks", "/apis/karpenter.azure.com/v1beta1/aksnodeclasses")
    assert node_class["spec"]["tags"]["team"] == "shop" and rig.pools("aks")["app"].nodes == first.nodes
    rig.nodepools("drift")
    assert first.name in rig.nodepools("status").out
    (behind,) = rig.nodepools("outdated", "--format", "json", expect=3).stack["clusters"]
    assert {pool["version"] for pool in behind["pools"]} == {behind["version"]} and not behind["unread"]

    rig.clusters["aks"]["version"] = "1.35"
    settle(rig)
    assert rig.pools("aks")["app"].name != first.name and len(rig.ready("aks")) == 6
    versions = {node["status"]["nodeInfo"]["kubeletVersion"][:5] for node in rig.get("aks", "/api/v1/nodes")}
    assert versions == {"v1.35"}
    rig.nodepools("destroy")
    assert rig.cloud.resources() == []


@pytest.mark.engine
@pytest.mark.exhaustive
def test_an_autoscaled_pool_in_an_own_network_moves_once_the_feature_is_there(rig):
    scaled = {"autoscale": {"min": 2, "max": 4}, "labels": {"tier": "app"}, "zones": ["1", "2"]}
    subnet = f"{AZURE_GROUP}/providers/Microsoft.Network/virtualNetworks/v/subnets/s"
    identity = f"{AZURE_GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i"
    own = {"subnetId": subnet, "identityId": identity, "networkDataplane": "cilium"}
    rig.clusters = {"aks": cluster("aks", app=scaled) | {"azure": own}}
    rig.up()
    rig.apply("aks", deployment())
    eventually(lambda: len(rig.ready("aks")) == 6)

    rig.clusters["aks"]["pools"]["app"] = APP
    assert FEATURE in rig.up(expect=1).words and live_profile(rig) is None
    rig.cloud.set_account(FEATURE, on=True)
    rig.up()
    assert hosts(rig) <= set(rig.pools("aks")["app"].nodes)
    assert rig.nodepools("plan", "--refresh", "--format", "json").stack["changes"] is False

    rig.clusters["aks"]["pools"]["app"] = scaled
    rig.up("--refresh")
    assert rig.nodepools("plan", "--refresh", "--format", "json").stack["changes"] is False
    assert live_profile(rig)["mode"] == "Auto" and rig.cloud.resources("NodePool") == []
