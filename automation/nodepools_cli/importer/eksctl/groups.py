"""eksctl's node groups. Where eksctl's defaults differ from ours, they are written out."""

from nodepools.spec.cluster import overlay
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, pruned, scaling
from nodepools_cli.importer.eks_nodes import (
    NODE_POLICIES,
    UserData,
    disk,
    kubelet_config,
    max_unavailable,
    os_of,
    reservation_key,
    uses_spot,
)
from nodepools_cli.importer.eksctl import iam
from nodepools_cli.importer.eksctl.cluster import subnets

_FAMILIES = {
    "AmazonLinux2023": (None, None),
    "AmazonLinux2": ("al2", None),
    "Bottlerocket": ("bottlerocket", None),
    **{
        f"WindowsServer{year}{kind}Container": (os_of(ami_type), ami_type)
        for year in (2019, 2022, 2025)
        for kind in ("Core", "Full")
        for ami_type in [f"WINDOWS_{kind.upper()}_{year}_x86_64"]
    },
}
_DEFAULT_SIZE, _DEFAULT_COUNT, _DEFAULT_DISK_GB = "m5.large", 2, 80


def _nodes(group: Block) -> Entry:
    """eksctl fills in missing bounds from the count, and a missing count from the minimum."""
    nested = group.block("scalingConfig")
    low, high, count = (
        value if (value := group.whole(key)) is not None else nested.whole(key)
        for key in ("minSize", "maxSize", "desiredCapacity")
    )
    if low is None:
        low = min(_DEFAULT_COUNT, high or _DEFAULT_COUNT) if count is None else count
    if high is None:
        high = max(low, count or 0)
    return scaling(low, high, count)


def _machines(group: Block) -> tuple[str | list[str] | None, bool]:
    """The sizes, and whether they are spot."""
    mix = group.block("instancesDistribution")
    sizes = group.texts("instanceTypes") or mix.texts("instanceTypes")
    if group.peek("instanceType") == "mixed":  # eksctl's own word for a group with a list of sizes.
        group.skip("instanceType")
    elif not sizes and (single := group.text("instanceType")):
        sizes = [single]
    if not sizes and not (group.data.get("instanceSelector") or group.data.get("launchTemplate")):
        sizes = [_DEFAULT_SIZE]
    spot = uses_spot(mix, "onDemandPercentageAboveBaseCapacity", "onDemandBaseCapacity")
    return sizes[0] if len(sizes) == 1 else sizes, bool(group.flag("spot")) or spot


def _subnets(config: Block, group: Block) -> str | list[str] | None:
    private, listed = group.flag("privateNetworking"), group.texts("subnets")
    named = subnets(config, "private") | subnets(config, "public")
    ids = [(named[name].peek("id") if name in named else name) or "" for name in listed]
    if ids and all(found.startswith("subnet-") for found in ids):
        return ids
    if ids:
        group.note("subnets", "names a subnet that has no id in this file, so it is not carried over")
    return None if private else "public"


def _disk(volume: Block) -> Entry:
    volume.skip_defaults(volumeEncrypted=True)
    return disk(volume, "volumeType", "volumeIOPS", "volumeThroughput", "volumeKmsKeyID")


def _ssh(group: Block) -> Entry:
    ssh = group.block("ssh")
    if ssh.flag("allow") is False:
        return {}
    if key := ssh.text("publicKeyName"):
        if not (sources := ssh.texts("sourceSecurityGroupIds")):
            ssh.remark("eksctl opened the SSH port; here it opens only to aws.ssh.cidrs")
        return {"keyName": key, "sourceSecurityGroups": sources}
    if ssh.data.get("allow"):
        ssh.remark("not carried over: aws.ssh.keyName needs an EC2 key pair")
    return {}


def _role(config: Block, role: Block) -> Entry:
    if arn := role.text("instanceRoleARN"):
        return {"nodeRoleArn": arn}
    iam.skip_boundary(config, role, "instanceRolePermissionsBoundary")
    attached = [arn for arn in role.texts("attachPolicyARNs") if not NODE_POLICIES.fullmatch(arn)]
    # In a fresh copy the EBS driver has a role of its own.
    known = iam.switched_on(config, role.block("withAddonPolicies"), but="" if config.draft.adopt else "ebs")
    return {"iamPolicies": list(dict.fromkeys([*attached, *known]))}


def _efa(group: Block) -> bool | None:
    if (enabled := group.flag("efaEnabled")) and not group.block("placement").peek("groupName"):
        group.note("efaEnabled", "comes without a placement group here; name one in aws.placementGroup")
    return enabled or None


