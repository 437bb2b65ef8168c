"""The versions and node images that AKS offers, from its upgrade profiles."""

from typing import Any

from nodepools.clouds.aks.client import AksClient
from nodepools.clouds.aks.karpenter import node_class
from nodepools.clouds.aks.live import agent_pools
from nodepools.clouds.aks.operations import PoolOperations
from nodepools.discovery import names
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool
from nodepools.discovery.settings import differences
from nodepools.karpenter.node_pools import drifted
from nodepools.kube import objects
from nodepools.run.upgrade_report import Support, Update
from nodepools.spec import Pool
from nodepools.spec.generation import minor
from nodepools.spec.grants import at
from nodepools.upgrades.releases import Obstacle, Releases, newest_of, order

_SUPPORT_ENDS: dict[tuple[int, ...], tuple[str, str]] = {
    (1, 33): ("2026-07", "2027-07"),
    (1, 34): ("2026-11", "2027-11"),
    (1, 35): ("2027-03", "2028-03"),
    (1, 36): ("2027-06", "2028-06"),
    (1, 37): ("2027-10", "2028-10"),
}
"""Standard and long-term support, from AKS's release calendar. Its API gives no dates."""
_CHOOSE_THE_IMAGE = ("size", "os", "azure.fips")


class AksReleases(Releases):
    _client: AksClient

    @property
    def takes_patches_itself(self) -> bool:
        return at(self.live.raw, "autoUpgradeProfile.upgradeChannel") in ("patch", "stable", "rapid")

    async def _upgrades(self) -> list[dict[str, Any]]:
        # Any pool's operations reach its cluster, which always has one.
        pool = agent_pools(self.live)[0]
        found = await self._client.operate(
            "reading the cluster's upgrades", pool, PoolOperations.cluster_upgrades
        )
        return list(found["controlPlaneProfile"].get("upgrades") or ())

    async def versions(self) -> list[str]:
        return [item["kubernetesVersion"] for item in await self._upgrades() if not item.get("isPreview")]

    async def failures(self, next_minor: str) -> list[Obstacle]:
        """AKS lists only its newest patches, and may take older ones too."""
        newest = newest_of((item["kubernetesVersion"] for item in await self._upgrades()), next_minor)
        if newest is None:
            reason = "AKS does not offer it to this cluster"
            return [Obstacle("not-offered", next_minor, reason, "revert `version`")]
        asked = {"": self.cluster.spec.version} | {
            key: pool.spec.version for key, pool in self.cluster.pools.items()
        }
        fix = f'set `version: "{newest}"`'
        return [
            Obstacle("not-offered", version, f"AKS does not offer {version}", fix, pool=key)
            for key, version in asked.items()
            if version and order(version) > order(newest)
        ]

    async def support(self) -> Support | None:
        if minor(self.live.version) < min(_SUPPORT_ENDS):
            return Support(source="AKS", ends=f"{min(_SUPPORT_ENDS.values())[0]} or earlier")
        ends = _SUPPORT_ENDS.get(minor(self.live.version))
        if ends and self.live.raw.get("supportPlan") == "AKSLongTermSupport":
            return Support(source="AKS long-term", ends=ends[1])
        return Support(source="AKS", ends=ends[0], extended_ends=ends[1]) if ends else None

    def pool_version(self, pool: LivePool) -> str:
        """Karpenter gives a node the control plane's version, and marks it once that has moved on."""
        if not pool.is_karpenter:
            return super().pool_version(pool)
        deployed = self.changes.state.pool_settings(names.logical(pool.name, self.cluster.owner)) or {}
        if minor(version := deployed.get("version") or self.live.version) < minor(self.live.version):
            return str(version)
        reasons = (objects.condition(claim, "Drifted").get("reason") for claim in pool.raw["claims"])
        return "" if "K8sVersionDrift" in reasons else self.live.version

    def image(self, pool: LivePool) -> str:
        if pool.is_karpenter:
            return node_class.oldest_image(pool)
        return str(pool.raw.get("nodeImageVersion") or "")

    def publishes_image(self, pool: Pool, live: LivePool) -> bool:
        return not live.is_karpenter or bool(self.image(live))

    async def newest_image(self, pool: Pool, live: LivePool) -> str | None:
        if live.is_karpenter:
            # A patch, or an edit to the cluster, drifts nodes that have the newest image too.
            newest = node_class.newest_image(live)
            return (
                f"{newest}+{self.live.version}"
                if newest == self.image(live) and drifted(live.raw["claims"])
                else newest
            )
        found = await self._client.operate(
            f"reading the upgrades of {live.name}", live, PoolOperations.upgrades
        )
        return str(found.get("latestNodeImageVersion") or "") or None

    async def next_image(self, change: PoolChange, version: str) -> str | None:
        """AKS names the newest image only for a live pool, and another size, OS or minor may take another."""
        old = change.live or change.predecessor
        assert old
        if old.is_karpenter or change.pool.is_karpenter:
            return None
        edits = {item.path for item in differences(change.settings, old)}
        same_minor = minor(change.settings.get("version") or version) == minor(self.pool_version(old))
        renewed = change.live is None or "version" in edits
        if not (renewed and same_minor and edits.isdisjoint(_CHOOSE_THE_IMAGE)):
            return None
        return await self.newest_image(change.pool, old)

    async def image_update(self, pool: Pool, live: LivePool, newest: str) -> Update | None:
        update = await super().image_update(pool, live, newest)
        if update and live.is_karpenter:
            behind = drifted(live.raw["claims"])
            update.note = f"{len(behind)} of {live.nodes} nodes have drifted, and nothing else renews them"
        elif update and at(self.live.raw, "autoUpgradeProfile.nodeOSUpgradeChannel") == "NodeImage":
            update.note = "left alone, AKS reimages the nodes by itself"
        return update
