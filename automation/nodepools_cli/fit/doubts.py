"""What keeps the answer from being yes although no pod was refused, and how the user accepts it."""

from collections.abc import Iterable
from enum import StrEnum
from fnmatch import fnmatchcase

from pydantic import Field, computed_field

from nodepools.problem import Problem
from nodepools.record import Record
from nodepools_cli.fit.documents import TEMPLATE

ADDON = "add-on"


class Doubt(StrEnum):
    """The codes of the problems for which a workload's pods may not start. Reports show each as a title.

    Such a problem's subject is the object that is missing, such as `StorageClass/fast`, which the user may
    vouch for. It is empty if there is only the workload itself to accept.
    """

    VOLUME = "May get no volume"
    MISSING = "Needs what is not in the input"
    DEFINED_TWICE = "Defined twice"
    GUESSED_SIZE = "On a size whose room is a guess"
    ZONE_BY_CHANCE = "May have no node in its zone"
    GUESSED_ZONES = "Needs a zone that the cluster may not have"
    WINDOWS = "May land on Windows"
    SCALE_UP = "Cannot scale up from zero"
    QUOTA = "Over its namespace's quota"


def in_lines(problem: Problem) -> tuple[str, ...]:
    """A problem as `fit` words it: the reason, and then the fix if it has one."""
    return (f"{problem.reason}.", f"Fix: {problem.fix}") if problem.fix else (problem.reason,)


def in_words(problem: Problem) -> str:
    return " ".join(in_lines(problem))


class Unchecked(Record, frozen=True):
    """Something that may run pods, of which too little is known to place them."""

    name: str
    kind: str
    source: str
    group: str = Field("", exclude=True)
    stuck: bool = Field(False, exclude=True)
    """It is a live pod that no node would take."""

    @property
    def names(self) -> list[str]:
        """What `--accept` may call it."""
        return [f"{self.kind}/{self.name}", *([f"{self.kind}.{self.group}"] if self.group else [])]

    @property
    def problem(self) -> Problem:
        """Why it is not checked. The reason and the fix are the same for all of a kind."""
        if self.stuck:
            reason = "It is Pending, and no node or pool has the labels and taints that it needs"
            fix = "correct or delete it; or --accept KIND/NAMESPACE/NAME"
        elif self.kind == TEMPLATE:
            reason, fix = "It is not rendered", "pipe in what `helm template` or `kustomize build` prints"
        elif self.kind == ADDON:
            reason = "Its pods are not known"
            fix = "add its live workloads to the input; or --accept add-on/NAME"
        else:
            reason = "It may make pods, which cannot be counted"
            fix = (
                "add its live workloads or Pods to the input; "
                f"or, if it makes none or is to be left out, --accept {self.kind}"
            )
        return Problem("unchecked", self.name, reason, fix)

    @computed_field(alias="reason")
    @property
    def advice(self) -> str:
        return in_words(self.problem)


def is_accepted(patterns: Iterable[str], *names: str) -> bool:
    """A pattern names a kind, or an object as `Kind/namespace/name` or `Kind/name`. It may have `*`."""
    return any(
        fnmatchcase(name.lower(), pattern.lower()) or name.lower().startswith(f"{pattern.lower()}/")
        for pattern in patterns
        for name in names
        if name
    )
