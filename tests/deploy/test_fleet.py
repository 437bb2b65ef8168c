"""Many stacks at once, with their state in S3."""

import json
import os
import signal
import sys

import boto3
import pytest

from tests.support.rig import cluster
from tests.support.tofu import moto_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


@pytest.fixture
def s3_backend(tmp_path, monkeypatch):
    with moto_server(tmp_path) as url:
        s3 = boto3.Session("testing", "testing", region_name="us-east-1").client("s3", endpoint_url=url)
        s3.create_bucket(Bucket="state")
        options = (
            f"endpoint={url.removeprefix('http://')}&disableSSL=true&s3ForcePathStyle=true&region=us-east-1"
        )
        monkeypatch.setenv("NODEPOOLS_SANDBOX_BACKEND", f"s3://state?{options}")
        yield s3


def _stacks(rig, count):
    rig.clusters = None
    for index in range(count):
        rig.write(f"s{index}", {"doks": cluster("doks") | {"name": None}})


def _start(rig, *flags):
    command = [sys.executable, "-m", "nodepools_cli", "up", "--sandbox", "--yes", *flags]
    return rig.spawn(command, start_new_session=True)


def _holding(rig):
    return any(entry.operation == "hold" for entry in rig.cloud.journal())


@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.exhaustive
def test_stacks_deploy_in_parallel_and_a_lock_is_respected(rig, count, s3_backend):
    _stacks(rig, count)
    rig.write("broken", {"doks": cluster("doks") | {"version": "1.12"}})
    rig.cloud.add_fault("hold", operation="create", resource="doks-s0")
    fleet = _start(rig, "--all", "--parallel", str(count))
    eventually(lambda: _holding(rig), 600)
    second = rig.nodepools("up", "--stack", "s0", expect=1).err
    assert "If another run is at work, wait for it" in second
    rig.cloud.clear_faults()

    text = fleet.communicate()[0]
    assert fleet.returncode == 1 and f"{count} of {count + 1} stacks deployed; failed: broken" in text
    assert sorted(found.name for found in rig.cloud.clusters()) == [
        f"doks-s{index}" for index in range(count)
    ]
    for index in range(count):
        state = s3_backend.get_object(Bucket="state", Key=f".pulumi/stacks/nodepools/s{index}.json")["Body"]
        types = [
            item["type"].rpartition(":")[2] for item in json.load(state)["checkpoint"]["latest"]["resources"]
        ]
        assert {"KubernetesCluster", "KubernetesNodePool"} <= set(types)


def test_ctrl_c_starts_no_more_stacks_and_leaves_no_lock(rig):
    _stacks(rig, 2)
    rig.cloud.add_fault("hold", operation="create", resource="cluster")
    fleet = _start(rig, "--all")
    eventually(lambda: _holding(rig))
    os.killpg(fleet.pid, signal.SIGINT)
    rig.cloud.clear_faults()
    text = fleet.communicate()[0]
    assert fleet.returncode == 130 and "s1: not started: interrupted" in text and "Traceback" not in text
    rig.nodepools("up", "--stack", "s0")
    assert [found.name for found in rig.cloud.clusters()] == ["doks-s0"]
