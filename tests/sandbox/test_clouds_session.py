import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml

from nodepools_sandbox import Pool, Sandbox, SandboxError
from tests.support.clouds_client import CATALOG, Provider, refused
from tests.support.waiting import eventually

SIZES = {"azure": "Standard_D4s_v5", "aws": "m6i.large", "digitalocean": "s-4vcpu-8gb"}
STACK = """secretsprovider: awskms://alias/prod
environment:
  - prod
# Kept.
config:
  test:password:
    secure: AAABBB
  test:nested: [{secure: CCC}]
  test:last: 1.30
"""
PROGRAM = """
import json, pathlib, pulumi, pulumi_aws as aws, pulumi_eks as eks

name = pathlib.Path("../name.txt").read_text()
options = pulumi.ResourceOptions(providers={"aws": aws.Provider("own", region="eu-west-1")})
child = pulumi.ResourceOptions(provider=options.providers["aws"])
role = aws.iam.Role("role", assume_role_policy=json.dumps({"Statement": ["eks.amazonaws.com"]}), opts=child)
policy = aws.iam.RolePolicyAttachment(
    "policy", role=role.name, policy_arn="arn:aws:iam::aws:policy/AmazonEKSClusterPolicy", opts=child
)
cluster = eks.Cluster(
    "eks", name=name, service_role=role, subnet_ids=["subnet-1", "subnet-2"], skip_default_node_group=True,
    skip_default_security_groups=True, authentication_mode=eks.AuthenticationMode.API_AND_CONFIG_MAP,
    opts=options.merge(pulumi.ResourceOptions(depends_on=[policy])),
)
aws.eks.NodeGroup(
    "app", cluster_name=cluster.eks_cluster.name, node_role_arn="arn:aws:iam::123456789012:role/own",
    subnet_ids=["subnet-1"], scaling_config={"min_size": 1, "desired_size": 1, "max_size": 1},
    tags={"password": pulumi.Config().require_secret("password")},
    opts=child.merge(pulumi.ResourceOptions(additional_secret_outputs=["tagsAll"])),
)
"""


@pytest.fixture
def add(box):
    """Adds a DOKS pool through the provider."""
    cluster = box.cloud.create_cluster("digitalocean", "doks", [Pool("main", "s-4vcpu-8gb")])
    provider, token = box.provider("digitalocean"), "index/kubernetesNodePool:KubernetesNodePool"
    return lambda name: provider.create(
        token, clusterId=cluster.id, name=name, size="s-4vcpu-8gb", nodeCount=1
    )


def pools(box):
    return {pool.name: pool.status for pool in box.cloud.cluster("doks").pools}


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my projects" / "one"
    folder.mkdir(parents=True)
    (folder / "Pulumi.yaml").write_text(
        "name: test\nruntime:\n  name: python\n  options:\n    virtualenv: .venv\n"
    )
    (folder / "Pulumi.dev.yaml").write_text(STACK)
    (folder / "__main__.py").write_text(PROGRAM)
    (folder.parent / "name.txt").write_text("eks")
    return folder


def test_the_users_credentials_stay_out(tmp_path, monkeypatch):
    for name in (
        "AWS_PROFILE",
        "ARM_CLIENT_SECRET",
        "DIGITALOCEAN_ACCESS_TOKEN",
        "PULUMI_ACCESS_TOKEN",
        "https_proxy",
        "KUBECONFIG",
        "EDITOR",
    ):
        monkeypatch.setenv(name, "mine")
    with Sandbox(tmp_path, CATALOG) as sandbox:
        assert [name for name, value in sandbox.env.items() if value == "mine"] == ["EDITOR"]


@pytest.mark.parametrize("cloud", SIZES)
def test_changes_by_hand_reach_every_open_sandbox(box, cloud):
    box.cloud.create_cluster(cloud, "own", [Pool("main", SIZES[cloud]), Pool("app", SIZES[cloud], 1, 0, 3)])
    box.cloud.scale("own", "app", 3)
    box.cloud.edit_pool("own", "app", labels={"a": "b"}, taints=["c=d:NoExecute"], tags={"e": "f"})
    with Sandbox(box.root, CATALOG) as other:
        pool = other.cloud.cluster("own").pool("app")
        assert (pool.count, pool.labels, pool.taints, pool.tags) == (
            3,
            {"a": "b"},
            ["c=d:NoExecute"],
            {"e": "f"},
        )
        assert [node.name for node in other.cloud.nodes("own") if node.labels.get("a")] == pool.nodes
        with pytest.raises(SandboxError, match="scales from 0 to 3"):
            other.cloud.scale("own", "app", 4)
        other.cloud.delete_pool("own", "app")
    assert [entry.name for entry in box.cloud.journal() if entry.operation == "delete-node"] == pool.nodes


def test_the_provider_retries_throttling_but_not_for_ever(box, add):
    box.cloud.add_fault("throttle", resource="app", times=2)
    add("app")
    assert [bool(entry.error) for entry in box.cloud.journal() if entry.name == "app"] == [True, True, False]
    box.cloud.add_fault("server-error", operation="create")
    with refused("500"):
        add("more")


@pytest.mark.parametrize(("kind", "error"), [("quota", "quota"), ("busy", "409")])
def test_a_fault_fires_as_often_as_asked(box, add, kind, error):
    box.cloud.add_fault(kind, resource="pool", times=1)
    with refused(error):
        add("app")
    add("app")
    assert pools(box) == {"main": "ready", "app": "ready"}


