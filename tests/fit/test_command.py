"""`nodepools fit`, with the stack file and the manifests of its manual."""

import json
import re
from pathlib import Path

import pytest
import yaml

from nodepools_cli.main import main
from tests.support.manifests import ZONE, on, workload

MANUAL = (Path(__file__).parents[2] / "docs/fit.md").read_text()
STACK, MANIFESTS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
COMMAND, OUTPUT = re.search(r"```console\n\$ nodepools (.*?)\n(.*?)```", MANUAL, re.DOTALL).groups()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    Path("Pulumi.dev.yaml").write_text(STACK)
    Path("app.yaml").write_text(MANIFESTS)


@pytest.mark.engine
def test_the_manual_shows_real_output(capsys):
    assert main(COMMAND.split()) == 1
    assert capsys.readouterr().out == OUTPUT


@pytest.mark.engine
def test_json_after_the_fix_and_with_the_projects_own_sizes(capsys):
    fixed = MANIFESTS.replace(
        "nodeSelector:", "tolerations: [{key: dedicated, operator: Exists}]\n      nodeSelector:"
    )
    Path("app.yaml").write_text(fixed.replace("cpu: 500m", "cpu: 20"))
    Path("nodepools.sizes.yaml").write_text("azure:\n  Standard_D4s_v5: {vcpus: 64}\n")
    assert main(["fit", "--format", "json", "app.yaml"]) == 0
    workloads = json.loads(capsys.readouterr().out)["workloads"]
    assert [[each[key] for key in ("name", "fits", "pools", "reason")] for each in workloads] == [
        ["shop/api", True, ["app"], None],
        ["shop/ingress", True, ["infra"], None],
    ]


@pytest.mark.engine
def test_a_guessed_size_or_a_zone_left_to_chance_is_no_plain_yes(capsys):
    pools = {"one": {"count": 1}, "three": {"count": 3}, "odd": {"size": "m99.large", "count": 1}}
    cluster = {"cloud": "aws", "region": "us-east-2", "version": "1.35", "defaults": {"size": "m5.large"}}
    stack = {"config": {"nodepools:clusters": {"shop": {**cluster, "pools": pools}}}}
    Path("Pulumi.dev.yaml").write_text(yaml.safe_dump(stack))
    objects = [workload(key, nodeSelector=on(key) | {ZONE: "us-east-2a"}) for key in ("one", "three")]
    objects += [workload("odd", nodeSelector=on("odd")), workload("free", nodeSelector=on("one"))]
    Path("app.yaml").write_text(yaml.safe_dump_all(objects))
    assert main(["fit", "--strict", "--format", "json", "app.yaml"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["fits"] is None
    assert report["caveats"] == [
        "May have no node in its zone: default/one.",
        "On a size whose room is a guess: default/odd.",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--stack", "prod"], "its stacks are dev"), (["--cluster", "x"], "choose from shop")],
)
def test_an_unknown_name_lists_the_known_ones(capsys, flags, message):
    assert main(["fit", *flags, "app.yaml"]) == 1
    assert message in capsys.readouterr().err


def test_one_of_several_stacks_must_be_named(capsys):
    Path("Pulumi.prod.yaml").write_text(STACK)
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "app.yaml"])
    assert "--stack: dev, prod" in capsys.readouterr().err


def test_a_stack_with_errors_is_not_fitted(capsys):
    Path("Pulumi.dev.yaml").write_text(STACK.replace("autoscale", "autoscal"))
    assert main(["fit", "app.yaml"]) == 1
    assert "Pulumi.dev.yaml:" in capsys.readouterr().err
