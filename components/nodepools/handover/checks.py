"""What is checked before any node is cordoned."""

from collections.abc import Sequence

from nodepools.discovery.live import LivePool
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.spec import Cluster, UserError

NEVER_JOINED = "never-joined"
"""The handover tag of a new pool whose nodes we waited for in vain, on an API server that showed others."""


def stop_on(blockers: Sequence[object]) -> None:
    if blockers:
        raise UserError("pods cannot move:" + "".join(f"\n  - {item}" for item in blockers))


def is_startup_taint(taint: Object) -> bool:
    """Whether a network plugin, a storage driver or the cloud removes this taint once the node is set up."""
    return bool(taint["key"].endswith(("not-ready", "uninitialized")))


def is_starting(node: Object) -> bool:
    return any(map(is_startup_taint, node["spec"].get("taints") or ()))


def takes_pods(node: Object, cluster: Cluster, pool: LivePool) -> bool:
    """Whether the node is Ready, rid of its start-up taints, and advertising any GPUs that it has."""
    gpus = [
        f"{wanted.gpu_vendor}.com/gpu"
        for wanted in cluster.gpu_plugin_pools
        if wanted.cloud_name == pool.name
        and wanted.gpu_vendor == "nvidia"
        and cluster.cloud.has_gpu_driver(wanted)
    ]
    advertised = all(node["status"].get("allocatable", {}).get(name, "0") != "0" for name in gpus)
    return objects.ready(node) and advertised and not is_starting(node)
