"""Blockers and shrinks, from a live cluster through to what the command prints and does."""

import pytest

from tests.support.rig import budget, resize, serve
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.exhaustive]


def test_a_blocker_stops_up_and_the_flag_lifts_only_that_of_an_edit_in_place(rig):
    serve(rig, ["doks"])
    pool = rig.clusters["doks"]["pools"]["app"]
    rig.apply("doks", budget("100%"))
    eventually(
        lambda: rig.get("doks", "/apis/policy/v1/poddisruptionbudgets")[0]["status"]["desiredHealthy"] == 6
    )
    resize(rig, 1)
    refused = rig.nodepools("up", "--allow-disruption", "--format", "json", expect=1)
    (blocker,) = refused.stack["clusters"][0]["blockers"]
    assert (blocker["workload"], blocker["pool"]) == ("default/web", "app")
    assert refused.actions() == {"doks/app": "replace"} and "1 blocker." in refused.err
    assert refused.stack["warnings"] == [] and rig.journal() == []

    resize(rig, 0)
    rig.apply("doks", budget(5))
    pool["count"] = 1
    before = set(rig.pools("doks")["app"].nodes)
    shrunk = rig.nodepools("up", "--format", "json")
    (removed,) = before - set(rig.pools("doks")["app"].nodes)
    assert shrunk.stack["clusters"][0]["pools"][0]["nodesToRemove"] == [removed]

    pool["labels"] = {"tier": "web"}
    assert "pass --allow-disruption" in rig.nodepools("up", expect=1).err
    rig.nodepools("up", "--allow-disruption")
    rig.assert_matches_config()
