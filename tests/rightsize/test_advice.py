"""One cluster with a pool for each thing that decides a size or count, against the real scheduler."""

import copy
import json

import pytest
import yaml

from benchmarks import optimum
from nodepools.spec import UserError, stackfile
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.fit import fit
from nodepools_cli.rightsize import rightsize
from tests.support.manifests import HOST, REQUIRED, ZONE, on, read, thing, tolerate, workload

pytestmark = pytest.mark.engine

SYSTEM = {"role": "system", "taints": ["CriticalAddonsOnly=true:NoSchedule"]}
OWN = {"taints": ["own=true:NoSchedule"]}
POOLS = {
    "system": {**SYSTEM, "size": "Standard_D16s_v5", "count": 5},
    "plain": {**OWN, "size": "Standard_D16s_v5", "count": 9},
    "small": {**OWN, "size": "Standard_D2s_v5", "count": 1},
    "apart": {**OWN, "size": "Standard_D8s_v5", "count": 9},
    "zoned": {**OWN, "size": "Standard_D8s_v5", "count": 6, "zones": [1, 2, 3]},
    "arm": {**OWN, "size": "Standard_D16ps_v5", "count": 4},
    "gpu": {**OWN, "size": "Standard_NC96ads_A100_v4", "count": 2},
    "ephemeral": {**OWN, "size": "Standard_D16ds_v5", "count": 2, "azure": {"diskType": "ephemeral"}},
    "slots": {**OWN, "size": "Standard_D8s_v5", "count": 9, "maxPods": 30},
    "scaled": {**OWN, "size": "Standard_D16s_v5", "autoscale": {"min": 1, "max": 5}},
    "typed": {**OWN, "size": "Standard_D8s_v5", "count": 5},
    "left": {"size": "Standard_D8s_v5", "count": 3},
    "right": {"size": "Standard_D8s_v5", "count": 8},
}
POLICIES = {"system-pool-size": {"enforcementLevel": "mandatory", "minNodes": 3}}


def app(pool, replicas, cpu="100m", memory="64Mi", name=None, extra=None, selector=None, **spec):
    requests = {"cpu": cpu, "memory": memory, **(extra or {})}
    spec |= {"nodeSelector": on(pool) | (selector or {}), "tolerations": tolerate("own")}
    return workload(name or pool, replicas, requests=requests, **spec)


def apart(name, key=HOST):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


SPREAD = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
GPU = {"nvidia.com/gpu": 1}
OBJECTS = [
    app("plain", 14, "900m", "3Gi"),
    app("plain", None, "300m", "200Mi", name="agent", kind="DaemonSet"),
    app("small", 3, "5", "4Gi"),
    app("apart", 5, affinity=apart("apart")),
    app(
        "zoned", 2, topologySpreadConstraints=[SPREAD | {"labelSelector": {"matchLabels": {"app": "zoned"}}}]
    ),
    app("arm", 6, "1", "2Gi"),
    app("gpu", 3, container={"resources": {"limits": GPU | {"cpu": "1", "memory": "1Gi"}}}),
    app("ephemeral", 1),
    app("slots", 60, "1m", "1Mi"),
    app("scaled", 4, "700m", "1Gi"),
    app("typed", 3, "5", selector={"node.kubernetes.io/instance-type": "Standard_D8s_v5"}),
    app("left", 1),
    workload("anywhere", 12, requests={"cpu": "1", "memory": "1Gi"}),
]


