"""One deployment with all that a team adds around a cluster: shared files, resources and transforms."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from nodepools import clouds
from tests.support.rig import cluster

PROGRAM = """
import json, os

import pulumi
import pulumi_aws as aws

import nodepools


def note(hook, args):
    with open(os.environ["REACHED"], "a") as file:
        print(json.dumps([hook, args.type_, args.name]), file=file)


def transform(args):
    note("transform", args)
    if args.type_ == "aws:eks/cluster:Cluster":
        props = {**args.props, "zonalShiftConfig": {"enabled": True}}
        return pulumi.ResourceTransformResult(props, args.opts)


first = aws.sns.Topic("first")
aws.sns.Topic("second", tags={"after": first.arn})
pulumi.CustomResource("acme:index:Widget", "own", {}, pulumi.ResourceOptions(version="1.2.3"))
hooks = {"transformations": [lambda args: note("transformation", args)], "transforms": [transform]}
nodepools.deploy(pulumi.ResourceOptions(**hooks))
"""


@pytest.fixture
def other_sdk(tmp_path, monkeypatch):
    """An installed SDK whose whole package has no stand-in."""
    (folder := tmp_path / "site" / "pulumi_acme").mkdir(parents=True)
    (folder / "pulumi-plugin.json").write_text('{"resource": true, "name": "acme", "version": "1.2.3"}')
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setenv("REACHED", str(tmp_path / "reached"))


@pytest.mark.engine
def test_shared_files_own_resources_and_transforms(other_sdk, rig, tmp_path, monkeypatch):
    rig.folder = Path(
        shutil.copytree(rig.folder, tmp_path / "teams" / "shop", ignore=lambda *_: [".sandbox"])
    )
    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv("NODEPOOLS_SANDBOX_DIR", str(rig.sandbox.root))
    Path("__main__.py").write_text(PROGRAM)
    base = cluster("eks", app={"count": 1}, spare={"count": 1})
    base["aws"]["profile"] = "shop"
    base["pools"]["system"]["taints"] = []
    shared = {"config": {"nodepools:policyConfig": "team", "nodepools:clusters": {"eks": base}}}
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(shared), "utf-16")
    own = {"eks": {"pools": {"app": {"count": 2}, "spare": None}}}
    stack = {
        "config": {
            "aws:region": "us-east-1",
            "nodepools:extends": ["../../base.yaml"],
            "nodepools:clusters": own,
        }
    }
    Path("Pulumi.dev.yaml").write_text(yaml.safe_dump(stack), "utf-16")
    exempt = {"system-pool-taint": {"exemptions": [{"resource": "eks/system", "reason": "A test"}]}}
    Path("policies/team.json").write_text(json.dumps(exempt), "utf-8-sig")
    rig.clusters = None

    rig.up()
    assert {key: pool.count for key, pool in rig.pools("eks").items()} == {"system": 2, "app": 2}
    first, second = rig.cloud.resources("Topic")
    assert second.inputs["tags"] == {"after": first.state["arn"]}
    assert first.state["arn"].startswith("arn:aws:sns:us-east-1:")

    # Transforms reach every resource. Transformations reach all but those that pulumi-eks makes.
    reached = {tuple(json.loads(line)) for line in (tmp_path / "reached").read_text().splitlines()}
    urns = [item["urn"].split("::")[2:] for item in rig.state()]
    ours = {(types, name) for types, name in urns if types.startswith(clouds.get("aws").component_type)}
    missed = {
        hook: {(types, name) for types, name in ours if (hook, types.rpartition("$")[2], name) not in reached}
        for hook in ("transform", "transformation")
    }
    assert missed["transform"] == set()
    assert missed["transformation"] == {item for item in ours if "eks:index:Cluster$" in item[0]} != set()
    (made,) = rig.cloud.resources("aws:eks/cluster:Cluster")
    assert made.inputs["zonalShiftConfig"] == {"enabled": True}

    plan = rig.nodepools("plan", "--format", "json").stack
    assert (plan["changes"], plan["policyConfig"]) == (False, "policies/team.json")
    unchecked = sorted(text.split()[0] for text in plan["warnings"] if "was not checked" in text)
    assert unchecked == ["acme:index:Widget", "aws:sns/topic:Topic"]
