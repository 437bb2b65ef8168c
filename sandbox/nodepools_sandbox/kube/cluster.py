"""A running cluster, as one command tends it."""

import fcntl
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nodepools_sandbox.control_plane.api import NO_ANSWER, Api, ApiError, Object
from nodepools_sandbox.control_plane.pki import Pki
from nodepools_sandbox.control_plane.plane import ControlPlane
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.kube import manifests, nodes, system, volumes
from nodepools_sandbox.kube.kubelet import Kubelet, report_running_pods
from nodepools_sandbox.machines import Node

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class ClusterView:
    """What a cluster should hold now. A node that never joins is simply left out."""

    nodes: Sequence[Node] = ()
    manifests: Sequence[Object] = ()
    system_manifests: Sequence[Object] = ()  # the cloud's own workloads
    first_nodes: Sequence[Node] = ()  # where those start, as these joined before the others
    linger_seconds: float = 0  # how long a Node outlives its machine
    has_karpenter: bool = False


class Companion(Protocol):
    """A controller that runs beside a control plane."""

    def follow(self, api: Api | None) -> None:
        """Called at each sync: with the API server if the cluster has the controller, or else with None."""

    def close(self) -> None: ...


class RunningCluster:
    """Follows `view` from the first `sync` until `close`, or until the cloud no longer has the cluster."""

    def __init__(
        self,
        folder: Path,
        pki: Pki,
        view: Callable[[], ClusterView | None],
        karpenter: Companion | None = None,
    ) -> None:
        self._view, self._karpenter = view, karpenter
        self._plane = ControlPlane(folder, pki)
        # The pods lost with each node, until the cloud asks. Its lock makes commands sync one at a time.
        self._lost = (folder / "lost.json").open("a+")
        self._lock = threading.RLock()
        self._kubelet: Kubelet | None = None
        self._synced: ClusterView | None = None
        self._next_deletion = math.inf  # of a Node that has outlived its machine
        self.closed = threading.Event()
        self._follower = threading.Thread(target=self._follow, name="kubernetes-nodes", daemon=True)
        self._follower.start()

    def sync(self) -> Api:
        """Start what is not running, and bring nodes and manifests up to date."""
        with self._turn() as lost:
            return self._sync(lost)

    def take_lost(self, names: Collection[str]) -> dict[str, list[str]]:
        """The pods that went with these nodes, whichever command's sync saw them go."""
        with self._turn() as lost:
            self._synced = None  # another command may have seen nodes that this one never did
            self._sync(lost)
            return {name: lost.pop(name, []) for name in names}

    def close(self) -> None:
        if self._karpenter:
            self._karpenter.close()  # first, as its last request may need a turn
        with self._lock:
            if not self.closed.is_set():
                self.closed.set()
                if self._kubelet:
                    self._kubelet.stop()
                self._lost.close()
                self._plane.close()
        if threading.current_thread() is not self._follower:
            self._follower.join()

    @contextmanager
    def _turn(self) -> Iterator[dict[str, list[str]]]:
        with self._lock:
            if self.closed.is_set():
                raise SandboxError("The cluster is gone.")
            fcntl.flock(self._lost, fcntl.LOCK_EX)
            self._lost.seek(0)
            stored = self._lost.read() or "{}"
            lost = json.loads(stored)
            try:
                yield lost
            finally:
                if json.dumps(lost) != stored:
                    self._lost.truncate(0)
                    print(json.dumps(lost), end="", file=self._lost, flush=True)
                fcntl.flock(self._lost, fcntl.LOCK_UN)

    def _sync(self, lost: dict[str, list[str]]) -> Api:
        view, before = self._present_view(), self._synced
        api = self._plane.connect()
        if self._kubelet is None or self._kubelet.api is not api:
            if self._kubelet:
                self._kubelet.stop()
            self._kubelet = Kubelet(api)
            view = self._present_view()  # a control plane takes seconds to start
        is_new = before is None and view.system_manifests and not manifests.were_applied(api)
        if is_new:
            nodes.register(api, view.first_nodes or view.nodes, report_running_pods)
            _apply(api, view.system_manifests)
            system.wait_until_placed(api)
            view = self._present_view()
        if before is None or view.nodes != before.nodes or time.time() >= self._next_deletion:
            self._sync_nodes(api, view, lost)
        if is_new:
            system.wait_until_placed(api)
        if before is None or (view.manifests, view.system_manifests) != (
            before.manifests,
            before.system_manifests,
        ):
            _apply(api, [*view.system_manifests, *view.manifests])
        self._synced = view
        if self._karpenter:
            self._karpenter.follow(api if view.has_karpenter else None)
        return api

    def _present_view(self) -> ClusterView:
        if (view := self._view()) is None:
            raise SandboxError("The cluster is gone.")
        return view

    def _sync_nodes(self, api: Api, view: ClusterView, lost: dict[str, list[str]]) -> None:
        gone = nodes.departed(api, view.nodes)
        nodes.register(api, [node for node in view.nodes if node.name not in gone], report_running_pods)
        lost.update(nodes.victims(api, [name for name, delete_at in gone.items() if delete_at is None]))
        reimaged = {node.name: node for node in view.nodes if node.name in gone}
        lingering = {
            name: delete_at or nodes.linger(api, name, view.linger_seconds)
            for name, delete_at in gone.items()
            if view.linger_seconds and name not in reimaged and (delete_at or math.inf) > time.time()
        }
        self._next_deletion = min(lingering.values(), default=math.inf)
        nodes.kill(api, gone.keys() - lingering.keys())
        if reimaged:
            nodes.register(api, list(reimaged.values()), report_running_pods)

    def _follow(self) -> None:
        complaint = ""
        while not self.closed.wait(_POLL_SECONDS):
            try:
                if self._kubelet:
                    self.sync()
            except SandboxError as error:
                is_restarting = isinstance(error, ApiError) and error.status == NO_ANSWER
                if self.closed.is_set() or self._view() is None:
                    self.close()
                elif str(error) != complaint and not is_restarting:
                    complaint = str(error)
                    _log.warning("The sandbox's Kubernetes is behind its pools: %s", complaint)


def _apply(api: Api, wanted: Sequence[Object]) -> None:
    for refusal in manifests.apply(api, [volumes.DEFAULT_CLASS, *wanted]):
        _log.warning("The sandbox's Kubernetes refuses %s", refusal)
