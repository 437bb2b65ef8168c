"""The pods that will be looking for a node."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nodepools.handover.drain import record
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.scheduling.pods import Pod


@dataclass(frozen=True, eq=False)
class PodToPlace:
    """A pod that needs another node. `node` is the one that it loses, if it has or had one."""

    pod: Object
    workload: Workload
    replacement: Pod
    node: str
    required: bool = True
    """False for a pod that is broken or Pending already. It may stay so, but takes any room that it finds."""


def move(pod: Object, plan: NodePlan, node: str = "") -> PodToPlace:
    workload = plan.snapshot.workloads.of(pod)
    replacement, nodes = plan.snapshot.running(pod), plan.candidates
    # A rollout to another selector may be waiting for the very pool that this edit adds.
    newer = plan.snapshot.rolled_out(pod, workload)
    if newer and not any(map(replacement.allows, nodes)) and any(map(newer.allows, nodes)):
        replacement = newer
    return PodToPlace(pod, workload, replacement, node or objects.node_name(pod))


def find(evicted: list[Object], plan: NodePlan) -> list[PodToPlace]:
    """The replacements of the evicted pods, and the Pending pods that compete with them."""
    replaced = sorted(filter(objects.controller, evicted), key=lambda pod: not plan.snapshot.is_well(pod))
    found = []
    for pod in _without_surge(replaced, plan):
        each = move(pod, plan)
        found.append(each if plan.snapshot.is_well(pod) else replace(each, required=False))
    found += _left_by_an_earlier_run(plan)
    known = {objects.uid(each.pod) for each in found}
    if plan.opened:
        pending = [pod for pod in _pending(plan.snapshot) if objects.uid(pod) not in known]
        found += [replace(move(pod, plan), required=False) for pod in pending]
    return found


def _without_surge(pods: list[Object], plan: NodePlan) -> Iterator[Object]:
    """Leaves out the pods beyond a controller's replica count, which it has during a rollout."""
    emptied = plan.leaving | plan.rolled
    wanted: dict[Workload, int] = {}
    for pod in pods:
        workload = plan.snapshot.workloads.of(pod)
        if workload not in wanted:
            nodes = map(objects.node_name, filter(plan.snapshot.is_well, workload.active_pods))
            staying = sum(bool(name) and name not in emptied for name in nodes)
            wanted[workload] = len(pods) if workload.replicas is None else workload.replicas - staying
        wanted[workload] -= 1
        if wanted[workload] >= 0:
            yield pod


def _pending(snapshot: Snapshot) -> Iterator[Object]:
    """The pods that lack only a node, and would keep it. A rollout's extra pod takes an old one's place."""
    for workload in dict.fromkeys(map(snapshot.workloads.of, snapshot.pods_to_move(""))):
        pods = workload.active_pods
        pending = [pod for pod in pods if not objects.node_name(pod)]
        if workload.replicas is not None:
            pending = pending[: max(workload.replicas - (len(pods) - len(pending)), 0)]
        for pod in pending:
            has_claims = all(claim in snapshot.claims for claim in objects.claims(pod))
            if has_claims and not (pod["spec"].get("schedulingGates") or ends_by_itself(pod)):
                yield pod


def _left_by_an_earlier_run(plan: NodePlan) -> Iterator[PodToPlace]:
    """The pods that an earlier run left without a node, which must get one before the old nodes go."""
    owner, everywhere = plan.cluster.owner, plan.snapshot.all("Node")
    nodes = sorted((node for node in everywhere if objects.name(node) in plan.drained), key=objects.name)
    if not nodes:
        return
    # As in the drain, only a revert is not bound by the record on other nodes.
    reverting = any(
        record.present(node, owner)
        for change in plan.changes.pools.values()
        if change.predecessor
        for node in plan.snapshot.nodes_of(change.live)
    )
    entries = record.read(nodes, owner) if reverting else record.read_with_copies(everywhere, owner)
    recorded_on = {key: objects.name(node) for node in nodes for key in record.read([node], owner)}
    for key, health in entries.items():
        workload = plan.snapshot.workloads.get(key)
        if workload is None or workload.replicas is None or workload in plan.snapshot.unwanted:
            continue
        pods = workload.active_pods
        pending = [pod for pod in pods if not objects.node_name(pod)]
        owed = health.required(workload.replicas) - (len(pods) - len(pending))
        node_name = recorded_on.get(key, objects.name(nodes[0]))
        yield from (move(pod, plan, node_name) for pod in pending[: max(owed, 0)])
