"""What the check finds."""

from dataclasses import dataclass
from typing import Any

from nodepools.problem import Problem

SYSTEM_NAMESPACE = "kube-system"
"""Its pods belong to the cloud or to an add-on, so the user is not warned of what they cannot change."""


@dataclass(frozen=True, kw_only=True)
class Risk(Problem):
    """A problem that the edit causes a workload, with all that decides whether it stops the run.

    Its `reason` follows the workload's name.
    """

    blocks: bool = False
    node: str = ""
    """The node that causes it. That decides the pool, and whether `--allow-disruption` lifts it."""
    pool: str = ""
    """The pool that causes it, if no single node does."""
    final: bool = False
    """`--allow-disruption` does not lift it, whatever becomes of its node."""
    harms_others: bool = False
    """The workload's own consent would not be enough."""
    disruption: str = ""
    """Set if the edit itself evicts the workload's pods, outside their budget: how it does so."""

    @classmethod
    def because(cls, cause: Problem, workload: str, lead: str, **weight: Any) -> "Risk":
        """The risk to a workload, in the words of `lead`, from a cause that others may share."""
        return cls(cause.code, workload, f"{lead}: {cause.reason}", cause.fix, **weight)
