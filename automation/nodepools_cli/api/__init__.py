"""A typed layer over Pulumi's Automation API: what the `nodepools` command does, for your own scripts."""

from nodepools.run.report import Drift, PoolStatus
from nodepools.run.upgrade_report import Edit, Outdated, Update, UpgradeBlocker
from nodepools_cli.api.fleet import Outcome, each
from nodepools_cli.api.nodes import ClusterNodes, NodeStatus, Resources
from nodepools_cli.api.plan import ClusterPlan, Plan, PoolPlan, Violation
from nodepools_cli.api.project import Project
from nodepools_cli.api.replacement import Replacement
from nodepools_cli.api.stack import Stack
from nodepools_cli.api.survey import ClusterStatus, IncompleteError, Survey

__all__ = [
    "ClusterNodes",
    "ClusterPlan",
    "ClusterStatus",
    "Drift",
    "Edit",
    "IncompleteError",
    "NodeStatus",
    "Outcome",
    "Outdated",
    "Plan",
    "PoolPlan",
    "PoolStatus",
    "Project",
    "Replacement",
    "Resources",
    "Stack",
    "Survey",
    "Update",
    "UpgradeBlocker",
    "Violation",
    "each",
]
