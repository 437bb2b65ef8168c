"""The whole program against the sandbox, with the deployer's documented rights."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from nodepools_sandbox import Sandbox
from tests.judge.product import CATALOG, ROOT
from tests.live import checklist, workloads
from tests.support.processes import kill_family
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
exhaustive = pytest.mark.exhaustive
PROGRAM = [sys.executable, "-m", "tests.live"]


def report(home):
    (path,) = home.glob("nodepools/*/live-*/report.md")
    return path.read_text()


def results(home):
    """Each step's last result."""
    table = report(home).partition("## Steps")[2].partition("## Findings")[0]
    return {line.split(" | ")[0][2:]: line.split(" | ")[1] for line in table.strip().splitlines()[2:]}


def has_state(home):
    return any(home.glob("nodepools/*/live-*/private"))


@exhaustive
@pytest.mark.parametrize(
    ("cloud", "option", "more_steps"),
    [
        ("digitalocean", "--stack-file=", {}),
        ("aws", "--stack-file=examples/eks-production.yaml", {}),
        ("azure", "--stack-file=examples/aks-production.yaml", {}),
        ("aws", "--karpenter", {"karpenter": "passed", "interruption": "skipped"}),
        ("azure", "--karpenter", {"karpenter": "passed"}),
    ],
)
def test_a_stack_passes(cloud, option, more_steps, tmp_path):
    words = ["--sandbox", "--yes", "--cloud", cloud, option]
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "NODEPOOLS_SANDBOX_ROLE": "deployer"}
    done = subprocess.run([*PROGRAM, *words], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    always = {*checklist.STEPS, "destroy", "leftovers"} - {"karpenter", "interruption"}
    assert results(tmp_path) == dict.fromkeys(always, "passed") | more_steps
    text = report(tmp_path)
    assert "used the sandbox" in text.splitlines()[0] and "## Findings\n\nNone." in text, text
    moved = dict(re.findall(r"(?m)^\| ([a-z ]+) \|.*\| (\d) of 7 pods moved", text))
    assert (moved["tag"], moved["replacement"], moved["canary"]) == ("0", "7", "7") and moved["shrink"] != "0"
    assert not any(id_ in text for id_ in ("123456789012", "111122223333", "00000000-0000"))
    assert not has_state(tmp_path)
    with Sandbox(tmp_path / "nodepools/live-sandbox/clouds", CATALOG) as sandbox:
        assert sandbox.cloud.resources() == []


class Program:
    """Runs in a sandbox that the test holds open, and so can make misbehave."""

    def __init__(self, box, home):
        self.cloud, self.home, self._output = box.cloud, home, home / "output"
        assert box.pulumi_root
        self.env = box.env | {"XDG_STATE_HOME": str(home)}

    @property
    def text(self):
        return self._output.read_text()

    @contextmanager
    def started(self, *words, cloud="digitalocean", stdin=subprocess.DEVNULL):
        with self._output.open("w") as output:
            command = [*PROGRAM, "--in-sandbox", "--cloud", cloud, *words]
            streams = {"stdin": stdin, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, cwd=ROOT, env=self.env, start_new_session=True, **streams)
        try:
            yield process
        finally:
            kill_family(process)

    def run(self, *words, expect, **options):
        with self.started(*words, **options) as process:
            assert process.wait(900) == expect, self.text
        assert "Traceback" not in self.text

    def holds(self, operation):
        journal = self.cloud.journal
        eventually(lambda: any(entry.detail.get("held") == operation for entry in journal()), 600)

    def says(self, text, times=1):
        eventually(lambda: self.text.count(text) >= times, 600, text)

    def assert_nothing_is_left(self):
        assert self.cloud.resources() == [] and not has_state(self.home), self.text
        assert "The run did not pass. Nothing is left." in report(self.home)


@pytest.fixture
def program(box, tmp_path):
    return Program(box, tmp_path)


def test_with_no_terminal_it_says_the_account_and_the_cost_and_makes_nothing(program):
    program.run(expect=2)
    for part in (
        "Signed in to DigitalOcean team Sandbox team",
        "2 x s-2vcpu-4gb",
        "these cost $0.",
        "add YES=1",
        "Nothing was made",
    ):
        assert part in program.text
    assert {entry.operation for entry in program.cloud.journal()} == {"read"} and not has_state(program.home)


@exhaustive
def test_without_the_rights_to_look_for_leftovers_it_makes_nothing(tmp_path):
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "NODEPOOLS_SANDBOX_ROLE": "reviewer"}
    words = ["--sandbox", "--yes", "--cloud", "digitalocean"]
    done = subprocess.run([*PROGRAM, *words], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and "403" in done.stderr and "docs/permissions.md" in done.stderr
    assert not has_state(tmp_path)


def test_a_failed_deployment_is_destroyed_though_it_is_protected(program):
    program.cloud.add_fault("quota", operation="create", resource="spare")
    program.run("--yes", expect=1)
    assert {entry.role for entry in program.cloud.journal() if entry.operation == "delete"} >= {"cluster"}
    assert [results(program.home)[name] for name in ("deploy", "tag", "destroy")] == [
        "failed",
        "not run",
        "passed",
    ]
    program.assert_nothing_is_left()


@exhaustive
@pytest.mark.parametrize(("answer", "status"), [("\n", 2), ("y\n", 2), ("yes\n", 1)])
def test_a_terminal_is_asked(program, answer, status):
    program.cloud.add_fault("busy", operation="create")
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(answer.encode())
        program.run(expect=status, stdin=stdin)
    assert any(entry.operation == "create" for entry in program.cloud.journal()) == (answer == "yes\n")


@exhaustive
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_no_signal_stops_the_destroy(program, number):
    program.cloud.add_fault("hold", operation="create", resource="pool")
    with program.started("--yes") as process:
        for times, operation in ((1, "create"), (3, "delete")):
            program.holds(operation)
            for count in (times, times + 1):
                os.killpg(process.pid, number)
                program.says("Stopping", count)
            held = program.cloud.faults()
            program.cloud.clear_faults()
            if held[0].operation == "create":
                program.cloud.add_fault("hold", operation="delete", resource="cluster")
        assert process.wait(600) == 128 + number, program.text
    assert results(program.home)["deploy"] == "stopped"
    program.assert_nothing_is_left()


@exhaustive
@pytest.mark.parametrize("cloud", ["digitalocean", "aws", "azure"])
def test_after_a_kill_of_everything_one_command_finishes_the_job(program, cloud):
    program.cloud.add_fault("hold", operation="create", resource="cluster", when="after")
    with program.started("--yes", cloud=cloud) as process:
        program.holds("create")
        kill_family(process)
    program.cloud.clear_faults()
    assert program.cloud.clusters() and f"make clean-live CLOUD={cloud}" in report(program.home)
    program.run("--clean", cloud=cloud, expect=0)
    program.assert_nothing_is_left()


@exhaustive
def test_the_next_run_waits_for_the_command_of_a_killed_one_and_finishes_the_job(program):
    program.cloud.add_fault("hold", operation="create", resource="pool")
    with program.started("--yes") as process:
        program.holds("create")
        process.kill()
        process.wait()
    with program.started() as process:
        try:
            program.says("Waiting for the last command")
        finally:
            program.cloud.clear_faults()
        assert process.wait(600) == 2, program.text  # Nobody agrees to a new run.
    program.assert_nothing_is_left()


@exhaustive
def test_the_state_is_kept_until_the_same_account_is_clean(program):
    program.cloud.add_fault("quota", operation="create", resource="spare")
    program.cloud.add_fault("busy", operation="delete", resource="cluster")
    program.run("--yes", expect=1)
    assert "- cluster live-" in report(program.home) and "make clean-live" in program.text
    program.cloud.clear_faults()
    (record,) = program.home.glob("nodepools/*/live-*/private/run.json")
    text = record.read_text()
    record.write_text(text.replace('"account": "', '"account": "another-'))
    program.run("--yes", expect=2)
    assert "Sign in to that one" in program.text and len(program.cloud.clusters()) == 1
    record.write_text(text)
    program.run("--clean", expect=0)
    program.assert_nothing_is_left()


@exhaustive
def test_the_judge_sees_harm_that_the_command_does_not(program, box):
    program.cloud.add_fault("hold", operation="update", resource="pool")
    with program.started("--yes") as process:
        program.holds("update")
        api = box._world.kube.api(program.cloud.clusters()[0].uid)
        api.delete(f"/api/v1/namespaces/{workloads.NAMESPACE}/pods?labelSelector=app=web")
        program.cloud.clear_faults()
        program.says("tag: failed")
        process.terminate()
        process.wait(600)
    assert f"- budget: {workloads.NAMESPACE}/web needs 3" in report(program.home)
    program.assert_nothing_is_left()
