"""A size's list price in one region, and where that price comes from.

The first of these that has one wins: the project's own sizes, the prices that `nodepools prices --refresh`
saved, and the shipped prices of that region. Otherwise it is unknown.
"""

import csv
import json
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from nodepools import clouds
from nodepools.spec import files
from nodepools.spec.catalog import DATA, OWN_FILE, Machine, SizeCatalog
from nodepools.spec.fields import Model
from nodepools.spec.findings import UserError

FILE = "nodepools.prices.json"
REFRESH = "nodepools prices --refresh"
_MAX_SIZES = 20_000
"""In one region's list. No cloud has more than about 2,000."""
_MAX_BYTES = 16 * 2**20
_MAX_ENTRIES = 500_000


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


@dataclass(frozen=True)
class PriceSource:
    """`region` is the one that the price is for. With `fallback`, that is not the one asked for."""

    source: Literal["own", "refreshed", "shipped", "fallback", "unknown"]
    region: str | None = None
    dated: str | None = None

    def __str__(self) -> str:
        if self.source == "own":
            return f"your own, from {OWN_FILE}"
        if self.source == "unknown":
            return f"no price in {self.region}"
        if self.source == "fallback":
            return f"fell back to {self.region}, {self.dated}"
        return f"{self.region}, {self.dated}"


def _by_lower_case_size(prices: object) -> object:
    if not isinstance(prices, dict):
        return prices
    if len(prices) > _MAX_SIZES:
        raise ValueError(f"it has more than {_MAX_SIZES:,} sizes")
    return _unique([(size.lower(), usd) for size, usd in sorted(prices.items())])


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key[:100]!r} is listed twice")
        found[key] = value
    return found


_Prices = Annotated[
    dict[Annotated[str, Field(max_length=100)], Annotated[float, Field(gt=0, lt=1e6, strict=True)]],
    BeforeValidator(_by_lower_case_size),
]


class PriceList(Model):
    """One region's on-demand prices, by size in lower case."""

    dated: date
    usd_per_hour: _Prices
    """With Linux."""
    windows_usd_per_hour: _Prices = Field(default_factory=dict)
    """With Windows and its licence."""


Saved = dict[str, dict[str, PriceList]]
_SAVED: TypeAdapter[Saved] = TypeAdapter(Saved)


def region_key(region: str) -> str:
    """Azure also takes a region's display name, such as `West Europe`."""
    return region.replace(" ", "").lower()


@cache
def _shipped(cloud: str, region: str) -> dict[str, float]:
    path = DATA / f"{cloud}-prices.csv"
    rows = csv.reader(path.read_text(encoding="utf-8").splitlines() if path.exists() else ())
    if region not in (regions := next(rows, [])[1:]):
        return {}
    column = regions.index(region) + 1
    return {row[0].lower(): float(row[column]) for row in rows if row[column]}


def _parse(data: bytes) -> Saved:
    """Raises ValueError. Lists are checked one at a time, so that a file of faults costs no more than one."""
    if data.count(b",") > _MAX_ENTRIES:
        raise ValueError(f"it has more than {_MAX_ENTRIES:,} entries")
    try:
        document = json.loads(files.decode(data), object_pairs_hook=_unique)
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"Invalid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("it must be an object, by cloud")
    lists: Saved = {}
    for cloud, regions in document.items():
        if cloud not in clouds.PACKAGES or not isinstance(regions, dict):
            raise ValueError(f"{cloud[:100]!r} must be one of {', '.join(clouds.PACKAGES)}, with its regions")
        checked = [(region_key(name), _list(f"{cloud}.{name[:100]}", each)) for name, each in regions.items()]
        lists[cloud] = _unique(checked)
    return lists


def _list(where: str, data: object) -> PriceList:
    if isinstance(data, dict) and len(data) > 10:
        raise ValueError(f"{where}: it must have `dated` and `usdPerHour`")
    try:
        return PriceList.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join([where, *(str(part)[:100] for part in first["loc"])])
        raise ValueError(f"{path}: {first['msg'].removeprefix('Value error, ')}") from None


