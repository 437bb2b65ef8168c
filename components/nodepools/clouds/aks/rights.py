"""The Azure actions that a run needs, against those that Azure lists for its identity."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from nodepools.clouds.aks.definition import subnet_id
from nodepools.clouds.aks.karpenter import profile
from nodepools.clouds.aks.resource_manager import ResourceManager
from nodepools.discovery.work import Work
from nodepools.problem import Problem
from nodepools.spec import UserError
from nodepools.spec.outputs import is_unknown

_CLUSTERS = "Microsoft.ContainerService/managedClusters"
_POOLS = f"{_CLUSTERS}/agentPools"
_WRITES = (f"{_CLUSTERS}/write", f"{_POOLS}/write", f"{_POOLS}/delete")
_ADD_ON, _CORDON, _NODE_POOL = _DATA_ACTIONS = tuple(
    f"{_CLUSTERS}/{kind}/write" for kind in ("apps/daemonsets", "nodes", "customresources")
)
"""Neither Owner nor Contributor has any data action."""
_JOIN_SUBNET = "Microsoft.Network/virtualNetworks/subnets/join/action"
_ROLE_ASSIGNMENTS = "Microsoft.Authorization/roleAssignments"
Needs = Iterator[tuple[str | None, str]]
"""Each is a scope and an action. A scope of None, from a setting that is left out, stands for no need."""
Roles = list[dict[str, Any]]


class Rights:
    """`home` is the cluster's id or, until there is one, that of the nearest scope that exists."""

    def __init__(self, arm: ResourceManager, work: Work, home: str) -> None:
        self._arm, self._work, self._home = arm, work, home
        self._cluster = work.changes.cluster
        self._roles: dict[str, Roles | None] = {}

    async def only_reads(self) -> bool:
        """Whether the identity may change neither clusters nor pools, as a reviewer may not."""
        roles = await self._roles_at(self._home)
        return roles is not None and not any(_allows(roles, action) for action in _WRITES)

    async def lacking(self) -> list[Problem]:
        """One problem for each scope. Where Azure does not say what we may do, there is none."""
        needed: dict[str, list[str]] = defaultdict(list)
        for scope, action in dict.fromkeys(
            [*self._for_cluster(), *self._for_pools(), *self._beside(), *self._inside()]
        ):
            if scope and not is_unknown(scope):
                needed[scope].append(action)
        found = []
        for scope, roles in zip(needed, await asyncio.gather(*map(self._roles_at, needed)), strict=True):
            if roles is not None and (denied := [act for act in needed[scope] if not _allows(roles, act)]):
                reason = f"needs {', '.join(denied)} on {scope}, which this identity lacks"
                fix = "assign it a role that allows that, as docs/permissions.md lists"
                found.append(Problem("cloud-rights", self._cluster.key, reason, fix))
        return found

    async def _roles_at(self, scope: str) -> Roles | None:
        if scope not in self._roles:
            try:
                found = await self._arm.get(
                    f"{scope}/providers/Microsoft.Authorization/permissions", "2022-04-01"
                )
                self._roles[scope] = found.get("value") or None
            except UserError:
                self._roles[scope] = None
        return self._roles[scope]

    def _for_cluster(self) -> Needs:
        work, azure = self._work, self._cluster.spec.azure
        yield self._home, f"{_CLUSTERS}/listClusterUserCredential/action"
        if work.makes_cluster:
            if "/resourceGroups/" not in self._home:
                yield self._home, "Microsoft.Resources/subscriptions/resourceGroups/write"
            yield azure.disk_encryption_set_id, "Microsoft.Compute/diskEncryptionSets/read"
        is_edited = work.edits_cluster("maintenance", "registryIds", "subscriptionId")
        if not (is_edited or (work.changes.live and profile.turns_on(work.changes))):
            return
        yield self._home, f"{_CLUSTERS}/write"
        yield azure.identity_id, "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"
        yield azure.log_analytics_workspace_id, "Microsoft.OperationalInsights/workspaces/read"
        for address in azure.outbound_ip_ids:
            yield address, "Microsoft.Network/publicIPAddresses/join/action"
        for prefix in azure.outbound_ip_prefix_ids:
            yield prefix, "Microsoft.Network/publicIPPrefixes/join/action"

    def _for_pools(self) -> Needs:
        """Karpenter's pools take none of these: the cluster's own identity makes their machines."""
        work, changes = self._work, self._work.changes
        sent = [change for change in work.pools_sent if not change.pool.is_karpenter]
        old = [pool for pool in changes.to_delete if not pool.is_karpenter]
        shrinks = any(
            item.waves or item.excess_nodes for item in changes.pools.values() if not item.pool.is_karpenter
        )
        removes_nodes = work.removes_nodes and (shrinks or not self._cluster.has_karpenter)
        if sent or old or removes_nodes:
            yield self._home, f"{_POOLS}/write"
        if old or (work.deletes_pools and not changes.to_delete):
            yield self._home, f"{_POOLS}/delete"
        if removes_nodes:
            yield self._home, f"{_POOLS}/machines/read"
            yield self._home, f"{_POOLS}/deleteMachines/action"
        for change in sent:
            own = change.pool.spec.azure
            yield subnet_id(change.pool), _JOIN_SUBNET
            yield own.pod_subnet_id, _JOIN_SUBNET
            yield own.proximity_placement_group_id, "Microsoft.Compute/proximityPlacementGroups/write"

    def _inside(self) -> Needs:
        """The API server cannot be asked about Azure RBAC until this run has turned that on.

        With Entra ID and no admin group, what it allows now comes from roles or bindings, which stay.
        """
        work, entra = self._work, self._cluster.spec.azure.entra_id
        now = work.changes.live.raw.get("aadProfile") if work.changes.live else None
        keeps_rights = now and (now.get("enableAzureRBAC") or not now.get("adminGroupObjectIDs"))
        if entra and entra.azure_rbac and not (keeps_rights or entra.admin_group_ids):
            if installs_add_on(work):
                yield self._home, _ADD_ON
            if edits_node_pools(work):
                yield self._home, _NODE_POOL
            if work.moves_pods and self._cluster.spec.drain.enabled:
                yield self._home, _CORDON

    def _beside(self) -> Needs:
        """For the resources of `attachments`."""
        work = self._work
        before, after = work.before_and_after("azure.maintenance")
        if before != after:
            yield (
                self._home,
                f"{_CLUSTERS}/maintenanceConfigurations/{'delete' if after is None else 'write'}",
            )
        before, after = work.before_and_after("azure.registryIds")
        for registry in _without(after or (), before or ()):
            yield registry, f"{_ROLE_ASSIGNMENTS}/write"
        for registry in _without(before or (), after or ()):
            yield registry, f"{_ROLE_ASSIGNMENTS}/delete"
        before, after = work.before_and_after("azure.logAnalyticsWorkspaceId")
        if before != after:
            verb = "delete" if after is None else "write"
            yield self._home.partition("/providers/")[0], f"Microsoft.Insights/dataCollectionRules/{verb}"
            yield self._home, f"Microsoft.Insights/dataCollectionRuleAssociations/{verb}"


def installs_add_on(work: Work) -> bool:
    """Whether the Kubernetes provider sends the GPUs' device plugin, which names each pool that needs it."""
    keys = {pool.key for pool in work.changes.cluster.gpu_plugin_pools if pool.gpu_vendor == "nvidia"}
    return any(item.pool.key in keys and not (item.live or item.predecessor) for item in work.pools_sent)


def edits_node_pools(work: Work) -> bool:
    """Whether the Kubernetes provider sends or deletes a Karpenter pool."""
    sent = any(change.pool.is_karpenter for change in work.pools_sent)
    return sent or any(pool.is_karpenter for pool in work.changes.to_delete)


def _without(ids: Iterable[str], others: Iterable[str]) -> list[str]:
    return [id_ for id_ in ids if id_.lower() not in map(str.lower, others)]


def _allows(roles: Roles, action: str) -> bool:
    """A role's exceptions bind that role alone."""
    granted, excepted = (
        ("dataActions", "notDataActions") if action in _DATA_ACTIONS else ("actions", "notActions")
    )

    def lists(role: dict[str, Any], key: str) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in role.get(key) or ())

    return any(lists(role, granted) and not lists(role, excepted) for role in roles)
