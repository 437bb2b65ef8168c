"""Pods that must run beside one another, and so cannot move one at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nodepools.handover.drain import surge
from nodepools.handover.preflight import evictions
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import node_affinity
from nodepools.kube import objects
from nodepools.scheduling.nodes import Node
from nodepools.scheduling.pods import Pod


def problems(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """The first replacement must join the pods that have yet to move, whose nodes may all be cordoned."""
    attracted = {
        move.workload: move
        for move in moves
        if move.required and move.node in plan.drained and move.workload.long_running
        if move.replacement.affinity and _is_wanted_by(move.replacement, move.replacement)
    }
    for workload, move in attracted.items():
        pod = move.replacement
        if (
            len(workload.active_pods) == 1
            and not evictions.way(move.pod, plan.snapshot, plan.drain).extra_pods
        ):
            continue
        others = [
            plan.before[objects.node_name(other)]
            for other in plan.snapshot.pods
            if objects.node_name(other) in plan.before and _is_wanted_by(plan.snapshot.running(other), pod)
        ]
        nodes = list(filter(pod.allows, plan.candidates))
        if nodes and not any(_may_be_beside(pod, node, others) for node in nodes):
            reason = (
                "must run beside its own pods, by its pod affinity, so none can move while another is on the "
                "old nodes"
            )
            yield Risk(
                "self-affinity", workload.name, reason, "make the rule preferred", blocks=True, node=move.node
            )


def shared_disks(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """A volume that one node mounts at a time cannot follow one pod while another still uses it."""
    users: dict[str, list[PodToPlace]] = defaultdict(list)
    for move in moves:
        if move.node in plan.drained and move.workload.long_running:
            for claim in set(objects.lasting_claims(move.pod["spec"], move.pod["metadata"]["namespace"])):
                users[claim].append(move)
    for claim, found in users.items():
        on_one_node = len({move.node for move in found}) == 1
        if len(found) < 2 or not on_one_node or surge.shareable(plan.snapshot.claims.get(claim)):
            continue
        # A disk is tied to a zone or a region. A file share may only be declared ReadWriteOnce.
        is_disk = bool(node_affinity(plan.snapshot.volumes.get(claim)))
        shares = f"shares the claim {claim}, which one node at a time can mount,"
        for workload, count in Counter(move.workload for move in found).items():
            if count > 1:
                reason, fix = f"{shares} between its pods, so none can move first", "scale it to one pod"
            else:
                reason, fix = f"{shares} with another workload", "keep them together with a pod affinity"
            blocks = is_disk and count > 1
            yield Risk("shared-disk", workload.name, reason, fix, blocks=blocks, node=found[0].node)


def _is_wanted_by(other: Pod, pod: Pod) -> bool:
    return all(term.selects(other) for term in pod.affinity)


def _may_be_beside(pod: Pod, node: Node, others: list[Node]) -> bool:
    for term in pod.affinity:
        values = node.values(term.topology_key)
        if values is not None and all(other.labels.get(term.topology_key) not in values for other in others):
            return False
    return True
