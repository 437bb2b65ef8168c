"""An oversized or endless input is refused with its limit, in a process that may have 2 GB."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import terraform_sources as sources

pytestmark = pytest.mark.slow
STACK = "config:\n  nodepools:extends: [{}]\n  nodepools:clusters: {{}}\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: shop\nruntime: python\n")


def refusal(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "nodepools_cli", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2_048_000_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr[-2000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["Pulumi.dev.yaml", "nodepools.sizes.yaml"])
def test_an_endless_file_of_the_project(name):
    Path("Pulumi.dev.yaml").write_text(STACK.format(""))
    Path(name).unlink(missing_ok=True)
    Path(name).symlink_to("/dev/zero")
    assert "larger than 2,000,000 bytes" in refusal("validate", "Pulumi.dev.yaml")


def test_a_long_chain_of_shared_files():
    for index in range(1500):
        Path(f"{index}.yaml").write_text(STACK.format(f"{index + 1}.yaml"))
    Path("Pulumi.dev.yaml").write_text(STACK.format("0.yaml"))
    assert "extends more than 100 files" in refusal("validate")


def test_shared_files_that_are_too_large_together():
    for index in range(10):
        Path(f"{index}.yaml").write_text(STACK.format("") + f"notes: [{'a,' * 90_000}]\n")
    Path("Pulumi.dev.yaml").write_text(STACK.format(", ".join(f"{index}.yaml" for index in range(10))))
    assert refusal("validate").count("500,000 values") == 1


def test_an_import_that_is_endless_or_has_too_many_values():
    assert "larger than 100,000,000 bytes; " in refusal("import", "/dev/zero")
    Path("state.json").write_text('{"resources": [' + "{}," * 33_000_000 + "{}]}")
    assert "more than 5,000,000 values; " in refusal("import", "state.json")
    Path("state.json").unlink()


def test_an_import_with_too_many_resources():
    buckets = sources.resource("aws_s3_bucket") | {"instances": [{}] * 200_001}
    Path("state.json").write_text(json.dumps(sources.state(buckets)))
    assert "more than 200,000 resources; " in refusal("import", "state.json")


def test_an_import_with_more_pools_than_a_stack_can_have():
    groups = [sources.node_group(f"g{index}") for index in range(2001)]
    Path("state.json").write_text(json.dumps(sources.state(sources.eks_cluster(), *groups)))
    assert "more than 2,000 clusters and pools; " in refusal("import", "state.json")
