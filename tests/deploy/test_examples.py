"""The examples and the project's own stacks deploy, settle and destroy."""

import pytest
import yaml

from tests.support.mocks import EXAMPLES, ROOT, clusters_of

pytestmark = pytest.mark.engine


@pytest.mark.exhaustive
def test_examples(rig):
    rig.clusters = {
        key: entry | {"protect": False} for path in EXAMPLES for key, entry in clusters_of(path).items()
    }
    rig.nodepools("up")
    for key, entry in rig.clusters.items():
        assert rig.pools(f"{key}-dev").keys() - {"bootstrap"} == entry["pools"].keys()

    # The assumed role reaches every resource and look-up, and the kubeconfig.
    calls = [entry for entry in rig.cloud.journal() if entry.region == "us-east-2"]
    assert calls and all(entry.identity.endswith(":role/Deployer") for entry in calls)
    assert "role/Deployer" in rig.nodepools("kubeconfig", "--cluster", "build").out

    # Each kind of group and OS joins, with its labels and taints.
    nodes = {
        node["metadata"]["labels"]["nodepools/pool"]: node for node in rig.get("mixed-dev", "/api/v1/nodes")
    }
    assert nodes.keys() == rig.clusters["mixed"]["pools"].keys() - {"gpu", "spot"}
    assert nodes["own-image"]["metadata"]["labels"]["image"] == "own"
    assert [nodes[key]["spec"]["taints"][0]["key"] for key in ("own-image", "windows")] == ["image", "os"]

    rig.cloud.publish("image")
    settled = rig.nodepools("plan", "--format", "json").stack
    assert (settled["changes"], settled["drift"]) == (False, [])
    app16 = next(pool for entry in settled["clusters"] for pool in entry["pools"] if pool["name"] == "app16")
    assert app16["monthlyUsd"] == {"min": 164.98, "max": 329.96}  # $0.113 an hour in northeurope.

    rig.pulumi("destroy", "--yes", "--skip-preview")
    # The user's own resource group, and the log groups, which outlive their clusters.
    logs = ["/aws/eks/mixed-dev/cluster", "/aws/eks/orders-dev/cluster"]
    assert sorted(left.name for left in rig.cloud.resources()) == [*logs, "lab-rg"]


def test_prod_passes_its_policies_and_is_protected(rig):
    rig.clusters = None
    own_ranges = (ROOT / "Pulumi.prod.yaml").read_text().replace("203.0.113.0/24", "1.2.3.0/24")
    (rig.folder / "Pulumi.prod.yaml").write_text(own_ranges)
    assert rig.nodepools("up", "--stack", "prod", "--format", "json").stack["violations"] == []
    assert len(rig.cloud.clusters()) == 3
    assert "is protected" in rig.nodepools("destroy", "--stack", "prod", expect=1).err


@pytest.mark.exhaustive
def test_the_production_templates_ranges_do_not_stop_a_first_run_and_can_be_corrected(rig):
    templates = ROOT / "automation/nodepools_cli/templates"
    rig.clusters = {}
    for cloud in ("azure", "digitalocean"):
        config = yaml.safe_load((templates / f"{cloud}-production.yaml").read_text())["config"]
        rig.clusters[cloud] = config["nodepools:clusters"]["main"]
    rig.cloud.add_fault("api-unreachable")
    assert "no caller comes from a reserved range" in rig.up().words
    for cloud, entry in rig.clusters.items():
        entry[cloud]["authorizedIpRanges"] = ["1.2.3.0/24"]
    assert "no caller" not in rig.up().words
