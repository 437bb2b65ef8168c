"""An in-memory server for the small part of the Kubernetes API that the scheduler uses.

The real API server checks each workload once. Storing every replica, binding and event there as well costs
several times what scheduling them does, so the scheduler reads its nodes and pods here instead.
One thread serves it all, as a thread for each of its connections would use up a limited address space.
"""

import asyncio
import itertools
import json
import queue
import secrets
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from nodepools.scheduling.nodes import Node
from nodepools.scheduling.resources import UNIT
from nodepools.spec import UserError
from nodepools_cli.fit.documents import Object

_PROBE_NODE = "probe"
_PROBE_KEY = "nodepools/probe"
_TIMEOUT_SECONDS = 120


class Decision(NamedTuple):
    """The node that the scheduler bound a pod to, or its reason for leaving the pod Pending."""

    pod: str
    node: str = ""
    reason: str = ""


class FakeApiServer:
    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._prefix = f"/{secrets.token_hex()}"
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}{self._prefix}"
        self.decisions: queue.SimpleQueue[Decision] = queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._lists: Mapping[str, Sequence[Object]] = {}
        self._published, self._closed = asyncio.Event(), asyncio.Event()
        self._changes: dict[str, asyncio.Queue[bytes]] = {"pods": asyncio.Queue(), "nodes": asyncio.Queue()}

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def publish(self, **lists: Sequence[Object]) -> None:
        """Publish the nodes and namespaces. The scheduler's list requests wait for this call."""
        self._lists = lists
        self._loop.call_soon_threadsafe(self._published.set)

    def send_event(self, change: str, items: Sequence[Object], kind: str = "Pod") -> None:
        """Tell the scheduler's watch that these pods or nodes were ADDED, MODIFIED or DELETED."""
        objects = ({"apiVersion": "v1", "kind": kind, **item} for item in items)
        if lines := [json.dumps({"type": change, "object": each}) for each in objects]:
            changes = self._changes[f"{kind.lower()}s"]
            self._loop.call_soon_threadsafe(changes.put_nowait, "\n".join([*lines, ""]).encode())

    def next_decision(self, complaint: str) -> Decision:
        """Wait for the scheduler. `complaint` is what to tell the user if it stays silent."""
        try:
            return self.decisions.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty:
            raise UserError(f"{complaint}; try again") from None

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        server = await asyncio.start_server(self._connection, sock=self._socket, backlog=1024)
        await self._closed.wait()
        server.close()

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The scheduler is killed when it has answered, and what is still open is cancelled.
        endings = (ConnectionError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with suppress(*endings), closing(writer):
            while True:
                first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                method, target, _ = first.split(" ")
                if not target.startswith(f"{self._prefix}/"):
                    return
                lengths = (each[15:] for each in headers if each.lower().startswith("content-length:"))
                body = await reader.readexactly(int(next(lengths, 0)))
                if method == "GET":
                    await self._get(urlsplit(target), writer)
                else:
                    self._note(urlsplit(target).path, body)
                    writer.write(_answer(200))

    async def _get(self, url: SplitResult, writer: asyncio.StreamWriter) -> None:
        resource = url.path.rpartition("/")[2]
        if "resourceVersion" not in url.query:  # neither a list nor a watch
            writer.write(_answer(404))
        elif "watch=true" in url.query:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")
            changes = self._changes.get(resource) or asyncio.Queue()
            while True:
                writer.write(await changes.get())
                await writer.drain()
        else:
            await self._published.wait()
            items = self._lists.get(resource, [])
            writer.write(_answer(200, {"metadata": {"resourceVersion": "1"}, "items": items}))

    def _note(self, path: str, body: bytes) -> None:
        """Pass on a binding or a refusal. Any other write is an Event, which is dropped."""
        *_, namespace, _, pod, action = path.split("/")
        if action == "binding":
            self._bind(namespace, pod, json.loads(body)["target"]["name"])
        elif action == "status":
            self.decisions.put(Decision(pod, reason=json.loads(body)["status"]["conditions"][0]["message"]))

    def _bind(self, namespace: str, pod: str, node: str) -> None:
        self.decisions.put(Decision(pod, node))


class ReusableApiServer(FakeApiServer):
    """Serves one scheduler for many simulations. Each `publish` removes the pods and nodes of the last.

    The scheduler learns of nodes and of pods through separate watches. To know that it has caught up, we
    change a label of a node with room for one pod, delete that pod last, and wait until it binds another.
    """

    def __init__(self) -> None:
        super().__init__()
        self._bound: dict[str, tuple[str, str]] = {}
        """Each pod's namespace and node."""
        self._nodes: Sequence[Object] = ()
        self._turns = itertools.count(2)

    def publish(self, **lists: Sequence[Object]) -> None:
        if not self._lists:
            super().publish(**{**lists, "nodes": [_probe_node("1")]})
        else:
            self._catch_up()  # A pod that was refused must not get a new node.
        self.send_event("DELETED", self._nodes, "Node")
        self._nodes = lists["nodes"]
        self.send_event("ADDED", self._nodes, "Node")
        self._catch_up()

    def _bind(self, namespace: str, pod: str, node: str) -> None:
        self._bound[pod] = namespace, node
        super()._bind(namespace, pod, node)

    def _catch_up(self) -> None:
        deleted, turn = list[Object](), str(next(self._turns))
        for name in list(self._bound):
            namespace, node = self._bound.pop(name)
            deleted.append({"metadata": pod_metadata(name, namespace), "spec": {"nodeName": node}})
        deleted.sort(key=lambda pod: pod["spec"]["nodeName"] == _PROBE_NODE)
        self.send_event("DELETED", deleted)
        self.send_event("MODIFIED", [_probe_node(turn)], "Node")
        name = f"probe-{turn}"
        spec = {
            "schedulerName": "default-scheduler",
            "containers": [],
            "nodeSelector": {_PROBE_KEY: turn},
            "tolerations": [{"operator": "Exists"}],
        }
        self.send_event("ADDED", [{"metadata": pod_metadata(name, "default"), "spec": spec}])
        while name not in self._bound:  # If it is refused at first, the changes make the scheduler try again.
            self.next_decision("The scheduler did not take the new nodes")


def pod_metadata(name: str, namespace: str) -> Object:
    return {"name": name, "uid": name, "namespace": namespace, "resourceVersion": "1"}


def _probe_node(turn: str) -> Object:
    taint = {"key": _PROBE_KEY, "effect": "NoSchedule"}
    node = Node(_PROBE_NODE, {_PROBE_KEY: turn}, [taint], {"pods": UNIT}).to_object()
    node["spec"]["unschedulable"] = True  # The scheduler then names no cause that a pool's node could have.
    node["metadata"]["resourceVersion"] = turn  # The scheduler ignores a change that keeps the version.
    return node


def _answer(status: int, content: object = None) -> bytes:
    body = json.dumps(content or {})
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()
