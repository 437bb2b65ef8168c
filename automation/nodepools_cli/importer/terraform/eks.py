"""EKS clusters, and which groups and Fargate profiles belong to each."""

import re
from functools import partial

from nodepools_cli.importer.draft import Entry, unless
from nodepools_cli.importer.eks_addons import SUPPORT_TYPES
from nodepools_cli.importer.eks_nodes import SECOND_PROFILE, fargate_selectors
from nodepools_cli.importer.karpenter.eks import EKS, NO_AUTO_MODE
from nodepools_cli.importer.terraform import (
    eks_access,
    eks_attachments,
    eks_karpenter,
    eks_pools,
    eks_security_groups,
)
from nodepools_cli.importer.terraform.inventory import Instance, Instances
from nodepools_cli.importer.terraform.karpenter import Karpenter, Karpenters


def _region(item: Instance) -> str | None:
    arn = (item.peek("arn") or "").split(":")
    return item.peek("region") or (arn[3] if len(arn) > 3 else None) or item.resource.region


def _public_subnets(inventory: Instances) -> set[str | None]:
    def public(subnet: Instance) -> bool:
        tags = subnet.data.get("tags")
        for_balancers = isinstance(tags, dict) and "kubernetes.io/role/elb" in tags
        return subnet.data.get("map_public_ip_on_launch") is True or for_balancers

    return {subnet.peek("id") for subnet in inventory.all("aws_subnet", None) if public(subnet)}


def _fresh_settings(inventory: Instances, item: Instance) -> Entry:
    vpc, kubernetes = item.block("vpc_config"), item.block("kubernetes_network_config")
    subnets, vpc_id, public = sorted(vpc.texts("subnet_ids")), vpc.text("vpc_id"), _public_subnets(inventory)
    network: Entry = {}
    if vpc_id and subnets:
        network = {
            "vpcId": vpc_id,
            "privateSubnetIds": [subnet for subnet in subnets if subnet not in public],
            "publicSubnetIds": [subnet for subnet in subnets if subnet in public],
        }
        if not set(subnets) <= {subnet.peek("id") for subnet in inventory.all("aws_subnet", None)}:
            vpc.note("subnet_ids", "subnets that are not among these resources are taken to be private")
    else:
        vpc.remark("the VPC is not known, so the copy makes one; see aws.network to use yours")
    network["serviceCidr"] = kubernetes.text("service_ipv4_cidr")
    is_public, encryption = vpc.flag("endpoint_public_access") is not False, item.block("encryption_config")
    vpc.skip_defaults(public_access_cidrs=["0.0.0.0/0"])
    cidrs = vpc.texts("public_access_cidrs") if is_public else []
    settings = {
        "version": item.text("version"),
        "tags": eks_pools.tags_of(item),
        "aws": {
            "network": network,
            "endpoint": {"public": unless(is_public, True), "publicCidrs": unless(cidrs, ["0.0.0.0/0"])},
            "logs": sorted(item.texts("enabled_cluster_log_types")),
            "supportType": item.block("upgrade_policy").choice("support_type", SUPPORT_TYPES),
            "secretsKmsKeyArn": encryption.block("provider").text("key_arn"),
        },
    }
    if vpc.flag("endpoint_private_access") is False:
        vpc.note("endpoint_private_access", "is off; the copy can also be reached from inside its VPC")
    vpc.skip("cluster_security_group_id")
    encryption.skip_defaults(resources=["secrets"])
    kubernetes.skip_defaults(ip_family="ipv4")
    item.skip("name", "region", "status", "endpoint", "certificate_authority", "identity", "created_at")
    item.skip("platform_version", "cluster_id")
    item.skip_defaults(bootstrap_self_managed_addons=True)
    item.block("access_config").skip_defaults(
        authentication_mode="API", bootstrap_cluster_creator_admin_permissions=True
    )
    item.note_rest()
    return settings


