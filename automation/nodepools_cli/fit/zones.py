"""The zones that the cloud has chosen for pools whose config names none."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nodepools.spec import Cluster, Pool
from nodepools_cli.fit.workloads import Workloads

Zones = Mapping[str, Sequence[str]]
"""By pool."""


def with_known_zones(cluster: Cluster, workloads: Workloads) -> Cluster:
    return replace(cluster, found_zones=workloads.zones.get(cluster.owner, cluster.found_zones))


def knowing(workloads: Workloads, cluster: Cluster, zones: Zones) -> Workloads:
    return replace(workloads, zones={**workloads.zones, cluster.owner: zones}) if zones else workloads


def are_open(pool: Pool) -> bool:
    """Whether the names of the pool's zones are a guess."""
    model = pool.cloud.node_model()
    return len(model.possible_zones(pool)) > len(model.likely_zones(pool))


def would_help(cluster: Cluster, workloads: Workloads) -> bool:
    """Whether some pod or its volume names a zone that a pool may or may not get."""
    model = cluster.cloud.node_model()
    open_ = {zone for pool in filter(are_open, cluster.pools.values()) for zone in model.possible_zones(pool)}
    specs = (json.dumps(each.spec) for workload in workloads.items for each in workload.replicas)
    return bool(open_) and any(f'"{zone}"' in spec for spec in specs for zone in open_)


def of_network(cluster: Cluster, resources: Iterable[tuple[str, str, Mapping[str, Any]]]) -> Zones:
    """From the subnets that the stack makes, if it does. Each resource is its type, name and inputs."""
    model = cluster.cloud.node_model()
    own = ((type_, inputs) for type_, name, inputs in resources if name.endswith(f"-{cluster.owner}"))
    found = sorted({zone for type_, inputs in own if (zone := model.zone_of_subnet(type_, inputs))})
    return {pool.key: found for pool in _left_to_cloud(cluster) if found}


def of_pools(cluster: Cluster, reported: Mapping[str, Collection[str]]) -> Zones:
    """From the zones that the cloud gives for live pools. Pools on the same subnets share theirs."""
    found = {
        pool.key: sorted({zone for key in _alike(pool) for zone in reported.get(key, ())})
        for pool in _left_to_cloud(cluster)
    }
    return {key: zones for key, zones in found.items() if zones}


def of_nodes(cluster: Cluster, nodes: Mapping[str, Sequence[str]], others: Iterable[str]) -> Zones:
    """From the zone of each node, by pool. `others` are the zones of other nodes, and of volumes.

    The cloud fills its emptiest zone first, so a pool with two nodes in one zone has shown all of its zones.
    Karpenter's nodes go where the pods are.
    """
    found, spare = dict(of_pools(cluster, nodes)), sorted(set(others))
    for key, zones in found.items():
        pool = cluster.pools[key]
        balanced = (each for each in _alike(pool) if not cluster.pools[each].is_karpenter)
        if not any(len(own := nodes.get(each, ())) > len(set(own)) for each in balanced):
            usual = len(cluster.cloud.node_model().likely_zones(pool))
            unseen = [*(zone for zone in spare if zone not in zones), *(f"unseen-{n}" for n in range(usual))]
            found[key] = [*zones, *unseen[: max(usual - len(zones), 0)]]
    return found


def _left_to_cloud(cluster: Cluster) -> list[Pool]:
    model = cluster.cloud.node_model()
    return [pool for pool in cluster.pools.values() if model.likely_zones(pool) and not model.zones(pool)]


def _alike(pool: Pool) -> list[str]:
    model = pool.cloud.node_model()
    return [each.key for each in _left_to_cloud(pool.cluster) if model.subnets(each) == model.subnets(pool)]
