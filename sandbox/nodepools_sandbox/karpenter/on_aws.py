"""Karpenter's provider for AWS: what an EC2NodeClass selects, and which instances can join."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase

from nodepools_sandbox import props
from nodepools_sandbox.aws import iam
from nodepools_sandbox.aws.base import referenced, regional, subnet, token
from nodepools_sandbox.aws.clusters import ENTRIES
from nodepools_sandbox.aws.templates import image, offered_zones
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.karpenter.flavor import Flavor, Selection
from nodepools_sandbox.machines import NodeTemplate, Shape
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_DEVICES = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}
_GIB = {"Gi": 1, "Ti": 1024, "G": 10**9 / 2**30, "T": 10**12 / 2**30}


class Aws(Flavor):
    group, version, kind = "karpenter.k8s.aws", "v1", "EC2NodeClass"
    disk_zone_label = "topology.ebs.csi.aws.com/zone"
    size_labels = tuple(
        f"karpenter.k8s.aws/instance-{name}"
        for name in (
            "category",
            "generation",
            "family",
            "size",
            "cpu",
            "memory",
            "gpu-count",
            "gpu-manufacturer",
        )
    )
    outlives_cluster = True

    def select(self, call: Call, cluster: Record, spec: Props) -> Selection:
        subnets = _selected(call, "Subnet", spec["subnetSelectorTerms"])
        zones = {id_: subnet(call, id_)["availabilityZone"] for id_ in subnets}
        groups = _selected(call, "SecurityGroup", spec["securityGroupSelectorTerms"])
        os, images = _os(spec), {}
        for term in spec["amiSelectorTerms"]:
            known = image(call, term.get("id", ""))
            for arch in [known["arch"]] if known else ["amd64", "arm64"]:
                images[arch] = term.get("id", ""), known.get("version") or cluster.state["version"]
        templates = {
            arch: NodeTemplate(
                cloud="aws",
                region=call.region,
                pool="",
                pool_id="",
                sizes=(),
                zones=sorted(set(zones.values())),
                version=version,
                os=os,
                managed=False,
                image=id_,
                max_pods=props.get(spec, "kubelet.maxPods"),
                disk_gb=_disk_gb(spec, os),
            )
            for arch, (id_, version) in images.items()
        }
        return Selection(
            templates,
            uses={zone: [id_, *groups] for id_, zone in zones.items()},
            status=props.pick(spec, "instanceProfile")
            | {
                "subnets": [{"id": id_, "zone": zone} for id_, zone in zones.items()],
                "securityGroups": [{"id": id_} for id_ in groups],
            },
            conditions={
                "AMIsReady": "",
                "SubnetsReady": "" if subnets else "SubnetsNotFound",
                "SecurityGroupsReady": "" if groups else "SecurityGroupsNotFound",
            },
        )

    def labels(self, size: str, hardware: Shape) -> dict[str, str]:
        family, _, scale = size.partition(".")
        parts = re.match(r"([a-z]+)(?:-\d+tb)?(\d+)", family)
        values = (
            *(parts.groups() if parts else ("", "")),
            *(family, scale, hardware.vcpus, hardware.memory_mib, hardware.gpus, hardware.gpu_vendor),
        )
        return {key: str(value) for key, value in zip(self.size_labels, values, strict=True) if value}

    def zones(self, call: Call, size: str, template: NodeTemplate) -> dict[str, str]:
        return {zone: zone for zone in offered_zones(call, size) if zone in template.zones}

    def can_join(self, call: Call, cluster: Record, instance: Record) -> bool:
        """Its role needs a node's access entry. The user's own profile is taken to have one."""
        spec = instance.inputs
        profile = iam.PROFILES.find(call, spec.get("instanceProfile", ""))
        if profile is None and "role" not in spec:
            return True
        role = (profile.state if profile else spec).get("role")
        needed = "EC2_WINDOWS" if _os(spec) == "windows" else "EC2_LINUX"
        entries = (each.state for each in ENTRIES.of(call, cluster))
        return any(each["principalArn"].endswith(f"/{role}") and each["type"] == needed for each in entries)


def _selected(call: Call, noun: str, terms: list[Props]) -> list[str]:
    """The ids of what any term matches. Of the user's own network, only ids are known."""
    found = []
    for term in terms:
        if "id" in term:
            with suppress(CloudError):
                referenced(call, term["id"])
                found.append(term["id"])
            continue
        for record in call.store.find(token("ec2", noun), scope=regional(call)):
            tags = record.meta.get("default_tags", {}) | record.state.get("tags", {})
            tagged = all(
                key in tags and fnmatchcase(tags[key], term["tags"][key]) for key in term.get("tags", ())
            )
            if tagged and fnmatchcase(record.name, term.get("name", "*")):
                found.append(record.id)
    return sorted(set(found))


def _os(spec: Props) -> str:
    family = (spec["amiSelectorTerms"][0].get("alias") or spec["amiFamily"]).lower().partition("@")[0]
    return (
        "windows"
        if family.startswith("windows")
        else family
        if family in ("al2", "bottlerocket")
        else "linux"
    )


def _disk_gb(spec: Props, os: str) -> int | None:
    disks = sorted(spec.get("blockDeviceMappings", []), key=lambda disk: not disk.get("rootVolume"))
    for disk in disks:
        holds_pods = disk.get("rootVolume") or disk.get("deviceName") == _DEVICES.get(os, "/dev/xvda")
        if holds_pods and (size := re.fullmatch(r"(\d+)([GT]i?)", props.get(disk, "ebs.volumeSize", ""))):
            return round(int(size[1]) * _GIB[size[2]])
    return None
