"""Drops the bulky parts of an object that have no bearing on where pods run."""

from typing import Any

from nodepools_cli.fit.documents import Object

_OF_METADATA = ("managedFields", "resourceVersion", "creationTimestamp", "generation", "finalizers")
_ANNOTATIONS = ("autoscaling.", "storageclass.", "argocd.argoproj.io/tracking-id")
_OF_CONTAINER = (
    "env", "envFrom", "args", "command", "volumeMounts", "securityContext", "lifecycle", "livenessProbe",
    "readinessProbe", "startupProbe", "terminationMessagePath", "terminationMessagePolicy", "image",
    "imagePullPolicy",
)  # fmt: skip
_LOCAL_VOLUMES = {"projected", "configMap", "secret", "downwardAPI", "emptyDir", "hostPath"}
_NESTED = ("spec", "template", "jobTemplate")
_MOST_NESTED = 6


def trimmed(item: Object) -> Object:
    """A copy without those parts. Whatever has the wrong type stays, for the reader to refuse."""
    found = dict(_trimmed(item, 0))
    if isinstance(status := item.get("status"), dict):
        found["status"] = {"phase": status.get("phase")}
        if item.get("kind") == "Job":
            found["status"]["conditions"] = status.get("conditions")
        elif item.get("kind") == "Node":
            found["status"]["allocatable"] = status.get("allocatable")
    return found


def _trimmed(part: Any, depth: int) -> Any:
    if not isinstance(part, dict) or depth > _MOST_NESTED:
        return part
    part = {key: _trimmed(value, depth + 1) if key in _NESTED else value for key, value in part.items()}
    if isinstance(part.get("metadata"), dict):
        part["metadata"] = metadata = _without(part["metadata"], _OF_METADATA)
        if isinstance(annotations := metadata.get("annotations"), dict):
            metadata["annotations"] = {k: v for k, v in annotations.items() if k.startswith(_ANNOTATIONS)}
    for key in ("containers", "initContainers"):
        if isinstance(part.get(key), list):
            part[key] = [_without(each, _OF_CONTAINER) for each in part[key]]
    if isinstance(part.get("volumes"), list):
        part["volumes"] = [
            {} if isinstance(each, dict) and each.keys() & _LOCAL_VOLUMES else each
            for each in part["volumes"]
        ]
    return part


def _without(part: Any, keys: tuple[str, ...]) -> Any:
    return {key: value for key, value in part.items() if key not in keys} if isinstance(part, dict) else part
