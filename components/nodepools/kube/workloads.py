"""Groups pods by their controllers, and finds the PodDisruptionBudgets that select them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from nodepools.kube import objects, operators, tasks
from nodepools.kube.budgets import recounted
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
_APP_LABELS = ("app", "app.kubernetes.io/name")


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
    """The other parts of its service that want pods: an Argo Rollout's ReplicaSets, or the Deployments that
    an operator makes for each member of one app."""
    in_system_namespace: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def is_a(self, kind: str) -> bool:
        """Whether `controller` is of this kind."""
        return self.controller is not None and self.key.startswith(f"{kind}/")

    @property
    def system(self) -> bool:
        """Whether it belongs to the cloud or to an add-on, so that the user cannot change it."""
        return self.in_system_namespace or any(map(objects.managed_by_cloud, self.pods[:1]))

    @property
    def of_operator(self) -> bool:
        """Whether an operator makes its pods, or its controller."""
        return any(map(operators.group, [self.controller] if self.controller else self.pods[:1]))

    @property
    def serves_one_node(self) -> bool:
        """Whether it is a Deployment that an operator made for a node, and will not want without it."""
        return self.is_a("Deployment") and operators.serves_one_node(self.controller or {})

    def operator_keeps(self, budget: Object) -> bool:
        """Whether an operator may lift this budget of one of its pods, or take that pod out of it."""
        if operators.owner(budget):
            return True
        return self.is_a("StatefulSet") and operators.follows_primary(budget, self.active_pods)

    def is_own_scratch(self, volume: Object) -> bool:
        """Whether a pod's volume is an emptyDir, and not one that was injected with a sidecar."""
        template = self.controller["spec"].get("template", {}).get("spec") if self.controller else None
        if "emptyDir" not in volume or template is None:
            return "emptyDir" in volume
        return any(own["name"] == volume["name"] for own in template.get("volumes") or ())

    @cached_property
    def active_pods(self) -> list[Object]:
        return [pod for pod in self.pods if not (objects.finished(pod) or objects.terminating(pod))]

    @cached_property
    def set_aside(self) -> list[Object]:
        """Those of `active_pods` that its ReplicaSets do not count."""
        return list(filter(objects.is_set_aside, self.active_pods))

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
            not operators.runs_to_completion(pod) and objects.expects_replacement(pod)
            for pod in self.pods
            if not objects.finished(pod)
        )


class WorkloadIndex:
    """An index of one moment's objects. `controllers` has the objects of each kind in `CONTROLLERS`."""

    def __init__(
        self,
        pods: Iterable[Object],
        controllers: Mapping[str, Iterable[Object]],
        budgets: Iterable[Object],
        namespaces: Iterable[Object] = (),
    ) -> None:
        managed = filter(objects.managed_by_cloud, namespaces)
        self.system_namespaces = {objects.SYSTEM_NAMESPACE, *map(objects.name, managed)}
        self._controllers = {
            objects.uid(item): (kind, item) for kind, items in controllers.items() for item in items
        }
        self._by_key: dict[str, Workload] = {}
        self._by_uid: dict[str, Workload] = {}
        # A controller that has no pod at all is a workload too.
        for uid, (kind, item) in self._controllers.items():
            self._resolve(item["metadata"]["namespace"], {"uid": uid, "kind": kind, **item["metadata"]})
        services: dict[str, list[Workload]] = defaultdict(list)
        for workload in self._by_key.values():
            if workload.replicas and (service := _service(workload)):
                services[service].append(workload)
        for parts in services.values():
            for workload in parts:
                workload.peers = [other for other in parts if other is not workload]
        for pod in pods:
            self.of(pod).pods.append(pod)
        # Each budget is filed under one label that it requires, so that a pod is compared with few of them.
        self._budgets: dict[tuple[str, object], list[Object]] = defaultdict(list)
        self._by_labels: dict[object, list[Object]] = {}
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
        if not (operators.runs_to_completion(pod) and found.custom):
            return found
        # An operator's helper pods, such as a backup, say nothing about the health of its servers.
        key = f"{found.key}/helpers"
        helpers = Workload(key, found.kind, found.name, in_system_namespace=found.in_system_namespace)
        return self._by_key.setdefault(key, helpers)

    def made_for_node(self, pod: Object) -> bool:
        """Whether an operator made the pod for its one node, as a storage or monitoring agent.

        A budget on a Deployment's pod shows that it is one member of a service, which would miss it. A budget
        on a pod that came with its node shows that it is no work that ends.
        """
        if not operators.is_pinned(pod):
            return self.of(pod).serves_one_node and not self.budgets(pod)
        if operators.runs_to_completion(pod):
            return objects.came_with_its_node(pod) and bool(self.budgets(pod))
        return operators.serves_its_node(pod)

    def belongs_to_node(self, pod: Object) -> bool:
        """Whether the pod serves one node, and so goes with it."""
        return objects.is_daemon(pod) or self.made_for_node(pod)

    def must_move(self, pod: Object) -> bool:
        """Whether the pod has to leave, or finish, before its node is deleted."""
        return not (objects.finished(pod) or self.belongs_to_node(pod))

    def budgets(self, pod: Object) -> list[Object]:
        """Those that select the pod, with no pod in their status that has left them."""
        return [self.budgets_in_use.get(objects.uid(each), each) for each in self._selecting(pod)]

    @cached_property
    def budgets_in_use(self) -> dict[str, Object]:
        """By uid, each budget that selects a pod, as `budgets` gives it."""
        return {
            uid: recounted(budget, pods, [workload.replicas for workload in workloads])
            for uid, (budget, pods, workloads) in self._selected.items()
        }

    def wanted_under(self, budget: Object) -> int:
        """How many pods the workloads under one of `budgets_in_use` have when all is well."""
        _, _, workloads = self._selected[objects.uid(budget)]
        return sum(len(each.active_pods) if each.replicas is None else each.replicas for each in workloads)

    @cached_property
    def _selected(self) -> dict[str, tuple[Object, list[Object], set[Workload]]]:
        selected: dict[str, tuple[Object, list[Object], set[Workload]]] = {}
        for workload in self:
            for pod in workload.pods:
                for budget in self._selecting(pod):
                    _, pods, workloads = selected.setdefault(objects.uid(budget), (budget, [], set()))
                    pods.append(pod)
                    workloads.add(workload)
        return selected

    def _selecting(self, pod: Object) -> list[Object]:
        """Replicas have the same labels, so the selectors are tried on one of them."""
        labels, namespace = objects.labels(pod), pod["metadata"]["namespace"]
        if (alike := (namespace, *labels.items())) not in self._by_labels:
            self._by_labels[alike] = [
                budget
                for label in (None, *labels.items())
                for budget in self._budgets.get((namespace, label), ())
                if selects(budget["spec"].get("selector"), labels)
            ]
        return self._by_labels[alike]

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
            workload.in_system_namespace = namespace in self.system_namespaces
            self._by_key[key] = workload
        self._by_uid[reference["uid"]] = workload
        return workload


def _service(workload: Workload) -> str | None:
    """What the workload shares with its peers. None if it can have none."""
    if workload.is_a("ReplicaSet"):
        return str(workload)
    if not (workload.controller and workload.is_a("Deployment") and workload.of_operator):
        return None
    labels = objects.labels(workload.controller["spec"]["template"])
    app = next(filter(None, map(labels.get, _APP_LABELS)), None)
    return f"{workload} {app}" if app and not workload.serves_one_node else None
