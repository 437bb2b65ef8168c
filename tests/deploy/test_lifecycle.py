"""A stack's life, through the real engine. Each run covers every cloud."""

import copy

import pytest

from tests.support.rig import CLOUDS, KINDS, cluster

pytestmark = pytest.mark.engine
APP = {"autoscale": {"min": 1, "max": 5}, "labels": {"tier": "app"}}


def operations(journal):
    return {entry.operation for entry in journal}


@pytest.mark.core
def test_deploys_settles_upgrades_and_leaves_nothing(rig):
    rig.clusters = {kind: cluster(kind, app=APP, infra={"taints": ["infra:NoSchedule"]}) for kind in CLOUDS}
    first = rig.nodepools("up", "--format", "json")
    assert set(first.actions().values()) == {"create"}
    assert "created AgentPool" in first.err
    assert first.stack["steps"] == [] and "provider default" not in first.err
    rig.assert_matches_config()
    assert rig.pools("aks").keys() == {"system", "app", "infra"}
    assert rig.nodepools("plan", "--format", "json").stack["changes"] is False

    rig.journal()
    rig.up()
    assert operations(rig.journal()) <= {"update"}
    for entry in rig.clusters.values():
        entry["pools"] = dict(reversed(entry["pools"].items()))
    rig.clusters = dict(reversed(rig.clusters.items()))
    rig.cloud.publish("image")
    rig.cloud.publish("patch")
    rig.up("--expect-no-changes")
    assert rig.journal() == []

    status = rig.nodepools("status", "--format", "json").stack["clusters"]
    assert [(entry["name"], [pool["name"] for pool in entry["pools"]]) for entry in status] == [
        ("aks", ["system", "app", "infra"]),
        ("doks", ["system", "app", "infra", "bootstrap"]),
        ("eks", ["system", "app", "infra"]),
    ]
    assert status[0]["pools"][2]["taints"] == ["infra:NoSchedule"]

    rig.clusters["doks"]["version"] = "1.34.2-do.0"  # DigitalOcean leaves a minor only from its newest patch.
    rig.up()
    rig.journal()
    for entry in rig.clusters.values():
        entry |= {"version": "1.35", "tags": {"team": "platform"}}
    upgrade = rig.nodepools("up", "--format", "json")
    assert list(upgrade.actions().values()) == ["roll"] * 9
    journal = rig.journal()
    assert not operations(journal) & {"create", "delete"}
    for kind in CLOUDS:
        live = rig.cloud.cluster(kind)
        assert live.version.startswith("1.35") and live.tags["team"] == "platform"
        assert all(pool.version.startswith("1.35") for pool in live.pools)
        plane = next(entry for entry in journal if (entry.role, entry.name) == ("cluster", kind))
        updates = [
            entry
            for entry in journal
            if entry.operation == "update" and entry.name in {pool.name for pool in live.pools}
        ]
        assert updates and all(plane.end <= entry.start for entry in updates)
    assert "default" not in rig.pools("aks")

    rig.nodepools("destroy")
    assert rig.cloud.resources() == []


@pytest.mark.exhaustive
def test_an_autoscalers_count_survives_edits(rig):
    rig.clusters = {kind: cluster(kind, app=APP) for kind in KINDS}
    rig.up()

    def grow_then_edit(count, edit, *flags):
        for kind, entry in rig.clusters.items():
            rig.cloud.scale(kind, rig.pools(kind)["app"].name, count)
            # A self-managed pool's labels are in its user data, so there an edit is a new generation.
            entry["pools"]["app"] |= {
                key: value for key, value in edit.items() if (kind, key) != ("asg", "labels")
            }
        rig.up(*flags)
        rig.assert_matches_config()
        return {rig.pools(kind)["app"].count for kind in KINDS}

    assert grow_then_edit(3, {"labels": {"tier": "web"}}) == {3}
    assert grow_then_edit(4, {"autoscale": {"min": 1, "max": 9}}) == {4}
    assert grow_then_edit(5, {"labels": {"tier": "api"}, "autoscale": {"min": 1, "max": 8}}, "--refresh") == {
        5
    }
    assert grow_then_edit(2, {"autoscale": {"min": 6, "max": 8}}) == {6}
    for kind in KINDS:
        rig.cloud.scale(kind, rig.pools(kind)["app"].name, 7)
    after = rig.nodepools("plan", "--format", "json").stack
    assert (after["changes"], after["drift"]) == (False, [])


