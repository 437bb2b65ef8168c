"""The real client, against a small HTTP server on loopback."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from nodepools.handover import marks
from nodepools.handover.guardian import Guardian
from nodepools.kube import tasks
from nodepools.kube.client import Kube
from nodepools.kube.credential import Credential, Token
from nodepools.kube.deadline import Deadline, Transient
from nodepools.run.stack_lock import StackLock
from nodepools.spec import UserError
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def cordoned(name):
    owner = "done" if name == "settled" else "us"
    return {"metadata": {"name": name, "annotations": {marks.CORDONED_BY: owner}}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def reply(self, status, body, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(key.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        url = urlsplit(self.path)
        query, plural = parse_qs(url.query), url.path.rpartition("/")[2]
        self.server.seen.append(self.headers["Authorization"])
        if self.headers["Authorization"] in self.server.refused:
            self.reply(401, {"message": "Unauthorized"})
        elif plural == "silent":
            self.server.closing.wait()
        elif plural.isdigit():
            self.reply(int(plural), {"message": "because"}, Retry_After=7)
        elif "watch" in query:
            event = b'{"type": "ADDED", "object": {"n": 1}}\n'
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.server.closing.wait()
        elif plural == "nodes":
            self.reply(200, {"items": list(map(cordoned, ("ours", "removed", "settled"))), "metadata": {}})
        elif plural == "pods" and self.headers["Authorization"] == "Bearer latest":
            self.reply(200, {"items": [], "metadata": {"resourceVersion": "9"}})
        elif "continue" in query:
            self.reply(200, {"items": [2], "metadata": {"resourceVersion": "9"}})
        else:
            self.reply(200, {"items": [1], "metadata": {"continue": "a/b="}})

    def do_PATCH(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.patched.append(self.path)
        self.server.writing.set()
        self.server.closing.wait(0.2)
        self.server.seen.append(self.headers["Content-Type"])
        self.reply(200, {"done": True})


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as found:
        found.seen, found.closing, found.writing = [], threading.Event(), threading.Event()
        found.patched, found.refused = [], set()
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.closing.set()
        found.shutdown()


def kubeconfig_of(server, user=None):
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "users": [{"name": "c", "user": user or {"token": "dummy"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    return json.dumps(kubeconfig)


def connect(server, request_seconds=30):
    return Kube(Credential(kubeconfig_of(server)), Deadline(0, print), request_seconds)


def test_a_list_follows_its_pages_with_the_credential(server):
    assert asyncio.run(connect(server).snapshot("pods")) == ([1, 2], "9")
    assert server.seen == ["Bearer dummy"] * 2


@pytest.mark.parametrize(
    ("path", "words"),
    [("silent", "cannot be reached"), ("403", "refused our credential"), ("503", "answered 503 because")],
)
def test_a_check_that_must_fail_fast_tries_again_only_if_the_server_is_slow(server, monkeypatch, path, words):
    monkeypatch.setattr("nodepools.kube.client._BUSY_PAUSES", (0, 0, 0))
    with pytest.raises(UserError, match=words):
        asyncio.run(connect(server, 0.5 if path == "silent" else 30).list(path))
    assert len(server.seen) == (1 if path == "403" else 4)


NO_PLUGIN = {"exec": {"apiVersion": "v1", "command": "no-such-plugin"}}


class Issuer:
    """Tokens t1, t2 and so on, each for an hour of a clock that the test moves."""

    def __init__(self, server, monkeypatch):
        self.time, self.issued, self.down = 0, 0, False
        monkeypatch.setattr("nodepools.kube.credential.now", lambda: self.time)
        self.kube = Kube(Credential(kubeconfig_of(server, NO_PLUGIN), self.issue), Deadline(0, print))

    async def issue(self):
        if self.down:
            raise UserError("the issuer is down")
        self.issued += 1
        return Token(f"t{self.issued}", self.time + 3600)

    def get_at(self, time):
        self.time = time
        return asyncio.run(self.kube.get("nodes"))


def test_a_token_is_renewed_before_it_expires_and_serves_on_while_that_fails(server, monkeypatch):
    issuer = Issuer(server, monkeypatch)
    for time in (0, 1000, 2000):
        issuer.get_at(time)
    issuer.down = True
    issuer.get_at(5000)
    assert server.seen == ["Bearer t1", "Bearer t1", "Bearer t2", "Bearer t2"]
    with pytest.raises(Transient, match="could not be renewed: the issuer is down"):
        issuer.get_at(6000)


def test_a_refused_token_is_renewed_once_for_all_requests_and_watches(server, monkeypatch):
    async def at_once(kube):
        return await asyncio.gather(kube.get("nodes"), kube.get("nodes"), anext(kube.watch("pods", "1")))

    issuer, server.refused = Issuer(server, monkeypatch), {"Bearer t1"}
    assert all(asyncio.run(at_once(issuer.kube)))
    assert issuer.issued == 2
    server.refused |= {"Bearer t2", "Bearer t3"}
    with pytest.raises(UserError, match="401"):
        issuer.get_at(0)
    assert issuer.issued == 3


def test_a_plugin_is_run_again_when_its_token_is_refused(server, tmp_path):
    answer = json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {"token": "t%d"}})
    arguments = ["-c", 'echo >> "$0"; printf "$1" $(wc -l < "$0")', str(tmp_path / "runs"), answer]
    user = {"exec": {"apiVersion": "v1", "command": "sh", "args": arguments}}
    server.refused = {"Bearer t1"}
    asyncio.run(Kube(Credential(kubeconfig_of(server, user)), Deadline(0, print)).list("pods"))
    assert server.seen == ["Bearer t1", "Bearer t2", "Bearer t2"]


@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        ({"command": "no-such-plugin"}, "`no-such-plugin` cannot be run"),
        (
            {"command": "sh", "args": ["-c", "echo run az login >&2; exit 1"]},
            "could not sign in.*run az login",
        ),
    ],
)
def test_a_plugin_that_fails_is_reported_and_nothing_is_sent_without_it(server, plugin, words):
    kubeconfig = kubeconfig_of(server, {"exec": {"apiVersion": "v1", **plugin}})
    with pytest.raises(UserError, match=words):
        asyncio.run(Kube(Credential(kubeconfig), Deadline(2, print)).list("pods"))
    assert server.seen == []


def test_a_kubeconfig_that_cannot_be_used_is_reported_without_its_contents():
    with pytest.raises(UserError, match="kubeconfig cannot be used") as caught:
        Kube(Credential("users: [{token: hunter2"), Deadline(0, print))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("path", "error"), [("410", Transient), ("403", UserError)])
def test_a_refused_watch_raises(server, path, error):
    async def first():
        return await anext(connect(server).watch(path, "1"))

    with pytest.raises(UserError) as caught:
        asyncio.run(first())
    assert isinstance(caught.value, Transient) == (error is Transient)


def test_cancelling_a_quiet_watch_ends_its_thread(server):
    async def watch_and_cancel():
        events = connect(server).watch("pods", "1")
        assert await anext(events) == ("ADDED", {"n": 1})
        threads = [each for each in threading.enumerate() if each not in before and "nodepools" in each.name]
        waiting = asyncio.ensure_future(anext(events))
        await asyncio.sleep(0.05)
        await tasks.cancel([waiting])
        return threads

    before = threading.enumerate()
    threads = asyncio.run(watch_and_cancel())  # The one that opened the watch may be among them.
    for thread in threads:
        thread.join(30)
    assert threads and all(thread.daemon and not thread.is_alive() for thread in threads)


def test_a_cancelled_write_has_landed_before_the_caller_goes_on(server):
    async def write_and_cancel():
        write = asyncio.create_task(connect(server).patch("nodes/a", {"spec": {}}))
        await asyncio.to_thread(server.writing.wait)
        await tasks.cancel([write])
        return list(server.seen)

    assert asyncio.run(write_and_cancel()) == ["application/merge-patch+json"]


KEY = {"client-certificate-data": "Y2VydA==", "client-key-data": base64.b64encode(b"the key").decode()}


@pytest.mark.parametrize(("user", "killed"), [(KEY, False), (KEY, True), ({"token": "dummy"}, True)])
def test_no_key_or_certificate_stays_on_disk_however_the_program_ends(tmp_path, user, killed):
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": "Q0E="}
    kubeconfig = {
        "current-context": "one",
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
        "clusters": [{"name": "one", "cluster": cluster}],
        "users": [{"name": "one", "user": user}],
    }
    script = (
        "import sys; from nodepools.kube.connection import ClientConnection, Credential; "
        "ClientConnection(Credential(sys.argv[1]), 1); print('ready', flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, json.dumps(kubeconfig)],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as program:
        assert program.stdout.readline() == b"ready\n"
        written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert b"the key" in written if user is KEY else not written
        if killed:
            program.kill()
        assert program.communicate() == (b"", b"")
    eventually(lambda: not any(tmp_path.iterdir()), 30)


def test_a_plugin_that_asks_about_the_cluster_is_told_its_certificate_authority(tmp_path):
    told, version = tmp_path / "told", "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "dummy"}})
    plugin = {
        "apiVersion": version,
        "command": "sh",
        "args": ["-c", 'printenv KUBERNETES_EXEC_INFO > "$0"; echo "$1"', str(told), answer],
        "provideClusterInfo": True,
    }
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": "Q0E="}
    kubeconfig = {
        "current-context": "one",
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
        "clusters": [{"name": "one", "cluster": cluster}],
        "users": [{"name": "one", "user": {"exec": plugin}}],
    }
    asyncio.run(Credential(json.dumps(kubeconfig)).token())
    assert json.loads(told.read_text())["spec"]["cluster"] == cluster


def test_another_clusters_proxy_does_not_overrule_no_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    kubeconfig = json.loads(kubeconfig_of(server))
    other = {"server": "https://127.0.0.1:1", "proxy-url": "http://127.0.0.1:1"}
    kubeconfig["clusters"].append({"name": "other", "cluster": other})
    with Kube(Credential(json.dumps(kubeconfig)), Deadline(0, print)) as kube:
        assert asyncio.run(kube.list("pods")) == [1, 2]


def test_a_guardian_lifts_the_marks_that_its_starter_has_not_settled(server, tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as engine:
        guardian = Guardian(
            engine.pid, StackLock("", "project", "dev"), os.environ | {"TMPDIR": str(tmp_path)}
        )
        guardian.guard_marks("done", kubeconfig_of(server), keep=[])
        guardian.guard_marks("done", "", keep=[])
        guardian.guard_marks("us", kubeconfig_of(server), keep=[])
        guardian.use_token("us", "old", 0)
        guardian.use_token("us", "latest", 2**40)
        guardian.guard_marks("us", kubeconfig_of(server, NO_PLUGIN), keep=["removed"])
        engine.kill()
    guardian.close()
    assert eventually(lambda: server.patched, 30) == ["/api/v1/nodes/ours"]
    eventually(lambda: not any(tmp_path.iterdir()), 30)
    assert len(server.patched) == 1
    assert server.seen[0] == "Bearer latest"
