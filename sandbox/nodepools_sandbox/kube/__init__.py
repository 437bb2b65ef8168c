"""Real Kubernetes control planes for the sandbox's clusters, started when a client first asks."""

from nodepools_sandbox.kube.cluster import ClusterView
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.kube.service import Kubernetes

__all__ = ["Access", "ClusterView", "Kubernetes"]
