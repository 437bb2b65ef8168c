"""Destroys what a run made, in whatever state it is, and asks the cloud what is left."""

import time
from contextlib import suppress

from tests.live.console import say
from tests.live.project import Failure

_LOOKS = 10  # a minute apart: a cloud goes on listing what it is deleting
# What is in a cluster goes with it, so an API server that is out of reach must not hold the cluster back.
_FORCED = {"PULUMI_K8S_DELETE_UNREACHABLE": "true"}


def tear_down(run):
    """No signal stops it. The state is kept unless the cloud is known to be clean."""
    run.signals.defer()
    run.project.stoppable = False
    with run.step("destroy") as step:
        _destroy(run, step)
    with run.step("leftovers") as step:
        _look(run, step)
    if run.record.is_clean:
        run.project.remove()


def _as_a_user(project):
    project.pulumi("state", "unprotect", "--all", "--yes")
    return project.nodepools("destroy", "--yes")


def _after_recovery(project):
    project.nodepools("recover", "--yes", env=_FORCED)
    project.pulumi("state", "unprotect", "--all", "--yes")
    return project.nodepools("destroy", "--yes", env=_FORCED)


def _by_pulumi_alone(project):
    """For a fault in nodepools itself."""
    project.pulumi("cancel", "--yes")
    project.pulumi("state", "unprotect", "--all", "--yes")
    return project.pulumi("destroy", "--yes", "--skip-preview", "--continue-on-error", env=_FORCED)


def _destroy(run, step):
    project, record = run.project, run.record
    with suppress(Exception):  # The look at the end says what is wrong with it.
        run.account.resources()  # It learns the cluster's id, which some leftovers are known by.
        run.save()
    # Each way, and the minutes to wait before it for an operation that the cloud is still at.
    for way, minutes in ((_as_a_user, 0), (_after_recovery, 1), (_after_recovery, 10), (_by_pulumi_alone, 5)):
        time.sleep(minutes * run.minute)
        if minutes:
            _sweep(run, step)
        try:
            result = way(project)
            record.destroyed = project.is_empty()
        except Exception as error:  # Such as a full disk, which may have room by the next try.
            step.remarks.append(f"A try at the destroy broke off: {error!r}")
            say(f"warning: {step.remarks[-1]}")
            continue
        if record.destroyed:
            return
        step.remarks.append(f"`{result.command}` exited {result.status}, and left resources in the state.")
        step.output = result.text
    raise Failure("the stack could not be destroyed", step.output)


def _sweep(run, step):
    try:
        for line in run.account.sweep():
            if line not in run.record.swept:  # An instance is listed while it shuts down.
                run.record.swept.append(line)
    except Exception as error:
        if (remark := f"A leftover could not be deleted: {error}") not in step.remarks:
            step.remarks.append(remark)


def _look(run, step):
    record = run.record
    record.leftovers = None
    for attempt in range(_LOOKS if record.destroyed else 1):
        time.sleep(run.minute if attempt else 0)
        swept = len(record.swept)
        _sweep(run, step)
        if len(record.swept) > swept:  # It may come back, as a log group does with a cluster's last lines.
            time.sleep(run.minute)
        try:
            record.leftovers = run.account.resources()
        except Exception as error:
            record.leftovers, step.note = None, f"The cloud could not be asked: {error}"
        if record.leftovers == []:
            step.note = "The cloud lists nothing of the run."
            return
    raise Failure(step.note if record.leftovers is None else f"left: {', '.join(record.leftovers)}")
