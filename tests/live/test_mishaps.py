"""What a real machine or cloud does to a run, and the sandbox does not."""

import errno
import getpass
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.judge.judge import POOL, SIZE
from tests.judge.product import ROOT
from tests.live import __main__ as program
from tests.live import checklist, clouds, ready, stack
from tests.live.clouds import rest
from tests.live.project import Failure, Project, Result
from tests.live.record import PASSED, Record, Step
from tests.live.run import Run
from tests.live.teardown import tear_down

SIGNALS = SimpleNamespace(received=0, check=lambda: None, defer=lambda: None, wait_for=lambda done, _: done())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    config = stack.read("digitalocean")
    stack.make_own(config, "live-1")
    made = Run.new(Record("live-1", "digitalocean", False, config, "today"), SIGNALS)
    made.minute = 0
    return made


@pytest.mark.parametrize("broken", ["state", "destroy", "stack"])
def test_an_error_in_one_way_to_destroy_leads_to_the_next(run, monkeypatch, broken):
    errors, commands = [OSError(errno.ENOSPC, "No space left on device")], []

    def command(_, *words, **options):
        if words[1] == broken and errors:
            raise errors.pop()
        commands.append(words[1])
        return Result(" ".join(words), 0, "{}", "")

    monkeypatch.setattr(Project, "run", command)
    run.account = SimpleNamespace(resources=list, sweep=list)
    tear_down(run)
    assert "destroy" in commands and run.record.is_clean and run.record.step("destroy").result == PASSED
    assert "No space left" in (run.folder / "report.md").read_text()


def test_a_locale_that_cannot_write_what_a_command_prints_stops_nothing(tmp_path):
    script = r"""
import sys
from tests.live import console, record, run, stack
made = run.Run.new(record.Record("live-1", "aws", False, stack.read("aws"), ""), console.Signals())
with made.step("deploy") as step:
    step.note = made.project.run("printf", r"\342\224\200", cwd=made.folder).output
"""
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "LC_ALL": "C", "PYTHONUTF8": "0"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, check=True)
    for name in ("log.txt", "report.md"):
        assert "─" in (tmp_path / "nodepools/live/live-1" / name).read_text(encoding="utf-8")


def test_a_folder_that_cannot_be_made_is_a_refusal(run, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    with pytest.raises(ready.Refusal, match="XDG_STATE_HOME"):
        Run.new(run.record, SIGNALS)


def test_a_sign_in_that_has_expired_does_not_say_that_nothing_was_made(run, monkeypatch, capfd):
    def expired():
        raise Failure("401")

    run.project.link_environment = lambda: None
    run.account = SimpleNamespace(sign_in=expired)
    monkeypatch.setattr(Run, "unfinished", lambda *_: [run])
    assert program.live(ready.options(["--cloud=digitalocean", "--clean"]), SIGNALS) == 1
    said = capfd.readouterr().out
    assert "Signing in to digitalocean failed" in said and "live-1 may be left, and cost money" in said


def test_no_path_or_login_of_this_machine_reaches_the_report(run, tmp_path):
    """Under WSL, or with a home that is a link, they lie outside the home folder."""
    private = [str(ROOT), str(tmp_path), f"{getpass.getuser()}@{socket.gethostname()}"]
    with run.step("deploy") as step:
        step.note = "{}/a.py failed in {}/nodepools/live/live-1, locked by {} (pid 7)".format(*private)
    text = (run.folder / "report.md").read_text()
    assert "(pid 7)" in text and [each for each in private if each in text] == []


def test_a_gpu_droplet_is_found_though_digitalocean_lists_those_apart(run, monkeypatch):
    def call(method, url, token, **query):
        kind = url.partition("/v2/")[2].replace("/", "_")
        gpus = [{"name": "train", "tags": ["live-run:live-1"]}]
        return {kind: gpus if (kind, query.get("type")) == ("droplets", "gpus") else []}

    monkeypatch.setattr(rest, "call", call)
    assert clouds.account(run.record, None, run.privacy).resources() == ["droplet train"]


def checklist_with(run, edited):
    def node(pool, number):
        labels = {POOL: pool, SIZE: stack.SIZES["digitalocean"][0]}
        status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1"}}
        return {"metadata": {"name": f"{pool}-{number}", "labels": labels}, "spec": {}, "status": status}

    nodes = [node(stack.SPARE, 0), *(node(stack.EDITED, number) for number in range(edited))]
    found = checklist._Checklist(run)
    found.step = Step("tag")
    found.recorder = SimpleNamespace(picture=lambda: SimpleNamespace(all=lambda kind: nodes))
    return found


@pytest.mark.parametrize(("nodes", "remarks"), [(2, 0), (3, 1)])
def test_a_node_that_an_autoscaler_adds_does_not_end_the_run(run, nodes, remarks):
    found = checklist_with(run, nodes)
    found.rest()
    assert len(found.step.remarks) == remarks


@pytest.mark.parametrize("events", [[], [{"reason": "InstanceTerminating"}]])
def test_an_interruption_counts_only_with_karpenters_event(run, events):
    found, ended = checklist_with(run, 0), []
    found.nodes = lambda pool: {"node-a": {"spec": {"providerID": "aws:///us-east-1a/i-0a"}}}
    found.owner = SimpleNamespace(items=lambda path: events if path.endswith("name=node-a") else [])
    found.wait_for_karpenter = lambda without: ended.append(without)
    run.account = SimpleNamespace(end_instance=ended.append)
    found.interruption()
    assert ended == ["i-0a", "node-a"]
    assert bool(run.record.seen["interruption"][0]) == bool(events) != bool(found.step.findings)


@pytest.mark.parametrize("nodes", [1, 4])
def test_a_pool_outside_its_bounds_does(run, nodes):
    with pytest.raises(Failure, match="did not come to rest"):
        checklist_with(run, nodes).rest()
