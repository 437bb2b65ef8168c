"""NVIDIA's device plugin, without which nodes offer no `nvidia.com/gpu`."""

import pulumi
import pulumi_kubernetes as k8s

from nodepools.addons.common import LINUX, Addon, nodes_with
from nodepools.spec import Cluster

IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.19.3"
_SOCKETS = "/var/lib/kubelet/device-plugins"


def gpu_plugin(cluster: Cluster, opts: pulumi.ResourceOptions) -> list[pulumi.Resource]:
    """A DaemonSet on the pools that need it, if any do."""
    pools = [pool for pool in cluster.gpu_plugin_pools if pool.gpu_vendor == "nvidia"]
    if not pools:
        return []
    # Several stacks may each bring GPU pools to one cluster.
    addon = Addon(f"nvidia-device-plugin-{cluster.owner}", cluster.owner, opts)
    core = k8s.core.v1
    container = core.ContainerArgs(
        name="nvidia-device-plugin",
        image=IMAGE,
        # A pool that is being replaced may have no GPU, and there the plugin should idle.
        env=[core.EnvVarArgs(name="FAIL_ON_INIT_ERROR", value="false")],
        security_context=core.SecurityContextArgs(
            allow_privilege_escalation=False, capabilities=core.CapabilitiesArgs(drop=["ALL"])
        ),
        volume_mounts=[core.VolumeMountArgs(name="sockets", mount_path=_SOCKETS)],
    )
    nodes = core.NodeSelectorArgs(node_selector_terms=[nodes_with(pool.node_selector) for pool in pools])
    affinity = core.NodeAffinityArgs(required_during_scheduling_ignored_during_execution=nodes)
    pod = core.PodSpecArgs(
        priority_class_name="system-node-critical",
        automount_service_account_token=False,
        node_selector=LINUX,
        affinity=core.AffinityArgs(node_affinity=affinity),
        # Tolerate every taint: a pool that is being replaced may have some that config no longer lists.
        tolerations=[core.TolerationArgs(operator="Exists")],
        containers=[container],
        volumes=[core.VolumeArgs(name="sockets", host_path=core.HostPathVolumeSourceArgs(path=_SOCKETS))],
    )
    spec = k8s.apps.v1.DaemonSetSpecArgs(selector=addon.selector, template=addon.template(pod))
    return [k8s.apps.v1.DaemonSet(addon.app, metadata=addon.metadata(), spec=spec, opts=opts)]
