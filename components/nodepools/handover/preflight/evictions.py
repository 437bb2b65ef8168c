"""What stands in the way of evicting a pod, and what an eviction costs, wherever the pod goes next."""

import math
from collections.abc import Iterator
from dataclasses import replace

from nodepools.handover.drain import protection
from nodepools.handover.drain.health import START_SECONDS
from nodepools.handover.drain.surge import Way
from nodepools.handover.preflight import budgets, node_data, rights
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.refusals import Rejected
from nodepools.kube.workloads import Workload
from nodepools.problem import Problem
from nodepools.spec.drain import Drain


def way(pod: Object, snapshot: Snapshot, drain: Drain) -> Way:
    """How our drain moves the pod."""
    if drain.allows_disruption(snapshot.workloads.of(pod).name):
        return Way(0, "it may be lost")
    if not snapshot.is_well(pod):
        return Way(0, "it is not ready")
    found = snapshot.surge_rules(drain).way(pod)
    if not found.extra_pods:
        return found
    write = rights.SET_ASIDE.on(pod)
    lacking = [str(right) for right in (write.right, rights.LIST_QUOTAS) if right in snapshot.denied]
    if not lacking and (error := snapshot.refused.get(write)):
        lacking = [f"{write} ({error.answer})" if isinstance(error, Rejected) else str(write)]
    what = " and ".join(lacking)
    return Way(0, f"we may not {what}", f"let us {what}") if lacking else found


def in_drain(pod: Object, snapshot: Snapshot, drain: Drain, leaving: int) -> Iterator[Risk]:
    """What the pod risks in our own drain. `leaving` is how many of the workload's pods leave."""
    workload = snapshot.workloads.of(pod)
    timeout = f"`drain.timeoutMinutes` ({drain.timeout_minutes:g})"
    if wait := protection.why_wait(pod, workload, snapshot.now, leaving):
        if sidecars := _lingering_sidecars(pod, workload, snapshot):
            reason = f"has done its work, and its sidecar {' and '.join(sidecars)} keeps its pod running"
            yield Risk("never-ends", workload.name, reason, "stop that, or delete the Job", blocks=True)
            return
        if ends_by_itself(pod):
            yield _waited_for(wait, f", and the run stops if that takes longer than {timeout}", blocks=False)
            return
        yield from _waits_of_a_service(pod, workload, snapshot.now, drain)
    if (grace := pod["spec"].get("terminationGracePeriodSeconds") or 0) > drain.timeout_minutes * 60:
        reason = f"may take {grace} seconds to stop, and the run stops after {timeout}"
        yield Risk("slow-to-stop", workload.name, reason, "raise that timeout")
    how = way(pod, snapshot, drain)
    hint = f", or {how.fix}, to start its new pod first" if how.fix else ""
    if refusal := budgets.refusal(pod, workload, snapshot, surges=bool(how.extra_pods)):
        yield replace(refusal, fix=refusal.fix + (hint if refusal.code == budgets.STRICT else ""))
    if isinstance(error := snapshot.refused.get(rights.EVICT.on(pod)), Rejected):
        yield _eviction_denied(workload, error)
    is_alone = workload.replicas == 1 and not workload.peers
    if is_alone and not how.extra_pods and snapshot.is_well(pod) and not workload.system:
        reason = "has a single replica, so it is down while that moves"
        yield Risk("single-replica", workload.name, reason, f"add a replica{hint}")
    if objects.tolerates_cordon(pod) and objects.controller(pod):
        yield from _with_no_fence(pod, workload, snapshot)
    yield from _ties_to_its_node(pod, workload)


def _eviction_denied(workload: Workload, error: Rejected) -> Risk:
    reason = f"may not be evicted, by the cluster's admission control ({error.answer})"
    if workload.custom and error.by_webhook:
        fix = "check that its operator moves the pod when an eviction is asked for"
        return Risk(error.CODE, workload.name, reason, fix)
    return Risk(error.CODE, workload.name, reason, error.FIX, blocks=True)


def _with_no_fence(pod: Object, workload: Workload, snapshot: Snapshot) -> Iterator[Risk]:
    """Where the cloud closes kube-system to us, its own pods go with their nodes, as in its own drains."""
    error = snapshot.refused.get(rights.PUT_UP_FENCE)
    if lacking := [str(right) for right in rights.FENCE if right in snapshot.denied]:
        need, fix = " and ".join(lacking), "grant that"
    elif error and not (workload.system and not snapshot.workloads.budgets(pod)):
        need, fix = f"{rights.PUT_UP_FENCE} ({error.answer})", error.FIX
    else:
        return
    reason = f"tolerates the cordon, and to keep it off the old nodes we must {need}"
    yield Risk("cannot-fence", workload.name, reason, f"{fix}, or narrow its tolerations", blocks=True)


