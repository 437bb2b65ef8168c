"""Whatever `nodepools import` is given, it prints a stack or one clear error."""

import copy
import json
import random
import subprocess
import sys

import pytest
import yaml

from nodepools_cli.main import main
from tests.importer.eksctl_sources import CONFIG
from tests.support import terraform_sources as sources
from tests.support.terraform_sources import run_import, state

STATE = state(
    sources.aks_cluster(),
    sources.aks_pool("apps", node_taints=["a=b:NoSchedule"], upgrade_settings=[{"max_surge": "1"}]),
    sources.eks_cluster(),
    sources.node_group("a", launch_template=[{"id": "lt", "version": "1"}], tags={"a": "b"}, tags_all={}),
    sources.resource("aws_launch_template", id="lt", block_device_mappings=[{"ebs": [{"volume_size": 9}]}]),
    sources.resource("aws_autoscaling_group", tag=[{"key": "kubernetes.io/cluster/shop", "value": "owned"}]),
    sources.doks_cluster(),
    sources.doks_pool("b", tags=["a:b"]),
)
PLAN = {
    "format_version": "1.2",
    "planned_values": {"root_module": sources.shown(*STATE["resources"])},
    "resource_changes": [
        {"address": "aws_eks_node_group.a", "change": {"after_unknown": {"subnet_ids": True}}}
    ],
}


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.tfstate", "", "is empty"),
        ("a.tfstate", json.dumps(STATE)[:500], "cut short"),
        ("a.tfstate", '{"a":' * 100_000, "not complete, valid JSON"),
        ("a.tfstate", state(sources.resource("aws_s3_bucket")), "holds no AKS, EKS or DOKS"),
        ("a.tfstate", {"version": 4, "resources": [{"type": 1}]}, "is damaged"),
        ("a.tfstate", {"version": 3, "serial": 1, "modules": []}, "0.11 or older"),
        ("a.tfstate", {"version": 3, "backend": {"type": "s3"}}, "only names a backend"),
        ("a.tfstate", {"encrypted_data": "x"}, "tofu show -json"),
        ("package.json", {"name": "web", "version": "1"}, "neither a Terraform state"),
        ("log.txt", "Refreshing...\n" + json.dumps(PLAN), "other text before its JSON"),
        ("cluster.yaml", CONFIG[: CONFIG.index("name: batch")] + "name:", "nodeGroups[0] has no name"),
        ("plan", b"PK\x03\x04\xff", "terraform show -json PLAN"),
        ("photo.png", b"\x89PNG\xff\xfe", "not UTF-8 text"),
        ("main.tf", 'resource "a" "b" {}', "terraform show -json | nodepools import -"),
        ("pod.yaml", "apiVersion: v1\nkind: Pod\n", "is not a Terraform or OpenTofu state"),
        ("cluster.yaml", CONFIG[: CONFIG.index("eu-west")], "line 3: not YAML"),
        ("cluster.yaml", CONFIG[: CONFIG.index("metadata")], "has no metadata.name"),
        ("cluster.yaml", CONFIG + "vpc: {}\n", "line 51: vpc is also on line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_unusable_file_gets_a_clear_error(tmp_path, name, content, says):
    result = run_import(tmp_path, content, name=name)
    assert (result.status, result.stack) == (1, "")
    assert result.stderr.startswith(f"error: {tmp_path / name}: ")
    assert says in result.stderr


@pytest.mark.parametrize(("name", "says"), [(".", "terraform show -json"), ("missing", "No such file")])
def test_a_folder_or_a_missing_file(tmp_path, capsys, name, says):
    assert main(["import", str(tmp_path / name)]) == 1
    assert says in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [json.dumps(STATE, indent=1), CONFIG], ids=["state", "eksctl"])
def test_files_saved_on_windows(tmp_path, text, encoding):
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert run_import(tmp_path, saved).stack == run_import(tmp_path, text).stack != ""


def test_standard_input(tmp_path):
    command = [sys.executable, "-m", "nodepools_cli", "import", "-"]
    piped = subprocess.run(command, input=json.dumps(STATE), capture_output=True, text=True, check=True)
    assert piped.stdout == run_import(tmp_path, STATE).stack


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("source", [STATE, PLAN, yaml.safe_load(CONFIG)], ids=["state", "plan", "eksctl"])
@pytest.mark.slow
def test_no_damage_gives_a_traceback(tmp_path, source):
    chance = random.Random(7)
    junk = [None, True, -1, 1.5, "", "x\ny", [], [None], [[1]], ["x"], {}, {"a": {"b": 1}}, [{"a": 1}]]
    statuses = set()
    for _ in range(150):
        damaged = copy.deepcopy(source)
        for holder, key in chance.sample(list(places(damaged)), 3):
            holder[key] = copy.deepcopy(chance.choice(junk))
        statuses.add(run_import(tmp_path, damaged, chance.choice(["--new", "--adopt"])).status)
    assert statuses == {0, 1}


STEERING = "\x1b[2J\x07\x08\r\x7f\x85\x9b\u202e\u200b\u2028\U000e0041"


@pytest.mark.parametrize("source", [STATE, yaml.safe_load(CONFIG)], ids=["state", "eksctl"])
@pytest.mark.parametrize("mode", ["--new", "--adopt"])
@pytest.mark.slow
def test_no_control_character_is_printed_raw(tmp_path, source, mode):
    """Each text gets them in turn, and each map gets them in a key."""
    printed = ""
    for number in range(len(list(places(source)))):
        hostile = json.loads(json.dumps(source))
        holder, key = list(places(hostile))[number]
        if isinstance(holder[key], str):
            holder[key] += STEERING
        elif isinstance(holder[key], dict):
            holder[key][f"a{STEERING}"] = "b"
        else:
            continue
        result = run_import(tmp_path, hostile if "resources" in source else yaml.safe_dump(hostile), mode)
        printed += result.stack + result.stderr
    assert r"\x1b[2J" in printed
    assert {char for char in printed if not char.isprintable()} == {"\n"}


def test_nor_does_an_error_print_one(tmp_path):
    result = run_import(tmp_path, CONFIG + '"a\\e[2J\\n": 1\n' * 2, name="a\x1b[2J")
    assert result.status == 1
    assert result.stderr.removesuffix("\n").isprintable()


def test_escaped_text_reads_back_the_same(tmp_path):
    source = state(sources.aks_cluster(), sources.aks_pool("apps", tags={STEERING: STEERING}))
    assert run_import(tmp_path, source).raw["shop"]["pools"]["apps"]["tags"] == {STEERING: STEERING}
