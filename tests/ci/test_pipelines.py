"""The pipelines in examples/ci: linted, and their scripts run with recorders for `nodepools` and `gh`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nodepools_cli.commands.init import TEMPLATES
from nodepools_cli.parser import build_parser
from nodepools_sandbox.tools import ensure

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "ci"
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in EXAMPLES.glob("github/workflows/*.yml")}
JENKINSFILE = (EXAMPLES / "Jenkinsfile").read_text()
COMMAND = re.compile(r"\bnodepools [a-z]")
# `stacks` runs for real, since scripts read its output.
NODEPOOLS = f"""#!/bin/sh
{{ printf '%s\\t' "$@"; echo; }} >> calls
[ "$1" != stacks ] || exec {shlex.quote(sys.executable)} -m nodepools_cli "$@"
echo report
exit "${{STATUS:-0}}"
"""
GH = """#!/bin/sh
case $* in
*--paginate*) printf %s "$FOUND" ;;
*/environments/*) exec cat "environments/${2##*/}" ;;
*) { printf '%s\\t' "$@"; echo; } >> calls ;;
esac
"""
OTHERS = ["dev", "nonprod", "product-search"]
# `eu` is production by its policy file.
PRODUCTION = ["Production", "eu-prod", "eu", "live", "prd", "prod-us"]


def scripts(workflow):
    return [
        step["run"] for job in workflow["jobs"].values() for step in job.get("steps", ()) if "run" in step
    ]


def script(workflow, holding):
    (found,) = (text for text in scripts(WORKFLOWS[workflow]) if holding in text)
    return found


def parse(arguments):
    return build_parser(arguments[:1]).parse_args(arguments)


@pytest.fixture
def shell(tmp_path):
    """Runs a script as a runner would, in a project with those stacks. Gives its status and its calls."""
    tools = tmp_path / ".venv" / "bin"
    tools.mkdir(parents=True)
    for name, text in {"nodepools": NODEPOOLS, "gh": GH}.items():
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    (tmp_path / "Pulumi.yaml").write_text("name: project\n")
    shutil.copytree(TEMPLATES / "policies", tmp_path / "policies")
    for name in (*OTHERS, *PRODUCTION):
        chosen = "prod" if name == "eu" else "dev"
        (tmp_path / f"Pulumi.{name}.yaml").write_text(f"config: {{'nodepools:policyConfig': {chosen}}}\n")

    def run(text, **variables):
        (tmp_path / "calls").write_text("")
        env = {"PATH": f"{tools}:{os.defpath}", "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
        command = ["bash", "-eo", "pipefail", "-c", text]
        status = subprocess.run(command, cwd=tmp_path, env=env | variables).returncode
        return status, [line.split("\t")[:-1] for line in (tmp_path / "calls").read_text().splitlines()]

    return run


LIMITED = {"deployment_branch_policy": {"custom_branch_policies": True}, "protection_rules": []}
REVIEWED = LIMITED | {"protection_rules": [{"type": "branch_policy"}, {"type": "required_reviewers"}]}


@pytest.fixture
def environments(tmp_path):
    """What GitHub's API says of each stack's environment, a file each."""
    (folder := tmp_path / "environments").mkdir()
    for name in (*OTHERS, *PRODUCTION):
        (folder / name).write_text(json.dumps(REVIEWED))
    return folder


@pytest.mark.engine
@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("plan", "", "", ""),
        ("apply", "[check, dev]", "[check, staging]", "does not exist"),
        ("apply", "stacks:", "only:", 'input "only" is not defined'),
        ("plan", "--format github", "${{ github.head_ref }}", "potentially untrusted"),
        ("fleet", '--stack="$STACK" --yes', "--stack=$STACK --yes", "SC2086"),
    ],
)
def test_actionlint_accepts_the_workflows_and_rejects_broken_ones(tmp_path, file, old, new, complaint):
    shutil.copytree(EXAMPLES / "github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    path = tmp_path / ".github" / "workflows" / f"{file}.yml"
    path.write_text(path.read_text().replace(old, new))
    tools = ensure("actionlint", "shellcheck") / "bin"
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", "-pyflakes="]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == bool(complaint), done.stdout + done.stderr
    assert complaint in done.stdout


def test_every_command_line_in_the_workflows_parses(shell, environments):
    texts = [text for workflow in WORKFLOWS.values() for text in scripts(workflow) if COMMAND.search(text)]
    calls = {
        (text, *call)
        for text in texts
        for command in (("plan", "up", "drift", "outdated") if "$COMMAND" in text else ("",))
        for call in shell(text, COMMAND=command, STACK="dev", STACKS="")[1]
    }
    assert len(calls) == len(COMMAND.findall("\n".join(texts)))
    assert {parse(call[1:]).subcommand for call in calls} == {
        "validate",
        "stacks",
        "plan",
        "up",
        "drift",
        "outdated",
    }


def test_every_command_line_in_the_jenkinsfile_parses_and_dev_goes_first(shell):
    found = re.findall(r"(?s)(?:sh|script:) ('''|')(.*?)\1", JENKINSFILE)
    parsed = [parse(call) for _, text in found if COMMAND.search(text) for call in shell(text)[1]]
    assert len(parsed) == len(COMMAND.findall(JENKINSFILE))
    deployed = [(args.stack, args.yes) for args in parsed if args.subcommand == "up"]
    assert deployed == [(OTHERS, True), (PRODUCTION, True)]


def test_a_wrong_flag_would_be_noticed(shell):
    _, (call,) = shell(script("fleet", "--yes").replace("--yes", "--approve"), COMMAND="up", STACK="dev")
    with pytest.raises(SystemExit):
        parse(call)


def test_apply_deploys_each_stack_once_and_prod_last(shell, tmp_path):
    jobs = WORKFLOWS["apply"]["jobs"]
    for given in (jobs["dev"]["with"], jobs["prod"]["with"]):
        shell(script("fleet", "matrix="), STACKS=given["stacks"])
    lines = (tmp_path / "output").read_text().splitlines()
    matrices = [json.loads(line.removeprefix("matrix=")) for line in lines]
    assert matrices == [{"stack": OTHERS}, {"stack": PRODUCTION}]
    assert (jobs["dev"]["needs"], jobs["prod"]["needs"]) == ("check", ["check", "dev"])


@pytest.mark.parametrize(
    ("stack", "settings", "variables", "complaint"),
    [
        ("dev", LIMITED, {}, ""),
        ("live", LIMITED, {}, "the environment live has no required reviewer"),
        ("eu", LIMITED, {}, "the environment eu has no required reviewer"),
        ("live", LIMITED, {"APPROVAL": "none"}, ""),
        ("dev", REVIEWED | {"deployment_branch_policy": None}, {}, "any branch can use the environment dev"),
        ("dev", None, {}, "cannot read the environment dev"),
        ("dev", LIMITED, {"SHARED": "true"}, "any pull request can read"),
    ],
)
def test_nothing_deploys_while_an_environment_is_open(
    shell, environments, capfd, stack, settings, variables, complaint
):
    (environments / stack).unlink()
    if settings:
        (environments / stack).write_text(json.dumps(settings))
    assert shell(script("apply", "/environments/"), **variables)[0] == bool(complaint)
    printed = capfd.readouterr().out
    assert complaint in printed and printed.count("::error::") == bool(complaint)


def test_a_job_that_only_reads_is_passed_no_deploying_token():
    given = {
        name: set(job["secrets"])
        for workflow in WORKFLOWS.values()
        for name, job in workflow["jobs"].items()
        if "secrets" in job
    }
    assert given.keys() == {"plan", "drift", "outdated", "dev", "prod"}
    for name in ("plan", "drift", "outdated"):
        assert given[name] & (given["dev"] | given["prod"]) == {"PULUMI_CONFIG_PASSPHRASE"}


@pytest.mark.parametrize(("command", "status"), [("plan", 1), ("up", 1), ("drift", 3), ("outdated", 3)])
def test_a_job_fails_with_its_command(shell, command, status):
    assert shell(script("fleet", "--yes"), COMMAND=command, STACK="dev", STATUS=str(status))[0] == status


def test_nothing_cancels_a_deployment():
    assert WORKFLOWS["apply"]["concurrency"]["cancel-in-progress"] is False
    assert WORKFLOWS["fleet"]["jobs"]["stack"]["strategy"]["fail-fast"] is False
    groups = [WORKFLOWS[name]["concurrency"]["group"] for name in ("plan", "apply", "drift", "outdated")]
    assert len(set(groups)) == len(groups)


def test_no_script_holds_an_expression_and_only_the_comment_writes():
    assert not [text for workflow in WORKFLOWS.values() for text in scripts(workflow) if "${{" in text]
    writes = {
        (name, scope)
        for workflow in WORKFLOWS.values()
        for name, job in workflow["jobs"].items()
        for scope, level in job["permissions"].items()
        if level == "write" and scope != "id-token"
    }
    assert writes == {("comment", "pull-requests")}


@pytest.mark.parametrize(
    ("found", "path", "method"), [("", "7/comments", "POST"), ("42", "comments/42", "PATCH")]
)
def test_the_comment_is_made_once_then_updated_and_always_fits(shell, tmp_path, found, path, method):
    for stack, text in {"a": "a" * 60_000, "b": "b" * 60_000, "c": "$(touch ran)"}.items():
        (tmp_path / f"plan-{stack}.md").write_text(text)
    status, (call,) = shell(script("plan", "gh api"), FOUND=found, NUMBER="7", GITHUB_REPOSITORY="o/r")
    assert (status, call[1:4]) == (0, [f"repos/o/r/issues/{path}", "--method", method])
    comment = (tmp_path / "comment.md").read_text()
    assert 60_000 < len(comment) <= 65_536
    assert "$(touch ran)" in comment and "do not fit here: 1." in comment
