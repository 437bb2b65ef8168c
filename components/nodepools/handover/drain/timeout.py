"""When a drain gives up, and what it says while it waits."""

import math

from nodepools.handover.drain import record
from nodepools.handover.drain.health import Wait
from nodepools.handover.tracker import Tracker
from nodepools.kube.deadline import Deadline
from nodepools.run.progress import Tracked
from nodepools.spec import UserError

BROKEN_WATCHES = Wait("the watches on the API server keep breaking; check the network")
_GIVE_UP_SECONDS = 120
"""How long to wait for what is unlikely to pass by itself, such as a quota, if the timeout is longer."""
_QUIET_SECONDS = 5
_ROUTINE_SECONDS = 45
_WAITS_SHOWN = 10
_EXCUSES = 2
"""How often an excused wait starts the time anew. With no limit, a flapping pod could hold a drain."""


class DrainError(UserError):
    """The `headline` may go on a node or in a warning. The `details` follow it only in the run's error."""

    def __init__(self, headline: str, details: str = "") -> None:
        super().__init__(headline + details)
        self.headline, self.details = headline, details


class Stalled(DrainError):
    """A drain has waited for too long."""


class DrainTimeout:
    """`drain.timeoutMinutes`, counted from the last progress. `may_grow` says if an autoscaler adds room."""

    def __init__(self, deadline: Deadline, may_grow: bool, tracker: Tracker | None) -> None:
        self._deadline, self._may_grow, self._tracker = deadline, may_grow, tracker
        self._least_left = (math.inf, math.inf)
        self._said = ""
        self._excuses = 0
        """How often the time may still start anew for a wait that does not count toward it."""
        self._excused = False

    @property
    def pause(self) -> float:
        """The longest time between two rounds. It grows while nothing happens."""
        return min(0.25 + self._deadline.waited / 20, 2)

    def note_progress(self, pods: int, steps: int) -> None:
        """Starts the time anew when fewer pods are left to move, or fewer other steps than before."""
        left = (pods, steps)
        if left < self._least_left:
            self._deadline.renew()
            self._excuses = _EXCUSES
        # The number of pods can rise, as when an autoscaler adds a node to the old pool. Progress is then
        # measured from the new number.
        self._least_left = left if pods != self._least_left[0] else min(left, self._least_left)

    def check(self, waits: list[Wait], pods_left: int = 0) -> None:
        """Raises Stalled if it is time to give up, and otherwise says what we are waiting for."""
        was_excused, self._excused = self._excused, all(wait.extra_seconds for wait in waits)
        if was_excused and not self._excused and self._excuses:
            self._excuses -= 1
            self._deadline.renew()
        waited, minutes = self._deadline.waited, self._deadline.minutes
        permanent = [wait for wait in waits if wait.needs_user or (wait.needs_room and not self._may_grow)]
        if overdue(self._deadline, waits):
            raise Stalled(f"nothing moved for {minutes:g} minutes", f":{listed(waits)}")
        if permanent and waited > _GIVE_UP_SECONDS:
            raise Stalled("the drain cannot go on", f":{listed(permanent)}")
        first = (permanent or waits)[0]
        routine = first.summary and not permanent and waited < _ROUTINE_SECONDS + first.extra_seconds
        cause = first.summary if routine else first.text
        if waited > _QUIET_SECONDS:
            self._say(cause)
        elif pods_left:
            self._say(f"pods left to move: {pods_left}")
        # Other causes, such as a cordon that has yet to show, are only worth telling if they last.
        if self._tracker and (pods_left or waited > _QUIET_SECONDS):
            self._tracker.waiting(cause)

    def _say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            self._deadline.say(Tracked(message))


def overdue(deadline: Deadline, waits: list[Wait]) -> bool:
    return any(deadline.waited > deadline.minutes * 60 + wait.extra_seconds for wait in waits)


def listed(waits: list[Wait]) -> str:
    """The causes as lines that follow a colon."""
    lines = [wait.text for wait in waits[:_WAITS_SHOWN]]
    if len(waits) > _WAITS_SHOWN:
        lines.append(f"and {len(waits) - _WAITS_SHOWN} more")
    text = "".join(f"\n  - {line}" for line in lines)
    if any(wait.worse_than_before for wait in waits):
        text += (
            "\nTo accept a workload as it is now, name it in `drain.allowDisruption`. To accept them all, "
            f"run {record.ACCEPT}"
        )
    return text
