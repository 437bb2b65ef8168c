"""A pool's AKSNodeClass, and the images of its nodes. The class cannot name one: AKS chooses it."""

import re
from collections.abc import Mapping
from typing import Any

from nodepools.clouds.aks.definition import MAX_PODS, subnet_id
from nodepools.clouds.aks.nodes import node_class_disk_gb
from nodepools.discovery.live import LivePool
from nodepools.spec import Pool
from nodepools.spec.grants import at
from nodepools.upgrades.releases import order

TYPE = "kubernetes:karpenter.azure.com/v1beta1:AKSNodeClass"
_IMAGE_ID = r"(?i).*galleries/([^/]+)/images/([^/]+)/versions/([^/]+)"


def spec(pool: Pool, recorded: Mapping[str, Any] | None) -> dict[str, Any]:
    """`recorded` is the class in state. It keeps its disk, whose default follows from the catalog."""
    azure = pool.spec.azure
    return _given(
        {
            "imageFamily": "AzureLinux" if pool.os == "azurelinux" else "Ubuntu",
            "osDiskSizeGB": int(at(recorded, "spec.osDiskSizeGB") or node_class_disk_gb(pool)),
            "maxPods": pool.spec.max_pods or MAX_PODS,
            "vnetSubnetID": subnet_id(pool),
            "fipsMode": "FIPS" if azure.fips else None,
            "security": {"encryptionAtHost": True} if azure.host_encryption else None,
            "gpu": None if azure.gpu_driver else {"mode": "None"},
            "kubelet": _kubelet(pool) or None,
            "tags": pool.tags,
        }
    )


def _kubelet(pool: Pool) -> dict[str, Any]:
    own = pool.spec.azure.kubelet
    return _given(
        {
            "cpuManagerPolicy": own.cpu_manager_policy,
            "cpuCFSQuota": own.cpu_cfs_quota,
            "cpuCFSQuotaPeriod": own.cpu_cfs_quota_period,
            "topologyManagerPolicy": own.topology_manager_policy,
            "imageGCHighThresholdPercent": own.image_gc_high_threshold,
            "imageGCLowThresholdPercent": own.image_gc_low_threshold,
            "allowedUnsafeSysctls": list(own.allowed_unsafe_sysctls or ()) or None,
            "containerLogMaxSize": own.container_log_max_size_mb and f"{own.container_log_max_size_mb}Mi",
            "containerLogMaxFiles": own.container_log_max_files,
            "podPidsLimit": own.pod_max_pids,
        }
    )


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _image_name(id_: str) -> str:
    """As an agent pool's `nodeImageVersion` spells it. A claim has either that or the gallery's id."""
    return "-".join(found.groups()) if (found := re.fullmatch(_IMAGE_ID, id_)) else id_


def _release(image: str) -> list[int]:
    return order(image.rpartition("-")[2])


def oldest_image(pool: LivePool) -> str:
    """Empty while the pool has no node."""
    ids = filter(None, (at(claim, "status.imageID") for claim in pool.raw["claims"]))
    return min(map(_image_name, ids), key=_release, default="")


def newest_image(pool: LivePool) -> str:
    """What a node in the oldest one's place would boot. The class lists an image for each kind of size."""
    own = oldest_image(pool)
    offered = [_image_name(each["id"]) for each in at(pool.raw["nodeClass"], "status.images") or ()]
    alike = [name for name in offered if name.rpartition("-")[0] == own.rpartition("-")[0]]
    return max([own, *alike], key=_release)
