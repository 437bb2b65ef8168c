"""The versions, node images and add-ons that EKS offers, and its upgrade insights."""

import asyncio
from datetime import UTC
from typing import Any

from nodepools.clouds.definition import HOURS_A_MONTH
from nodepools.clouds.eks import addon_versions, images, wanted_addons
from nodepools.clouds.eks.client import EksClient
from nodepools.clouds.eks.definition import EXTENDED_SUPPORT_USD_AN_HOUR
from nodepools.clouds.eks.karpenter.node_class import image_of
from nodepools.clouds.eks.launch_template import TEMPLATE_TYPE
from nodepools.discovery import names
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool
from nodepools.run.upgrade_report import AddonVersion, Edit, Support, Update, UpgradeBlocker
from nodepools.spec import Pool
from nodepools.spec.generation import minor
from nodepools.upgrades.releases import Obstacle, Releases, minor_text, new_revision, order, pool_edit

_RELEASE = "aws.releaseVersion"


def _with_releases(ami_type: str) -> images.Image | None:
    """The AMI type, if AWS publishes its newest release. It publishes none for Windows."""
    known = images.image(ami_type)
    return known if known and known.family != "windows" else None


class EksReleases(Releases):
    """A managed group's image is named by its release, and any other pool's by its AMI's id."""

    _client: EksClient
    _offered: dict[str, dict[str, Any]] | None = None

    async def _cluster_versions(self) -> dict[str, dict[str, Any]]:
        if self._offered is None:
            sdk = await self._client.sdk()
            found = await sdk.list_all("eks", "describe_cluster_versions", "clusterVersions", includeAll=True)
            self._offered = {item["clusterVersion"]: item for item in found}
        return self._offered

    async def versions(self) -> list[str]:
        return list(await self._cluster_versions())

    async def support(self) -> Support | None:
        found = (await self._cluster_versions()).get(self.live.version, {})
        standard, extended = (
            found[key].astimezone(UTC).date().isoformat() if key in found else None
            for key in ("endOfStandardSupportDate", "endOfExtendedSupportDate")
        )
        return Support(source="EKS", ends=standard, extended_ends=extended) if standard else None

    async def extended_support_usd(self, version: str) -> float:
        status = (await self._cluster_versions()).get(version, {}).get("versionStatus")
        return EXTENDED_SUPPORT_USD_AN_HOUR * HOURS_A_MONTH if status == "EXTENDED_SUPPORT" else 0

    def _deployed(self, pool: LivePool) -> dict[str, Any]:
        return self.changes.state.pool_settings(names.logical(pool.name, self.cluster.owner)) or {}

    def pool_version(self, pool: LivePool) -> str:
        """Other pools have no version, but their image was chosen for the one that was deployed."""
        if pool.kind == "eks":
            return super().pool_version(pool)
        deployed = self._deployed(pool)
        return "" if deployed.get("aws.amiId") else str(deployed.get("version") or "")

    def image(self, pool: LivePool) -> str:
        if pool.kind == "eks":
            return str(pool.raw.get("releaseVersion") or "")
        if pool.is_karpenter:
            return image_of(pool.raw["nodeClass"]) or ""
        template = self.changes.state.get(TEMPLATE_TYPE, names.logical(pool.name, self.cluster.owner)) or {}
        return str(template.get("imageId") or "")

    async def _newest_release(self, ami_type: str, version: str) -> str | None:
        if not (known := _with_releases(ami_type)):
            return None
        leaf = "image_version" if known.family == "bottlerocket" else "release_version"
        path = images.image_parameter(ami_type, minor_text(version), None)
        return await self._client.parameter(path.removesuffix("image_id") + leaf)

    async def _ami(self, pool: Pool, version: str, release: str | None) -> str | None:
        return await self._client.parameter(
            images.image_parameter(images.ami_type(pool), minor_text(version), release)
        )

    def publishes_image(self, pool: Pool, live: LivePool) -> bool:
        if pool.spec.aws.ami_id:
            return False
        return live.kind != "eks" or _with_releases(live.settings["aws.amiType"]) is not None

    async def newest_image(self, pool: Pool, live: LivePool) -> str | None:
        version, own = self.pool_version(live) or self.live.version, pool.spec.aws
        if live.kind == "eks":
            newest = await self._newest_release(live.settings["aws.amiType"], version)
            # AWS may withdraw a release, and a group cannot go back.
            return newest and max(self.image(live), newest, key=order)
        release = own.release_version and await self._newest_release(images.ami_type(pool), version)
        return await self._ami(pool, version, release)

    async def next_image(self, change: PoolChange, version: str) -> str | None:
        pool, own = change.pool, change.pool.spec.aws
        version = change.settings.get("version") or version
        if own.ami_id:
            return own.ami_id
        if pool.kind != "eks":
            return None if change.live else await self._ami(pool, version, own.release_version)
        ami_type = change.live.settings["aws.amiType"] if change.live else images.ami_type(pool)
        return own.release_version or await self._newest_release(ami_type, version)

    async def image_update(self, pool: Pool, live: LivePool, newest: str) -> Update | None:
        update = Update(kind="image", name=pool.key, current=self.image(live), available=newest)
        version = self.pool_version(live) or self.live.version
        if live.kind == "eks" and minor(version) < minor(self.live.version):
            update.edits = [pool_edit(pool, _RELEASE, newest)]
            update.note = "EKS makes no new group below the cluster's version, so it rolls this one itself"
        elif not pool.spec.aws.release_version:
            update.edits = [new_revision(pool, newest)]
        elif live.kind == "eks":
            update.edits = [pool_edit(pool, _RELEASE, newest), new_revision(pool, newest)]
        else:
            update.edits = await self.edits_with_version(pool, version)
        return update

    async def edits_with_version(self, pool: Pool, version: str) -> list[Edit]:
        """A pinned release belongs to one minor."""
        pinned = pool.spec.aws.release_version
        if not pinned:
            return []
        newest = await self._newest_release(images.ami_type(pool), version)
        # Bottlerocket's releases span minors. With the same one, a roll would take the newest image instead.
        return [new_revision(pool, version) if newest == pinned else pool_edit(pool, _RELEASE, newest)]

    def enforces_skew(self, pool: LivePool) -> bool:
        return pool.kind == "eks"

    async def failures(self, next_minor: str) -> list[Obstacle]:
        """What would fail after the control plane has moved, and can be looked up before."""
        if next_minor not in await self._cluster_versions():
            return [Obstacle("not-offered", next_minor, "EKS does not offer it yet", "revert `version`")]
        found = await asyncio.gather(
            *(self._pool_failure(change, next_minor) for change in self.changes.pools.values()),
            *(self._addon_failure(name, next_minor) for name in wanted_addons.wanted(self.cluster)),
        )
        return [item for item in found if item]

    async def _pool_failure(self, change: PoolChange, version: str) -> Obstacle | None:
        """A self-managed pool's image has been looked up by now, since its launch template needs the id."""
        pool, live = change.pool, change.live
        if pool.kind != "eks" or (live and not change.rolls):
            return None
        if live and live.failed:
            reason = f"EKS cannot roll {live.name}, which is {live.status}"
            return Obstacle("cannot-roll", live.name, reason, "change its `revision` too", pool=pool.key)
        ami_type = live.settings["aws.amiType"] if live else images.ami_type(pool)
        if pool.spec.aws.ami_id or not (image := images.image(ami_type)):
            return None
        # AWS publishes only the newest id for Windows.
        release = None if image.family == "windows" else pool.spec.aws.release_version
        version = minor_text(change.settings.get("version") or version)
        if await self._client.parameter(images.image_parameter(ami_type, version, release)):
            return None
        if release:
            reason = f"AWS publishes no release {release} of {ami_type}"
            fix = "correct `aws.releaseVersion`, or remove it"
        else:
            reason = f"AWS publishes no {ami_type} image for it"
            fix = "hold the pool's `version`, or change its `os`"
        return Obstacle("no-image", ami_type, reason, fix, pool=pool.key)

    async def _addon_failure(self, name: str, version: str) -> Obstacle | None:
        """An add-on that this run leaves as it is fails no step, but it may not work with the new version."""
        offered = await addon_versions.offered(await self._client.sdk(), name, version)
        pin = self.cluster.spec.aws.pinned_version(name)
        deployed = addon_versions.deployed(self.cluster, self.changes.state).get(name)
        left_alone = deployed is not None and pin in (None, deployed.get("addonVersion"))
        if not offered:
            reason = f"EKS does not offer the add-on {name} for it"
            return Obstacle("not-offered", name, reason, "wait, or remove the add-on", overridable=left_alone)
        if pin and pin not in offered:
            default = next(filter(offered.get, offered), "another version")
            reason = f"EKS does not offer the pinned {pin} of the add-on {name}"
            fix = f"pin {default}, or remove the pin"
            return Obstacle("not-offered", name, reason, fix, overridable=left_alone)
        return None

    async def clears(self, blocker: UpgradeBlocker) -> bool:
        """Insights have names and no codes. One whose cause is not wholly in this run's hands stands."""
        name, pools = blocker.name.lower(), self.live.pools.values()
        if "add-on version" in name:
            # Ours follow the nodes, and `failures` judges those that are pinned.
            sdk = await self._client.sdk()
            live = await sdk.list_all("eks", "list_addons", "addons", clusterName=self.cluster.name)
            return set(live) <= addon_versions.deployed(self.cluster, self.changes.state).keys()
        if "amazon linux 2" in name:
            at_fault = [pool for pool in pools if self._runs_al2(pool)]
            return bool(at_fault) and all(pool in self.changes.to_delete for pool in at_fault)
        if "kubelet version" in name:
            at_fault = [pool for pool in pools if minor(self.pool_version(pool)) < minor(self.live.version)]
            return bool(at_fault) and all(map(self.catches_up, at_fault))
        return False

    def _runs_al2(self, pool: LivePool) -> bool:
        deployed = self._deployed(pool)
        ami_type = pool.settings.get("aws.amiType") or deployed.get("aws.amiType") or ""
        return deployed.get("os") == "al2" or ami_type.upper().startswith("AL2_")

    async def blockers(self, next_minor: str) -> list[UpgradeBlocker]:
        wanted = {"categories": ["UPGRADE_READINESS"], "statuses": ["ERROR"]}
        sdk = await self._client.sdk()
        return [
            UpgradeBlocker(
                kind="insight",
                name=item["name"],
                reason=f"{item['insightStatus'].get('reason') or 'EKS reports an error'} (see `aws eks "
                f"describe-insight --cluster-name {self.cluster.name} --id {item['id']}`)",
            )
            for item in await sdk.list_all(
                "eks", "list_insights", "insights", clusterName=self.cluster.name, filter=wanted
            )
            if minor(item.get("kubernetesVersion") or "") <= minor(next_minor)
        ]

    async def _addons(self, version: str) -> list[addon_versions.LiveAddon]:
        return await addon_versions.read(await self._client.sdk(), self.cluster, self.changes.state, version)

    def _pin(self, name: str, version: str) -> Edit:
        in_short_form = name in self.cluster.spec.aws.addon_versions
        path = ["addonVersions", name] if in_short_form else ["addons", name, "version"]
        return Edit(path=["aws", *path], value=version)

    async def edits_with_minor(self, next_minor: str) -> list[Edit]:
        return [
            self._pin(addon.name, steps[0])
            for addon in await self._addons(next_minor)
            if addon.pin and addon.pin not in addon.compatible and (steps := addon.steps())
        ]

    async def addons(self) -> tuple[list[AddonVersion], list[Update]]:
        versions, updates = [], []
        for addon in await self._addons(self.live.version):
            name, current = addon.name, addon.version
            versions.append(
                AddonVersion(
                    name=name, version=current, default_version=addon.default, pinned=bool(addon.pin)
                )
            )
            if steps := addon.steps():
                notes = [f"it moves one minor at a time, up to {steps[-1]}"] if steps[1:] else []
                if not addon.pin:
                    notes.append("once deployed, remove the pin to have it follow upgrades")
                edits, note = [self._pin(name, steps[0])], "; ".join(notes)
                updates.append(
                    Update(
                        kind="addon", name=name, current=current, available=steps[0], edits=edits, note=note
                    )
                )
        return versions, updates
