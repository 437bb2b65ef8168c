"""Pools on clusters that were made outside our program."""

import pytest

from nodepools_sandbox import Pool
from tests.support.rig import CLOUDS, KINDS, budget, deployment, lost_pods, size
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


def _made_elsewhere(rig, kind, **pools):
    """A cluster with the pools `default` and `old`, and the entry that adds `pools` to it."""
    where = KINDS[kind][0]
    old = Pool(
        "old", size(kind, 0), 3, 1, 4, {"tier": "app"}, ["soft=true:PreferNoSchedule"], {"made": "elsewhere"}
    )
    rig.cloud.create_cluster(
        where["cloud"], kind, [Pool("default", size(kind, 0)), old], region=where["region"]
    )
    own = {"azure": {"resourceGroup": kind}} if kind == "aks" else {}
    return (
        where
        | own
        | {
            "name": kind,
            "existing": True,
            "protect": False,
            "defaults": {"size": size(kind, 0)},
            "pools": pools,
        }
    )


def _names(rig, kind):
    return sorted(pool.name for pool in rig.cloud.cluster(kind).pools)


@pytest.mark.exhaustive
def test_two_stacks_share_a_cluster_and_destroy_only_their_own(rig):
    rig.clusters = {kind: _made_elsewhere(rig, kind, extra={}) for kind in CLOUDS}
    rig.write("other")
    rig.up()
    ours = {kind: _names(rig, kind) for kind in CLOUDS}
    rig.up(stack="other")
    assert all(len(_names(rig, kind)) == 4 for kind in CLOUDS)
    assert rig.nodepools("drift").out == "dev: no drift\n"
    rig.pulumi("destroy", "--yes", "--skip-preview", stack="other")
    assert {kind: _names(rig, kind) for kind in CLOUDS} == ours
    entries, rig.clusters = rig.clusters, {}
    assert "to drain it, first deploy `pools: {}`" in rig.nodepools("up", expect=1).out
    rig.clusters = {f"new-{key}": entry for key, entry in entries.items()}
    assert rig.up(expect=1).text.count("set `owner: ") >= 3
    rig.clusters = entries
    rig.nodepools("destroy")
    assert all(_names(rig, kind) == ["default", "old"] for kind in CLOUDS)
    assert not [
        entry for entry in rig.journal() if entry.role == "cluster" or entry.name in ("default", "old")
    ]


@pytest.mark.exhaustive
def test_adopting_editing_and_moving_off(rig):
    pool = {
        "adopt": "old",
        "autoscale": {"min": 1, "max": 4},
        "labels": {"tier": "app"},
        "taints": ["soft=true:PreferNoSchedule"],
    }
    rig.clusters = {kind: _made_elsewhere(rig, kind, app=pool | {"size": size(kind, 1)}) for kind in CLOUDS}
    refused = rig.pulumi("preview", expect=1).text
    assert all(f"has [{size(kind, 0)}], not [{size(kind, 1)}]" in refused for kind in CLOUDS)

    nodes = {kind: rig.pools(kind)["old"].nodes for kind in CLOUDS}
    for entry in rig.clusters.values():
        del entry["pools"]["app"]["size"]
    assert list(rig.nodepools("up", "--format", "json").actions().values()) == ["update"] * 3
    assert {entry.operation for entry in rig.journal()} == {"update"}
    assert all("nodepools-owner" in rig.pools(kind)["old"].tags for kind in CLOUDS)
    assert rig.nodepools("plan", "--format", "json").stack["changes"] is False

    rig.write("other")
    assert rig.pulumi("preview", stack="other", expect=1).text.count("has another owner") >= 3

    for entry in rig.clusters.values():
        entry["pools"]["app"]["autoscale"] = {"min": 1, "max": 6}
    rig.up()
    for kind in CLOUDS:
        live = rig.pools(kind)["old"]
        assert (live.max, live.nodes, live.tags["made"]) == (6, nodes[kind], "elsewhere")
        rig.apply(kind, deployment(), budget(5))
    for kind in CLOUDS:
        eventually(lambda kind=kind: len(rig.ready(kind)) == 6)
        del rig.clusters[kind]["pools"]["app"]["adopt"]
    with rig.watching(CLOUDS) as fewest:
        rig.up()
    assert min(fewest.values()) >= 5 and lost_pods(rig.journal()) == []
    assert all(
        rig.pools(kind).keys() == {"default", "app"} and rig.pools(kind)["app"].count == 3 for kind in CLOUDS
    )

    # `retain` lets go of a pool, and of its role and template, without touching it.
    for entry in rig.clusters.values():
        entry["pools"]["app"]["retain"] = True
    rig.up()
    rig.journal()
    for entry in rig.clusters.values():
        entry["pools"] = {}
    rig.up()
    assert rig.journal() == []
    assert not [item for item in rig.state() if item["type"] == "nodepools:index:Pool"]


def test_an_adopted_pool_is_released_untouched(rig):
    pool = {"adopt": "old", "autoscale": {"min": 1, "max": 4}, "retain": True}
    rig.clusters = {"aks": _made_elsewhere(rig, "aks", app=pool)}
    rig.up()
    rig.journal()
    del pool["adopt"]
    assert "deploy `retain: false` first" in rig.up(expect=1).text
    rig.clusters["aks"]["pools"] = {}
    assert "keeps running" in rig.up().text
    assert rig.journal() == []


def test_removing_the_entry_is_refused_by_either_way_in_unless_its_pools_stay(rig):
    rig.clusters = {"doks": _made_elsewhere(rig, "doks", gone={}, kept={"retain": True})}
    rig.up()
    rig.journal()
    gone, kept = (rig.pools("doks")[key].name for key in ("gone", "kept"))
    urn = next(item["urn"] for item in rig.state() if item["custom"] and gone in item["urn"])
    assert "change its `revision` instead" in rig.up("--replace", urn, expect=1).words

    rig.clusters = {}
    refused = rig.up(expect=1).words
    assert f"its pools ({gone}) is deleted with its pods" in refused and rig.journal() == []
    (blocker,) = rig.nodepools("plan", "--format", "json", expect=1).stack["clusters"][0]["blockers"]
    assert blocker["workload"] == "cluster/doks" and blocker["reason"] in refused
    rig.nodepools("up", "--allow-disruption")
    assert _names(rig, "doks") == ["default", kept, "old"]
