"""The log group of the control plane. EKS makes a missing one itself, which keeps its events for ever."""

from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.client import ABSENT
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.discovery.lookups import Lookups
from nodepools.run import engine
from nodepools.spec import Cluster, UserError
from nodepools.spec.resolved import OWNER_TAG

LOG_GROUP_TYPE, STEM = "aws:cloudwatch/logGroup:LogGroup", "logs"


def group_name(cluster: Cluster) -> str:
    return f"/aws/eks/{cluster.name}/cluster"


async def find(cluster: Cluster, lookups: Lookups) -> dict[str, Any] | None:
    """The live log group, if config sets its retention."""
    if cluster.spec.aws.log_retention_days is None:
        return None
    query = {"name": group_name(cluster)}
    found: dict[str, Any] | None = await lookups.find("cloudwatch/getLogGroup:getLogGroup", query, ABSENT)
    return found


def make(context: EksBuildContext, is_live: bool) -> list[pulumi.Resource]:
    """Make the group, or take over the live one. It is never deleted, since its logs would go with it."""
    recorded = context.state.get(LOG_GROUP_TYPE, context.name(STEM))
    if context.cluster.spec.aws.log_retention_days is None and recorded is None:
        return []
    # Once the setting has been removed, 0 keeps the logs for ever.
    name, days = group_name(context.cluster), context.cluster.spec.aws.log_retention_days or 0
    importing = is_live and recorded is None
    ignored = ["kmsKeyId"]
    if importing:
        ignored = engine.input_names(aws.cloudwatch.LogGroupArgs)
    elif recorded and OWNER_TAG not in (recorded.get("tags") or {}):
        ignored.append("tags")

    async def retention() -> int:
        """An import takes a resource as it is, so the live group gets its retention just before."""
        if importing and context.state.run.deploys_everything:
            try:
                await (await context.client.sdk()).call(
                    "logs", "put_retention_policy", logGroupName=name, retentionInDays=days
                )
            except UserError as error:
                raise pulumi.RunError(f"the retention of {name} could not be set. {error}") from None
        return days

    return [
        aws.cloudwatch.LogGroup(
            context.name(STEM),
            name=name,
            retention_in_days=retention(),
            tags=context.cluster.tags,
            opts=context.options(
                import_=name if importing else None, ignore_changes=ignored, retain_on_delete=True
            ),
        )
    ]
