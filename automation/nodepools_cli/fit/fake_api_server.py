"""An in-memory server for the small part of the Kubernetes API that the scheduler uses.

The real API server checks each workload once. Storing every replica, binding and event there as well costs
several times what scheduling them does, so the scheduler reads its nodes and pods here instead.
One thread serves it all, as a thread for each of its connections would use up a limited address space.
"""

import asyncio
import json
import queue
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from nodepools_cli.fit.documents import Object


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
        self.is_published = False
        self._loop = asyncio.new_event_loop()
        self._lists: Mapping[str, Sequence[Object]] = {}
        self._published, self._closed = asyncio.Event(), asyncio.Event()
        self._changes: dict[str, asyncio.Queue[bytes]] = {"pods": asyncio.Queue(), "nodes": asyncio.Queue()}

    def publish(self, **lists: Sequence[Object]) -> None:
        """Publish the nodes and namespaces. The scheduler's list requests wait for this call."""
        self._lists, self.is_published = lists, True
        self._loop.call_soon_threadsafe(self._published.set)

    def send_event(self, change: str, items: Sequence[Object], kind: str = "Pod") -> None:
        """Tell the scheduler's watch that these pods or nodes were ADDED, MODIFIED or DELETED."""
        objects = ({"apiVersion": "v1", "kind": kind, **item} for item in items)
        if lines := [json.dumps({"type": change, "object": each}) for each in objects]:
            changes = self._changes[f"{kind.lower()}s"]
            self._loop.call_soon_threadsafe(changes.put_nowait, "\n".join([*lines, ""]).encode())

    def serve(self) -> None:
        """Answer requests until `close` is called."""
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)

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
        *_, pod, action = path.split("/")
        if action == "binding":
            self.decisions.put(Decision(pod, node=json.loads(body)["target"]["name"]))
        elif action == "status":
            self.decisions.put(Decision(pod, reason=json.loads(body)["status"]["conditions"][0]["message"]))


def _answer(status: int, content: object = None) -> bytes:
    body = json.dumps(content or {})
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


@contextmanager
def serving(api_server: FakeApiServer) -> Iterator[None]:
    thread = threading.Thread(target=api_server.serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        api_server.close()
        thread.join()
