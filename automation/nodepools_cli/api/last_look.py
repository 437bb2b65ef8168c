"""One more look at the workloads that an update moved, now that their old nodes are gone."""

import functools
from collections.abc import Callable

from nodepools.handover.drain import last_look
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.timeout import listed
from nodepools.kube import tasks
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.run.report import ClusterReport
from nodepools.spec import UserError
from nodepools_cli import signals
from nodepools_cli.api.state import ExportedState


def check(
    reports: list[ClusterReport], export: Callable[[], ExportedState], say: Callable[[str], None]
) -> None:
    """Raises UserError unless each workload has as many available pods as before the update."""
    if not (due := [report for report in reports if report.last_look]):
        return
    state = export()
    problems = tasks.run(tasks.gather(_problem(report, state, say) for report in due))
    if any(problems):
        raise UserError("\n".join(filter(None, problems)))


async def _problem(report: ClusterReport, state: ExportedState, say: Callable[[str], None]) -> str | None:
    assert report.last_look
    settings, say_once = report.last_look.drain, functools.cache(say)
    expected = {key: Health(*pods) for key, pods in report.last_look.expected.items()}

    def status(message: str) -> None:
        if signals.stopping():
            raise UserError("interrupted")
        say_once(f"{report.key}: {message}")

    deployed = f"cluster {report.key}: the edit is deployed"
    try:
        kubeconfig = state.provider_kubeconfig(report.owner)
        with await Kube.open(kubeconfig, Deadline(settings.timeout_minutes, status)) as kube:
            waits = await last_look.unwell(
                kube, settings, expected, status, abandoned=report.last_look.abandoned
            )
    except UserError as error:
        return f"{deployed}, but its workloads could not be checked: {error}"
    return f"{deployed}, but workloads are worse off than before:{listed(waits)}" if waits else None
