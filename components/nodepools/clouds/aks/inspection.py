"""What a run finds out about an AKS cluster before it registers anything."""

from collections.abc import Iterator

from nodepools.clouds.aks import attachments, inputs, profiles, refusals
from nodepools.clouds.aks.client import AksClient
from nodepools.clouds.aks.releases import AksReleases
from nodepools.inspection import Inspection
from nodepools.spec import Finding, UserError


class AksInspection(Inspection):
    RELEASES = AksReleases
    client: AksClient

    async def _read_further(self) -> None:
        changes = self.changes
        wanted = self.cluster.spec.azure.subscription_id
        if wanted and (actual := await self.client.subscription()).lower() != wanted.lower():
            raise UserError(
                f"`azure.subscriptionId` is {wanted}, but this cluster's azure-native provider has {actual}, "
                "and a cluster cannot move; correct whichever is wrong"
            )
        if changes.live:
            changes.live.settings.update(await attachments.live_settings(changes, self._lookups))
            changes.resource_drift = changes.settings.changed_by_hand(changes.live, profiles.sent_settings)

    def _refusals(self) -> Iterator[Finding]:
        return refusals.against_cloud(self.changes)

    async def _prepare(self) -> None:
        if inputs.pauses_patches(self.changes):
            self.log.warn(
                "AKS cannot take a new minor version pool by pool while `azure.patchUpgrades` is on, so this "
                "run turns that off; run `up` once more afterwards to turn it on again"
            )

    async def _kubeconfig(self) -> str:
        return await self.client.kubeconfig()
