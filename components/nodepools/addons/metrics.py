"""metrics-server, which serves `kubectl top` and the Horizontal Pod Autoscaler."""

import pulumi
import pulumi_kubernetes as k8s

from nodepools.addons.common import NAMESPACE, READ, Addon, locked_down, probe, rule
from nodepools.scheduling.system_pods import METRICS_SERVER
from nodepools.spec import Cluster

IMAGE = "registry.k8s.io/metrics-server/metrics-server:v0.8.1"
"""For Kubernetes 1.31 and later; 0.9 needs 1.34."""
PORT = 4443
"""Not the usual 10250, which on Fargate belongs to the pod's own kubelet."""
_GROUP = "metrics.k8s.io"


def metrics_server(cluster: Cluster, opts: pulumi.ResourceOptions) -> list[pulumi.Resource]:
    if not cluster.spec.addons.metrics_server:
        return []
    addon = Addon(METRICS_SERVER.name, cluster.owner, opts)
    _access(addon)
    core = k8s.core.v1
    container = core.ContainerArgs(
        name=addon.app,
        image=IMAGE,
        args=[
            "--cert-dir=/tmp",
            f"--secure-port={PORT}",
            "--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
            "--kubelet-use-node-status-port",
            "--metric-resolution=15s",
        ],
        ports=[core.ContainerPortArgs(name="https", container_port=PORT, protocol="TCP")],
        readiness_probe=probe("/readyz", PORT, "HTTPS"),
        liveness_probe=probe("/livez", PORT, "HTTPS"),
        resources=core.ResourceRequirementsArgs(requests=METRICS_SERVER.requests),
        security_context=locked_down(1000),
        volume_mounts=[core.VolumeMountArgs(name="certificates", mount_path="/tmp")],
    )
    volume = core.VolumeArgs(name="certificates", empty_dir=core.EmptyDirVolumeSourceArgs())
    addon.deployment(container, evictable=True, volumes=[volume])
    _api(addon)
    return addon.made


def _access(addon: Addon) -> None:
    addon.service_account()
    addon.allow([rule("", "nodes/metrics", "get"), rule("", "nodes pods", READ)], namespaced=False)
    # As an extension of the API server, it asks that server who each caller is and what they may do.
    addon.bind(f"{addon.app}-auth-delegator", "system:auth-delegator", namespaced=False)
    addon.bind(f"{addon.app}-auth-reader", "extension-apiserver-authentication-reader", namespaced=True)
    viewers = {f"rbac.authorization.k8s.io/aggregate-to-{role}": "true" for role in ("view", "edit", "admin")}
    addon.made.append(
        k8s.rbac.v1.ClusterRole(
            f"{addon.app}-reader-{addon.suffix}",
            metadata=addon.metadata(f"{addon.app}-reader", namespaced=False, labels=viewers),
            rules=[rule(_GROUP, "nodes pods", READ)],
            opts=addon.opts,
        )
    )


def _api(addon: Addon) -> None:
    port = k8s.core.v1.ServicePortArgs(name="https", port=443, target_port="https", protocol="TCP")
    service = k8s.core.v1.ServiceSpecArgs(selector=addon.labels, ports=[port])
    addon.made.append(
        k8s.core.v1.Service(addon.name, metadata=addon.metadata(), spec=service, opts=addon.opts)
    )
    registration = k8s.apiregistration.v1
    api = registration.APIServiceSpecArgs(
        group=_GROUP,
        version="v1beta1",
        service=registration.ServiceReferenceArgs(name=addon.app, namespace=NAMESPACE),
        insecure_skip_tls_verify=True,  # It signs its own serving certificate at each start.
        group_priority_minimum=100,
        version_priority=100,
    )
    metadata = addon.metadata(f"v1beta1.{_GROUP}", namespaced=False)
    addon.made.append(
        registration.APIService(addon.name, metadata=metadata, spec=api, opts=addon.after_the_rest())
    )
