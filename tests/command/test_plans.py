"""What `plan` and `up` make of a preview, with a scripted engine."""

import io
import json
import re

import pytest
import yaml

from nodepools.run.kind import ALLOW_DISRUPTION
from nodepools.spec import UserError, stackfile
from nodepools_cli.api import Project
from nodepools_cli.main import main
from tests.command.previews import (
    BUDGET,
    BUDGET_JSON,
    NO_ROOM,
    POOL,
    REPLACEMENT,
    SHRINK,
    cluster,
    control_plane,
    pool,
    problem,
    report,
    says,
    urn,
)

SINGLE = problem("shop/db", "it has one replica")
slow = pytest.mark.slow


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([*arguments, "--stack", "dev"]) == status
        return capsys.readouterr()

    return run


def planned():
    with Project() as project:
        return project.stack("dev").plan()


def test_an_update_does_not_name_the_inputs_that_are_only_bookkeeping(pulumi):
    old, new = {"agentPoolProfiles": [{"name": "default"}]}, {"tags": {"team": "shop"}}
    update = control_plane("azure-native:containerservice:ManagedCluster", old, new)
    pulumi.plays(events=cluster() + update, reports=[report()])
    assert [step.properties for step in planned().clusters[0].steps] == [("tags",)]


def test_blockers_fail_the_plan_and_are_in_its_json(pulumi, run):
    moves = [{"workload": "shop/web", "pool": "app", "pods": 3, "extraPods": 1, "reason": ""}]
    preflight = {"blockers": [BUDGET], "warnings": [SINGLE], "moves": moves, "peak_nodes": 7}
    logged = says("warning", "another")
    pulumi.plays(events=REPLACEMENT + logged, reports=[report(to_drain=["app-old"], preflight=preflight)])
    (stack,) = json.loads(run("plan", "--format", "json", status=1).out)["stacks"]
    (found,) = stack["clusters"]
    assert [found[key] for key in ("blockers", "warnings", "moves", "peakNodes", "unchecked")] == [
        [BUDGET_JSON],
        [{"workload": "shop/db", "pool": "app", "reason": "it has one replica"}],
        moves,
        7,
        None,
    ]
    assert (found["pools"][0]["action"], found["pools"][0]["notes"]) == ("replace", ["drained first"])
    assert stack["warnings"] == ["another"]


@slow
def test_up_neither_asks_nor_deploys_while_there_is_a_blocker(pulumi, run, monkeypatch):
    pulumi.plays(events=REPLACEMENT, reports=[report(to_drain=["app-old"], preflight={"blockers": [BUDGET]})])
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    for flags in ([], ["--allow-disruption"]):
        out, err = run("up", *flags, status=1)
        assert (out + err).count(f"shop/web on main/app: {BUDGET_JSON['reason']}") == 1
        assert "error: dev: nothing was changed\n" in err and "[y/N]" not in err
    (stack,) = json.loads(run("up", "--format", "json", status=1).out)["stacks"]
    assert BUDGET_JSON["reason"] in stack["error"]
    with Project() as project, pytest.raises(UserError, match="shop/web"):
        project.stack("dev").up(allow_disruption=True)
    assert not pulumi.calls("up")


@slow
def test_only_the_flag_lifts_a_blocker_of_an_edit_in_place(pulumi, run, monkeypatch):
    monkeypatch.setenv(ALLOW_DISRUPTION, "1")
    preflight = {"blockers": [NO_ROOM], "nodes_to_remove": {"app": ["n1"]}}
    preflight["abandoned"] = {"app": ["shop/web"]}
    pulumi.plays(events=SHRINK, reports=[report(preflight=preflight)])
    out, err = run("up", "--yes", status=1)
    assert "pass --allow-disruption" in err and "main/app go outside their disruption budgets" in out
    assert "shop/web will go with those nodes" in " ".join(out.split())
    run("up", "--yes", "--allow-disruption")
    assert [call["env"][ALLOW_DISRUPTION] for call in pulumi.calls("preview") + pulumi.calls("up")] == [
        "",
        "1",
        "1",
    ]


