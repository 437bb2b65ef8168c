"""The real scheduler's verdicts. Starting it is the cost, so each cluster is fitted only once."""

import json
import random

import pytest

from nodepools.spec import UserError
from tests.support.manifests import (
    HOST,
    REQUIRED,
    ZONE,
    fit_all,
    on,
    owned_by,
    pod_spec,
    thing,
    tolerate,
    workload,
)

pytestmark = pytest.mark.engine

AKS = """
cloud: azure
region: westeurope
defaults: {size: Standard_D2s_v5, zones: [1, 2]}
pools:
  system: {role: system, size: Standard_B2ms, taints: ["CriticalAddonsOnly=true:NoSchedule"]}
  infra: {size: Standard_B2ms, taints: ["InfraAddonsOnly=true:NoSchedule"], labels: {nodepool: infra}}
  app16: {size: Standard_A2m_v2, autoscale: {min: 2, max: 4}}
  spot: {spot: true, autoscale: {min: 0, max: 1000}}
  gpu: {size: Standard_NC4as_T4_v3, autoscale: {min: 0, max: 1}, taints: ["nvidia.com/gpu:NoSchedule"]}
  packed: {autoscale: {min: 0, max: 4}, taints: ["packed:NoSchedule"]}
  contested: {taints: ["contested:NoSchedule"]}
"""
SPOT = "kubernetes.azure.com/scalesetpriority"


def only(pool):
    return {"nodeSelector": on(pool), "tolerations": tolerate(pool)}


