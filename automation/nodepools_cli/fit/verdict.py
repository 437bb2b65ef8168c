"""Why pods may not start although the scheduler placed them, and what of that the user has accepted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nodepools.problem import Problem
from nodepools.scheduling.nodes import Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.prediction import predict_node, unknown_sizes
from nodepools.spec import Cluster, Pool, catalog
from nodepools_cli.fit import quotas, zones
from nodepools_cli.fit.nodes import counted_sizes
from nodepools_cli.fit.report import Doubt, Unchecked
from nodepools_cli.fit.scheduler import Outcomes, PodSet
from nodepools_cli.fit.system import volume_doubts
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec

Doubts = list[tuple[WorkloadSpec, Problem]]


def doubts(cluster: Cluster, workloads: Workloads, outcomes: Outcomes) -> Doubts:
    """The doubts about each of the user's workloads, accepted or not. One that wants no pods has none."""
    own = {workload: each for workload, each in outcomes.items() if not workload.system}
    volumes, guessed = volume_doubts(cluster, workloads), _guessed_sizes(cluster)
    open_zones = [pool for pool in cluster.pools.values() if zones.are_open(pool)]
    possible = _PossibleZones()
    found: dict[WorkloadSpec, list[Problem]] = defaultdict(list)
    for workload, doubt in quotas.doubts(workloads.context, own):
        found[workload].append(doubt)
    for workload in own:
        if not (workload.scales_from_zero or any(each.count for each in own[workload])):
            continue
        if not (workload.running and workloads.live_on == cluster.owner):
            found[workload] += [*workload.doubts, *volumes[workload]]
        for outcome in own[workload]:
            found[workload] += _of_nodes(outcome, guessed)
            if not workload.per_node and (outcome.placed or outcome.refusals):
                found[workload] += _of_zones(outcome, open_zones, possible)
    return [(workload, doubt) for workload, each in found.items() for doubt in dict.fromkeys(each)]


def _of_nodes(outcome: PodSet, guessed: Mapping[str, Sequence[str]]) -> Iterator[Problem]:
    workload = outcome.workload
    for size, pools in guessed.items():
        if any(group.pool.key in pools for group in outcome.placed) and not workload.per_node:
            reason = f"The catalog lacks figures for {size}"
            yield Problem(Doubt.GUESSED_SIZE, f"size/{size}", reason, f"add them to {catalog.OWN_FILE}")
    windows = next((group.pool for group in outcome.large_enough if group.pool.is_windows), None)
    if windows and not workload.running and not all(group.pool.is_windows for group in outcome.allowed):
        reason = f"Nothing keeps it off the Windows pool {windows.key}, and an image runs on one system"
        yield Problem(Doubt.WINDOWS, "", reason, "select on kubernetes.io/os, or taint that pool")
    if outcome.refusals and not (outcome.count or workload.per_node):
        yield Problem(
            Doubt.SCALE_UP, "", "It is scaled from zero, and its first pod has no room", "make room for one"
        )


class _PossibleZones:
    """The zones that pools may get. It predicts each pool's nodes once, as a pattern can have many sizes."""

    def __init__(self) -> None:
        self._nodes: dict[str, list[list[Node]]] = {}

    def refused(self, pod: Pod, pool: Pool) -> int:
        """In how many the pod allows none of the pool's sizes."""
        if pool.key not in self._nodes:
            self._nodes[pool.key] = [
                [predict_node(pool, size, zone).as_known() for size in pool.sizes]
                for zone in pool.cloud.node_model().possible_zones(pool)
            ]
        return sum(not any(map(pod.allows, nodes)) for nodes in self._nodes[pool.key])


def _zones_reached(pool: Pool) -> int:
    """In how many zones the pool is sure to have a node for a pod that needs one there."""
    likely = len(pool.cloud.node_model().likely_zones(pool))
    return likely if pool.is_karpenter else min(pool.max, likely)


def _of_zones(outcome: PodSet, open_zones: Sequence[Pool], possible: _PossibleZones) -> Iterator[Problem]:
    """Doubts a pod that each pool takes only if the cloud happens to pick the pod's zone."""
    pod = outcome.template
    if not (pod.spec.get("nodeSelector") or pod.spec.get("affinity")):
        return
    pools = list({group.pool.key: group.pool for group in outcome.large_enough}.values())
    if not all(0 < _zones_reached(pool) <= possible.refused(pod, pool) for pool in pools):
        return
    for pool in pools:
        if outcome.placed and _zones_reached(pool) < len(pool.cloud.node_model().likely_zones(pool)):
            reason = f"It needs a certain zone, and {pool.key} has fewer nodes than zones"
            yield Problem(
                Doubt.ZONE_BY_CHANCE, "", reason, "give the pool a node for each zone, or narrow its zones"
            )
    for pool in open_zones:
        model = pool.cloud.node_model()
        if len(model.likely_zones(pool)) <= possible.refused(pod, pool) < len(model.possible_zones(pool)):
            reason = f"It needs a certain zone, and only the cloud knows which zones {pool.key} gets"
            yield Problem(
                Doubt.GUESSED_ZONES, "", reason, "write the zones of the network, or the pool, in config"
            )


def _guessed_sizes(cluster: Cluster) -> dict[str, list[str]]:
    """The sizes whose figures the catalog lacks, with their pools."""
    guessed = defaultdict(list)
    for pool in cluster.pools.values():
        for size in filter(counted_sizes(pool).__contains__, unknown_sizes(pool)):
            guessed[size].append(pool.key)
    return guessed


def notes(cluster: Cluster) -> list[str]:
    found = []
    if cluster.spec.existing:
        found.append("The cluster's other pools are not in config, so they are left out.")
    if keys := ", ".join(key for key, pool in cluster.pools.items() if pool.is_karpenter):
        found.append(
            f"Karpenter starts from no node on {keys}. The room shown is that of autoscale.max nodes, of the "
            "largest sizes that suit these pods; it makes the cheapest that hold them."
        )
    for size, pools in _guessed_sizes(cluster).items():
        found.append(f"The catalog lacks figures for {size}, so the room on {', '.join(pools)} is a guess.")
    return found


def in_force(workloads: Workloads, found: Doubts) -> Doubts:
    """The doubts that the user has not accepted. Each one's fix says how to."""
    return [
        (workload, replace(each, fix=f"{each.fix}; or --accept {each.subject or workload.id}"))
        for workload, each in found
        if not workloads.accepts(workload.id, each.subject)
    ]


def unchecked(workloads: Workloads) -> list[Unchecked]:
    return [each for each in workloads.unchecked if not workloads.accepts(*each.names)]


def accepted(workloads: Workloads, found: Doubts) -> list[str]:
    """The unchecked objects, and then the subjects of doubts, that the user has accepted."""
    objects = [each.names[0] for each in workloads.unchecked if workloads.accepts(*each.names)]
    subjects = (
        each.subject or owner.id for owner, each in found if workloads.accepts(owner.id, each.subject)
    )
    return [*objects, *dict.fromkeys(subjects)]
