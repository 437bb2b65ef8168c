"""Staged replacement under a budgeted workload, through the real engine and real Kubernetes."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nodepools.handover.rollout import state
from tests.support.mocks import ROOT
from tests.support.rig import KINDS, deployment, lost_pods, resize, serve, size
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine

# It notes each call, proves its credentials, waits while it is told to, and fails if it is told to.
CHECK = """#!/bin/sh
set -e
kubectl --cache-dir "$1/cache" get nodes --selector "$NODEPOOLS_NEW_NODES" --output name | grep -q node/
echo "$NODEPOOLS_CLUSTER $NODEPOOLS_STAGE $KUBECONFIG" >> "$1/calls"
while [ -e "$1/hold-$NODEPOOLS_STAGE" ]; do sleep 0.2; done
test ! -e "$1/fail-$NODEPOOLS_STAGE"
"""


def cordoned(rig, name):
    nodes = rig.get(name, "/api/v1/nodes")
    return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}


def hosts(rig, name):
    return {pod["spec"]["nodeName"] for pod in rig.ready(name)}


def nodes_of_size(rig, name, wanted):
    pools = [pool for pool in rig.cloud.cluster(name).pools if pool.labels.get("nodepools/pool") == "app"]
    return {node for pool in pools if pool.size == wanted for node in pool.nodes}


@pytest.mark.exhaustive
def test_the_example_catches_a_bad_size(rig, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "canary"
    monkeypatch.setenv("NODEPOOLS_SANDBOX_DIR", str(rig.sandbox.root))
    deploy, edit, revert = re.findall(r"(?s)```sh\n(.*?)```", (folder / "README.md").read_text())

    def run(block):
        for line in block.splitlines():
            words = shlex.split(line, comments=True)
            words[:1] = [sys.executable, "-m", "nodepools_cli"] if words[0] == "nodepools" else words[:1]
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            assert done.returncode == int("Exits 1" in line), done.stdout + done.stderr
            rig.get("shop-dev", "/api/v1/nodes")  # This keeps the control plane up between the commands.
        return " ".join((done.stdout + done.stderr).split())

    run(deploy)
    before = {pod["metadata"]["uid"] for pod in rig.ready("shop-dev")}
    with rig.watching(["shop-dev"]) as fewest:
        said = run(edit)
        assert "staged: 1 canary node" in said and "OOMKilled" in said and "moved back" in said
        assert cordoned(rig, "shop-dev") == nodes_of_size(rig, "shop-dev", "s-2vcpu-2gb") != set()
        assert before == {pod["metadata"]["uid"] for pod in rig.ready("shop-dev")}
        assert "staged" not in run(revert)
    assert fewest == {"shop-dev": 6} and len(rig.ready("shop-dev")) == 6
    assert rig.pools("shop-dev")["app"].size == "s-4vcpu-8gb" and not rig.marked_nodes("shop-dev")


def assert_rolled_back(rig, index):
    for kind in KINDS:
        assert len(rig.ready(kind)) == 6 and hosts(rig, kind) <= nodes_of_size(rig, kind, size(kind, 0))
        assert cordoned(rig, kind) == nodes_of_size(rig, kind, size(kind, index)) != set()


def stage(rig, kind):
    notes = [node["metadata"]["annotations"] for node in rig.get(kind, "/api/v1/nodes")]
    return {json.loads(note[state.ANNOTATION])["stage"] for note in notes if state.ANNOTATION in note}


def serve_in_stages(rig, tmp_path):
    """Returns the file in which the check notes its calls."""
    serve(rig, KINDS, count=3)
    for entry in rig.clusters.values():
        check = ["./check.sh", str(tmp_path)]
        entry["pools"]["app"]["rollout"] = {"canaryNodes": 1, "soakMinutes": 0.05, "check": check}
    (rig.folder / "check.sh").write_text(CHECK)
    (rig.folder / "check.sh").chmod(0o755)
    (calls := tmp_path / "calls").touch()
    return calls


@pytest.mark.exhaustive
def test_a_bad_size_is_caught_and_reverted_on_every_kind_of_pool(rig, tmp_path):
    calls = serve_in_stages(rig, tmp_path)
    resize(rig, 1)
    away = (rig.folder / "check.sh").rename(tmp_path / "away")
    rig.cloud.add_fault("api-unreachable")
    said = rig.up(expect=1).words
    for refusal in ("the check cannot start", "its pods cannot be checked"):
        assert said.count(refusal) == len(KINDS)
    assert [entry for entry in rig.journal() if entry.operation != "kubernetes"] == []
    rig.cloud.clear_faults()
    away.rename(rig.folder / "check.sh")

    with rig.watching(KINDS) as fewest:
        for kind in KINDS:
            rig.cloud.add_fault("pods-crash", resource=size(kind, 1))
        assert "OOMKilled" in rig.up(expect=1).words
        assert_rolled_back(rig, 1)
        resize(rig, 0)
        rig.up()
    assert min(fewest.values()) >= 5 and lost_pods(rig.journal()) == []
    rig.assert_matches_config()
    assert calls.read_text() == "" and not any(rig.marked_nodes(kind) or stage(rig, kind) for kind in KINDS)


@pytest.mark.exhaustive
def test_a_killed_rollback_and_a_stopped_stage_resume_on_every_kind_of_pool(rig, tmp_path):
    calls = serve_in_stages(rig, tmp_path)

    def called():
        return sorted(line.split(" ", 2) for line in calls.read_text().splitlines())

    def start_and_wait_for_the_last_check():
        calls.write_text("")
        (tmp_path / "hold-rest").touch()
        process = rig.start("up", "--yes", "--skip-preview")
        eventually(lambda: len(called()) == 2 * len(KINDS) or process.poll() is not None, 900)
        assert process.poll() is None, process.communicate()[0]
        return process

    for kind in KINDS:  # Slow enough for a kill to land within the rollback.
        rig.apply(kind, deployment(annotations={"sandbox.nodepools/start-seconds": "4"}))
    for kind in KINDS:
        rig.kubectl(kind, "rollout", "status", "deployment/web")
    with rig.watching(KINDS) as fewest:
        resize(rig, 2)
        process = start_and_wait_for_the_last_check()
        (tmp_path / "hold-rest").rename(tmp_path / "fail-rest")
        eventually(lambda: all(stage(rig, kind) == {"rolling-back"} for kind in KINDS))
        rig.kill(process)
        (tmp_path / "fail-rest").unlink()
        rig.nodepools("recover")
        assert rig.up(expect=1).words.count("in an earlier run, the last stage failed") >= len(KINDS)
        assert len(called()) == 2 * len(KINDS)
        assert_rolled_back(rig, 2)

        process = start_and_wait_for_the_last_check()
        process.send_signal(signal.SIGINT)
        process.communicate()
        eventually(lambda: not any(Path(kubeconfig).exists() for *_, kubeconfig in called()))
        (tmp_path / "hold-rest").unlink()
        calls.write_text("")
        rig.up()
        assert [call[:2] for call in called()] == [[kind, "rest"] for kind in sorted(KINDS)]
    assert min(fewest.values()) >= 5 and lost_pods(rig.journal()) == []
    rig.assert_matches_config()
    assert not any(rig.marked_nodes(kind) or stage(rig, kind) for kind in KINDS)


@pytest.mark.exhaustive
def test_pods_that_all_crash_in_the_last_soak_move_back(rig):
    serve(rig, ["doks"])
    rig.clusters["doks"]["pools"]["app"]["rollout"] = {"soakMinutes": 10}
    resize(rig, 1)
    process = rig.start("up", "--yes", "--skip-preview")
    new = lambda: nodes_of_size(rig, "doks", size("doks", 1))  # noqa: E731
    eventually(lambda: len(rig.ready("doks")) == 6 and hosts(rig, "doks") <= new(), 600)
    rig.cloud.add_fault("pods-crash", resource=size("doks", 1))
    said = process.communicate()[0]
    assert process.returncode and "deleted the unready pod" in said, said
    assert len(rig.ready("doks")) == 6 and not hosts(rig, "doks") & new()

    rig.cloud.clear_faults()
    rig.clusters["doks"]["pools"]["app"]["rollout"] = {"canaryNodes": 1}
    rig.up()
    rig.assert_matches_config()
