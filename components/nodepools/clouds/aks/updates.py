"""What azure-native sends to a live agent pool, and which edits make AKS reimage nodes."""

from nodepools.clouds.aks.live import live_pool
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool
from nodepools.discovery.settings import differences
from nodepools.discovery.state import Outputs
from nodepools.discovery.updates import Updates
from nodepools.spec.generation import is_release_of


class AksUpdates(Updates):
    def is_sent(self, change: PoolChange, live: LivePool, recorded: Outputs) -> bool:
        return super().is_sent(change, live, recorded) or self.rolls(change, live, recorded)

    def state_differs(self, change: PoolChange, recorded: Outputs) -> bool:
        known = live_pool(self.live.id, recorded)
        return known.closed or bool(differences(change.settings, known))

    def rolls(self, change: PoolChange, live: LivePool, recorded: Outputs) -> bool:
        """A pool whose upgrade failed may show the new version already, and any update resumes it."""
        if not (wanted := change.settings.get("version")):
            return False
        unfinished = live.status != "Succeeded" and (change.deployed or {}).get("version") != wanted
        return unfinished or not is_release_of(live.settings.get("version"), wanted)

    def rolls_every_pool(self) -> bool:
        """AKS reimages the nodes to turn their own updates on, and to turn all updates off after that."""
        spec = self.cluster.spec
        if spec.existing or not (wanted := spec.azure.node_os_upgrades):
            return False
        live = _os_channel(self.live.raw)
        if wanted.lower() == live or not (wanted == "unmanaged" or (live, wanted) == ("unmanaged", "none")):
            return False
        return self.state.run.refreshes or self._cluster_is_edited(wanted)

    def _cluster_is_edited(self, channel: str) -> bool:
        """A new version or tag sends the whole cluster, which puts back a channel changed by hand."""
        recorded = self.state.cluster(self.cluster.spec.cloud, self.cluster.owner) or {}
        return (
            _os_channel(recorded) != channel.lower()
            or not is_release_of(recorded.get("kubernetesVersion"), self.cluster.spec.version)
            or not self.cluster.tags.items() <= (recorded.get("tags") or {}).items()
        )


def _os_channel(cluster: Outputs) -> str:
    return str((cluster.get("autoUpgradeProfile") or {}).get("nodeOSUpgradeChannel") or "").lower()
