"""Clusters, pools and nodes as they look from outside, the same on every cloud."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodepools_sandbox import limits, startup
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.faults import Target
from nodepools_sandbox.machines import Node, NodeTemplate, Taint, make_node
from nodepools_sandbox.props import Props, omit, pick
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, OverQuota, World


@dataclass(frozen=True)
class Pool:
    """A node pool. To add one by hand, give at least `name` and `size`."""

    name: str
    size: str
    count: int = 1
    min: int | None = None  # both None: a fixed size. EKS groups always have bounds.
    max: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[str] = ()  # key=value:Effect
    tags: Mapping[str, str] = field(default_factory=dict)  # DigitalOcean's `key:value`, split
    mode: str = ""  # AKS: System or User. EKS: managed or self-managed. DOKS: inline or standalone.
    # A NodePool's mode is karpenter.
    version: str = ""
    status: str = "ready"  # ready, failed, deleting or upgrading
    id: str = ""
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Cluster:
    """A cluster and its pools."""

    cloud: str
    name: str
    region: str
    version: str
    tags: Mapping[str, str]
    id: str
    uid: str  # changes if the cluster is ever replaced
    pools: Sequence[Pool] = ()

    def pool(self, start: str) -> Pool:
        """The one pool whose name is, or else starts with, `start`."""
        found = [pool for pool in self.pools if pool.name == start]
        found = found or [pool for pool in self.pools if pool.name.startswith(start)]
        if len(found) != 1:
            names = ", ".join(pool.name for pool in self.pools) or "none"
            raise SandboxError(f"{len(found)} pools of {self.name} match {start!r}. It has: {names}.")
        return found[0]


def new_uid() -> str:
    """A DNS label that tells a cluster from an earlier one of the same name."""
    return f"c{uuid.uuid4().hex[:15]}"


def spell_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"


def minor(version: str) -> int:
    """The minor number of a version: 35 for 1.35 or 1.35.1-do.0."""
    return int(version.split(".")[1])


def nodes(world: World, record: Record) -> list[Node]:
    """The machines that a pool has, whether or not they have joined."""
    boots = record.meta.get("boots", {})
    return [
        replace(_node(world, serial, made), boot_id=boots.get(serial, ""))
        for serial, made in record.meta.get("nodes", {}).items()
    ]


def held_nodes(world: World, record: Record) -> list[Node]:
    """The dead machines that have left a pool, and that the cloud keeps for a drain of its own."""
    return [
        replace(_node(world, serial, held["made"]), ready=False)
        for serial, held in record.meta.get("held", {}).items()
        if time.time() < held["until"]
    ]


def _node(world: World, serial: str, made: Props) -> Node:
    template = omit(made, "shapes")  # earlier releases stored it, always empty
    template["taints"] = [Taint(*taint) for taint in made["taints"]]
    return make_node(world.catalog, NodeTemplate(**template), int(serial))


def set_nodes(
    call: Call,
    record: Record,
    template: NodeTemplate,
    count: int,
    renew: Callable[[Props, Props], Props] = lambda old, new: new,
    reservation: str = "",
) -> None:
    """Bring a pool to `count` nodes. `renew` gives a remaining node's template, from its old and the new.

    Surge nodes come on top of the count, and a node that a roll has yet to renew keeps its image.
    """
    target = Target(record.type, record.name, "pool")
    operation = "update" if "nodes" in record.meta else "create"
    made: dict[str, Props] = record.meta.get("nodes", {})
    if count + len(record.meta.get("surge", ())) > len(made) and call.fires("quota", operation, target):
        raise OverQuota(call.cloud, operation, target)
    if operation == "create" and (fault := call.world.faults.fire("nodes-never-join", operation, target)):
        record.meta["never_join"] = fault.id
    surge, stale = record.meta.get("surge", ()), record.meta.get("stale", ())
    counted = [serial for serial in made if serial not in surge]
    remove_chosen_nodes(call, record, [_node(call.world, each, made[each]).name for each in counted[count:]])
    made = record.meta["nodes"]
    for serial, old in made.items():
        new = renew(old, vars(template))
        made[serial] = old | pick(new, "labels taints system") if serial in stale else new
    record.meta |= {"template": vars(template), "reservation": reservation.lower()}
    while len(made) < count + len(surge):
        record.meta["serial"] = _next_serial(record, len(template.zones) or 1)
        startup.boot(record, str(record.meta["serial"]), vars(template))
        limits.check(call, record)


def _next_serial(record: Record, zones: int) -> int:
    """A machine's serial number decides its zone, and the clouds fill the emptiest first."""
    first: int = record.meta.get("serial", -1) + 1
    sizes = Counter(int(serial) % zones for serial in record.meta["nodes"])
    return min(range(first, first + zones), key=lambda serial: sizes[serial % zones])


def count_nodes(record: Record) -> int:
    """How many nodes a pool has, without a roll's surge nodes."""
    return len(record.meta.get("nodes", ())) - len(record.meta.get("surge", ()))


def status(record: Record) -> str:
    if "rolling" in record.meta:
        return "upgrading"
    return "failed" if "failed" in record.meta else "ready"


def remove_nodes(call: Call, record: Record) -> None:
    """Terminate all of a pool's nodes."""
    remove_chosen_nodes(call, record, [node.name for node in nodes(call.world, record)])


def remove_chosen_nodes(call: Call, record: Record, chosen: Collection[str]) -> None:
    """Terminate the nodes with these names without asking any budget, and journal the pods on them.

    The caller lowers the pool's count, whose field differs by cloud, and stores the record.
    """
    made: dict[str, Props] = record.meta.get("nodes", {})
    named = {serial: _node(call.world, serial, template).name for serial, template in made.items()}
    names = [name for name in named.values() if name in chosen]
    record.meta["nodes"] = {serial: made[serial] for serial, name in named.items() if name not in chosen}
    for key in record.meta.keys() & {"stale", "surge"}:
        record.meta[key] = [serial for serial in record.meta[key] if serial in record.meta["nodes"]]
    report_lost_pods(call, record, names)


def report_lost_pods(call: Call, record: Record, names: Collection[str]) -> None:
    """Once the change is stored, end the pods on these terminated or reimaged nodes, and journal them."""
    cluster = record.meta.get("joins", record.cluster)

    def terminate() -> None:
        pods = call.world.kube.remove_nodes(cluster, names) if cluster else {}
        for name in names:
            call.note("delete-node", Target("node", name), pool=record.name, pods=pods.get(name, []))

    if names:
        call.afterwards.append(terminate)
