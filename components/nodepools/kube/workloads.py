"""Groups pods by their controllers, and finds the PodDisruptionBudgets that select them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.scheduling.selectors import selects

CONTROLLERS = {
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "ReplicationController": "/api/v1/replicationcontrollers",
    "Job": "/apis/batch/v1/jobs",
}
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


@dataclass(eq=False)
class Workload:
    """The pods that one controller keeps running, or a pod that has no controller."""

    key: str
    """`Kind/namespace/name` of the highest controller in `CONTROLLERS`, or else of the pod's own.

    A custom kind is written in full, as `Kind.version.group`.
    """
    kind: str
    """The top controller's kind, such as CronJob for a Job's pods. `Pod` if there is no controller."""
    name: str
    """The top controller as `namespace/name`."""
    controller: Object | None = None
    """The object that `key` names, if its kind is in `CONTROLLERS`."""
    pods: list[Object] = field(default_factory=list)
    peers: "list[Workload]" = field(default_factory=list)
    """For a ReplicaSet of a custom controller, such as an Argo Rollout, its other sets that want pods."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def is_a(self, kind: str) -> bool:
        """Whether `controller` is of this kind."""
        return self.controller is not None and self.key.startswith(f"{kind}/")

    @property
    def active_pods(self) -> list[Object]:
        return [pod for pod in self.pods if not (objects.finished(pod) or objects.terminating(pod))]

    @property
    def job(self) -> Object | None:
        return self.controller if self.is_a("Job") else None

    @property
    def replicas(self) -> int | None:
        """How many pods the controller wants. None for Jobs and custom controllers, which do not say."""
        if self.controller is None or self.job:
            return None
        return 0 if objects.terminating(self.controller) else int(self.controller["spec"].get("replicas", 1))

    @property
    def min_ready_seconds(self) -> int:
        """How long a pod must have been ready before its controller counts it as available."""
        return int(self.controller["spec"].get("minReadySeconds", 0)) if self.controller else 0

    @property
    def ordered(self) -> bool:
        """Whether it makes a pod only when all those before it are ready, as StatefulSets do by default."""
        policy = (self.controller or {}).get("spec", {}).get("podManagementPolicy")
        return self.is_a("StatefulSet") and policy != "Parallel"

    @property
    def custom(self) -> bool:
        """Whether its controller is of a kind that is not in `CONTROLLERS`, such as an operator's."""
        return self.key.partition("/")[0] not in (*CONTROLLERS, "Pod")

    @property
    def long_running(self) -> bool:
        """False for a pod with no controller, and for batch work and other pods that are not replaced."""
        if self.controller or self.kind == "Pod":
            return self.replicas is not None
        return all(
            pod["spec"].get("restartPolicy", "Always") == "Always" and objects.expects_replacement(pod)
            for pod in self.pods
            if not objects.finished(pod)
        )


class WorkloadIndex:
    """An index of one moment's objects. `controllers` has the objects of each kind in `CONTROLLERS`."""

    def __init__(
        self, pods: Iterable[Object], controllers: Mapping[str, Iterable[Object]], budgets: Iterable[Object]
    ) -> None:
        self._controllers = {
            objects.uid(item): (kind, item) for kind, items in controllers.items() for item in items
        }
        self._by_key: dict[str, Workload] = {}
        self._by_uid: dict[str, Workload] = {}
        # A controller that has no pod at all is a workload too.
        for uid, (kind, item) in self._controllers.items():
            self._resolve(item["metadata"]["namespace"], {"uid": uid, "kind": kind, **item["metadata"]})
        sets: dict[str, list[Workload]] = defaultdict(list)
        for workload in self._by_key.values():
            if workload.is_a("ReplicaSet") and workload.replicas:
                sets[str(workload)].append(workload)
        for same_controller in sets.values():
            for workload in same_controller:
                workload.peers = [other for other in same_controller if other is not workload]
        for pod in pods:
            self.of(pod).pods.append(pod)
        # Each budget is filed under one label that it requires, so that a pod is compared with few of them.
        self._budgets: dict[tuple[str, object], list[Object]] = defaultdict(list)
        for budget in budgets:
            required = (budget["spec"].get("selector") or {}).get("matchLabels") or {}
            self._budgets[budget["metadata"]["namespace"], next(iter(required.items()), None)].append(budget)

    @classmethod
    async def read(cls, kube: Kube, pods: Iterable[Object] | None = None) -> Self:
        """Lists the controllers and budgets, and the cluster's pods unless the caller has them all."""
        if pods is None:
            pods = await kube.list("pods")
        budgets, *controllers = await tasks.gather(map(kube.list, (BUDGETS, *CONTROLLERS.values())))
        return cls(pods, dict(zip(CONTROLLERS, controllers, strict=True)), budgets)

    def __iter__(self) -> Iterator[Workload]:
        return iter(self._by_key.values())

    def get(self, key: str) -> Workload | None:
        return self._by_key.get(key)

    def of(self, pod: Object) -> Workload:
        reference = objects.controller(pod) or {"kind": "Pod", **pod["metadata"]}
        found = self._by_uid.get(reference["uid"]) or self._resolve(pod["metadata"]["namespace"], reference)
        if pod["spec"].get("restartPolicy", "Always") == "Always" or not found.custom:
            return found
        # An operator's helper pods, such as a backup, say nothing about the health of its servers.
        key = f"{found.key}/helpers"
        return self._by_key.setdefault(key, Workload(key, found.kind, found.name))

    def budgets(self, pod: Object) -> list[Object]:
        labels, namespace = objects.labels(pod), pod["metadata"]["namespace"]
        return [
            budget
            for label in (None, *labels.items())
            for budget in self._budgets.get((namespace, label), ())
            if selects(budget["spec"].get("selector"), labels)
        ]

    def _resolve(self, namespace: str, reference: Object) -> Workload:
        kind, item = self._controllers.get(reference["uid"], (reference["kind"], None))
        parent = objects.controller(item) if item else None
        if parent and kind == "ReplicaSet" and self._controllers.get(parent["uid"], ("",))[0] == "Deployment":
            workload = self._resolve(namespace, parent)
        else:
            group, _, version = reference.get("apiVersion", "").rpartition("/")
            if item is None and "." in group:
                kind = f"{kind}.{version}.{group}"
            top, key = parent or reference, f"{kind}/{namespace}/{reference['name']}"
            workload = self._by_key.get(key) or Workload(key, top["kind"], f"{namespace}/{top['name']}", item)
            self._by_key[key] = workload
        self._by_uid[reference["uid"]] = workload
        return workload
