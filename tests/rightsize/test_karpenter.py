"""`rightsize` changes no Karpenter pool, and rests no advice for the others on one."""

import pytest

from nodepools.spec import UserError, stackfile
from nodepools_cli.render import markdown
from nodepools_cli.render.rightsize import layout
from nodepools_cli.rightsize import rightsize
from tests.support.manifests import on, read, tolerate, workload, write_project

pytestmark = [pytest.mark.engine, pytest.mark.exhaustive]

SMALL = {"cpu": "500m", "memory": "512Mi"}
POOLS = {
    "system": {
        "role": "system",
        "size": "m6i.large",
        "count": 2,
        "taints": ["CriticalAddonsOnly:NoSchedule"],
    },
    "app": {"provisioner": "karpenter", "size": "m7i.*", "autoscale": {"min": 0, "max": 20}},
    "shared": {"size": "m6i.2xlarge", "count": 3},
    "db": {"size": "m6i.4xlarge", "count": 4, "taints": ["db:NoSchedule"]},
}


def advise(folder, *objects):
    write_project(folder, POOLS)
    stack = stackfile.load(folder / "Pulumi.dev.yaml")
    return rightsize(stack.clusters["c"], read(folder, objects), stack=stack)


def test_only_a_pool_with_pods_of_its_own_shrinks(tmp_path):
    report = advise(
        tmp_path,
        workload("agent", kind="DaemonSet", requests=SMALL, nodeSelector=on("app")),
        workload("web", 200, requests=SMALL),
        workload("no-requests", nodeSelector=on("app")),
        workload("db", 2, requests=SMALL, nodeSelector=on("db"), tolerations=tolerate("db")),
    )
    pools = {pool.name: pool for pool in report.pools}
    assert report.to_json()["leftAlone"] == ["app"] and "app" not in pools
    assert pools["db"].after.monthly_usd < pools["db"].before.monthly_usd / 10
    assert (pools["shared"].edit, pools["shared"].limited_by) == ({}, "karpenter")
    assert "default/web" in pools["shared"].notes[0] and not report.without_requests
    assert "this leaves alone app" in markdown.render(layout("dev", report))


def test_a_pod_that_none_of_its_sizes_holds_is_refused_as_too_large(tmp_path):
    with pytest.raises(UserError, match="a node of app has"):
        advise(tmp_path, workload("huge", requests={"cpu": "500"}, nodeSelector=on("app")))
