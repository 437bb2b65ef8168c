"""A problem is data: its words decide nothing, and hold no secret once they are reported."""

import pytest

from nodepools.discovery.secrets import Secrets
from nodepools.handover.preflight.risks import Risk
from nodepools.problem import Problem
from nodepools.run.report import (
    ClusterReport,
    Disruption,
    Drift,
    PoolStatus,
    Preflight,
    WorkloadProblem,
)
from nodepools.run.upgrade_report import Change, Outdated, PoolVersion, UpgradeBlocker
from nodepools_cli.api import ClusterPlan, Plan
from nodepools_cli.api.cost import Cost
from nodepools_cli.render import headline
from tests.support.preflight_cluster import DO_NOT_DISRUPT, Live


def reword(monkeypatch):
    """From now on, no problem has any of its words or separators left."""

    def rewording(original):
        def init(self, *args, **kwargs):
            original(self, *args, **kwargs)
            for name in ("reason", "fix"):
                object.__setattr__(self, name, getattr(self, name).upper().replace(" ", ";"))

        return init

    for kind in (Problem, Risk):
        monkeypatch.setattr(kind, "__init__", rewording(kind.__init__))


def troubled_plan():
    live = Live("digitalocean")
    first = live.nodes["app"][:1]
    live.workload("single", first, kind="StatefulSet", volumes=[{"name": "scratch", "emptyDir": {}}])
    live.workload("held", annotations={DO_NOT_DISRUPT: "true"})
    for name in ("big", "bigger"):
        live.workload(name, cpu="64")
    live.budget("big", "big", maxUnavailable=0)
    live.workload("twin", cpu="64")
    found = live.replace()
    found.blockers.append(WorkloadProblem.of_cluster(Problem("unchecked", "main", "no answer", "open it")))
    disruptions = [Disruption(pool="other", reason="a taint")]
    drift = [Drift(cluster="main", pool="app", cloud_name="app", kind="deleted")]
    report = ClusterReport(key="main", cloud="", name="", drift=drift, disruptions=disruptions, remade=["x"])
    logged = {item.sentence: item for item in report.warnings()}
    cluster = ClusterPlan(
        name="main",
        cloud="digitalocean",
        action="update",
        base_usd=Cost(),
        base_usd_before=Cost(),
        blockers=found.blockers,
        warnings=found.warnings,
        disrupted=disruptions,
        unchecked="no answer",
    )
    return Plan(stack="dev", clusters=[cluster], drift=drift, warnings=list(logged), reported=logged)


def decisions(plan):
    (cluster,) = plan.clusters
    entries = [
        (item.workload, item.pool, item.overridable, [problem.code for problem in item.problems])
        for item in (*cluster.blockers, *cluster.warnings)
    ]
    lines = [item.kind for item in (*headline.headline(plan), *headline.warnings(plan))]
    return plan.ok, headline.verdict(plan), entries, lines


def test_rewording_a_reason_or_a_fix_changes_no_verdict_grouping_or_headline(monkeypatch):
    before = troubled_plan()
    ok, verdict, entries, lines = decisions(before)
    assert (ok, verdict) == (False, "5 blockers. 1 cluster to update. 3 warnings.")
    assert ("default/big", "app", False, ["strict-budget", "no-room"]) in entries
    assert lines == [*["blocker"] * 4, "disruption", "cost", "drift", "warning", "warning"]
    reword(monkeypatch)
    after = troubled_plan()
    assert set(after.blockers()).isdisjoint(before.blockers())
    assert decisions(after) == decisions(before)


@pytest.mark.parametrize("secret", ["hunter2", "app"])
def test_a_report_loses_its_secrets_and_keeps_its_names(secret):
    def report(text):
        problem = WorkloadProblem(
            workload="app/web", pool="app", problems=[Problem("x", "app/web", text, text)]
        )
        disruptions = [Disruption(pool="app", reason=text)]
        pool = PoolStatus(
            name="app",
            cloud_name="app-1",
            id="id-of-app",
            role="user",
            nodes=1,
            in_config=True,
            status="ok",
            image=text,
            settings={"labels": {"team": text}, "taints": [text]},
        )
        outdated = Outdated(name="app", cloud="", version="", next_minor="", unchecked=[text], unread=[text])
        outdated.blockers = [UpgradeBlocker(kind="held-pool", name="app", reason=text)]
        outdated.pools = [PoolVersion(name="app", version="", held=False, image=text, newest_image=None)]
        return ClusterReport(
            key="app",
            cloud="",
            name="app",
            pools=[pool],
            predecessors={"image": "app-1"},
            disruptions=disruptions,
            drift=[Drift(cluster="app", pool="app", cloud_name="app-1", kind="changed", differences=[text])],
            unread=[text],
            images={"app": Change(before=text, after=text)},
            outdated=outdated,
            preflight=Preflight(
                blockers=[problem],
                warnings=[problem],
                allowed=[problem],
                disruptions=disruptions,
                unchecked=text,
            ),
        )

    clear = report(f"see {secret}")
    assert (
        Secrets([secret]).redact_report(clear).model_dump_json() == report("see [secret]").model_dump_json()
    )
    assert clear == report(f"see {secret}")
