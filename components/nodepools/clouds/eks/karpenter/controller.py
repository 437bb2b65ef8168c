"""The controller on the system pools, with its CRDs, its role, and its queue of interruptions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import ResourceOptions

from nodepools.addons.common import NAMESPACE
from nodepools.clouds.eks import pod_identity
from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.karpenter import policy
from nodepools.clouds.eks.karpenter.release import NAME, pods, release_for
from nodepools.discovery.changes import Changes
from nodepools.discovery.names import logical
from nodepools.discovery.refusals import refuse
from nodepools.karpenter.client import KarpenterClient
from nodepools.resource_options import created_resources
from nodepools.scheduling.nodes import HOSTNAME, ZONE
from nodepools.spec import Cluster, Finding
from nodepools.spec.resolved import ROLE_LABEL
from nodepools.spec.taints import SYSTEM_KEY

RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
_CHARTS, _CRDS = "oci://public.ecr.aws/karpenter", "karpenter-crd"
_EVENTS = {
    "health": ("aws.health", "AWS Health Event"),
    "spot": ("aws.ec2", "EC2 Spot Instance Interruption Warning"),
    "rebalance": ("aws.ec2", "EC2 Instance Rebalance Recommendation"),
    "state": ("aws.ec2", "EC2 Instance State-change Notification"),
    "reservation": ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"),
}
_SECONDS_TO_START = 600


@dataclass(frozen=True)
class Controller:
    role: aws.iam.Role
    resources: Sequence[pulumi.Resource]


def make(context: EksBuildContext, hosts: Sequence[pulumi.Resource], opts: ResourceOptions) -> Controller:
    """`hosts` are what its pods need in order to run. The engine deletes those only after it."""
    from pulumi_kubernetes.helm.v3 import Release

    cluster = context.cluster
    queue, events = _queue(context)
    role, _ = pod_identity.new_role(context, NAME, [])
    rights = aws.iam.RolePolicy(
        context.name(NAME),
        role=role.name,
        policy=queue.arn.apply(partial(policy.for_controller, cluster, context.partition)),
        opts=context.options(),
    )
    association, effective = pod_identity.for_addon(context, NAME, NAME, role, [rights, *events])

    def install(chart: str, after: Any, **inputs: Any) -> pulumi.Resource:
        return Release(
            context.name(chart),
            name=chart,
            namespace=NAMESPACE,
            chart=f"{_CHARTS}/{chart}",
            version=release_for(cluster.spec.version or ""),
            timeout=_SECONDS_TO_START,
            **inputs,
            opts=ResourceOptions.merge(opts, ResourceOptions(depends_on=after)),
        )

    # Helm never upgrades the CRDs of the controller's own chart.
    crds = install(_CRDS, [])
    after = pulumi.Output.all(effective, created_resources([crds, *hosts])).apply(
        lambda each: each[0] + each[1]
    )
    release = install(NAME, after, skip_crds=True, values=_values(cluster, queue.name))
    return Controller(role, [rights, association, *events, crds, release])


def _queue(context: EksBuildContext) -> tuple["aws.sqs.Queue", list[pulumi.Resource]]:
    name, tags, opts = context.name(NAME), context.cluster.tags, context.options()
    queue = aws.sqs.Queue(
        name, message_retention_seconds=300, sqs_managed_sse_enabled=True, tags=tags, opts=opts
    )
    made: list[pulumi.Resource] = [
        aws.sqs.QueuePolicy(name, queue_url=queue.url, policy=queue.arn.apply(policy.for_queue), opts=opts)
    ]
    for key, (source, detail_type) in _EVENTS.items():
        name = context.name(f"{NAME}-{key}")
        pattern = json.dumps({"source": [source], "detail-type": [detail_type]})
        rule = aws.cloudwatch.EventRule(name, event_pattern=pattern, tags=tags, opts=opts)
        made.append(
            aws.cloudwatch.EventTarget(name, rule=rule.name, target_id=NAME, arn=queue.arn, opts=opts)
        )
    return queue, made


def _values(cluster: Cluster, queue: pulumi.Output[str]) -> dict[str, Any]:
    """The chart's own spread is a must. Here it is a wish, so that it holds up no drain of a system pool."""
    workload = pods(cluster)
    keys = {taint.key for pool in workload.pools or () for taint in pool.node_taints}
    apart = {"weight": 100, "podAffinityTerm": {"topologyKey": HOSTNAME}}
    return {
        "settings": {"clusterName": cluster.name, "interruptionQueue": queue, "eksControlPlane": True},
        "replicas": workload.replicas,
        "controller": {"resources": {"requests": workload.requests}},
        "dnsPolicy": "Default",  # CoreDNS may be waiting for a node from it.
        "nodeSelector": {ROLE_LABEL: "system"},
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted({SYSTEM_KEY, *keys})],
        "affinity": {
            "podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [],
                "preferredDuringSchedulingIgnoredDuringExecution": [apart],
            }
        },
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
        ],
    }


def refusals(changes: Changes, karpenter: KarpenterClient) -> Iterator[Finding]:
    """A cluster has room for one Karpenter, and ours must stay while anything else depends on it."""
    cluster = changes.cluster
    is_ours = changes.state.get(RELEASE_TYPE, logical(_CRDS, cluster.owner)) is not None
    wanted = [key for key, pool in cluster.pools.items() if pool.is_karpenter]
    if wanted and karpenter.is_installed and not is_ours:
        message = (
            "the cluster has a Karpenter that is not in this stack's state. If a run was killed, run "
            "`nodepools recover`. Otherwise move its pods to a node group, and uninstall it with its CRDs"
        )
        yield refuse(cluster, "provisioner", message, wanted[0])
    elif is_ours and not wanted and karpenter.foreign:
        message = (
            "Karpenter is removed with the last pool of its kind, and would take the nodes of the NodePools "
            f"{', '.join(karpenter.foreign)} along; delete those first, or keep a pool with `max: 0`"
        )
        yield refuse(cluster, "pools", message)
