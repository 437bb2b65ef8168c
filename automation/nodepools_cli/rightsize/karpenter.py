"""Sets a cluster's Karpenter pools aside, with the workloads that they run.

Karpenter sizes its own nodes, and what they cost is not counted. So no advice may rest on moving pods to
them, nor grow another pool for pods that they would take.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepools.spec import Cluster
from nodepools_cli.fit.nodes import node_groups
from nodepools_cli.fit.workloads import Workloads
from nodepools_cli.rightsize.candidates import with_pools
from nodepools_cli.rightsize.trials import Prover


class Rest(NamedTuple):
    cluster: Cluster
    workloads: Workloads
    shared: Mapping[str, Sequence[str]]
    """By pool, the workloads that were set aside though it can run them too. It must not shrink."""


def set_aside(cluster: Cluster, workloads: Workloads, prover: Prover) -> Rest:
    if not cluster.has_karpenter:
        return Rest(cluster, workloads, {})
    others = {key: pool.spec for key, pool in cluster.pools.items() if not pool.is_karpenter}
    outcomes = prover.run(node_groups(cluster), workloads.items, one_of_each=True).outcomes
    kept, shared = [], defaultdict(list)
    for workload in workloads.items:
        batches = outcomes[workload]
        pools = {group.pool.key for each in batches for group in each.large_enough} & others.keys()
        taken = all(any(group.pool.is_karpenter for group in each.large_enough) for each in batches)
        # The cluster's own pods must run even while Karpenter does not.
        if (
            workload.per_node
            or not taken
            or (pools and (workload.system or workload.namespace == "kube-system"))
        ):
            kept.append(workload)
        elif workload.wants_pods:
            for key in pools:
                shared[key].append(workload.full_name)
    return Rest(with_pools(cluster, others), replace(workloads, items=kept), dict(shared))
