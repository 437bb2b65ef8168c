"""PersistentVolumes that the edit would destroy with their node, or leave with no node to attach to."""

from collections.abc import Iterator
from itertools import chain

from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot, node_affinity, volume_zones
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import HOSTNAME, Node, selector_terms

_MOVE_THE_DATA = "move the data and delete the claim first"


def problems(plan: NodePlan, nodes: set[str]) -> Iterator[Risk]:
    """What losing these nodes does to volumes. One that no pod uses is named by its claim."""
    users = _users(plan.snapshot)
    matching_nodes: dict[str, list[Node]] = {}
    for claim, volume in sorted(plan.snapshot.volumes.items()):
        if _goes_anyway(claim, plan.snapshot, in_use=claim in users):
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
                where, fix = out_of_reach(volume)
                yield Risk(
                    "volume-out-of-reach", claim, f"is a claim whose volume {where}", fix, node=lost[0]
                )
            continue
        for pod in leaving_users:
            if "hostPath" not in volume["spec"] or not objects.expendable(pod):
                reason = f"uses the claim {claim}, whose volume is local to its node"
                name, node = plan.snapshot.workloads.of(pod).name, objects.node_name(pod)
                yield Risk("local-volume", name, reason, _MOVE_THE_DATA, blocks=True, node=node)
        if only_here and not leaving_users:
            reason = f"is a claim whose volume is local to the node {lost[0]}"
            yield Risk("local-volume", claim, reason, _MOVE_THE_DATA, blocks=True, node=lost[0])


def _users(snapshot: Snapshot) -> dict[str, list[Object]]:
    """The pods that use each claim."""
    users: dict[str, list[Object]] = {}
    for pod in chain.from_iterable(snapshot.pods_by_node.values()):
        for claim in objects.lasting_claims(pod["spec"], pod["metadata"]["namespace"]):
            users.setdefault(claim, []).append(pod)
    return users


def _goes_anyway(name: str, snapshot: Snapshot, *, in_use: bool) -> bool:
    """Whether a claim is an ephemeral one, which goes with its pod, or is unused and being deleted."""
    if (claim := snapshot.claims.get(name)) is None:
        return False
    owners = claim["metadata"].get("ownerReferences") or ()
    return any(owner["kind"] == "Pod" for owner in owners) or (
        snapshot.is_being_deleted(claim) and not in_use
    )


def _is_local(volume: Object, terms: list[list[Object]], matching_nodes: list[Node]) -> bool:
    """Drivers for local disks, such as TopoLVM, tie a volume to its node by a label of their own."""
    values = {value for term in terms for rule in term for value in rule.get("values") or ()}
    names_one_node = len(matching_nodes) == 1 and not values.isdisjoint(
        (matching_nodes[0].name, matching_nodes[0].labels.get(HOSTNAME))
    )
    return "local" in volume["spec"] or "hostPath" in volume["spec"] or names_one_node


def out_of_reach(volume: Object) -> tuple[str, str]:
    """Why no node can have the volume, in words that follow "whose volume", and the fix."""
    if names := ", ".join(filter(None, volume_zones(volume))):
        fix = "keep that zone in a pool, with at least one node for each of the pool's zones"
        return f"is in {names}, where no node remains for it", fix
    return "can attach to none of the remaining nodes", "keep a pool that its node affinity matches"
