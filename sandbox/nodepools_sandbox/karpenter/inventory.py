"""What the clouds hold of Karpenter: its machines, and a copy of each NodePool that needs no API server.

A machine's record is named after its pool, and holds its node as a pool's record does.
"""

from collections.abc import Sequence

from nodepools_sandbox import props
from nodepools_sandbox.azure import auto_provisioning
from nodepools_sandbox.control_plane.api import Api
from nodepools_sandbox.faults import Target
from nodepools_sandbox.karpenter.flavor import Flavor
from nodepools_sandbox.karpenter.on_aws import Aws
from nodepools_sandbox.karpenter.on_azure import Azure
from nodepools_sandbox.karpenter.resources import INSTANCE, POOL, POOLS, RELEASE, SIZE_LABEL, lookup
from nodepools_sandbox.machines import Taint
from nodepools_sandbox.pools import Pool, nodes, spell_taint
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, World

FLAVORS: dict[str, Flavor] = {"aws": Aws(), "azure": Azure()}


def is_present(cluster: Record, members: Sequence[Record]) -> bool:
    """Whether AKS runs a controller for the cluster, or a chart is installed in it."""
    return auto_provisioning.is_on(cluster.state) or any(member.type == RELEASE for member in members)


def instances(world: World, uid: str) -> list[Record]:
    return [each for each in world.store.find(INSTANCE) if each.meta["joins"] == uid]


def joined(call: Call, cluster: Record) -> list[Record]:
    """The machines that can register."""
    every = instances(call.world, cluster.cluster)
    return [each for each in every if FLAVORS[call.cloud].can_join(call, cluster, each)]


def copy_pools(world: World, uid: str, api: Api) -> None:
    """Bring the copies up to date. A pool that is new meets the fault that keeps its nodes from joining."""

    def live() -> dict[str, Props]:
        items = (lookup(api, POOLS) or {}).get("items", ())
        kept = "name uid labels annotations deletionTimestamp"
        return {
            item["metadata"]["uid"]: {"metadata": props.pick(item["metadata"], kept), "spec": item["spec"]}
            for item in items
        }

    if live() == {copy.id: copy.state for copy in world.store.find(POOL, cluster=uid)}:
        return
    with world.store.transaction():  # no older reading may overwrite this one
        if not world.store.find(cluster=uid):
            return
        wanted, copies = live(), {copy.id: copy for copy in world.store.find(POOL, cluster=uid)}
        for id_ in copies.keys() - wanted.keys():
            world.store.delete(copies[id_])
        for id_, state in wanted.items():
            copy = copies.get(id_) or _first_copy(world, uid, state["metadata"])
            copy.state = state
            world.store.put(copy)


def _first_copy(world: World, uid: str, metadata: Props) -> Record:
    fault = world.faults.fire("nodes-never-join", "create", Target(POOL, metadata["name"], "pool"))
    meta = {"never_join": fault.id} if fault else {}
    return Record(POOL, metadata["uid"], metadata["name"], {}, scope=uid, cluster=uid, meta=meta)


def pools(world: World, uid: str) -> list[Pool]:
    """A cluster's NodePools. One that has gone and left machines behind is listed as deleting."""
    copies = {copy.name: copy.state for copy in world.store.find(POOL, cluster=uid)}
    machines = instances(world, uid)
    return [
        _pool(world, name, copies.get(name, {}), [each for each in machines if each.name == name])
        for name in dict.fromkeys([*copies, *(each.name for each in machines)])
    ]


def _pool(world: World, name: str, state: Props, machines: list[Record]) -> Pool:
    template, most = props.get(state, "spec.template", {}), props.get(state, "spec.limits.nodes")
    listed = (each for each in props.get(template, "spec.requirements", ()) if each["operator"] == "In")
    found = [node for each in machines for node in nodes(world, each)]
    return Pool(
        name=name,
        size=",".join(size for each in listed if each["key"] == SIZE_LABEL for size in each["values"]),
        count=len(found),
        min=0,
        max=int(most) if str(most).isdigit() else None,
        labels=props.get(template, "metadata.labels", {}),
        taints=[spell_taint(Taint.of(each)) for each in props.get(template, "spec.taints", ())],
        mode="karpenter",
        version=min((node.version for node in found), default=""),
        status="ready" if state and "deletionTimestamp" not in state["metadata"] else "deleting",
        id=props.get(state, "metadata.uid", ""),
        nodes=[node.name for node in found],
    )
