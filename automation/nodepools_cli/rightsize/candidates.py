"""The sizes that a pool could have, and the nodes that each would give it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from nodepools.scheduling.resources import MIB, UNIT, Amounts
from nodepools.spec import Cluster, Pool, PoolSpec, catalog
from nodepools.spec.catalog import Machine
from nodepools.spec.pool import Autoscale
from nodepools.spec.prices import PriceSource, RegionalPrices
from nodepools_cli.fit.nodes import NodeGroup, node_groups

_ANY_NUMBER = 10**6
_ONE_NODE = 1.02  # times its cost. Prices are rounded, so two halves may seem to cost a little more.
_DEAREST_MAXIMUM = 1.1  # times the present cost. Smaller nodes reserve more, so a few more are needed.


def with_pools(cluster: Cluster, pools: Mapping[str, PoolSpec]) -> Cluster:
    return replace(cluster, spec=cluster.spec.model_copy(update={"pools": dict(pools)}))


@dataclass(frozen=True)
class Offer:
    """A size, or a list of like sizes, at the monthly price of the dearest."""

    sizes: tuple[str, ...]
    usd: float | None
    """What sizes are ranked by. Where the true price is not known, it is Linux's or another region's."""
    source: PriceSource
    capacity: Amounts
    """The machine's CPU, memory and GPUs, before anything is reserved. It lacks what the catalog lacks."""
    true_usd: float | None
    """In the cluster's region, and with the pool's operating system. `source` is this price's."""


@dataclass(eq=False)
class Candidate:
    pool: Pool
    """As config has it now."""
    offer: Offer
    headroom: float
    has_several_pods: bool = False
    """One node's failure should not take them all down."""

    @property
    def is_current(self) -> bool:
        return self.offer.sizes == self.pool.sizes

    @cached_property
    def groups(self) -> list[NodeGroup]:
        """Its nodes, of each size and zone, without limit."""
        change = {"size": self.offer.sizes, "count": _ANY_NUMBER, "autoscale": None}
        alone = with_pools(self.pool.cluster, {self.pool.key: self.pool.spec.model_copy(update=change)})
        return [group for group in node_groups(alone) if group.in_config]

    @cached_property
    def usable_groups(self) -> list[NodeGroup]:
        return [less_headroom(group, self.headroom) for group in self.groups]


