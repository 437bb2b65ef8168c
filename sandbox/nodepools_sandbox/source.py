"""The clusters of all three clouds, and what Kubernetes asks of each: its nodes, add-ons and access."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from nodepools_sandbox import credentials, props, startup, system_pods
from nodepools_sandbox.aws.console import AwsConsole
from nodepools_sandbox.azure.table import AzureConsole
from nodepools_sandbox.digitalocean.table import DigitalOceanConsole
from nodepools_sandbox.faults import POD_FAULTS, Fault, Target
from nodepools_sandbox.karpenter import inventory
from nodepools_sandbox.karpenter.operator import Operator
from nodepools_sandbox.karpenter.resources import RELEASE
from nodepools_sandbox.kind import Console
from nodepools_sandbox.kube import safeguards
from nodepools_sandbox.kube.cluster import ClusterView
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.kube.users import User
from nodepools_sandbox.machines import Node
from nodepools_sandbox.pools import held_nodes, nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, World

_LINGER_MINUTES = 1  # a Node must miss its heartbeats before the cloud's controller looks for its machine
CONSOLES: dict[str, Console] = {
    "azure": AzureConsole(),
    "aws": AwsConsole(),
    "digitalocean": DigitalOceanConsole(),
}


def clusters(world: World, via: str, uid: str | None = None) -> Iterator[tuple[Call, Record]]:
    """Every cluster, or the one with this uid, each with a call to its own account and region."""
    for cloud, console in CONSOLES.items():
        for record in world.store.find(console.cluster.type, cluster=uid):
            call = Call(world, cloud, via=via)
            console.enter(call, record)
            yield call, record


class Source:
    def __init__(self, world: World) -> None:
        self._world = world

    def _find(self, cluster_id: str) -> tuple[Call, Record] | None:
        return next(clusters(self._world, "pulumi", cluster_id), None)

    def karpenter(self, cluster_id: str, folder: Path) -> Operator:
        return Operator(folder, partial(self._find, cluster_id))

    def view(self, cluster_id: str) -> ClusterView | None:
        with self._world.store.transaction():
            if not (found := self._find(cluster_id)):
                return None
            call, cluster = found
            pools = CONSOLES[call.cloud].joined(call, cluster) + inventory.joined(call, cluster)
            pools = [pool for pool in pools if not self._world.faults.stands(pool.meta.get("never_join"))]
            members = call.store.find(cluster=cluster_id)
        objects: dict[tuple[str, str], Props] = {}
        for record in members:
            if record.type.startswith("kubernetes:") and record.type != RELEASE:
                # A patch and its object become one.
                key = (record.state["kind"], record.id)
                objects[key] = props.merge(objects.get(key, {}), record.state)
        faults = self._world.faults.all()
        dead = [fault.resource for fault in faults if fault.kind == "node-not-ready"]
        features = system_pods.features(call.cloud, cluster, members)
        machines = [
            replace(
                startup.as_of_now(self._world, call.cloud, features, pool, serial, node),
                ready=not any(map(Target("node", node.name).matches, dead)),
                pod_fault=_pod_fault(faults, pool, node),
            )
            for pool in pools
            for serial, node in zip(pool.meta.get("nodes", ()), nodes(self._world, pool), strict=True)
        ]
        machines += [node for pool in pools for node in held_nodes(self._world, pool)]
        return ClusterView(
            machines,
            [*objects.values()],
            system_manifests=system_pods.manifests(call.cloud, features),
            first_nodes=_first_nodes(call.cloud, machines),
            linger_seconds=_LINGER_MINUTES * self._world.minute_seconds,
            has_karpenter=inventory.is_present(cluster, members),
        )

    def access(self, cluster_id: str, token: str) -> Access | User:
        if not (found := self._find(cluster_id)):
            return Access.UNREACHABLE
        call, cluster = found
        console = CONSOLES[call.cloud]
        target = console.cluster.target(cluster.name)
        if call.fires("api-unreachable", "kubernetes", target):
            return Access.UNREACHABLE
        if call.fires("credential-refused", "kubernetes", target):
            return Access.REFUSED
        if token == credentials.ADMIN_TOKEN:
            return Access.ALLOWED
        if cluster.meta.get("isolated"):
            return Access.UNREACHABLE
        if (user := console.accepts(call, cluster, token)) is None:
            return Access.REFUSED
        if call.fires("node-edits-denied", "kubernetes", target):
            return replace(user, groups=(*user.groups, safeguards.GROUP))
        return user


def _first_nodes(cloud: str, machines: list[Node]) -> list[Node]:
    """The nodes that joined first: the one that came with a DOKS cluster, and elsewhere the system pools'."""
    if cloud == "digitalocean":
        return machines[:1]
    return [node for node in machines if any(taint.key == "CriticalAddonsOnly" for taint in node.taints)]


def _pod_fault(faults: list[Fault], pool: Record, node: Node) -> str:
    """The kind of the first fault of pods that names the node, its pool or its size."""
    size = node.labels["node.kubernetes.io/instance-type"].lower()
    for fault in faults:
        if fault.kind in POD_FAULTS:
            named = any(Target("node", name).matches(fault.resource) for name in (node.name, pool.name))
            if named or fnmatchcase(size, fault.resource.lower()):
                return fault.kind
    return ""
