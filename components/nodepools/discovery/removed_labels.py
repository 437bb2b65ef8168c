"""The labels that pools have lost, on a cloud that leaves them on the nodes."""

from typing import TYPE_CHECKING

from nodepools.discovery import names
from nodepools.discovery.state import State
from nodepools.spec import Cluster

if TYPE_CHECKING:
    from nodepools.discovery.changes import PoolChange


class RemovedLabels:
    """Records the labels to take off nodes. Once a pool is updated, only state knows which it had.

    A component's outputs can be saved once a run, so there are two. `due` lists the labels before any pool
    is updated, and `done` takes the same serial number once the nodes have lost them.
    """

    def __init__(self, cluster: Cluster, state: State) -> None:
        self._cluster = cluster
        self.due_name = names.logical("labels-due", cluster.owner)
        self.done_name = names.logical("labels-done", cluster.owner)
        due = state.get(names.REMOVED_LABELS, self.due_name)
        self.in_state = due is not None
        self.serial = int((state.get(names.REMOVED_LABELS, self.done_name) or {}).get("serial", 0))
        """That of the last removal which was finished."""
        self._unfinished = due.get("pools", {}) if due and due.get("serial", 0) > self.serial else {}

    def of(self, change: "PoolChange") -> dict[str, str]:
        """Those that we gave the pool and that it will not have after this run, with their values."""
        if change.live is None or not self._cluster.cloud.node_model().keeps_removed_labels:
            return {}
        kept = change.pool.labels if change.is_sent else change.live.labels | change.pool.labels
        # A failed run may leave no settings on record. An adopted pool's state has others' labels too.
        deployed = change.deployed or (None if change.pool.spec.adopt else change.recorded) or {}
        ours = self._unfinished.get(change.pool.cloud_name, {}) | (deployed.get("labels") or {})
        return {key: change.live.labels.get(key, value) for key, value in ours.items() if key not in kept}