def less_headroom(group: NodeGroup, percent: float) -> NodeGroup:
    room = group.sample.allocatable
    usable = {
        name: int(room[name] // unit * (100 - percent) // 100) * unit
        for name, unit in (("cpu", 1), ("memory", UNIT))
    }
    return replace(group, sample=replace(group.sample, allocatable=room | usable))


class PoolChoice(NamedTuple):
    candidate: Candidate
    nodes: int

    @property
    def cost(self) -> float:
        """For comparing the choices of one pool. A size with no price is the pool's only candidate."""
        nodes = _ONE_NODE if self.nodes == 1 and self.candidate.has_several_pods else self.nodes
        return round((self.candidate.offer.usd or 1) * nodes, 6)

    def plus(self, nodes: int) -> "PoolChoice":
        return PoolChoice(self.candidate, self.nodes + nodes)

    def groups(self, *, usable: bool = True) -> list[NodeGroup]:
        groups = self.candidate.usable_groups if usable else self.candidate.groups
        return [
            replace(group, numbers=range(group.numbers.start, self.nodes, group.numbers.step))
            for group in groups[: self.nodes]
        ]

    def changes(self, current: Candidate) -> dict[str, Any]:
        """The settings to change, as a stack file has them."""
        pool, sizes = current.pool, self.candidate.offer.sizes
        edit: dict[str, Any] = {}
        if not self.candidate.is_current:
            edit["size"] = sizes[0] if len(sizes) == 1 else list(sizes)
        if not pool.spec.autoscale:
            return edit | ({"count": self.nodes} if self.nodes != pool.count else {})
        most = max(self.nodes, pool.min, _same_capacity(current, self.candidate))
        if most != pool.max:
            edit["autoscale"] = {"min": pool.min, "max": most}
        if pool.spec.count is not None and (pool.count > most or "size" in edit) and pool.count != self.nodes:
            edit["count"] = self.nodes  # The new pool starts at this.
        return edit

    def spec(self, current: Candidate) -> PoolSpec:
        changes = self.changes(current)
        if "size" in changes:
            changes["size"] = self.candidate.offer.sizes
        if "autoscale" in changes:
            changes["autoscale"] = Autoscale(**changes["autoscale"])
        return current.pool.spec.model_copy(update=changes)


def _same_capacity(old: Candidate, new: Candidate) -> int:
    """How many new nodes have the CPU, memory and GPUs of the pool at its maximum, in all and allocatable."""
    pairs = [(old.offer.capacity, new.offer.capacity)]
    pairs.append((old.groups[0].sample.allocatable, new.groups[0].sample.allocatable))
    return max(
        math.ceil(old.pool.max * before[name] / after[name])
        for before, after in pairs
        for name in ("cpu", "memory", "gpus")
        if before.get(name) and after.get(name)
    )


def dearer_at_maximum(old: Candidate, new: Candidate) -> bool:
    """Whether a size that is cheaper for today's pods would cost much more once the pool has scaled up."""
    usd, most = new.offer.usd or 0, (old.offer.usd or math.inf) * old.pool.max * _DEAREST_MAXIMUM
    shared = old.offer.capacity.keys() & new.offer.capacity.keys()
    ratio = max((old.offer.capacity[name] / new.offer.capacity[name] for name in shared), default=0)
    # The first test spares predicting the nodes of most sizes.
    return usd * ratio * old.pool.max > most or usd * _same_capacity(old, new) > most


class Catalog:
    """The cloud's sizes at the prices of the cluster's region, for Linux or for Windows."""

    def __init__(self, cluster: Cluster, *, windows: bool) -> None:
        cloud, region = cluster.spec.cloud, cluster.spec.region
        self._true_prices = self._prices = RegionalPrices(cloud, region, cluster.catalog, windows=windows)
        sizes = [size for pool in cluster.pools.values() if pool.is_windows for size in pool.sizes]
        if not (windows and all(self._prices.monthly(size)[0] for size in sizes)):
            self._prices = RegionalPrices(cloud, region, cluster.catalog, fall_back=True)
        self._model = cluster.cloud.node_model()
        self._machines = []
        for machine in cluster.catalog.machines(cluster.spec.cloud).values():
            priced, source = self._prices.priced(machine)
            # A size that the region's own price list lacks is unlikely to be on offer there.
            listed = source.source != "fallback" or self._prices.source.source == "fallback"
            if listed and priced.usd_per_hour and priced.vcpus and priced.memory_gib:
                self._machines.append(priced)
        self._machines.sort(key=lambda machine: (machine.usd_per_hour, machine.size))
        self._offers: dict[tuple[str, ...], Offer] = {}

    def current(self, pool: Pool) -> Offer:
        return self._offer(pool.sizes, pool.machines[0])

    def why_fixed(self, pool: Pool) -> str | None:
        """Why the pool can have no other size, if it cannot."""
        if pool.spec.adopt:
            return "an adopted pool cannot be replaced"
        if self.current(pool).usd is None or not all(m and m.vcpus and m.memory_gib for m in pool.machines):
            return f"the catalog lacks its price or figures; add them to {catalog.OWN_FILE}"
        return None

    def others(self, pool: Pool, allowed: Callable[[str], bool]) -> Iterator[Offer]:
        """A pool that lists several sizes gets as many again, all with the same vCPUs and memory."""
        own = [machine for machine in pool.machines if machine]
        alike = defaultdict(list)
        for machine in self._machines:
            if any(self._model.can_replace(pool, each, machine) for each in own) and allowed(machine.size):
                shape = (machine.vcpus, machine.memory_gib, machine.gpus)
                alike[shape if len(own) > 1 else machine.size].append(machine)
        for machines in alike.values():
            sizes = tuple(machine.size for machine in machines[: len(own)])
            if len(sizes) == len(own) and set(sizes) != set(pool.sizes):
                yield self._offer(sizes, machines[0])

    def _offer(self, sizes: Sequence[str], machine: Machine | None) -> Offer:
        if (key := tuple(sizes)) not in self._offers:
            usd, _ = _dearest(self._prices, sizes)
            true_usd, source = _dearest(self._true_prices, sizes)
            known = machine or Machine(sizes[0])
            capacity = {
                "cpu": math.ceil(known.vcpus or 0) * UNIT,
                "memory": int((known.memory_gib or 0) * 1024) * MIB,
                "gpus": math.ceil(known.gpus or 0) * UNIT,
            }
            known_capacity = {name: n for name, n in capacity.items() if n}
            self._offers[key] = Offer(key, usd, source, known_capacity, true_usd)
        return self._offers[key]


def _dearest(prices: RegionalPrices, sizes: Sequence[str]) -> tuple[float | None, PriceSource]:
    return max(map(prices.monthly, sizes), key=lambda price: price[0] or math.inf)
