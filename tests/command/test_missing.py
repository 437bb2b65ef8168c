"""Without --sandbox, the command says plainly what the machine lacks."""

import os
import shutil

import pytest

from nodepools_cli.main import main
from nodepools_sandbox import tools
from tests.support.mocks import ROOT


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("Pulumi.yaml", "Pulumi.dev.yaml", "__main__.py"):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    return tmp_path


def fails(capsys, *arguments):
    assert main(arguments) == 1
    return "".join(capsys.readouterr())


def test_no_pulumi(project, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(project))
    assert "pulumi is not on PATH" in fails(capsys, "up", "--stack", "dev", "--yes")


@pytest.mark.engine
def test_no_aws_cli_no_stack_and_no_login(project, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tools.ensure(*tools.PULUMI) / "bin"))
    assert "the aws CLI is not on PATH" in fails(capsys, "plan", "--stack", "dev")
    assert "pulumi stack init dev" in fails(capsys, "destroy", "--stack", "dev", "--yes")
    monkeypatch.setenv("PULUMI_BACKEND_URL", "http://127.0.0.1:1")
    assert "run `pulumi login`" in fails(capsys, "kubeconfig", "--stack", "dev")


def test_no_project_no_such_stack_and_nobody_to_ask(project, monkeypatch, capsys):
    assert "its stacks are dev" in fails(capsys, "status", "--stack", "deb")
    with pytest.raises(SystemExit, match="2"):
        main(["up", "--stack", "dev"])
    assert "pass --yes" in capsys.readouterr().err
    monkeypatch.chdir(project.parent)
    assert "nodepools init" in fails(capsys, "plan", "--all")


def test_stacks_as_a_matrix(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert main(["stacks", "--exclude", "d*", "--format", "json"]) == 0
    assert capsys.readouterr().out == '{"stack": ["prod"]}\n'
