"""What keeps the answer from being yes although no pod was refused, and how the user accepts it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase

from nodepools_cli.fit.documents import TEMPLATE

ADDON = "add-on"


class Title(StrEnum):
    VOLUME = "May get no volume"
    MISSING = "Needs what is not in the input"
    DEFINED_TWICE = "Defined twice"
    GUESSED_SIZE = "On a size whose room is a guess"
    ZONE_BY_CHANCE = "May have no node in its zone"
    GUESSED_ZONES = "Needs a zone that the cluster may not have"
    WINDOWS = "May land on Windows"
    SCALE_UP = "Cannot scale up from zero"
    QUOTA = "Over its namespace's quota"


@dataclass(frozen=True)
class Doubt:
    """Why a workload's pods may not start."""

    title: Title
    problem: str
    fix: str
    subject: str = ""
    """The object that is missing, such as `StorageClass/fast`, which the user may vouch for."""


@dataclass(frozen=True)
class Unchecked:
    """Something that may run pods, of which too little is known to place them."""

    name: str
    kind: str
    source: str
    group: str = ""
    problem: str = ""
    """Why, where the kind does not say."""

    @property
    def names(self) -> list[str]:
        """What `--accept` may call it."""
        return [f"{self.kind}/{self.name}", *([f"{self.kind}.{self.group}"] if self.group else [])]

    @property
    def advice(self) -> str:
        """The same for all of a kind."""
        if self.problem:
            return self.problem
        if self.kind == TEMPLATE:
            return "It is not rendered. Fix: pipe in what `helm template` or `kustomize build` prints"
        if self.kind == ADDON:
            return "Its pods are not known. Fix: add its live workloads to the input; or --accept add-on/NAME"
        return (
            "It may make pods, which cannot be counted. Fix: add its live workloads or Pods to the input; "
            f"or, if it makes none or is to be left out, --accept {self.kind}"
        )

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "kind": self.kind, "source": self.source, "reason": self.advice}


def is_accepted(patterns: Iterable[str], *names: str) -> bool:
    """A pattern names a kind, or an object as `Kind/namespace/name` or `Kind/name`. It may have `*`."""
    return any(
        fnmatchcase(name.lower(), pattern.lower()) or name.lower().startswith(f"{pattern.lower()}/")
        for pattern in patterns
        for name in names
        if name
    )
