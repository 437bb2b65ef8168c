"""Karpenter's real controller in the sandbox's clusters."""

import json
import subprocess
import sys

import psutil
import pytest

from nodepools_sandbox import Sandbox
from nodepools_sandbox.karpenter.resources import CLAIMS, POOLS
from tests.sandbox import on_aws, on_azure
from tests.support.clouds_client import CATALOG, refused
from tests.support.karpenter import AKS_CLASS, EC2_CLASS, NODE_POOL, SIZE, ZONE, Karpenter, among
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.exhaustive]

ASSUME = json.dumps({"Statement": [{"Principal": {"Service": "ec2.amazonaws.com"}}]})
CLASS = {
    "amiFamily": "AL2023",
    "amiSelectorTerms": [{"id": "ami-0123456789abcdef0"}],
    "subnetSelectorTerms": [{"id": id_} for id_ in on_aws.SUBNETS],
    "securityGroupSelectorTerms": [{"id": "sg-0123"}],
    "instanceProfile": "nodes",
}
READY = {"waitFor": "condition=Ready"}


@pytest.fixture
def bare(box, eks):
    """A cluster with two nodes for the controller, and the CRDs."""
    eks.group(nodeGroupName="system", scalingConfig=on_aws.scaling(2, 2, 2))
    karpenter = Karpenter(box, "eks")
    karpenter.crds = karpenter.release("karpenter-crd")
    return karpenter


@pytest.fixture
def karpenter(bare):
    bare.chart = bare.controller()
    return bare


def controllers(box):
    """The live processes of this sandbox's controllers."""
    every = psutil.process_iter(["name", "environ"])
    ours = (each for each in every if each.info["name"] == "karpenter")
    return [each for each in ours if str(box.root) in (each.info["environ"] or {}).get("KUBECONFIG", "")]


def test_a_pending_pod_gets_a_node_that_goes_with_its_pool(box, karpenter):
    disk = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}
    spec = CLASS | {"kubelet": {"maxPods": 17}, "blockDeviceMappings": [disk]}
    node_class = karpenter.apply(EC2_CLASS, "app", spec, **READY)
    pool = karpenter.pool("app", node_class, "m6i.xlarge", "m6i.large")
    pod = karpenter.pod("web", {"karpenter.k8s.aws/instance-family": "m6i"})
    eventually(lambda: karpenter.has(pod, "Ready"))

    (claim,) = karpenter.api.items(CLAIMS)
    eventually(lambda: karpenter.has(f"{CLAIMS}/{claim['metadata']['name']}", "Initialized"))
    node = karpenter.api.get(f"/api/v1/nodes/{claim['status']['nodeName']}")
    assert claim["spec"]["nodeClassRef"]["kind"] == "EC2NodeClass"
    assert node["metadata"]["labels"][SIZE] == "m6i.large" and not node["spec"].get("taints")
    assert node["status"]["allocatable"] == claim["status"]["allocatable"]
    assert (
        node["status"]["capacity"] | {"pods": "17", "ephemeral-storage": "102324Mi"}
        == node["status"]["capacity"]
    )
    assert node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.0"
    listed = karpenter.listed("app")
    assert (listed.mode, listed.max, listed.nodes) == ("karpenter", 3, [node["metadata"]["name"]])
    (process,) = controllers(box)
    assert {each.status for each in process.net_connections()} == {psutil.CONN_ESTABLISHED}

    tolerant = karpenter.pod(
        "stays",
        {"pool": "app"},
        tolerations=[{"operator": "Exists"}],
        containers=[{"name": "a", "image": "a"}],
    )
    eventually(lambda: karpenter.has(tolerant, "Ready"))
    pool.delete()
    assert karpenter.api.items(CLAIMS) == [] == box.cloud.resources("Instance")
    assert [entry.detail for entry in box.cloud.journal() if entry.operation == "delete-node"] == [
        {"pool": "app", "pods": ["default/stays"]}
    ]
    assert all(
        each["spec"].get("nodeName") not in listed.nodes for each in karpenter.api.items("/api/v1/pods")
    )
    for resource in (node_class, karpenter.chart, karpenter.crds):
        resource.delete()
    assert [each.name for each in box.cloud.cluster("eks").pools] == ["system"]
    eventually(lambda: not controllers(box))
    with refused("no matches for kind"):
        karpenter.apply(EC2_CLASS, "app", CLASS)


