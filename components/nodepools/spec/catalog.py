"""What each machine size has and costs: the shipped figures, overridden by the project's own.

data/SOURCES.md says where the shipped ones come from.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"
OWN_FILE = "nodepools.sizes.yaml"
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")


@dataclass(frozen=True)
class Machine:
    """One size. None means unknown, never zero."""

    size: str
    vcpus: float | None = None
    memory_gib: float | None = None
    arch: str | None = None
    gpus: float | None = None
    gpu_vendor: str | None = None
    local_nvme_gb: float | None = None
    max_pods: float | None = None
    burstable: bool = False
    usd_per_hour: float | None = None
    efa_interfaces: float | None = None
    """How many Elastic Fabric Adapters it takes."""
    ephemeral_disk_gb: float | None = None
    """The largest ephemeral OS disk that it has room for; 0 if it cannot have one."""
    host_encryption: bool | None = None
    """Whether it offers encryption at host."""
    spot: bool | None = None
    """Whether it is sold as spot."""
    generation1: bool | None = None
    """Whether it boots Azure's Generation 1 images."""
    kernel_mib: float | None = None
    """The most of its memory that the hypervisor and Linux have been measured to keep."""
    interface_addresses: float | None = None
    """How many IPv4 addresses one of its network interfaces takes."""
    disk_gb: float | None = None
    """Its own boot disk, where a pool cannot choose one."""
    data_disks: float | None = None
    """How many disks Azure attaches to it."""


def project_dir(start: Path) -> Path:
    """The nearest folder with a Pulumi project, as the policy pack runs in one below it; else `start`."""
    start = start.absolute()
    folders = (start, *start.parents)
    return next((at for at in folders if any((at / name).is_file() for name in PROJECT_FILES)), start)


@dataclass(frozen=True)
class SizeCatalog:
    """The sizes that one project knows. Each method raises UserError if its own are malformed."""

    folder: Path = field(default_factory=lambda: project_dir(Path.cwd()))
    """The project's, which may have sizes and prices of its own."""

    def own_sizes(self) -> Mapping[str, Mapping[str, dict[str, Any]]]:
        """The figures in the project's file, by cloud and by size in lower case."""
        path = self.folder / OWN_FILE
        try:
            status = path.stat()
        except OSError:
            return {}
        return _read_own(path, (status.st_mtime_ns, status.st_size))

    def has_own_price(self, cloud: str, size: str) -> bool:
        return "usd_per_hour" in self.own_sizes().get(cloud, {}).get(size.lower(), ())

    def machine(self, cloud: str, size: str) -> Machine | None:
        return _overridden(cloud, size.lower(), self.own_sizes().get(cloud, {}))

    def machines(self, cloud: str) -> dict[str, Machine]:
        """A cloud's sizes, by their names in lower case."""
        own = self.own_sizes().get(cloud, {})
        return {key: found for key in (*_shipped(cloud), *own) if (found := _overridden(cloud, key, own))}

    def names(self, cloud: str) -> tuple[str, ...]:
        shipped = (row.partition(",")[0] for row in _shipped(cloud).values())
        return (*shipped, *(figures["size"] for figures in self.own_sizes().get(cloud, {}).values()))


@cache
def _shipped(cloud: str) -> dict[str, str]:
    """Rows by size. A stack uses a few of the thousands, so each is parsed only when asked for."""
    _, *rows = _lines(cloud)
    return {row.partition(",")[0].lower(): row for row in rows}


@cache
def _lines(name: str) -> list[str]:
    return (DATA / f"{name}.csv").read_text(encoding="utf-8").splitlines()


@cache
def _parse(cloud: str, row: str) -> Machine:
    """A cloud's file has only the columns that apply to it, each named as a field of `Machine`."""
    cells = next(csv.DictReader([_lines(cloud)[0], row]))
    return Machine(**{column: _value(column, text) for column, text in cells.items() if text})


def _value(column: str, text: str) -> Any:
    if column in ("size", "arch", "gpu_vendor"):
        return text
    return text == "true" if text in ("true", "false") else float(text)


def has_zones(cloud: str, region: str) -> bool | None:
    """Whether a region has availability zones; None if the cloud's list of regions lacks it."""
    for row in _lines(f"{cloud}-regions"):
        if row.startswith(f"{region},"):
            return row.endswith(",true")
    return None


@lru_cache(maxsize=16)
def _read_own(path: Path, _stamp: object) -> Mapping[str, Mapping[str, dict[str, Any]]]:
    from nodepools.spec.own_sizes import read

    return read(path)


def _overridden(cloud: str, key: str, own_sizes: Mapping[str, dict[str, Any]]) -> Machine | None:
    row, own = _shipped(cloud).get(key), own_sizes.get(key)
    if not row:
        return Machine(**own) if own else None
    known = _parse(cloud, row)
    return replace(known, **{**own, "size": known.size}) if own else known
