"""What a run will ask of one cluster's cloud, from which each cloud works out the rights that it needs."""

from collections.abc import Mapping
from typing import Any

from nodepools.discovery.changes import Changes
from nodepools.spec.grants import at


class Work:
    """In doubt a step is left out, since a right that is not needed must block nothing.

    `spec` is config as JSON data, as state records it.
    """

    def __init__(
        self, changes: Changes, spec: Mapping[str, Any], *, replaces_nodes: bool, has_bootstrap_pool: bool
    ) -> None:
        self.changes, self._spec = changes, spec
        cluster = changes.cluster
        self.makes_cluster = changes.live is None and not (cluster.spec.existing or changes.unread)
        self.pools_sent = [item for item in changes.pools.values() if item.live is None or item.is_sent]
        bootstrap = cluster.cloud.bootstrap_pool
        deletes_bootstrap = bootstrap and not bootstrap.size and (self.makes_cluster or has_bootstrap_pool)
        self.deletes_pools = bool(changes.to_delete or deletes_bootstrap)
        in_waves = any(item.waves for item in changes.pools.values())
        shrinks = any(item.excess_nodes for item in changes.shrinking)
        self.removes_nodes = replaces_nodes or in_waves or shrinks
        self.edits_pools = bool(self.pools_sent or changes.to_delete or self.removes_nodes)
        rolls = changes.also_rolled or any(item.rolls for item in changes.pools.values())
        self.moves_pods = bool(changes.to_delete or self.removes_nodes or rolls)

    def __bool__(self) -> bool:
        return self.makes_cluster or self.edits_pools or self.deletes_pools or self.edits_cluster()

    def before_and_after(self, path: str) -> tuple[Any, Any]:
        """A cluster setting as it was last deployed, and as it is wanted. None is its default."""
        deployed = {} if self.makes_cluster else self.changes.last_run.get("spec", self._spec)
        return at(deployed, path), at(self._spec, path)

    def edits_cluster(self, *apart: str) -> bool:
        """Whether the cluster's resource is sent. The keys `apart`, of the cloud's block, are not in it."""
        cluster = self.changes.cluster
        if cluster.spec.existing:
            return False
        before, after = self.before_and_after(cluster.cloud.name)
        own = [f"{cluster.cloud.name}.{key}" for key in {*(before or ()), *(after or ())} - set(apart)]
        pairs = map(self.before_and_after, ("version", "tags", "autoscaler", *own))
        return self.makes_cluster or any(old != new for old, new in pairs)
