"""The nodes that we ask Karpenter for ahead of a drain: one in the place of each node that leaves.

By itself Karpenter makes a node only once a pod is Pending, and by then that pod's old one may have gone.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool
from nodepools.karpenter import node_pools
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling import resources
from nodepools.scheduling.nodes import INSTANCE_TYPE, ZONE, Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.prediction import machine_of, predict_node
from nodepools.spec import Pool
from nodepools.spec.catalog import Machine
from nodepools.spec.generation import short_hash
from nodepools.spec.karpenter import POOL_LABEL

_TEMPLATE_HASH = "karpenter.sh/nodepool-hash"


class Claim(NamedTuple):
    name: str
    """It follows from the old node, so a second run asks for no node twice."""
    sizes: Sequence[str]
    """Karpenter takes the cheapest of these that the cloud has."""
    zone: str | None
    """As the node's label will spell it. None leaves it to Karpenter."""
    loosened: "Claim | None" = None
    """What to ask for if the cloud has no such machine: any size and zone that will do for the pods."""

    def __str__(self) -> str:
        others = " or a larger size" if self.sizes[1:] else ""
        return self.sizes[0] + others + (f" in {self.zone}" if self.zone else "")


Leaving = Sequence[tuple[Object, Sequence[Pod]]]
"""Nodes, each with the pods that must move from it."""


def due(change: PoolChange, leaving: Leaving) -> list[Claim]:
    """The claims that bring a live pool to its `nodes`, in the place of these nodes."""
    assert change.live
    present = set(map(objects.name, change.live.raw["claims"]))
    wanted = in_place_of(change.pool, leaving, change.live.raw["availabilityZones"])
    return [claim for claim in wanted if claim.name not in present][: max(change.nodes - len(present), 0)]


def in_place_of(pool: Pool, leaving: Leaving, zones: Sequence[str]) -> list[Claim]:
    """A claim for each node, in its zone if the pool has that. With no `zones` it has all of its region's.

    Where `max` leaves room for only the first ones, they are larger, and have the zones that pods need.
    """
    predicted = {size: predict_node(pool, size, None) for size in smallest_first(pool)}
    selected: dict[str, set[str]] = {}
    share = max(len(leaving) / max(pool.max, 1), 1)
    turns, ranked = Counter[str | None](), []
    in_order = sorted(leaving, key=lambda each: (not _needs_zone(each[1]), objects.name(each[0])))
    for place, (node, pods) in enumerate(in_order):
        labels = objects.labels(node)
        zone = labels.get(ZONE)
        if zones and zone not in zones:
            zone = zones[place % len(zones)]
        elif zone and not zone.startswith(pool.cluster.spec.region):  # A fault domain, and no zone.
            zone = None
        turns[zone] += 1
        for pod in pods:
            if pod.node_rules not in selected:
                selected[pod.node_rules] = {size for size, new in predicted.items() if pod.selects(new)}
        takers = {size: sum(size in selected[pod.node_rules] for pod in pods) for size in predicted}
        most = max(takers.values())
        suited = [size for size, count in takers.items() if count == most]
        sizes = _no_smaller(pool, suited, pool.cluster.machine(labels.get(INSTANCE_TYPE, "")), share)
        name = f"{pool.cloud_name}-{short_hash(objects.uid(node), 8)}"
        requests = resources.total([pod.requests for pod in pods])
        roomy = [size for size in suited if size in sizes or _holds(predicted[size], requests)]
        loosened = Claim(name, roomy, zone if _needs_zone(pods) else None)
        ranked.append((turns[zone], Claim(name, sizes, zone, loosened)))
    return [claim for _, claim in sorted(ranked, key=lambda each: each[0])]


def _needs_zone(pods: Sequence[Pod]) -> bool:
    return any(pod.volume_affinity or ZONE in pod.node_rules for pod in pods)


def _holds(node: Node, requests: resources.Amounts) -> bool:
    return all(amount <= node.allocatable.get(name, amount) for name, amount in requests.items())


def smallest_first(pool: Pool) -> list[str]:
    return sorted(pool.sizes, key=lambda size: _figures(machine_of(pool, size)))


def _no_smaller(pool: Pool, sizes: list[str], old: Machine | None, share: float) -> list[str]:
    """Of these sizes, those that have `share` times all that the old one had, or else the last."""
    gpus, vcpus, memory = (figure * share for figure in _figures(old or Machine("")))
    needed = (gpus if pool.gpu_vendor else 0, vcpus, memory)
    enough = [
        size
        for size in sizes
        if all(has >= need for has, need in zip(_figures(machine_of(pool, size)), needed, strict=True))
    ]
    return enough or sizes[-1:]


def _figures(machine: Machine) -> tuple[float, float, float]:
    return machine.gpus or 0, machine.vcpus or 0, machine.memory_gib or 0


def manifest(claim: Claim, pool: LivePool) -> Object:
    """The NodeClaim that Karpenter itself would make from the pool's template, with fewer choices."""
    node_pool = pool.raw["nodePool"]
    template, metadata = node_pool["spec"]["template"], node_pool["metadata"]
    node_class = template["spec"]["nodeClassRef"]
    labels = {
        **pool.labels,
        POOL_LABEL: pool.name,
        f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"],
    }
    narrowed = {INSTANCE_TYPE: claim.sizes} | ({ZONE: [claim.zone]} if claim.zone else {})
    narrowed |= {key: [value] for key, value in labels.items()}
    kept = [rule for rule in template["spec"]["requirements"] if rule["key"] not in narrowed]
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": pool.name, "uid": metadata["uid"]}
    annotations = metadata.get("annotations") or {}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": claim.name,
            "labels": labels,
            "annotations": {
                key: value for key, value in annotations.items() if key.startswith(_TEMPLATE_HASH)
            },
            "ownerReferences": [owner | {"blockOwnerDeletion": True}],
        },
        "spec": template["spec"]
        | {"requirements": [*kept, *(node_pools.one_of(key, values) for key, values in narrowed.items())]},
    }


def advice(made: Iterable[Object], dropped: Sequence[Claim]) -> str | None:
    """What to do about claims that have no node yet, as far as Karpenter has said why."""
    for claim in made:
        if (launch := objects.condition(claim, "Launched")) and launch["status"] != "True":
            return f"Karpenter cannot launch {objects.name(claim)}: {launch.get('message')}"
    return f"the cloud had no {dropped[0]}; check its quota, or add sizes" if dropped else None
