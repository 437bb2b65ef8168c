"""Karpenter on EKS: its EC2NodeClass, and its labels for sizes."""

import math
import re
from typing import ClassVar

from nodepools.clouds.eks.addresses import is_nitro
from nodepools.clouds.eks.images import is_neuron
from nodepools.spec.catalog import Machine
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Draft, Entry, unless
from nodepools_cli.importer.eks_nodes import ROOT_DEVICES, disk, kubelet_config
from nodepools_cli.importer.karpenter import Provider
from nodepools_cli.importer.karpenter.sizes import Labels, figure

NO_AUTO_MODE = "EKS Auto Mode is not offered yet; a new cluster can have Karpenter pools instead"
_EC2_FAMILIES = {"al2023": None, "bottlerocket": "bottlerocket"}
_GIB = {"Gi": 1, "Ti": 1024, "G": 10**9 / 2**30, "T": 10**12 / 2**30}


def _image(spec: Block) -> tuple[str | None, str | None]:
    """The pool's `os`, and the id of an image of its own."""
    terms = spec.blocks("amiSelectorTerms")
    term = terms[0] if len(terms) == 1 else Block({}, spec.draft, str)
    alias, _, release = (term.text("alias") or "").partition("@")
    family = (spec.text("amiFamily") or alias or "al2023").lower()
    if release not in ("", "latest"):
        term.note("alias", "its release is not carried over; a new pool gets the newest, and keeps it")
    if family.startswith("windows"):
        return "windows", None
    if family not in _EC2_FAMILIES:
        spec.remark("its image family is not offered with Karpenter, so the pool runs AL2023")
        return None, None
    return _EC2_FAMILIES[family], term.text("id")


def _root_disk(spec: Block, os: str | None) -> tuple[int | None, Entry]:
    for mapping in spec.blocks("blockDeviceMappings"):
        if mapping.peek("deviceName") == ROOT_DEVICES.get(os or "", "/dev/xvda"):
            mapping.skip("deviceName", "rootVolume")
            ebs = mapping.block("ebs")
            ebs.skip_defaults(encrypted=True, deleteOnTermination=True)
            if not (size := re.fullmatch(r"(\d{1,6})([GT]i?)", ebs.text("volumeSize") or "")):
                ebs.unread("volumeSize")
            how = disk(ebs, "volumeType", "iops", "throughput", "kmsKeyID")
            return math.ceil(int(size[1]) * _GIB[size[2]]) if size else None, how
    return None, {}


def _subnets(spec: Block, cluster: Entry) -> list[str]:
    terms = spec.blocks("subnetSelectorTerms")
    if cluster["aws"]["network"].get("vpcId") and all(term.peek("id") for term in terms):
        return [found for term in terms if (found := term.text("id"))]
    for term in terms:
        term.skip(*term.data)
        spec.note("subnetSelectorTerms", "the pool uses the cluster's private subnets; see aws.subnets")
    return []


class EksProvider(Provider):
    class_kind, label_prefix = "EC2NodeClass", "karpenter.k8s.aws/instance-"
    usual_sizes, system_size = ("[cmr][67]i.*large",), "m6i.large"
    other_classes: ClassVar = {"NodeClass": NO_AUTO_MODE}

    def read_class(self, spec: Block, cluster: Entry) -> Entry:
        os, image = _image(spec)
        size, how = _root_disk(spec, os)
        options, kubelet = spec.block("metadataOptions"), spec.block("kubelet")
        options.skip_defaults(httpEndpoint="enabled", httpProtocolIPv6="disabled", httpTokens="required")
        for key, instead in (
            (
                "securityGroupSelectorTerms",
                "the nodes get EKS's own group; list others in aws.securityGroups",
            ),
            ("userData", "put what it does in aws.preScript, aws.postScript or aws.bottlerocket"),
            ("instanceStorePolicy", "set aws.localDisks if each of the pool's sizes has such disks"),
            ("role", "the pool gets a role of its own; check that aws.iamPolicies has its extra policies"),
        ):
            if spec.data.get(key):
                spec.note(key, f"is not carried over: {instead}")
        return {
            "os": os,
            "diskGb": size,
            "maxPods": kubelet.whole("maxPods"),
            "tags": spec.pairs("tags"),
            "aws": {
                "subnets": _subnets(spec, cluster),
                "publicIp": spec.flag("associatePublicIPAddress"),
                "amiId": image,
                "disk": how,
                "imdsHopLimit": unless(options.whole("httpPutResponseHopLimit"), 1),
                "kubelet": kubelet_config(kubelet),
                "monitoring": spec.flag("detailedMonitoring") or None,
            },
        }

    def labels(self, machine: Machine) -> Labels:
        parts = re.match(r"([a-z]+)(?:-\d+tb)?(\d+)", machine.size)
        family, _, size = machine.size.partition(".")
        return {
            "category": parts[1] if parts else None,
            "generation": parts[2] if parts else None,
            "family": family,
            "size": size,
            "hypervisor": "" if "metal" in size else "nitro" if is_nitro(machine.size) else "xen",
            "local-nvme": figure(machine.local_nvme_gb),
        }

    def accelerator(self, machine: Machine) -> str:
        return "neuron" if is_neuron(machine.size) else super().accelerator(machine)

    def make_room(self, draft: Draft, cluster: Entry, where: str) -> None:
        for name, profile in cluster.get("aws", {}).get("fargate", {}).items():
            for selector in profile["selectors"]:
                labels = selector.get("labels", {})
                if selector.get("namespace") == "kube-system" and set(labels.values()) <= {"karpenter"}:
                    selector["labels"] = {"k8s-app": "kube-dns"}
                    why = "as Karpenter gets no role on Fargate"
                    draft.note(where, f"the profile {name} takes only CoreDNS from kube-system, {why}")
        super().make_room(draft, cluster, where)


EKS = EksProvider()
