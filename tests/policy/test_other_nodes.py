"""The policies on clusters whose plain pods run on Karpenter's nodes, be it the team's own or ours."""

import json
import shutil
from pathlib import Path

import pulumi
import pytest

from nodepools.spec import stackfile
from tests.policy.harness import Resource, broken, component, judge, judge_stack
from tests.support.mocks import run_program
from tests.support.stacks import cluster, stack_text

PACK = Path(__file__).parents[2] / "policies"
PROD = json.loads((PACK / "prod.json").read_text())
CLOSED = "aws.endpoint.public: false"
GPU = "app.size: g5.xlarge, app.taints: ['nvidia.com/gpu:NoSchedule']"
OUTSIDE = "aws.access.roles: [{arn: 'arn:aws:iam::111122223333:role/a', type: linuxNodes}]"
KARPENTER = "app.provisioner: karpenter, app.autoscale: {min: 0, max: 20}"
ON_AKS = f"{KARPENTER}, app.size: ['Standard_D*s_v5'], sys.zones: [1, 2], azure.privateCluster: true"


def on_eks(sizes, more=""):
    return component("c", cluster("aws", f"{CLOSED}, {KARPENTER}, app.size: {sizes}, {more}"))


def test_a_karpenter_pool_passes_in_production():
    assert judge(on_eks(["m7i.*"], "app.spot: true"), config=PROD) == []
    assert judge(component("c", cluster("azure", ON_AKS)), config=PROD) == []


def test_a_pattern_is_judged_by_the_sizes_that_it_matches():
    allowed = {"allowed-sizes": {"sizes": ["m6i.large", "m6i.xlarge", "m6i.2xlarge"]}}
    assert judge(on_eks(["m6i.[2]xlarge", "m6i.l*"]), config=allowed) == []
    (found,) = judge(on_eks(["m6i.*"]), config=allowed)
    assert found.policy == "allowed-sizes" and "narrow the patterns in `size`" in found.message
    assert broken(on_eks(["g5.*"])) == ["gpu-pool-taint"]


def test_a_karpenter_pools_limit_counts_for_the_ceiling():
    assert broken(on_eks(["m7i.*"]), config={"node-ceiling": {"maxNodes": 23}}) == []
    assert broken(on_eks(["m7i.*"]), config={"node-ceiling": {"maxNodes": 22}}) == ["node-ceiling"]


def test_a_fix_names_no_setting_that_a_karpenter_pool_lacks():
    config = {"encrypted-disks": {"azureHostEncryption": True, "exemptions": [{"resource": "c/sys"}]}}
    (found,) = judge(component("c", cluster("azure", ON_AKS)), config=config)
    assert "remove `provisioner: karpenter`" in found.message


@pytest.mark.parametrize(("taints", "faults"), [([], 0), ([{"key": "a", "effect": "NoSchedule"}], 1)])
def test_another_programs_node_pool_is_room_for_pods(taints, faults):
    spec = {"template": {"spec": {"taints": taints}}}
    pool = Resource("kubernetes:karpenter.sh/v1:NodePool", "default", {"spec": spec})
    assert len(judge_stack(Resource("aws:eks/cluster:Cluster", "shop", {"name": "shop"}), pool)) == faults


def test_tainted_pools_pass_in_production_beside_nodes_from_elsewhere():
    assert broken(component("c", cluster("aws", f"{CLOSED}, {GPU}")), config=PROD) == ["untainted-pool"]
    assert broken(component("c", cluster("aws", f"{CLOSED}, {GPU}, {OUTSIDE}")), config=PROD) == []


@pytest.mark.parametrize(
    ("entry", "warnings"),
    [
        ("advisory", 1),
        ("disabled", 0),
        ({"exemptions": [{"resource": "c", "reason": "Every pod tolerates a taint"}]}, 0),
        ({"exemptions": [{"resource": "another", "reason": "Every pod tolerates a taint"}]}, 1),
    ],
)
def test_the_policy_file_lifts_the_warning_of_taints(tmp_path, monkeypatch, entry, warnings):
    clusters, said = {"c": cluster("digitalocean", "app.taints: ['a:NoSchedule']")}, []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pulumi.log, "warn", lambda text, *_, **__: said.append(text))
    Path("Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    Path("Pulumi.dev.yaml").write_text(stack_text(clusters))
    shutil.copytree(PACK, "policies", ignore=shutil.ignore_patterns("nodepools_policy"))
    Path("policies/dev.json").write_text(json.dumps({"untainted-pool": entry}))
    assert [found.code for found in stackfile.load("Pulumi.dev.yaml").findings] == ["all-tainted"] * warnings
    run_program(clusters)
    assert sum("taint" in text for text in said) == warnings
