"""The stack's policy file holds under plain Pulumi, with the pack and without it."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from pulumi import automation

import nodepools
from nodepools_cli.main import main
from tests.support.rig import cluster

pytestmark = pytest.mark.engine
PACK = ("--policy-pack", "policies")
CAP = {"node-ceiling": {"maxNodes": 1}}
OVER_CAP = "grow past 1 nodes"
OWN_RULE = """
from pulumi_policy import PolicyConfigSchema, PolicyPack, ResourceValidationPolicy

from nodepools_policy import policies


def check(args, report):
    if args.resource_type.endswith("DoksNodePoolComponent"):
        report(f"Ask {args.get_config()['team']} first.", None)


schema = PolicyConfigSchema({"team": {"type": "string", "default": "nobody"}})
own = ResourceValidationPolicy("-".join(["ask", "first"]), "Nobody was asked.", check, config_schema=schema)
PolicyPack("nodepools", [*policies(), own])
"""


def write(name, policies):
    Path(name).write_text(json.dumps(policies, indent=2))


def configure(rig, stack="dev", file=None, **keys):
    """A stack of one DOKS cluster, whose system pool has two nodes."""
    rig.clusters = None
    config = {"clusters": {"doks": cluster("doks", app={})}, **keys}
    text = yaml.safe_dump({"config": {f"nodepools:{key}": value for key, value in config.items()}})
    Path(file or f"Pulumi.{stack}.yaml").write_text(text)


def test_the_pack_takes_levels_options_and_exemptions_from_the_file_that_the_stack_names(rig):
    exempt = [{"resource": "doks/system", "reason": "A test"}]
    team = {
        "restricted-api-endpoint": "mandatory",
        "system-pool-size": {"minNodes": 3, "enforcementLevel": "disabled"},
        "node-ceiling": {"maxNodesPerPool": 0, "enforcementLevel": "advisory", "exemptions": exempt},
        "ask-first": {"team": "platform"},
    }
    write("policies/team.json", team)
    Path("policies/__main__.py").write_text(OWN_RULE)
    Path("base.yaml").write_text("config:\n  nodepools:policyConfig: team\n")
    configure(rig, extends=["base.yaml"])
    words = rig.pulumi("preview", *PACK, expect=1).words
    assert words.count("[mandatory]") == words.count("that every address can reach") == 1
    assert words.count("can grow past 0 nodes") == 1 and 'Pool "app"' in words
    assert "fewer than 3" not in words and "Ask platform first" in words


def test_a_file_on_the_command_line_replaces_only_the_entries_that_it_has(rig):
    write("policies/dev.json", {"node-ceiling": "advisory", "required-labels": {"keys": ["team"]}})
    write("given.json", CAP)
    configure(rig)
    words = rig.pulumi("preview", *PACK, "--policy-pack-config", "given.json", expect=1).words
    assert "[mandatory] node-ceiling" in words and OVER_CAP in words and "lacks the labels team" in words


def test_the_pack_refuses_a_slip_in_either_file(rig):
    configure(rig)
    Path("policies/__main__.py").write_text(OWN_RULE)
    write("given.json", {"imdsv2": "advisory", "node-celing": "mandatory", "ask-first": {"teem": "a"}})
    words = rig.pulumi("preview", *PACK, "--policy-pack-config", "given.json", expect=1).words
    assert "given.json:3: node-celing" in words and "did you mean node-ceiling?" in words
    assert "given.json:5: ask-first.teem" in words and "did you mean team?" in words
    write("policies/dev.json", {"ask-frist": "mandatory"})
    text = rig.nodepools("plan", expect=1).words
    assert "policies/dev.json:2" in text and "did you mean ask-first?" in text and "Policies pass" not in text


def test_a_violation_stops_plain_up_but_not_looking_or_destroying(rig):
    configure(rig)
    rig.up()
    rig.journal()
    write("policies/dev.json", CAP)
    assert rig.up(expect=1).words.count(OVER_CAP) == 1
    assert rig.journal() == []
    assert "system" in rig.nodepools("status").out
    Path("policies/dev.json").write_text("{")
    rig.nodepools("drift")
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


@pytest.mark.exhaustive
def test_a_violation_stops_no_mending(rig):
    configure(rig)
    rig.up()
    write("policies/dev.json", CAP)
    rig.nodepools("outdated", expect=3)
    rig.nodepools("recover")
    rig.pulumi("refresh", "--yes", "--skip-preview")
    node = rig.get("doks", "/api/v1/nodes?labelSelector=nodepools%2Fpool%3Dapp")[0]["metadata"]["name"]
    rig.nodepools("nodes", "replace", node, "--yes")
    assert node not in [item["metadata"]["name"] for item in rig.get("doks", "/api/v1/nodes")]
    rig.nodepools("destroy")


@pytest.mark.exhaustive
def test_a_targeted_run_is_held_to_the_file(rig):
    configure(rig)
    rig.up()
    write("policies/dev.json", CAP)
    pool = next(item["urn"] for item in rig.state() if item["type"].endswith("KubernetesNodePool"))
    assert rig.up(*PACK, "--target", pool, expect=1).words.count(OVER_CAP) == 1


@pytest.mark.exhaustive
def test_production_needs_a_file_which_may_be_on_the_command_line(rig):
    configure(rig, "eu-prod")
    for flags in (PACK, ()):
        words = rig.pulumi("preview", *flags, stack="eu-prod", expect=1).words
        assert words.count("`nodepools:policyConfig: prod`") == 1
    rig.pulumi("preview", *PACK, "--policy-pack-config", "policies/dev.json", stack="eu-prod")


@pytest.mark.exhaustive
@pytest.mark.parametrize("with_pack", [True, False])
@pytest.mark.parametrize("start", ["--cwd", "subfolder"])
def test_the_file_is_found_from_any_folder(rig, start, with_pack):
    project = yaml.safe_load(Path("Pulumi.yaml").read_text()) | {"stackConfigDir": "stacks"}
    project["config"] = {"nodepools:policyConfig": {"value": "dev"}}
    Path("Pulumi.yaml").write_text(yaml.safe_dump(project))
    Path("stacks").mkdir()
    Path("base.yaml").write_text("config:\n  nodepools:policyConfig: team\n")
    configure(rig, file="stacks/Pulumi.dev.yaml", extends=["base.yaml"])
    write("policies/team.json", CAP)
    folder = rig.sandbox.workspace(rig.folder, "dev")
    cwd, flags, pack = folder.parent, ["-C", folder.name], "policies"
    if start == "subfolder":
        cwd, flags, pack = folder / "stacks", [], "../policies"
    flags += ["--policy-pack", pack] if with_pack else []
    command = ["pulumi", "preview", "--non-interactive", *flags]
    done = subprocess.run(command, cwd=cwd, env=rig.sandbox.env, capture_output=True, text=True)
    assert done.returncode and " ".join(done.stdout.split()).count(OVER_CAP) == 1, done.stdout + done.stderr
    assert ("[mandatory]" in done.stdout) == with_pack


@pytest.mark.exhaustive
@pytest.mark.parametrize("program", [None, nodepools.deploy], ids=["local", "inline"])
def test_the_automation_api_is_held_to_the_file(rig, program, monkeypatch, tmp_path):
    write("policies/team.json", CAP)
    configure(rig)
    folder = rig.sandbox.workspace(rig.folder, "dev")
    monkeypatch.chdir(tmp_path)
    for name, value in rig.sandbox.env.items():
        monkeypatch.setenv(name, value)
    stack = automation.Stack.select("dev", automation.LocalWorkspace(work_dir=str(folder), program=program))
    stack.set_config("nodepools:policyConfig", automation.ConfigValue("team"))
    with pytest.raises(automation.CommandError, match=OVER_CAP):
        stack.up()
    assert rig.cloud.resources() == []


@pytest.mark.exhaustive
def test_a_plan_says_why_the_pack_cannot_be_loaded(rig):
    configure(rig)
    Path("policies/__main__.py").write_text(f"import acme_policies\n{OWN_RULE}")
    words = rig.nodepools("plan", expect=1).words
    assert "No module named 'acme_policies'" in words and "Policies pass" not in words


@pytest.mark.exhaustive
def test_the_sandbox_leaves_the_policies_of_your_own_program_to_the_run(rig):
    rig.clusters = None
    Path("Pulumi.eu-prod.yaml").write_text("config: {}\n")
    Path("__main__.py").write_text("")
    command = ("sandbox", "exec", "--stack", "eu-prod", "--", "pulumi", "preview", *PACK)
    assert main([*command, "--policy-pack-config", "policies/prod.json"]) == 0
    assert main(list(command)) != 0
