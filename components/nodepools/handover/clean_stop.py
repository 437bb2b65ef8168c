"""What the program tells its guardian. Under `pulumi preview` or mocks, there is none and nothing is told."""

from pathlib import Path
from weakref import WeakKeyDictionary

import pulumi

from nodepools.handover.guardian import Guardian
from nodepools.run import engine
from nodepools.run.report import ClusterReport
from nodepools.run.stack_lock import StackLock

_WAIT_SECONDS = 120
_guardians: WeakKeyDictionary[pulumi.Resource, Guardian] = WeakKeyDictionary()


def begin() -> None:
    """Start this run's guardian, and let that of the last run finish, lest it lift this run's cordons."""
    engine.end_quietly_on_interrupt()
    root = pulumi.runtime.get_root_resource()
    if root is None or root in _guardians:
        return
    if (process := engine.current_run().process) and process.pid and process.holds_lock:
        folder = Path(process.directory or "")
        lock = StackLock.find(folder, pulumi.get_project(), pulumi.get_stack(), process.environment)
        _guardians[root] = Guardian(process.pid, lock)
        lock.wait_for_clean_up(_WAIT_SECONDS)


def guard_marks(report: ClusterReport, kubeconfig: str) -> None:
    """Call it before the first mark on a node."""
    if guardian := _guardian():
        guardian.lift_marks(report.owner, kubeconfig)
    nodes_removed(report)


def nodes_removed(report: ClusterReport) -> None:
    """Call it whenever the report's `removing_nodes` grow, before the cloud is asked."""
    if guardian := _guardian():
        guardian.keep_cordoned(report.owner, report.removing_nodes)


def marks_settled(report: ClusterReport) -> None:
    """The program has lifted its marks itself, and those that it left are meant to stay."""
    if guardian := _guardian():
        guardian.leave_marks(report.owner)


def _guardian() -> Guardian | None:
    root = pulumi.runtime.get_root_resource()
    return _guardians.get(root) if root else None