class _Clusters:
    """The entries made so far. A group whose cluster is managed elsewhere gets one too."""

    def __init__(self, inventory: Instances) -> None:
        self.inventory, self.draft = inventory, inventory.draft
        self.entries: dict[Instance | tuple[str | None, str | None], Entry] = {}
        self.karpenters: dict[Instance, Karpenter] = {}
        karpenters = Karpenters(inventory, EKS, eks_karpenter.installation(inventory))
        for item in map(inventory.use, inventory.all("aws_eks_cluster")):
            if item.block("compute_config").flag("enabled"):
                item.note("compute_config", NO_AUTO_MODE)
            settings = {} if self.draft.adopt else _fresh_settings(inventory, item)
            self.entries[item] = self.draft.add_cluster(
                item.text("name") or item.label, "aws", _region(item), settings
            )
            self._add_attachments(item, karpenters)

    def _add_attachments(self, item: Instance, karpenters: Karpenters) -> None:
        belongs = partial(self._has, item)
        own = self.karpenters[item] = karpenters.of(belongs)
        eks_access.add(self.inventory, item, self.entries[item], belongs, own)
        if self.draft.adopt:
            item.finish_cluster()
        else:
            rest = set(own.parts)
            eks_attachments.add(
                self.inventory, item, self.entries[item], lambda it: it not in rest and belongs(it)
            )

    def _has(self, cluster: Instance, member: Instance) -> bool:
        """A log group has its cluster's name in its own."""
        in_own_name = re.fullmatch(r"/aws/eks/(.+)/cluster", member.peek("name") or "")
        return self._owner(member, in_own_name[1] if in_own_name else member.peek("cluster_name")) is cluster

    def _owner(self, member: Instance, name: str | None) -> Instance | None:
        region = _region(member)
        for managed in (True, False):
            candidates = self.inventory.all("aws_eks_cluster", managed)
            nearby = [item for item in candidates if not region or _region(item) in (None, region)]
            if owner := self.inventory.find(member, name, nearby, "name"):
                return owner
        return None

    def of(self, member: Instance, name: str | None) -> tuple[Entry, Instance | None]:
        """A member's entry, and its cluster's resource or data source."""
        region, owner = _region(member), self._owner(member, name)
        version = owner.peek("version") if owner else None
        key = owner if owner and owner in self.entries else (name, region)
        if key not in self.entries:
            member.remark("its cluster is not among these resources; check the cluster's settings")
            settings = {} if self.draft.adopt else {"version": version or member.peek("version")}
            self.entries[key] = self.draft.add_cluster(name or "cluster", "aws", region, settings)
        return self.entries[key], owner

    def add_pool(
        self, cluster: Entry, owner: Instance | None, group: Instance, name: str, pool: Entry
    ) -> None:
        if groups := pool["aws"].get("securityGroups"):
            pool["aws"] |= eks_security_groups.settings(self.inventory, cluster, owner, group, groups)
        network, subnets = cluster.get("aws", {}).get("network", {}), pool["aws"]["subnets"]
        if not cluster.get("existing") and subnets:
            if not network.get("vpcId"):
                group.remark("its subnets are not carried over, as the copy makes its own VPC")
                pool["aws"]["subnets"] = None
            elif subnets in (network["privateSubnetIds"], network["publicSubnetIds"]):
                pool["aws"]["subnets"] = "public" if subnets == network["publicSubnetIds"] else None
        inherited = cluster.get("tags", {}).items()
        pool["tags"] = {key: value for key, value in pool["tags"].items() if (key, value) not in inherited}
        key = self.draft.add_pool(cluster, name, group.where(), pool)
        # Terraform records a release whether or not the code sets one, so keeping it is our choice.
        if release := pool["aws"].get("releaseVersion"):
            kept = "holds the pool at the group's release_version; remove it to get the newest"
            lost = "the group's release_version does not suit this pool, and is not carried over"
            self.draft.guess(cluster, ("pools", key, "aws", "releaseVersion"), {release: kept, None: lost})


def _add_profile(cluster: Entry, profile: Instance) -> None:
    if profile.draft.adopt:
        profile.remark(SECOND_PROFILE)
    selectors = fargate_selectors(profile, "selector")
    profiles = cluster.setdefault("aws", {}).setdefault("fargate", {})
    name = profile.text("fargate_profile_name") or profile.label
    profiles[name] = {"selectors": selectors, "tags": eks_pools.tags_of(profile)}
    profile.skip("cluster_name", "region", "status")
    profile.note_rest()


def read(inventory: Instances) -> None:
    clusters = _Clusters(inventory)
    for group in map(inventory.use, inventory.all("aws_eks_node_group")):
        cluster, owner = clusters.of(group, group.peek("cluster_name"))
        clusters.add_pool(cluster, owner, group, *eks_pools.managed(inventory, group, owner))
    for group in inventory.all("aws_autoscaling_group"):
        if name := eks_pools.joined_cluster(inventory, group):
            cluster, owner = clusters.of(inventory.use(group), name)
            clusters.add_pool(cluster, owner, group, *eks_pools.self_managed(inventory, group))
        elif clusters.entries:
            inventory.use(group).remark(
                "left out: EKS manages it, or neither its tags nor its user data name a cluster"
            )
    for profile in map(inventory.use, inventory.all("aws_eks_fargate_profile")):
        _add_profile(clusters.of(profile, profile.peek("cluster_name"))[0], profile)
    of_role = partial(eks_attachments.karpenter_role, inventory)
    for item, own in clusters.karpenters.items():
        own.add(clusters.entries[item], item.where(), of_role, usual=bool(own) and not own.pools)
