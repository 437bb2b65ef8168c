"""One command's handle on the Kubernetes side of a sandbox."""

import base64
import shutil
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

from nodepools_sandbox.control_plane import programs
from nodepools_sandbox.control_plane.api import Api
from nodepools_sandbox.control_plane.pki import DOMAIN, Pki
from nodepools_sandbox.kube import rbac, safeguards
from nodepools_sandbox.kube.cluster import ClusterView, Companion, RunningCluster
from nodepools_sandbox.kube.gateway import Access, Gateway
from nodepools_sandbox.kube.users import User


class ClusterSource(Protocol):
    """Both methods are called often and from other threads, so they must be cheap and thread-safe."""

    def view(self, cluster_id: str) -> ClusterView | None:
        """The cluster's nodes and add-ons, or None once it is gone. Polled while it runs."""

    def access(self, cluster_id: str, token: str) -> Access | User:
        """Judge one request by its bearer token ("" if it has none). An unknown cluster is unreachable."""


class Kubernetes:
    """A context manager, cheap to enter. Any number may be open on one folder, in any processes.

    A `cluster_id` is a lower-case DNS label, unique to one life of a cluster. `karpenter` makes the
    controller for a cluster's id and folder.
    """

    def __init__(
        self, folder: Path, source: ClusterSource, karpenter: Callable[[str, Path], Companion] | None = None
    ) -> None:
        self._karpenter = karpenter
        self._folder, self._source = folder.absolute(), source
        self.pki = Pki.ensure(self._folder / "pki")
        self._running: dict[str, RunningCluster] = {}
        self._lock, self._installing = threading.Lock(), threading.Lock()
        self._installed: set[tuple[str, Callable[[Api], None]]] = set()

    def __enter__(self) -> Self:
        self._gateway = Gateway(self.pki, self._access, self._port)
        return self

    def __exit__(self, *exc: object) -> None:
        self._gateway.close()
        while self._running:
            self._running.popitem()[1].close()

    @property
    def env(self) -> dict[str, str]:
        """The proxy settings that lead a child process to the endpoints."""
        return {"HTTPS_PROXY": self._gateway.url, "NO_PROXY": "127.0.0.1,localhost"}

    def endpoint(self, cluster_id: str) -> str:
        """The API server's URL. It holds no port, so it is good in every later command."""
        return f"https://{cluster_id}.{DOMAIN}"

    @property
    def ca_data(self) -> str:
        """The base64 PEM of the authority that signs every endpoint."""
        return base64.b64encode(self.pki.ca.read_bytes()).decode()

    def kubeconfig(self, cluster_id: str, name: str, user: Mapping[str, Any]) -> dict[str, Any]:
        """A kubeconfig with one context called `name`. `user` is `{"token": ...}` or `{"exec": ...}`."""
        cluster = {"server": self.endpoint(cluster_id), "certificate-authority-data": self.ca_data}
        return programs.kubeconfig(name, cluster, dict(user))

    def api(self, cluster_id: str) -> Api:
        """Start the cluster if need be, and connect as the cloud itself does: no fault stands in the way."""
        return self._cluster(cluster_id).sync()

    def was_used(self, cluster_id: str) -> bool:
        """Has a client ever connected? If not, the cluster holds no workloads."""
        return self._home(cluster_id).exists()

    def remove_nodes(self, cluster_id: str, names: Collection[str]) -> dict[str, list[str]]:
        """Kill these nodes' pods without asking budgets, and return by node those not of a DaemonSet.

        Call it after `view` has stopped listing the nodes, holding no lock that `view` needs. It starts the
        control plane only if a client has used the cluster before. Pods are named `namespace/name`.
        """
        if not names or not self.was_used(cluster_id):
            return {name: [] for name in names}
        return self._cluster(cluster_id).take_lost(names)

    def delete_cluster(self, cluster_id: str) -> None:
        """Stop the control plane and drop its data, after `view` has begun to return None."""
        if running := self._running.pop(cluster_id, None):
            running.close()
        shutil.rmtree(self._home(cluster_id), ignore_errors=True)

    def _access(self, cluster_id: str, token: str) -> Access | User:
        verdict = self._source.access(cluster_id, token)
        if isinstance(verdict, User) and safeguards.GROUP in verdict.groups:
            self._install(cluster_id, safeguards.install)
        return verdict

    def _port(self, cluster_id: str) -> int:
        self._install(cluster_id, rbac.install)
        return self.api(cluster_id).port

    def _install(self, cluster_id: str, install: Callable[[Api], None]) -> None:
        """Once in a command, before the first request that needs it."""
        if (cluster_id, install) not in self._installed:
            api = self.api(cluster_id)
            with self._installing:
                if (cluster_id, install) not in self._installed:
                    install(api)
                    self._installed.add((cluster_id, install))

    def _home(self, cluster_id: str) -> Path:
        return self._folder / "clusters" / cluster_id

    def _cluster(self, cluster_id: str) -> RunningCluster:
        with self._lock:
            if cluster_id not in self._running or self._running[cluster_id].closed.is_set():
                view = partial(self._source.view, cluster_id)
                home = self._home(cluster_id)
                karpenter = self._karpenter(cluster_id, home) if self._karpenter else None
                self._running[cluster_id] = RunningCluster(home, self.pki, view, karpenter)
            return self._running[cluster_id]