def _lingering_sidecars(pod: Object, workload: Workload, snapshot: Snapshot) -> list[str]:
    """The injected containers that still run, long after all of the Job's own have succeeded."""
    if workload.job is None or "activeDeadlineSeconds" in workload.job["spec"] | pod["spec"]:
        return []
    own = {container["name"] for container in workload.job["spec"]["template"]["spec"]["containers"]}
    states = {each["name"]: each.get("state", {}) for each in pod["status"].get("containerStatuses", ())}
    for name in own:
        ended = states.get(name, {}).get("terminated", {})
        if ended.get("exitCode") != 0 or not ended.get("finishedAt"):
            return []
        if snapshot.now - objects.timestamp(ended["finishedAt"]) < START_SECONDS:
            return []
    return [name for name, state in states.items() if "running" in state]


def _waits_of_a_service(pod: Object, workload: Workload, now: float, drain: Drain) -> Iterator[Risk]:
    """The pod never ends, so the drain gets past it only if what protects it runs out in time."""
    left = protection.do_not_disrupt_until(pod, now) - now
    if math.isinf(left):
        reason = f"is annotated {protection.DO_NOT_DISRUPT} and never ends"
        yield Risk("never-ends", workload.name, reason, "remove the annotation from its pods", blocks=True)
    elif left > 0 and (wait := protection.why_wait(pod, workload, now)):
        too_long = left > drain.timeout_minutes * 60
        outcome = ", which is longer than `drain.timeoutMinutes`" if too_long else ""
        yield _waited_for(wait, outcome, blocks=too_long)
    annotations = dict(pod["metadata"].get("annotations") or {})
    annotations.pop(protection.DO_NOT_DISRUPT, None)
    afterwards = pod | {"metadata": pod["metadata"] | {"annotations": annotations}}
    if wait := protection.why_wait(afterwards, workload, now):
        yield _waited_for(wait, blocks=True)


def in_roll(pod: Object, snapshot: Snapshot, leaving: int) -> Iterator[Risk]:
    """What it risks in the cloud's drain, which keeps to budgets and waits for nothing else."""
    workload = snapshot.workloads.of(pod)
    if wait := protection.why_wait(pod, workload, snapshot.now, leaving):
        yield _waited_for(wait, ", but the cloud evicts it when it renews the node", blocks=True)
    if refusal := budgets.refusal(pod, workload, snapshot):
        yield refusal
    yield from _ties_to_its_node(pod, workload)
    if workload.long_running and snapshot.is_well(pod) and not workload.system:
        yield from _gaps_in_a_roll(pod, workload, snapshot)


def _gaps_in_a_roll(pod: Object, workload: Workload, snapshot: Snapshot) -> Iterator[Risk]:
    pods = [each for part in (workload, *workload.peers) for each in part.active_pods]
    if len(pods) == 1:
        reason = "has a single replica, so it is down while the cloud renews its node"
        yield Risk("single-replica", workload.name, reason, "add a replica")
    elif not snapshot.workloads.budgets(pod):
        gap = "may be short of pods during the roll"
        if len(set(map(objects.node_name, pods))) == 1:
            gap = "is down while the cloud renews its node"
        yield Risk("no-budget", workload.name, f"has no PodDisruptionBudget, so it {gap}", "give it one")
    if objects.tolerates_cordon(pod):
        reason = "tolerates the cordon, so it may come back to a node that is rolling"
        yield Risk("tolerates-cordon", workload.name, reason, "narrow its tolerations")


def _ties_to_its_node(pod: Object, workload: Workload) -> Iterator[Risk]:
    template = workload.controller["spec"]["template"]["spec"] if workload.controller else {}
    by_operator = workload.custom and workload.long_running and objects.came_with_its_node(pod)
    if template.get("nodeName") or by_operator:
        fix = "select a pool by its labels instead"
        yield Risk("node-name", workload.name, "names its node in `nodeName`", fix, blocks=True)
    yield from node_data.host_paths(pod, workload)
    yield from node_data.empty_dirs(pod, workload)


def _waited_for(wait: Problem, outcome: str = "", *, blocks: bool) -> Risk:
    """`outcome` goes on from why a drain waits for the pod, and says what comes of that."""
    return Risk(wait.code, wait.subject, wait.reason + outcome, wait.fix, blocks=blocks)
