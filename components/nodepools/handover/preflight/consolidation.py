"""What Karpenter's own evictions mean for a pool's workloads, where consolidation or expiry is on.

Karpenter keeps to budgets and to its own annotation, and to nothing else that our drain waits for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from nodepools.handover.drain import protection
from nodepools.handover.preflight import budgets
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects
from nodepools.kube.budgets import required_pods
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.spec.karpenter import POOL_LABEL, Karpenter


def risks(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """For the pods that stay on such a pool, and those that may move to it. None of them blocks."""
    snapshot = plan.snapshot
    for key, change in plan.changes.pools.items():
        settings, name = change.pool.spec.karpenter, change.pool.cloud_name
        if not settings.evicts_pods:
            continue
        own = [node for node in plan.candidates if node.labels.get(POOL_LABEL) == name]
        staying = set(map(objects.name, snapshot.nodes_of(change.live))) - plan.leaving
        pods = [pod for node in sorted(staying) for pod in snapshot.pods_to_move(node)]
        pods += [move.pod for move in moves if any(map(move.replacement.allows, own))]
        for node in chain.from_iterable(map(snapshot.nodes_of, (change.live, *change.replaces))):
            # A DaemonSet's pod is never evicted, but its annotation holds the node all the same.
            on_node = snapshot.pods_by_node.get(objects.name(node), ())
            pods += [
                pod for pod in on_node if _is_held(pod, snapshot) and not snapshot.workloads.must_move(pod)
            ]
        for pod in pods:
            workload = snapshot.workloads.of(pod)
            if workload.system or plan.drain.allows_disruption(workload.name):
                continue
            if risk := _stalls(pod, workload, snapshot, settings) or _goes_down(
                pod, workload, snapshot, settings
            ):
                yield replace(risk, pool=key)


def _is_held(pod: Object, snapshot: Snapshot) -> bool:
    return protection.do_not_disrupt_until(pod, snapshot.now) > snapshot.now


def _stalls(pod: Object, workload: Workload, snapshot: Snapshot, settings: Karpenter) -> Risk | None:
    refusal = budgets.refusal(pod, workload, snapshot)
    if _is_held(pod, snapshot):
        cause, fix = f"is annotated {protection.DO_NOT_DISRUPT}", "remove that, or give it a pool of its own"
    elif refusal and refusal.code != budgets.USED_UP:
        names = " and ".join(sorted(each["metadata"]["name"] for each in snapshot.workloads.budgets(pod)))
        cause, fix = f"cannot be evicted under the PodDisruptionBudget {names}", "relax that"
    else:
        return None
    effects = []
    if settings.consolidation != "whenEmpty":
        effects.append("stalls the consolidation of its node")
    if settings.expire_after_days:
        effects.append(f"is deleted {settings.termination_grace_minutes:g} minutes after its node expires")
    return Risk("stalls-karpenter", workload.name, f"{cause}, so it {', and '.join(effects)}", fix)


def _goes_down(pod: Object, workload: Workload, snapshot: Snapshot, settings: Karpenter) -> Risk | None:
    causes = {"consolidates": settings.consolidation != "whenEmpty", "expires": settings.expire_after_days}
    when = f"whenever Karpenter {' or '.join(filter(causes.get, causes))} its node"
    pods = [each for part in (workload, *workload.peers) for each in part.active_pods]
    protect = f"annotate its pods {protection.DO_NOT_DISRUPT}"
    if workload.kind == "Pod":
        reason, fix = f"has no controller, so it is lost {when}", protect
    elif protection.why_wait(pod, workload, snapshot.now):
        reason, fix = f"is not safe to evict, and is evicted {when}", protect
    elif not workload.long_running:
        return None
    elif len(pods) == 1:
        reason, fix = f"has a single replica, so it is down {when}", "add a replica and a PodDisruptionBudget"
    elif not any(required_pods(budget["spec"], len(pods)) for budget in snapshot.workloads.budgets(pod)):
        reason = f"has no PodDisruptionBudget that keeps a pod, so all of them may be down {when}"
        fix = "give it one"
    else:
        return None
    return Risk("karpenter-evicts", workload.name, reason, fix)
