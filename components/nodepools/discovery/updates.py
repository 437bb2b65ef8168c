"""What the engine will send to a live pool, and whether the cloud then renews its nodes."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from nodepools.discovery.live import LiveCluster, LivePool, tag_map
from nodepools.discovery.settings import differences
from nodepools.discovery.state import Outputs, State
from nodepools.spec import Cluster
from nodepools.spec.resolved import HANDOVER_TAG

if TYPE_CHECKING:
    from nodepools.discovery.changes import PoolChange

Selectors = list[tuple[str, dict[str, str]]]
"""Each is a namespace, and the labels that a pod in it must have."""


class Updates(ABC):
    """Predicts the updates of one live cluster, as the run first found it. Each cloud has a subclass.

    The engine compares config with state, and with the cloud only if it refreshes. So does this. The pools
    that it is asked about are both live and in state.
    """

    def __init__(self, cluster: Cluster, state: State, live: LiveCluster) -> None:
        self.cluster, self.state, self.live = cluster, state, live

    def is_sent(self, change: "PoolChange", live: LivePool, recorded: Outputs) -> bool:
        """Whether this run sends the pool. Most providers send all of it when any part differs."""
        if change.deployed is None or live.failed or HANDOVER_TAG in tag_map(recorded.get("tags")):
            return True
        if change.waves:
            return True
        if change.pool.spec.adopt:
            return not change.steady
        if self.state.run.refreshes and (
            live.closed or HANDOVER_TAG in live.tags or differences(change.settings, live)
        ):
            return True
        paths = change.deployed.keys() | change.settings.keys()
        edited = {path for path in paths if change.deployed.get(path) != change.settings.get(path)}
        if edited and HANDOVER_TAG in live.tags:  # Any edit sends that tag along.
            return True
        return any(map(self.is_input, edited)) or self.state_differs(change, recorded)

    def is_input(self, path: str) -> bool:
        """Whether an edit to this pool setting reaches the provider."""
        return not path.startswith("rollout.")

    @abstractmethod
    def state_differs(self, change: "PoolChange", recorded: Outputs) -> bool:
        """Whether state has other settings than config, as when a refresh has recorded an edit by hand."""

    def rolls(self, change: "PoolChange", live: LivePool, recorded: Outputs) -> bool:
        """Whether the pool's own update renews its nodes."""
        return False

    def rolls_every_pool(self) -> bool:
        """Whether the cluster's update renews all nodes, those of pools that are not in config too."""
        return False

    def serverless_removed(self) -> dict[str, Selectors]:
        """By name, the profiles for pods without nodes that this run deletes."""
        return {}
