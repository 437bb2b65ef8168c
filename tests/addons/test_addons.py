"""The add-ons, as the program sends them, on a real API server and scheduler."""

import json
import subprocess
import sys
import time

import pulumi
import pytest

from nodepools.addons.autoscaler import autoscaler_policy, cluster_autoscaler, image
from nodepools.addons.gpu import gpu_plugin
from nodepools.addons.metrics import metrics_server
from nodepools.spec import Cluster, ClusterSpec
from nodepools_sandbox.control_plane.api import ApiError
from nodepools_sandbox.kube.service import Kubernetes
from nodepools_sandbox.machines import Taint
from tests.support.kube_cloud import Cloud, pool
from tests.support.mocks import run_program

POOLS = {
    "gpu": {"size": "g5.xlarge", "taints": ["nvidia.com/gpu:NoSchedule"]},
    "rocket": {"size": "g5.xlarge", "os": "bottlerocket"},
}


def cluster(*keys):
    entry = {"cloud": "aws", "region": "eu-west-1", "version": "1.35", "addons": {"metricsServer": True}}
    spec = ClusterSpec.model_validate(entry | {"pools": {key: POOLS[key] for key in keys}})
    return Cluster("shop", spec, "nodepools", "dev")


CLUSTER = cluster("gpu", "rocket")


def whole_numbers(value):
    return json.loads(json.dumps(value), parse_float=lambda text: int(float(text)))


@pytest.fixture(scope="module")
def manifests():
    returned = []

    def program():
        opts = pulumi.ResourceOptions()
        returned.extend(metrics_server(CLUSTER, opts))
        returned.extend(gpu_plugin(CLUSTER, opts))
        returned.extend(gpu_plugin(cluster("rocket"), opts))
        returned.extend(cluster_autoscaler(CLUSTER, "1.35", opts))

    sent = run_program({}, program)
    assert len(returned) == len(sent) == len({(each.type, each.name) for each in sent})
    return [whole_numbers(each.inputs) for each in sent]


def apply(api, manifest):
    root = "/api/v1" if manifest["apiVersion"] == "v1" else f"/apis/{manifest['apiVersion']}"
    scope = "/namespaces/kube-system" if "namespace" in manifest["metadata"] else ""
    # Nothing would answer for the APIService, and the sandbox's controllers would wait for it.
    trial = "&dryRun=All" if manifest["kind"] == "APIService" else ""
    api.create(f"{root}{scope}/{manifest['kind'].lower()}s?fieldValidation=Strict{trial}", manifest)


@pytest.mark.engine
def test_a_real_cluster_takes_them_and_runs_each_in_its_place(manifests, tmp_path):
    cloud, ours = Cloud(), "nodepools/pool"
    system = [Taint("CriticalAddonsOnly", "true", "NoSchedule")]
    cloud.nodes = [
        *pool("system", labels={"nodepools/role": "system"}, taints=system),
        *pool("windows", labels={"nodepools/role": "system"}, os="windows"),
        *pool("app", labels={ours: "app"}),
        *pool("rocket", labels={ours: "rocket"}),
        *pool("gpu-new", labels={ours: "gpu"}, taints=[Taint("nvidia.com/gpu", "", "NoSchedule")]),
        *pool("gpu-old", labels={ours: "gpu"}, taints=[Taint("since-removed", "", "NoExecute")]),
    ]
    with Kubernetes(tmp_path, cloud) as kube:
        api = kube.api("one")
        for manifest in manifests:
            apply(api, manifest)
        workload = next(each for each in manifests if each["kind"] == "Deployment")
        with pytest.raises(ApiError, match="unknown field"):
            apply(api, workload | {"spec": workload["spec"] | {"replica": 1}})

        pools = {
            node["metadata"]["name"]: node["metadata"]["labels"]["pool"]
            for node in api.items("/api/v1/nodes")
        }
        deadline, pods = time.monotonic() + 90, []
        while len(pods) < 4 or not all("nodeName" in pod for pod in pods):
            assert time.monotonic() < deadline, pods
            time.sleep(0.1)
            pods = [pod["spec"] for pod in api.items("/api/v1/namespaces/kube-system/pods")]
    assert sorted((pod["containers"][0]["name"], pools[pod["nodeName"]]) for pod in pods) == [
        ("cluster-autoscaler", "system"),
        ("metrics-server", "system"),
        ("nvidia-device-plugin", "gpu-new"),
        ("nvidia-device-plugin", "gpu-old"),
    ]


def test_no_update_waits_for_nodes(manifests):
    assert {each["metadata"]["annotations"]["pulumi.com/skipAwait"] for each in manifests} == {"true"}


def test_the_autoscaler_finds_and_may_resize_the_same_groups(manifests):
    (pod,) = (
        each["spec"]["template"]["spec"]
        for each in manifests
        if (each["kind"], each["metadata"]["name"]) == ("Deployment", "cluster-autoscaler")
    )
    assert pod["serviceAccountName"] == "cluster-autoscaler"
    assert pod["containers"][0]["env"] == [{"name": "AWS_REGION", "value": "eu-west-1"}]
    tag = "k8s.io/cluster-autoscaler/shop-dev"
    assert any(argument.endswith(f"/enabled,{tag}") for argument in pod["containers"][0]["args"])
    statements = json.loads(autoscaler_policy("shop-dev"))["Statement"]
    writes = [each for each in statements if not all(":Describe" in a or ":Get" in a for a in each["Action"])]
    assert [each["Condition"] for each in writes] == [{"Null": {f"aws:ResourceTag/{tag}": "false"}}]


@pytest.mark.parametrize(
    ("version", "minor"), [("1.33", "1.33"), ("1.35.2", "1.35"), ("1.99", "1.36"), ("1.9", "1.29")]
)
def test_the_autoscaler_is_the_release_nearest_the_cluster(version, minor):
    assert f":v{minor}." in image(version)


def test_importing_the_addons_loads_none_of_the_large_submodules():
    modules = "nodepools.addons.autoscaler, nodepools.addons.gpu, nodepools.addons.metrics"
    code = f"import sys, {modules}; print('pulumi_kubernetes.core.v1._inputs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
