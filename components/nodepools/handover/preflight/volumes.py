"""PersistentVolumes that the edit would destroy with their node, or leave with no node to attach to."""

from collections.abc import Iterator

from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.problems import Problem
from nodepools.handover.preflight.snapshot import Snapshot, lasting_claims, node_affinity, volume_zones
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import HOSTNAME, Node, selector_terms

_MOVE_THE_DATA = "move the data and delete the claim first"


def problems(snapshot: Snapshot, plan: NodePlan, nodes: set[str]) -> Iterator[Problem]:
    """What losing these nodes does to volumes. One that no pod uses is named by its claim."""
    users: dict[str, list[Object]] = {}
    for pods in snapshot.pods_by_node.values():
        for pod in pods:
            for claim in lasting_claims(pod["spec"], pod["metadata"]["namespace"]):
                users.setdefault(claim, []).append(pod)
    matching_nodes: dict[str, list[Node]] = {}
    for claim, volume in sorted(snapshot.volumes.items()):
        owners = snapshot.claims.get(claim, {}).get("metadata", {}).get("ownerReferences") or ()
        if any(owner["kind"] == "Pod" for owner in owners):  # An ephemeral volume goes with its pod anyway.
            continue
        if (
            claim in snapshot.claims
            and snapshot.is_being_deleted(snapshot.claims[claim])
            and claim not in users
        ):
            continue
        terms = selector_terms(node_affinity(volume))
        if (key := str(terms)) not in matching_nodes:
            matching_nodes[key] = [node for node in plan.before.values() if node.matches(terms)]
        lost = [node.name for node in matching_nodes[key] if node.name in nodes]
        if not lost:
            continue
        leaving_users = [pod for pod in users.get(claim, ()) if objects.node_name(pod) in nodes]
        only_here = len(lost) == len(matching_nodes[key]) and terms != [[]]
        if not _is_local(volume, terms, matching_nodes[key]):
            if not leaving_users and only_here and not any(node.matches(terms) for node in plan.candidates):
                reason = f"is a claim whose volume {out_of_reach(volume)}"
                yield Problem(claim, reason, node=lost[0])
            continue
        for pod in leaving_users:
            if "hostPath" not in volume["spec"] or not objects.expendable(pod):
                reason = f"uses the claim {claim}, whose volume is local to its node; {_MOVE_THE_DATA}"
                yield Problem(snapshot.workloads.of(pod).name, reason, True, objects.node_name(pod))
        if only_here and not leaving_users:
            reason = f"is a claim whose volume is local to the node {lost[0]}; {_MOVE_THE_DATA}"
            yield Problem(claim, reason, True, lost[0])


def _is_local(volume: Object, terms: list[list[Object]], matching_nodes: list[Node]) -> bool:
    """Drivers for local disks, such as TopoLVM, tie a volume to its node by a label of their own."""
    values = {value for term in terms for rule in term for value in rule.get("values") or ()}
    names_one_node = len(matching_nodes) == 1 and not values.isdisjoint(
        (matching_nodes[0].name, matching_nodes[0].labels.get(HOSTNAME))
    )
    return "local" in volume["spec"] or "hostPath" in volume["spec"] or names_one_node


def out_of_reach(volume: Object) -> str:
    """Words that follow "whose volume"."""
    if names := ", ".join(filter(None, volume_zones(volume))):
        return (
            f"is in {names}, where no node remains for it; keep that zone in a pool, with at least one node "
            "for each of the pool's zones"
        )
    return "can attach to none of the remaining nodes; keep a pool that its node affinity matches"
