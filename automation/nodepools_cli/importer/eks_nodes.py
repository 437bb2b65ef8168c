"""What Terraform and eksctl say of EKS nodes in the same way: user data, images, spot and disks."""

import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from nodepools.clouds.eks.images import image
from nodepools.clouds.eks.pool_settings import AwsKubelet
from nodepools.clouds.eks.userdata.kubelet import NAMES
from nodepools.spec import Taint
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, pruned, unless

ROOT_DEVICES = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}
SECOND_PROFILE = (
    "a Fargate profile cannot be adopted. As written, `up` makes a second one like it, and deleting the old "
    "one then restarts its pods. Delete the entry to leave it as it is"
)
NODE_POLICIES = re.compile(
    r".*/(AmazonEKSWorkerNodePolicy|AmazonEKS_CNI_Policy|AmazonEC2ContainerRegistry(ReadOnly|PullOnly))"
)
"""Those that every pool's role has."""
_FLAG = r"""--{}(?:=|\s+)\\?["']?([^\s"'\\]+)"""
_LITERAL = re.compile(r"[\w./-]+(=[\w.-]*)?(:\w+)?")
_JOINS = r"""(?:/etc/eks/bootstrap\.sh|-EKSClusterName|\bcluster:\s+name:) +["']?(\w[\w-]*)"""
_OS_MARKS = {"node.eks.aws": None, "<powershell>": "windows", "/etc/eks/bootstrap.sh": "al2"}


def kubelet_setting(key: str, value: Any) -> Any:
    """A kubelet's value as `aws.kubelet` takes it. None if it does not."""
    if key.endswith("Mb"):
        size = re.fullmatch(r"(\d{1,9})([MG])i", str(value))
        value = int(size[1]) * (1024 if size[2] == "G" else 1) if size else None
    elif key == "allowedUnsafeSysctls":
        value = value.split(",") if isinstance(value, str) else value
        if not (isinstance(value, list) and all(re.fullmatch(r"[\w.*/-]+", str(each)) for each in value)):
            return None
    elif isinstance(value, str) and re.fullmatch(r"-?\d{1,10}|true|false", value):
        value = json.loads(value)
    try:
        return AwsKubelet.model_validate({key: value}).model_dump(mode="json", by_alias=True)[key]
    except ValidationError:
        return None


def kubelet_config(extra: Block) -> Entry:
    """What `aws.kubelet` takes of a KubeletConfiguration."""
    found = {key: kubelet_setting(key, extra.data.get(names.config)) for key, names in NAMES.items()}
    extra.skip(*(NAMES[key].config for key, value in found.items() if value is not None))
    return found


def parse_taint(text: str) -> Taint | None:
    with suppress(ValidationError):
        return Taint.model_validate(text)
    return None


@dataclass
class UserData:
    """The little that can be learnt from user data. The text itself may hold secrets, and is not kept."""

    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    max_pods: int | None = None
    kubelet: Entry = field(default_factory=dict)
    os: str | None = None
    cluster: str | None = None
    computed: bool = False
    """Whether a label or taint is worked out on the node, or malformed, and so was left out."""

    @classmethod
    def scan(cls, text: str) -> "UserData":
        with suppress(tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError, RecursionError):
            return cls._from_toml(tomllib.loads(text)["settings"].get("kubernetes", {}))
        text = re.sub(r"(?m)^[ \t]*#.*", "", text)
        found = cls(os=next((os for mark, os in _OS_MARKS.items() if mark in text), None))
        for label in found._items("node-labels", text):
            key, _, value = label.partition("=")
            found.labels[key] = value
        for taint in found._items("register-with-taints", text):
            found._add_taint(taint)
        if match := re.search(_JOINS, text):
            found.cluster = match[1]
        if match := re.search(r"(?:--max-pods[= ]|\bmaxPods: *)(\d{1,4})\b", text):
            found.max_pods = int(match[1])
        for key, names in NAMES.items():
            in_config = rf"""\b{names.config}"?: *["']?([\w-]+)"""
            if match := re.search(_FLAG.format(names.flag), text) or re.search(in_config, text):
                found.kubelet[key] = kubelet_setting(key, match[1])
        return found

    @classmethod
    def _from_toml(cls, settings: dict[str, Any]) -> "UserData":
        labels = {key: str(value) for key, value in settings.get("node-labels", {}).items()}
        max_pods = settings.get("max-pods")
        found = cls(labels, max_pods=max_pods if isinstance(max_pods, int) else None, os="bottlerocket")
        found.cluster = str(settings.get("cluster-name") or "") or None
        found.kubelet = {
            key: kubelet_setting(key, settings.get(at.bottlerocket)) for key, at in NAMES.items()
        }
        for key, values in settings.get("node-taints", {}).items():
            for value in [values] if isinstance(values, str) else values:
                found._add_taint(f"{key}={value}")
        return found

    def _items(self, flag: str, text: str) -> list[str]:
        items = [item for value in re.findall(_FLAG.format(flag), text) for item in value.split(",") if item]
        literal = [item for item in items if _LITERAL.fullmatch(item)]
        self.computed |= literal != items
        return [item for item in literal if not item.startswith("eks.amazonaws.com/")]  # EKS's own

    def _add_taint(self, text: str) -> None:
        if taint := parse_taint(text):
            self.taints.append(taint)
        else:
            self.computed = True

    def summary(self) -> str:
        left = " Some labels or taints in it could not be read; add them by hand." if self.computed else ""
        return (
            "only its literal labels, taints, max pods and aws.kubelet were read. Put what else it does in "
            f"aws.preScript, aws.postScript, aws.kubeletArgs or aws.bottlerocket.{left}"
        )


def os_of(ami_type: str | None) -> str | None:
    """The `os` of an AMI type. None for the default."""
    known = image(ami_type or "")
    return known.family if known and known.family != "al2023" else None


def uses_spot(mix: Block, share_key: str, base_key: str) -> bool:
    """Whether an instances distribution has any spot nodes. The keys name its on-demand share and base."""
    share = mix.whole(share_key)
    if share is None or share >= 100:
        return False
    if mix.whole(base_key) or share:
        mix.remark("mixes on-demand and spot nodes; the pool is all spot. Add a pool for the rest")
    return True


def reservation_key(market: Block, type_key: str) -> str:
    """The setting that takes a reservation's id, which depends on the market that the nodes come from."""
    if market.peek(type_key) != "capacity-block":
        return "capacityReservationId"
    market.skip(type_key)
    return "capacityBlockId"


def disk(volume: Block, type_key: str, iops_key: str, throughput_key: str, kms_key: str) -> Entry:
    """A volume's settings, without gp3's defaults. A figure that its type does not take stays unread."""
    kind = (volume.text(type_key) or "gp3").lower()
    iops = volume.whole(iops_key) if kind in ("gp3", "io1", "io2") else None
    throughput = volume.whole(throughput_key) if kind == "gp3" else None
    return {
        "type": unless(kind, "gp3"),
        "iops": iops if iops and (kind, iops) != ("gp3", 3000) else None,
        "throughput": unless(throughput, 0, 125),
        "kmsKeyId": volume.text(kms_key),
    }


def max_unavailable(count: int | None, percentage: int | None) -> Entry:
    return {"maxUnavailable": f"{percentage}%" if percentage else unless(count, 0, 1)}


def fargate_selectors(profile: Block, key: str) -> list[Entry]:
    return [
        pruned({"namespace": selector.text("namespace"), "labels": selector.pairs("labels")})
        for selector in profile.blocks(key)
    ]
