"""The zones that a pool's new nodes may land in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

from nodepools.discovery.changes import Changes, PoolChange
from nodepools.handover.preflight.snapshot import Snapshot, volume_zones
from nodepools.kube import objects
from nodepools.scheduling.nodes import ZONE


def of_pool(change: PoolChange, changes: Changes, snapshot: Snapshot) -> Sequence[str]:
    """Those in config, or else those of its subnets. Empty if the pool's nodes are in no zone."""
    pool, model = change.pool, changes.cluster.cloud.node_model()
    usual = model.likely_zones(pool)
    if model.zones(pool) or not usual:
        return model.zones(pool)
    alike = [
        each.live
        for each in (change, *changes.pools.values())
        if not each.pool.spec.zones and model.subnets(each.pool) == model.subnets(pool)
    ]
    for live in alike:
        if live and (reported := live.raw.get("availabilityZones")):
            return sorted(reported)
    # A predecessor may have had fewer zones, but not others.
    old = change.predecessor
    if old and len(former := old.raw.get("availabilityZones") or ()) >= len(usual):
        return sorted(former)
    seen = {zone for node in snapshot.all("Node") if (zone := objects.labels(node).get(ZONE))}
    seen.update(zone for volume in snapshot.volumes.values() for zone in volume_zones(volume))
    return [*sorted(seen), *(f"another zone ({number})" for number in range(len(seen), len(usual)))]


def outcomes(zones: Sequence[str], present: Iterable[str], count: int) -> list[list[str]]:
    """Each way in which a cloud may place `count` more nodes, as it fills the emptiest zones first."""
    sizes, certain = Counter(present), list[str]()
    while len(certain) < count:
        fewest = min(sizes[zone] for zone in zones)
        emptiest = [zone for zone in zones if sizes[zone] == fewest]
        if len(emptiest) > (left := count - len(certain)):
            return [[*certain, *rest] for rest in combinations(emptiest, left)]
        certain += emptiest
        sizes.update(emptiest)
    return [certain]