def _template(config: Block, group: Block, script: str) -> Entry:
    """What goes into a launch template or a role, which an adopted group keeps."""
    ami, kubelet = group.text("ami"), group.block("kubeletExtraConfig")
    if ami and not ami.startswith("ami-") and ami not in ("auto", "auto-ssm", "static"):
        group.note("ami", "is not an image id, so it is not carried over")
    volumes = [
        pruned(
            {
                "device": item.text("volumeName"),
                "sizeGb": item.whole("volumeSize") or _DEFAULT_DISK_GB,
                **_disk(item),
            }
        )
        for item in group.blocks("additionalVolumes")
    ]
    bottlerocket = group.block("bottlerocket")
    settings = bottlerocket.raw("settings")
    if bottlerocket.flag("enableAdminContainer"):
        settings = overlay(settings, {"host-containers": {"admin": {"enabled": True}}})
    target = group.block("capacityReservation").block("capacityReservationTarget")
    group.skip_defaults(disableIMDSv1=True)
    return {
        "diskGb": group.whole("volumeSize") or _DEFAULT_DISK_GB,
        "maxPods": group.whole("maxPodsPerNode") or kubelet.whole("maxPods") or None,
        "aws": {
            "amiId": ami if ami and ami.startswith("ami-") else None,
            "releaseVersion": group.text("releaseVersion"),
            "securityGroups": group.block("securityGroups").texts("attachIDs"),
            "preScript": script,
            "bottlerocket": settings,
            "disk": _disk(group),
            "volumes": volumes,
            "monitoring": group.flag("enableDetailedMonitoring") or None,
            "ssh": _ssh(group),
            "imdsHopLimit": None if group.flag("disablePodIMDS") else 2,
            "placementGroup": group.block("placement").text("groupName"),
            reservation_key(group.block("instanceMarketOptions"), "marketType"): target.text(
                "capacityReservationID"
            ),
            "efa": _efa(group),
            "kubelet": kubelet_config(kubelet),
            **_role(config, group.block("iam")),
        },
    }


def pool(config: Block, group: Block, name: str, managed: bool) -> Entry:
    draft, update = group.draft, group.block("updateConfig") if managed else Block({}, group.draft, str)
    adopted = draft.adopt and managed
    size, spot = _machines(group)
    os, ami_type = group.choice("amiFamily", _FAMILIES) or (None, None)
    entry: Entry = {
        "adopt": name if adopted else None,
        "size": size,
        **_nodes(group),
        "os": os,
        "zones": group.texts("availabilityZones"),
        "spot": spot or None,
        "taints": group.taints("taints"),
        "labels": group.pairs("labels"),
        "tags": group.pairs("tags"),
        "upgrade": max_unavailable(update.whole("maxUnavailable"), update.whole("maxUnavailablePercentage")),
        "aws": {
            "selfManaged": not managed or None,
            "subnets": _subnets(config, group),
            "amiType": None if (group.peek("ami") or "").startswith("ami-") else ami_type,
            "nodeRepair": group.block("nodeRepairConfig").flag("enabled") or None,
        },
    }
    if adopted:
        metadata = config.block("metadata")
        cluster = metadata.text("name")
        marks = {"alpha.eksctl.io/cluster-name": cluster, "alpha.eksctl.io/nodegroup-name": name}
        entry["labels"] |= marks
        entry["tags"] = metadata.pairs("tags") | entry["tags"] | marks
        entry["tags"]["alpha.eksctl.io/nodegroup-type"] = "managed"
        group.remark("the live group may differ from this file; `nodepools plan` shows the values to set")
        return entry
    if draft.adopt:
        group.remark(
            "an unmanaged group cannot be adopted. As written, `up` makes a second group like it; then run "
            "`eksctl delete nodegroup` on the old one. Delete the entry to leave it with eksctl"
        )
    script = "".join(command.rstrip("\n") + "\n" for command in group.texts("preBootstrapCommands"))
    scanned = UserData.scan(script + (override := group.text("overrideBootstrapCommand") or ""))
    if override:
        group.note("overrideBootstrapCommand", scanned.summary())
    entry["taints"] += [*scanned.taints, *group.block("kubeletExtraConfig").taints("registerWithTaints")]
    entry |= {"labels": scanned.labels | entry["labels"], "maxPods": scanned.max_pods}
    entry["aws"]["kubelet"] = scanned.kubelet
    if "amiFamily" not in group.data:
        entry["os"] = scanned.os
    merged: Entry = overlay(entry, pruned(_template(config, group, script)))
    return merged
