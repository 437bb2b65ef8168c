"""Monthly list prices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from nodepools import clouds
from nodepools.scheduling.prediction import partial_spec
from nodepools.spec.catalog import SizeCatalog
from nodepools.spec.prices import PriceSource, RegionalPrices

LEFT_OUT = (
    "Costs are list prices in USD, without disks, traffic, NAT, load balancers or Fargate. "
    "A spot pool counts from nothing up to its on-demand price."
)


@dataclass(frozen=True)
class Cost:
    """USD a month, from a pool's fewest nodes to its most. None is unknown."""

    min: float | None = 0.0
    max: float | None = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        if self.min is None or self.max is None or other.min is None or other.max is None:
            return Cost(None, None)
        return Cost(round(self.min + other.min, 2), round(self.max + other.max, 2))

    def __neg__(self) -> "Cost":
        return self if self.min is None or self.max is None else Cost(-self.min, -self.max)


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def pool_cost(
    cloud: str,
    settings: Mapping[str, Any] | None,
    region: str | None = None,
    catalog: SizeCatalog | None = None,
) -> tuple[Cost, list[PriceSource]]:
    """What the pool with these settings costs, and where the price of each of its sizes comes from."""
    if settings is None:
        return Cost(), []
    definition = clouds.get(cloud)
    spec = partial_spec(settings, definition.os_settings, definition.example_size)
    regional = RegionalPrices(cloud, region, catalog, windows=definition.operating_system(spec) == "windows")
    prices = [regional.monthly(size) for size in settings["size"]]
    return _range(settings, [usd for usd, _ in prices]), [source for _, source in prices]


def _range(settings: Mapping[str, Any], prices: list[float | None]) -> Cost:
    if not settings["max"]:
        return Cost()
    known = [price for price in prices if price is not None]
    if len(known) < len(prices) or not known:
        return Cost(None, None)
    # A spot price changes by the hour, and all that is known is that it stays below the on-demand one.
    least = 0.0 if settings.get("spot") else min(known)
    return Cost(round(least * settings["min"], 2), round(max(known) * settings["max"], 2))


def bootstrap_size(cloud: str) -> str | None:
    """The size of the node that the cloud makes a cluster keep, if there is one."""
    pool = clouds.get(cloud).bootstrap_pool
    return pool.size if pool else None


def base_cost(spec: Mapping[str, Any] | None, catalog: SizeCatalog | None = None) -> Cost:
    """The control plane and any bootstrap node. An existing cluster is paid for elsewhere."""
    if spec is None or spec.get("existing"):
        return Cost()
    cloud = spec["cloud"]
    plane = clouds.get(cloud).control_plane_usd(spec)
    size = bootstrap_size(cloud)
    node = {"size": [size], "min": 1, "max": 1} if size else None
    node_cost, _ = pool_cost(cloud, node, spec.get("region"), catalog)
    return Cost(plane, plane) + node_cost
