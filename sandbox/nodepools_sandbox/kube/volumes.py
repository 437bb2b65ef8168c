"""The cloud's disk driver. Disks stay in the zone of their first use, and attach to their pod's node."""

import hashlib
from collections.abc import Iterator

from nodepools_sandbox.control_plane.api import Api, Object, ignoring
from nodepools_sandbox.kube.nodes import NODES, has_ended, pods_on

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
DETACH_SECONDS = "sandbox.nodepools/detach-seconds"
_DRIVER = "disk.sandbox.nodepools"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ZONE = "topology.kubernetes.io/zone"

DEFAULT_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "sandbox", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": _DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}


def awaits_disk(claim: Object) -> bool:
    """Has the scheduler chosen a node for this claim, of whichever class, that still has no volume?"""
    return _SELECTED_NODE in claim["metadata"].get("annotations", {}) and "volumeName" not in claim["spec"]


def provision(api: Api, claim: Object) -> None:
    """Make the claim's volume. The controller manager then binds the two."""
    metadata, wanted = claim["metadata"], claim["spec"]
    node = api.get(f"{NODES}/{metadata['annotations'][_SELECTED_NODE]}")
    spec = {
        "capacity": wanted["resources"]["requests"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "csi": {"driver": _DRIVER, "volumeHandle": metadata["uid"]},
        **{key: wanted.get(key) for key in ("accessModes", "storageClassName", "volumeMode")},
    }
    if (zone := node["metadata"].get("labels", {}).get(_ZONE, "0")) != "0":  # AKS says 0 for no zone
        in_zone = {"matchExpressions": [{"key": _ZONE, "operator": "In", "values": [zone]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [in_zone]}}
    api.create("/api/v1/persistentvolumes", {"metadata": {"name": f"pvc-{metadata['uid']}"}, "spec": spec})


def attach(api: Api, pod: Object, detach_seconds: float) -> None:
    """Make a VolumeAttachment for each of the pod's CSI volumes, as the attach-detach controller would."""
    node = pod["spec"]["nodeName"]
    for name, volume in _attachments(api, pod):
        spec = {
            "attacher": volume["spec"]["csi"]["driver"],
            "nodeName": node,
            "source": {"persistentVolumeName": volume["metadata"]["name"]},
        }
        metadata = {"name": name, "annotations": {DETACH_SECONDS: str(detach_seconds)}}
        with ignoring(409):
            api.create(ATTACHMENTS, {"metadata": metadata, "spec": spec})
            api.patch(f"{ATTACHMENTS}/{name}/status", {"status": {"attached": True}})


def detach_if_unused(api: Api, attachment: Object) -> None:
    in_use = {
        name
        for pod in pods_on(api, attachment["spec"]["nodeName"])
        if not has_ended(pod)
        for name, _ in _attachments(api, pod)
    }
    if (name := attachment["metadata"]["name"]) not in in_use:
        api.delete(f"{ATTACHMENTS}/{name}")


def claim_names(pod: Object) -> list[str]:
    return [
        volume.get("persistentVolumeClaim", {}).get("claimName")
        or f"{pod['metadata']['name']}-{volume['name']}"
        for volume in pod["spec"].get("volumes", ())
        if "persistentVolumeClaim" in volume or "ephemeral" in volume
    ]


def _attachments(api: Api, pod: Object) -> Iterator[tuple[str, Object]]:
    """The pod's CSI volumes, each with the name of its attachment to the pod's node."""
    for name in claim_names(pod):
        with ignoring(404):
            claim = api.get(
                f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims/{name}"
            )
            if not (bound := claim["spec"].get("volumeName")):
                continue
            volume = api.get(f"/api/v1/persistentvolumes/{bound}")
            if csi := volume["spec"].get("csi"):
                identity = csi["volumeHandle"] + csi["driver"] + pod["spec"]["nodeName"]
                yield f"csi-{hashlib.sha256(identity.encode()).hexdigest()}", volume
