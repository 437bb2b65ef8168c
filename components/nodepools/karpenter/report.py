"""What the report says of a Karpenter pool beyond what it says of any pool."""

from collections import Counter

from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.karpenter import node_pools
from nodepools.kube import objects
from nodepools.run.report import WRITTEN_SIZE, ClusterReport, KarpenterStatus
from nodepools.scheduling.nodes import INSTANCE_TYPE


def complete(report: ClusterReport, changes: Changes) -> None:
    for pool in report.pools:
        if not (changes.live and (live := changes.live.pools[pool.cloud_name]).is_karpenter):
            continue
        sizes = node_pools.requirements(live.raw["nodePool"]).get(INSTANCE_TYPE, [])
        pool.settings = pool.settings | {"size": sizes}
        deployed = changes.state.pool_settings(names.logical(live.name, changes.cluster.owner)) or {}
        if WRITTEN_SIZE in deployed and set(deployed["size"]) == set(sizes):
            pool.settings[WRITTEN_SIZE] = deployed[WRITTEN_SIZE]
        launched = filter(None, (objects.labels(claim).get(INSTANCE_TYPE) for claim in live.raw["claims"]))
        pool.karpenter = KarpenterStatus(
            nodes_by_size=Counter(sorted(launched)), drifted=node_pools.drifted(live.raw["claims"])
        )
