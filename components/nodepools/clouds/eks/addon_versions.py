"""Which version each EKS add-on should have, and in which order the add-ons move."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery.names import logical
from nodepools.discovery.state import Outputs, State
from nodepools.spec import Cluster
from nodepools.upgrades.releases import order

ADDON_TYPE = "aws:eks/addon:Addon"
_FIRST = ("vpc-cni", "coredns", "kube-proxy")
"""The order of EKS's guide to updating a cluster. Other add-ons follow, by name."""
_ONE_MINOR_AT_A_TIME = ("vpc-cni",)


@dataclass(frozen=True)
class LiveAddon:
    """A live add-on, beside what EKS offers for one Kubernetes version."""

    name: str
    version: str
    status: str
    role_arn: str | None
    pin: str | None
    compatible: list[str]
    default: str | None

    def steps(self) -> list[str]:
        """The versions that take it to the default, in turn. It never goes back."""
        if self.default is None or order(self.version) >= order(self.default):
            return []
        between = {}
        if self.name in _ONE_MINOR_AT_A_TIME:
            low, high = order(self.version)[:2], order(self.default)[:2]
            between = {
                tuple(order(version)[:2]): version
                for version in sorted(self.compatible, key=order)
                if low < order(version)[:2] < high
            }
        return [*between.values(), self.default]


def deployed(cluster: Cluster, state: State) -> dict[str, Outputs]:
    """The add-ons that this entry has deployed, by name, in the order in which they move."""
    ours = {
        outputs["addonName"]: outputs
        for name, outputs in state.all(ADDON_TYPE).items()
        if name == logical(outputs["addonName"], cluster.owner)
    }
    return {name: ours[name] for name in (*_FIRST, *sorted(ours)) if name in ours}


async def read(
    sdk: Sdk, cluster: Cluster, state: State, kubernetes: str, only: Callable[[str], bool] = lambda _: True
) -> list[LiveAddon]:
    """The deployed add-ons that the cluster still has, in the order in which they move."""
    names = list(filter(only, deployed(cluster, state)))
    if not names:
        return []
    live = await sdk.list_all("eks", "list_addons", "addons", clusterName=cluster.name)
    return await asyncio.gather(*(read_one(sdk, cluster, name, kubernetes) for name in names if name in live))


async def offered(sdk: Sdk, name: str, kubernetes: str) -> dict[str, bool]:
    """The add-on's versions that suit a Kubernetes version, each with whether it is the default."""
    offers = await sdk.list_all(
        "eks", "describe_addon_versions", "addons", addonName=name, kubernetesVersion=kubernetes
    )
    return {
        version["addonVersion"]: fit.get("defaultVersion", False)
        for offer in offers
        for version in offer["addonVersions"]
        for fit in version["compatibilities"]
        if fit["clusterVersion"] == kubernetes
    }


async def read_one(sdk: Sdk, cluster: Cluster, name: str, kubernetes: str) -> LiveAddon:
    described, is_default = await asyncio.gather(
        sdk.call("eks", "describe_addon", clusterName=cluster.name, addonName=name),
        offered(sdk, name, kubernetes),
    )
    live: dict[str, Any] = described["addon"]
    return LiveAddon(
        name,
        live["addonVersion"],
        live["status"],
        live.get("serviceAccountRoleArn"),
        cluster.spec.aws.pinned_version(name),
        list(is_default),
        next(filter(is_default.get, is_default), None),
    )
