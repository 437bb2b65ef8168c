"""Installs the plugin shims, and gives each running one a gRPC provider of its own."""

import json
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from nodepools_sandbox.exec_plugins import PluginProcess
from nodepools_sandbox.files import write
from nodepools_sandbox.listener import Listener
from nodepools_sandbox.world import World

# Each Pulumi package, and the module that holds its TABLE.
_PACKAGES = {
    "azure-native": "azure.table",
    "aws": "aws.table",
    "eks": "aws.component",
    "digitalocean": "digitalocean.table",
    "kubernetes": "kube_table",
}
# gRPC would log on every fork of this process. It reads these only from the environment.
_QUIET_GRPC = {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"}
_SHIM = '#!/bin/sh\nexec "$NODEPOOLS_SANDBOX_PYTHON" -I -S "$NODEPOOLS_SANDBOX_SHIM" {} "$@"\n'


def sdk_version(package: str) -> str:
    """The plugin version that the installed SDK asks for."""
    spec = find_spec(f"pulumi_{package.replace('-', '_')}")
    if spec is None or spec.origin is None:
        return "0.0.0"
    return str(json.loads(Path(spec.origin).with_name("pulumi-plugin.json").read_text())["version"])


def _other_plugins() -> dict[str, str]:
    """The plugin and version that each of the other installed SDKs asks for."""
    found = {}
    for file in (file for folder in sys.path for file in Path(folder).glob("*/pulumi-plugin.json")):
        # The engine reports a broken SDK if the program uses it.
        with suppress(OSError, ValueError, KeyError):
            plugin = json.loads(file.read_bytes())
            if plugin["resource"] and plugin["name"] not in _PACKAGES:
                found[plugin["name"]] = plugin.get("version", "0.0.0").removeprefix("v")
    return found


class PluginHost(Listener):
    def __init__(self, world: World, pulumi_home: Path) -> None:
        super().__init__()
        self._world = world
        self._versions = {package: sdk_version(package) for package in _PACKAGES} | _other_plugins()
        self._warned: set[tuple[str, str]] = set()
        self._warning = threading.Lock()
        self._variables_set: set[str] = set()
        for package, version in self._versions.items():
            folder = pulumi_home / "plugins" / f"resource-{package}-v{version}"
            write(folder / f"pulumi-resource-{package}", _SHIM.format(package), executable=True)
        self.env = {
            "NODEPOOLS_SANDBOX_PORT": str(self.port),
            "NODEPOOLS_SANDBOX_PYTHON": sys.executable,
            "NODEPOOLS_SANDBOX_SHIM": str(Path(__file__).with_name("shim.py")),
        }

    def __exit__(self, *exc: object) -> None:
        super().__exit__(*exc)
        for name in self._variables_set:
            os.environ.pop(name, None)

    def serve(self, connection: socket.socket) -> None:
        lines = connection.makefile()
        package, _, engine = lines.readline().strip().partition(" ")
        if package not in self._versions:
            return
        # gRPC loads late: most commands start no engine.
        for name in _QUIET_GRPC.keys() - os.environ.keys():
            os.environ[name] = _QUIET_GRPC[name]
            self._variables_set.add(name)
        import grpc  # type: ignore[import-untyped]
        from pulumi.runtime.proto import provider_pb2_grpc

        from nodepools_sandbox.plugins.provider import Provider

        module = import_module(f"nodepools_sandbox.{_PACKAGES.get(package, 'unchecked')}")
        provider = getattr(module, "PROVIDER", Provider)(
            self._world, module.TABLE, self._versions[package], partial(self._warn, engine)
        )
        provider.process = PluginProcess(*json.loads(lines.readline()))
        with ThreadPoolExecutor(256) as workers:
            server = grpc.server(workers, options=[("grpc.max_receive_message_length", 400 << 20)])
            provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            with suppress(OSError):
                connection.sendall(f"{port}\n".encode())
                connection.recv(1)
            server.stop(None).wait()  # operations that the cloud has accepted still run to their end

    def _warn(self, engine: str, message: str) -> None:
        """Log a warning to the engine at this address, once in its run, whichever provider has it."""
        import grpc
        from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

        with self._warning:
            if not engine or (engine, message) in self._warned:
                return
            self._warned.add((engine, message))
        with grpc.insecure_channel(engine, [("grpc.enable_http_proxy", 0)]) as channel:
            request = engine_pb2.LogRequest(severity=engine_pb2.WARNING, message=message)
            engine_pb2_grpc.EngineStub(channel).Log(request)
