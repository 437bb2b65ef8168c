"""The cloud's side of a handover, in memory."""

from dataclasses import replace

from nodepools.discovery.client import CloudClient, retagged
from nodepools.discovery.live import LiveCluster
from nodepools.kube import objects


class MemoryCloud(CloudClient):
    """A subclass sets `live`, a `preflight_cluster.Live`, and `kube`, a MemoryCluster."""

    def edit_pool(self, name, settings=None, **fields):
        pool = self.live.pools[name]
        self.live.pools[name] = replace(pool, settings=pool.settings | (settings or {}), **fields)

    def cordoned(self):
        return [objects.name(node) for node in self.kube.all("nodes") if objects.cordoned(node)]

    async def connect(self):
        return self.kube.api

    async def get_cluster(self):
        return LiveCluster("id", "us-east-1", "1.35", {}, dict(self.live.pools), {})

    async def tag(self, pool, tags):
        self.edit_pool(pool.name, {"tags": retagged(self.live.pools[pool.name].tags, tags)})

    async def cap(self, pool):
        now = self.live.pools[pool.name]
        self.edit_pool(pool.name, {"max": min(now.nodes, now.settings["max"])})

    async def set_closed(self, pool, closed):
        self.edit_pool(pool.name, closed=closed)

    async def set_bounds(self, pool, minimum, maximum):
        if fits := self.live.pools[pool.name].nodes <= maximum:
            self.edit_pool(pool.name, {"min": minimum, "max": maximum})
        return fits

    async def remove_nodes(self, pool, nodes):
        names = set(map(objects.name, nodes))
        self.kube.delete_nodes(names)
        self.edit_pool(pool.name, nodes=self.live.pools[pool.name].nodes - len(names))
