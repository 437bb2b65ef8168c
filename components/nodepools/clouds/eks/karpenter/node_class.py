"""A pool's EC2NodeClass. It names its image, subnets and groups by id, so that nothing drifts by itself."""

from collections.abc import Mapping
from typing import Any

import pulumi

from nodepools.clouds.eks import images, launch_template, userdata
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.userdata.join import max_pods
from nodepools.spec import Pool
from nodepools.spec.grants import at

TYPE = "kubernetes:karpenter.k8s.aws/v1:EC2NodeClass"
_FAMILIES = {"al2023": "AL2023", "bottlerocket": "Bottlerocket"}
_EBS_KEYS = {
    "volume_type": "volumeType",
    "iops": "iops",
    "throughput": "throughput",
    "kms_key_id": "kmsKeyID",
}


def image_of(node_class: Mapping[str, Any] | None) -> str | None:
    terms = at(node_class, "spec.amiSelectorTerms")
    return terms[0].get("id") if terms else None


def spec(
    context: EksBuildContext,
    pool: Pool,
    *,
    image_id: str,
    security_groups: list[pulumi.Input[str]],
    instance_profile: pulumi.Input[str],
) -> dict[str, Any]:
    own = pool.spec.aws
    groups = [context.plane.security_group_id] if own.cluster_security_group else []
    user_data = userdata.render(pool, None, hold=True)
    is_secret = user_data and context.secrets.within(pool.spec.model_dump())
    limit = max_pods(pool)
    settings = {
        "amiFamily": _FAMILIES[images.family(pool)],
        "amiSelectorTerms": [{"id": image_id}],
        "subnetSelectorTerms": [{"id": id_} for id_ in context.network.for_pool(pool)],
        "securityGroupSelectorTerms": [{"id": id_} for id_ in (*groups, *security_groups)],
        "instanceProfile": instance_profile,
        "associatePublicIPAddress": own.public_ip,
        "blockDeviceMappings": [_mapping(pool, disk) for disk in launch_template.disks(pool)],
        "instanceStorePolicy": "RAID0" if own.local_disks == "raid0" else None,
        "detailedMonitoring": own.monitoring,
        "metadataOptions": {
            "httpEndpoint": "enabled",
            "httpProtocolIPv6": "disabled",
            "httpTokens": "required",
            "httpPutResponseHopLimit": own.imds_hop_limit,
        },
        # Karpenter writes a pod limit of its own over that in the user data.
        "kubelet": None if limit is None else {"maxPods": limit},
        "userData": pulumi.Output.secret(user_data) if is_secret else user_data,
        "tags": launch_template.instance_tags(pool),
    }
    return {key: value for key, value in settings.items() if value is not None}


def _mapping(pool: Pool, disk: Any) -> dict[str, Any]:
    """From a launch template's. The `rootVolume` is the one that Karpenter counts as pods' storage."""
    ebs = {name: disk["ebs"][key] for key, name in _EBS_KEYS.items() if key in disk["ebs"]}
    ebs |= {"volumeSize": f"{disk['ebs']['volume_size']}Gi", "encrypted": True, "deleteOnTermination": True}
    device = disk["device_name"]
    return {"deviceName": device, "ebs": ebs, "rootVolume": device == images.data_device(pool)}