@pytest.mark.core
def test_nothing_replaces_or_deletes_a_protected_cluster(rig):
    rig.clusters = {kind: cluster(kind, app={}) | {"protect": True} for kind in CLOUDS}
    rig.up()
    good, urns = copy.deepcopy(rig.clusters), {resource["urn"] for resource in rig.state()}
    owners = {kind: rig.cloud.cluster(kind).tags["nodepools-owner"] for kind in CLOUDS}
    rig.journal()

    for kind, region in zip(CLOUDS, ("northeurope", "us-west-2", "ams3"), strict=True):
        rig.clusters[kind] |= {"region": region, "protect": False}
    refused = rig.pulumi("preview", expect=1).text
    assert all(f"set `region: {good[kind]['region']}`" in refused for kind in CLOUDS)
    rig.up(expect=1)

    rig.clusters = {f"new-{kind}": entry for kind, entry in copy.deepcopy(good).items()}
    refused = rig.up(expect=1).text
    assert all(f"set `owner: {owner}`" in refused for owner in owners.values())

    rig.clusters = good
    assert "set `protect: false`" in rig.nodepools("destroy", expect=1).err
    rig.pulumi("destroy", "--yes", "--skip-preview", expect=1)
    for kind in CLOUDS:
        rig.clusters = {key: entry for key, entry in good.items() if key != kind}
        rig.up(expect=1)
    assert not operations(rig.journal()) & {"create", "delete"}
    assert {resource["urn"] for resource in rig.state()} == urns

    # With its owner pinned an entry may be renamed, and a single pool may still go.
    rig.clusters = {
        f"new-{kind}": entry | {"owner": owners[kind], "drain": {"enabled": False}}
        for kind, entry in good.items()
    }
    for entry in rig.clusters.values():
        del entry["pools"]["app"]
    rig.up()
    assert [entry.operation for entry in rig.journal() if entry.role and entry.operation != "update"] == [
        "delete"
    ] * 3
    rig.assert_matches_config()


def test_renaming_the_key_of_a_cluster_with_no_name_stops_with_what_to_set(rig):
    rig.clusters = {kind: cluster(kind) for kind in CLOUDS}
    for entry in rig.clusters.values():
        del entry["name"]
    rig.clusters["eks"]["protect"] = True
    rig.up()
    owners = {kind: rig.cloud.cluster(f"{kind}-dev").tags["nodepools-owner"] for kind in CLOUDS}
    rig.journal()
    rig.clusters = {f"new-{kind}": entry for kind, entry in rig.clusters.items()}
    for run in (rig.nodepools("up", expect=1), rig.up(expect=1)):
        for kind, owner in owners.items():
            assert f"set `name: {kind}-dev`" in run.words and f"set `owner: {owner}`" in run.words
        assert "unprotect" not in run.text
    for kind, owner in owners.items():
        rig.clusters[f"new-{kind}"] |= {"name": f"{kind}-dev", "owner": owner}
    rig.up()
    assert not operations(rig.journal()) & {"create", "delete"}


def test_a_system_pool_without_its_taint_stops_everything(rig):
    for kind in CLOUDS:
        rig.clusters = {kind: cluster(kind, app={})}
        del rig.clusters[kind]["pools"]["system"]["taints"]
        for run in (
            rig.nodepools("up", expect=1),
            rig.pulumi("preview", "--policy-pack", "policies", expect=1),
        ):
            assert "system" in run.text and 'taints: ["CriticalAddonsOnly=true:NoSchedule"]' in run.text
    assert rig.cloud.resources() == []


def test_bad_config_stops_the_program_with_every_problem(rig):
    rig.clusters = {
        "aks": cluster("aks", app={"taint": [], "maxPods": 999}),
        "doks": cluster("doks", app={"zones": [1]}),
    }
    text = rig.up(expect=1).text
    for path in ("aks.pools.app.taint", "aks.pools.app.maxPods", "doks.pools.app.zones"):
        assert f"clusters.{path}: " in text
    assert [resource["type"] for resource in rig.state()] == ["pulumi:pulumi:Stack"]
