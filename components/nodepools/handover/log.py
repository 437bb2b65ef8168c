"""What a handover writes to Pulumi's log, with no secret in it."""

import pulumi

from nodepools.discovery.changes import Changes
from nodepools.discovery.log import ClusterLog
from nodepools.handover.tracker import Tracker
from nodepools.run.progress import Notice, Progress, Tracked


class Log:
    def __init__(self, changes: Changes, log: ClusterLog) -> None:
        self._key, self._log = changes.cluster.key, log
        self._last_status = ""
        self._for_command = log.request.send_progress
        self.tracker = Tracker(changes, self._send if self._for_command else None)

    def line(self, message: str) -> None:
        self._log.say(message)
        if self._for_command and isinstance(message, Notice):
            self._send(Progress(cluster=self._key, warning=message))

    def status(self, message: str) -> None:
        """A line that the next one replaces."""
        if message != self._last_status:
            self._last_status = message
            self._log.say(message, ephemeral=True)
        # Other news ends a status, so one that lasts is sent each time.
        if self._for_command and not isinstance(message, Tracked):
            self._send(Progress(cluster=self._key, status=message))

    def _send(self, progress: Progress) -> None:
        text = self._log.secrets.redact(progress.model_dump(include={"waiting", "status", "warning"}))
        pulumi.log.info(progress.model_copy(update=text).encode(), self._log.resource, ephemeral=True)
