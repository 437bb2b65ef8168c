"""Pulumi's names and type tokens for our resources. Changing one replaces users' resources.

Names end in the owner, not the cluster's key, so an entry can be renamed once its `owner` is pinned.
"""

from nodepools import clouds

CLUSTER_COMPONENTS = {cloud.name: cloud.component_type for cloud in clouds.all_clouds()}
CLUSTER_TYPES = {cloud.name: cloud.cluster_type for cloud in clouds.all_clouds()}
POOL_TYPES = {kind.name: kind.resource_type for kind in clouds.all_kinds()}
POOL_COMPONENT = "nodepools:index:Pool"
CREDENTIALS = "nodepools:index:Credentials"
SETTINGS = "nodepools:index:Settings"
REMOVED_LABELS = "nodepools:index:RemovedLabels"
PROTECTION = "nodepools:index:Protection"
POOLS_IN_USE = "nodepools:index:PoolsInUse"


def logical(stem: str, owner: str) -> str:
    return f"{stem}-{owner}"


def cluster_resource(cloud: str, owner: str) -> str:
    """The name of the provider's cluster resource."""
    return logical("cluster", owner) + clouds.get(cloud).cluster_suffix
