"""The run after one that failed or was killed ends with config's pools, although state says otherwise."""

import pytest

from tests.support.kills import assert_whole, kill_at, locks, wait_for_holds
from tests.support.rig import KINDS, budget, cluster, lost_pods, resize, serve, use_up_budget
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
exhaustive = pytest.mark.exhaustive


def _start_stalled_roll(rig, kind):
    """Starts the edit, and uses up the budget of `web` once that has been checked."""
    rig.cloud.add_fault("hold", operation="update", resource=rig.pools(kind)["app"].name)
    process = rig.start("up", "--yes", "--skip-preview")
    wait_for_holds(rig, 1)
    use_up_budget(rig, kind)
    rig.cloud.clear_faults()
    return process


@pytest.mark.parametrize(
    "kind", ["doks", *(pytest.param(kind, marks=exhaustive) for kind in KINDS if kind != "doks")]
)
def test_plain_pulumi_reverts_a_run_that_was_killed_in_a_create_or_a_delete(rig, kind):
    serve(rig, [kind])
    for stage in ("create", "delete"):
        resize(rig, 1)
        journal = kill_at(rig, stage)
        resize(rig, 0)
        eventually(lambda: not locks(rig))
        rig.pulumi("up", "--yes")
        assert_whole(rig, journal)
    assert rig.nodepools("plan", "--format", "json").stack["changes"] is False


@exhaustive
@pytest.mark.parametrize("kind", ["aks", "doks"])
def test_a_removal_that_was_killed_is_reverted_or_finished(rig, kind):
    entry = rig.clusters[kind] = cluster(kind, spare={})
    rig.up()
    for when, way, revert in (
        ("after", "pulumi", True),
        ("after", "nodepools", True),
        ("before", "pulumi", False),
    ):
        del entry["pools"]["spare"]
        rig.journal()
        rig.cloud.add_fault("hold", operation="delete", resource="pool", when=when)
        process = rig.start("up", "--yes", "--skip-preview")
        wait_for_holds(rig, 1)
        rig.kill(process)
        rig.cloud.clear_faults()
        eventually(lambda: not locks(rig))
        if revert:
            entry["pools"]["spare"] = {}
        if way == "pulumi":
            rig.up()
        else:
            rig.nodepools("up")
        rig.assert_matches_config()


@exhaustive
@pytest.mark.parametrize("edit", ["version", "diskGb"])
def test_a_roll_that_eks_gave_up_is_carried_out_by_the_next_run(rig, edit):
    serve(rig, ["eks"])
    entry = rig.clusters["eks"]
    if edit == "version":
        entry["version"] = "1.35"
    else:
        entry["pools"]["app"]["diskGb"] = 30
    entry["pools"]["app"]["labels"]["team"] = "a"  # The provider sends it only after the roll.
    process = _start_stalled_roll(rig, "eks")
    assert "PodEvictionFailure" in process.communicate()[0]
    rig.apply("eks", budget(5))
    old = set(rig.pools("eks")["app"].nodes)

    assert rig.nodepools("plan", "--format", "json").actions()["eks/app"] == "roll"
    rig.up()
    assert old.isdisjoint(rig.pools("eks")["app"].nodes)
    assert_whole(rig)
    settled = rig.nodepools("plan", "--format", "json").stack
    assert (settled["changes"], settled["drift"]) == (False, [])


@exhaustive
@pytest.mark.parametrize("kind", ["aks", "eks"])
def test_a_run_waits_for_the_roll_that_a_killed_one_began(rig, monkeypatch, kind):
    serve(rig, [kind])
    rig.clusters[kind]["version"] = "1.35"
    killed = _start_stalled_roll(rig, kind)
    monkeypatch.setattr(rig.cloud._world, "minute_seconds", 60)  # So that the stalled roll lasts.
    eventually(lambda: rig.pools(kind)["app"].status == "upgrading")
    rig.kill(killed)
    eventually(lambda: not locks(rig))
    assert "still at work on" in rig.nodepools("plan", "--allow-disruption").words
    process = rig.start("up", "--yes", "--skip-preview")
    assert any("waiting for the cloud to finish" in line for line in process.stdout)
    monkeypatch.setattr(rig.cloud._world, "minute_seconds", 1)
    rig.apply(kind, budget(5))
    said = process.communicate()[0]
    assert process.returncode == 0, said
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []


@exhaustive
def test_a_refused_run_hides_nothing_from_the_next_plan(rig):
    entry = rig.clusters["doks"] = cluster("doks")
    rig.up()
    entry |= {"version": "1.36", "digitalocean": {"ha": True}}
    assert "skips a minor" in rig.up(expect=1).words
    entry["version"] = "1.34"
    (planned,) = rig.nodepools("plan", "--format", "json").stack["clusters"]
    assert [cause["setting"] for cause in planned["causes"]] == ["digitalocean.ha"]
    assert "`digitalocean.ha` cannot be turned off again" in planned["irreversible"][0]
