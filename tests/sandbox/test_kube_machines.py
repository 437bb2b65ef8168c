"""Nodes carry what their cloud would give them. Expected figures are the clouds' published ones."""

from pathlib import Path

import pytest

from nodepools_sandbox.machines import NodeTemplate, Taint, make_node

CATALOG = Path(__file__).parents[2] / "components/nodepools/spec/data"


def node(cloud, size, serial=0, **settings):
    return make_node(CATALOG, NodeTemplate(cloud, "r1", "app", "id", size.split(), **settings), serial)


@pytest.mark.parametrize(
    ("cloud", "size", "settings", "expected"),
    [
        ("azure", "Standard_D2s_v5", {"max_pods": 30}, {"cpu": "1900m", "memory": "7189Mi", "pods": "30"}),
        ("azure", "standard_d2s_v5", {}, {"memory": "5791Mi", "pods": "250"}),
        ("azure", "Standard_D4s_v5", {"os": "windows"}, {"cpu": "3860m", "memory": "10139Mi"}),
        ("azure", "Standard_D64s_v5", {}, {"cpu": "63260m"}),
        ("azure", "Standard_NC4as_T4_v3", {}, {"nvidia.com/gpu": "1"}),
        ("aws", "m6i.large", {}, {"cpu": "1930m", "memory": "7097Mi", "pods": "29"}),
        ("aws", "m6i.large", {"max_pods": 20}, {"memory": "7097Mi", "pods": "20"}),
        ("aws", "m6i.large", {"os": "windows"}, {"pods": "9"}),
        ("aws", "m6i.large", {"disk_gb": 100}, {"ephemeral-storage": "91067Mi"}),
        ("aws", "m6i.4xlarge", {}, {"cpu": "15890m", "pods": "110"}),
        ("aws", "m6i.4xlarge", {"managed": False}, {"pods": "234"}),
        ("aws", "m6i.8xlarge", {}, {"pods": "234"}),
        ("aws", "g6f.large", {}, {"nvidia.com/gpu": "1"}),
        ("aws", "unlisted.large", {}, {"cpu": "1930m"}),
        ("digitalocean", "s-1vcpu-2gb", {}, {"memory": "1574Mi", "pods": "110"}),
        ("digitalocean", "s-8vcpu-16gb", {}, {"memory": "13862Mi"}),
    ],
)
def test_allocatable(cloud, size, settings, expected):
    allocatable = node(cloud, size, **settings).allocatable
    assert {name: allocatable[name] for name in expected} == expected


def test_only_aks_taints_spot_nodes_and_only_once():
    spot = Taint.parse("kubernetes.azure.com/scalesetpriority=spot:NoSchedule")
    assert node("azure", "Standard_D2s_v5", spot=True).taints == (spot,)
    assert node("azure", "Standard_D2s_v5", spot=True, taints=[spot]).taints == (spot,)
    on_eks = node("aws", "m6i.large", spot=True)
    assert (on_eks.taints, on_eks.labels["eks.amazonaws.com/capacityType"]) == ((), "SPOT")


def test_only_doks_taints_gpu_nodes():
    gpu = node("digitalocean", "gpu-h100x1-80gb")
    assert gpu.taints == (Taint.parse("nvidia.com/gpu:NoSchedule"),)
    assert gpu.labels["doks.digitalocean.com/gpu-model"] == "h100"
    assert node("aws", "g4dn.xlarge").taints == ()


def test_nodes_take_zones_and_sizes_in_turn():
    nodes = [node("aws", "m6i.large m6g.large", serial, zones=["r1a", "r1b"]) for serial in range(3)]
    assert [each.labels["topology.kubernetes.io/zone"] for each in nodes] == ["r1a", "r1b", "r1a"]
    assert [each.labels["kubernetes.io/arch"] for each in nodes] == ["amd64", "arm64", "amd64"]
    assert nodes[1].provider_id == f"aws:///r1b/{nodes[1].instance_id}"
    assert len({each.name for each in nodes}) == 3


@pytest.mark.parametrize(("zones", "label"), [(["2"], "r1-2"), ([], "0")])
def test_aks_zone_label(zones, label):
    assert node("azure", "Standard_D2s_v5", zones=zones).labels["topology.kubernetes.io/zone"] == label


def test_self_managed_nodes_lack_the_eks_labels():
    assert not [key for key in node("aws", "m6i.large", managed=False).labels if key.startswith("eks.")]
