"""The text of a report comes from its problems' fields, whatever they say."""

from nodepools.problem import Problem
from nodepools_cli.fit import FitReport, Placement
from nodepools_cli.render.fit import fit_text


def test_only_the_fix_gets_a_line_of_its_own():
    refusal = Problem("unschedulable", "default/a", "It says Fix: nothing", "add a pool")
    placement = Placement(
        name="default/a",
        kind="Pod",
        source="a.yaml:1",
        fits=False,
        pools=[],
        allowed_pools=[],
        pods=1,
        placed=0,
        refusal=refusal,
    )
    report = FitReport(cluster="c", workloads=[placement], skipped={})
    assert "\n  It says Fix: nothing.\n  Fix: add a pool\n" in fit_text(report)
    assert report.to_json()["workloads"][0]["reason"] == "It says Fix: nothing. Fix: add a pool"
