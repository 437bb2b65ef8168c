"""Runs a cluster's controller for as long as the real one would run, in one command at a time."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from nodepools_sandbox.control_plane.api import NO_ANSWER, Api, ApiError
from nodepools_sandbox.control_plane.keeper import try_lock
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.karpenter import chart, inventory, node_classes, programs
from nodepools_sandbox.karpenter.fleet import Fleet
from nodepools_sandbox.karpenter.process import LOG, Process
from nodepools_sandbox.karpenter.resources import CLAIMS, define
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5


class Operator:
    """`find` gives the cluster and a call to its cloud, or None once it is gone."""

    def __init__(self, folder: Path, find: Callable[[], tuple[Call, Record] | None]) -> None:
        self._folder, self._find = folder, find
        self._api: Api | None = None
        self._failure: SandboxError | None = None
        self._running: tuple[Api, Process] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="karpenter-operator", daemon=True)

    def follow(self, api: Api | None) -> None:
        """Work on this API server from now on, or rest. On AKS, the CRDs are there when this returns."""
        if api and not self._api:
            self._prepare(api)
        self._api = api
        if api and self._thread.ident is None and not self._closed.is_set():
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _prepare(self, api: Api) -> None:
        if self._failure:
            raise self._failure  # a build that has failed is not tried at every poll
        call, _ = self._cluster()
        try:
            self._program = programs.controller()
            if call.cloud == "azure":
                programs.crds(call.cloud)
        except SandboxError as error:
            self._failure = error
            raise
        if call.cloud == "azure":
            define(api, call.cloud)

    def _cluster(self) -> tuple[Call, Record]:
        if (found := self._find()) is None:
            raise ApiError(NO_ANSWER, "The cluster is gone.")
        found[0].via = "karpenter"
        return found

    def _run(self) -> None:
        complaint = ""
        with (self._folder / "karpenter.lock").open("a") as lock:
            try:
                while not self._closed.is_set():
                    try:
                        if try_lock(lock.fileno()):
                            self._tend(lock)
                    except (SandboxError, OSError) as error:
                        self._stop()
                        # The control plane is restarting or has gone, or the CRDs are not there.
                        passes = getattr(error, "status", None) in (NO_ANSWER, 404) or self._find() is None
                        if not passes and complaint != (complaint := str(error)):
                            _log.warning("The sandbox's Karpenter has stopped: %s", error)
                    self._closed.wait(_POLL_SECONDS)
            finally:
                self._stop()

    def _tend(self, lock: IO[str]) -> None:
        api, (call, cluster) = self._api, self._cluster()
        if api is None:
            self._stop()
            return
        inventory.copy_pools(call.world, cluster.cluster, api)
        if call.cloud == "aws" and not chart.has_ready_pod(api):
            self._stop()
            return
        machines = inventory.instances(call.world, cluster.cluster)  # before the claims, which come first
        claims = api.items(CLAIMS)
        node_classes.reconcile(call, cluster, api, claims)
        self._keep_running(api, lock)
        claimed = {claim["metadata"]["uid"] for claim in claims}
        for orphan in (each for each in machines if each.state["claim"] not in claimed):
            Fleet(call, cluster, api).terminate(orphan.state["providerID"])

    def _keep_running(self, api: Api, lock: IO[str]) -> None:
        def answer(method: str, arguments: Props) -> object:
            return getattr(Fleet(*self._cluster(), api), method)(**arguments)

        if self._running and self._running[0] is not api:
            self._stop()
        if self._running is None:
            self._running = api, Process(self._program, self._folder, lock, answer)
        elif not self._running[1].is_running():
            raise SandboxError(f"Its controller ended, and will be started again. See {self._folder / LOG}.")

    def _stop(self) -> None:
        if self._running:
            self._running[1].stop()
            self._running = None
