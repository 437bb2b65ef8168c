"""Why pods may not start although the scheduler placed them, and what of that the user has accepted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepools.problem import Problem
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.prediction import predict_node, unknown_sizes
from nodepools.spec import Cluster, Pool, catalog
from nodepools_cli.fit import quotas, zones
from nodepools_cli.fit.doubts import Doubt, Unchecked, is_accepted
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.system import volume_doubts
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec

Doubts = Mapping[WorkloadSpec, Sequence[Problem]]


class PodsOutcome(NamedTuple):
    """What became of those of a workload's pods that are alike."""

    pod: Pod
    pods: int
    allowed: Sequence[NodeGroup] = ()
    large_enough: Sequence[NodeGroup] = ()
    used: Sequence[NodeGroup] = ()
    refused: bool = False


def doubts(
    cluster: Cluster, workloads: Workloads, outcomes: Mapping[WorkloadSpec, Sequence[PodsOutcome]]
) -> Doubts:
    """The doubts about each of the user's workloads, accepted or not. One that wants no pods has none."""
    own = {workload: each for workload, each in outcomes.items() if not workload.system}
    volumes, guessed = volume_doubts(cluster, workloads), _guessed_sizes(cluster)
    pods = {workload: [(each.pod, each.pods) for each in own[workload]] for workload in own}
    open_zones = [pool for pool in cluster.pools.values() if zones.are_open(pool)]
    found: dict[WorkloadSpec, list[Problem]] = defaultdict(list)
    for workload, doubt in quotas.doubts(workloads.context, pods):
        found[workload].append(doubt)
    for workload in own:
        if not (workload.scales_from_zero or any(count for _, count in pods[workload])):
            continue
        if not (workload.running and workloads.live_on == cluster.owner):
            found[workload] += [*workload.doubts, *volumes[workload]]
        for outcome in own[workload]:
            found[workload] += _of_nodes(workload, outcome, guessed)
            if not workload.per_node and (outcome.used or outcome.refused):
                found[workload] += _of_zones(outcome, open_zones)
    return {workload: list(dict.fromkeys(each)) for workload, each in found.items() if each}


def _of_nodes(
    workload: WorkloadSpec, outcome: PodsOutcome, guessed: Mapping[str, Sequence[str]]
) -> Iterator[Problem]:
    for size, pools in guessed.items():
        if any(group.pool.key in pools for group in outcome.used) and not workload.per_node:
            reason = f"The catalog lacks figures for {size}"
            yield Problem(Doubt.GUESSED_SIZE, f"size/{size}", reason, f"add them to {catalog.OWN_FILE}")
    windows = next((group.pool for group in outcome.large_enough if group.pool.is_windows), None)
    if windows and not workload.running and not all(group.pool.is_windows for group in outcome.allowed):
        reason = f"Nothing keeps it off the Windows pool {windows.key}, and an image runs on one system"
        yield Problem(Doubt.WINDOWS, "", reason, "select on kubernetes.io/os, or taint that pool")
    if outcome.refused and not (outcome.pods or workload.per_node):
        yield Problem(
            Doubt.SCALE_UP, "", "It is scaled from zero, and its first pod has no room", "make room for one"
        )


def _of_zones(outcome: PodsOutcome, open_zones: Sequence[Pool]) -> Iterator[Problem]:
    """Doubts a pod that each pool takes only if the cloud happens to pick the pod's zone."""
    pod = outcome.pod
    if not (pod.spec.get("nodeSelector") or pod.spec.get("affinity")):
        return
    pools = list({group.pool.key: group.pool for group in outcome.large_enough}.values())
    if not all(_may_miss_its_zones(pod, pool) for pool in pools):
        return
    for pool in pools:
        if outcome.used and pool.max < len(pool.cloud.node_model().likely_zones(pool)):
            reason = f"It needs a certain zone, and {pool.key} has fewer nodes than zones"
            yield Problem(
                Doubt.ZONE_BY_CHANCE, "", reason, "give the pool a node for each zone, or narrow its zones"
            )
    for pool in open_zones:
        model = pool.cloud.node_model()
        if len(model.likely_zones(pool)) <= _zones_refused(pod, pool) < len(model.possible_zones(pool)):
            reason = f"It needs a certain zone, and only the cloud knows which zones {pool.key} gets"
            yield Problem(
                Doubt.GUESSED_ZONES, "", reason, "write the zones of the network, or the pool, in config"
            )


def _may_miss_its_zones(pod: Pod, pool: Pool) -> bool:
    """Whether all of the pool's nodes could be in zones that the pod does not allow."""
    return 0 < min(pool.max, len(pool.cloud.node_model().likely_zones(pool))) <= _zones_refused(pod, pool)


def _zones_refused(pod: Pod, pool: Pool) -> int:
    return sum(
        not any(pod.allows(predict_node(pool, size, zone).as_known()) for size in pool.sizes)
        for zone in pool.cloud.node_model().possible_zones(pool)
    )


def _guessed_sizes(cluster: Cluster) -> dict[str, list[str]]:
    """The sizes whose figures the catalog lacks, with their pools."""
    guessed = defaultdict(list)
    for pool in cluster.pools.values():
        for size in unknown_sizes(pool):
            guessed[size].append(pool.key)
    return guessed


def notes(cluster: Cluster) -> list[str]:
    found = []
    if cluster.spec.existing:
        found.append("The cluster's other pools are not in config, so they are left out.")
    for size, pools in _guessed_sizes(cluster).items():
        found.append(f"The catalog lacks figures for {size}, so the room on {', '.join(pools)} is a guess.")
    return found


def in_force(workloads: Workloads, workload: WorkloadSpec, own: Sequence[Problem]) -> list[Problem]:
    """The doubts that the user has not accepted. Each one's fix says how to."""
    return [
        replace(each, fix=f"{each.fix}; or --accept {each.subject or workload.id}")
        for each in own
        if not is_accepted(workloads.accepted, workload.id, each.subject)
    ]


def unchecked(workloads: Workloads) -> list[Unchecked]:
    return [each for each in workloads.unchecked if not is_accepted(workloads.accepted, *each.names)]


def accepted(workloads: Workloads, found: Doubts) -> list[str]:
    """The unchecked objects, and then the subjects of doubts, that the user has accepted."""
    objects = [each.names[0] for each in workloads.unchecked if is_accepted(workloads.accepted, *each.names)]
    subjects = (
        each.subject or workload.id
        for workload, own in found.items()
        for each in own
        if is_accepted(workloads.accepted, workload.id, each.subject)
    )
    return [*objects, *dict.fromkeys(subjects)]
