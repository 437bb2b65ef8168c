"""Keeps room for autoscaled workloads on pools that cannot grow with them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepools.spec import Cluster
from nodepools_cli.fit import limits
from nodepools_cli.fit.doubts import is_accepted
from nodepools_cli.fit.nodes import node_groups
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_cli.rightsize.proof import Outcomes, Prover


class ScaleUp(NamedTuple):
    workloads: Workloads
    """With those at their maximum that the pools hold at it today."""
    grown: Mapping[str, Sequence[str]]
    """By pool, the names of those."""
    held: Mapping[str, Sequence[str]]
    """By pool, the names of the others. They could fill it, so it must not shrink."""


def scale_up(cluster: Cluster, workloads: Workloads, today: Outcomes, prover: Prover) -> ScaleUp:
    """Raises workloads to their maximum where the pools hold it. `today` says where each can run."""

    def pools(workload: WorkloadSpec) -> set[str]:
        groups = (group for each in today[workload] for group in each.large_enough)
        return {group.pool.key for group in groups if group.in_config}

    def at_maximum(chosen: Mapping[WorkloadSpec, int]) -> list[WorkloadSpec]:
        return [_with_more(each, chosen[each]) if each in chosen else each for each in workloads.items]

    def names(chosen: Sequence[WorkloadSpec]) -> dict[str, list[str]]:
        return {key: [each.full_name for each in chosen if key in pools(each)] for key in cluster.pools}

    extra = {
        each: pods
        for each, pods in _extra_pods(workloads).items()
        if pods > 0 and pools(each) and not any(cluster.pools[key].spec.autoscale for key in pools(each))
    }
    full = {key for each in extra for key in pools(each)}
    if extra and sum(each.pods for each in at_maximum(extra)) <= limits.PODS // 2:
        refused = {each.id for each in prover.run(node_groups(cluster), at_maximum(extra)).refused}
        full = {key for each in workloads.items if each.id in refused for key in pools(each)}
    grown = {each: pods for each, pods in extra.items() if not pools(each) & full}
    held = [each for each in extra if each not in grown]
    return ScaleUp(replace(workloads, items=at_maximum(grown)), names(list(grown)), names(held))


def _extra_pods(workloads: Workloads) -> dict[WorkloadSpec, int]:
    """How many pods autoscalers may add. Of live workloads that share a name, the last takes them."""
    maximum, now, last = workloads.maximum_replicas, Counter[str](), {}
    for each in workloads.items:
        if each.id in maximum and each.wants_pods and not is_accepted(workloads.accepted, each.id):
            now[each.id] += each.pods
            last[each.id] = each
    return {each: maximum[name] - now[name] for name, each in last.items()}


def _with_more(workload: WorkloadSpec, pods: int) -> WorkloadSpec:
    *first, last = workload.replicas
    return replace(workload, replicas=[*first, replace(last, count=last.count + pods)])
