"""The last step of an EKS upgrade: the add-ons follow the control plane, the nodes and the autoscaler.

Nodes depend on the CNI's and kube-proxy's resources, so Pulumi would update those before the nodes, and only
once a run. The updates go through the SDK instead. An unpinned add-on's resource sends no version, so Pulumi
sees no difference afterwards.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import pulumi

from nodepools.clouds.eks import addon_versions
from nodepools.clouds.eks.addon_versions import LiveAddon
from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.kube.deadline import Deadline
from nodepools.run.upgrade_report import Change
from nodepools.spec import UserError
from nodepools.spec.generation import minor

_RECORD_TYPE = "nodepools:index:AddonUpgrade"
_MINUTES = 20
"""How long the provider waits for an add-on's update."""


class AddonUpgrade:
    """Moves the add-ons after a `version` edit. A new default or a new nodepools changes nothing.

    The run that makes the edit puts a record in state, and marks it done once the add-ons have moved. So
    the run after one that stopped knows to finish, although the control plane has its version by then.
    """

    def __init__(self, changes: Changes, sdk: Callable[[], Awaitable[Sdk]]) -> None:
        self._cluster, self._state, self._sdk = changes.cluster, changes.state, sdk
        cluster, live = changes.cluster, changes.live
        self._version = cluster.spec.version or ""
        self._name = names.logical(f"addons-{self._version}", cluster.owner)
        self._recorded = self._state.get(_RECORD_TYPE, self._name)
        self._record: pulumi.ComponentResource | None = None
        self._to_move: list[str] = []
        # State has the older version if EKS upgraded the cluster itself, and config is now catching up.
        deployed = (self._state.cluster(cluster.spec.cloud, cluster.owner) or {}).get("version")
        edited = live and deployed and min(minor(live.version), minor(deployed)) < minor(self._version)
        self._moved = live is not None and minor(live.version) >= minor(self._version)
        """Whether the control plane has the version already. Before that, an unsuitable pin is a blocker."""
        self._due = bool(edited) or (self._recorded is not None and not self._recorded.get("done"))

    async def plan(self, warn: Callable[[str], None]) -> dict[str, Change]:
        """The add-ons that will move, in order. Raises UserError if EKS does not say what it offers."""
        if not (self._due or self._recorded) or self._state.run.is_targeted:
            return {}
        addons = await addon_versions.read(
            await self._sdk(),
            self._cluster,
            self._state,
            self._version,
            lambda name: self._due or self._pin_unseen(name),
        )
        for addon in addons:
            if self._due and self._moved and addon.pin and addon.pin not in addon.compatible:
                warn(
                    f"the add-on {addon.name} is pinned to {addon.pin}, which EKS does not offer for "
                    f"{self._version}; pin {addon.default or 'another version'}, or remove the pin"
                )
        moves = {
            addon.name: Change(before=addon.version, after=steps[-1])
            for addon in addons
            if (steps := self._steps(addon))
        }
        self._to_move = list(moves)
        return moves

    def _pin_unseen(self, name: str) -> bool:
        """State keeps the version from before our update, so a pin back to that is no change to Pulumi."""
        recorded = addon_versions.deployed(self._cluster, self._state)[name].get("addonVersion")
        return recorded is not None and self._cluster.spec.aws.pinned_version(name) == recorded

    def _steps(self, addon: LiveAddon) -> list[str]:
        if addon.pin:
            return [addon.pin] if addon.pin != addon.version and self._pin_unseen(addon.name) else []
        # An update that failed, or is still running, may show its version already.
        if addon.status in ("UPDATING", "UPDATE_FAILED"):
            return addon.steps() or [addon.version]
        return addon.steps()

    def register(self, opts: pulumi.ResourceOptions) -> None:
        """Register the record. It depends on nothing, so it is in state before the control plane moves."""
        if self._due or self._recorded:
            self._record = pulumi.ComponentResource(_RECORD_TYPE, self._name, {}, opts)
            if not self._due:
                self._record.register_outputs({"done": True})

    async def run(self, say: Callable[[str], None]) -> None:
        """Move the add-ons, one at a time. Each is read again, since Pulumi may have updated it since."""
        deadline = Deadline(_MINUTES, say)
        for name in self._to_move:
            for version in self._steps(await self._settled(name, deadline)):
                pulumi.log.info(f"updating the add-on {name} to {version}", self._record)
                await self._update(await self._settled(name, deadline), version, deadline)
        if self._record and self._due and not self._state.run.is_targeted:
            self._record.register_outputs({"done": True})

    async def _settled(self, name: str, deadline: Deadline) -> LiveAddon:
        """The add-on once no update is running, as one may be after a run that was killed."""
        read = partial(addon_versions.read_one, await self._sdk(), self._cluster, name, self._version)
        deadline.renew()
        while (addon := await deadline.retry(read)).status == "UPDATING":
            await _pause(deadline, name)
        return addon

    async def _update(self, addon: LiveAddon, version: str, deadline: Deadline) -> None:
        """The request is the one that the provider sends for a new version."""
        call = partial((await self._sdk()).call, "eks", addonName=addon.name)
        # Left out, the role would be taken off the add-on.
        role = {"serviceAccountRoleArn": addon.role_arn} if addon.role_arn else {}
        request = {
            "clusterName": self._cluster.name,
            "addonVersion": version,
            "resolveConflicts": "OVERWRITE",
        }
        update = (await deadline.retry(partial(call, "update_addon", **request, **role)))["update"]
        describe = partial(call, "describe_update", name=self._cluster.name, updateId=update["id"])
        deadline.renew()
        while (update := (await deadline.retry(describe))["update"])["status"] == "InProgress":
            await _pause(deadline, addon.name)
        if update["status"] != "Successful":
            why = "; ".join(error["errorMessage"] for error in update.get("errors", ())) or update["status"]
            raise UserError(
                f"EKS could not update the add-on {addon.name} to {version}: {why.rstrip('.')}. To go on "
                "without that, pin the add-on's version"
            )


async def _pause(deadline: Deadline, name: str) -> None:
    if deadline.over:
        raise UserError(f"EKS is still updating the add-on {name} after {_MINUTES} minutes")
    deadline.say(f"waiting for EKS to update the add-on {name}")
    await deadline.pause(1)
