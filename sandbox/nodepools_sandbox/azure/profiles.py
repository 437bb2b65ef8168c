"""What AKS refuses in a cluster's network, add-on and autoscaler profiles, and what it fills in."""

import re
import uuid

from nodepools_sandbox import props
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record

_EGRESS = "managedOutboundIPs outboundIPs outboundIPPrefixes"
_OUTBOUND_TYPES = {
    "loadBalancer": (True, False),
    "none": (True, False),
    "managedNATGateway": (False,),
    "userAssignedNATGateway": (True,),
    "userDefinedRouting": (True,),
}
"""For each type, whether the nodes may be in a subnet of the user's own, in one that AKS makes, or both."""
_AUTOSCALER = {
    "expander": ("random", r"random|least-waste|most-pods|priority"),
    "scaleDownUnneededTime": ("10m", r"\d+m"),
    "scaleDownUtilizationThreshold": ("0.5", r"[01](\.\d+)?"),
    "balanceSimilarNodeGroups": ("false", r"true|false"),
}
"""Each setting's default and form. All are text."""


def check_id(value: object, type_: str) -> None:
    pattern = rf"(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/{type_}/[^/]+"
    refuse(
        not re.fullmatch(pattern, str(value)),
        f"'{value}' is not the id of a {type_}.",
        "LinkedInvalidPropertyId",
    )


def check_network(cluster: Props, own_subnet: bool) -> None:
    """Judge what a cluster is made with."""
    network = cluster["networkProfile"]
    kind = network["outboundType"]
    refuse(kind not in _OUTBOUND_TYPES, f"The outbound type '{kind}' is invalid.")
    refuse(
        own_subnet not in _OUTBOUND_TYPES[kind],
        f"The outbound type {kind} {'cannot have' if own_subnet else 'needs'} a custom virtual network.",
    )
    refuse(
        (network.get("networkDataplane") == "cilium") != (network.get("networkPolicy") == "cilium"),
        "The cilium dataplane and the cilium network policy go together.",
    )
    if "diskEncryptionSetID" in cluster:
        check_id(cluster["diskEncryptionSetID"], "Microsoft.Compute/diskEncryptionSets")


def kept(live: Props, sent: Props) -> Props:
    """What outlasts a PUT that leaves it out. One kind of egress address takes the place of another."""
    state = props.merge({}, props.omit(live, "tags apiServerAccessProfile"))
    if props.pick(props.get(sent, "networkProfile.loadBalancerProfile", {}), _EGRESS):
        balancer = props.get(state, "networkProfile.loadBalancerProfile", {})
        state["networkProfile"]["loadBalancerProfile"] = props.omit(balancer, _EGRESS)
    if "addonProfiles" in state:
        state["addonProfiles"] = props.omit(state["addonProfiles"], " ".join(sent.get("addonProfiles", ())))
    return state


def settle(record: Record) -> None:
    """Judge a cluster as it would be after a PUT, and fill in what Azure does."""
    cluster = record.state
    _check_egress(cluster["networkProfile"])
    _check_private_zone(cluster)
    channel = props.get(cluster, "autoUpgradeProfile.upgradeChannel", "none")
    known = ("none", "patch", "stable", "rapid", "node-image")
    refuse(channel not in known, f"The upgrade channel '{channel}' is invalid.")
    if props.get(cluster, "addonProfiles.omsagent.enabled"):
        workspace = props.get(cluster, "addonProfiles.omsagent.config.logAnalyticsWorkspaceResourceID")
        check_id(workspace, "Microsoft.OperationalInsights/workspaces")
    if autoscaler := cluster.get("autoScalerProfile"):
        for key, (default, form) in _AUTOSCALER.items():
            value = autoscaler.setdefault(key, default)
            valid = isinstance(value, str) and re.fullmatch(form, value)
            refuse(not valid, f"The autoscaler's {key} cannot be '{value}'.")
    if "identity" in cluster:
        client, principal = (str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{what}.{record.cluster}")) for what in "cp")
        group = f"/subscriptions/{record.id.split('/')[2]}/resourceGroups/{cluster['nodeResourceGroup']}"
        id_ = f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{record.name}-agentpool"
        kubelet = {"clientId": client, "objectId": principal, "resourceId": id_}
        cluster.setdefault("identityProfile", {"kubeletidentity": kubelet})


def _check_egress(network: Props) -> None:
    egress = props.pick(network.get("loadBalancerProfile", {}), _EGRESS)
    refuse(len(egress) > 1, f"A load balancer takes only one of {', '.join(egress)}.")
    refuse(
        egress and network["outboundType"] != "loadBalancer",
        f"The outbound type {network['outboundType']} takes no outbound addresses for the load balancer.",
    )
    for address in props.get(egress, "outboundIPs.publicIPs", []):
        check_id(address.get("id"), "Microsoft.Network/publicIPAddresses")
    for prefix in props.get(egress, "outboundIPPrefixes.publicIPPrefixes", []):
        check_id(prefix.get("id"), "Microsoft.Network/publicIPPrefixes")


def _check_private_zone(cluster: Props) -> None:
    access = cluster.get("apiServerAccessProfile", {})
    if not access.get("enablePrivateCluster"):
        refuse("privateDNSZone" in access, "A private DNS zone needs a private cluster.")
        return
    zone = access.setdefault("privateDNSZone", "system")
    refuse(
        zone == "none" and access.get("enablePrivateClusterPublicFQDN") is False,
        "A private cluster with no private DNS zone needs its public FQDN.",
    )
    if zone not in ("system", "none"):
        check_id(zone, "Microsoft.Network/privateDnsZones")
        named = zone.lower().endswith(f"privatelink.{cluster['location']}.azmk8s.io")
        refuse(not named, f"The private DNS zone '{zone}' is not named for this region.")
        refuse(
            props.get(cluster, "identity.type") == "SystemAssigned",
            "A custom private DNS zone needs a user-assigned identity.",
        )
