"""Monthly list prices."""

from collections.abc import Iterable, Mapping
from typing import Any

from nodepools import clouds
from nodepools.run.report import WRITTEN_SIZE, PoolStatus
from nodepools.scheduling.prediction import partial_spec
from nodepools.spec.catalog import SizeCatalog
from nodepools.spec.prices import Cost as Cost
from nodepools.spec.prices import PriceSource, RegionalPrices

LEFT_OUT = (
    "Costs are list prices in USD, without disks, traffic, NAT, load balancers or Fargate. "
    "A spot pool counts from nothing up to its on-demand price."
)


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
    prices = _prices(cloud, settings, region, catalog)
    left_out = unpriced_matches(cloud, settings, region, catalog)
    counted = [price for size, price in prices.items() if size not in left_out]
    return _range(settings, [usd for usd, _ in counted]), [source for _, source in counted]


def _prices(
    cloud: str, settings: Mapping[str, Any], region: str | None, catalog: SizeCatalog | None
) -> dict[str, tuple[float | None, PriceSource]]:
    definition = clouds.get(cloud)
    spec = partial_spec(settings, definition.os_settings, definition.example_size)
    regional = RegionalPrices(cloud, region, catalog, windows=definition.operating_system(spec) == "windows")
    return {size: regional.monthly(size) for size in settings["size"]}


def unpriced_matches(
    cloud: str, settings: Mapping[str, Any], region: str | None, catalog: SizeCatalog | None
) -> list[str]:
    """The sizes that a cost leaves out. Most patterns match some that the region does not sell."""
    if WRITTEN_SIZE not in settings:
        return []
    unpriced = [size for size, (usd, _) in _prices(cloud, settings, region, catalog).items() if usd is None]
    named = {size.lower() for size in settings[WRITTEN_SIZE]}
    some_are_priced = len(unpriced) < len(settings["size"])
    return [size for size in unpriced if some_are_priced and size.lower() not in named]


def live_cost(cloud: str, pool: PoolStatus, region: str | None, catalog: SizeCatalog | None) -> Cost | None:
    """What a Karpenter pool costs with the nodes that it has. None for any other pool."""
    if pool.karpenter is None:
        return None
    spot = {"spot": pool.settings.get("spot")}
    return total(
        pool_cost(cloud, {"size": [size], "min": count, "max": count, **spot}, region, catalog)[0]
        for size, count in pool.karpenter.nodes_by_size.items()
    )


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