@slow
def test_a_shrink_is_an_update_that_names_its_nodes_and_needs_no_flag(pulumi, run, monkeypatch):
    monkeypatch.setenv(ALLOW_DISRUPTION, "1")
    pulumi.plays(events=SHRINK, reports=[report(preflight={"nodes_to_remove": {"app": ["n1", "n3"]}})])
    (found,) = json.loads(run("up", "--yes", "--format", "json").out)["stacks"][0]["clusters"]
    assert (found["blockers"], found["disruptions"]) == ([], [])
    assert [
        found["pools"][0][key] for key in ("action", "nodesToRemove", "notes", "evictsOutsideBudgets")
    ] == [
        "update",
        ["n1", "n3"],
        ["drains and removes n1, n3"],
        False,
    ]
    assert [call["env"][ALLOW_DISRUPTION] for call in pulumi.calls("up")] == [""]


@pytest.mark.parametrize(
    ("reported", "drain", "engine_retains", "note", "ok"),
    [
        ({"retained": ["app-old"]}, True, False, "deleted with its pods on it", False),
        pytest.param(
            {"retained": ["app-old"]}, False, False, "deleted with its pods on it", False, marks=slow
        ),
        pytest.param({}, True, False, "deleted with its pods on it", False, marks=slow),
        pytest.param({}, False, False, "deleted with its pods on it", True, marks=slow),
        pytest.param({"pools": []}, True, False, "already gone from the cloud", True, marks=slow),
        pytest.param({"to_drain": ["app-old"]}, True, False, "drained first", True, marks=slow),
        ({"retained": ["app-old"]}, True, True, "app-old leaves the stack and keeps running", True),
    ],
)
def test_the_engine_and_the_program_must_agree_on_a_pool_that_leaves(
    pulumi, reported, drain, engine_retains, note, ok
):
    # The component's own `retain` says the opposite each time, and must not count.
    pulumi.plays(
        events=[*cluster(drain={"enabled": drain}), *pool("delete", retain=not engine_retains)],
        reports=[report(**reported)],
        resources=[{"urn": urn(POOL, "app-old-me"), "retainOnDelete": engine_retains}],
    )
    plan = planned()
    assert (plan.clusters[0].pools[0].notes, plan.ok) == ([note], ok)
    assert ok or "would delete the pool app-old of cluster main" in plan.refusal(allow_disruption=True)


@slow
def test_a_retained_pool_is_not_said_to_be_deleted(pulumi, run):
    pulumi.plays(
        events=[*cluster(), *pool("delete")],
        reports=[report(retained=["app-old"])],
        resources=[{"urn": urn(POOL, "app-old-me"), "type": POOL, "retainOnDelete": True}],
    )
    assert "[dev] releasing KubernetesNodePool app-old-me" in run("up", "--yes", "--verbose").err


@slow
def test_an_entry_that_is_refused_before_any_step_gives_its_error(pulumi, run):
    exited = says("error", "an unhandled error occurred: program exited with non-zero exit code: 1")
    pulumi.plays(events=[*says("error", "clusters.new: set `owner: me`"), *exited], fails=["preview"])
    assert "The preview failed.\nerror: clusters.new: set `owner: me`\n" in run("plan", status=1).out
    assert "nothing was changed" in run("up", "--yes", status=1).err and not pulumi.calls("up")


@slow
def test_only_a_preview_skips_checkpoints(pulumi, run):
    pulumi.plays(events=SHRINK, reports=[report(preflight={"nodes_to_remove": {"app": ["n1"]}})])
    run("up", "--yes")
    calls = pulumi.calls("preview") + pulumi.calls("up")
    assert [call["env"].get("PULUMI_SKIP_CHECKPOINTS") for call in calls] == ["true", None]


@slow
def test_no_refresh_or_destroy_runs_the_program(pulumi, run, monkeypatch):
    names = ("PULUMI_RUN_PROGRAM", "PULUMI_OPTION_RUN_PROGRAM")
    for name in names:
        monkeypatch.setenv(name, "true")
    run("destroy", "--yes")
    run("recover", "--yes")
    run("up", "--yes", "--refresh")
    for command in ("preview", "up", "refresh", "destroy"):
        assert {call["env"][name] for call in pulumi.calls(command) for name in names} == {"false"}


