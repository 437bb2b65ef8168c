"""A cluster in memory that is about to be drained."""

import asyncio

import pytest

from nodepools.handover import marks
from nodepools.handover.drain.drainer import Drainer
from nodepools.kube import objects
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.spec import Drain, UserError
from tests.handover.manifests import app
from tests.handover.memory_cluster import MemoryCluster
from tests.handover.observer import Observer


class Scene(MemoryCluster):
    """Workloads on a pool `old`, beside an empty pool `new`."""

    def deploy(self, *manifests, size=2, pods_start=True):
        self.observer, self.log, self.connection = Observer(self), [], self.api
        self.old = self.add_nodes("old", size)
        self.apply(*manifests)
        self.wait(200)
        self.new = self.add_nodes("new", size, pods_start=pods_start)
        self.began = self.loop.time()

    @property
    def kube(self):
        return Kube(self.connection, Deadline(2, lambda _: None))

    def drainer(self, pool="old", may_grow=False, arriving=None, abandoned=(), **settings):
        def leaving(node):
            return objects.labels(node)["pool"] == pool

        return Drainer(
            self.kube,
            "us",
            Drain(**{"timeout_minutes": 4, "settle_seconds": 0, "single_replicas": "evict"} | settings),
            leaving=leaving,
            arriving=arriving or (lambda node: not leaving(node)),
            abandoned=abandoned,
            may_grow=may_grow,
            log=self.log.append,
            status=lambda _: None,
        )

    def drain(self, pool="old", **settings):
        """Returns how long it took."""
        start = self.loop.time()
        self.run(self.drainer(pool, **settings).run())
        return self.loop.time() - start

    def fails(self, pool="old", **settings):
        with pytest.raises(UserError) as caught:
            self.drain(pool, **settings)
        self.run(marks.release(Kube(self.api, Deadline(0, print)), "us"))
        return str(caught.value)

    def kill_after(self, seconds, **settings):
        with pytest.raises(TimeoutError):
            self.run(asyncio.wait_for(self.drainer(**settings).run(), seconds))

    def evicted(self):
        return [pod["metadata"]["labels"]["app"] for _, pod in self.api.evicted]

    def on_old(self):
        return [pod for pod in self.all("pods") if objects.node_name(pod) in self.old]

    def add_pod(self, name, kind=None, **metadata):
        pod = app(name)["spec"]["template"]
        owner = [{"kind": kind, "name": name, "uid": name, "controller": True}] if kind else []
        pod["metadata"] |= {"name": name, "namespace": "default", "ownerReferences": owner, **metadata}
        pod["spec"]["nodeName"] = self.old[0]
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        return self.api.create("pods", pod | {"status": status})

    def answer(self, method, response, path=""):
        """From now on, the server gives this answer to every such request whose path ends in `path`."""
        real = self.api.request

        async def request(*args):
            return response if args[0] == method and args[1].endswith(path) else await real(*args)

        self.api.request = request


def moved(scene):
    return [pod for pod in scene.all("pods") if objects.node_name(pod) in scene.new]


def set_ready(scene, pod, ready, restarts=0):
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": scene.api.stamp()}
    status = {"conditions": [condition], "containerStatuses": [{"name": "app", "restartCount": restarts}]}
    scene.api.update("pods", pod, {"status": status})
