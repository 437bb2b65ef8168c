"""The runbooks for patching and upgrading, followed with the edits that `outdated` prints."""

from datetime import UTC, datetime

import pytest

from tests.outdated.edits import apply
from tests.support.rig import lost_pods, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
ADDONS = ["vpc-cni", "coredns", "kube-proxy"]


def outdated(rig, *flags, expect):
    found = rig.nodepools("outdated", "--format", "json", *flags, expect=expect).stack["clusters"]
    return {entry["name"]: entry for entry in found}


def updates(entry, *kinds):
    return [item for item in entry["updates"] if item["kind"] in kinds]


def take(rig, found, *kinds):
    for name, entry in found.items():
        for update in updates(entry, *kinds):
            assert update["edits"], update
            apply(rig.clusters[name], update["edits"])


def addon_updates(journal):
    return [entry for entry in journal if entry.type.endswith(":Addon") and entry.operation == "update"]


def patch(rig):
    rig.cloud.publish("image")
    rig.cloud.publish("patch")
    found = outdated(rig, "--fail-on", "image", "--fail-on", "patch", expect=3)
    assert not any(entry["unchecked"] for entry in found.values())
    if "doks" in found:
        assert [item["kind"] for item in found["doks"]["blockers"]] == ["required-patch"]
    take(rig, found, "image")
    take(rig, {name: entry for name, entry in found.items() if name == "doks"}, "patch")

    for entry in rig.nodepools("up", "--format", "json").stack["clusters"]:
        expected = {
            pool["name"]: {"before": pool["image"], "after": pool["newestImage"]}
            for pool in found[entry["name"]]["pools"]
        }
        assert {pool["name"]: pool["image"] for pool in entry["pools"]} == expected
        if entry["name"] == "doks":
            assert entry["upgrade"]["controlPlane"] == {"before": "1.34.1-do.0", "after": "1.34.2-do.0"}
        else:
            assert {pool["action"] for pool in entry["pools"]} == {"replace"}
            vcpus = 4 if entry["name"] == "aks" else 2
            assert (entry["quota"]["nodes"], entry["quota"]["vcpus"]) == (8, 8 * vcpus)
    journal = rig.journal()
    assert lost_pods(journal) == [] and addon_updates(journal) == []

    after = outdated(rig, "--fail-on", "image", "--fail-on", "blocker", expect=0)
    for name, entry in after.items():
        assert [pool["image"] for pool in entry["pools"]] == [
            pool["newestImage"] for pool in found[name]["pools"]
        ]
    for entry in rig.nodepools("status", "--format", "json").stack["clusters"]:
        app = next(pool for pool in entry["pools"] if pool["name"] == "app")
        reported = next(pool for pool in after[entry["name"]]["pools"] if pool["name"] == "app")
        assert (app["version"], app["image"]) == (reported["version"], reported["image"])
        assert (app["min"], app["max"]) == (2, 2)
    if "aks" in after:
        take(rig, after, "patch")
        rig.up()
        after = outdated(rig, "--fail-on", "patch", "--fail-on", "pool", expect=0)
    return after


def upgrade(rig, found):
    take(rig, found, "support", "minor")
    aws = [name for name, entry in rig.clusters.items() if entry["cloud"] == "aws"]
    addons = ADDONS + ["eks-pod-identity-agent"] * ("asg" in aws)
    rig.journal()
    rig.cloud.add_fault("fail-late", operation="update", resource="coredns")
    run = rig.nodepools("up", "--format", "json", expect=1)
    assert "could not update the add-on coredns" in run.words
    for entry in run.stack["clusters"]:
        name, planned = entry["name"], entry["upgrade"]
        assert [planned["controlPlane"][side][:4] for side in ("before", "after")] == ["1.34", "1.35"]
        assert list(planned["addons"]) == (addons if name in aws else [])
        support, today = found[name]["support"], datetime.now(UTC).date().isoformat()
        charged = name in aws and support["ends"] <= today < support["extendedEnds"]
        assert planned["extendedSupportUsdBefore"] == 365 * charged
    first = rig.journal()
    moved = addon_updates(first)
    assert [entry.name for entry in moved] == ["vpc-cni", "vpc-cni", "coredns"]
    ours = {*aws, *(pool.name for pool in rig.cloud.cluster(aws[0]).pools)}
    assert all(entry.end <= moved[0].start for entry in first if entry.role and entry.name in ours)

    if "asg" in aws:
        (autoscaler,) = (entry for entry in first if entry.type.endswith(":Deployment"))
        made = [entry for entry in first if entry.type.endswith(":Group") and entry.operation == "create"]
        assert len(made) == 2 and all(entry.end <= autoscaler.start for entry in made)
        assert autoscaler.end <= moved[0].start
        (running,) = rig.get(
            "asg", "/apis/apps/v1/deployments?fieldSelector=metadata.name%3D" + autoscaler.name
        )
        assert ":v1.35." in running["spec"]["template"]["spec"]["containers"][0]["image"]

    rig.cloud.clear_faults()
    rig.up()
    second = rig.journal()
    assert [entry.name for entry in addon_updates(second)] == addons[1:]
    assert lost_pods([*first, *second]) == []
    for name in rig.clusters:
        live = rig.cloud.cluster(name)
        assert all(item.version.startswith("1.35") for item in (live, *live.pools) if item.version)
    versions = {item.name: item.state["addonVersion"] for item in rig.cloud.resources("Addon")}
    assert [versions[name] for name in ADDONS] == [f"v1.{minor}.0-eksbuild.1" for minor in (21, 13, 35)]


def assert_the_upgrade_is_over(rig):
    """A newer default is then reported, and no longer followed."""
    rig.cloud.publish("addon")
    rig.up("--expect-no-changes")
    assert rig.journal() == []
    for name, entry in outdated(rig, "--fail-on", "addon", expect=3).items():
        assert all(item["version"].startswith("1.35") for item in (entry, *entry["pools"]))
        assert updates(entry, "patch", "image", "pool") == []
        assert len(updates(entry, "addon")) == len(entry["addons"]) == (4 if name == "asg" else 0)


@pytest.mark.parametrize("kinds", [("eks",), ("aks", "asg", "doks")], ids="+".join)
@pytest.mark.exhaustive
def test_a_patch_and_then_an_upgrade_that_stops_half_way(rig, kinds):
    serve(rig, kinds)
    with rig.watching(kinds) as fewest:
        found = patch(rig)
        if "asg" in kinds:
            rig.clusters["asg"]["addons"]["clusterAutoscaler"] = True
            rig.up()
        upgrade(rig, found)
    assert min(fewest.values()) >= 5
    for kind in kinds:
        eventually(lambda kind=kind: len(rig.ready(kind)) == 6)
        assert rig.marked_nodes(kind) == []
    if "asg" in kinds:
        assert_the_upgrade_is_over(rig)
