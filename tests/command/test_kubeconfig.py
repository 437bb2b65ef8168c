"""`nodepools kubeconfig` keeps the credentials from other users and from git."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from nodepools_cli.main import main


def config_of(*servers):
    return json.dumps({"clusters": [{"cluster": {"server": f"https://{name}.test"}} for name in servers]})


OURS = config_of("ours")


@pytest.fixture(autouse=True)
def deployed(pulumi, tmp_path, monkeypatch):
    credentials = {
        "urn": "urn:pulumi:dev::nodepools::nodepools:index:Credentials::credentials",
        "type": "nodepools:index:Credentials",
        "inputs": {"cluster": "main"},
        "outputs": {"kubeconfig": OURS},
    }
    pulumi.plays(resources=[credentials])
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("before", [None, "longer text " * 100, config_of("another")])
def test_only_its_owner_can_read_the_file(capsys, before):
    if before:
        Path("kubeconfig").write_text(before)
    assert main(["kubeconfig", "--output", "kubeconfig"]) == 0
    assert (Path("kubeconfig").read_text(), mode("kubeconfig")) == (f"{OURS}\n", 0o600)
    assert "ours.test" not in "".join(capsys.readouterr())


def test_so_it_is_with_a_redirection():
    with Path("kubeconfig").open("w") as file:
        subprocess.run([sys.executable, "-m", "nodepools_cli", "kubeconfig"], stdout=file, check=True)
    assert (Path("kubeconfig").read_text(), mode("kubeconfig")) == (f"{OURS}\n", 0o600)


@pytest.mark.parametrize("name", ["kubeconfig", "deep/prod [eu]*.yaml", "#1 ", "!é"])
def test_git_never_adds_it_under_any_name(name):
    git("init")
    Path("deep").mkdir()
    Path("deep/prod e.yaml").touch()
    others = git("status", "--porcelain", "--untracked-files=all")
    for _ in range(2):
        assert main(["kubeconfig", "-o", name]) == 0
    assert git("status", "--porcelain", "--untracked-files=all") == others
    assert Path(".git/info/exclude").read_text().count("\n/") == 1


def test_a_file_that_git_tracks_is_refused(capsys):
    git("init")
    Path("kubeconfig").write_text("tracked")
    git("add", "kubeconfig")
    assert main(["kubeconfig", "--output", "kubeconfig"]) == 1
    assert Path("kubeconfig").read_text() == "tracked"
    assert "git rm --cached" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "before"), [("merged", config_of("ours", "other")), ("home/.kube/config", config_of("other"))]
)
def test_other_clusters_credentials_are_not_overwritten(capsys, name, before):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(before)
    assert main(["kubeconfig", "--output", name]) == 1
    assert Path(name).read_text() == before
    assert "other clusters" in capsys.readouterr().err


def test_a_failure_leaves_the_old_file(capsys):
    Path("kubeconfig").write_text("old")
    assert main(["kubeconfig", "--cluster", "none", "--output", "kubeconfig"]) == 1
    assert Path("kubeconfig").read_text() == "old"
    assert main(["kubeconfig", "--output", "nowhere/kubeconfig"]) == 1
    assert "cannot write nowhere/kubeconfig: No such file" in capsys.readouterr().err


def test_a_failure_hides_nothing_from_git():
    git("init")
    Path("rules").mkdir()
    Path("rules/prod.json").touch()
    assert main(["kubeconfig", "--output", "rules"]) == 1
    assert "rules/" in git("status", "--porcelain")
