"""A cluster's own settings: what config asks for, what was last deployed, and what the cloud has."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nodepools.discovery import names
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.settings import Difference, agrees, drift
from nodepools.discovery.state import Outputs, State
from nodepools.spec import Cluster
from nodepools.spec.fields import Model, settings
from nodepools.spec.generation import plain
from nodepools.spec.grants import at


class ClusterSettings:
    """The cloud's `watched_settings`, by config path.

    One that config has never set is left to the cloud, and is in neither map. One that has been removed
    stays, with its default, so that the cloud can be told to undo it.
    """

    def __init__(self, cluster: Cluster, state: State) -> None:
        self._cluster, self._state = cluster, state
        self._agree = partial(agrees, cluster.cloud)
        self.name = names.logical("settings", cluster.owner)
        """The name of the component that records them."""
        recorded = state.get(names.SETTINGS, self.name) or {}
        self.deployed: dict[str, Any] = recorded.get("settings") or {}
        # The engine drops an output that is null, so the paths are recorded beside the values.
        paths = recorded.get("paths") or ()
        self.wanted: dict[str, Any] = {
            item.key: _as_data(item.value)
            for item in settings(cluster.spec)
            if item.key in cluster.cloud.watched_settings and (not item.is_default or item.key in paths)
        }

    @property
    def to_record(self) -> dict[str, Any]:
        """The next run's `deployed`. The engine saves it even if --target skips the cluster."""
        return self.deployed if self._state.run.is_targeted else self.wanted

    def drift(self, live: LiveCluster) -> list[Difference]:
        return drift(self.wanted, self.deployed, live.settings, self._agree)

    def changed_by_hand(
        self, live: LiveCluster, read: Callable[[Outputs], dict[str, Any]]
    ) -> list[Difference]:
        """Drift in the settings that are sent even where config leaves them out, such as the API's ranges.

        `read` gives them by config path, from the cloud's description of the cluster or from its state.
        """
        cluster = self._cluster
        if (recorded := self._state.cluster(cluster.spec.cloud, cluster.owner)) is None:
            return []
        actual, in_state = read(live.raw), read(recorded)
        # A refresh records edits by hand in the cluster's state, so the config of the last run comes first.
        last_run = self._state.last_run(cluster.owner)
        wanted, deployed = {}, {}
        for item in settings(cluster.spec):
            if item.key in actual:
                before = at(last_run["spec"], item.key) if "spec" in last_run else in_state.get(item.key)
                deployed[item.key] = _as_data(item.default) if before is None else before
                wanted[item.key] = _as_data(item.value)
        return drift(wanted, deployed, actual, self._agree)


def _as_data(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True) if isinstance(value, Model) else plain(value)
