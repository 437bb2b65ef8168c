"""A plan is `ok` exactly when `up` goes on, and `up` deploys what was planned or nothing."""

import io
import json
from pathlib import Path

import pulumi as sdk
import pytest

from nodepools.problem import Problem
from nodepools.run import approval
from nodepools.run.kind import REPORT_DIR
from nodepools.run.report import WorkloadProblem, load_findings
from nodepools.spec import UserError
from nodepools_cli.api import Project
from nodepools_cli.main import main
from tests.command.previews import (
    BUDGET,
    BUDGET_JSON,
    NO_ROOM,
    REPLACEMENT,
    SHRINK,
    STACK,
    cluster,
    pool,
    report,
)
from tests.support.mocks import run_program

pytestmark = pytest.mark.slow
UNREACHABLE = "the API server cannot be reached"
BLIND = WorkloadProblem.of_cluster(Problem("unchecked", "main", UNREACHABLE, "open it"), overridable=True)
TAINT = [{"pool": "app", "reason": "the taint evicts"}]


@pytest.mark.parametrize(
    ("events", "reported", "without_flag", "with_flag"),
    [
        (SHRINK, {"preflight": {"blockers": [NO_ROOM]}}, False, True),
        (SHRINK, {"preflight": {"blockers": [BLIND, BUDGET]}}, False, False),
        (SHRINK, {"preflight": {"allowed": [BUDGET]}, "disruptions": TAINT}, True, True),
        ([*cluster(), *pool("replace")], {}, False, False),
    ],
)
def test_plan_and_up_agree(pulumi, capsys, events, reported, without_flag, with_flag):
    for flags, ok in (([], without_flag), (["--allow-disruption"], with_flag)):
        pulumi.plays(events=events, reports=[report(**reported)])
        assert main(["plan", "--format", "json", *flags]) == (not ok)
        (stack,) = json.loads(capsys.readouterr().out)["stacks"]
        assert (stack["ok"], stack["refusal"] is None, stack["previewOk"]) == (ok, ok, bool(reported))
        assert main(["up", "--yes", *flags]) == (not ok)
        assert len(pulumi.calls("up")) == ok
        capsys.readouterr()


def test_a_blocker_of_the_whole_cluster_is_shown_once(pulumi, capsys):
    pulumi.plays(events=SHRINK, reports=[report(preflight={"blockers": [BLIND], "unchecked": UNREACHABLE})])
    for flags, start in (([], "blocker:"), (["--allow-disruption"], "allowed: by --allow-disruption:")):
        main(["plan", *flags])
        text = " ".join(capsys.readouterr().out.split())
        assert f"{start} cluster main: {UNREACHABLE}" in text and text.count(UNREACHABLE) == 1


def test_the_plan_shows_each_fate_and_what_consent_lifts(pulumi, capsys):
    names = {"moves": "a/web", "finishes": "a/job", "goes with its node": "a/logs", "may be lost": "a/db"}
    fates = [{"workload": name, "pool": "app", "pods": 2, "fate": fate} for fate, name in names.items()]
    preflight = {"fates": fates, "allowed": [BUDGET]}
    pulumi.plays(events=REPLACEMENT, reports=[report(to_drain=["app-old"], preflight=preflight)])
    for name in ("text", "markdown"):
        assert main(["plan", "--format", name]) == 0
        text = capsys.readouterr().out
        assert all(f"2 pods: 2 of {workload}" in text for workload in names.values())
        assert f"by `drain.allowDisruption`: shop/web on main/app: {BUDGET_JSON['reason']}" in text
    main(["plan", "--format", "json"])
    (found,) = json.loads(capsys.readouterr().out)["stacks"][0]["clusters"]
    assert (found["fates"], found["allowed"]) == (fates, [BUDGET_JSON])


