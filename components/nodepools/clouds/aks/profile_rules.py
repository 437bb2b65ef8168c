"""Rules for the network, upgrades and add-ons of an AKS cluster that we make."""

import re

from nodepools.clouds.aks.definition import has_own_network, resource_group
from nodepools.clouds.aks.profiles import network_policy
from nodepools.spec.hints import did_you_mean, show
from nodepools.spec.resolved import Cluster
from nodepools.spec.rules.reporter import At, Reporter

GROUP_NAME = r"([\w().-]|[^\x00-\x7f]){1,90}(?<!\.)"
_SUBNETS = "subnetId /pools.*.azure.subnetId"


def resource_id(report: Reporter, at: At, value: str | None, kind: str) -> bool:
    """Whether `value` is set, and is the id of a resource of that kind."""
    form = f"/subscriptions/ID/resourceGroups/NAME/providers/{kind}"
    pattern = "(?i)" + form.replace("ID", "[^/ ]+").replace("NAME", "[^/ ]+")
    return report.matches(at, value, pattern, f"a resource id of the form {form}")


def check_cluster(cluster: Cluster, report: Reporter) -> None:
    _patched_versions(cluster, report.depends_on("azure.patchUpgrades"))
    _balancing(cluster, report)
    azure, report = cluster.spec.azure, report.under("azure")
    for key, ids, kind in (
        ("outboundIpIds", azure.outbound_ip_ids, "Microsoft.Network/publicIPAddresses/NAME"),
        ("outboundIpPrefixIds", azure.outbound_ip_prefix_ids, "Microsoft.Network/publicIPPrefixes/NAME"),
        ("registryIds", azure.registry_ids, "Microsoft.ContainerRegistry/registries/NAME"),
    ):
        for at, id_ in report.distinct(key, ids):
            resource_id(report, at, id_, kind)
    kind = "Microsoft.Compute/diskEncryptionSets/NAME"
    resource_id(report, "diskEncryptionSetId", azure.disk_encryption_set_id, kind)
    _node_group(cluster, report)
    _network_policy(cluster, report)
    _egress(cluster, report)
    _private_zone(cluster, report)
    _identity(cluster, report)
    _maintenance(cluster, report)
    _logs(cluster, report)


def _node_group(cluster: Cluster, report: Reporter) -> None:
    name = cluster.spec.azure.node_resource_group
    what = "a name for it; use up to 80 letters, digits, -, _, ., ( and ), with no . at the end"
    report.matches("nodeResourceGroup", name, rf"(?=.{{1,80}}$){GROUP_NAME}", what, "bad-name")
    if name and name.lower() == resource_group(cluster).lower():
        message = f"{show(name)} is the cluster's own resource group, and AKS makes this one; choose another"
        report.error("clash", "nodeResourceGroup", message, "resourceGroup /name")


def _network_policy(cluster: Cluster, report: Reporter) -> None:
    azure = cluster.spec.azure
    policy, cilium = network_policy(azure), azure.network_dataplane == "cilium"
    if cilium != (policy == "cilium"):
        message = (
            f"the Cilium dataplane enforces network policies itself; use cilium, not {policy}"
            if cilium
            else "cilium needs its own dataplane; add networkDataplane: cilium"
        )
        report.error("network", "networkPolicy", message, "networkDataplane")
    elif policy == "azure":
        message = "AKS retires Azure's network policy manager on 2028-09-30; use cilium on a new cluster"
        report.warning("unsupported", "networkPolicy", message)


def _egress(cluster: Cluster, report: Reporter) -> None:
    azure, kind = cluster.spec.azure, cluster.spec.azure.outbound_type
    own_network = has_own_network(cluster)
    if kind == "managedNatGateway" and own_network:
        message = (
            "AKS makes a NAT gateway only in a network of its own; attach one to your subnet, and use "
            "userAssignedNatGateway"
        )
        report.error("network", "outboundType", message, _SUBNETS)
    elif kind.startswith("user") and not own_network:
        what = "route table" if kind == "userDefinedRouting" else "NAT gateway"
        message = f"{kind} needs a subnet of your own that has a {what}; set azure.subnetId"
        report.error("network", "outboundType", message, _SUBNETS)
    for key, ids in (
        ("outboundIpIds", azure.outbound_ip_ids),
        ("outboundIpPrefixIds", azure.outbound_ip_prefix_ids),
    ):
        if ids and kind != "loadBalancer":
            why = f"with {kind} no traffic leaves through the load balancer; remove one of the two"
            report.no_effect(key, why, "outboundType")
    if azure.outbound_ip_ids and azure.outbound_ip_prefix_ids:
        message = "AKS takes addresses or prefixes, not both; remove this or outboundIpIds"
        report.error("network", "outboundIpPrefixIds", message, "outboundIpIds")


