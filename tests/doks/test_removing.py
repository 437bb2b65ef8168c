"""What config no longer has goes from the cloud, although the provider or DigitalOcean would keep it."""

import json
from contextlib import ExitStack

import pytest

from nodepools_sandbox import Pool
from nodepools_sandbox.digitalocean import api
from tests.support.clouds_client import Provider
from tests.support.rig import cluster, deployment
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
OFFICE = ["203.0.113.0/24"]


def node_labels(rig, pool="app"):
    """Those without a domain, which leaves out DigitalOcean's and our own."""
    nodes = [node["metadata"] for node in rig.get("doks", "/api/v1/nodes")]
    own = [node["labels"] for node in nodes if node["name"].startswith(pool)]
    return [
        {key: value for key, value in labels.items() if "/" not in key and key != "region"} for labels in own
    ]


def live_cluster(rig):
    [record] = rig.cloud.resources("KubernetesCluster")
    return record.state


def test_a_removed_label_leaves_the_nodes_and_removed_settings_get_their_defaults(rig):
    app = {"count": 2, "labels": {"tier": "app", "old": "yes"}}
    own = {"authorizedIpRanges": OFFICE, "maintenance": {"day": "sunday", "startTime": "02:00"}}
    rig.clusters = {"doks": cluster("doks", app=app) | {"digitalocean": own}}
    rig.up()
    assert live_cluster(rig)["controlPlaneFirewall"] == {"enabled": True, "allowedAddresses": OFFICE}
    rig.kubectl("doks", "label", "nodes", "--selector=tier=app", "theirs=yes")
    rig.kubectl("doks", "label", "nodes", "--selector=tier!=app", "old=yes")
    by_hand = rig.pools("doks")["app"]
    rig.cloud.edit_pool("doks", by_hand.name, labels=by_hand.labels | {"by-hand": "yes"})
    eventually(lambda: all("by-hand" in labels for labels in node_labels(rig)))

    del rig.clusters["doks"]["digitalocean"], rig.clusters["doks"]["pools"]["app"]["labels"]["old"]
    rig.up()
    assert node_labels(rig) == [{"tier": "app", "theirs": "yes", "by-hand": "yes"}] * 2
    assert node_labels(rig, "system") == [{"old": "yes"}] * 2
    assert live_cluster(rig)["controlPlaneFirewall"]["enabled"] is False
    assert live_cluster(rig)["maintenancePolicy"] == {"day": "any", "startTime": "00:00"}

    # With nothing left to remove, no run needs the API server.
    rig.cloud.add_fault("api-unreachable", times=None)
    rig.pulumi("preview", "--expect-no-changes")


@pytest.mark.exhaustive
def test_a_label_that_a_run_could_not_remove_is_checked_and_removed_by_a_later_one(rig, monkeypatch):
    rig.clusters = {"doks": cluster("doks", app={"labels": {"tier": "app"}})}
    rig.up()
    rig.apply("doks", deployment(replicas=1))
    eventually(lambda: rig.ready("doks"))
    del rig.clusters["doks"]["pools"]["app"]["labels"]
    rig.cloud.add_fault("api-unreachable", times=None)
    assert "tier" in rig.nodepools("up", "--allow-disruption").words
    rig.cloud.clear_faults()
    assert "tier" not in rig.pools("doks")["app"].labels

    assert "default/web" in rig.nodepools("plan", expect=1).words
    assert node_labels(rig) == [{"tier": "app"}]
    rig.kubectl("doks", "delete", "deployment", "web", "--cascade=foreground")
    rig.up()
    assert node_labels(rig) == [{}]

    # A label that comes back stays, and goes again when it is removed again.
    for labels in ({"tier": "app"}, {}):
        rig.clusters["doks"]["pools"]["app"]["labels"] = labels
        rig.up()
        eventually(lambda labels=labels: node_labels(rig) == [labels], seconds=20)


