"""What AKS offers: Kubernetes versions and node images, and the upgrade profiles that list them."""

from nodepools_sandbox.azure.rules import NEWEST_PATCH
from nodepools_sandbox.pools import minor
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_NEWEST_MINOR = 36


def newest_patch(call: Call) -> int:
    return int(NEWEST_PATCH + call.store.setting("aks-patches", 0))


def node_image(call: Call, pool: Props) -> str:
    return f"AKS{pool['osSKU']}-gen2containerd-202607.{15 + call.store.setting('aks-images', 0)}.0"


def cluster_profile(call: Call, cluster: Record) -> Props:
    """The two newest patches of this minor and the next. The minor after the newest is in preview."""
    current = cluster.state["currentKubernetesVersion"]
    have = minor(current), int(current.split(".")[2])
    newest = _NEWEST_MINOR + call.store.setting("minors", 0)
    upgrades = [
        {"kubernetesVersion": f"1.{number}.{patch}"} | ({"isPreview": True} if number > newest else {})
        for number in (have[0], have[0] + 1)
        for patch in (newest_patch(call) - 1, newest_patch(call))
        if (number, patch) > have
    ]
    plane = {"kubernetesVersion": current, "osType": "Linux", "upgrades": upgrades}
    return _profile(cluster, {"controlPlaneProfile": plane, "agentPoolProfiles": []})


def pool_profile(call: Call, pool: Record) -> Props:
    found = {
        "kubernetesVersion": pool.state["currentOrchestratorVersion"],
        "osType": pool.state["osType"],
        "latestNodeImageVersion": node_image(call, pool.state),
    }
    return _profile(pool, found)


def _profile(of: Record, properties: Props) -> Props:
    return {"id": f"{of.id}/upgradeProfiles/default", "name": "default", "properties": properties}
