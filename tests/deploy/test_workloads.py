"""`plan --workloads`, `fit` and `rightsize` beside a deployed cluster."""

import json

import pytest
import yaml

from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.fit import limits
from tests.support.manifests import ZONE, custom, pod_spec, thing, with_claim, workload
from tests.support.rig import cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
SMALL = {"cpu": "100m", "memory": "64Mi"}


def manifests(rig, *objects):
    (rig.folder / "app.yaml").write_text(yaml.safe_dump_all(objects))
    return "app.yaml"


def test_a_plan_is_not_ok_with_workloads_that_are_not_known_to_fit(rig):
    rig.clusters = {"eks": cluster("eks", app={"count": 3})}
    file = manifests(rig, with_claim("db"), custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "chart"))
    plan = rig.nodepools("plan", "--workloads", file, "--format", "json", expect=1).stack
    assert (plan["ok"], plan["previewOk"]) == (False, True)
    assert "default/db may not start" in plan["refusal"] and "HelmRelease default/chart" in plan["refusal"]
    text = rig.nodepools("plan", "--workloads", file, "--accept", "HelmRelease", expect=1).words
    assert "1 workload that may not start" in text and "could not be counted" not in text


@pytest.mark.exhaustive
@pytest.mark.parametrize("own_subnets", [False, True])
def test_the_clusters_own_zones_and_its_cron_jobs_count(rig, own_subnets, monkeypatch):
    eks = cluster("eks", app={"size": "m6i.xlarge", "count": 3, "labels": {"tier": "app"}})
    eks["aws"] = {}
    if own_subnets:
        subnets = [f"subnet-0a1b2c3d4e5f6071{n}" for n in range(3)]
        eks["aws"] = {"network": {"vpcId": "vpc-0a1b2c3d4e5f60718", "privateSubnetIds": subnets}}
    rig.clusters = {"eks": eks | {"region": "us-east-1", "addons": eks["addons"] | {"blockStorage": True}}}
    rig.up()
    zones = sorted({node["metadata"]["labels"][ZONE] for node in rig.get("eks", "/api/v1/nodes")})
    assert zones[-1] == "us-east-1d"

    def pinned(zone):
        item = workload("web", requests=SMALL, nodeSelector={ZONE: zone, "tier": "app"})
        item["spec"]["selector"] = {"matchLabels": {"app": "web"}}
        return item | {"apiVersion": "apps/v1"}

    for zone, status in (("us-east-1d", 0), ("us-east-1c", 1)):
        rig.nodepools("plan", "--workloads", manifests(rig, pinned(zone)), expect=status)
        rig.nodepools("fit", "app.yaml", expect=status)

    job = pod_spec({"cpu": "2", "memory": "12Gi"}, restartPolicy="Never", nodeSelector={"tier": "app"})
    nightly = {"schedule": "0 3 29 2 *", "jobTemplate": {"spec": {"template": {"spec": job}}}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    web = pinned("us-east-1d")
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}]
    cron = thing("CronJob", "report", spec=nightly) | {"apiVersion": "batch/v1"}
    rig.apply("eks", thing("PersistentVolumeClaim", "d", spec=claim), web, cron)
    eventually(lambda: rig.ready("eks"))
    advice = json.loads(rig.nodepools("rightsize", "--format", "json").out)
    (app,) = [pool for pool in advice["pools"] if pool["name"] == "app"]
    machine = SizeCatalog().machine("aws", app["size"])
    assert app["nodes"] == 3 and machine.vcpus > 2 and machine.memory_gib > 12
    with monkeypatch.context() as patch:
        patch.setattr(limits, "OBJECTS", 10)
        assert "more than 10 objects" in rig.nodepools("rightsize", expect=1).words

    if not own_subnets:
        rig.clusters["eks"]["aws"] = {"network": {"zones": ["us-east-1a", "us-east-1b", "us-east-1c"]}}
        assert "would replace the cluster" in rig.nodepools("plan", expect=1).words
        for aws in ({"network": {"zones": zones[::-1]}}, {}):
            rig.clusters["eks"]["aws"] = aws
            (done,) = rig.nodepools("up", "--format", "json").stack["clusters"]
            assert done["steps"] == [] and {pool["action"] for pool in done["pools"]} == {"none"}
