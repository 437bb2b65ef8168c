"""Undoing the cordons of an update that ended before the program could undo them itself."""

from collections.abc import Callable, Iterable

from nodepools.discovery import names
from nodepools.handover import marks
from nodepools.run.report import ClusterReport
from nodepools.spec import UserError
from nodepools_cli.api.state import ExportedState


def release(
    report: ClusterReport,
    state: Callable[[], ExportedState],
    deleting: Iterable[str],
    say: Callable[[str], None],
) -> str:
    """Lift this cluster's cordons and its other marks on nodes, and return what to tell the user.

    `deleting` has the Pulumi names of the pools that the cloud may still be deleting.
    """
    cluster = f"cluster {report.key}"
    if doomed := [pool for pool in report.to_drain if names.logical(pool, report.owner) in deleting]:
        return (
            f"The drained nodes of {cluster} stay cordoned, as the cloud may still be deleting "
            f"{', '.join(doomed)}."
        )

    say(f"lifting our cordons in {cluster}")
    try:
        kubeconfig = state().provider_kubeconfig(report.owner)
        closed = marks.lift(kubeconfig, report.owner, report.removing_nodes, say)
    except Exception as error:
        # Another library's message could quote the credentials.
        reason = str(error) if isinstance(error, UserError) else type(error).__name__
        return (
            f"Nodes of {cluster} may still be cordoned ({reason}). The next `up` sees to that, with the edit "
            f"or without it. By hand: `kubectl uncordon` each node annotated {marks.CORDONED_BY}, and "
            f"remove the label {marks.NO_LOAD_BALANCERS} from each annotated {marks.EXCLUDED_BY}."
        )
    if closed:
        return (
            f"In {cluster}, only the nodes that failed a staged replacement stay cordoned: "
            f"{', '.join(closed)}."
        )
    but = f", except any of {', '.join(report.removing_nodes)} that the cloud has yet to remove"
    return f"No node of {cluster} is left cordoned by us{but if report.removing_nodes else ''}."