def test_nodes_join_once_their_fault_is_cleared(box, add):
    box.cloud.add_fault("nodes-never-join")
    add("app")
    assert len(box.cloud.nodes("doks")) == 1
    box.cloud.clear_faults()
    assert len(box.cloud.nodes("doks")) == 2


def test_a_delay_lets_operations_overlap(box, add):
    box.cloud.add_fault("delay", seconds=0.5)
    with ThreadPoolExecutor() as threads:
        list(threads.map(add, "ab"))
    first, second = box.cloud.journal()[-2:]
    assert second.start < first.end


@pytest.mark.parametrize(("when", "made"), [("before", False), ("after", True)])
def test_a_client_killed_at_a_hold(box, when, made):
    box.cloud.add_fault("hold", when=when)
    provider = box.provider("azure-native")
    with ThreadPoolExecutor() as threads:
        attempt = threads.submit(provider.create, "resources:ResourceGroup", location="westeurope")
        eventually(lambda: box.cloud.journal()[1:])
        provider.process.kill()
        assert attempt.exception()
    eventually(lambda: box.cloud.journal()[0].end)
    assert bool(box.cloud.resources()) == made


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "flood"},
        {"kind": "quota", "operation": "delete"},
        {"kind": "delay"},
        {"kind": "busy", "when": "after"},
        {"kind": "busy", "times": 0},
    ],
)
def test_a_fault_that_cannot_fire_is_refused(box, fault):
    with pytest.raises(SandboxError):
        box.cloud.add_fault(**fault)
    assert box.cloud.faults() == []


def test_a_killed_command_leaves_no_plugin_and_a_usable_sandbox(tmp_path):
    script = f"""
import os, pathlib, subprocess
from nodepools_sandbox import Pool, Sandbox
with Sandbox(pathlib.Path({str(tmp_path)!r}), pathlib.Path({str(CATALOG)!r})) as box:
    box.cloud.create_cluster("aws", "own", [])
    subprocess.run([next(box.root.glob("pulumi/plugins/*/pulumi-resource-aws"))], env=box.env)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        assert int(command.stdout.readline())
        command.kill()
        command.communicate(timeout=30)  # the plugin shares the pipe, so this waits for it too
    with Sandbox(tmp_path, CATALOG) as sandbox:
        assert sandbox.cloud.cluster("own").cloud == "aws"


def test_a_plugin_ends_when_the_engine_interrupts_it(box):
    plugin = next(box.root.glob("pulumi/plugins/*/pulumi-resource-aws"))
    with subprocess.Popen([plugin], env=box.env, stdout=subprocess.PIPE) as process:
        try:
            assert int(process.stdout.readline())
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
        finally:
            process.kill()


@pytest.mark.slow
def test_bad_projects_get_a_plain_error(box, project):
    with pytest.raises(SandboxError, match="not a stack name"):
        box.workspace(project, "../dev")
    with pytest.raises(SandboxError, match=r"no Pulumi\.yaml"):
        box.workspace(project.parent, "dev")
    (project / "Pulumi.dev.yaml").write_text("config: [")
    with pytest.raises(SandboxError, match=r"Cannot read .*Pulumi\.dev\.yaml"):
        box.workspace(project, "dev")


@pytest.mark.engine
def test_the_engine_deploys_a_copy_and_recovers_from_a_late_failure(box, project):
    (project / "old.py").touch()
    box.workspace(project, "dev")
    (project / "old.py").unlink()
    before = {path: path.read_bytes() for path in project.iterdir()}
    copy = box.workspace(project, "dev")
    text = (copy / "Pulumi.dev.yaml").read_text()
    assert [text.splitlines()[line] for line in (3, 8)] == ["# Kept.", "  test:last: 1.30"]
    assert set(yaml.safe_load(text)) == {"config", "encryptionsalt"}
    assert not (copy / "old.py").exists()

    def pulumi(*args):
        return subprocess.run(["pulumi", *args], cwd=copy, env=box.env, capture_output=True, text=True)

    box.cloud.add_fault("fail-late", times=1)
    assert "accepted, and then failed" in pulumi("up", "--yes", "--skip-preview").stdout
    assert box.cloud.cluster("eks").pool("app").status == "failed"
    assert pulumi("up", "--yes", "--skip-preview").returncode == 0
    cluster = box.cloud.cluster("eks")
    assert (cluster.region, [pool.status for pool in cluster.pools]) == ("eu-west-1", ["ready"])
    assert [record.id for record in box.cloud.resources("ConfigMap")] == ["kube-system/aws-auth"]
    (state,) = box.root.glob("backend/.pulumi/stacks/test/dev.json")
    assert cluster.pools[0].tags["password"] not in state.read_text()
    assert {path: path.read_bytes() for path in project.iterdir()} == before


@pytest.mark.engine
def test_the_copy_follows_a_change_of_mode_alone(box, project):
    (project / "check.sh").touch()
    box.workspace(project, "dev")
    (project / "check.sh").chmod(0o755)
    assert (box.workspace(project, "dev") / "check.sh").stat().st_mode & 0o100


def test_a_closed_sandbox_leaves_the_environment_as_it_was(tmp_path, monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
    monkeypatch.setenv("GRPC_VERBOSITY", "ERROR")
    before = dict(os.environ)
    with Sandbox(tmp_path, CATALOG) as sandbox, ExitStack() as stack:
        Provider(sandbox, stack, "digitalocean", {})
    assert dict(os.environ) == before
