"""What a run finds out about an AKS cluster before it registers anything."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodepools.clouds.aks import attachments, inputs, profiles, refusals, registrations, rights, sign_in
from nodepools.clouds.aks.client import AksClient
from nodepools.clouds.aks.karpenter import profile
from nodepools.clouds.aks.releases import AksReleases
from nodepools.clouds.aks.resource_manager import provider_token
from nodepools.discovery import names
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.work import Work
from nodepools.inspection import Inspection
from nodepools.kube.credential import Credential, TokenSource
from nodepools.problem import Problem
from nodepools.spec import Finding, UserError

_FORBIDDEN = ('Code="AuthorizationFailed"',)


class AksInspection(Inspection):
    RELEASES = AksReleases
    client: AksClient
    known_kubeconfig: str | None = None
    """That of a live cluster which this run leaves as it is. Empty if a preview can come by none."""
    _unregistered: Sequence[Finding] = ()
    _sign_in: Mapping[str, Any] = {}
    """The provider's settings for signing in."""

    async def _read_further(self) -> None:
        changes = self.changes
        if wanted := self.cluster.spec.azure.subscription_id:
            actual = (await self._lookups.find("authorization:getClientConfig", {}))["subscriptionId"]
            if actual.lower() != wanted.lower():
                raise UserError(
                    f"`azure.subscriptionId` is {wanted}, but this cluster's azure-native provider has "
                    f"{actual}, and a cluster cannot move; correct whichever is wrong"
                )
        if self._run.is_update:
            self._unregistered = await registrations.missing(changes, self._lookups, self.log.warn)
        if changes.live:
            changes.live.settings.update(await attachments.live_settings(changes, self._lookups))
            changes.resource_drift = changes.settings.changed_by_hand(changes.live, profiles.sent_settings)

    def _refusals(self) -> Iterator[Finding]:
        yield from refusals.against_cloud(self.changes)
        if self._run.is_update:
            yield from profile.refusals(self.changes, self.karpenter.foreign if self.karpenter else [])
        yield from self._unregistered

    async def _prepare(self) -> None:
        self._sign_in = await self._lookups.settings(*sign_in.VARIABLES)
        if self.changes.live and self._run.is_preview:
            self.known_kubeconfig = await self._find_kubeconfig()
        elif self.changes.live and not self.work:  # With work, the check of rights has this one too.
            found = await self._kubeconfig()
            self.known_kubeconfig = None if self._declared.is_edited else found
        if inputs.pauses_patches(self.changes):
            self.log.warn(
                "AKS cannot take a new minor version pool by pool while `azure.patchUpgrades` is on, so this "
                "run turns that off; run `up` once more afterwards to turn it on again"
            )

    async def _first_credential(self, live: LiveCluster) -> Credential:
        self._sign_in = await self._lookups.settings(*sign_in.VARIABLES)
        return await self._live_credential()

    async def _kubeconfig(self) -> str:
        if kubeconfig := self.known_kubeconfig or await self._find_kubeconfig():
            return kubeconfig
        if self._run.is_preview:
            fix = "; make it Azure Kubernetes Service Cluster User Role there"
        else:
            fix = ", and so can only plan; sign in as a deployer, whose roles docs/permissions.md lists"
        raise UserError(f"this identity may not list the cluster's credentials{fix}")

    async def _find_kubeconfig(self) -> str:
        """Reader may not list credentials, so a preview can make do with those in state."""
        args = {"resourceGroupName": self.client.group, "resourceName": self.cluster.name}
        token = "containerservice:listManagedClusterUserCredentials"
        if found := await self._lookups.find(token, args, _FORBIDDEN):
            return sign_in.unattended(found["kubeconfigs"][0]["value"])
        return self._recorded_kubeconfig(names.CREDENTIALS, "credentials") if self._run.is_preview else ""

    def _recorded_kubeconfig(self, type_: str, stem: str) -> str:
        recorded = self._state.get(type_, names.logical(stem, self.cluster.owner)) or {}
        return str(recorded.get("kubeconfig") or "")

    def credential(self, kubeconfig: str) -> Credential:
        """The guardian falls back on the kubeconfig's plugin, so that too signs in as the provider."""
        return super().credential(sign_in.as_provider(kubeconfig, self._sign_in))

    def _token_source(self, kubeconfig: str) -> TokenSource | None:
        server = sign_in.server_id(kubeconfig)
        return partial(provider_token, self._lookups, server) if server else None

    def to_store(self, kubeconfig: str) -> str:
        """For the Kubernetes provider. It gets the script once a run needs that, and then keeps it.

        So upgrading nodepools plans nothing, and neither does a change from a pipeline to a person.
        """
        recorded = self._recorded_kubeconfig("pulumi:providers:kubernetes", "kubernetes")
        has_work = self._declared.is_edited or self.work
        if sign_in.SCRIPT_NAME in recorded or (
            has_work and sign_in.method(self._sign_in, os.environ) != "cli"
        ):
            return sign_in.as_provider(kubeconfig, self._sign_in)
        return kubeconfig

    async def _lacking_rights(self, work: Work) -> list[Problem]:
        if not (home := await self._nearest_scope()):
            return []
        held = rights.Rights(self.client.arm, work, home)
        if self._run.is_preview and await held.only_reads():
            return []
        return [*await held.lacking(), *self._kubelogin_problems(work)]

    async def _nearest_scope(self) -> str | None:
        """The id of the cluster or, until there is one, of the group or subscription that it will be in."""
        if self.changes.live:
            return self.changes.live.id
        try:
            found = await self._lookups.find("authorization:getClientConfig", {})
        except UserError:
            return None
        if not found:
            return None
        subscription = f"/subscriptions/{found['subscriptionId']}"
        made = self._state.get(
            "azure-native:resources:ResourceGroup", names.logical("group", self.cluster.owner)
        )
        has_group = made is not None or self.cluster.spec.azure.resource_group
        return f"{subscription}/resourceGroups/{self.client.group}" if has_group else subscription

    def _kubelogin_problems(self, work: Work) -> Iterator[Problem]:
        """The Kubernetes provider runs it for add-ons and NodePools, and the command for its last look."""
        live, key = self.changes.live, self.cluster.key
        has_entra = self.cluster.spec.azure.entra_id or (live and live.raw.get("aadProfile"))
        is_run = (
            rights.installs_add_on(work)
            or rights.edits_node_pools(work)
            or (work.moves_pods and self._run.request.report_dir)
        )
        if not (has_entra and is_run and (process := self._run.process)):
            return
        if not shutil.which("kubelogin", path=process.environment.get("PATH")):
            reason = "signs in through Entra ID, and kubelogin is not on PATH"
            yield Problem("sign-in", key, reason, "install it (https://azure.github.io/kubelogin/)")
        if sign_in.asks_for_other_audience(self._sign_in, os.environ):
            reason = "signs in through kubelogin, which cannot ask for the provider's `oidcAudience`"
            yield Problem("sign-in", key, reason, "put the assertion in the file ARM_OIDC_TOKEN_FILE_PATH")