@lru_cache(maxsize=4)
def _read(path: Path, _stamp: object) -> Saved:
    try:
        return _parse(files.read_bytes(path, _MAX_BYTES))
    except files.TooLarge as error:
        why = f"it is {error}"
    except ValueError as error:
        why = str(error)
    except OSError as error:
        why = str(error.strerror)
    raise UserError(f"{path}: {why}; delete the file, and run `{REFRESH}`")


def saved(catalog: SizeCatalog) -> Saved:
    """The project's refreshed prices. Raises UserError if their file is malformed."""
    path = catalog.folder / FILE
    if not path.exists():
        return {}
    status = path.stat()
    return _read(path, (status.st_mtime_ns, status.st_size))


def save(catalog: SizeCatalog, new: dict[tuple[str, str], PriceList]) -> Path:
    """Replace these regions' prices in the project's file, and keep those of the others."""
    lists = {cloud: dict(regions) for cloud, regions in saved(catalog).items()}
    for (cloud, region), prices in new.items():
        lists.setdefault(cloud, {})[region] = prices
    path = catalog.folder / FILE
    data = _SAVED.dump_json(lists, by_alias=True, exclude_defaults=True, indent=1) + b"\n"
    if len(data) > _MAX_BYTES or data.count(b",") > _MAX_ENTRIES:
        raise UserError(f"{path} would grow too large to read; delete it, and refresh fewer regions")
    draft = path.with_suffix(".partial")
    try:
        draft.write_bytes(data)
        return draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


class RegionalPrices:
    """The prices of one cloud in one region, or with no region in the cloud's reference region.

    `fall_back` is for ranking sizes: one that has no price here then gets that of the reference region.
    """

    def __init__(
        self,
        cloud: str,
        region: str | None = None,
        catalog: SizeCatalog | None = None,
        *,
        windows: bool = False,
        fall_back: bool = False,
    ) -> None:
        self._catalog = catalog or SizeCatalog()
        self._cloud = definition = clouds.get(cloud)
        self.region = region = region_key(region or definition.price_region or "any region")
        self._lists: list[tuple[PriceSource, dict[str, float]]] = []
        if refreshed := saved(self._catalog).get(definition.name, {}).get(region):
            by_size = refreshed.windows_usd_per_hour if windows else refreshed.usd_per_hour
            self._lists.append((PriceSource("refreshed", region, str(refreshed.dated)), by_size))
        if not windows and (shipped := _shipped(cloud, region)):
            self._lists.append((PriceSource("shipped", region, definition.prices_dated), shipped))
        self._unknown = self._of_catalog = PriceSource("unknown", region)
        reference = definition.price_region or "any region"
        if not windows and definition.price_region in (region, None):
            self._of_catalog = PriceSource("shipped", reference, definition.prices_dated)
        elif not windows and fall_back:
            self._of_catalog = PriceSource("fallback", reference, definition.prices_dated)

    @property
    def source(self) -> PriceSource:
        """Where most of the region's prices come from."""
        return self._lists[0][0] if self._lists else self._of_catalog

    def priced(self, machine: Machine) -> tuple[Machine, PriceSource]:
        """A machine of the catalog, with this region's price or none."""
        if self._catalog.has_own_price(self._cloud.name, machine.size):
            return machine, PriceSource("own")
        for source, prices in self._lists:
            if usd := prices.get(machine.size.lower()):
                return replace(machine, usd_per_hour=usd), source
        if machine.usd_per_hour is None or self._of_catalog == self._unknown:
            return replace(machine, usd_per_hour=None), self._unknown
        return machine, self._of_catalog

    def monthly(self, size: str) -> tuple[float | None, PriceSource]:
        """USD a month for one node, or None if no price is known."""
        machine, source = self.priced(self._catalog.machine(self._cloud.name, size) or Machine(size))
        return self._cloud.node_usd(machine), source
