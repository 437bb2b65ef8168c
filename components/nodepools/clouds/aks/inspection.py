"""What a run finds out about an AKS cluster before it registers anything."""

import base64
from collections.abc import Iterator

import yaml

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
        if wanted := self.cluster.spec.azure.subscription_id:
            actual = (await self._lookups.find("authorization:getClientConfig", {}))["subscriptionId"]
            if actual.lower() != wanted.lower():
                raise UserError(
                    f"`azure.subscriptionId` is {wanted}, but this cluster's azure-native provider has "
                    f"{actual}, and a cluster cannot move; correct whichever is wrong"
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
        args = {"resourceGroupName": self.client.group, "resourceName": self.cluster.name}
        found = await self._lookups.find("containerservice:listManagedClusterUserCredentials", args)
        return unattended(found["kubeconfigs"][0]["value"])


def unattended(encoded: str) -> str:
    """Decode a kubeconfig, and have it sign in through the Azure CLI, as `kubelogin convert-kubeconfig` can.

    With Entra ID, Azure's kubeconfig asks a person for a device code, which would hang a deployment. It also
    names a tenant, which the CLI refuses when it is signed in with a managed identity.
    """
    kubeconfig = base64.b64decode(encoded).decode()
    if "devicecode" not in kubeconfig:
        return kubeconfig
    config = yaml.safe_load(kubeconfig)
    for entry in config["users"]:
        args = entry["user"].get("exec", {}).get("args", [])
        if "devicecode" in args:
            args[args.index("devicecode")] = "azurecli"
            if "--tenant-id" in args:
                at = args.index("--tenant-id")
                del args[at : at + 2]
    return yaml.safe_dump(config)
