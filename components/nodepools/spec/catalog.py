"""What each machine size has and costs: the shipped figures, overridden by the project's own.

data/SOURCES.md says where the shipped ones come from.
"""

import csv
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"
OWN_FILE = "nodepools.sizes.yaml"
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")

_project: ContextVar[Path | None] = ContextVar("project", default=None)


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


@contextmanager
def of_project(directory: Path) -> Iterator[None]:
    """Take the own sizes from this project, not from the current directory's."""
    token = _project.set(directory)
    try:
        yield
    finally:
        _project.reset(token)


def current_project() -> Path:
    return _project.get() or project_dir(Path.cwd())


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


def _own_file() -> Mapping[str, Mapping[str, dict[str, Any]]]:
    path = current_project() / OWN_FILE
    try:
        status = path.stat()
    except OSError:
        return {}
    return _read_own(path, (status.st_mtime_ns, status.st_size))


def _own(cloud: str) -> Mapping[str, dict[str, Any]]:
    return _own_file().get(cloud, {})


def has_own_price(cloud: str, size: str) -> bool:
    return "usd_per_hour" in _own(cloud).get(size.lower(), ())


def check_own() -> None:
    """Raise UserError, with each mistake's line, if the project's own sizes are malformed."""
    _own_file()


def _overridden(cloud: str, row: str | None, own: dict[str, Any] | None) -> Machine | None:
    if not row:
        return Machine(**own) if own else None
    known = _parse(cloud, row)
    return replace(known, **{**own, "size": known.size}) if own else known


def machine(cloud: str, size: str) -> Machine | None:
    """Raises UserError if the project's own sizes are malformed."""
    return _overridden(cloud, _shipped(cloud).get(size.lower()), _own(cloud).get(size.lower()))


def machines(cloud: str) -> dict[str, Machine]:
    """A cloud's sizes, by their names in lower case."""
    shipped, own = _shipped(cloud), _own(cloud)
    return {
        key: found
        for key in (*shipped, *own)
        if (found := _overridden(cloud, shipped.get(key), own.get(key)))
    }


def names(cloud: str) -> tuple[str, ...]:
    shipped = (row.partition(",")[0] for row in _shipped(cloud).values())
    return (*shipped, *(figures["size"] for figures in _own(cloud).values()))
