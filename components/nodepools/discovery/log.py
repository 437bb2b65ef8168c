"""What a run says about one cluster, in Pulumi's log and in its report, with no secret in either."""

from dataclasses import dataclass

import pulumi

from nodepools.discovery.secrets import Secrets
from nodepools.run.kind import Request
from nodepools.run.report import ClusterReport
from nodepools.spec import UserError


@dataclass(frozen=True)
class ClusterLog:
    key: str
    resource: pulumi.Resource
    """The cluster's component, under which Pulumi shows the lines."""
    secrets: Secrets
    request: Request

    def say(self, message: str, *, ephemeral: bool = False) -> None:
        pulumi.log.info(self.secrets.redact(message), self.resource, ephemeral=ephemeral)

    def warn(self, message: str) -> None:
        pulumi.log.warn(self.secrets.redact(message), self.resource)

    def save(self, report: ClusterReport) -> None:
        """Hand the report to the command. A run may do so several times, and the last one counts."""
        if self.request.report_dir:
            self.secrets.redact_report(report).save(self.request.report_dir)

    def failure(self, reason: UserError | str) -> pulumi.RunError:
        """The error with which to end a run that has begun to deploy."""
        return pulumi.RunError(self.secrets.redact(f"cluster {self.key}: {reason}"))
