"""A cluster's nodes as Kubernetes lists them. It takes the stack's state, and no preview."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from nodepools import clouds
from nodepools.discovery import names
from nodepools.discovery.live import LivePool
from nodepools.karpenter import node_pools
from nodepools.karpenter.client import NODE_CLAIMS
from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.record import Record
from nodepools.scheduling import resources
from nodepools.scheduling.nodes import INSTANCE_TYPE, ZONE
from nodepools.spec import Cluster, UserError
from nodepools.spec.grants import at
from nodepools.spec.karpenter import POOL_LABEL
from nodepools_cli.api.state import ExportedState

if TYPE_CHECKING:
    from nodepools_cli.fit import Workloads

_REQUEST_SECONDS = 10
_BAD_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


class Resources(Record):
    """CPUs, bytes and counts. `other` has the rest by name, such as `nvidia.com/gpu`."""

    cpu: float
    memory: int
    pods: int
    other: dict[str, int]

    @classmethod
    def of(cls, amounts: resources.Amounts) -> "Resources":
        whole = {name: amount // resources.UNIT for name, amount in amounts.items() if amount}
        whole.pop("cpu", None)
        cpu, memory, pods = amounts.get("cpu", 0), whole.pop("memory", 0), whole.pop("pods", 0)
        return cls(cpu=cpu / resources.UNIT, memory=memory, pods=pods, other=whole)


class NodeStatus(Record):
    """One node. `pool` is the pool's key if the node is `ours`, or else its name in the cloud, if any."""

    name: str
    pool: str | None
    ours: bool
    ready: bool
    cordoned: bool
    problems: list[str]
    """Kubernetes' own conditions for trouble, such as DiskPressure, and the keys of start-up taints."""
    size: str | None
    zone: str | None
    version: str
    image: str
    created: str
    age_seconds: int
    requested: Resources
    allocatable: Resources
    karpenter: bool = False
    """Whether Karpenter made it, for a pool of ours or any other."""
    drifted: bool = False
    """For a node of ours: whether Karpenter would replace it, but for our budget."""


class ClusterNodes(Record):
    """One cluster's nodes, or the `error` for which they could not be read."""

    name: str
    cloud: str
    nodes: list[NodeStatus]
    error: str | None = None


def read_nodes(state: ExportedState, keys: list[str]) -> list[ClusterNodes]:
    """The nodes of these clusters, which are read side by side."""
    return tasks.run(tasks.gather(_read(state, key) for key in keys))


async def _read(state: ExportedState, key: str) -> ClusterNodes:
    cluster = state.clusters()[key]
    cloud, pools = cluster["spec"]["cloud"], _pools(state, cluster["owner"])
    selectors = [labels for _, labels in pools if POOL_LABEL in labels]
    try:
        with await Kube.quick(state.credential(cluster["owner"]), _REQUEST_SECONDS) as kube:
            nodes, pods = await tasks.gather(map(kube.list, ("nodes", "pods")))
            claims = await kube.get(NODE_CLAIMS) if selectors else None
    except UserError as error:
        return ClusterNodes(name=key, cloud=cloud, nodes=[], error=f"its nodes cannot be read: {error}")
    found = describe(cloud, pools, nodes, pods, objects.labelled(at(claims, "items") or [], selectors))
    return ClusterNodes(name=key, cloud=cloud, nodes=found)


def read_live_workloads(state: ExportedState, cluster: Cluster) -> "Workloads":
    """The pods that run on the cluster's pools. Raises UserError if they cannot be read."""
    from nodepools_cli.fit import zones
    from nodepools_cli.rightsize.live import RESOURCES, live_workloads

    found = _read_kinds(state, cluster, RESOURCES)
    return live_workloads(
        cluster, found, _pool_finder(state, cluster), zones.of_network(cluster, state.inputs())
    )


def read_live_zones(state: ExportedState, cluster: Cluster) -> Mapping[str, Sequence[str]]:
    """By pool, the zones that its nodes show. Raises UserError if they cannot be read."""
    from nodepools_cli.rightsize.live import node_zones

    nodes = _read_kinds(state, cluster, {"Node": "nodes"})["Node"]
    return node_zones(cluster, nodes, _pool_finder(state, cluster))


