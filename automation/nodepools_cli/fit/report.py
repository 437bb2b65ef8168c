"""What `fit` found, as data, JSON and text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nodepools.scheduling.resources import UNIT, Amounts
from nodepools_cli.fit.doubts import Unchecked
from nodepools_cli.fit.nodes import DISKS


@dataclass(frozen=True)
class Placement:
    """One workload's result."""

    name: str
    """`namespace/name`."""
    kind: str
    source: str
    fits: bool
    """All of its pods were placed, and there are no `doubts`."""
    pools: Sequence[str]
    """Where the scheduler put its pods: pool keys, `bootstrap` on DOKS, or `fargate/PROFILE`."""
    allowed_pools: Sequence[str]
    """Every pool that its selectors and tolerations admit and whose nodes are large enough."""
    pods: int
    placed: int
    reason: str | None = None
    """The scheduler's reason and a fix, when it does not fit."""
    notes: Sequence[str] = ()
    lacks_storage: bool = False
    """A volume needs a driver or class that the cluster is not known to have. A note says which."""
    doubts: Sequence[str] = ()
    """Why its pods may not start even if they were placed, as titles. `notes` has the details."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "source": self.source,
            "fits": None if self.doubts and not self.reason else self.fits,
            "pools": list(self.pools),
            "allowedPools": list(self.allowed_pools),
            "pods": self.pods,
            "placed": self.placed,
            "reason": self.reason,
            "notes": list(self.notes),
            "lacksStorage": self.lacks_storage,
            "doubts": list(self.doubts),
        }


@dataclass(frozen=True)
class PoolUsage:
    """How full a pool is with all the nodes that it may have. System pods are included."""

    name: str
    nodes: int
    requested: Amounts
    allocatable: Amounts

    def to_json(self) -> dict[str, Any]:
        """In cores, bytes and counts."""
        offered = [name for name, amount in self.allocatable.items() if amount]
        offered = [name for name in offered if name != DISKS or self.requested.get(name)]

        def plain(amounts: Amounts) -> dict[str, float]:
            return {
                name: amounts.get(name, 0) / UNIT if name == "cpu" else amounts.get(name, 0) // UNIT
                for name in offered
            }

        return {
            "name": self.name,
            "nodes": self.nodes,
            "requested": plain(self.requested),
            "allocatable": plain(self.allocatable),
        }


@dataclass(frozen=True)
class FitReport:
    cluster: str
    workloads: Sequence[Placement]
    skipped: Mapping[str, int]
    notes: Sequence[str] = ()
    system_pods: Sequence[Placement] = ()
    """The workloads of the cloud and the add-ons that the input lacked."""
    unchecked: Sequence[Unchecked] = ()
    pools: Sequence[PoolUsage] = ()
    accepted: Sequence[str] = ()
    """What would be among the `caveats` if the user had not accepted it."""

    @property
    def fits(self) -> bool:
        """Everything was counted, and every pod can start."""
        return not (self.refused or self.caveats)

    @property
    def refused(self) -> list[Placement]:
        """The workloads and system pods that have no room."""
        return [each for each in (*self.workloads, *self.system_pods) if each.reason]

    @property
    def caveats(self) -> list[str]:
        """Why the answer is not yes, even if no pod was refused."""
        found = defaultdict(list)
        for workload in self.workloads:
            for doubt in workload.doubts:
                found[doubt].append(workload.name)
        found["Not checked"] = [f"{each.kind} {each.name}" for each in self.unchecked]
        sentences = [f"{title}: {', '.join(names)}." for title, names in found.items() if names]
        return sentences if self.workloads else ["No workloads are in the input.", *sentences]

    @property
    def summary(self) -> str:
        fitting = sum(workload.fits for workload in self.workloads)
        sentences = [f"{fitting} of {len(self.workloads)} workloads fit on {self.cluster}."]
        if refused := [each.name for each in self.system_pods if not each.fits]:
            sentences.append(f"System pods with no room: {', '.join(refused)}.")
        return " ".join([*sentences, *self.caveats])

    def to_json(self) -> dict[str, Any]:
        return {
            "cluster": self.cluster,
            "ok": self.fits,
            "fits": None if self.caveats and not self.refused else self.fits,
            "caveats": self.caveats,
            "accepted": list(self.accepted),
            "workloads": [workload.to_json() for workload in self.workloads],
            "skipped": dict(self.skipped),
            "notes": list(self.notes),
            "systemPods": [workload.to_json() for workload in self.system_pods],
            "unchecked": [each.to_json() for each in self.unchecked],
            "pools": [pool.to_json() for pool in self.pools],
        }

    def to_text(self) -> str:
        """Plain text: the workloads, the pools, reasons and notes, then the summary."""
        from nodepools_cli.render.fit import fit_text  # JSON output does not need rich.

        return fit_text(self)
