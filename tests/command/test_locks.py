"""The command gets past what a dead run left, and never past a run that may be alive."""

import json
import os
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from nodepools.handover.guardian import Guardian
from nodepools.run.stack_lock import Holder, StackLock
from nodepools_cli.main import main
from tests.command.previews import POOL, cluster, report, urn
from tests.support.processes import UP, finish, is_alive, kill_family, started
from tests.support.waiting import eventually

slow = pytest.mark.slow


def holder(pid=None, host=None, ago=0):
    """By default, a process on this machine that has ended."""
    if pid is None:
        with subprocess.Popen(["true"]) as process:
            pid = process.pid
    since = (datetime.now(UTC) - timedelta(seconds=ago)).isoformat()
    return Holder(psutil.Process().username(), host or socket.gethostname(), pid, since)


def lock(by, stack="dev"):
    path = Path(f"state/.pulumi/locks/organization/nodepools/{stack}/{by.pid}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"pid": by.pid, "username": by.user, "hostname": by.host, "timestamp": by.since})
    )
    return path


def test_only_a_process_of_this_machine_that_has_ended_is_dead():
    assert holder().is_dead
    assert not holder(host="elsewhere").is_dead and not holder(os.getpid()).is_dead
    assert not Holder("root", socket.gethostname(), holder().pid, "yesterday").is_dead
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert not holder(process.pid).is_dead
        assert holder(process.pid, ago=5).is_dead  # Its number has gone to another program.
        process.stdin.close()
        eventually(lambda: holder(process.pid).is_dead)  # Nobody has collected its status yet.


def test_the_backend_is_the_one_that_pulumi_would_use(tmp_path):
    def backend(**variables):
        return StackLock.find(tmp_path, "a", "dev", {"PULUMI_HOME": str(tmp_path), **variables}).backend

    assert backend() == ""
    (tmp_path / "credentials.json").write_text('{"current": "file://~"}')
    assert backend() == f"file://{Path.home().resolve()}"
    (tmp_path / "Pulumi.yaml").write_text("backend: {url: 'file://./state?no_tmp_dir=true'}")
    assert backend() == f"file://{tmp_path.resolve()}/state"
    assert backend(PULUMI_BACKEND_URL="s3://bucket") == "s3://bucket"


@slow
@pytest.mark.parametrize("command", ["plan", "up", "destroy"])
def test_a_dead_runs_lock_goes_and_any_other_stops_the_command(pulumi, capsys, command):
    dead, alive, of_another_stack = lock(holder()), lock(holder(os.getpid())), lock(holder(), "prod")
    assert main([command, "--yes", "--format", "json"]) == 1
    printed = capsys.readouterr().out
    assert f"(pid {os.getpid()})" in printed and "nodepools recover --stack dev" in printed
    assert alive.exists() and not any(map(pulumi.calls, ("up", "destroy", "cancel", "import")))
    alive.unlink()
    assert main([command, "--yes"]) == 0
    assert not dead.exists() and of_another_stack.exists() and not pulumi.calls("cancel")


@slow
@pytest.mark.parametrize(("host", "status"), [(None, 0), ("elsewhere", 1)])
def test_a_lock_in_a_bucket_goes_only_if_its_run_is_dead(pulumi, monkeypatch, host, status):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://a")
    Path("bucket-lock").write_text(str(holder(host=host)))
    assert main(["up", "--yes"]) == status
    assert Path("bucket-lock").exists() == bool(status)


@slow
def test_a_live_runs_pending_operations_in_a_bucket_mean_that_the_stack_is_locked(
    pulumi, monkeypatch, capsys
):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://a")
    Path("bucket-lock").write_text(str(holder(host="elsewhere")))
    creating = {"type": "creating", "resource": {"urn": urn(POOL, "app-old-me"), "type": POOL, "inputs": {}}}
    pulumi.plays(events=cluster(), reports=[report()], pending=[creating])
    assert main(["up", "--yes"]) == 1
    printed = capsys.readouterr()
    assert "If another run is at work, wait for it" in printed.err
    assert "Stack dev: Locked." in printed.out and Path("bucket-lock").exists()


@slow
def test_an_update_in_progress_in_the_service_fails_the_plan(pulumi, monkeypatch, capsys):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "https://127.0.0.1")
    assert main(["plan"]) == 0
    pulumi.plays(in_progress=True)
    assert main(["plan"]) == 1 and "Stack dev: Locked." in capsys.readouterr().out


@slow
def test_a_plan_settles_pending_operations_and_deploys_nothing(pulumi, capsys):
    creating = {"type": "creating", "resource": {"urn": urn(POOL, "app-old-me"), "type": POOL, "inputs": {}}}
    found = report()
    found["pools"][0]["id"] = "its-id"
    pulumi.plays(events=cluster(), reports=[found], pending=[creating])
    assert main(["plan"]) == 0
    assert "app-old-me: recorded as its-id" in capsys.readouterr().out
    assert [len(pulumi.calls(name)) for name in ("import", "refresh", "up", "cancel")] == [1, 1, 0, 0]


@slow
@pytest.mark.parametrize(
    ("stage", "asked_first"), [("starting", False), ("running", False), ("running", True)]
)
def test_the_engine_of_a_killed_command_is_cancelled_once(pulumi, stage, asked_first):
    pulumi.plays(pause=f"up {stage}")
    with started(*UP, "--yes") as process:
        engine = psutil.Process(eventually(lambda: pulumi.calls("paused"))[0]["pid"])
        if asked_first:
            process.terminate()
            eventually(lambda: pulumi.calls("sigint"))
        process.kill()
        finish(process, -signal.SIGKILL)
    stack = StackLock.find(Path(), "nodepools", "dev", os.environ)
    eventually(stack.is_being_cleaned_up)
    if stage == "running":
        eventually(lambda: pulumi.calls("sigint"))
    (pulumi.folder / "go").touch()
    eventually(lambda: not stack.is_being_cleaned_up())
    assert not is_alive(engine) and not (pulumi.folder / "lock").exists()
    assert len(pulumi.calls("sigint")) == 1


@slow
def test_the_command_says_that_its_engine_was_killed_and_leaves_no_lock(pulumi):
    pulumi.plays(pause="up running")
    with started(*UP, "--yes") as process:
        pid = eventually(lambda: pulumi.calls("paused"))[0]["pid"]
        held = lock(holder(pid))
        os.kill(pid, signal.SIGKILL)
        assert "Pulumi was killed" in finish(process, 1)
    assert not held.exists()


ENGINE = """
import signal, subprocess, sys
signal.signal(signal.SIGINT, lambda *_: sys.exit(3))
plugins = [subprocess.Popen(["sleep", "60"]) for _ in range(int(sys.argv[1]))]
print(flush=True)
signal.pause()
"""


@slow
@pytest.mark.parametrize(("children", "had_an_event"), [(0, True), (2, False)])
def test_an_engine_that_writes_no_event_log_is_cancelled_too(children, had_an_event):
    with subprocess.Popen([sys.executable, "-c", ENGINE, str(children)], stdout=subprocess.PIPE) as engine:
        try:
            engine.stdout.readline()
            guardian = Guardian(engine.pid, StackLock("", "nodepools", "dev"))
            guardian.cancel_engine("tcp://127.0.0.1:1")
            if had_an_event:
                guardian.engine_started()
            guardian.close()  # To the guardian, as if its starter had died.
            assert engine.wait(30) == 3
        finally:
            kill_family(engine)
