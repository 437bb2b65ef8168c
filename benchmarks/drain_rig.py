"""A real Kubernetes control plane with workloads on an old pool, and an empty new pool beside it."""

import json
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.measure import BenchmarkError, Run, finished, measure
from nodepools.spec import catalog
from nodepools_sandbox import tools
from nodepools_sandbox.kube.cluster import ClusterView
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.kube.service import Kubernetes
from nodepools_sandbox.machines import Node, NodeTemplate, make_node

_CLUSTER = "benchmark"
_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
_DRAIN = str(Path(__file__).with_name("drain_program.py"))


@dataclass(frozen=True)
class Workload:
    replicas: int
    start_seconds: float
    max_unavailable: int | None = None
    min_available: int | None = None
    """With either, it has a PodDisruptionBudget."""
    kind: str = "Deployment"
    max_surge: int | str = "25%"

    @property
    def may_lose(self) -> int:
        return self.replicas - self.min_available if self.min_available else self.max_unavailable or 1


@dataclass(frozen=True)
class Result:
    run: Run
    """Its time lasts until the command has ended and every workload has its replicas ready."""
    requests: int
    missing_seconds: float
    """Summed over all replicas, how long each was without a ready pod."""
    overdrawn: int
    """How many workloads were at some moment short of more pods than they may lose."""


class Rig:
    """It is also the cloud that the sandbox's Kubernetes follows."""

    def __init__(self, folder: Path, nodes: int, workloads: Sequence[Workload]) -> None:
        self._folder, self._count = folder, nodes
        self._workloads = {f"app{index}": workload for index, workload in enumerate(workloads)}
        self._nodes = self._pool("old")
        self._requests: list[None] = []
        self._ready: dict[str, set[str]] = defaultdict(set)
        self._overdrawn: set[str] = set()
        self._missing: list[tuple[float, int]] = []
        """Each moment at which a pod changed, and how many replicas were missing from then on."""

    def view(self, cluster_id: str) -> ClusterView:
        return ClusterView(self._nodes)

    def access(self, cluster_id: str, token: str) -> Access:
        self._requests.append(None)  # Unlike `+= 1`, this is safe from several threads.
        return Access.ALLOWED

    def ours(self, limit: float, **settings: object) -> Result:
        """The watch that follows a drain takes a set time, so it is left out."""
        drain = json.dumps({"settleSeconds": 0, **settings})
        result = self._measure([sys.executable, "-P", _DRAIN, drain], limit)
        finished(result.run)
        return result

    def kubectl(self, limit: float) -> Result:
        program = tools.ensure(*tools.KUBECTL) / "bin/kubectl"
        return self._measure([str(program), "drain", "--selector=pool=old", "--ignore-daemonsets"], limit)

    def _measure(self, command: list[str], limit: float) -> Result:
        with self._running() as kubernetes:
            kubeconfig = self._folder / "kubeconfig"
            kubeconfig.write_text(json.dumps(kubernetes.kubeconfig(_CLUSTER, _CLUSTER, {"token": "dummy"})))
            ambient = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
            env = ambient | kubernetes.env | {"KUBECONFIG": str(kubeconfig), "HOME": str(self._folder)}
            start = time.monotonic()
            run = measure(command, self._folder, env, limit)
            ended = time.monotonic()
            self._wait_until(lambda: not self._missing[-1][1])
            changes = [change for change in self._missing if change[0] > start]
            outages = [(since, until, count) for (since, count), (until, _) in pairwise(changes) if count]
            run.seconds += max([ended, *(until for _, until, _ in outages)]) - ended
            old = {node.name for node in self._pool("old")}
            pods = kubernetes.api(_CLUSTER).items("/api/v1/pods")
            if not run.stopped and any(pod["spec"].get("nodeName") in old for pod in pods):
                raise BenchmarkError(f"{command[0]} left pods on the old nodes")
            missing = sum((until - since) * count for since, until, count in outages)
            return Result(run, len(self._requests), missing, len(self._overdrawn))

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + 300
        while self._follower.is_alive():
            if is_ready():
                return
            if time.monotonic() > give_up:
                raise BenchmarkError("the workloads did not start")
            time.sleep(0.2)
        raise BenchmarkError("the API server ended the watch of the pods; run again on an idle machine")

    @contextmanager
    def _running(self) -> Iterator[Kubernetes]:
        with Kubernetes(self._folder, self) as kubernetes:
            api = kubernetes.api(_CLUSTER)
            events = api.watch("/api/v1/pods")
            self._follower = threading.Thread(target=self._follow, args=[events], daemon=True)
            self._follower.start()
            for name, workload in self._workloads.items():
                for path, manifest in _manifests(name, workload):
                    api.create(path, manifest)
            self._wait_until(lambda: bool(self._missing) and not self._missing[-1][1])
            self._wait_until(lambda: all(map(self._is_counted, api.items(_BUDGETS))))
            self._nodes = self._nodes + self._pool("new")
            kubernetes.api(_CLUSTER)
            yield kubernetes

    def _is_counted(self, budget: dict[str, Any]) -> bool:
        replicas = self._workloads[budget["metadata"]["name"]].replicas
        return bool(budget["status"]["currentHealthy"] == replicas)

    def _follow(self, events: Iterator[tuple[str, dict[str, Any]]]) -> None:
        missing = sum(workload.replicas for workload in self._workloads.values())
        for change, pod in events:
            name, uid = pod["metadata"]["labels"]["app"], pod["metadata"]["uid"]
            ready, workload = self._ready[name], self._workloads[name]
            going = change == "DELETED" or "deletionTimestamp" in pod["metadata"]
            if pod["status"]["phase"] == "Running" and not going:
                if uid not in ready and len(ready) < workload.replicas:
                    missing -= 1
                ready.add(uid)
            elif uid in ready:
                ready.remove(uid)
                if len(ready) < workload.replicas:
                    missing += 1
                if len(ready) < workload.replicas - workload.may_lose:
                    self._overdrawn.add(name)
            self._missing.append((time.monotonic(), missing))

    def _pool(self, name: str) -> list[Node]:
        template = NodeTemplate("aws", "r1", name, name, ["m6i.4xlarge"], labels={"pool": name})
        data = Path(catalog.__file__).with_name("data")
        return [make_node(data, template, serial) for serial in range(self._count)]


def _manifests(name: str, workload: Workload) -> Iterator[tuple[str, dict[str, Any]]]:
    labels = {"app": name}
    template = {
        "metadata": {
            "labels": labels,
            "annotations": {"sandbox.nodepools/start-seconds": str(workload.start_seconds)},
        },
        "spec": {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "100m"}}}]},
    }
    selector = {"selector": {"matchLabels": labels}}
    spec = {"replicas": workload.replicas, "template": template, **selector}
    if workload.kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    else:
        spec["strategy"] = {"rollingUpdate": {"maxSurge": workload.max_surge}}
    metadata = {"metadata": {"name": name}}
    yield f"/apis/apps/v1/namespaces/default/{workload.kind.lower()}s", metadata | {"spec": spec}
    if workload.max_unavailable or workload.min_available:
        limits = {"maxUnavailable": workload.max_unavailable, "minAvailable": workload.min_available}
        yield _BUDGETS, metadata | {"spec": limits | selector}
