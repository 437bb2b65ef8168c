"""Ctrl-C and SIGTERM stop the engine gracefully, and leave no cordon, lock or process."""

import os
import pty
import shutil
import signal
import time

import psutil
import pytest

from tests.command.previews import cluster, pool, report
from tests.support.processes import UP, finish, is_alive, started
from tests.support.rig import deployment, lost_pods, resize, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("stage", "send", "number", "sigints"),
    [
        ("preview running", os.kill, signal.SIGINT, 1),
        ("up starting", os.killpg, signal.SIGINT, 1),
        ("up running", os.killpg, signal.SIGTERM, 1),
        ("up running", os.kill, signal.SIGHUP, 1),
        ("up ending", os.kill, signal.SIGTERM, 0),
    ],
)
def test_the_engine_gets_one_sigint_and_only_when_it_can_handle_it(pulumi, stage, send, number, sigints):
    shutil.copy("Pulumi.dev.yaml", "Pulumi.later.yaml")
    pulumi.plays(pause=stage)
    with started(*UP, "--yes") as process:
        eventually(lambda: pulumi.calls("paused"))
        send(process.pid, number)
        send(process.pid, number)  # As `timeout` does.
        if "running" in stage:
            eventually(lambda: pulumi.calls("sigint"))
        time.sleep(0.5)  # Time for a signal that must not be sent.
        (pulumi.folder / "go").touch()
        text = finish(process, 128 + number)
    assert f"interrupted by {number.name}" in text and not (pulumi.folder / "lock").exists()
    assert len(pulumi.calls("sigint")) == sigints
    assert len(pulumi.calls("up")) == ("up" in stage)
    assert ("later: not started: interrupted" in text) == ("up" in stage)
    assert ("dev: deployed" in text) == (stage == "up ending")


def test_a_second_ctrl_c_stops_at_once_and_a_pool_that_is_being_deleted_stays_cordoned(pulumi):
    reports = [report(to_drain=["app-old"], nodes_marked=True)]
    pulumi.plays(pause="up running", events=[*cluster(), *pool("delete")], reports=reports)
    with started(*UP, "--yes") as process:
        eventually(lambda: pulumi.calls("paused"))
        process.send_signal(signal.SIGINT)
        eventually(lambda: pulumi.calls("sigint"))
        time.sleep(1.1)
        process.send_signal(signal.SIGINT)
        text = finish(process, 130)
    assert "nodepools recover --stack dev" in text
    assert "stay cordoned, as the cloud may still be deleting app-old" in text


def test_sigterm_at_the_question_deploys_nothing(pulumi):
    pulumi.plays(events=[*cluster(), *pool("update", count=4)])
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal), started(*UP, stdin=terminal) as process:  # noqa: PTH123
        seen = ""
        while not seen.endswith("[y/N] "):
            seen += process.stdout.read(1) or pytest.fail(seen)
        process.terminate()
        assert "interrupted by SIGTERM" in finish(process, 143)
    assert not pulumi.calls("up")


SCRIPT = """
from nodepools_cli.api import Project, each
with Project() as project:
    try:
        print("outcome:", {})
    except KeyboardInterrupt:
        print("KeyboardInterrupt")
"""


@pytest.mark.parametrize(
    ("call", "number", "status", "printed"),
    [
        ("project.stack('dev').up()", signal.SIGINT, 0, "KeyboardInterrupt"),
        ("each(['dev'], lambda s: project.stack(s).up())[0].interrupted", signal.SIGINT, 0, "outcome: True"),
        ("each(['dev'], lambda s: project.stack(s).up())", signal.SIGTERM, -signal.SIGTERM, ""),
    ],
)
def test_a_script_gets_the_signal_once_the_engine_has_stopped(pulumi, call, number, status, printed):
    pulumi.plays(pause="up running")
    with started("-c", SCRIPT.format(call)) as process:
        eventually(lambda: pulumi.calls("paused"))
        process.send_signal(number)
        eventually(lambda: pulumi.calls("sigint"))
        (pulumi.folder / "go").touch()
        assert finish(process, status).strip() == printed
    assert not (pulumi.folder / "lock").exists()


@pytest.mark.engine
@pytest.mark.parametrize(
    ("kinds", "signals"),
    [
        (["doks"], [(os.kill, signal.SIGTERM)]),
        pytest.param(["aks", "eks"], [(os.killpg, signal.SIGINT)], marks=exhaustive),
        pytest.param(["doks"], [(os.killpg, signal.SIGTERM), (os.kill, signal.SIGINT)], marks=exhaustive),
    ],
)
def test_a_signal_during_a_drain(rig, kinds, signals):
    serve(rig, kinds)
    old = {kind: set(rig.pools(kind)["app"].nodes) for kind in kinds}
    for kind in kinds:
        # A pod that is slow to stop keeps the drain going.
        rig.apply(kind, deployment("slow", 1))
        pod = eventually(lambda kind=kind: rig.ready(kind, "slow"))[0]["metadata"]["name"]
        rig.kubectl(kind, "patch", "pod", pod, "-p", '{"metadata": {"finalizers": ["example.com/hold"]}}')
    resize(rig, 1)
    rig.write()

    def cordoned(kind):
        nodes = rig.get(kind, "/api/v1/nodes")
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    for send, number in signals:
        with started(*UP, "--sandbox", "--yes") as process:
            eventually(lambda: process.poll() is not None or all(cordoned(k) & old[k] for k in kinds), 300)
            assert process.poll() is None, process.stdout.read()
            children = psutil.Process(process.pid).children(recursive=True)
            send(process.pid, number)
            text = finish(process, 128 + number)
        print(text)
        assert all(f"No node of cluster {kind} is left cordoned by us." in text for kind in kinds)
        assert [rig.marked_nodes(kind) for kind in kinds] == [[]] * len(kinds)
        assert [child.cmdline() for child in children if is_alive(child)] == []
        assert list((rig.sandbox.root / "backend/.pulumi/locks").rglob("*.json")) == []

    for kind in kinds:
        for pod in rig.get(kind, "/api/v1/namespaces/default/pods?labelSelector=app%3Dslow"):
            rig.kubectl(
                kind, "patch", "pod", pod["metadata"]["name"], "-p", '{"metadata": {"finalizers": null}}'
            )
    rig.nodepools("up")
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []
    assert all(len(rig.ready(kind)) == 6 and not rig.marked_nodes(kind) for kind in kinds)
