"""A cluster's own settings: what config asks for, what was last deployed, and what the cloud has."""

from collections.abc import Callable
from typing import Any

from nodepools.discovery import names
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.settings import Difference, folded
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
        self._cluster, self._cloud, self._state = cluster, cluster.cloud, state
        self.name = names.logical("settings", cluster.owner)
        """The name of the component that records them."""
        recorded = state.get(names.SETTINGS, self.name) or {}
        self.deployed: dict[str, Any] = recorded.get("settings") or {}
        # The engine drops an output that is null, so the paths are recorded beside the values.
        paths = recorded.get("paths") or ()
        self.wanted: dict[str, Any] = {
            item.key: _as_data(item.value)
            for item in settings(cluster.spec)
            if item.key in self._cloud.watched_settings and (not item.is_default or item.key in paths)
        }

    @property
    def to_record(self) -> dict[str, Any]:
        """The next run's `deployed`. The engine saves it even if --target skips the cluster."""
        return self.deployed if self._state.run.is_targeted else self.wanted

    def drift(self, live: LiveCluster) -> list[Difference]:
        """A setting that the cloud has as last deployed is a pending edit, not drift."""
        return [
            Difference(path, value, live.settings[path])
            for path, value in self.wanted.items()
            if path in live.settings
            and not self._agree(path, value, live.settings[path])
            and not self._agree(path, self.deployed.get(path), live.settings[path])
        ]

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
        found = []
        for item in settings(cluster.spec):
            if item.key not in actual:
                continue
            deployed = at(last_run["spec"], item.key) if "spec" in last_run else in_state.get(item.key)
            wanted = _as_data(item.value)
            expected = (wanted, _as_data(item.default) if deployed is None else deployed)
            if not any(self._agree(item.key, value, actual[item.key]) for value in expected):
                found.append(Difference(item.key, wanted, actual[item.key]))
        return found

    def _agree(self, path: str, value: Any, actual: Any) -> bool:
        if value is None:
            return True
        if compare := self._cloud.comparisons.get(path):
            return compare(value, actual)
        return bool(folded(value) == folded(actual))


def _as_data(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True) if isinstance(value, Model) else plain(value)
