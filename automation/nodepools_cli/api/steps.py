"""A preview's steps, as a tree of resources."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pulumi.automation import OpType, StepEventMetadata

from nodepools import clouds
from nodepools.discovery.live import tag_map
from nodepools.run.engine import SECRET_SIGNATURE
from nodepools.spec.resolved import HANDOVER_TAG
from nodepools_cli.api.events import short_name
from nodepools_cli.api.plan import Step
from nodepools_cli.api.progress import is_karpenters
from nodepools_cli.api.state import KUBERNETES_PROVIDER

_SHOWN = (OpType.CREATE, OpType.UPDATE, OpType.DELETE, OpType.REPLACE, OpType.IMPORT)
_CLOUD_BY_TYPE = {cloud.cluster_type: cloud for cloud in clouds.all_clouds()}
_MINOR_VERSION_INPUTS = {key for cloud in clouds.all_clouds() for key in cloud.minor_version_inputs}
_KIND_BY_TYPE = {kind.resource_type: kind for kind in clouds.all_kinds()}


def _masked(value: Any) -> Any:
    if isinstance(value, Mapping):
        return (
            "[secret]" if SECRET_SIGNATURE in value else {key: _masked(item) for key, item in value.items()}
        )
    return [_masked(item) for item in value] if isinstance(value, list) else value


def _users_tags(inputs: dict[str, Any]) -> dict[str, str]:
    return {key: tag for key, tag in tag_map(inputs.get("tags")).items() if not key.startswith("nodepools-")}


@dataclass
class PlannedResource:
    """One resource in the preview. `old` and `new` are its inputs, and are empty where it does not exist."""

    step: StepEventMetadata
    children: list["PlannedResource"] = field(default_factory=list)

    @property
    def old(self) -> dict[str, Any]:
        state = self.step.old if self.step.op != OpType.CREATE else None
        return dict(_masked(state.inputs or {})) if state else {}

    @property
    def new(self) -> dict[str, Any]:
        state = self.step.new if self.step.op != OpType.DELETE else None
        return dict(_masked(state.inputs or {})) if state else {}

    @property
    def old_outputs(self) -> dict[str, Any]:
        return dict(_masked(self.step.old.outputs or {})) if self.step.old else {}

    @property
    def changed(self) -> set[str]:
        """The top-level properties that an update changes."""
        if self.step.op not in (OpType.UPDATE, OpType.REPLACE):
            return set()
        paths = [*(self.step.diffs or ()), *(self.step.detailed_diff or ())]
        old, new = self.old, self.new
        reported = {path.replace("[", ".").partition(".")[0] for path in paths}
        found = reported or {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        # A refresh records the patch that the cloud took. Asking for its minor again changes nothing.
        return found - {
            key for key in _MINOR_VERSION_INPUTS if str(old.get(key)).startswith(f"{new.get(key)}.")
        }

    def walk(self) -> Iterator["PlannedResource"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def is_real_change(self) -> bool:
        """False for components, and for updates that only do our own bookkeeping."""
        state = self.step.new or self.step.old
        if self.step.op not in _SHOWN or not (state and state.custom):
            return False
        if self.step.op != OpType.UPDATE:
            return True
        changed, old, new = self.changed, self.old, self.new
        if (cloud := _CLOUD_BY_TYPE.get(self.step.type)) and cloud.bookkeeping_inputs:
            return not changed.issubset(cloud.bookkeeping_inputs)
        if self.step.type == KUBERNETES_PROVIDER and "clusterIdentifier" in new:
            return not changed <= {"kubeconfig"}  # Fresh credentials for the same cluster.
        if not (kind := _KIND_BY_TYPE.get(self.step.type)):
            return True
        # We send an autoscaled pool's live count back as it is.
        if new.get("enableAutoScaling") or new.get("autoScale") or new.get("minSize") != new.get("maxSize"):
            changed -= {kind.count_input}
        if _users_tags(old) == _users_tags(new) and old.get("tags") != new.get("tags"):
            changed -= {"tags", "tagsAll"}
        # The update that follows a shrink reads the handover's tag into state, just before that is removed.
        recorded = tag_map(self.old_outputs.get("tags"))
        if recorded.pop(HANDOVER_TAG, None) and recorded == tag_map(new.get("tags")):
            changed -= {"tags", "tagsAll"}
        return bool(changed)

    def as_step(self) -> Step:
        changed = self.changed
        if self.step.op == OpType.UPDATE and (cloud := _CLOUD_BY_TYPE.get(self.step.type)):
            changed = changed.difference(cloud.bookkeeping_inputs)
        kind = self.step.type.rpartition(":")[2]
        urn = self.step.urn
        return Step(self.step.op.value, short_name(urn), tuple(sorted(changed)), kind, is_karpenters(urn))


def resources(steps: list[StepEventMetadata]) -> list[PlannedResource]:
    """Every resource, linked to its children. Of a replacement's three steps, only `replace` is kept."""
    found = {step.urn: PlannedResource(step) for step in steps if step.op in _SHOWN or step.op == OpType.SAME}
    for resource in found.values():
        state = resource.step.new or resource.step.old
        if state and state.parent in found:
            found[state.parent].children.append(resource)
    return list(found.values())
