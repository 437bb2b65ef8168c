"""Which release of the controller a cluster gets, and what its pods ask for."""

from nodepools.scheduling.system_pods import SystemWorkload
from nodepools.spec.generation import minor
from nodepools.spec.resolved import Cluster

NAME = "karpenter"
RELEASES = {(1, 36): "1.14.1"}
"""Each release that we install, by the newest Kubernetes version that it supports, oldest first."""


def release_for(version: str) -> str | None:
    return next((release for newest, release in RELEASES.items() if minor(version) <= newest), None)


def pods(cluster: Cluster) -> SystemWorkload:
    """The second replica only stands by, so a single system node gets none."""
    pools = [pool for pool in cluster.pools.values() if pool.is_system and not pool.is_windows]
    replicas = min(sum(pool.min for pool in pools), 2)
    return SystemWorkload(
        NAME, "250m", "512Mi", replicas, pools=pools, labels={"app.kubernetes.io/name": NAME}
    )