def _identity(cluster: Cluster, report: Reporter) -> None:
    """An identity that AKS makes has rights only on the nodes' resource group, until someone adds others."""
    azure = cluster.spec.azure
    if azure.identity_id:
        return
    # AKS refuses to make the cluster for the first of these. The others fail once it is in use.
    own_zone = azure.private_cluster and azure.private_dns_zone_id not in ("system", "none")
    if own_zone:
        message = (
            "a zone of your own needs a user-assigned identity; set azure.identityId to one that is "
            "Private DNS Zone Contributor on it, and Network Contributor on the network"
        )
        report.error("missing-key", "privateDnsZoneId", message, "identityId privateCluster")
        return
    for key, used, role, harm in (
        ("subnetId", has_own_network(cluster), "Network Contributor", "load balancers and scaling"),
        ("outboundIpIds", azure.outbound_ip_ids, "Network Contributor", "LoadBalancer Services"),
        ("outboundIpPrefixIds", azure.outbound_ip_prefix_ids, "Network Contributor", "LoadBalancer Services"),
        ("diskEncryptionSetId", azure.disk_encryption_set_id, "Reader", "disks under that key"),
    ):
        if used:
            message = (
                f"{harm} fail until the cluster's identity is {role} on this, and one that AKS makes is not; "
                "set azure.identityId to one that is"
            )
            report.warning("no-rights", key, message, "identityId")


def _private_zone(cluster: Cluster, report: Reporter) -> None:
    azure, at = cluster.spec.azure, "privateDnsZoneId"
    zone = azure.private_dns_zone_id
    if zone != "system" and not azure.private_cluster:
        report.no_effect(
            at, "the cluster is public; set privateCluster: true, or remove it", "privateCluster"
        )
    elif zone not in ("system", "none") and resource_id(
        report, at, zone, "Microsoft.Network/privateDnsZones/NAME"
    ):
        name, region = zone.rpartition("/")[2], cluster.spec.region
        # Azure's national clouds have domains of their own.
        if not re.fullmatch(rf"(?i)([a-z0-9-]{{1,32}}\.)?privatelink\.{re.escape(region)}\..+", name):
            message = f"AKS cannot use the zone {show(name)}; use one named privatelink.{region}.azmk8s.io"
            report.error("bad-id", at, message, "/region")


def _patched_versions(cluster: Cluster, report: Reporter) -> None:
    if not cluster.spec.azure.patch_upgrades:
        return
    version = cluster.spec.version or ""
    minor = version.rpartition(".")[0] if version.count(".") == 2 else version
    if minor != version:
        report.error(
            "bad-version", "version", f'with azure.patchUpgrades, AKS chooses the patch; write "{minor}"'
        )
    for key, pool in cluster.pools.items():
        if pool.spec.version not in (None, minor):
            message = (
                "with azure.patchUpgrades, AKS upgrades all pools with the cluster; remove one of the two"
            )
            report.error("version-skew", ("pools", key, "version"), message, "version")


def _balancing(cluster: Cluster, report: Reporter) -> None:
    sizes = [pool.sizes for pool in cluster.pools.values() if pool.spec.autoscale and not pool.is_karpenter]
    if cluster.spec.autoscaler.balance_similar_pools and len(set(sizes)) < len(sizes):
        message = (
            "the autoscaler balances only pools with the same labels, and each pool has its own "
            "nodepools/pool label, which AKS cannot be told to ignore; give one pool several zones instead"
        )
        report.warning(
            "no-effect", "autoscaler.balanceSimilarPools", message, "pools.*.size pools.*.autoscale"
        )


def _maintenance(cluster: Cluster, report: Reporter) -> None:
    azure = cluster.spec.azure
    if window := azure.maintenance:
        what = 'a time of day; write one such as "03:00"'
        report.matches(
            "maintenance.startTime", window.start_time, r"([01]\d|2[0-3]):[0-5]\d", what, "bad-time"
        )
        report.within("maintenance.hours", window.hours, 4, 24)
        if not azure.patch_upgrades and azure.node_os_upgrades in ("none", "unmanaged"):
            message = "AKS has no upgrade to schedule; set patchUpgrades or nodeOsUpgrades, or remove it"
            report.warning("no-effect", "maintenance", message, "patchUpgrades nodeOsUpgrades")


def _logs(cluster: Cluster, report: Reporter) -> None:
    azure, regions = cluster.spec.azure, cluster.cloud.regions
    workspace, region = azure.log_analytics_workspace_id, azure.log_analytics_region
    resource_id(report, "logAnalyticsWorkspaceId", workspace, "Microsoft.OperationalInsights/workspaces/NAME")
    if region and not workspace:
        why = "there is no logAnalyticsWorkspaceId; add that, or remove this"
        report.no_effect("logAnalyticsRegion", why, "logAnalyticsWorkspaceId")
    elif region is not None and region.lower().replace(" ", "") not in regions:
        fix = did_you_mean(region, regions, f"use one such as {regions[0]}")
        report.warning("unknown-region", "logAnalyticsRegion", f"{show(region)} is not a known region; {fix}")
