"""Which sizes can replace which, what live pods become, and the benchmark's exact solver."""

import pytest

from benchmarks import optimum
from nodepools.spec import Cluster, ClusterSpec
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.rightsize.live import RESOURCES, live_workloads
from tests.support.manifests import on, owned_by, pod_spec, thing, workload


def cluster(cloud, **pool):
    region = {"aws": "us-east-1", "azure": "eastus", "digitalocean": "fra1"}[cloud]
    spec = ClusterSpec.model_validate({"cloud": cloud, "region": region, "pools": {"app": pool}})
    return Cluster("c", spec, "nodepools", "dev")


@pytest.mark.parametrize(
    ("cloud", "own", "offered", "withheld"),
    [
        ("aws", "m6i.large", "c6a.large r7i.xlarge", "t3.large m4.large m6g.large inf1.xlarge g5.xlarge"),
        ("aws", "t3.large", "t3a.small m6a.large", "t2.large t3.micro"),
        ("aws", "m4.xlarge", "m4.large m6i.large", "c4.large"),
        ("aws", "m6id.large", "c6id.large", "m6i.large"),
        ("aws", "inf2.8xlarge", "inf2.xlarge", "m6i.large inf1.xlarge"),
        ("aws", "g5.12xlarge", "g5.xlarge", "g4dn.xlarge m6i.large"),
        (
            "azure",
            "D4s_v5",
            "D2as_v5 E4s_v3 F2als_v6",
            "B2s_v2 F2s_v2 DS2_v2 A2_v2 F2s D2_v5 DC2as_v5 L8s_v3",
        ),
        ("azure", "F8s_v2", "F2s_v2 D2s_v5", "DS2_v2"),
        ("azure", "NV36ads_A10_v5", "", "NV6ads_A10_v5"),
        ("digitalocean", "g-2vcpu-8gb", "c-2", "s-2vcpu-4gb"),
        ("digitalocean", "gpu-h100x8-640gb", "gpu-h100x1-80gb", "gpu-l40sx1-48gb"),
    ],
)
def test_which_sizes_can_replace_a_pools_own(cloud, own, offered, withheld):
    def machine(size):
        return SizeCatalog().machine(cloud, "Standard_" * (cloud == "azure") + size)

    pool = cluster(cloud, size=machine(own).size).pools["app"]
    series = pool.cloud.node_model()
    sizes = f"{offered} {withheld}".split()
    assert [
        size for size in sizes if series.can_replace(pool, machine(own), machine(size))
    ] == offered.split()


def test_live_pods_are_merged_by_owner_and_those_of_other_nodes_left_out():
    def pod(name, owner, node="ours", phase="Running", **spec):
        metadata = {"labels": {"pod-template-hash": "abc"}, **owned_by(*owner.split("/"))}
        spec = pod_spec(**{"requests": {"cpu": "1"}, **spec}, **({"nodeName": node} if node else {}))
        return thing("Pod", name, "shop", metadata, spec=spec, status={"phase": phase})

    pods = [
        *(pod(f"web-{n}", "ReplicaSet/web-abc") for n in range(3)),
        pod("web-pending", "ReplicaSet/web-abc", None, "Pending"),
        pod("web-resized", "ReplicaSet/web-abc", requests={"cpu": "2"}),
        pod("web-elsewhere", "ReplicaSet/web-abc", "theirs"),
        pod("done", "Job/done", phase="Succeeded"),
        pod("stuck", "Job/stuck", None, "Pending", nodeSelector={"tier": "none"}),
        pod("plugin", "StatefulSet/plugin", nodeSelector={"example.com/device": "true"}),
        *(pod(f"agent-{n}", "DaemonSet/agent") for n in range(2)),
    ]
    objects = dict.fromkeys(RESOURCES, ()) | {
        "Pod": pods,
        "Node": [thing("Node", "ours"), thing("Node", "theirs")],
    }
    found = live_workloads(
        cluster("aws", size="m6i.large"), objects, lambda node: {"ours": "app"}.get(node["metadata"]["name"])
    )
    assert [(each.kind, each.name, each.replicas[0].count) for each in found.items] == [
        ("Deployment", "web", 4),
        ("Deployment", "web", 1),
        ("StatefulSet", "plugin", 1),
        ("DaemonSet", "agent", 1),
    ]
    assert found.items[2].replicas[0].spec["nodeSelector"] == on("app")
    assert [each.name for each in found.unchecked] == ["shop/stuck"]


def test_a_live_controller_counts_only_while_it_has_no_pod():
    def cron_job(name, **spec):
        return thing("CronJob", name, "shop", spec={"jobTemplate": {"spec": workload(name, **spec)["spec"]}})

    running = {"spec": pod_spec(nodeName="ours"), "status": {"phase": "Running"}}
    objects = dict.fromkeys(RESOURCES, ()) | {
        "Node": [thing("Node", "ours")],
        "CronJob": [cron_job("idle"), cron_job("busy"), cron_job("theirs", nodeSelector={"tier": "other"})],
        "Job": [thing("Job", "busy-1", "shop", owned_by("CronJob", "busy"))],
        "Pod": [thing("Pod", "busy-1-a", "shop", owned_by("Job", "busy-1"), **running)],
        "Deployment": [workload("asleep", 0, namespace="shop")],
    }
    found = live_workloads(cluster("aws", size="m6i.large"), objects, lambda _: "app")
    assert [(each.name, each.replicas[0].count) for each in found.items] == [
        ("busy-1", 1),
        ("idle", 1),
        ("asleep", 0),
    ]


def test_the_exact_solver_finds_a_packing_that_first_fit_misses():
    apps = [optimum.App(2, 4, 1, False), optimum.App(4, 3, 1, False)]
    assert optimum.fewest_nodes(apps, optimum.Size(10, 99, 99, 1)) == 2
    assert optimum.fewest_nodes([apps[1]._replace(one_per_node=True)], optimum.Size(10, 99, 99, 1)) == 4
    assert optimum.fewest_nodes(apps, optimum.Size(3, 99, 99, 1)) == float("inf")
