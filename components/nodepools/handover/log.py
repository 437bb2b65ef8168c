"""What a handover writes to Pulumi's log, with no secret in it."""

import os

import pulumi

from nodepools.discovery.changes import Changes
from nodepools.discovery.secrets import Secrets
from nodepools.handover.tracker import Tracker
from nodepools.run.progress import SEND_PROGRESS, Notice, Progress, Tracked


class Log:
    def __init__(self, changes: Changes, resource: pulumi.Resource, secrets: Secrets) -> None:
        self._key, self._resource, self._secrets = changes.cluster.key, resource, secrets
        self._last_status = ""
        self._for_command = bool(os.environ.get(SEND_PROGRESS))
        self.tracker = Tracker(changes, self._send if self._for_command else None)

    def line(self, message: str) -> None:
        pulumi.log.info(self._secrets.redact(message), self._resource)
        if self._for_command and isinstance(message, Notice):
            self._send(Progress(cluster=self._key, warning=message))

    def status(self, message: str) -> None:
        """A line that the next one replaces."""
        if message != self._last_status:
            self._last_status = message
            pulumi.log.info(self._secrets.redact(message), self._resource, ephemeral=True)
        # Other news ends a status, so one that lasts is sent each time.
        if self._for_command and not isinstance(message, Tracked):
            self._send(Progress(cluster=self._key, status=message))

    def _send(self, progress: Progress) -> None:
        text = self._secrets.redact(progress.model_dump(include={"waiting", "status", "warning"}))
        pulumi.log.info(progress.model_copy(update=text).encode(), self._resource, ephemeral=True)
