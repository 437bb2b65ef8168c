"""Whether EC2 offers a new pool's sizes in its region and zones. A zone's name differs between accounts."""

from collections.abc import Callable

from nodepools.clouds.eks.network import ClusterNetwork
from nodepools.discovery.changes import Changes
from nodepools.discovery.lookups import Lookups
from nodepools.spec import Pool, UserError

_MOST_FILTER_VALUES = 200


async def check(
    changes: Changes, network: ClusterNetwork, lookups: Lookups, warn: Callable[[str], None]
) -> None:
    """Raises UserError for a pool that could get no node. With no new pool it makes no call."""
    pools = [change.pool for change in changes.pools.values() if not (change.live or change.pool.spec.adopt)]
    if not pools:
        return
    sizes = sorted({size for pool in pools for size in pool.sizes})
    filters = [{"name": "instance-type", "values": sizes}] if len(sizes) <= _MOST_FILTER_VALUES else []
    query = {"locationType": "availability-zone", "filters": filters}
    try:
        found = await lookups.find("ec2/getInstanceTypeOfferings:getInstanceTypeOfferings", query)
    except UserError as error:
        warn(f"could not check that EC2 offers {', '.join(sizes)} in the pools' zones: {error}")
        return
    if found is None:
        return
    offered: dict[str, set[str]] = {size: set() for size in sizes}
    for size, zone in zip(found.get("instanceTypes") or (), found.get("locations") or (), strict=True):
        offered.setdefault(size, set()).add(zone)
    for pool in pools:
        # A pattern stands for those of its sizes that the region has.
        written = {size: [name.lower() for name in pool.matching(size)] for size in pool.spec.size}
        if missing := [size.lower() for size, names in written.items() if not any(map(offered.get, names))]:
            raise UserError(
                f"pool {pool.key}: EC2 does not offer {missing[0]} in {pool.cluster.spec.region}; choose "
                "another `size`"
            )
        zones, somewhere = _zones(pool, network), set().union(*(offered[size] for size in pool.sizes))
        where = f"EC2 offers {', '.join(written)} only in {', '.join(sorted(somewhere))}"
        if zones and not zones & somewhere:
            raise UserError(f"pool {pool.key}: {where}; give the pool a subnet and `zones` there")
        if zones - somewhere:
            warn(f"pool {pool.key}: {where}, so launches in its other zones fail; list those in `zones`")


def _zones(pool: Pool, network: ClusterNetwork) -> set[str]:
    """Empty if they were not looked up."""
    ids = network.for_pool(pool)
    zones = [subnet.zone for subnet in (*network.subnets, *network.named.values()) if subnet.id in ids]
    return set(filter(None, zones)) if all(zones) else set()
