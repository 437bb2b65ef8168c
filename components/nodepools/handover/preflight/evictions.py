"""What stands in the way of evicting a pod, and what an eviction costs, wherever the pod goes next."""

import math
from collections.abc import Iterator

from nodepools.handover.drain import protection, restart
from nodepools.handover.preflight import budgets, node_data, rights
from nodepools.handover.preflight.problems import SYSTEM_NAMESPACE, Problem, with_clause
from nodepools.handover.preflight.snapshot import Snapshot, active_pods, ends_by_itself
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.spec.drain import Drain

_Found = Iterator[tuple[str, bool]]
"""Reasons, each with whether it blocks."""


def in_drain(pod: Object, snapshot: Snapshot, drain: Drain, leaving: int) -> Iterator[Problem]:
    """For our own drain. `leaving` is how many of the workload's pods leave."""
    workload = snapshot.workloads.of(pod)
    for reason, blocks in _in_drain(pod, workload, snapshot, drain, leaving):
        yield Problem(workload.name, reason, blocks, objects.node_name(pod))


def in_roll(pod: Object, snapshot: Snapshot, leaving: int) -> Iterator[Problem]:
    """For the cloud's drain, which keeps to budgets and waits for nothing else."""
    workload = snapshot.workloads.of(pod)
    for reason, blocks in _in_roll(pod, workload, snapshot, leaving):
        yield Problem(workload.name, reason, blocks, objects.node_name(pod))


def with_its_node(pod: Object, snapshot: Snapshot) -> Iterator[Problem]:
    """For a pod that an operator made for a node. It is not evicted, but its budget and its data count."""
    workload, node = snapshot.workloads.of(pod), objects.node_name(pod)
    if objects.ready(pod) and (refusal := budgets.refusal(pod, workload, snapshot)):
        yield Problem(workload.name, refusal.reason, refusal.blocks, node)
    if not _is_system(pod) and (path := node_data.host_path(pod)):
        yield Problem(workload.name, _writes_to(path), True, node)


def _writes_to(path: str) -> str:
    return f"writes to {path} on its node; move the data, or {objects.OVERRIDE}"


def restarts(pod: Object, snapshot: Snapshot, drain: Drain) -> bool:
    """Whether our drain moves the pod by restarting its Deployment, and so needs no eviction."""
    return (
        drain.single_replicas == "restart"
        and _could_restart(pod, snapshot)
        and _right_to_restart(pod) not in snapshot.denied
    )


def _in_drain(pod: Object, workload: Workload, snapshot: Snapshot, drain: Drain, leaving: int) -> _Found:
    timeout = f"`drain.timeoutMinutes` ({drain.timeout_minutes:g})"
    if wait := protection.why_wait(pod, workload, snapshot.now, leaving):
        if ends_by_itself(pod):
            yield with_clause(wait, f", and the run stops if that takes longer than {timeout}"), False
            return
        yield from _waits_of_a_service(pod, workload, snapshot.now, drain)
    if (grace := pod["spec"].get("terminationGracePeriodSeconds") or 0) > drain.timeout_minutes * 60:
        yield (
            f"may take {grace} seconds to stop, and the run stops after {timeout}; raise that timeout",
            False,
        )
    if not restarts(pod, snapshot, drain):
        hint = _restart_hint(pod, snapshot, drain)
        if refusal := budgets.refusal(pod, workload, snapshot):
            yield refusal.reason + hint, refusal.blocks
        if workload.replicas == 1 and not workload.peers and snapshot.is_well(pod) and not _is_system(pod):
            yield f"has a single replica, so it is down while that moves; add a replica{hint}", False
    lacking = [str(right) for right in rights.FENCE if right in snapshot.denied]
    if lacking and objects.tolerates_cordon(pod) and objects.controller(pod):
        reason = f"tolerates the cordon, and to keep it off the old nodes we must {' and '.join(lacking)}"
        yield f"{reason}; grant that, or narrow its tolerations", True
    yield from _ties_to_its_node(pod, workload)


