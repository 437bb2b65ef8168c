"""Keeps a run within 2 GB of memory: how much it reads and places, and what it drops of each object."""

import sys
from typing import Any

from nodepools.scheduling import Object
from nodepools.spec import UserError

MIB = 2**20
BYTES = 256 * MIB
FILES = 100_000
"""In the folders that are searched, of any type."""
OBJECTS = 200_000
OBJECT_BYTES = 16 * MIB
"""Kubernetes stores no object over 1.5 MiB, but indentation can make its text several times as long."""
OBJECT_VALUES = 500_000
YAML_VALUES = 20_000_000
KEPT_VALUES = 5_000_000
DEPTH = 150
NODE_TERMS = 1000
PODS = 30_000
POD_BYTES = 2000
"""A pod counts once more for each time that its labels and scheduling rules are this long."""
NODES = 10_000

LESS = "give only the workloads and what they need, or one namespace at a time"
_TEXT_PER_VALUE = 64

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


def weight(text: str) -> int:
    """How many values a text counts as."""
    return 1 + len(text) // _TEXT_PER_VALUE


class Budget:
    """Counts the objects and YAML values that are read, and the values that stay in memory."""

    def __init__(self, fix: str = LESS) -> None:
        self._fix = fix
        self._objects = self._values = self.yaml_values = 0

    def count(self, source: str) -> None:
        self._objects += 1
        if self._objects > OBJECTS:
            raise UserError(
                f"{source}: there are more than {OBJECTS:,} objects, which is the limit; {self._fix}"
            )

    def keep(self, value: Any, source: str, depth: int = 0) -> Any:
        """A copy that shares its texts with the other copies."""
        self._values += weight(value) if isinstance(value, str) else 1
        if self._values > KEPT_VALUES:
            raise UserError(f"{source}: the workloads pass the limit of {KEPT_VALUES:,} values; {self._fix}")
        if depth > DEPTH:
            raise UserError(f"{source}: nested too deeply, past the limit of {DEPTH} levels; flatten it")
        if isinstance(value, str):
            return sys.intern(value)
        if isinstance(value, dict):
            return {self.keep(key, source): self.keep(each, source, depth + 1) for key, each in value.items()}
        if isinstance(value, list):
            return [self.keep(each, source, depth + 1) for each in value]
        return value


def trimmed(item: Object) -> Object:
    """A copy without the bulky parts that have no bearing on where pods run.

    Whatever has the wrong type stays, for the reader to refuse.
    """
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
