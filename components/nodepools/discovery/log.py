"""What a run says about one cluster, in Pulumi's log and in its report, with no secret in either."""

from dataclasses import dataclass

import pulumi

from nodepools.discovery.secrets import Secrets
from nodepools.run.kind import Request
from nodepools.run.progress import Notice, Progress, Tracked
from nodepools.run.report import ClusterReport
from nodepools.spec import UserError


@dataclass
class ClusterLog:
    key: str
    resource: pulumi.Resource
    """The cluster's component, under which Pulumi shows the lines."""
    secrets: Secrets
    request: Request
    _last_status: str = ""

    def say(self, message: str) -> None:
        pulumi.log.info(self.secrets.redact(message), self.resource)
        if isinstance(message, Notice):
            self.send(Progress(cluster=self.key, warning=message))

    def status(self, message: str) -> None:
        """A line that the next one replaces."""
        if message != self._last_status:
            self._last_status = message
            pulumi.log.info(self.secrets.redact(message), self.resource, ephemeral=True)
        # Other news ends a status, so one that lasts is sent each time.
        if not isinstance(message, Tracked):
            self.send(Progress(cluster=self.key, status=message))

    def send(self, progress: Progress) -> None:
        """Tell the command how far the run has come, if it has asked."""
        if self.request.send_progress:
            text = self.secrets.redact(progress.model_dump(include={"waiting", "status", "warning"}))
            pulumi.log.info(progress.model_copy(update=text).encode(), self.resource, ephemeral=True)

    def warn(self, message: str) -> None:
        pulumi.log.warn(self.secrets.redact(message), self.resource)

    def save(self, report: ClusterReport) -> None:
        """Hand the report to the command. A run may do so several times, and the last one counts."""
        if self.request.report_dir:
            self.secrets.redact_report(report).save(self.request.report_dir)

    def failure(self, reason: UserError | str) -> pulumi.RunError:
        """The error with which to end a run that has begun to deploy."""
        return pulumi.RunError(self.secrets.redact(f"cluster {self.key}: {reason}"))