def _waits_of_a_service(pod: Object, workload: Workload, now: float, drain: Drain) -> _Found:
    """The pod never ends, so the drain gets past it only if what protects it runs out in time."""
    left = protection.do_not_disrupt_until(pod, now) - now
    if math.isinf(left):
        yield (
            f"is annotated {protection.DO_NOT_DISRUPT} and never ends; remove the annotation from its pods",
            True,
        )
    elif left > 0 and (wait := protection.why_wait(pod, workload, now)):
        too_long = left > drain.timeout_minutes * 60
        yield (
            with_clause(wait, ", which is longer than `drain.timeoutMinutes`") if too_long else wait,
            too_long,
        )
    annotations = dict(pod["metadata"].get("annotations") or {})
    annotations.pop(protection.DO_NOT_DISRUPT, None)
    afterwards = pod | {"metadata": pod["metadata"] | {"annotations": annotations}}
    if wait := protection.why_wait(afterwards, workload, now):
        yield wait, True


def _in_roll(pod: Object, workload: Workload, snapshot: Snapshot, leaving: int) -> _Found:
    if wait := protection.why_wait(pod, workload, snapshot.now, leaving):
        yield with_clause(wait, ", but the cloud evicts it when it renews the node"), True
    if refusal := budgets.refusal(pod, workload, snapshot):
        yield refusal.reason, refusal.blocks
    yield from _ties_to_its_node(pod, workload)
    if workload.long_running and snapshot.is_well(pod) and not _is_system(pod):
        for gap in _gaps_in_a_roll(pod, workload, snapshot):
            yield gap, False


def _gaps_in_a_roll(pod: Object, workload: Workload, snapshot: Snapshot) -> Iterator[str]:
    pods = active_pods(workload)
    if len(pods) == 1:
        yield "has a single replica, so it is down while the cloud renews its node; add a replica"
    elif not snapshot.workloads.budgets(pod):
        risk = "may be short of pods during the roll"
        if len(set(map(objects.node_name, pods))) == 1:
            risk = "is down while the cloud renews its node"
        yield f"has no PodDisruptionBudget, so it {risk}; give it one"
    if objects.tolerates_cordon(pod):
        yield "tolerates the cordon, so it may come back to a node that is rolling; narrow its tolerations"


def _ties_to_its_node(pod: Object, workload: Workload) -> _Found:
    template = workload.controller["spec"]["template"]["spec"] if workload.controller else {}
    by_operator = workload.custom and workload.long_running and objects.came_with_its_node(pod)
    if template.get("nodeName") or by_operator:
        yield "names its node in `nodeName`; select a pool by its labels instead", True
    if _is_system(pod):
        return
    if path := node_data.host_path(pod):
        yield _writes_to(path), True
    if names := ", ".join(node_data.empty_dirs(pod)):
        yield f"loses its emptyDir data ({names}) when it moves; copy out what you need first", False


def _restart_hint(pod: Object, snapshot: Snapshot, drain: Drain) -> str:
    """One more way out, for a pod that is evicted although a restart would move it with no gap."""
    if not _could_restart(pod, snapshot):
        return ""
    if drain.single_replicas != "restart":
        return ", or set `drain.singleReplicas: restart`"
    return f", or let us {_right_to_restart(pod)}, to start its new pod first"


def _could_restart(pod: Object, snapshot: Snapshot) -> bool:
    return snapshot.is_well(pod) and restart.possible(pod, snapshot.workloads.of(pod), snapshot.claims)


def _right_to_restart(pod: Object) -> rights.Right:
    return rights.RESTART._replace(namespace=pod["metadata"]["namespace"])


def _is_system(pod: Object) -> bool:
    return bool(pod["metadata"]["namespace"] == SYSTEM_NAMESPACE)
