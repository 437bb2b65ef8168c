"""What was done by hand to the resources that a cluster's production settings make.

Each is compared with what state last recorded of it, so a pending edit is no drift. A setting that config
leaves out costs no call.
"""

import asyncio
import json
from collections.abc import Awaitable
from typing import Any

from nodepools.clouds.eks import access, addons, cluster_role, pod_identity, security_groups
from nodepools.clouds.eks.addon_versions import ADDON_TYPE
from nodepools.clouds.eks.client import ABSENT
from nodepools.clouds.eks.cluster_settings import EksAddon, Ingress, PodIdentity, Principal
from nodepools.clouds.eks.details import AwsReader, source_group
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, VPC_CNI, wanted
from nodepools.discovery.changes import Changes
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.names import logical
from nodepools.discovery.settings import Difference
from nodepools.discovery.state import Outputs
from nodepools.spec.resolved import OWNER_TAG

_ROLE = "aws:iam/role:Role"
_RULE = "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule"
Differences = list[Difference]


async def compare(changes: Changes, lookups: Lookups, reader: AwsReader) -> Differences:
    cluster, aws = changes.cluster, changes.cluster.spec.aws
    each = _ResourceComparison(changes, lookups, reader)
    paths = {EBS_DRIVER: "addons.blockStorage"}
    if aws.prefix_delegation:
        paths[VPC_CNI] = "aws.addons.vpc-cni"
    paths |= {name: f"aws.addons.{name}" for name in aws.addons}
    endpoint = security_groups.endpoint_rule(aws.endpoint.private_cidrs)

    async def if_readable(what: str, comparison: Awaitable[Differences]) -> Differences:
        with changes.unread.noting(what):
            return await comparison
        return []

    found = await asyncio.gather(
        if_readable("the roles' boundaries", each.boundaries()),
        each.policies("aws.clusterRolePolicies", cluster_role.STEM, aws.cluster_role_policies),
        each.rules("aws.endpoint.privateCidrs", security_groups.ENDPOINT_STEM, (endpoint,)),
        *(
            each.rules(f"aws.securityGroups.{name}", security_groups.named_group_stem(name), group.ingress)
            for name, group in aws.security_groups.items()
        ),
        *(
            if_readable(f"the add-on {name}", each.addon(paths[name], name, addon))
            for name, addon in wanted(cluster).items()
            if name in paths
        ),
        *(each.identity(f"aws.podIdentities.{key}", given) for key, given in aws.pod_identities.items()),
        *(each.scopes(given) for given in (*aws.access.roles, *aws.access.users) if given.namespaces),
        *(if_readable("access entries", each.node_entry(arn)) for arn in access.node_roles(cluster)),
    )
    return [item for items in found for item in items]


def _differing(path: str, recorded: Any, live: Any) -> Differences:
    return [] if recorded == live else [Difference(path, recorded, live)]


def _deleted(path: str) -> Differences:
    return [Difference(path, "as deployed", "deleted")]


def _roles(addon: Outputs) -> dict[str, str]:
    return {item["serviceAccount"]: item["roleArn"] for item in addon.get("podIdentityAssociations") or ()}


def _values(addon: Outputs) -> Any:
    """EKS also takes YAML, which we never send."""
    try:
        return json.loads(addon.get("configurationValues") or "{}")
    except ValueError:
        return addon["configurationValues"]


