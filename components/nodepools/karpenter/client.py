"""A cluster's pools of every kind: NodePools through its API server, and the rest through its cloud."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nodepools.discovery import names
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.client import CloudClient
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.state import Outputs, State
from nodepools.karpenter import node_pools
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.credential import Credential
from nodepools.kube.deadline import Deadline
from nodepools.spec import Cluster, UserError
from nodepools.spec.grants import at
from nodepools.spec.karpenter import POOL_LABEL
from nodepools.spec.resolved import HANDOVER_TAG, OWNER_LABEL

NODE_POOLS, NODE_CLAIMS = "/apis/karpenter.sh/v1/nodepools", "/apis/karpenter.sh/v1/nodeclaims"
_REQUEST_SECONDS = 10


def recorded(cluster: Cluster, state: State, type_: str) -> dict[str, Outputs]:
    """By name in Kubernetes, the cluster's objects of this type that state has."""
    found = ((name, at(outputs, "metadata.name"), outputs) for name, outputs in state.all(type_).items())
    return {own: outputs for name, own, outputs in found if name == names.logical(own, cluster.owner)}


def is_in_use(cluster: Cluster, state: State) -> bool:
    """Whether config has a Karpenter pool, or state has what is left of one."""
    if not ((kind := cluster.cloud.karpenter_kind) and kind.node_class):
        return False
    return cluster.has_karpenter or bool(recorded(cluster, state, kind.node_class.resource_type))