def write(folder, pools, policies=POLICIES, cloud=("azure", "westeurope"), **rest):
    entry = {"cloud": cloud[0], "region": cloud[1], "version": "1.35", "pools": pools, **rest}
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/PulumiPolicy.yaml").write_text("runtime: python\n")
    (folder / "policies/dev.json").write_text(json.dumps(policies))
    (folder / "Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    (folder / "Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": {"nodepools:clusters": {"c": entry}}}))
    return stackfile.load(folder / "Pulumi.dev.yaml")


def advise(folder, pools, objects, headroom, *more, **rest):
    stack = write(folder, pools, *more, **rest)
    report = rightsize(stack.clusters["c"], read(folder, objects), headroom=headroom, stack=stack)
    return {pool.name: pool for pool in report.pools}


@pytest.fixture(scope="module")
def advice(tmp_path_factory):
    return advise(tmp_path_factory.mktemp("advice"), POOLS, OBJECTS, 0)


def edited(advice, pools=POOLS):
    return {key: copy.deepcopy(pool) | advice[key].edit for key, pool in pools.items()}


def test_the_advice_keeps_each_pools_purpose_and_fit_confirms_it(advice, tmp_path):
    stack = write(tmp_path, edited(advice))
    assert stack.findings == []
    assert fit(stack.clusters["c"], read(tmp_path, OBJECTS)).fits

    limits = {key: (advice[key].after.nodes, advice[key].limited_by) for key in advice}
    assert (limits["system"], limits["zoned"]) == ((3, "policy"), (3, "zones"))
    assert (limits["apart"], limits["slots"], limits["typed"]) == ((5, "scheduler"), *[(3, "scheduler")] * 2)
    assert advice["typed"].edit == {"count": 3} and advice["typed"].runners_up == []
    assert advice["left"].after.nodes == 1 and "right" in advice["left"].notes[0]
    for key, pool in advice.items():
        assert (pool.after.monthly_usd < pool.before.monthly_usd) == (key != "small")
        costs = [each.monthly_usd for each in (pool.after, *pool.runners_up)]
        assert costs[0] <= min(costs) * 1.02 and (len(costs) == 3 or key == "typed")
        for sizing in (pool.after, *pool.runners_up):
            machine = SizeCatalog().machine("azure", sizing.sizes[0])
            assert (machine.arch == "arm64", bool(machine.gpus)) == (key == "arm", key == "gpu")
            assert not machine.burstable and sizing.price.region == "westeurope"
            assert key != "gpu" or "A100" in machine.size
            assert key != "system" or machine.vcpus >= 4
            assert key != "ephemeral" or machine.ephemeral_disk_gb >= 128
            if key == "scaled":
                assert machine.vcpus * sizing.max_nodes >= 80 and machine.memory_gib * sizing.max_nodes >= 320

    pools = edited(advice)
    tight = {key for key in pools if advice[key].limited_by == "scheduler"}
    assert tight >= {"apart", "gpu", "slots", "typed"}
    for key in tight:
        pools[key] |= {"count": advice[key].after.nodes - 1, "autoscale": None}
    report = fit(write(tmp_path, pools).clusters["c"], read(tmp_path, OBJECTS))
    refused = {each.name.partition("/")[2] for each in report.workloads if not each.fits}
    assert {"right" if name == "anywhere" else name for name in refused} == tight


def test_headroom_policies_and_lists_of_sizes_on_eks(tmp_path):
    pools = {
        "app": {"size": "m6i.8xlarge", "count": 2},
        "spot": {"size": ["m6i.4xlarge", "m6a.4xlarge"], "spot": True, "count": 4},
        "adopted": {"size": "m6i.4xlarge", "adopt": "legacy", "count": 4, "labels": {"old": "y"}},
    }
    objects = [
        app("app", 9, "1500m", "1Gi"),
        app("spot", 2),
        workload("old", 2, requests={"cpu": "7", "memory": "1Gi"}, nodeSelector={"old": "y"}),
    ]
    policies = {"allowed-sizes": {"sizes": ["m6?.*"]}, "node-ceiling": {"maxNodesPerPool": 4}}
    advice = advise(tmp_path, pools, objects, 50, policies, ("aws", "us-east-1"), existing=True)
    usage = advice["app"].usage
    assert 13_500 < usage.requested["cpu"] <= usage.allocatable["cpu"] / 2
    # What half of a node has beside aws-node and kube-proxy. Five 2xlarge would be over the ceiling.
    sizes = {f"m6a.{cpus // 4}xlarge": optimum.Size(cpus * 500 - 200, 9e9, 99, cpus) for cpus in (16, 32, 48)}
    _, size, nodes = optimum.cheapest([optimum.App(9, 1500, 1024, False)], sizes)
    assert advice["app"].after.monthly_usd == pytest.approx(
        SizeCatalog().machine("aws", size).usd_per_hour * 730 * nodes, abs=0.01
    )
    assert advice["spot"].edit == {"size": ["m6a.large", "m6i.large"], "count": 1}
    assert advice["adopted"].edit == {"count": 2}
    assert write(tmp_path, edited(advice, pools), policies, ("aws", "us-east-1"), existing=True).errors == []


def test_a_saving_hides_no_dearer_maximum_no_zone_left_to_chance_and_no_risk(tmp_path):
    pools = {
        "zonal": {"size": "m5.2xlarge", "count": 4},
        "scaled": {**OWN, "size": "m5.large", "autoscale": {"min": 0, "max": 3}},
        "win": {**OWN, "size": "m5.2xlarge", "count": 2, "os": "windows"},
    }
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "win"}, "maxReplicas": 2}
    objects = [
        app("zonal", 1, selector={ZONE: "us-east-1a"}),
        app("scaled", 2),
        app("win", 1, volumes=[{"csi": {"driver": "ebs.csi.aws.com"}}]),
        thing("HorizontalPodAutoscaler", "win", spec=target),
    ]
    network = {"aws": {"network": {"zones": ["us-east-1a", "us-east-1b", "us-east-1c"]}}}
    disks = {"blockStorage": True}
    advice = advise(tmp_path, pools, objects, 10, {}, ("aws", "us-east-1"), **network, addons=disks)
    assert (advice["zonal"].after.nodes, advice["zonal"].limited_by) == (3, "zones")
    before, after = advice["scaled"].before, advice["scaled"].after
    assert (before.nodes, after.nodes) == (1, 1) and after.monthly_usd < before.monthly_usd
    assert after.monthly_usd * after.max_nodes <= 1.1 * before.monthly_usd * before.max_nodes
    assert SizeCatalog().machine("aws", advice["win"].after.sizes[0]).memory_gib >= 4
    notes = " ".join(advice["win"].notes)
    assert all(each in notes for each in ("Windows prices", "one node", "maximum: default/win"))


@pytest.mark.exhaustive
def test_a_policy_can_force_a_size_that_is_dearer_at_the_maximum(tmp_path):
    pools = {"app": {"size": "m5.large", "autoscale": {"min": 1, "max": 3}}}
    policies = {"allowed-sizes": {"sizes": ["r6i.*"]}}
    advice = advise(tmp_path, pools, [app("app", 2)], 10, policies, ("aws", "us-east-1"))
    assert advice["app"].edit == {"size": "r6i.large"}


@pytest.mark.parametrize(
    "unplaceable",
    [
        app("left", 4, affinity=apart("left", ZONE)),
        pytest.param(app("left", 1, "5000"), marks=pytest.mark.exhaustive),
        pytest.param(app("nowhere", 1, name="left"), marks=pytest.mark.exhaustive),
    ],
)
def test_a_workload_that_nothing_runs_stops_the_advice(tmp_path, unplaceable):
    pools = {key: POOLS[key] for key in ("system", "left")}
    with pytest.raises(
        UserError, match=r"(?s)no size or count.*default/left \(.*all.yaml:1\): The scheduler"
    ):
        advise(tmp_path, pools, [unplaceable], 10)