class _ResourceComparison:
    def __init__(self, changes: Changes, lookups: Lookups, reader: AwsReader) -> None:
        self._cluster, self._state = changes.cluster, changes.state
        self._lookups, self._reader = lookups, reader

    def _recorded(self, type_: str, stem: str) -> Outputs | None:
        return self._state.get(type_, logical(stem, self._cluster.owner))

    async def boundaries(self) -> Differences:
        async def of(role: Outputs) -> Differences:
            path = f"aws.permissionsBoundaryArn of {role['name']}"
            if not (live := await self._lookups.find("iam/getRole:getRole", {"name": role["name"]}, ABSENT)):
                return _deleted(f"the role {role['name']}")
            return _differing(path, role["permissionsBoundary"], live.get("permissionsBoundary") or None)

        roles = [
            role
            for role in self._state.all(_ROLE).values()
            if role.get("permissionsBoundary")
            and (role.get("tags") or {}).get(OWNER_TAG) == self._cluster.owner
        ]
        return [item for found in await asyncio.gather(*map(of, roles)) for item in found]

    async def rules(self, path: str, stem: str, ingress: tuple[Ingress, ...]) -> Differences:
        """Only missing rules count, since load balancer controllers add their own."""
        recorded = [
            (rule, source, made)
            for rule in ingress
            for source in (*rule.cidrs, *rule.source_security_groups)
            if (made := self._recorded(_RULE, security_groups.rule_stem(stem, rule, source)))
        ]
        groups = {made["securityGroupId"] for *_, made in recorded}
        if not groups or (live := await self._reader.inbound_rules(groups)) is None:
            return []

        def meaning(rule: Outputs) -> list[Any]:
            group = rule.get("referencedSecurityGroupId") or source_group(rule)
            source = rule.get("cidrIpv4") or rule.get("cidrIpv6") or group
            return [source, *(rule.get(key) for key in ("ipProtocol", "fromPort", "toPort"))]

        present = list(map(meaning, live))
        return [
            Difference(f"{path}: port {rule.port} from {source}", "open", "closed")
            for rule, source, made in recorded
            if meaning(made) not in present
        ]

    async def addon(self, path: str, name: str, given: EksAddon) -> Differences:
        if not (recorded := self._recorded(ADDON_TYPE, name)):
            return []
        if not (live := await addons.find(self._cluster, self._lookups, name)):
            return _deleted(path)
        found = []
        if _values(recorded) != _values(live):  # They may hold secrets, so they are not shown.
            found.append(Difference(f"{path}.values", "as deployed", "edited"))
        if given.version and given.version != live["addonVersion"]:
            found += _differing(f"{path}.version", recorded["addonVersion"], live["addonVersion"])
        found += _differing(f"{path}.roleArn", _roles(recorded), _roles(live))
        stem = pod_identity.stem(name, given.service_account or "")
        return found + await self.policies(f"{path}.iamPolicies", stem, given.iam_policies)

    async def identity(self, path: str, given: PodIdentity) -> Differences:
        stem = pod_identity.stem(given.namespace, given.service_account)
        if not (recorded := self._recorded(pod_identity.ASSOCIATION_TYPE, stem)):
            return []
        if (ids := await pod_identity.find(self._cluster, self._reader, given)) == []:
            return _deleted(path)
        found = await self.policies(f"{path}.iamPolicies", stem, given.iam_policies)
        for id_ in ids or ():
            request = {"clusterName": self._cluster.name, "associationId": id_}
            if live := await self._reader.call("eks", "describe_pod_identity_association", **request):
                found += _differing(f"{path}.roleArn", recorded["roleArn"], live["association"]["roleArn"])
        return found

    async def policies(self, path: str, stem: str, written: tuple[str, ...]) -> Differences:
        if not (written and (role := self._recorded(_ROLE, stem))):
            return []
        if (live := await self._reader.attached_policies(role["name"])) is None:
            return []
        attachments = self._state.all(cluster_role.ATTACHMENT_TYPE).values()
        recorded = sorted(item["policyArn"] for item in attachments if item["role"] == role["name"])
        return _differing(path, recorded, sorted(live))

    async def node_entry(self, arn: str) -> Differences:
        if not (recorded := self._recorded(access.ENTRY_TYPE, access.node_role_stem(arn))):
            return []
        path, live = f"the access entry of {arn}", await access.live_type(self._cluster, self._lookups, arn)
        return _differing(path, recorded["type"], live) if live else _deleted(path)

    async def scopes(self, principal: Principal) -> Differences:
        stem = access.entry_stem(principal)
        names = {policy.rpartition("/")[2] for policy in principal.policies}
        recorded = [
            made for name in sorted(names) if (made := self._recorded(access.POLICY_TYPE, f"{stem}-{name}"))
        ]
        request = {"clusterName": self._cluster.name, "principalArn": principal.arn}
        if not recorded:
            return []
        if not (answer := await self._reader.call("eks", "list_associated_access_policies", **request)):
            return []

        def scope(association: Outputs) -> Any:
            return sorted(association["accessScope"].get("namespaces") or ()) or "the whole cluster"

        live = {item["policyArn"]: scope(item) for item in answer["associatedAccessPolicies"]}
        return [
            difference
            for made in recorded
            for difference in _differing(
                f"aws.access: the scope of {made['policyArn'].rpartition('/')[2]} for {principal.arn}",
                scope(made),
                live.get(made["policyArn"]),
            )
        ]
