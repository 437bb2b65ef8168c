import pytest
import requests

from nodepools.clouds.doks.upgrades import choose
from nodepools.spec import UserError
from tests.support.rig import cluster

LIVE = "1.34.1-do.0"


def test_a_minor_stands_for_its_newest_available_slug():
    assert choose("1.35", LIVE, ["1.35.9-do.1", "1.35.10-do.0", "1.34.2-do.0"]) == "1.35.10-do.0"
    assert choose("1.35.9-do.1", LIVE, ["1.35.9-do.1", "1.35.9-do.10"]) == "1.35.9-do.1"


@pytest.mark.parametrize(
    ("wanted", "available", "advice"),
    [
        ("1.35", ["1.34.2-do.0", "1.34.3-do.1"], 'deploy `version: "1.34.3-do.1"` first'),
        ("1.34.2-do.0", ["1.34.3-do.1"], "it offers 1.34.3-do.1"),
        ("1.35", [], "it offers none"),
    ],
)
def test_an_upgrade_that_is_not_available_names_the_way_on(wanted, available, advice):
    with pytest.raises(UserError, match=advice):
        choose(wanted, LIVE, available)


@pytest.mark.engine
def test_the_patch_comes_first_and_pools_wait_for_the_upgrade(rig):
    rig.clusters = {"doks": (entry := cluster("doks", app={"autoscale": {"min": 1, "max": 5}}))}
    rig.up()
    rig.cloud.publish("patch")
    rig.journal()
    entry["version"] = "1.35"
    assert 'deploy `version: "1.34.2-do.0"` first' in " ".join(rig.up(expect=1).text.split())
    assert rig.journal() == []

    entry["version"] = "1.34.2-do.0"
    entry["pools"]["app"]["labels"] = {"a": "b"}
    entry["pools"]["new"] = {"count": 1}
    seen = rig.cloud.journal()[-1].id
    rig.up()
    journal = rig.cloud.journal(seen)
    renewed = [item for item in journal if item.operation == "delete-node"]
    sent = [item for item in journal if item.role == "pool" and item.operation in ("create", "update")]
    assert len(sent) == 2
    assert max(item.id for item in renewed) < min(item.id for item in sent)
    env = rig.sandbox.env
    (live,) = requests.get(
        f"{env['DIGITALOCEAN_API_URL']}/v2/kubernetes/clusters",
        headers={"Authorization": f"Bearer {env['DIGITALOCEAN_TOKEN']}"},
    ).json()["kubernetes_clusters"]
    assert (live["status"]["state"], live["version"]) == ("running", "1.34.2-do.0")
    rig.assert_matches_config()
    rig.up("--expect-no-changes")
