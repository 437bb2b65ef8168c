"""Records every event of the kinds that the judge reads."""

import threading
import time

from nodepools_sandbox import SandboxError
from tests.judge.judge import version
from tests.judge.picture import CUSTOM, Picture, uid
from tests.support.waiting import eventually

GROUP = "shapes.example.com"
_VOLUMES = ("PersistentVolume", "PersistentVolumeClaim")
KARPENTER = ("NodePool", "NodeClaim")  # served only while Karpenter is installed
PREFIXES = {
    "/api/v1": ("Pod", "Node", "ReplicationController", "Namespace", "Service", "ResourceQuota", *_VOLUMES),
    "/apis/apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "/apis/batch/v1": ("Job", "CronJob"),
    "/apis/policy/v1": ("PodDisruptionBudget",),
    "/apis/scheduling.k8s.io/v1": ("PriorityClass",),
    "/apis/apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "/apis/karpenter.sh/v1": KARPENTER,
    f"/apis/{GROUP}/v1": CUSTOM,
}
WATCHED = ("Pod", "Node", "PodDisruptionBudget", "Deployment", "ReplicaSet", "StatefulSet")
WATCHED += ("ReplicationController", "Job", "CronJob", "Service", "ResourceQuota")


def prefix(kind):
    return next(found for found, kinds in PREFIXES.items() if kind in kinds)


def path(kind, namespace=None):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return f"{prefix(kind)}/namespaces/{namespace}/{plural}" if namespace else f"{prefix(kind)}/{plural}"


class Recorder:
    """Its threads end with the API server."""

    def __init__(self, api, kinds):
        self.api, self.kinds, self.events = api, kinds, []
        self._picture, self._lock = Picture(), threading.Lock()
        self._threads = [threading.Thread(target=self._watch, args=[kind], daemon=True) for kind in kinds]
        for thread in self._threads:
            thread.start()

    def _watch(self, kind):
        self._follow(kind)
        while kind in KARPENTER and self._threads[0].is_alive():
            time.sleep(0.2)
            self._follow(kind)

    def _follow(self, kind):
        for change, item in self.api.watch(path(kind)):
            item["metadata"].pop("managedFields", None)
            with self._lock:
                self.events.append((time.time(), change, item))
                self._picture.see(change, item)

    def picture(self):
        """A copy of the cluster as last seen."""
        copy = Picture()
        with self._lock:
            copy.objects.update({kind: dict(items) for kind, items in self._picture.objects.items()})
        return copy

    def mark(self):
        """The cluster's resourceVersion now, once the watches of pods, nodes and claims are that far."""
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("a watch ended early, so events may be missing")
        now = version(self.api.get(path("Namespace")))
        for kind in {"Pod", "Node", *KARPENTER} & {*self.kinds}:
            eventually(lambda kind=kind: self._has_seen(kind, now), 120, f"the watch of {kind}s")
        return now

    def _has_seen(self, kind, now):
        try:
            listed = {uid(item): version(item) for item in self.api.items(path(kind))}
        except SandboxError as error:
            if getattr(error, "status", None) != 404:
                raise
            listed = {}
        seen = {uid(item): version(item) for item in self.picture().all(kind)}
        current = all(seen.get(key, 0) >= number for key, number in listed.items() if number <= now)
        return current and seen.keys() <= listed.keys()