class KarpenterClient(CloudClient):
    """Adds the stack's NodePools to a cloud's client. `credential` signs in to a live cluster."""

    def __init__(
        self,
        cloud: CloudClient,
        cluster: Cluster,
        state: State,
        credential: Callable[[LiveCluster], Awaitable[Credential]],
    ) -> None:
        kind = cluster.cloud.karpenter_kind
        assert kind and kind.node_class
        self._cloud, self._cluster, self._state, self._sign_in = cloud, cluster, state, credential
        self._kind, self._node_class = kind, kind.node_class
        self._kube: Kube | None = None
        self._live: LiveCluster | None = None
        self.unread: UserError | None = None
        """Why the cluster could not be read. It is as of the last read, as are the following."""
        self.is_installed = False
        self.classes: dict[str, Object] = {}
        self.foreign: list[str] = []
        """The names of the NodePools that are not this stack's."""

    async def get_cluster(self) -> LiveCluster | None:
        self._live, self.unread = await self._cloud.get_cluster(), None
        return self._with(self._live, *await self._read()) if self._live else None

    async def get_or_recall(self) -> LiveCluster | None:
        """Where the API server does not answer, the cluster is taken to have the NodePools that state has."""
        self._live, self.unread = await self._cloud.get_cluster(), None
        if self._live is None:
            return None
        try:
            return self._with(self._live, *await self._read())
        except UserError as error:
            self.unread = error
        self.classes = recorded(self._cluster, self._state, self._node_class.resource_type)
        in_state = recorded(self._cluster, self._state, self._kind.resource_type)
        return self._with(self._live, [each for each in in_state.values() if "spec" in each], [])

    def _with(self, live: LiveCluster, found: list[Object], claims: list[Object]) -> LiveCluster:
        in_state = recorded(self._cluster, self._state, self._kind.resource_type)
        known = {*in_state, *(pool.cloud_name for pool in self._cluster.pools.values() if pool.is_karpenter)}
        pools, self.foreign = dict(live.pools), []
        for node_pool in found:
            name, labels = objects.name(node_pool), at(node_pool, "spec.template.metadata.labels") or {}
            if name in known or labels.get(OWNER_LABEL) == self._cluster.owner:
                own = objects.labelled(claims, [{POOL_LABEL: name}])
                pools[name] = node_pools.live_pool(self._kind, node_pool, self.classes.get(name), own)
            else:
                self.foreign.append(name)
        return replace(live, pools=pools)

    async def _read(self) -> tuple[list[Object], list[Object]]:
        """The NodePools and NodeClaims. Until Karpenter is installed, there are no such paths."""
        paths = (NODE_POOLS, NODE_CLAIMS, f"/apis/{self._node_class.api_version}/{self._node_class.plural}")
        answers = await tasks.gather(map((await self._connect()).get, paths))
        found, claims, classes = ((answer or {}).get("items") or [] for answer in answers)
        self.is_installed = answers[0] is not None
        self.classes = {objects.name(each): each for each in classes}
        return found, claims

    def compare(self, changes: Changes) -> None:
        """Adds what was done by hand to each pool's objects, or why that is not known."""
        if self.unread:
            changes.unread.add("Karpenter's pools", self.unread)
            return
        for change in changes.pools.values():
            if change.pool.is_karpenter and change.live and change.recorded:
                component = self._state.get(names.POOL_COMPONENT, change.name) or {}
                change.resource_drift = node_pools.changed_by_hand(change, component.get(node_pools.RECORD))

    def class_change(self, change: PoolChange) -> PoolChange:
        """The same for the pool's node class, which a run that stopped may have made or deleted alone."""
        pool, in_state = change.pool, self._state.get(self._node_class.resource_type, change.name)
        name, live = pool.cloud_name, None
        if name in self.classes:
            live = LivePool(pool.kind, name, name, 0, "", {}, {})
        was_leaving = name in self._state.last_run(self._cluster.owner).get("leaving", ())
        remade = bool(self._live and in_state and was_leaving and not (live or self._state.run.refreshes))
        return PoolChange(pool, live, in_state, deployed=None, remade=remade)

    async def _connect(self) -> Kube:
        """Its requests fail fast. Whoever calls a `CloudClient` repeats what may pass."""
        if self._kube is None:
            assert self._live
            self._kube = await Kube.quick(await self._sign_in(self._live), _REQUEST_SECONDS)
        return self._kube

    async def _patch(self, pool: LivePool, body: Object) -> None:
        await (await self._connect()).patch(f"{NODE_POOLS}/{pool.name}", body)

    async def _limit(self, pool: LivePool, nodes: int) -> None:
        await self._patch(pool, {"spec": {"limits": {"nodes": str(nodes)}}})

    async def _claims(self, pool: LivePool) -> list[Object]:
        claims = objects.labelled(await (await self._connect()).list(NODE_CLAIMS), [pool.node_labels])
        return [claim for claim in claims if not objects.terminating(claim)]

    async def _delete(self, claims: Sequence[Object]) -> None:
        kube = await self._connect()
        await tasks.gather(kube.delete(f"{NODE_CLAIMS}/{objects.name(claim)}") for claim in claims)

    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        if pool.is_karpenter:
            await self._patch(pool, {"metadata": {"annotations": {node_pools.HANDOVER: tags[HANDOVER_TAG]}}})
        else:
            await self._cloud.tag(pool, tags)

    async def remove_nodes(self, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
        if pool.is_karpenter:
            names = {node["metadata"]["name"] for node in nodes}
            await self._delete(
                [each for each in await self._claims(pool) if at(each, "status.nodeName") in names]
            )
        else:
            await self._cloud.remove_nodes(pool, nodes)

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        """A NodePool has no minimum. `NodeRemoval.supply` gives it nodes."""
        if not pool.is_karpenter:
            return await self._cloud.set_bounds(pool, minimum, maximum)
        if fits := len(await self._claims(pool)) <= maximum:
            await self._limit(pool, maximum)
        return fits

    async def cap(self, pool: LivePool) -> None:
        """With a limit of 0, a NodePool keeps its nodes, and replaces none that is lost."""
        await (self._limit(pool, 0) if pool.is_karpenter else self._cloud.cap(pool))

    async def empty(self, pool: LivePool) -> None:
        await (self._delete(await self._claims(pool)) if pool.is_karpenter else self._cloud.empty(pool))

    async def set_closed(self, pool: LivePool, closed: bool) -> None:
        """No node joins a NodePool that is capped."""
        if not pool.is_karpenter:
            await self._cloud.set_closed(pool, closed)

    async def delete_pool(self, pool: LivePool) -> None:
        if pool.is_karpenter:
            await (await self._connect()).delete(f"{NODE_POOLS}/{pool.name}")
        else:
            await self._cloud.delete_pool(pool)

    def bootstrap_pool(self, live: LiveCluster | None) -> LivePool | None:
        return self._cloud.bootstrap_pool(live)

    async def finish(self, live: LiveCluster | None, deadline: Deadline) -> None:
        await self._cloud.finish(live, deadline)
