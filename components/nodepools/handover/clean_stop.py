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
    """Call it before the first mark on a node, and before the cloud is asked for the `removing_nodes`."""
    root = pulumi.runtime.get_root_resource()
    if root and root in _guardians:
        _guardians[root].guard_marks(report.owner, kubeconfig, keep=report.removing_nodes)


def marks_settled(report: ClusterReport) -> None:
    """The program has lifted its marks itself, and those that it left are meant to stay."""
    guard_marks(report, kubeconfig="")
