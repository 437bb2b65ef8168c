"""Under the sandbox, children and clients get its environment, and the caller keeps its own."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodepools.discovery import names
from nodepools_cli.api import Project

pytestmark = pytest.mark.slow

REAL = "the-users-own"
PLUGIN = """
import json, os
token = f"{os.environ['DIGITALOCEAN_TOKEN']} {os.environ.get('AWS_PROFILE')} {os.environ['OWN']}"
print(json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {"token": token}}))
"""


@pytest.fixture
def server():
    """An API server with no objects. It also answers as a proxy, which is asked for whole URLs."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found.asked.append((self.path.startswith("http://"), self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"items": [], "metadata": {}}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as found:
        found.asked, found.url = [], f"http://127.0.0.1:{found.server_port}"
        threading.Thread(target=found.serve_forever, args=(0.01,), daemon=True).start()
        yield found
        found.shutdown()


@pytest.fixture(autouse=True)
def user(pulumi, server, monkeypatch):
    """Someone with credentials, a proxy and a deployed cluster. The fake is the sandbox's engine too."""
    (pulumi.folder / "pulumi-language-python").touch()
    monkeypatch.setenv("NODEPOOLS_SANDBOX_PULUMI", str(pulumi.folder / "pulumi"))
    monkeypatch.setenv("NODEPOOLS_SANDBOX_DIR", ".sandbox")
    for name in ("DIGITALOCEAN_TOKEN", "AWS_PROFILE", "PULUMI_ACCESS_TOKEN"):
        monkeypatch.setenv(name, REAL)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    plugin = {
        "apiVersion": "v1",
        "command": sys.executable,
        "args": ["-I", "-S", "-c", PLUGIN],
        "env": [{"name": "OWN", "value": "kept"}],
    }
    kubeconfig = {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
        "clusters": [{"name": "main", "cluster": {"server": server.url}}],
        "users": [{"name": "main", "user": {"exec": plugin}}],
    }
    cluster = {"key": "main", "owner": "us", "spec": {"cloud": "digitalocean"}}
    pulumi.plays(
        resources=[
            {"urn": "a::b::c::main", "type": names.CLUSTER_COMPONENTS["digitalocean"], "inputs": cluster},
            {
                "urn": f"a::b::c::{names.logical('kubernetes', 'us')}",
                "type": "pulumi:providers:kubernetes",
                "inputs": {"kubeconfig": json.dumps(kubeconfig)},
            },
        ]
    )


def test_no_child_and_no_client_gets_the_users_credentials_or_proxy(pulumi, server, monkeypatch):
    started, start = [], subprocess.Popen.__init__

    def record(self, command, *args, env=None, **options):
        started.append((" ".join(map(str, command)), dict(os.environ if env is None else env)))
        start(self, command, *args, env=env, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record)
    with Project(sandbox=True) as project:
        stack = project.stack("dev")
        stack.plan()
        assert [cluster.error for cluster in stack.nodes()] == [None]
        token = project.sandbox.env["DIGITALOCEAN_TOKEN"]
    for child in ("version", "export", "preview", "guardian", "ExecCredential"):
        assert any(child in command for command, _ in started)
    assert [command for command, env in started if {REAL, server.url} & set(env.values())] == []
    assert set(server.asked) == {(False, f"Bearer {token} None kept")}


def test_one_thread_can_use_the_sandbox_while_another_uses_its_own_clouds(pulumi, server):
    before, both_open = dict(os.environ), threading.Barrier(2, timeout=60)

    def look(sandbox):
        with Project(sandbox=sandbox) as project:
            both_open.wait()
            project.stack("dev").nodes()
            seen = dict(os.environ)
            both_open.wait()
        return seen

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(look, (True, False))) == [before, before]
    assert {(proxied, REAL in token) for proxied, token in server.asked} == {(True, True), (False, False)}
    assert {call["env"].get("PULUMI_ACCESS_TOKEN") for call in pulumi.calls("export")} == {REAL, None}


def test_the_client_takes_the_sandboxs_proxy_whatever_the_user_exempts(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with Project(sandbox=True) as project:
        project.sandbox.env |= {"HTTP_PROXY": server.url, "NO_PROXY": "localhost"}
        project.stack("dev").nodes()
    assert {proxied for proxied, _ in server.asked} == {True}
