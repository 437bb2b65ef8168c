"""Rules that only EKS's Karpenter pools have."""

import re

from nodepools.clouds.eks import images
from nodepools.clouds.eks.definition import MAX_TAGS
from nodepools.spec.generation import minor
from nodepools.spec.hints import show
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter

RELEASES = {(1, 36): "1.14.1"}
"""By the newest Kubernetes version that it supports, each release of the controller that we install."""
_OWN_TAGS = (
    r"kubernetes\.io/cluster/.*|eks:eks-cluster-name|karpenter\.sh/node(pool|claim)|"
    r"karpenter\.k8s\.aws/ec2nodeclass"
)
_ADDED_TAGS = 6
"""Those five, and `Name`."""


def release_for(version: str) -> str | None:
    """The controller's release for a cluster of this version."""
    return next((release for newest, release in RELEASES.items() if minor(version) <= newest), None)


def check(pool: Pool, report: Reporter) -> None:
    cluster = pool.cluster
    if not release_for(cluster.spec.version or ""):
        newest = ".".join(map(str, max(RELEASES)))
        message = f"the Karpenter that we install supports Kubernetes up to {newest}; upgrade nodepools first"
        report.error("version-skew", "provisioner", message, "/version")
    if images.family(pool) not in ("al2023", "bottlerocket"):
        message = f"{pool.os} is not offered with Karpenter; use linux or bottlerocket"
        report.error("unsupported", "os", message, "aws.amiType")
    if len(set(map(images.is_neuron, pool.sizes))) > 1:
        report.error("mixed-sizes", "size", "only some of these sizes need Neuron's drivers; make two pools")
    for key in filter(re.compile(_OWN_TAGS).fullmatch, pool.tags):
        if key in pool.spec.tags:
            report.error("bad-tag", ("tags", key), f"Karpenter sets the tag {show(key)} itself; remove it")
        else:
            message = f"Karpenter refuses the cluster's tag {show(key)}; give that to the other pools instead"
            report.error("bad-tag", "provisioner", message, "/tags")
    if len(pool.tags) <= MAX_TAGS:
        report.at_most("tags", len(pool.tags) + _ADDED_TAGS, MAX_TAGS, "tags, with Karpenter's own,", "/tags")
