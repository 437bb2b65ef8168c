"""What a handover does to whole pools, through the cloud's own API."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.waves import WaveMark
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Deadline
from nodepools.spec import Cluster, UserError
from nodepools.spec.resolved import CLOSED_TAINT, HANDOVER_TAG

NEVER_JOINED = "never-joined"
"""The handover tag of a new pool whose nodes we waited for in vain, on an API server that showed others."""


def in_pools(pools: Iterable[LivePool]) -> objects.NodeFilter:
    selectors = [pool.node_labels for pool in pools]
    return lambda node: bool(objects.labelled([node], selectors))


def takes_pods(node: Object, cluster: Cluster, pool: LivePool) -> bool:
    """Whether the node is Ready, rid of its start-up taints, and advertising any GPUs that it has."""
    wanted = next((each for each in cluster.gpu_plugin_pools if each.cloud_name == pool.name), None)
    has_gpus = wanted and wanted.gpu_vendor == "nvidia" and cluster.cloud.has_gpu_driver(wanted)
    if has_gpus and node["status"].get("allocatable", {}).get("nvidia.com/gpu", "0") == "0":
        return False
    return objects.is_set_up(node)


def advice_on_waiting(nodes: Iterable[Object]) -> str:
    """What to do about a pool whose new nodes do not take pods. `nodes` are those that have joined."""
    keys = {taint["key"] for node in nodes if objects.ready(node) for taint in objects.startup_taints(node)}
    if not keys:
        return "check its quota, image, network and scripts"
    return f"nothing has lifted the start-up taint {', '.join(sorted(keys))}, so see to the agent that does"


class Pools:
    """One cluster's pools. Each call is repeated while the cloud is busy, and raises UserError otherwise."""

    def __init__(self, changes: Changes, client: CloudClient, deadline: Deadline) -> None:
        self._changes, self._client, self._deadline = changes, client, deadline
        wanted = (change.live for change in changes.pools.values() if change.live)
        self.tagged = {pool.name: pool for pool in wanted if HANDOVER_TAG in pool.tags}
        """The pools in config whose nodes may have marks of ours, from this run or an earlier one."""

    async def live(self) -> LiveCluster:
        if (live := await self._deadline.retry(self._client.get_cluster)) is None:
            raise UserError("the cloud no longer has it; run again with --refresh")
        return live

    async def changes_now(self) -> Changes:
        """The edit against the cloud as it is now."""
        return Changes(self._changes.cluster, self._changes.state, await self.live())

    async def read_again(self, pool: LivePool) -> LivePool:
        if (found := (await self.live()).pools.get(pool.name)) is None:
            raise UserError(f"the cloud no longer has the pool {pool.name}; run `up --refresh`")
        return found

    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        await self._deadline.retry(partial(self._client.tag, pool, tags))

    async def tag_progress(self, wanted: LivePool, value: str | None) -> None:
        """Sets or removes the tag by which a pool in config tells later runs where this one stands."""
        if value is None or not WaveMark.of(wanted):
            await self.tag(wanted, {HANDOVER_TAG: value})
        self.tagged[wanted.name] = wanted

    async def tag_as_started(self, pool: LivePool) -> None:
        """Tells later runs to look for our marks on the pool and its nodes."""
        if HANDOVER_TAG not in pool.tags and not pool.failed:  # A failed pool may take no edit.
            await self.tag(pool, {HANDOVER_TAG: "started"})
        if any(change.pool.cloud_name == pool.name for change in self._changes.pools.values()):
            self.tagged[pool.name] = pool

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        """Sets the bounds, and grows the pool to the minimum. False if it has more than the maximum."""
        return await self._deadline.retry(partial(self._client.set_bounds, pool, minimum, maximum))

    async def cap(self, pool: LivePool) -> None:
        """Keeps an autoscaler from growing a pool that is leaving."""
        await self._deadline.retry(partial(self._client.cap, pool))

    async def empty(self, pool: LivePool) -> None:
        await self._deadline.retry(partial(self._client.empty, pool))

    async def close(self, pool: LivePool) -> None:
        """Keeps pods off any node that joins the pool from now on, as after a repair."""
        await self._deadline.retry(partial(self._client.set_closed, pool, True))

    async def reopen_old(self, pool: LivePool, kube: Kube) -> None:
        """Undoes `cap` and `close` on a pool that is no longer in config, and must serve on for now."""
        name = names.logical(pool.name, self._changes.cluster.owner)
        deployed = self._changes.state.pool_settings(name) or {}
        await self._unclose(pool, kube)
        if deployed.get("autoscale") and not pool.failed:
            await self.set_bounds(pool, min(int(deployed["min"]), pool.nodes), int(deployed["max"]))

    async def reopen_wanted(self, change: PoolChange, pool: LivePool, kube: Kube) -> None:
        """Gives a pool in config its bounds again, and the nodes that an earlier run took from it."""
        await self._unclose(pool, kube)
        if pool.failed or change.waves:
            return
        wanted, bounds = change.pool, (pool.settings["min"], pool.settings["max"])
        if pool.nodes < change.nodes and not pool.is_karpenter:  # That gets its nodes from `supply`.
            bounds = (change.nodes, wanted.max)
            await self.set_bounds(pool, *bounds)
            # An autoscaler would not make up the higher minimum if that fell first.
            self._deadline.renew()
            while (await self.live()).pools.get(pool.name, pool).nodes < change.nodes:
                problem = f"{pool.name} had not grown back to {change.nodes} nodes"
                await self._deadline.keep_waiting(problem, "check its quota")
        if wanted.spec.autoscale and bounds != (wanted.min, wanted.max):
            await self.set_bounds(pool, wanted.min, wanted.max)

    async def finish(self) -> None:
        """The cloud's own last step, once every pool is as config has it."""
        await self._client.finish(self._changes.live, self._deadline)

    async def _unclose(self, pool: LivePool, kube: Kube) -> None:
        """Lifts the taint of `close` from the pool, and from its nodes, where a cloud may be slow to."""
        await self._deadline.retry(partial(self._client.set_closed, pool, False))
        with suppress(UserError):
            own = objects.labelled(await kube.list("nodes"), [pool.node_labels])
            await tasks.gather(_lift_taint(kube, node) for node in own)


async def _lift_taint(kube: Kube, node: Object) -> None:
    taints = node["spec"].get("taints") or []
    others = [taint for taint in taints if taint["key"] != CLOSED_TAINT]
    if others != taints:
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        await kube.patch(f"nodes/{objects.name(node)}", {"metadata": unchanged, "spec": {"taints": others}})
