"""The resources beside an AKS cluster: maintenance windows, role assignments and data collection rules."""

import re
import uuid

from nodepools_sandbox import props
from nodepools_sandbox.azure.native import CLUSTER, Native, arm_id, need_cluster
from nodepools_sandbox.azure.profiles import check_id
from nodepools_sandbox.azure.resources import GROUPS
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class _Attachment(Native):
    """Each PUT replaces the whole body, and none keeps the cluster busy."""

    in_url = ""

    def judge(self, call: Call, inputs: Props) -> str:
        """Raise what Azure would. Returns the uid of the cluster whose deletion takes this along, if any."""
        raise NotImplementedError

    def make(self, call: Call, state: Props) -> Record:
        id_, name = self.free_id(call, state), self.name(state)
        cluster = self.judge(call, state)
        body = props.omit(state, self.in_url) | {"id": id_, "name": name}
        return Record(self.type, id_, name, body, cluster=cluster)

    def change(self, call: Call, record: Record, sent: Props) -> None:
        self.judge(call, sent)
        record.state = props.omit(sent, self.in_url) | props.pick(record.state, "id name")

    def look_up(self, call: Call, args: Props) -> Props:
        return self.need(call, self.id(call, args)).state


class MaintenanceConfiguration(_Attachment):
    type = "azure-native:containerservice:MaintenanceConfiguration"
    name_field = "configName"
    required = "resourceGroupName resourceName"
    replace = in_url = "resourceGroupName resourceName configName"

    def id(self, call: Call, inputs: Props) -> str:
        cluster = arm_id(call, inputs["resourceGroupName"], inputs["resourceName"])
        return f"{cluster}/maintenanceConfigurations/{self.name(inputs)}"

    def judge(self, call: Call, inputs: Props) -> str:
        cluster = need_cluster(call, inputs["resourceGroupName"], inputs["resourceName"])
        name = self.name(inputs)
        known = ("default", "aksManagedAutoUpgradeSchedule", "aksManagedNodeOSUpgradeSchedule")
        refuse(name not in known, f"A maintenance configuration cannot be called '{name}'.")
        if window := inputs.get("maintenanceWindow"):
            refuse(not 4 <= window.get("durationHours", 24) <= 24, "durationHours must be 4 to 24.")
            refuse(not re.fullmatch(r"\d\d:\d\d", window.get("startTime", "")), "startTime is invalid.")
            day = props.get(window, "schedule.weekly.dayOfWeek", _DAYS[0])
            refuse(day not in _DAYS, f"'{day}' is not a day of the week.")
        return cluster.cluster


class RoleAssignment(_Attachment):
    type = "azure-native:authorization:RoleAssignment"
    name_field = in_url = "roleAssignmentName"
    required = "principalId roleDefinitionId scope"
    replace = "roleAssignmentName principalId scope"

    def auto_name(self, name: str, seed: bytes) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name + seed.hex()))

    def id(self, call: Call, inputs: Props) -> str:
        return f"{inputs['scope']}/providers/Microsoft.Authorization/roleAssignments/{self.name(inputs)}"

    def judge(self, call: Call, inputs: Props) -> str:
        refuse(
            not re.fullmatch(_UUID, self.name(inputs)), "The name must be a GUID.", "InvalidRoleAssignmentId"
        )
        refuse(not re.fullmatch(_UUID, inputs["principalId"]), "It must be a GUID.", "InvalidPrincipalId")

        def grant(values: Props) -> list[str]:
            role = values["roleDefinitionId"].rpartition("/")[2]
            return [text.lower() for text in (values["scope"], values["principalId"], role)]

        for other in call.store.find(self.type):
            if other.name != self.name(inputs) and grant(other.state) == grant(inputs):
                raise CloudError(409, "RoleAssignmentExists", "The role assignment already exists.")
        return ""

    def not_found(self, id_: str) -> CloudError:
        return CloudError(404, "RoleAssignmentNotFound", f"The role assignment '{id_}' is not found.")


class DataCollectionRule(_Attachment):
    type = "azure-native:monitor:DataCollectionRule"
    name_field = "dataCollectionRuleName"
    required = "resourceGroupName"
    in_url = "resourceGroupName dataCollectionRuleName"
    replace = f"{in_url} location"

    def id(self, call: Call, inputs: Props) -> str:
        group = arm_id(call, inputs["resourceGroupName"])
        return f"{group}/providers/Microsoft.Insights/dataCollectionRules/{self.name(inputs)}"

    def judge(self, call: Call, inputs: Props) -> str:
        GROUPS.users_own(call, props.pick(inputs, "resourceGroupName location"))
        for workspace in props.get(inputs, "destinations.logAnalytics", []):
            check_id(workspace.get("workspaceResourceId"), "Microsoft.OperationalInsights/workspaces")
        kinds = [
            kind if isinstance(kind, list) else [kind] for kind in inputs.get("destinations", {}).values()
        ]
        names = {destination.get("name") for kind in kinds for destination in kind}
        for flow in inputs.get("dataFlows", []):
            unknown = set(flow.get("destinations", ())) - names
            refuse(
                unknown, f"A data flow names the unknown destinations {sorted(unknown)}.", "InvalidPayload"
            )
        return ""


class DataCollectionRuleAssociation(_Attachment):
    type = "azure-native:monitor:DataCollectionRuleAssociation"
    name_field = "associationName"
    required = "resourceUri"
    replace = in_url = "resourceUri associationName"

    def id(self, call: Call, inputs: Props) -> str:
        kind = "Microsoft.Insights/dataCollectionRuleAssociations"
        return f"{inputs['resourceUri']}/providers/{kind}/{self.name(inputs)}"

    def judge(self, call: Call, inputs: Props) -> str:
        if "dataCollectionRuleId" in inputs:
            check_id(inputs["dataCollectionRuleId"], "Microsoft.Insights/dataCollectionRules")
        cluster = call.store.get(CLUSTER, inputs["resourceUri"])
        return cluster.cluster if cluster else ""


WINDOWS, ASSIGNMENTS = MaintenanceConfiguration(), RoleAssignment()
KINDS = (WINDOWS, ASSIGNMENTS, DataCollectionRule(), DataCollectionRuleAssociation())