def _read_kinds(state: ExportedState, cluster: Cluster, paths: Mapping[str, str]) -> dict[str, list[Object]]:
    """The cluster's objects by kind, with only what bears on scheduling, and within `fit`'s limits."""
    from nodepools_cli.fit.limits import Budget, trimmed

    owner, budget = state.clusters()[cluster.key]["owner"], Budget("give the manifests of one part at a time")

    def keep(kind: str, item: Object) -> Object:
        budget.count(paths[kind])
        kept: Object = budget.keep(trimmed(item | {"kind": kind}), paths[kind])
        return kept

    async def read() -> dict[str, list[Object]]:
        with await Kube.quick(state.credential(owner), _REQUEST_SECONDS) as kube:
            lists = await tasks.gather(
                kube.snapshot(path, partial(keep, kind)) for kind, path in paths.items()
            )
        return {kind: items for kind, (items, _) in zip(paths, lists, strict=True)}

    try:
        return tasks.run(read())
    except UserError as error:
        raise UserError(f"the pods of cluster {cluster.key} cannot be read: {error}") from error


def _pool_finder(state: ExportedState, cluster: Cluster) -> Callable[[Object], str | None]:
    builtin = [(pool.key, pool.node_selector) for pool in cluster.cloud.node_model().builtin_pools(cluster)]
    pools = [*_pools(state, state.clusters()[cluster.key]["owner"]), *builtin]
    return lambda node: _pool_of(pools, objects.labels(node))


def _pool_of(pools: list[tuple[str, dict[str, str]]], labels: Mapping[str, str]) -> str | None:
    return next((key for key, selector in pools if selector.items() <= labels.items()), None)


def _pools(state: ExportedState, owner: str) -> list[tuple[str, dict[str, str]]]:
    """The key of each pool in state, and the labels of its nodes. A key can have two generations."""
    found = []
    for name, pool in state.pools().items():
        if name == names.logical(pool["cloudName"], owner):
            id_ = pool.get("poolId") or ""
            live = LivePool(pool["kind"], pool["cloudName"], id_, 0, "", pool["settings"], {})
            found.append((pool["key"], live.node_labels))
    return found


def describe(
    cloud: str,
    pools: list[tuple[str, dict[str, str]]],
    nodes: list[Object],
    pods: list[Object],
    claims: Sequence[Object] = (),
) -> list[NodeStatus]:
    """The status of each node. Our own come first, by pool. `claims` are the NodeClaims of our pools."""
    drifted = node_pools.drifted(claims)
    # Azure names an image by a path that starts with its gallery.
    images = {
        at(claim, "status.nodeName"): (at(claim, "status.imageID") or "").rpartition("/images/")[2]
        for claim in claims
    }
    requests = defaultdict(list)
    for pod in pods:
        if not objects.finished(pod):
            requests[objects.node_name(pod)].append(resources.requests(pod["spec"]))
    kinds = clouds.get(cloud).kinds

    def status(node: Object) -> NodeStatus:
        labels, reported = objects.labels(node), node.get("status", {})
        key = _pool_of(pools, labels)
        info, created = reported.get("nodeInfo", {}), node["metadata"]["creationTimestamp"]
        return NodeStatus(
            name=objects.name(node),
            pool=key or _first(labels, *(kind.name_label for kind in kinds), POOL_LABEL),
            ours=key is not None,
            ready=objects.ready(node),
            cordoned=objects.cordoned(node),
            problems=[
                *(
                    item["type"]
                    for item in reported.get("conditions") or ()
                    if item["status"] == "True" and item["type"] in _BAD_CONDITIONS
                ),
                *(taint["key"] for taint in objects.startup_taints(node) if objects.ready(node)),
            ],
            size=labels.get(INSTANCE_TYPE),
            zone=labels.get(ZONE),
            version=info.get("kubeletVersion", "").removeprefix("v"),
            image=_first(labels, *(kind.image_label for kind in kinds))
            or images.get(objects.name(node))
            or info.get("osImage", ""),
            created=created,
            age_seconds=max(int(deadline.now() - objects.timestamp(created)), 0),
            requested=Resources.of(resources.total(requests[objects.name(node)])),
            allocatable=Resources.of(resources.amounts(reported.get("allocatable"))),
            karpenter=POOL_LABEL in labels,
            drifted=objects.name(node) in drifted,
        )

    return sorted(map(status, nodes), key=lambda node: (not node.ours, node.pool or "", node.name))


def _first(labels: Mapping[str, str], *keys: str | None) -> str | None:
    return next((labels[key] for key in keys if key and labels.get(key)), None)
