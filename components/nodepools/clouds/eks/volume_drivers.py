"""Keeps a CSI add-on from being removed while claims are bound to its volumes."""

from collections.abc import Awaitable, Callable

from nodepools.clouds.eks.addon_versions import deployed
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, VOLUME_DRIVERS, wanted
from nodepools.discovery.changes import Changes
from nodepools.kube.client import Kube, Object
from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.spec import UserError

_SECONDS = 5
_NAMED_CLAIMS = 5


async def blockers(changes: Changes, kubeconfig: Callable[[], Awaitable[str]]) -> list[WorkloadProblem]:
    cluster = changes.cluster
    removed = deployed(cluster, changes.state).keys() - wanted(cluster).keys()
    if not (addons := sorted(removed & VOLUME_DRIVERS.keys())):
        return []
    try:
        with await Kube.quick(await kubeconfig(), _SECONDS) as kube:
            volumes = await kube.list("persistentvolumes")
    except UserError as error:
        reason = f"the volumes of {', '.join(addons)} cannot be checked before it is removed: {error}"
        return [WorkloadProblem.of_cluster(Problem("unread", cluster.key, reason), overridable=True)]
    found = []
    for name in addons:
        if claims := _claims(volumes, VOLUME_DRIVERS[name]):
            reason = f"without the add-on {name}, no pod could mount or release the volumes of {claims}"
            problem = Problem(
                "driver-in-use", cluster.key, reason, "keep the add-on, or delete those claims first"
            )
            found.append(WorkloadProblem.of_cluster(problem, overridable=True))
    return found


def _claims(volumes: list[Object], driver: str) -> str:
    """The claims that are bound to the driver's volumes. Empty if there are none."""
    names = sorted(
        f"{item['spec']['claimRef']['namespace']}/{item['spec']['claimRef']['name']}"
        for item in volumes
        if item.get("status", {}).get("phase") == "Bound" and _driver(item) == driver
    )
    more = f" and {len(names) - _NAMED_CLAIMS} more" if names[_NAMED_CLAIMS:] else ""
    return ", ".join(names[:_NAMED_CLAIMS]) + more


def _driver(volume: Object) -> str | None:
    """Kubernetes hands its own, older kind of EBS volume to the CSI driver too."""
    if "awsElasticBlockStore" in volume["spec"]:
        return VOLUME_DRIVERS[EBS_DRIVER]
    return str(volume["spec"]["csi"]["driver"]) if "csi" in volume["spec"] else None
