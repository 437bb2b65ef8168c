"""What `fit` found: where each workload runs, what is in doubt, and what it could not check."""

from collections import defaultdict
from enum import StrEnum
from typing import Any

from pydantic import Field, computed_field, field_serializer

from nodepools.problem import Problem
from nodepools.record import Record
from nodepools.scheduling.resources import UNIT, Amounts
from nodepools_cli.fit.documents import TEMPLATE
from nodepools_cli.fit.nodes import DISKS

ADDON = "add-on"
NO_WORKLOADS = "No workloads are in the input."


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


class Placement(Record):
    """One workload's result."""

    name: str
    """`namespace/name`."""
    kind: str
    source: str
    fits: bool
    """All of its pods were placed, and there are no `doubts`."""
    pools: list[str]
    """Where the scheduler put its pods: pool keys, `bootstrap` on DOKS, or `fargate/PROFILE`."""
    allowed_pools: list[str]
    """Every pool that its selectors and tolerations admit and whose nodes are large enough."""
    pods: int
    placed: int
    refusal: Problem | None = Field(None, exclude=True)
    remarks: list[Problem] = Field(default_factory=list, exclude=True)
    """Its warnings, and then its doubts."""

    @field_serializer("fits")
    def _null_for_maybe(self, fits: bool) -> bool | None:
        return None if self.doubts and not self.refusal else fits

    @computed_field
    @property
    def reason(self) -> str | None:
        """The scheduler's reason and a fix, when it does not fit."""
        return in_words(self.refusal) if self.refusal else None

    @computed_field
    @property
    def notes(self) -> list[str]:
        return [in_words(each) for each in self.remarks]

    @computed_field
    @property
    def lacks_storage(self) -> bool:
        """A volume needs a driver or class that the cluster is not known to have. A note says which."""
        return any(each.code == Doubt.VOLUME for each in self.remarks)

    @computed_field
    @property
    def doubts(self) -> list[str]:
        """Why its pods may not start even if they were placed, as titles. `notes` has the details."""
        return list(dict.fromkeys(each.code.value for each in self.remarks if isinstance(each.code, Doubt)))


class PoolUsage(Record):
    """How full a pool is with all the nodes that it may have. System pods are included."""

    name: str
    nodes: int
    requested: Amounts
    allocatable: Amounts

    @field_serializer("requested", "allocatable")
    def _in_plain_units(self, amounts: Amounts) -> dict[str, int | float]:
        """In cores, bytes and counts, of the resources that the pool offers."""
        offered = [name for name, amount in self.allocatable.items() if amount]
        return {
            name: amounts.get(name, 0) / UNIT if name == "cpu" else amounts.get(name, 0) // UNIT
            for name in offered
            if name != DISKS or self.requested.get(name)
        }


class FitReport(Record):
    cluster: str
    accepted: list[str] = Field(default_factory=list)
    """What would be among the `caveats` if the user had not accepted it."""
    workloads: list[Placement]
    skipped: dict[str, int]
    notes: list[str] = Field(default_factory=list)
    system_pods: list[Placement] = Field(default_factory=list)
    """The workloads of the cloud and the add-ons that the input lacked."""
    unchecked: list[Unchecked] = Field(default_factory=list)
    pools: list[PoolUsage] = Field(default_factory=list)

    @property
    def fits(self) -> bool:
        """Everything was counted, and every pod can start."""
        return not (self.refused or self.caveats)

    @property
    def refused(self) -> list[Placement]:
        """The workloads and system pods that have no room."""
        return [each for each in (*self.workloads, *self.system_pods) if each.refusal]

    @property
    def caveats(self) -> list[str]:
        """Why the answer is not yes, even if no pod was refused."""
        found = defaultdict(list)
        for workload in self.workloads:
            for doubt in workload.doubts:
                found[doubt].append(workload.name)
        found["Not checked"] = [f"{each.kind} {each.name}" for each in self.unchecked]
        sentences = [f"{title}: {', '.join(names)}." for title, names in found.items() if names]
        return sentences if self.workloads else [NO_WORKLOADS, *sentences]

    @property
    def summary(self) -> str:
        fitting = sum(workload.fits for workload in self.workloads)
        sentences = [f"{fitting} of {len(self.workloads)} workloads fit on {self.cluster}."]
        if refused := [each.name for each in self.system_pods if not each.fits]:
            sentences.append(f"System pods with no room: {', '.join(refused)}.")
        return " ".join([*sentences, *self.caveats])

    def to_json(self) -> dict[str, Any]:
        """The verdict comes first, for whoever reads the top of a long report."""
        fits = None if self.caveats and not self.refused else self.fits
        return {"ok": self.fits, "fits": fits, "caveats": self.caveats} | super().to_json()
