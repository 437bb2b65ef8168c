"""A copy of the objects that a drain reads, listed once and then kept current by watches."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from nodepools.kube import objects, operators, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Transient, monotonic
from nodepools.kube.refusals import Denied
from nodepools.kube.workloads import BUDGETS, CONTROLLERS, WorkloadIndex

PATHS = {
    "Node": "nodes",
    "Pod": "pods",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Service": "services",
    "PodDisruptionBudget": BUDGETS,
    "VolumeAttachment": "/apis/storage.k8s.io/v1/volumeattachments",
    **CONTROLLERS,
}
QUOTAS = "resourcequotas"
_RECONNECT_SECONDS = 1
_OF_CONTAINER = ("ports", "resources", "restartPolicy", *operators.PROBES)
_OF_TEMPLATE = ("nodeName", "nodeSelector", "affinity", "volumes", "containers")


class Cache:
    """The objects of each kind in `PATHS`. `changed` is called after every change."""

    def __init__(self, kube: Kube, changed: Callable[[], None]) -> None:
        self._kube, self._changed = kube, changed
        self._items: dict[str, dict[str, Object]] = {}
        self._versions: dict[str, str] = {}
        self._behind: set[str] = set()
        self._watches: list[asyncio.Task[None]] = []
        self._namespaces: list[Object] = []
        self.quotas: list[Object] = []
        """The ResourceQuotas at the last `load`. Empty if we may not list them."""
        self.preempted: dict[str, Object] = {}
        """By uid, each pod that we have seen the scheduler preempt. It may be gone before anyone looks."""

    def __getitem__(self, kind: str) -> Collection[Object]:
        return self._items[kind].values()

    def workloads(self) -> WorkloadIndex:
        controllers = {kind: self[kind] for kind in CONTROLLERS}
        return WorkloadIndex(self["Pod"], controllers, self["PodDisruptionBudget"], self._namespaces)

    def is_current(self) -> bool:
        """False while a broken watch is being mended. Raises the error of one that cannot be."""
        for watch in self._watches:
            if watch.done():
                watch.result()
        return not self._behind

    async def load(self) -> None:
        await tasks.gather([*map(self._list, PATHS), self._list_namespaces(), self._list_quotas()])

    async def _list_namespaces(self) -> None:
        """They are not watched, since only the labels that the cloud gave them are read."""
        self._namespaces = await self._kube.list("namespaces")

    async def _list_quotas(self) -> None:
        with suppress(Denied):
            self.quotas = await self._kube.list(QUOTAS)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Follows every change since `load`."""
        self._watches = [asyncio.create_task(self._watch(kind)) for kind in PATHS]
        for watch in self._watches:
            watch.add_done_callback(lambda _: self._changed())
        try:
            yield
        finally:
            watches, self._watches = self._watches, []
            await tasks.cancel(watches)

    def update(self, kind: str, item: Object) -> None:
        """Takes in the answer to a write of ours, without waiting for the watch to bring it."""
        if objects.uid(item) in self._items[kind]:
            self._store(kind, item)

    def _store(self, kind: str, item: Object) -> None:
        known = self._items[kind].get(objects.uid(item))
        if known is None or _version(known) <= _version(item):
            self._items[kind][objects.uid(item)] = _trim(kind, item)
            self._changed()

    async def _list(self, kind: str) -> None:
        items, self._versions[kind] = await self._kube.snapshot(PATHS[kind], partial(_trim, kind))
        self._items[kind] = {objects.uid(item): item for item in items}
        if kind == "Pod":
            self.preempted |= {objects.uid(pod): pod for pod in items if _is_preempted(pod)}
        self._behind.discard(kind)
        self._changed()

    async def _watch(self, kind: str) -> None:
        while True:
            opened = monotonic()
            try:
                async with aclosing(self._kube.watch(PATHS[kind], self._versions[kind])) as events:
                    async for change, item in events:
                        self._apply(kind, change, item)
                if monotonic() - opened > _RECONNECT_SECONDS:
                    continue
            except Transient:
                pass
            self._behind.add(kind)
            await asyncio.sleep(_RECONNECT_SECONDS)
            await self._list(kind)

    def _apply(self, kind: str, change: str, item: Object) -> None:
        self._versions[kind] = item["metadata"]["resourceVersion"]
        if kind == "Pod" and _is_preempted(item):
            self.preempted[objects.uid(item)] = item
        if change == "DELETED":
            self._items[kind].pop(objects.uid(item), None)
            self._changed()
        elif change != "BOOKMARK":
            self._store(kind, item)


def _is_preempted(pod: Object) -> bool:
    return objects.condition(pod, "DisruptionTarget").get("reason") == "PreemptionByScheduler"


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])


def _trim(kind: str, item: Object) -> Object:
    """Drops the bulky fields that a drain never reads."""
    metadata, spec = item["metadata"], item.get("spec", {})
    if not (kind == "Pod" and objects.came_with_its_node(item)):
        metadata.pop("managedFields", None)
    (metadata.get("annotations") or {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    if kind == "Pod":
        _trim_containers(spec)
    elif kind == "Node":
        item.get("status", {}).pop("images", None)
    elif kind == "ReplicaSet":
        spec.get("template", {}).pop("spec", None)
    elif kind in CONTROLLERS and "spec" in spec.get("template", {}):
        spec["template"]["spec"] = _only(spec["template"]["spec"], _OF_TEMPLATE)
        _trim_containers(spec["template"]["spec"])
    return item


def _trim_containers(spec: Object) -> None:
    for kind in spec.keys() & {"initContainers", "containers"}:
        spec[kind] = [_only(each, _OF_CONTAINER) for each in spec[kind]]


def _only(fields: Object, keys: Collection[str]) -> Object:
    return {key: fields[key] for key in keys if key in fields}
