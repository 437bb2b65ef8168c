"""The resources beside an AKS cluster: maintenance windows, access to registries, and log collection."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi import ResourceOptions

# These modules are large, and each loads when it is first used.
from pulumi_azure_native import authorization, containerservice, monitor

from nodepools.clouds.aks.client import ABSENT
from nodepools.clouds.aks.definition import ACR_PULL, resource_group
from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.discovery.lookups import Lookups
from nodepools.spec import Cluster
from nodepools.spec.generation import short_hash

_SCHEDULES = {"patches": "aksManagedAutoUpgradeSchedule", "node-os": "aksManagedNodeOSUpgradeSchedule"}
_STREAMS = ["Microsoft-ContainerInsights-Group-Default"]


def _assignment_name(cluster: Cluster, registry: str) -> str:
    """Azure wants a UUID. With a predictable one, `drift` and `recover` can find the assignment."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{cluster.owner}/{cluster.name}/{registry}".lower()))


@dataclass(frozen=True)
class Attachments:
    """Makes those that config asks for. `options` gives the component's resource options."""

    changes: Changes
    group: pulumi.Input[str]
    options: Callable[..., ResourceOptions]

    def _name(self, stem: str) -> str:
        return names.logical(stem, self.changes.cluster.owner)

    def maintenance_windows(self, cluster: containerservice.ManagedCluster) -> list[pulumi.CustomResource]:
        """AKS has a schedule for each kind of upgrade, and both get the same window."""
        made: list[pulumi.CustomResource] = []
        if window := self.changes.cluster.spec.azure.maintenance:
            for stem, schedule in _SCHEDULES.items():
                resource = containerservice.MaintenanceConfiguration(
                    self._name(f"maintenance-{stem}"),
                    resource_group_name=self.group,
                    resource_name_=cluster.name,
                    config_name=schedule,
                    maintenance_window={
                        "schedule": {"weekly": {"day_of_week": window.day.title(), "interval_weeks": 1}},
                        "start_time": window.start_time,
                        "duration_hours": window.hours,
                        "utc_offset": "+00:00",
                    },
                    opts=self.options(depends_on=made[-1:], deleted_with=cluster),
                )
                made.append(resource)
        return made

    def registry_access(self, cluster: containerservice.ManagedCluster) -> list[pulumi.CustomResource]:
        wanted, live = self.changes.cluster, self.changes.live
        if not wanted.spec.azure.registry_ids:
            return []
        # The preview of a cluster's update knows no identity, and an unknown one would plan a replacement.
        principal: pulumi.Input[str] = (
            live.raw["identityProfile"]["kubeletidentity"]["objectId"]
            if live and live.raw.get("identityProfile")
            else cluster.identity_profile.apply(lambda found: str((found or {})["kubeletidentity"].object_id))
        )
        return [
            authorization.RoleAssignment(
                self._name(f"registry-{short_hash(registry.lower(), 8)}"),
                role_assignment_name=_assignment_name(wanted, registry),
                scope=registry,
                role_definition_id=f"/providers/Microsoft.Authorization/roleDefinitions/{ACR_PULL}",
                principal_id=principal,
                # Without the type, Azure refuses an identity that is too new to have been replicated.
                principal_type="ServicePrincipal",
                # Azure gives both back in its own spelling. Another registry is another resource anyway.
                opts=self.options(depends_on=[cluster], ignore_changes=["scope", "roleDefinitionId"]),
            )
            for registry in wanted.spec.azure.registry_ids
        ]

    def log_rule(self) -> pulumi.CustomResource | None:
        """Container Insights collects nothing without a data collection rule, in the workspace's region."""
        cluster = self.changes.cluster
        azure = cluster.spec.azure
        if not azure.log_analytics_workspace_id:
            return None
        region = (azure.log_analytics_region or cluster.spec.region).lower().replace(" ", "")
        extension: Any = {
            "name": "ContainerInsightsExtension",
            "extension_name": "ContainerInsights",
            "streams": _STREAMS,
            "extension_settings": {"dataCollectionSettings": {"enableContainerLogV2": True}},
        }
        workspace: Any = {"name": "workspace", "workspace_resource_id": azure.log_analytics_workspace_id}
        flow: Any = {"streams": _STREAMS, "destinations": ["workspace"]}
        return monitor.DataCollectionRule(
            self._name("logs"),
            resource_group_name=self.group,
            data_collection_rule_name=f"MSCI-{region}-{cluster.name.replace('_', '-')}"[:64].rstrip("-"),
            location=region,
            data_sources={"extensions": [extension]},
            destinations={"log_analytics": [workspace]},
            data_flows=[flow],
            tags=cluster.tags,
            opts=self.options(delete_before_replace=False),
        )

    def log_association(
        self, cluster: containerservice.ManagedCluster, rule: pulumi.CustomResource
    ) -> pulumi.CustomResource:
        return monitor.DataCollectionRuleAssociation(
            self._name("logs"),
            resource_uri=cluster.id,
            association_name="ContainerInsightsExtension",
            data_collection_rule_id=rule.id,
            opts=self.options(),
        )


async def live_settings(changes: Changes, lookups: Lookups) -> dict[str, Any]:
    """The window and the registries that were last deployed, as Azure has them now."""
    cluster, deployed = changes.cluster, changes.settings.deployed
    found: dict[str, Any] = {}
    if window := deployed.get("azure.maintenance"):
        with changes.unread.noting("the maintenance window"):
            both = await asyncio.gather(*(_window(cluster, name, lookups) for name in _SCHEDULES.values()))
            found["azure.maintenance"] = next((item for item in both if item != window), window)
    if registries := deployed.get("azure.registryIds"):
        with changes.unread.noting("the registries' role assignments"):
            granted = await asyncio.gather(*(_may_pull(cluster, item, lookups) for item in registries))
            found["azure.registryIds"] = [item for item, has in zip(registries, granted, strict=True) if has]
    return found


async def _window(cluster: Cluster, name: str, lookups: Lookups) -> dict[str, Any] | None:
    args = {"resourceGroupName": resource_group(cluster), "resourceName": cluster.name, "configName": name}
    found = await lookups.find("containerservice:getMaintenanceConfiguration", args, ABSENT)
    if not (window := (found or {}).get("maintenanceWindow")):
        return None
    weekly, offset = window["schedule"].get("weekly") or {}, window.get("utcOffset", "+00:00")
    return {
        "day": weekly["dayOfWeek"].lower() if weekly.get("intervalWeeks") == 1 else "not weekly",
        "startTime": window["startTime"] + ("" if offset == "+00:00" else offset),
        "hours": int(window["durationHours"]),
    }


async def _may_pull(cluster: Cluster, registry: str, lookups: Lookups) -> bool:
    args = {"scope": registry, "roleAssignmentName": _assignment_name(cluster, registry)}
    absent = (*ABSENT, 'Code="RoleAssignmentNotFound"')
    return await lookups.find("authorization:getRoleAssignment", args, absent) is not None
