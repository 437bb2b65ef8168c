"""`rightsize` advises no edit that rests on pods which it cannot count or size."""

import json
from pathlib import Path

import pytest
import yaml

from nodepools.spec import UserError, stackfile
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.fit import fit
from nodepools_cli.main import main
from nodepools_cli.rightsize import rightsize
from tests.support.manifests import (
    REQUIRED,
    ZONE,
    custom,
    on,
    read,
    thing,
    tolerate,
    with_claim,
    workload,
    write_project,
)

HELM = custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "chart")
SMALL = {"cpu": "100m", "memory": "64Mi"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path, {"app": {"size": "m5.2xlarge", "count": 3}})


def run(capsys, objects, *flags):
    Path("app.yaml").write_text(yaml.safe_dump_all(objects))
    status = main(["rightsize", "app.yaml", *flags])
    return status, capsys.readouterr()


def advise(folder, objects):
    stack = stackfile.load(folder / "Pulumi.dev.yaml")
    return rightsize(stack.clusters["c"], read(folder, objects), stack=stack)


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (HELM, "HelmRelease default/chart"),
        pytest.param(with_claim("db"), "blockStorage", marks=pytest.mark.engine),
    ],
)
def test_what_is_not_counted_or_cannot_start_stops_the_advice(capsys, tmp_path, item, reason):
    objects = [workload("web", requests=SMALL), item]
    status, printed = run(capsys, objects, "--format", "json")
    report = json.loads(printed.out)
    assert (status, report["pools"], report["ok"]) == (1, [], False) and reason in report["refusal"]
    with pytest.raises(UserError, match=reason):
        advise(tmp_path, objects)


@pytest.mark.engine
def test_no_saving_rests_on_a_request_that_is_missing(capsys, tmp_path):
    def app(key, **spec):
        return workload(key, 2, namespace=key, nodeSelector=on(key), tolerations=tolerate("own"), **spec)

    sidecar = app("sidecar", requests=SMALL)
    sidecar["spec"]["template"]["spec"]["containers"].append({"name": "app", "image": "app"})
    objects = [
        app("none"),
        app("cpu", requests={"cpu": "100m"}),
        app("memory", requests={"memory": "64Mi"}),
        sidecar,
        app("limits", container={"resources": {"limits": SMALL}}),
        app("ranged"),
        app("accepted"),
    ]
    pool = {"size": "m5.2xlarge", "count": 3, "taints": ["own=true:NoSchedule"]}
    pools = {each["metadata"]["name"]: pool for each in objects}
    write_project(tmp_path, pools | {"system": {"size": "m5.large", "count": 2}})
    defaults = {"limits": [{"type": "Container", "defaultRequest": SMALL}]}
    objects += [thing("LimitRange", "defaults", "ranged", spec=defaults), HELM]
    flags = ["--format", "json", "--accept", "HelmRelease", "--accept", "Deployment/accepted/*"]
    status, printed = run(capsys, objects, *flags)
    report = json.loads(printed.out)
    advice = {pool["name"]: pool for pool in report["pools"]}
    assert status == 0 and advice["none"]["edit"] == advice["sidecar"]["edit"] == {}
    assert {each["name"].partition("/")[0]: each["missing"] for each in report["withoutRequests"]} == {
        "none": ["cpu", "memory"],
        "cpu": ["memory"],
        "memory": ["cpu"],
        "sidecar": ["cpu", "memory"],
    }
    machines = {key: SizeCatalog().machine("aws", pool["size"]) for key, pool in advice.items()}
    assert machines["cpu"].memory_gib >= 32 and machines["cpu"].vcpus < 8 and advice["cpu"]["nodes"] == 3
    assert machines["memory"].vcpus >= 8 and advice["memory"]["nodes"] == 3
    assert all(machines[key].vcpus <= 2 for key in ("limits", "ranged", "accepted"))


@pytest.mark.engine
def test_the_last_line_names_a_workload_that_requests_nothing(capsys):
    status, printed = run(capsys, [workload("api", 12)])
    assert status == 0 and "default/api" in printed.out.splitlines()[-1]
    assert "saves" not in printed.out and "right as it is" not in printed.out


@pytest.mark.engine
@pytest.mark.parametrize(("workloads", "replicas"), [(1, 4), (4, 1)])
def test_pods_get_two_nodes_where_one_costs_the_same(tmp_path, workloads, replicas):
    requests = {"cpu": "600m", "memory": "256Mi"}
    objects = [workload(f"web-{n}", replicas, requests=requests) for n in range(workloads)]
    (pool,) = advise(tmp_path, objects).pools
    assert (pool.after.nodes, pool.after.sizes) == (2, ("c6a.large",))


@pytest.mark.engine
def test_more_nodes_are_not_advised_where_they_cannot_help(tmp_path):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "absent"}}}
    with pytest.raises(UserError, match="include the pods that its podAffinity names") as refusal:
        advise(tmp_path, [workload("web", requests=SMALL, affinity={"podAffinity": {REQUIRED: [term]}})])
    assert "raise" not in str(refusal.value) and "taint" not in str(refusal.value)


