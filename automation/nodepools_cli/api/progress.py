"""The engine's steps, as the progress of clusters and pools."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from pulumi.automation import OpType, StepEventMetadata

from nodepools.discovery import names
from nodepools.run.progress import Progress, Stage
from nodepools_cli.api.plan import ClusterPlan

MAIN_TYPES = {*names.CLUSTER_TYPES.values(), *names.POOL_TYPES.values()}
_COMPONENTS = {*names.CLUSTER_COMPONENTS.values(), names.POOL_COMPONENT}
_STAGES: dict[OpType, Stage] = {
    OpType.CREATE: "creating",
    OpType.CREATE_REPLACEMENT: "updating",
    OpType.UPDATE: "updating",
    OpType.DELETE: "deleting",
    OpType.DELETE_REPLACED: "updating",
    OpType.IMPORT: "importing",
}
Place = tuple[str, str]
"""The keys of a cluster and a pool. A cluster's own resources have no pool, and a user's have neither."""
_KARPENTER_PART = re.compile(
    r"[:$](Release|Queue(Policy)?|Event(Rule|Target)|Role(Policy)?|PodIdentityAssociation)::karpenter-[^:]*$"
)


def is_karpenters(urn: str) -> bool:
    """Whether a resource is a part of the controller that a cluster's component installs."""
    types = urn.split("::", 3)[2].split("$")
    return (
        len(types) > 1
        and types[-2] in names.CLUSTER_COMPONENTS.values()
        and bool(_KARPENTER_PART.search(urn))
    )


def _is_work(step: StepEventMetadata) -> bool:
    state = step.new or step.old
    return bool(step.op in _STAGES and state and state.custom and not step.type.startswith("pulumi:"))


class StepProgress:
    """Follows one update. The `preview` says which steps are to come, and whose a deleted resource is.

    An update cannot say the latter, since it deletes a resource before its parent.
    """

    def __init__(self, tell: Callable[[Progress], None], preview: Iterable[StepEventMetadata]) -> None:
        self.tell = tell
        self._known = {step.urn: step for step in preview}
        self._to_come: dict[Place, set[str]] = defaultdict(set)
        self._running: dict[Place, dict[str, str]] = defaultdict(dict)
        self._stages: dict[str, Stage] = {}
        """By the URN of a component. Its main resource names the stage for all that are beside it."""
        for step in filter(_is_work, self._known.values()):
            component, place = self._owner(step)
            self._to_come[place].add(step.urn)
            if component and step.type in MAIN_TYPES:
                self._stages[component.urn] = _STAGES[step.op]

    def announce(self, clusters: Iterable[ClusterPlan]) -> None:
        for cluster in clusters:
            if cluster.action != "none":
                self.tell(Progress(cluster=cluster.name, stage="pending"))
            for pool in cluster.pools:
                if pool.action != "none":
                    self.tell(Progress(cluster=cluster.name, pool=pool.name, stage="pending"))

    def step(self, step: StepEventMetadata, *, done: bool, retained: bool = False) -> None:
        self._known.setdefault(step.urn, step)
        if not _is_work(step):
            return
        component, place = self._owner(step)
        running = self._running[place]
        stage: Stage | None
        if done:
            running.pop(step.urn, None)
            self._to_come[place].discard(step.urn)
            stage = None if running or self._to_come[place] else "done"
        else:
            kind = "Karpenter" if is_karpenters(step.urn) else step.type.rpartition(":")[2]
            running[step.urn] = f"{'releasing' if retained else _STAGES[step.op]} {kind}"
            stage = "releasing" if retained and step.type in MAIN_TYPES else self._stage(component)
        waiting = ", ".join(sorted(set(running.values())))
        if not running and stage != "done":
            waiting = "waiting for other resources"
        self.tell(Progress(cluster=place[0], pool=place[1], stage=stage, waiting=waiting))

    def fail(self, step: StepEventMetadata) -> None:
        if _is_work(step):
            _, (cluster, pool) = self._owner(step)
            self.tell(Progress(cluster=cluster, pool=pool, stage="failed", waiting=""))

    def _stage(self, component: StepEventMetadata | None) -> Stage:
        if component is None:
            return "updating"
        return self._stages.get(component.urn) or _STAGES.get(component.op, "updating")

    def _owner(self, step: StepEventMetadata) -> tuple[StepEventMetadata | None, Place]:
        """The nearest pool or cluster component above a resource."""
        found: StepEventMetadata | None = step
        while found and (state := found.new or found.old):
            if found.type in _COMPONENTS:
                # An input that is not text holds a secret.
                key = value if isinstance(value := (state.inputs or {}).get("key"), str) else "[secret]"
                if found.type != names.POOL_COMPONENT:
                    return found, (key, "")
                parent = self._known.get(state.parent)
                return found, (self._owner(parent)[1][0] if parent else "", key)
            found = self._known.get(state.parent)
        return None, ("", "")
