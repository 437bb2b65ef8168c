"""Rules that only EKS's Karpenter pools have."""

import re
from collections.abc import Mapping

from nodepools.clouds.eks import images
from nodepools.clouds.eks.coredns import profiles_for
from nodepools.clouds.eks.definition import MAX_TAGS
from nodepools.clouds.eks.karpenter.release import NAME, RELEASES, pods, release_for
from nodepools.spec.hints import show
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter

_OWN_TAGS = (
    r"kubernetes\.io/cluster/.*|eks:eks-cluster-name|karpenter\.sh/node(pool|claim)|"
    r"karpenter\.k8s\.aws/ec2nodeclass"
)
_ADDED_TAGS = 6
"""Those five, and `Name`."""
_PASSED_ON = """
    allowed-unsafe-sysctls cloud-provider cluster-domain container-log-max-files container-log-max-size
    container-log-max-workers container-log-monitor-interval cpu-cfs-quota-enforced cpu-manager-policy
    cpu-manager-policy-options cpu-manager-reconcile-period credential-providers
    device-ownership-from-security-context event-burst event-qps eviction-hard eviction-max-pod-grace-period
    eviction-soft eviction-soft-grace-period hostname-override-source ids-per-pod
    image-gc-high-threshold-percent image-gc-low-threshold-percent kube-api-burst kube-api-qps log-level
    memory-manager-policy pod-pids-limit registry-burst registry-qps seccomp-default server-tls-bootstrap
    shutdown-grace-period shutdown-grace-period-for-critical-pods single-process-oom-kill static-pods
    topology-manager-policy topology-manager-policy-options topology-manager-scope
"""
"""Bottlerocket's `kubernetes` settings that reach a node, and leave it the room that Karpenter expects."""


def check(pool: Pool, report: Reporter) -> None:
    cluster = pool.cluster
    if not release_for(cluster.spec.version or ""):
        newest = ".".join(map(str, max(RELEASES)))
        message = f"the Karpenter that we install supports Kubernetes up to {newest}; upgrade nodepools first"
        report.error("version-skew", "provisioner", message, "/version")
    for key, identity in cluster.spec.aws.pod_identities.items():
        if (identity.namespace, identity.service_account) == ("kube-system", NAME):
            message = f"this gives Karpenter a role, and so does aws.podIdentities.{key}; remove that entry"
            report.error("duplicate", "provisioner", message, "/aws.podIdentities")
    if profiles_for(cluster, "kube-system", pods(cluster).labels):
        message = "a Fargate profile takes Karpenter's pods, which get no role there; narrow its selector"
        report.error("fargate", "provisioner", message, "/aws.fargate")
    _machines(pool, report)
    _tags(pool, report)


def _machines(pool: Pool, report: Reporter) -> None:
    table = pool.spec.aws.bottlerocket.get("kubernetes")
    for key in table if isinstance(table, Mapping) else ():
        if key not in _PASSED_ON.split():
            why = "Karpenter drops it, or decides that itself; remove it"
            report.no_effect(("aws", "bottlerocket", "kubernetes", str(key)), why)
    if images.family(pool) not in ("al2023", "bottlerocket"):
        message = f"{pool.os} is not offered with Karpenter; use linux or bottlerocket"
        report.error("unsupported", "os", message, "aws.amiType")
    if len(set(map(images.is_neuron, pool.sizes))) > 1:
        report.error("mixed-sizes", "size", "only some of these sizes need Neuron's drivers; make two pools")


def _tags(pool: Pool, report: Reporter) -> None:
    for key in filter(re.compile(_OWN_TAGS).fullmatch, pool.tags):
        if key in pool.spec.tags:
            report.error("bad-tag", ("tags", key), f"Karpenter sets the tag {show(key)} itself; remove it")
        else:
            message = f"Karpenter refuses the cluster's tag {show(key)}; give that to the other pools instead"
            report.error("bad-tag", "provisioner", message, "/tags")
    if len(pool.tags) <= MAX_TAGS:
        report.at_most("tags", len(pool.tags) + _ADDED_TAGS, MAX_TAGS, "tags, with Karpenter's own,", "/tags")
