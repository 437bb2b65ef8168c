"""The pack under the real engine, on a hand-written program for each cloud."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from nodepools.spec.catalog import DATA
from nodepools_sandbox import Sandbox

pytestmark = pytest.mark.engine
PACK = Path(__file__).parents[2] / "policies"


@pytest.fixture(scope="module")
def preview(tmp_path_factory):
    """Runs `pulumi preview --policy-pack policies`, and gives its status and each policy's events."""
    project = tmp_path_factory.mktemp("project")
    (project / "Pulumi.yaml").write_text("name: handwritten\nruntime: python\n")
    shutil.copy(Path(__file__).with_name("program.py"), project / "__main__.py")
    shutil.copytree(PACK, project / "policies", ignore=shutil.ignore_patterns("nodepools_policy"))
    with Sandbox(tmp_path_factory.mktemp("sandbox"), DATA) as box:
        folder = box.workspace(project, "dev")

        def run(cloud, fault="", config=None):
            log = folder / "events.log"
            log.unlink(missing_ok=True)
            command = [
                "pulumi",
                "preview",
                "--non-interactive",
                "--policy-pack",
                "policies",
                "--event-log",
                log,
            ]
            if config:
                (folder / "config.json").write_text(json.dumps(config))
                command += ["--policy-pack-config", "config.json"]
            env = {**box.env, "CLOUD": cloud, "FAULT": fault, "PULUMI_DEBUG_COMMANDS": "true"}
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
            events = [json.loads(line).get("policyEvent") for line in log.read_text().splitlines()]
            found = {event["policyName"]: event for event in events if event}
            return done.returncode, found, done.stdout + done.stderr

        yield run


def mandatory(found):
    return {name for name, event in found.items() if event["enforcementLevel"] == "mandatory"}


def shipped(name):
    return json.loads((PACK / name).read_text())


@pytest.mark.parametrize(
    ("cloud", "pool"), [("azure", "shop/system"), ("aws", "system"), ("digitalocean", "core")]
)
@pytest.mark.core
def test_a_missing_taint_stops_the_preview(preview, cloud, pool):
    status, found, output = preview(cloud, "untainted")
    assert (status != 0, mandatory(found)) == (True, {"system-pool-taint"}), output
    assert f'Pool "{pool}" is a system pool with no CriticalAddonsOnly taint' in output
    assert "untainted-pool-in-stack" not in found


def test_an_unknown_taint_stops_it_too_under_the_prod_rules(preview):
    status, found, output = preview("azure", "unknown", shipped("prod.json"))
    assert status != 0
    assert mandatory(found) == {"system-pool-taint", "system-pool-zones", "restricted-api-endpoint"}, output
    assert "not known in a preview" in found["system-pool-taint"]["message"]


def test_a_sound_program_passes_the_dev_rules_with_advice(preview):
    status, found, output = preview(
        "aws", config=shipped("dev.json") | {"allowed-regions": {"regions": ["us-*"]}}
    )
    assert (status, set(found)) == (0, {"encrypted-disks", "untainted-pool-in-stack"}), output


def test_an_exemption_lets_a_resource_through(preview):
    exemption = {"resource": "core", "reason": "its pods move in March"}
    status, found, output = preview(
        "digitalocean", "untainted", {"system-pool-taint": {"exemptions": [exemption]}}
    )
    assert (status, found) == (0, {}), output


@pytest.mark.exhaustive
def test_a_disabled_taint_policy_still_says_what_a_system_pool_is(preview):
    config = {
        "system-pool-taint": {"enforcementLevel": "disabled", "systemNames": ["app*"]},
        "system-pool-size": {"enforcementLevel": "mandatory", "minNodes": 99},
    }
    _, _, output = preview("digitalocean", config=config)
    assert 'Pool "shop/apps" is a system pool that can have fewer than 99' in output


@pytest.mark.exhaustive
def test_an_exemption_needs_a_reason(preview):
    status, _, output = preview(
        "digitalocean", config={"system-pool-taint": {"exemptions": [{"resource": "core"}]}}
    )
    assert status != 0
    assert "config.json:1: system-pool-taint.exemptions[0]: write each exemption as" in output
