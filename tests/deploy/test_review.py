"""What `plan` and `drift` tell a reviewer is what then happens."""

import json

import pytest

from nodepools_sandbox import Pool
from nodepools_sandbox.credentials import PLACEHOLDER
from tests.support.rig import CLOUDS, KINDS, cluster, deployment, size
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


def _what_happened(before, after, journal):
    if before is None or after is None:
        return "create" if before is None else "delete"
    if before.name != after.name:
        return "replace"
    done = {entry.operation for entry in journal if entry.name == after.name}
    return "roll" if "roll" in done else "update" if "update" in done else "none"


@pytest.mark.exhaustive
def test_each_planned_action_is_what_up_does(rig):
    keys = ("same", "resized", "labelled", "tainted", "tagged", "grown", "removed", "disk", "held")
    rig.clusters = {
        kind: cluster(kind, **{key: {} for key in keys}) | {"drain": {"enabled": False}} for kind in KINDS
    }
    rig.clusters["aks"]["pools"]["held"]["version"] = "1.33"
    rig.up()
    before = {kind: rig.pools(kind) for kind in KINDS}
    rig.journal()
    for kind, entry in rig.clusters.items():
        pools = entry["pools"]
        pools["resized"]["size"] = size(kind, 1)
        pools["labelled"]["labels"] = {"tier": "web"}
        pools["tainted"]["taints"] = ["web:NoSchedule"]
        pools["tagged"]["tags"] = {"team": "web"}
        pools["grown"]["count"] = 3
        pools["disk"] = {"revision": "2"} if kind == "doks" else {"diskGb": 200}
        pools["held"], pools["added"] = {}, pools.pop("removed") | {"labels": {"new": "yes"}}

    run = rig.nodepools("up", "--format", "json")
    journal = rig.journal()
    happened = {
        f"{kind}/{key}": _what_happened(before[kind].get(key), rig.pools(kind).get(key), journal)
        for kind in KINDS
        for key in (*keys, "added", "system")
    }
    assert run.actions() == {name: action for name, action in happened.items() if action != "none"}
    assert set(happened.values()) == {"none", "create", "update", "roll", "replace", "delete"}
    resized = next(pool for pool in run.stack["clusters"][0]["pools"] if pool["name"] == "resized")
    assert resized["causes"] == [{"setting": "size", "before": size("aks", 0), "after": size("aks", 1)}]
    assert resized["monthlyUsd"]["max"] == 2 * resized["monthlyUsdBefore"]["max"]
    assert resized["evictsOutsideBudgets"] and resized["renewedBy"] == ["size"]
    assert "No changes." in rig.nodepools("plan").out


def test_edits_that_evict_outside_budgets_need_a_flag(rig):
    rig.clusters = {"eks": cluster("eks", app={"count": 3}, batch={"labels": {"tier": "app"}})}
    entry = rig.clusters["eks"]
    entry["aws"]["fargate"] = {"jobs": {"selectors": [{"namespace": "jobs"}]}}
    rig.up()
    rig.apply("eks", deployment(replicas=2))
    eventually(lambda: len(rig.ready("eks")) == 2)
    rig.journal()
    # These two need no flag, as no pod minds them.
    entry["pools"]["app"]["count"] = 1
    entry["aws"]["fargate"]["jobs"]["selectors"] = [{"namespace": "work"}]
    entry["pools"]["batch"]["taints"] = ["batch:NoExecute"]
    refused = rig.nodepools("up", expect=1)
    assert "pass --allow-disruption" in refused.err and "default/web on eks/batch" in refused.out
    assert refused.out.count("batch:NoExecute evicts") == 1
    assert "NODEPOOLS_ALLOW_DISRUPTION=1" in rig.up(expect=1).words
    assert [item for item in rig.journal() if item.operation != "kubernetes"] == []
    rig.nodepools("plan", "--allow-disruption")
    rig.nodepools("up", "--allow-disruption")
    rig.assert_matches_config()

    entry["aws"]["access"] = {"accounts": ["111122223333"]}
    entry["pools"]["behind"] = {"version": "1.33"}
    refused = rig.pulumi("preview", expect=1).text
    assert "access entries alone" in refused and "only at the cluster's version" in refused


def test_drift_is_found_without_changing_state_and_put_back_by_a_refresh(rig):
    scaled = {"autoscale": {"min": 1, "max": 4}}
    rig.clusters = {kind: cluster(kind, edited={}, gone={}, scaled=scaled) for kind in CLOUDS}
    rig.up()
    state = rig.state()
    for kind in CLOUDS:
        rig.cloud.scale(kind, "scaled", 3)
        rig.cloud.edit_pool(kind, "edited", taints=["hand=made:NoSchedule"])
        rig.cloud.delete_pool(kind, "gone")
        rig.cloud.add_pool(kind, Pool("manual", size(kind, 0)))
    found = rig.nodepools("drift", "--format", "json", expect=3).stack["drift"]
    kinds = {"edited": "changed", "gone": "deleted", "manual": "added"}
    assert {(item["cluster"], item["pool"], item["kind"]) for item in found} == {
        (kind, *pair) for kind in CLOUDS for pair in kinds.items()
    }
    assert "taints is [hand=made:NoSchedule], not []" in found[0]["differences"]
    assert rig.state() == state

    actions = rig.nodepools("up", "--refresh", "--format", "json").actions()
    assert actions == {
        f"{kind}/{key}": action
        for kind in CLOUDS
        for key, action in (("edited", "update"), ("gone", "create"))
    }
    for kind in CLOUDS:
        assert rig.pools(kind)["scaled"].count == 3
        rig.cloud.delete_pool(kind, "manual")
    rig.assert_matches_config()


def test_a_plan_names_the_workload_that_a_taint_would_strand(rig):
    rig.clusters = {
        "aks": cluster("aks", app={"labels": {"tier": "app"}, "taints": ["team=data:NoSchedule"]})
    }
    (rig.folder / "web.json").write_text(json.dumps(deployment()))
    text = rig.nodepools("plan", "--workloads", "web.json", "--format", "markdown", expect=1).out
    assert "default/web has nowhere to run on aks" in text and "| aks | app | create |" in text


def test_no_secret_reaches_a_report_a_log_or_plain_state(rig):
    # The sandbox never has the user's key, so it gives each secure value this one.
    secret, secure = PLACEHOLDER, {"secure": "v1:any"}
    rig.clusters = {
        kind: cluster(kind, app={"labels": {"key": secure}, "tags": {"key": secure}}) for kind in KINDS
    }
    for kind in ("eks", "asg"):
        rig.clusters[kind]["pools"]["app"]["aws"] = {"preScript": secure}
    texts = [
        rig.nodepools("up").text,
        rig.nodepools("status", "--format", "json").text,
        rig.pulumi("preview", "--diff", "--show-sames").text,
        json.dumps(rig.state()),
    ]
    assert all(rig.pools(kind)["app"].labels["key"] == secret for kind in KINDS)
    credentials = [rig.sandbox.env["DIGITALOCEAN_TOKEN"], "certificate-authority-data"]
    for text in texts[:3]:
        assert not [hidden for hidden in (secret, *credentials) if hidden in text]
    assert secret not in texts[3] and credentials[0] not in texts[3]
    templates = [
        item
        for item in json.loads(texts[3])
        if item["type"].endswith("LaunchTemplate") and "::app-" in item["urn"]
    ]
    assert templates and all(
        "ciphertext" in item[side]["userData"] for item in templates for side in ("inputs", "outputs")
    )
