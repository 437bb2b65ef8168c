"""The stack's own state, as the program sees it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from nodepools.discovery import names
from nodepools.discovery.live import LiveCluster
from nodepools.run import engine
from nodepools.run.kind import Run

Outputs = dict[str, Any]


class State:
    """The outputs of each resource that earlier runs left, by type and name. Secrets are in clear."""

    def __init__(self, resources: Mapping[str, Any], run: Run | None = None) -> None:
        self.run = run or Run()
        """The run that has read it."""
        self._by_type: dict[str, dict[str, Outputs]] = defaultdict(dict)
        self.retained_on_delete: Collection[tuple[str, str]] | None = None
        """The type and name of each resource that the engine will not really delete; None if unknown."""
        self.last_tried: dict[str, Any] = {}
        """By owner, the spec that an edited cluster had when a run last began, even one that failed."""
        self.first_seen: dict[str, LiveCluster] = {}
        """By owner, each cluster as this run found it before it changed anything."""
        self.urns = list(resources)
        for urn, resource in resources.items():
            self._by_type[resource["type"]][urn.split("::", 3)[3]] = resource.get("outputs") or {}

    def all(self, type_: str) -> dict[str, Outputs]:
        return self._by_type[type_]

    def get(self, type_: str, name: str) -> Outputs | None:
        return self._by_type[type_].get(name)

    def pool_settings(self, name: str) -> dict[str, Any] | None:
        """The settings of a pool's last successful deployment, by its Pulumi name."""
        return (self.get(names.POOL_COMPONENT, name) or {}).get("settings")

    def last_run(self, owner: str) -> Outputs:
        """The `spec` of the last run that made its pools, and the names of those that were `leaving`."""
        return self.get(names.PROTECTION, names.logical("protection", owner)) or {}

    def cluster(self, cloud: str, owner: str) -> Outputs | None:
        return self.get(names.CLUSTER_TYPES[cloud], names.cluster_resource(cloud, owner))


@engine.once_per_run
def stack_state() -> State:
    """The state that this run began with."""
    return State(engine.run_sync(engine.read_stack_resources()), engine.current_run())