def test_the_real_definitions_refuse_and_edits_by_hand_last(karpenter):
    for wrong, reason in (
        ({"role": "also"}, "exactly one of"),
        ({"tags": {"karpenter.sh/nodepool": "a"}}, "restricted tag"),
        ({"amiFamilies": "AL2023"}, "not declared in schema"),
    ):
        with refused(reason):
            karpenter.apply(EC2_CLASS, "app", CLASS | wrong)
    gone = CLASS | {"subnetSelectorTerms": [{"tags": {"of": "nothing"}}]}
    with refused("timed out waiting for the condition Ready: SubnetsReady=False"):
        karpenter.apply(EC2_CLASS, "lost", gone, timeoutSeconds="8", **READY)

    pool = karpenter.pool("app", karpenter.apply(EC2_CLASS, "app", CLASS), "m6i.large")
    wanted = pool.inputs
    assert pool.refresh().inputs == wanted
    with refused("already exists"):
        karpenter.apply(NODE_POOL, "app", wanted["spec"])
    karpenter.api.patch(f"{POOLS}/app", {"spec": {"limits": {"nodes": "0"}}})
    karpenter.provider.create("core/v1:Namespace", apiVersion="v1", kind="Namespace", metadata={"name": "a"})
    assert karpenter.api.get(f"{POOLS}/app")["spec"]["limits"] == {"nodes": "0"}
    assert pool.refresh().plan(**wanted) == "update"
    pool.update(ignore=["spec.limits"], spec=wanted["spec"] | {"weight": 5})
    assert (pool["spec"]["limits"], pool["spec"]["weight"]) == ({"nodes": "0"}, 5)
    pool.update(**wanted)
    assert karpenter.provider.adopt(NODE_POOL, "app").inputs["spec"]["limits"] == {"nodes": "3"}


def test_faults_and_access_entries_decide_what_a_claim_comes_to(box, eks, karpenter):
    role = eks.provider.create("iam/role:Role", name="nodes", assumeRolePolicy=ASSUME)
    eks.provider.create("iam/instanceProfile:InstanceProfile", name="nodes", role="nodes")
    node_class = karpenter.apply(EC2_CLASS, "app", CLASS)
    box.cloud.add_fault("nodes-never-join", resource="late")
    box.cloud.add_fault("pods-crash", resource="app")
    box.cloud.set_limit("m6i.large", 0)
    for name in ("app", "late"):
        karpenter.pool(name, node_class, "m6i.large", "m6i.xlarge")
    app, late = karpenter.claim("app", among(ZONE, "us-west-2c")), karpenter.claim("late")
    eventually(lambda: karpenter.has(app, "Launched") and karpenter.has(late, "Launched"))
    assert len(box.cloud.nodes("eks")) == 2

    entry = {"clusterName": "eks", "principalArn": role["arn"], "type": "EC2_LINUX"}
    eks.provider.create("eks/accessEntry:AccessEntry", **entry)
    eventually(lambda: karpenter.has(app, "Initialized"))
    (node,) = box.cloud.nodes("eks")[2:]
    assert (node.labels[SIZE], node.labels[ZONE]) == ("m6i.xlarge", "us-west-2c")
    pod = karpenter.pod("web", {"pool": "app"})
    eventually(lambda: "CrashLoopBackOff" in json.dumps(karpenter.api.get(pod)["status"]))

    box.cloud.clear_faults()
    eventually(lambda: karpenter.has(pod, "Ready") and karpenter.has(late, "Initialized"))
    box.cloud.add_fault("quota", resource="app")
    karpenter.claim("app")
    eventually(lambda: len(karpenter.api.items(CLAIMS)) == 2)
    assert karpenter.listed("app").count == 1


def test_a_chart_whose_pods_fit_nowhere_fails(bare):
    with refused("valid settings.clusterName"):
        bare.release("karpenter")
    with refused("timed out waiting for the controller's pods.*Insufficient cpu"):
        bare.controller(controller={"resources": {"requests": {"cpu": "64"}}})
    assert controllers(bare.box) == []
    budget = bare.api.get("/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/karpenter")
    assert budget["spec"]["maxUnavailable"] == 1


