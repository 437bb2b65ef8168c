"""The versions that DOKS offers. A version's slug names its node image too, so a pool has none of its own."""

from nodepools.clouds.doks import upgrades
from nodepools.clouds.doks.client import DoksClient
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool
from nodepools.run.upgrade_report import Edit, Support, Update, UpgradeBlocker
from nodepools.spec import Pool
from nodepools.spec.generation import minor
from nodepools.upgrades.releases import Releases, newest_of, order

_UPSTREAM_ENDS: dict[tuple[int, ...], str] = {
    (1, 33): "2026-06-28",
    (1, 34): "2026-10-27",
    (1, 35): "2027-02-28",
    (1, 36): "2027-06-28",
}
"""DigitalOcean's API gives no dates, so these are the Kubernetes project's."""


class DoksReleases(Releases):
    _client: DoksClient
    _available: list[str] | None = None

    @property
    def takes_patches_itself(self) -> bool:
        return bool(self.live.raw.get("auto_upgrade"))

    async def _upgrades(self) -> list[str]:
        if self._available is None:
            self._available = await self._client.available_upgrades()
        return self._available

    async def versions(self) -> list[str]:
        """A minor that takes no new clusters any more may still have a patch for this one."""
        return [*await self._client.offered_versions(), *await self._upgrades()]

    async def support(self) -> Support | None:
        ends = _UPSTREAM_ENDS.get(max(minor(self.live.version), min(_UPSTREAM_ENDS)))
        older = minor(self.live.version) < min(_UPSTREAM_ENDS)
        return Support(source="Kubernetes", ends=f"{ends} or earlier" if older else ends) if ends else None

    async def target_version(self) -> str:
        wanted = await super().target_version()
        return upgrades.choose(wanted, self.live.version, await self._upgrades())

    def image(self, pool: LivePool) -> str:
        return self.live.version

    async def newest_image(self, pool: Pool, live: LivePool) -> str | None:
        return newest_of([self.live.version, *await self._upgrades()], self.live.version)

    async def next_image(self, change: PoolChange, version: str) -> str | None:
        return version

    async def image_update(self, pool: Pool, live: LivePool, newest: str) -> Update | None:
        """The cluster's patch is the one way to a new image, and it is reported already."""
        return None

    async def blockers(self, next_minor: str) -> list[UpgradeBlocker]:
        available = await self._upgrades()
        patch = newest_of(available, self.live.version)
        if newest_of(available, next_minor) or not patch or order(patch) <= order(self.live.version):
            return []
        return [
            UpgradeBlocker(
                kind="required-patch",
                name=patch,
                reason=f"DigitalOcean upgrades to {next_minor} only from the newest patch",
                edits=[] if self.cluster.spec.existing else [Edit(path=["version"], value=patch)],
            )
        ]
