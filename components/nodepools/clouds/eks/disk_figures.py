"""The IOPS and throughput that config leaves out of a launch template's disks.

The provider fills each in from the disk that had the same place in the list, so a removed one must be sent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Disks = Sequence[Mapping[str, Any]]

_DEFAULTS = {"iops": 3000, "throughput": 125}
"""Those of gp3. The other types have no default."""


@dataclass(frozen=True)
class Leftover:
    """A figure that the provider would keep, and that the disk would not have by default."""

    place: int
    device: str
    name: str
    value: int
    reset: int | None
    """What to send in its place. The provider takes 0 for no IOPS, and has no such value for throughput."""


def _left_out(wanted: Disks, recorded: Disks) -> Iterator[tuple[int, str, Any]]:
    for place, (disk, before) in enumerate(zip(wanted, recorded, strict=False)):
        for name in _DEFAULTS:
            if name not in disk["ebs"] and (value := (before.get("ebs") or {}).get(name)):
                yield place, name, value


def leftovers(wanted: Disks, recorded: Disks) -> list[Leftover]:
    """`wanted` are the template's inputs from config, and `recorded` its outputs in state."""
    found = []
    for place, name, value in _left_out(wanted, recorded):
        resets = _DEFAULTS if wanted[place]["ebs"]["volume_type"] == "gp3" else {"iops": 0}
        if value != resets.get(name):
            found.append(Leftover(place, wanted[place]["device_name"], name, int(value), resets.get(name)))
    return found


def as_asked(wanted: Disks, recorded: Disks) -> Disks:
    """The recorded disks, less each figure that config leaves out."""
    disks = [dict(disk) for disk in recorded]
    for place, name, _ in _left_out(wanted, recorded):
        disks[place]["ebs"] = disks[place]["ebs"] | {name: None}
    return disks