def test_machines_outlive_their_controller_and_hold_their_subnet(box, eks, karpenter):
    vpc = eks.provider.create("ec2/vpc:Vpc", cidrBlock="10.0.0.0/16")
    subnet = eks.provider.create("ec2/subnet:Subnet", vpcId=vpc.id, cidrBlock="10.0.0.0/24")
    node_class = karpenter.apply(EC2_CLASS, "app", CLASS | {"subnetSelectorTerms": [{"id": subnet.id}]})
    pool = karpenter.pool("app", node_class, "m6i.large")
    claim = karpenter.claim("app")
    eventually(lambda: karpenter.has(claim, "Initialized"))
    karpenter.chart.delete()
    eventually(lambda: not controllers(box))
    impatient = {"metadata": {"annotations": {"pulumi.com/timeoutSeconds": "8"}}}
    karpenter.api.patch(f"{POOLS}/app", impatient)
    with refused("timed out waiting for the deletion"):
        pool.delete()
    assert (karpenter.listed("app").status, karpenter.listed("app").count) == ("deleting", 1)

    box.cloud.delete_pool("eks", "system")
    eks.cluster.delete()
    (instance,) = box.cloud.resources("Instance")
    with refused(f"DependencyViolation.*{instance.id}"):
        subnet.delete()


OTHER_COMMAND = """
import sys
from pathlib import Path
from nodepools_sandbox import Sandbox
with Sandbox(Path(sys.argv[1]), Path(sys.argv[2])) as box:
    box.cloud._world.kube.api(box.cloud.cluster("aks").uid)
    sys.stdin.read()
"""


def auto_provisioned(box):
    provider = box.provider("azure-native")
    inputs = on_azure.PLACE | on_azure.SETTINGS | {"agentPoolProfiles": [on_azure.DEFAULT]}
    profile = {"mode": "Auto", "defaultNodePools": "None"}
    return provider.create(on_azure.CLUSTER, **inputs, nodeProvisioningProfile=profile)


def test_one_controller_runs_whichever_commands_come_and_go(box):
    auto_provisioned(box)
    uid = box.cloud.cluster("aks").uid
    command = [sys.executable, "-c", OTHER_COMMAND, box.root, CATALOG]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as other, Sandbox(box.root, CATALOG) as ours:
        eventually(lambda: controllers(box))
        (first,) = controllers(box)
        ours.cloud._world.kube.api(uid)
        assert first.ppid() == other.pid
        (keeper,) = (each for each in psutil.Process(other.pid).children() if each != first)
        other.kill()
        eventually(lambda: controllers(box) not in ([], [first]))
        (second,) = controllers(box)
        keeper.terminate()
        eventually(lambda: controllers(box) not in ([], [second]))
        assert len(controllers(box)) == 1
    assert controllers(box) == []


def test_aks_runs_the_controller_and_takes_its_nodes_with_it(box):
    cluster, off = auto_provisioned(box), {"nodeProvisioningProfile": {"mode": "Manual"}}
    karpenter = Karpenter(box, "aks")
    with refused("less than or equal to 250"):
        karpenter.apply(AKS_CLASS, "gpu", {"maxPods": 251})
    node_class = karpenter.apply(AKS_CLASS, "gpu", {"imageFamily": "AzureLinux"}, **READY)
    taint = {"key": "gpu", "effect": "NoSchedule"}
    karpenter.pool("gpu", node_class, "Standard_NC4as_T4_v3", taints=[taint])
    with refused("limits.cpu of the NodePool gpu"):
        cluster.update(**off)
    pod = karpenter.pod(
        "train", {"pool": "gpu", ZONE: "westeurope-2"}, tolerations=[{"key": "gpu", "operator": "Exists"}]
    )
    eventually(lambda: karpenter.has(pod, "Ready"))

    name = karpenter.api.get(pod)["spec"]["nodeName"]
    node = karpenter.api.get(f"/api/v1/nodes/{name}")
    labels = node["metadata"]["labels"]
    assert name.startswith("aks-gpu-") and node["spec"]["taints"] == [taint] and "agentpool" not in labels
    assert (labels["karpenter.azure.com/sku-family"], labels["kubernetes.azure.com/os-sku"]) == (
        "N",
        "AzureLinux",
    )
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "1"
    with refused("while it has nodes"):
        cluster.update(**off)
    cluster.delete()
    assert box.cloud.resources("Instance") == [] == controllers(box)