def beside(app, kind="podAffinity", key=HOST):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def volume(name, zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    return [
        thing("PersistentVolumeClaim", name, spec={"volumeName": name}),
        thing("PersistentVolume", name, spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
    ]


@pytest.fixture(scope="module")
def aks(tmp_path_factory):
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}]}
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    port = {"ports": [{"containerPort": 9100, "hostPort": 9100}]}
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    pinned = {
        "nodeAffinity": {
            REQUIRED: {
                "nodeSelectorTerms": [
                    {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
                ]
            }
        }
    }
    live = {"status": {"phase": "Running"}}
    objects = [
        workload("plain", 3, namespace="shop", serviceAccountName="absent"),
        workload("untolerated", nodeSelector={"nodepool": "infra"}),
        workload("tolerated", nodeSelector={"nodepool": "infra"}, tolerations=tolerate("InfraAddonsOnly")),
        workload("three-cpus", requests={"cpu": 3}),
        workload("by-limit", container={"resources": {"limits": {"cpu": 3}}}),
        workload("sidecar", requests={"cpu": 1}, initContainers=[sidecar]),
        workload("misspelt", nodeSelector={"nodepool": "infr"}),
        workload("spot-untolerated", nodeSelector={SPOT: "spot"}),
        workload("spot", 12, requests={"cpu": 1}, nodeSelector={SPOT: "spot"}, tolerations=tolerate(SPOT)),
        workload("gpu", 2, container={"resources": {"limits": {"nvidia.com/gpu": 1}}}),
        workload("agent", kind="DaemonSet", requests={"cpu": "500m"}, container=port, **only("packed")),
        workload("packed", 9, requests={"cpu": "500m"}, **only("packed")),
        workload("same-port", container=port, **only("packed")),
        workload(
            "fat-agent",
            kind="DaemonSet",
            requests={"memory": "10Gi"},
            tolerations=tolerate("InfraAddonsOnly"),
        ),
        workload("windows-agent", kind="DaemonSet", nodeSelector={"kubernetes.io/os": "windows"}),
        workload("a-humble", requests={"cpu": "1500m"}, **only("contested")),
        workload("urgent", requests={"cpu": "1"}, priorityClassName="high", **only("contested")),
        thing("PriorityClass", "high", value=10),
        workload("a-follower", affinity=beside("z-leader")),
        workload("z-leader"),
        workload("lonely", affinity=beside("nobody")),
        workload("one-a-zone", 3, affinity=beside("one-a-zone", "podAntiAffinity", ZONE)),
        workload("db", 3, kind="StatefulSet", outer=claims),
        *volume("data-db-0", "westeurope-2"),
        *volume("data-db-1", "westeurope-3"),
        workload(
            "unknowns",
            priorityClassName="p",
            runtimeClassName="r",
            volumes=[{"persistentVolumeClaim": {"claimName": "c"}}],
        ),
        workload("sandboxed", runtimeClassName="kata"),
        thing(
            "RuntimeClass",
            "kata",
            handler="kata",
            scheduling={"nodeSelector": on("infra"), "tolerations": tolerate("InfraAddonsOnly")},
        ),
        workload("limited", namespace="limited"),
        thing("LimitRange", "defaults", "limited", spec=limits),
        thing("Namespace", "shop", None, {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}),
        workload("asleep", 0, requests={"cpu": 64}),
        workload("pinned", nodeName="n1"),
        thing("Pod", "live", spec=pod_spec(nodeName="n1"), **live),
        thing(
            "Pod",
            "logs-a",
            None,
            owned_by("DaemonSet", "logs"),
            spec=pod_spec(nodeName="n1", affinity=pinned),
            **live,
        ),
    ]
    return fit_all(tmp_path_factory.mktemp("aks"), AKS, objects)


@pytest.mark.parametrize(
    ("name", "pools", "placed"),
    [
        ("plain", ["app16"], 3),
        ("tolerated", ["infra"], 1),
        ("spot", ["spot"], 12),
        ("agent", ["packed"], 4),
        ("windows-agent", [], 0),
        ("urgent", ["contested"], 1),
        ("a-follower", ["app16"], 1),
        ("sandboxed", ["infra"], 1),
        ("asleep", [], 0),
        ("live", ["app16"], 1),
        ("logs", ["app16"], 4),
    ],
)
def test_fits(aks, name, pools, placed):
    result = aks[name]
    assert (result.fits, result.reason, result.pools, result.placed) == (True, None, pools, placed)


@pytest.mark.parametrize(
    ("name", "placed", "cause", "fix"),
    [
        (
            "untolerated",
            0,
            "untolerated taint",
            '{"key": "InfraAddonsOnly", "operator": "Equal", "value": "true", "effect": "NoSchedule"}',
        ),
        (
            "spot-untolerated",
            0,
            "untolerated taint",
            f'to run on spot, add to its tolerations: {{"key": "{SPOT}"',
        ),
        ("three-cpus", 0, "Insufficient cpu", "asks for cpu 3, and a node of app16 has cpu 1.55 for it"),
        ("by-limit", 0, "Insufficient cpu", "asks for cpu 3,"),
        ("limited", 0, "Insufficient cpu", "asks for cpu 3,"),
        ("sidecar", 0, "Insufficient cpu", "asks for cpu 2,"),
        (
            "misspelt",
            0,
            "node affinity/selector",
            "nodepool=infr; give a pool that, or change what it selects (pools have nodepool=infra)",
        ),
        ("gpu", 1, "Insufficient nvidia.com/gpu", "raise autoscale.max of gpu (now 1)"),
        ("packed", 8, "Insufficient cpu", "raise autoscale.max of packed (now 4)"),
        ("same-port", 0, "free ports", "change its hostPort"),
        ("fat-agent", 4, "says: Insufficient memory.", "keep it off infra"),
        ("a-humble", 0, "Insufficient cpu", "raise count of contested (now 1)"),
        ("lonely", 0, "pod affinity", "include the pods that its podAffinity names"),
        ("one-a-zone", 2, "anti-affinity", "add zones"),
        (
            "db",
            2,
            "node affinity",
            f"no pool has {ZONE}=westeurope-3 (it is tied to the volume of data-db-1)",
        ),
        ("pinned", 0, "", "tied to the node n1"),
    ],
)
def test_does_not_fit(aks, name, placed, cause, fix):
    result = aks[name]
    assert (result.fits, result.placed) == (False, placed)
    reason, advice = result.reason.split(" Fix: ")
    assert cause in reason
    assert fix in advice


def test_what_could_not_be_checked_is_said(aks):
    assert (aks["unknowns"].fits, aks["unknowns"].placed) == (False, 1)
    assert [note.split(" is ")[0] for note in aks["unknowns"].notes] == [
        "RuntimeClass r",
        "PriorityClass p",
        "The claim c or its volume",
    ]
    assert "one would not fit" in aks["asleep"].notes[0]
    assert "runs on no node" in aks["windows-agent"].notes[0]
    assert not aks["plain"].notes


EKS = """
cloud: aws
region: us-east-1
aws:
  fargate:
    b-sales: {selectors: [{namespace: "sales-*", labels: {tier: "w?b"}}]}
    a-all: {selectors: [{namespace: sales-eu}]}
defaults: {aws: {selfManaged: true}}
pools:
  worker-group-1: {size: t2.small, count: 2}
  worker-group-2: {size: t2.medium}
  worker-group-3: {size: t2.large, labels: {node_group: worker-group-3}, taints: ["app=worker-3:NoSchedule"]}
  windows: {size: m5.large, os: windows, taints: ["windows:NoSchedule"]}
"""


@pytest.fixture(scope="module")
def eks(tmp_path_factory):
    third = [{"key": "app", "value": "worker-3", "effect": "NoSchedule"}]
    objects = [
        workload("flood", 10**9),
        workload("tolerant", 2, tolerations=third, nodeSelector={"node_group": "worker-group-3"}),
        workload(
            "other-value",
            tolerations=[{**third[0], "value": "worker-2"}],
            nodeSelector={"node_group": "worker-group-3"},
        ),
        workload("web", 50, namespace="sales-us", labels={"tier": "web"}, requests={"cpu": 4}),
        workload("fargate-big", namespace="sales-eu", requests={"cpu": 17}),
        workload(
            "fargate-gpu", namespace="sales-eu", container={"resources": {"limits": {"nvidia.com/gpu": 1}}}
        ),
        workload("fargate-host", namespace="sales-eu", hostNetwork=True),
        workload("fargate-pool", namespace="sales-eu", nodeSelector={"nodepools/pool": "worker-group-1"}),
        workload("fargate-arm", namespace="sales-eu", nodeSelector={"kubernetes.io/arch": "arm64"}),
        workload("fargate-linux", namespace="sales-eu", nodeSelector={"kubernetes.io/os": "linux"}),
        workload("both", namespace="sales-eu", labels={"tier": "web"}),
        workload("unselected", namespace="sales-us", requests={"cpu": 4}),
        workload("agent", kind="DaemonSet", namespace="sales-eu", tolerations=tolerate("windows")),
    ]
    return fit_all(tmp_path_factory.mktemp("eks"), EKS, objects)


def test_only_pods_that_tolerate_its_taint_reach_a_pool(eks):
    assert (eks["tolerant"].fits, eks["tolerant"].pools) == (True, ["worker-group-3"])
    assert (eks["other-value"].fits, eks["other-value"].pools) == (False, [])
    assert eks["flood"].pools == ["worker-group-1", "worker-group-2"]


def test_a_node_holds_as_many_pods_as_its_size_has_addresses(eks):
    daemons, coredns = 3 * len(["agent", "aws-node", "kube-proxy"]), 2
    assert (eks["flood"].placed, eks["flood"].pods) == (11 + 11 + 17 - daemons - coredns, 10**9)
    assert "Too many pods" in eks["flood"].reason


def test_fargate_takes_the_pods_that_it_selects_but_no_daemon_set(eks):
    assert (eks["web"].fits, eks["web"].pools, eks["web"].placed) == (True, ["fargate/b-sales"], 50)
    assert eks["both"].pools == ["fargate/a-all"]
    assert not eks["unselected"].fits
    assert eks["agent"].pools == ["windows", "worker-group-1", "worker-group-2"]


def test_fargate_refuses_what_it_cannot_run(eks):
    causes = {"big": "cpu", "gpu": "nvidia.com/gpu", "host": "hostNetwork", "pool": "pool=", "arm": "arm64"}
    for name, cause in causes.items():
        found = eks[f"fargate-{name}"]
        assert (found.fits, found.placed) == (False, 0) and cause in found.reason
    assert eks["fargate-linux"].fits


def test_a_pod_that_could_land_on_windows_is_warned(eks):
    assert "Windows pool" in eks["agent"].notes[0]


DOKS = """
cloud: digitalocean
region: fra1
defaults: {size: s-4vcpu-8gb}
pools:
  gpu: {size: gpu-h100x1-80gb}
  a: {count: 9, labels: {team: a, rank: 1}, taints: ["x=1:NoSchedule", "y:PreferNoSchedule"]}
  b: {count: 9, labels: {team: b, rank: "5"}, taints: ["x=2:NoExecute"]}
  c: {count: 9, labels: {rank: high}, taints: ["x=1:NoSchedule", "y:NoExecute"]}
"""


def random_rules(dice):
    def requirement():
        operator = dice.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = {"In": ["a", "5"], "NotIn": ["b", "1"], "Gt": ["1"], "Lt": ["5"]}.get(operator)
        return {"key": dice.choice(["team", "rank"]), "operator": operator, "values": values}

    def toleration():
        match = dice.choice([{"operator": "Exists"}, {"value": "1"}, {"value": "2"}, {}])
        return {"key": dice.choice("xxy"), "effect": dice.choice(["", "NoSchedule", "NoExecute"]), **match}

    terms = [
        {"matchExpressions": [requirement() for _ in range(dice.randint(0, 2))]}
        for _ in range(dice.randint(1, 2))
    ]
    return {
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
        "tolerations": [toleration() for _ in range(4)],
    }


@pytest.fixture(scope="module")
def doks(tmp_path_factory):
    dice, gpu = random.Random(1), {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    objects = [
        workload("small", requests={"memory": "1Mi"}),
        workload("large", requests={"memory": "2Gi"}),
        workload("gpu-untolerated", container=gpu),
        workload("gpu", container=gpu, tolerations=tolerate("nvidia.com/gpu")),
        *(workload(f"random-{number}", **random_rules(dice)) for number in range(120)),
    ]
    return fit_all(tmp_path_factory.mktemp("doks"), DOKS, objects)


def test_the_doks_bootstrap_node_takes_small_pods_with_a_warning(doks):
    assert (doks["small"].pools, len(doks["small"].notes)) == (["bootstrap"], 1)
    assert "a node of bootstrap has memory 775Mi" in doks["large"].reason


def test_doks_taints_gpu_nodes_and_adds_no_toleration(doks):
    assert doks["gpu"].pools == ["gpu"]
    assert (
        json.dumps({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"})
        in doks["gpu-untolerated"].reason
    )


def test_allowed_pools_agree_with_the_scheduler(doks):
    results = [result for name, result in doks.items() if name.startswith("random-")]
    assert 30 < sum(result.fits for result in results) < 90
    for result in results:
        assert result.fits == bool(result.allowed_pools), result
        assert set(result.pools) <= set(result.allowed_pools), result


def test_a_pod_that_kubernetes_refuses_is_an_error_at_its_line(tmp_path):
    objects = [thing("Service", "s"), workload("api", requests={"memory": "1 GB"})]
    with pytest.raises(
        UserError, match=r"all.yaml:7: Kubernetes would refuse the pods of Deployment api: quantities"
    ):
        fit_all(tmp_path, DOKS, objects)