SHARED = "config: {nodepools:clusters: {main: {tags: {team: %s}}}}"
EXTENDING = f"{STACK}  nodepools:extends: [base.yaml]\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Pulumi.dev.yaml", EXTENDING.replace("1.35", "1.36")),
        ("Pulumi.dev.yaml", f"{EXTENDING}  digitalocean:token: {{secure: other}}\n"),
        ("base.yaml", SHARED % "b"),
        ("policies/dev.json", '{"all": "disabled"}'),
        ("Pulumi.yaml", "name: nodepools\nruntime: python\noptions: {refresh: always}\n"),
        ("transformations.py", "DISK = 200"),
        ("policies/own_rules.py", "RULES = []"),
    ],
)
def test_up_refuses_a_plan_whose_config_has_changed(pulumi, name, text):
    Path("policies").mkdir()
    Path("policies/PulumiPolicy.yaml").write_text("runtime: python\n")
    Path("policies/dev.json").write_text('{"all": "mandatory"}')
    Path("base.yaml").write_text(SHARED % "a")
    Path("Pulumi.dev.yaml").write_text(EXTENDING)
    with Project() as project:
        stack = project.stack("dev")
        plan = stack.plan()
        Path(name).write_text(text)
        for same in (stack, project.stack("dev")):
            with pytest.raises(UserError, match="no longer the one that was planned"):
                same.up(plan)
        assert not pulumi.calls("up")
        stack.up(stack.plan())


def test_up_takes_only_a_plan_of_its_stack_and_flags_and_minds_no_comment(pulumi):
    Path("Pulumi.other.yaml").write_text(STACK)
    with Project() as project:
        stack = project.stack("dev")
        plan = stack.plan()
        with pytest.raises(UserError, match="is for stack dev, not other"):
            project.stack("other").up(plan)
        with pytest.raises(UserError, match="without `refresh`"):
            stack.up(plan, refresh=True)
        assert not pulumi.calls("up")
        Path("Pulumi.dev.yaml").write_text(f"# approved\nencryptionsalt: x\n{STACK}")
        assert stack.up(plan).ok


def test_an_edit_at_the_prompt_is_not_deployed(pulumi, monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            Path("Pulumi.dev.yaml").write_text(STACK.replace("1.35", "1.36"))
            return "y\n"

    pulumi.plays(events=SHRINK, reports=[report()])
    monkeypatch.setattr("sys.stdin", Terminal())
    assert main(["up"]) == 1
    assert approval.CHANGED in capsys.readouterr().err and not pulumi.calls("up")


def test_the_program_deploys_only_the_clusters_that_it_previewed(tmp_path, monkeypatch):
    entry = {"cloud": "digitalocean", "region": "fra1", "version": "1.35"}
    entry["pools"] = {"app": {"size": "s-2vcpu-4gb"}}
    monkeypatch.setenv(REPORT_DIR, str(tmp_path))
    run_program({"main": entry})
    monkeypatch.setenv("NODEPOOLS_APPROVED_CONFIG", approval.saved_digest(tmp_path))
    assert run_program({"main": entry})
    with pytest.raises(sdk.RunError, match="no longer the one that was planned"):
        run_program({"main": entry | {"version": "1.36"}})


def test_the_program_hands_over_the_findings_of_its_refusal(tmp_path, monkeypatch):
    pools = {"app": {"size": "s-2vcpu-4gb", "count": -1}, "web": {"size": "s-2vcpu-4gb", "cuont": 1}}
    monkeypatch.setenv(REPORT_DIR, str(tmp_path))
    with pytest.raises(sdk.RunError) as error:
        run_program({"main": {"cloud": "digitalocean", "region": "fra1", "version": "1.35", "pools": pools}})
    count, typo = sorted(load_findings(tmp_path)[str(error.value)])
    assert count.startswith("clusters.main.pools.app.count") and "cuont" in typo


def test_the_program_hands_over_the_findings_in_a_file_too(tmp_path, monkeypatch):
    monkeypatch.setenv(REPORT_DIR, str(tmp_path))
    with pytest.raises(sdk.RunError) as error:
        run_program({}, extends=["missing.yaml"])
    (finding,) = load_findings(tmp_path)[str(error.value)]
    assert "missing.yaml" in finding
