"""HTTP requests and watch streams to one API server, through the official Kubernetes client."""

import asyncio
import base64
import json
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

import yaml

from nodepools.kube.deadline import Busy, Transient, seconds
from nodepools.kube.private_folder import private_folder
from nodepools.spec import UserError

Object = dict[str, Any]
WATCH_SECONDS = 60
"""How long the server keeps one watch open. A stream that stays silent much longer is dead."""
_REQUESTS_AT_ONCE = 16
_WRITE_GRACE_SECONDS = 3
_until_exit = ExitStack()


class Response(NamedTuple):
    status: int
    body: Object
    retry_after: float = 0


@cache
def _key_folder() -> str:
    """The client writes a kubeconfig's private key to a file, which its connections share until exit."""
    folder, _ = _until_exit.enter_context(private_folder())
    return str(folder)


class ClientConnection:
    """Each call raises Transient when the server cannot be reached.

    The client blocks, so each runs in a daemon thread, which never delays an exit.
    """

    def __init__(self, kubeconfig: str, request_seconds: float) -> None:
        # Slow to import, and most runs drain nothing.
        import kubernetes.client as client
        from kubernetes import config, dynamic

        settings = client.Configuration()
        try:
            parsed = yaml.safe_load(kubeconfig)
            if not isinstance(parsed, dict):
                raise config.ConfigException
            # A plugin that asks about the cluster is told its entry, which must then stay whole.
            plugins = [(entry.get("user") or {}).get("exec") or {} for entry in parsed.get("users") or ()]
            keep_whole = any(plugin.get("provideClusterInfo") for plugin in plugins)
            key_folder = _key_folder() if keep_whole or "client-key-data" in kubeconfig else None
            loader = config.kube_config.KubeConfigLoader(parsed, temp_file_path=key_folder)
            # The loader would write the CA's certificate to a file, which a kill leaves behind.
            name = loader.current_context["context"]["cluster"]
            cluster = next(entry["cluster"] for entry in parsed["clusters"] if entry["name"] == name)
            if not keep_whole and (certificate := cluster.pop("certificate-authority-data", None)):
                settings.ca_cert_data = base64.b64decode(certificate).decode("ascii", errors="ignore")
            loader.load_and_set(settings)
        except (yaml.YAMLError, config.ConfigException) as error:
            # Their messages quote the kubeconfig, which holds a credential.
            raise UserError(
                f"the cluster's kubeconfig cannot be used ({type(error).__name__}); run again with --refresh"
            ) from None
        if "proxy-url" in cluster:  # As for kubectl, it holds whatever NO_PROXY says.
            settings.no_proxy = ""
        settings.retries = False  # The caller retries, within its deadline.
        settings.connection_pool_maxsize = 2 * _REQUESTS_AT_ONCE
        self.host: str = settings.host
        # The typed APIs take seconds to import, and we know our paths, so discovery is left out too.
        self._client = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)
        self._request_seconds = request_seconds
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    def close(self) -> None:
        self._client.client.close()

    async def request(self, method: str, path: str, query: Object, body: Object | None) -> Response:
        """One try. A PATCH is a JSON merge patch."""

        def send(emit: Callable[[Response], None]) -> None:
            answer = self._open(method, path, query, body, self._request_seconds)
            emit(answer if isinstance(answer, Response) else Response(answer.status, _parse(answer.data)))

        async with self._slots:
            results = self._in_thread(send)
            try:
                response: Response = _unwrap(await results.get())
            except asyncio.CancelledError:
                # A cordon that is still on its way could arrive after the caller has lifted the others.
                if method != "GET":
                    with suppress(TimeoutError):
                        await asyncio.wait_for(results.get(), _WRITE_GRACE_SECONDS)
                raise
        return response

    async def text(self, path: str) -> str:
        """One try at a page that is not JSON, such as /metrics. Raises UserError if it is refused."""

        def read(emit: Callable[[str], None]) -> None:
            answer = self._open("GET", path, {}, None, self._request_seconds)
            if isinstance(answer, Response):
                raise UserError(
                    f"GET {path} answered {answer.status} {answer.body.get('message', '')}".rstrip()
                )
            emit(answer.data.decode())

        return str(_unwrap(await self._in_thread(read).get()))

    async def watch(self, path: str, query: Object) -> AsyncGenerator[Object, None]:
        """The stream's events until it ends. A refusal comes as an `ERROR` event."""
        stopped, streams = threading.Event(), []

        def read(emit: Callable[[Object], None]) -> None:
            stream = self._open("GET", path, query, None, WATCH_SECONDS + self._request_seconds)
            if isinstance(stream, Response):
                emit({"type": "ERROR", "object": stream.body | {"code": stream.status}})
                return
            with stream:
                streams.append(stream)
                if stopped.is_set():
                    return
                for line in stream:
                    emit(json.loads(line))

        results = self._in_thread(read)
        try:
            while (event := _unwrap(await results.get())) is not None:
                yield event
        finally:
            stopped.set()
            for stream in streams:
                with suppress(ValueError, RuntimeError, OSError):  # It has ended already.
                    stream.shutdown()

    def _open(self, method: str, path: str, query: Object, body: Object | None, read_seconds: float) -> Any:
        """urllib3's unread response if the request succeeded, and otherwise a Response."""
        from kubernetes.client.exceptions import ApiException

        try:
            return self._client.request(
                method,
                path,
                body,
                query_params=list(query.items()),
                content_type="application/merge-patch+json" if method == "PATCH" else None,
                serialize=False,
                _request_timeout=(self._request_seconds, read_seconds),
            )
        except ApiException as error:
            if not error.status:  # The client's way to report a TLS failure.
                raise ConnectionError from error
            wait = seconds((error.headers or {}).get("Retry-After"))
            return Response(error.status, _parse(error.body or ""), wait)

    def _in_thread(self, work: Callable[[Callable[[Any], None]], None]) -> asyncio.Queue[Any]:
        """Runs `work(emit)`. The queue gets what it emits, then its exception if it raises one, then None."""
        from urllib3.exceptions import HTTPError, ReadTimeoutError

        loop = asyncio.get_running_loop()
        results: asyncio.Queue[Any] = asyncio.Queue()

        def emit(result: Any) -> None:
            with suppress(RuntimeError):  # The event loop has closed.
                loop.call_soon_threadsafe(results.put_nowait, result)

        def run() -> None:
            try:
                work(emit)
            except ReadTimeoutError:
                emit(Busy(f"the API server {self.host} cannot be reached: it took too long to answer"))
            except (HTTPError, OSError, json.JSONDecodeError) as error:
                emit(
                    Transient(
                        f"the API server {self.host} cannot be reached ({type(error).__name__}); run from a "
                        "network that its endpoint admits"
                    )
                )
            except Exception as error:
                emit(error)
            emit(None)

        threading.Thread(target=run, name="nodepools-kubernetes", daemon=True).start()
        return results


def _unwrap(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


def _parse(data: bytes | str) -> Object:
    try:
        found = json.loads(data)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
