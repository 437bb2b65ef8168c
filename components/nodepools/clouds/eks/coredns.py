"""Where CoreDNS can run. Without a place its add-on never turns active, and no pod can resolve a name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.system import keeps_off_system_pods

LABELS = {"k8s-app": "kube-dns", "eks.amazonaws.com/component": "coredns"}


def coredns_pools(cluster: Cluster) -> list[Pool]:
    """The Linux pools that start with a node, and have no taint that keeps CoreDNS off."""
    return [
        pool
        for pool in cluster.pools.values()
        if not pool.is_windows and pool.count and not any(map(keeps_off_system_pods, pool.node_taints))
    ]


def coredns_on_fargate(cluster: Cluster) -> bool:
    return bool(profiles_for(cluster, "kube-system", LABELS))


def profiles_for(cluster: Cluster, namespace: str, labels: Mapping[str, str]) -> list[str]:
    """The Fargate profiles that take such a pod, by name. A selector may have `*` and `?` anywhere."""
    return [
        name
        for name, profile in sorted(cluster.spec.aws.fargate.items())
        for selector in profile.selectors
        if fnmatchcase(namespace, selector.namespace)
        and all(
            any(fnmatchcase(key, wanted_key) and fnmatchcase(value, wanted) for key, value in labels.items())
            for wanted_key, wanted in selector.labels.items()
        )
    ]
