"""A node's network interfaces: how many pods they have addresses for, and which are fabric adapters.

The VPC CNI gives each pod one of the node's own addresses.
"""

from nodepools.spec.catalog import Machine
from nodepools.spec.resolved import Pool

HOST_NETWORK_PODS = 2  # aws-node and kube-proxy
_ADDRESSES_A_PREFIX = 16
_NO_EFA_ON_FIRST_CARD = ("p6-b300.",)
_XEN_FAMILIES = {
    *("c1", "c3", "c4", "d2", "f1", "g3", "g3s", "h1", "i2", "i3", "m1", "m2", "m3", "m4", "p2", "p3"),
    *("r3", "r4", "t1", "t2", "x1", "x1e"),
}


def delegates_prefixes(pool: Pool) -> bool:
    """Windows nodes get their addresses from the control plane, which this setting does not reach."""
    return pool.cluster.spec.aws.prefix_delegation and not pool.is_windows


def is_nitro(size: str) -> bool:
    return size.endswith(".metal") or size.partition(".")[0] not in _XEN_FAMILIES


def addresses_a_slot(pool: Pool, size: str) -> int:
    """With prefix delegation, each slot for an address holds a /28. Only Nitro sizes can do that."""
    return _ADDRESSES_A_PREFIX if delegates_prefixes(pool) and is_nitro(size) else 1


def pods_with_addresses(pool: Pool, size: str, without_prefixes: int) -> int:
    if not without_prefixes:
        return 0
    return (without_prefixes - HOST_NETWORK_PODS) * addresses_a_slot(pool, size) + HOST_NETWORK_PODS


def recommended_max_pods(vcpus: float) -> int:
    """Where EKS stops on a managed group, however many addresses there are."""
    return 110 if vcpus < 30 else 250


def default_max_pods(pool: Pool) -> int | None:
    """The limit that prefix delegation gives all of a pool's nodes. None if it is off, or a size unknown."""
    if not delegates_prefixes(pool):
        return None
    limits = [
        min(
            pods_with_addresses(pool, known.size, int(known.max_pods)), recommended_max_pods(known.vcpus or 0)
        )
        for known in pool.machines
        if known and known.max_pods
    ]
    return min(limits) if limits and len(limits) == len(pool.machines) else None


def linux_max_pods(pool: Pool, machine: Machine) -> int:
    """A node's pod limit where config sets none. 0 if the catalog lacks the figure."""
    if with_prefixes := default_max_pods(pool):
        return with_prefixes
    own_limit = int(machine.max_pods or 0)
    if pool.kind != "eks":
        return own_limit
    return min(own_limit, recommended_max_pods(machine.vcpus or 0))


def efa_cards(pool: Pool) -> range:
    """The cards that get an adapter: as many as every size takes, and one where the catalog does not say."""
    count = min((int(known.efa_interfaces or 1) if known else 1 for known in pool.machines), default=1)
    first = int(any(size.startswith(_NO_EFA_ON_FIRST_CARD) for size in pool.sizes))
    return range(first, first + count)
