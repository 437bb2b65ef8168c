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
from nodepools.scheduling.nodes import INSTANCE_TYPE, ZONE
from nodepools.scheduling.prediction import machine_of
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


def due(change: PoolChange, leaving: Iterable[Object]) -> list[Claim]:
    """The claims that bring a live pool to its `nodes`, in the place of these nodes."""
    assert change.live
    present = set(map(objects.name, change.live.raw["claims"]))
    wanted = in_place_of(change.pool, leaving, change.live.raw["availabilityZones"])
    return [claim for claim in wanted if claim.name not in present][: max(change.nodes - len(present), 0)]


def in_place_of(pool: Pool, nodes: Iterable[Object], zones: Sequence[str]) -> list[Claim]:
    """A claim for each node, in its zone if the pool has that. The zones take turns.

    With no `zones`, the pool has all of its region's.
    """
    turns, ranked = Counter[str | None](), []
    for place, node in enumerate(sorted(nodes, key=objects.name)):
        labels = objects.labels(node)
        zone = labels.get(ZONE)
        if zones and zone not in zones:
            zone = zones[place % len(zones)]
        elif zone and not zone.startswith(pool.cluster.spec.region):  # A fault domain, and no zone.
            zone = None
        turns[zone] += 1
        name = f"{pool.cloud_name}-{short_hash(objects.uid(node), 8)}"
        sizes = _no_smaller(pool, pool.cluster.machine(labels.get(INSTANCE_TYPE, "")))
        ranked.append((turns[zone], Claim(name, sizes, zone)))
    return [claim for _, claim in sorted(ranked, key=lambda each: each[0])]


def smallest_first(pool: Pool) -> list[str]:
    return sorted(pool.sizes, key=lambda size: _figures(machine_of(pool, size)))


def _no_smaller(pool: Pool, old: Machine | None) -> list[str]:
    """The pool's sizes that have all that the old one had, or else its largest."""
    sizes = smallest_first(pool)
    needed = _figures(old) if old else (0, 0, 0)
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


def advice(made: Iterable[Object], dropped: int) -> str | None:
    """What to do about claims that have no node yet, as far as Karpenter has said why."""
    for claim in made:
        if (launch := objects.condition(claim, "Launched")) and launch["status"] != "True":
            return f"Karpenter cannot launch {objects.name(claim)}: {launch.get('message')}"
    return "check its quota, and that the cloud has such sizes in its zones" if dropped else None
