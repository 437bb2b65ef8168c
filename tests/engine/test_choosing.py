"""Running the sandbox on an engine that the user names."""

import shutil
import socketserver
import subprocess
import sys
import threading

import pytest

from nodepools.spec import catalog
from nodepools_sandbox import Sandbox, SandboxError, engines
from tests.support.mocks import ROOT
from tests.support.rig import Rig, cluster


def release(folder, version="v3.200.0"):
    """The layout of a release of Pulumi, whose `pulumi` only prints its version."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "pulumi-language-python").touch()
    (program := folder / "bin" / "pulumi").write_text(f"#!/bin/sh\necho {version}\n")
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("value", ["my engine/bin/pulumi", "my engine/bin", "~/my engine", "pulumi"])
def test_an_engine_is_named_by_its_path_its_folder_or_its_command(tmp_path, monkeypatch, value):
    program = release(tmp_path / "my engine")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(program.parent) if value == "pulumi" else "/bin")
    monkeypatch.setenv(engines.VARIABLE, value)
    with Sandbox(tmp_path / "sandbox", catalog.DATA) as box:
        assert (box.pulumi_root / "bin" / "pulumi").resolve() == program
        assert subprocess.check_output(["pulumi", "version"], cwd="/", env=box.env) == b"v3.200.0\n"
        assert box.env[engines.VARIABLE] == str(program)


@pytest.mark.parametrize(
    ("version", "mode", "complaint"),
    [
        ("v3.200.0", 0o644, "neither an executable file"),
        ("", 0o755, "does not report a version.*-ldflags"),
        ("v3.99.0", 0o755, "is Pulumi v3.99.0. Name 3.125.0 or newer"),
    ],
)
def test_a_bad_engine_gets_a_plain_error(tmp_path, monkeypatch, version, mode, complaint):
    (program := release(tmp_path, version)).chmod(mode)
    monkeypatch.setenv(engines.VARIABLE, str(program))
    rig = Rig(tmp_path, monkeypatch)
    with pytest.raises(SandboxError, match=f"{engines.VARIABLE} .*{complaint}"), rig.sandbox as box:
        box.workspace(rig.folder, "dev")


@pytest.mark.slow
def test_the_command_says_what_a_bare_engine_lacks_when_it_cannot_be_installed(tmp_path, monkeypatch):
    program = release(tmp_path)
    program.with_name("pulumi-language-python").unlink()
    monkeypatch.setenv(engines.VARIABLE, str(program))
    monkeypatch.setenv("NODEPOOLS_CACHE_DIR", str(program / "cache"))
    rig = Rig(tmp_path, monkeypatch)
    rig.clusters = {"doks": cluster("doks")}
    assert f"error: {program} has no pulumi-language-python beside it" in rig.nodepools("plan", expect=1).text


@pytest.mark.engine
@pytest.mark.core
def test_a_projects_own_virtualenv_runs_and_the_engine_asks_no_server(rig):
    """The sandbox removes `virtualenv` from its copy of a project, so this test puts it back."""
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    rig.clusters = {"doks": cluster("doks", app={})}
    rig.write()
    folder = rig.sandbox.workspace(rig.folder, "dev")
    for name in ("Pulumi.yaml", "policies/PulumiPolicy.yaml"):
        shutil.copy(ROOT / name, folder / name)
    (folder / ".venv").symlink_to(sys.prefix)
    with socketserver.TCPServer(("127.0.0.1", 0), Recorder) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        # Go sends every request through these proxies, except one to loopback.
        env = rig.sandbox.env | {"NO_PROXY": "127.0.0.1,localhost", "PULUMI_PYTHON_CMD": "false"}
        env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{proxy.server_address[1]}")
        command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--policy-pack=policies"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        proxy.shutdown()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Policies:" in done.stdout
    rig.assert_matches_config()
    assert requests == []
