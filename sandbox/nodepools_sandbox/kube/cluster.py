"""A running cluster, as one command tends it."""

import fcntl
import json
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nodepools_sandbox.control_plane.api import NO_ANSWER, Api, ApiError, Object
from nodepools_sandbox.control_plane.pki import Pki
from nodepools_sandbox.control_plane.plane import ControlPlane
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.kube import manifests, nodes, volumes
from nodepools_sandbox.kube.kubelet import Kubelet, report_running_pods
from nodepools_sandbox.machines import Node

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class ClusterView:
    """What a cluster should hold now. A node that never joins is simply left out."""

    nodes: Sequence[Node] = ()
    manifests: Sequence[Object] = ()


class RunningCluster:
    """Follows `view` from the first `sync` until `close`, or until the cloud no longer has the cluster."""

    def __init__(self, folder: Path, pki: Pki, view: Callable[[], ClusterView | None]) -> None:
        self._view = view
        self._plane = ControlPlane(folder, pki)
        # The pods lost with each node, until the cloud asks. Its lock makes commands sync one at a time.
        self._lost = (folder / "lost.json").open("a+")
        self._lock = threading.RLock()
        self._kubelet: Kubelet | None = None
        self._synced: ClusterView | None = None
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
        view, before = self._view(), self._synced
        if view is None:
            raise SandboxError("The cluster is gone.")
        api = self._plane.connect()
        if before is None or view.nodes != before.nodes:
            gone = nodes.departed(api, view.nodes)
            nodes.register(api, [node for node in view.nodes if node.name not in gone], report_running_pods)
            lost.update(nodes.victims(api, gone))
            nodes.kill(api, gone)
            if reimaged := [node for node in view.nodes if node.name in gone]:
                nodes.register(api, reimaged, report_running_pods)
        if before is None or view.manifests != before.manifests:
            for refusal in manifests.apply(api, [volumes.DEFAULT_CLASS, *view.manifests]):
                _log.warning("The sandbox's Kubernetes refuses %s", refusal)
        self._synced = view
        if self._kubelet is None or self._kubelet.api is not api:
            if self._kubelet:
                self._kubelet.stop()
            self._kubelet = Kubelet(api)
        return api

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