@slow
def test_a_failed_update_says_when_it_cannot_lift_the_cordons(pulumi, run):
    pulumi.plays(events=cluster(), reports=[report(nodes_marked=True)], fails=["up"])
    told = run("up", "--yes", status=1).err
    assert "Nodes of cluster main may still be cordoned (the state holds no credentials" in told
    assert "kubectl uncordon" in told
    pulumi.plays(events=[*cluster(), *says("info", "cordoning app")], reports=[report()], fails=["up"])
    assert "cordoned" not in run("up", "--yes", status=1).err


HOSTILE = "a\x1b]0;t\x07\x08\r\x00\x7f\x85\x9b\u202e\u2066\u2028z"
RAW = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028]")


@slow
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        *((["plan", "--format", name], 0) for name in ("text", "markdown", "json")),
        (["status"], 0),
        (["drift"], 3),
        (["up", "--yes"], 1),
    ],
)
def test_no_control_character_leaves_a_command(pulumi, run, arguments, status):
    drift = {
        "cluster": "main",
        "pool": HOSTILE,
        "cloud_name": "x",
        "kind": "changed",
        "differences": [HOSTILE],
    }
    preflight = {
        "warnings": [problem(HOSTILE, "why")],
        "moves": [{"workload": HOSTILE, "pool": "app", "pods": 1}],
        "fates": [{"workload": HOSTILE, "pool": "app", "pods": 1, "fate": "moves"}],
    }
    policy = {"policyName": "p", "enforcementLevel": "advisory", "message": HOSTILE}
    pulumi.plays(
        events=[*SHRINK, *says("warning", HOSTILE), *says("info", HOSTILE), {"policyEvent": policy}],
        reports=[report({"team": HOSTILE}, drift=[drift], preflight=preflight)],
        fails=["up"],
    )
    text = "".join(run(*arguments, status=status))
    assert "202e" in text and not RAW.search(text)


def test_no_control_character_leaves_an_error_or_an_import(pulumi, capsys):
    assert main(["init", f"Pulumi.yaml/{HOSTILE.replace(chr(0), '')}", "--cloud", "doks"]) == 1
    source = {
        "apiVersion": "eksctl.io/v1alpha5",
        "kind": "ClusterConfig",
        "metadata": {"name": "shop", "region": "us-east-1", "version": "1.34"},
        "managedNodeGroups": [
            {"name": "app", "instanceType": "m5.large", "preBootstrapCommands": ["a\u202ez"]}
        ],
    }
    (pulumi.folder / "source.yaml").write_text(json.dumps(source))
    assert main(["import", "source.yaml"]) == 0
    out, err = capsys.readouterr()
    assert r"\x1b]0;t\x07" in err and not RAW.search(out + err)
    assert "a\u202ez" in json.dumps(yaml.safe_load(out), ensure_ascii=False)


@slow
def test_a_stack_file_that_cannot_be_read_is_refused_with_its_findings(pulumi, run, monkeypatch):
    # Under --sandbox it is refused as soon as the stack is opened.
    monkeypatch.setattr(Project, "stack", lambda *_: stackfile.load("Pulumi.dev.yaml").raise_errors())
    (pulumi.folder / "Pulumi.dev.yaml").write_text("config: [")
    verdict, finding = run("plan", status=1).out.strip().split("\n")
    assert verdict == "Stack dev: Refused." and finding.startswith("error: Pulumi.dev.yaml:")


@slow
def test_a_preview_that_fails_beside_a_violation_says_each_once(pulumi, run):
    policy = {"policyName": "ours", "enforcementLevel": "mandatory", "message": "too large"}
    pulumi.plays(events=[*says("error", "no token"), {"policyEvent": policy}], fails=["preview"])
    assert run("plan", status=1).out.strip().split("\n") == [
        "Stack dev: Blocked by 1 policy violation.",
        "error:  no token",
        "policy: ours: too large",
    ]
    assert planned().errors == ["no token\nours: too large"]
