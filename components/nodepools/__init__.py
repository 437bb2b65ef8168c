"""Kubernetes clusters with purpose-built node pools on AKS, EKS and DOKS.

Each name loads on first use, so that a stack pays only for the SDKs of its own clouds.
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodepools.clouds.aks.component import AksNodePoolComponent as AksNodePoolComponent
    from nodepools.clouds.aks.settings import AzureCluster as AzureCluster
    from nodepools.clouds.aks.settings import AzureKubelet as AzureKubelet
    from nodepools.clouds.aks.settings import AzureMaintenance as AzureMaintenance
    from nodepools.clouds.aks.settings import AzurePool as AzurePool
    from nodepools.clouds.aks.settings import EntraId as EntraId
    from nodepools.clouds.doks.component import DoksNodePoolComponent as DoksNodePoolComponent
    from nodepools.clouds.doks.settings import DigitalOceanCluster as DigitalOceanCluster
    from nodepools.clouds.doks.settings import DigitalOceanPool as DigitalOceanPool
    from nodepools.clouds.doks.settings import Maintenance as Maintenance
    from nodepools.clouds.eks.cluster_settings import Access as Access
    from nodepools.clouds.eks.cluster_settings import AwsCluster as AwsCluster
    from nodepools.clouds.eks.cluster_settings import EksAddon as EksAddon
    from nodepools.clouds.eks.cluster_settings import Endpoint as Endpoint
    from nodepools.clouds.eks.cluster_settings import FargateProfile as FargateProfile
    from nodepools.clouds.eks.cluster_settings import Ingress as Ingress
    from nodepools.clouds.eks.cluster_settings import Network as Network
    from nodepools.clouds.eks.cluster_settings import PodIdentity as PodIdentity
    from nodepools.clouds.eks.cluster_settings import Principal as Principal
    from nodepools.clouds.eks.cluster_settings import SecurityGroup as SecurityGroup
    from nodepools.clouds.eks.cluster_settings import Selector as Selector
    from nodepools.clouds.eks.component import EksNodePoolComponent as EksNodePoolComponent
    from nodepools.clouds.eks.pool_settings import AwsKubelet as AwsKubelet
    from nodepools.clouds.eks.pool_settings import AwsPool as AwsPool
    from nodepools.clouds.eks.pool_settings import Disk as Disk
    from nodepools.clouds.eks.pool_settings import Ssh as Ssh
    from nodepools.clouds.eks.pool_settings import Volume as Volume
    from nodepools.component import NodePoolComponent as NodePoolComponent
    from nodepools.program import deploy as deploy
    from nodepools.spec.autoscaler import Autoscaler as Autoscaler
    from nodepools.spec.cluster import Addons as Addons
    from nodepools.spec.cluster import ClusterSpec as ClusterSpec
    from nodepools.spec.drain import Drain as Drain
    from nodepools.spec.pool import Autoscale as Autoscale
    from nodepools.spec.pool import PoolSpec as PoolSpec
    from nodepools.spec.pool import Upgrade as Upgrade
    from nodepools.spec.rollout import Rollout as Rollout
    from nodepools.spec.taints import Taint as Taint

_MODULES = {
    "Access": "clouds.eks.cluster_settings",
    "Addons": "spec.cluster",
    "AksNodePoolComponent": "clouds.aks.component",
    "Autoscale": "spec.pool",
    "Autoscaler": "spec.autoscaler",
    "AwsCluster": "clouds.eks.cluster_settings",
    "AwsKubelet": "clouds.eks.pool_settings",
    "AwsPool": "clouds.eks.pool_settings",
    "AzureCluster": "clouds.aks.settings",
    "AzureKubelet": "clouds.aks.settings",
    "AzureMaintenance": "clouds.aks.settings",
    "AzurePool": "clouds.aks.settings",
    "ClusterSpec": "spec.cluster",
    "DigitalOceanCluster": "clouds.doks.settings",
    "DigitalOceanPool": "clouds.doks.settings",
    "Disk": "clouds.eks.pool_settings",
    "DoksNodePoolComponent": "clouds.doks.component",
    "Drain": "spec.drain",
    "EksAddon": "clouds.eks.cluster_settings",
    "EksNodePoolComponent": "clouds.eks.component",
    "Endpoint": "clouds.eks.cluster_settings",
    "EntraId": "clouds.aks.settings",
    "FargateProfile": "clouds.eks.cluster_settings",
    "Ingress": "clouds.eks.cluster_settings",
    "Maintenance": "clouds.doks.settings",
    "Network": "clouds.eks.cluster_settings",
    "NodePoolComponent": "component",
    "PodIdentity": "clouds.eks.cluster_settings",
    "PoolSpec": "spec.pool",
    "Principal": "clouds.eks.cluster_settings",
    "Rollout": "spec.rollout",
    "SecurityGroup": "clouds.eks.cluster_settings",
    "Selector": "clouds.eks.cluster_settings",
    "Ssh": "clouds.eks.pool_settings",
    "Taint": "spec.taints",
    "Upgrade": "spec.pool",
    "Volume": "clouds.eks.pool_settings",
    "deploy": "program",
}

if not TYPE_CHECKING:  # A type checker goes by the imports above.
    __all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Importing an SDK makes very many objects and no garbage, so collecting meanwhile only costs time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    finally:
        if collecting:
            gc.enable()
