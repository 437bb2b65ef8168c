"""Where Karpenter's objects are in a cluster's API, and how their definitions get there."""

from nodepools_sandbox.control_plane.api import Api, Object, ignoring, wait_until
from nodepools_sandbox.karpenter import programs

POOLS, CLAIMS = "/apis/karpenter.sh/v1/nodepools", "/apis/karpenter.sh/v1/nodeclaims"
POOL_LABEL, CAPACITY_LABEL = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
SIZE_LABEL, ZONE_LABEL = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"
INSTANCE, POOL = "karpenter:index:Instance", "karpenter:index:NodePool"  # the types of the clouds' records
RELEASE = "kubernetes:helm.sh/v3:Release"
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def lookup(api: Api, path: str) -> Object | None:
    with ignoring(404):
        return api.get(path)
    return None


def holds(item: Object, condition: str, status: str = "True") -> bool:
    conditions = item.get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == (condition, status) for each in conditions)


def definition_paths(cloud: str) -> list[str]:
    return [f"{_DEFINITIONS}/{crd['metadata']['name']}" for crd in programs.crds(cloud)]


def define(api: Api, cloud: str) -> None:
    """Install those of the CRDs that are missing, and wait until they are served."""
    paths = definition_paths(cloud)
    for path, crd in zip(paths, programs.crds(cloud), strict=True):
        if lookup(api, path) is None:
            with ignoring(409):
                api.create(_DEFINITIONS, crd)
    wait_until(lambda: all(holds(api.get(path), "Established") for path in paths))
