import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nodepools.spec import catalog, parse_clusters
from nodepools_cli.main import main
from tests.support.stacks import cluster, stack_text


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    Path("Pulumi.dev.yaml").write_text(stack_text({"c": cluster("aws", "app.size: m99.large")}))


@pytest.fixture
def run(capsys):
    return lambda *argv: (main(argv), capsys.readouterr().out)


def spoil(changes):
    Path("Pulumi.test.yaml").write_text(stack_text({"c": cluster("azure", changes)}))


def test_warnings_fail_only_when_strict(run):
    assert [run("validate")[0], run("validate", "--strict")[0]] == [0, 1]


def test_text_shows_the_source_line_of_every_stack(run):
    spoil("app.maxPods: 300")
    status, out = run("validate")
    assert status == 1
    assert out.splitlines()[2:] == [
        "Pulumi.test.yaml:16: error[out-of-range] clusters.c.pools.app.maxPods: "
        "300 is out of range; use 10 to 250",
        "    16 | maxPods: 300",
        "1 error, 1 warning in 2 files",
    ]


def test_json_is_one_document(run):
    spoil("app.maxPods: 300")
    assert json.loads(run("validate", "Pulumi.test.yaml", "--format", "json")[1]) == {
        "findings": [
            {
                "severity": "error",
                "code": "out-of-range",
                "file": "Pulumi.test.yaml",
                "line": 16,
                "path": "clusters.c.pools.app.maxPods",
                "message": "300 is out of range; use 10 to 250",
            }
        ]
    }


def test_a_key_cannot_start_a_github_command(run):
    spoil('app: {"100%\\n::notice::\\e[31m": 1}')
    annotation, _summary = run("validate", "Pulumi.test.yaml", "--format", "github")[1].splitlines()
    assert annotation.startswith("::error file=Pulumi.test.yaml,line=16,title=unknown-key::")
    assert r"100%25\n::notice::\x1b[31m" in annotation


def test_a_project_without_stacks_is_an_error(run):
    Path("Pulumi.dev.yaml").unlink()
    status, out = run("validate", "--format", "json")
    assert (status, json.loads(out)["findings"][0]["code"]) == (1, "unreadable")


def test_the_hook_checks_the_stacks_when_a_project_file_changes(run):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    spoil("app.maxPods: 300")
    Path("values.yaml").write_text("a: b")
    chosen = [path.name for path in Path().iterdir() if re.search(hook["files"], path.name)]
    for files in (chosen, ["Pulumi.yaml"]):
        assert run(*hook["entry"].split()[1:], *files)[1].endswith("1 error, 1 warning in 2 files\n")


def test_validate_loads_no_pulumi():
    code = "import sys, nodepools_cli.main as m; m.main(['validate']); print(sorted(sys.modules))"
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "'pydantic'" in out
    assert not re.search(r"'(pulumi|boto|azure|kubernetes|rich)", out)


def sizes(run, *argv):
    return json.loads(run("sizes", "--format", "json", *argv)[1])["sizes"]


def test_sizes_lists_matches_by_price(run):
    found = sizes(run, "--cloud", "aws", "--cpus", "4", "--memory", "16", "--limit", "0")
    prices = [size["usdPerHour"] for size in found]
    known = sorted(filter(None, prices))
    assert prices == known + [None] * (len(prices) - len(known))
    assert (min(size["vcpus"] for size in found), min(size["memoryGib"] for size in found)) == (4, 16)
    assert re.search(r"m5.xlarge +4 +16 +amd64 +0 +0.1920", run("sizes", "m5.x", "--cloud", "aws")[1])


def test_own_sizes_lie_over_the_catalog(run, tmp_path, monkeypatch):
    Path(catalog.OWN_FILE).write_text(
        "aws:\n  M5.large: {usdPerHour: 0.01}\n  m99.large: {vcpus: 2, arch: arm64}\n"
    )
    (found,) = sizes(run, "m5.large", "--cloud", "aws")
    assert (found["size"], found["vcpus"], found["usdPerHour"]) == ("m5.large", 2, 0.01)
    (tmp_path / "policies").mkdir()
    monkeypatch.chdir("policies")
    clusters, findings = parse_clusters({"c": cluster("aws", "app.size: m99.large")}, "p", "s")
    assert (clusters["c"].pools["app"].arch, findings) == ("arm64", [])
    monkeypatch.chdir(tmp_path.parent)
    assert run("validate", "--strict", str(tmp_path / "Pulumi.dev.yaml"))[0] == 0


def test_malformed_own_sizes_are_reported_at_their_lines(run):
    Path(catalog.OWN_FILE).write_text(
        "aws:\n  a: {vcpus: -1}\n  b: {usdPerHr: 1}\n  c: {gpus: true}\ngcp: {}\n"
    )
    found = json.loads(run("validate", "--format", "json")[1])["findings"]
    assert [(f["file"], f["line"]) for f in found] == [(catalog.OWN_FILE, line) for line in (2, 3, 4, 5)]
    assert run("sizes", "--cloud", "aws") == (1, "")
    raw = {"a": cluster("aws"), "b": cluster("azure")}
    assert [finding.code for finding in parse_clusters(raw, "p", "s")[1]] == ["sizes-file"]