@pytest.mark.engine
def test_the_projects_own_sizes_count_from_another_folder(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    write_project(folder, {"app": {"size": "x9.huge", "count": 3}})
    figures = "{vcpus: 64, memoryGib: 256, maxPods: 110, usdPerHour: 0.01}"
    (folder / "nodepools.sizes.yaml").write_text(f"aws:\n  x9.huge: {figures}\n")
    objects = [workload("big", requests={"cpu": 40, "memory": "100Gi"})]
    cluster = stackfile.load(folder / "Pulumi.dev.yaml").clusters["c"]
    assert fit(cluster, read(folder, objects)).fits
    assert rightsize(cluster, read(folder, objects)).pools[0].edit == {"count": 1}


@pytest.mark.engine
def test_a_node_attaches_no_more_disks_than_its_size_can(tmp_path):
    system = {"role": "system", "size": "Standard_D4s_v5", "taints": ["CriticalAddonsOnly=true:NoSchedule"]}
    pools = {"system": system, "app": {"size": "Standard_D2s_v5", "count": 2}}
    write_project(tmp_path, pools, "azure", "westeurope")
    claims = [thing("", name, spec={}) for name in ("data", "log")]
    files = [thing("", "shared", spec={"storageClassName": "azurefile"})]
    objects = [
        workload("db", 9, kind="StatefulSet", requests=SMALL, outer={"volumeClaimTemplates": claims + files})
    ]
    (db,) = fit(stackfile.load("Pulumi.dev.yaml").clusters["c"], read(tmp_path, objects)).workloads
    assert db.placed == 4  # Each of the two nodes takes four data disks.
    after = advise(tmp_path, objects).pools[1].after
    assert after.nodes * SizeCatalog().machine("azure", after.sizes[0]).data_disks >= 18


@pytest.mark.engine
def test_no_dollars_of_another_region_or_system_are_claimed(capsys, tmp_path):
    app = {"size": "m5.2xlarge", "count": 3}
    objects = [workload("web", requests=SMALL, nodeSelector=on("app"))]
    write_project(tmp_path, {"app": app}, region="sa-east-1")
    status, printed = run(capsys, objects)
    assert status == 0 and "$" not in printed.out and "prices --refresh" in printed.out
    report = json.loads(run(capsys, objects, "--format", "json")[1].out)
    assert report["monthlySavingUsd"] is report["pools"][0]["monthlyUsd"] is None
    assert report["pools"][0]["edit"]["count"] < 3

    write_project(tmp_path, {"app": app | {"os": "windows"}, "linux": app})
    report = advise(tmp_path, objects)
    assert [pool.after.monthly_usd is None for pool in report.pools] == [True, False]


@pytest.mark.engine
def test_a_pool_that_cannot_grow_keeps_room_for_autoscaled_workloads(tmp_path):
    write_project(tmp_path, {key: {"size": "m5.2xlarge", "count": 4} for key in ("some", "many")})
    objects = []
    for key, most in (("some", 10), ("many", 500)):
        target = {"scaleTargetRef": {"kind": "Deployment", "name": key}, "maxReplicas": most}
        objects.append(workload(key, 1, requests={"cpu": "1", "memory": "64Mi"}, nodeSelector=on(key)))
        objects.append(thing("HorizontalPodAutoscaler", key, spec=target))
    advice = {pool.name: pool for pool in advise(tmp_path, objects).pools}
    assert 10_000 < advice["some"].usage.allocatable["cpu"] < 20_000
    assert advice["many"].edit == {} and "default/many" in " ".join(advice["many"].notes)


@pytest.mark.engine
def test_room_is_kept_for_kinds_that_scale_themselves_and_for_native_sidecars(tmp_path):
    keys = ("jobs", "knative", "sidecar")
    write_project(tmp_path, {key: {"size": "m5.2xlarge", "count": 4} for key in keys})
    jobs, knative, sidecar = (
        workload(key, requests={"cpu": "1", "memory": "64Mi"}, nodeSelector=on(key)) for key in keys
    )
    knative["spec"]["template"]["metadata"]["annotations"] = {"autoscaling.knative.dev/max-scale": "10"}
    sidecar["spec"]["template"]["spec"]["initContainers"] = [{"name": "proxy", "restartPolicy": "Always"}]
    objects = [
        custom("keda.sh/v1alpha1", "ScaledJob", "jobs", maxReplicaCount=10, jobTargetRef=jobs["spec"]),
        custom("serving.knative.dev/v1", "Service", "knative", **knative["spec"]),
        sidecar,
    ]
    advice = {pool.name: pool for pool in advise(tmp_path, objects).pools}
    assert [10_000 < advice[key].usage.allocatable["cpu"] < 20_000 for key in keys[:2]] == [True, True]
    assert advice["sidecar"].edit == {}