@pytest.mark.exhaustive
def test_a_run_that_is_killed_once_the_pool_has_lost_the_label_is_finished_by_the_next(rig):
    rig.clusters = {"doks": cluster("doks", app={"labels": {"old": "yes"}})}
    rig.up()
    assert node_labels(rig) == [{"old": "yes"}]
    pools = rig.clusters["doks"]["pools"]
    del pools["app"]["labels"]
    pools["slow"] = {}
    rig.cloud.add_fault("hold", resource="slow", operation="create")
    run = rig.start("up", "--yes", "--skip-preview")
    eventually(lambda: "old" not in rig.pools("doks")["app"].labels)
    eventually(lambda: not any('"old"' in json.dumps(item) for item in rig.state() if item["custom"]))
    rig.kill(run)
    rig.cloud.clear_faults()
    assert node_labels(rig) == [{"old": "yes"}]
    rig.nodepools("up")
    assert node_labels(rig) == [{}]


@pytest.mark.exhaustive
def test_an_adopted_pool_loses_its_last_label(rig):
    pools = [Pool("main", "s-4vcpu-8gb"), Pool("app", "s-4vcpu-8gb", 1, labels={"old": "yes"})]
    rig.cloud.create_cluster("digitalocean", "doks", pools)
    app = {"adopt": "app", "size": "s-4vcpu-8gb", "labels": {"old": "yes"}}
    entry = {"cloud": "digitalocean", "region": "fra1", "name": "doks", "existing": True}
    rig.clusters = {"doks": entry | {"pools": {"app": app}}}
    rig.up()
    assert node_labels(rig) == [{"old": "yes"}]
    del app["labels"]
    rig.up()
    assert (rig.cloud.cluster("doks").pool("app").labels, node_labels(rig)) == ({}, [{}])
    rig.pulumi("preview", "--expect-no-changes")


@pytest.mark.exhaustive
def test_drift_sees_the_firewall_and_the_window_and_fails_without_tags(rig, monkeypatch):
    def report(**fields):
        monkeypatch.setattr(api, "_cluster", lambda *args: whole(*args) | fields)

    whole = api._cluster
    rig.clusters = {"doks": cluster("doks") | {"digitalocean": {"maintenance": {"startTime": "3:00"}}}}
    rig.up()
    report(maintenance_policy={"day": "any", "start_time": "03:00", "duration": "4h0m0s"})
    rig.nodepools("drift")
    report(
        control_plane_firewall={"enabled": True, "allowed_addresses": ["198.51.100.7"]},
        maintenance_policy={"day": "monday", "start_time": "03:00"},
    )
    found = rig.nodepools("drift", expect=3).words
    assert "authorizedIpRanges is [198.51.100.7]" in found and "monday" in found

    rig.clusters["doks"]["digitalocean"]["authorizedIpRanges"] = ["198.51.100.7/32"]
    report(control_plane_firewall={"enabled": True, "allowed_addresses": ["198.51.100.7"]})
    rig.up()
    rig.nodepools("drift")
    report(control_plane_firewall={"enabled": False, "allowed_addresses": ["198.51.100.7"]})
    assert rig.nodepools("drift", expect=3).words.count("authorizedIpRanges is []") == 1

    report(tags=None)
    assert "tag:read" in rig.nodepools("drift", expect=1).words


@pytest.mark.exhaustive
def test_a_firewall_that_config_never_deployed_stays(rig):
    rig.clusters = {"doks": cluster("doks")}
    rig.up()
    with ExitStack() as stack:
        firewall = {"enabled": True, "allowedAddresses": OFFICE}
        [record] = rig.cloud.resources("KubernetesCluster")
        provider = Provider(
            rig.sandbox, stack, "digitalocean", {"token": rig.sandbox.env["DIGITALOCEAN_TOKEN"]}
        )
        by_hand = provider.adopt("index/kubernetesCluster:KubernetesCluster", record.id)
        by_hand.inputs = record.inputs
        by_hand.update(controlPlaneFirewall=firewall)
    rig.up("--refresh")
    rig.clusters["doks"]["digitalocean"] = {"authorizedIpRanges": ["198.51.100.0/24"]}
    rig.cloud.add_fault("busy", resource="cluster", operation="update", times=None)
    rig.up(expect=1)
    rig.cloud.clear_faults()
    del rig.clusters["doks"]["digitalocean"]
    rig.up()
    assert live_cluster(rig)["controlPlaneFirewall"] == firewall
