"""What stands in the way of evicting a pod, and what an eviction costs, wherever the pod goes next."""

import math
from collections.abc import Iterator
from dataclasses import replace

from nodepools.handover.drain import protection, restart
from nodepools.handover.preflight import budgets, rights
from nodepools.handover.preflight.risks import SYSTEM_NAMESPACE, Risk
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.problem import Problem
from nodepools.spec.drain import Drain

_EXPENDABLE_VOLUMES = f"{objects.SAFE_TO_EVICT}-local-volumes"
_SYSTEM_PATHS = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/boot"),
    *("/etc/localtime", "/etc/timezone", "/usr/share/zoneinfo"),
    *("/etc/ssl", "/etc/pki", "/etc/ca-certificates", "/usr/share/ca-certificates"),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/bin", "/sbin", "/lib", "/lib64"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/src"),
)
"""What every node has of its own. Pods often mount these without `readOnly`, and keep no data in them."""


def restarts(pod: Object, snapshot: Snapshot, drain: Drain) -> bool:
    """Whether our drain moves the pod by restarting its Deployment, and so needs no eviction."""
    return (
        drain.single_replicas == "restart"
        and _could_restart(pod, snapshot)
        and _right_to_restart(pod) not in snapshot.denied
    )


def in_drain(pod: Object, snapshot: Snapshot, drain: Drain, leaving: int) -> Iterator[Risk]:
    """What the pod risks in our own drain. `leaving` is how many of the workload's pods leave."""
    workload = snapshot.workloads.of(pod)
    timeout = f"`drain.timeoutMinutes` ({drain.timeout_minutes:g})"
    if wait := protection.why_wait(pod, workload, snapshot.now, leaving):
        if ends_by_itself(pod):
            yield _waited_for(wait, f", and the run stops if that takes longer than {timeout}", blocks=False)
            return
        yield from _waits_of_a_service(pod, workload, snapshot.now, drain)
    if (grace := pod["spec"].get("terminationGracePeriodSeconds") or 0) > drain.timeout_minutes * 60:
        reason = f"may take {grace} seconds to stop, and the run stops after {timeout}"
        yield Risk("slow-to-stop", workload.name, reason, "raise that timeout")
    if not restarts(pod, snapshot, drain):
        hint = _restart_hint(pod, snapshot, drain)
        if refusal := budgets.refusal(pod, workload, snapshot):
            yield replace(refusal, fix=refusal.fix + hint)
        if workload.replicas == 1 and not workload.peers and snapshot.is_well(pod) and not _is_system(pod):
            reason = "has a single replica, so it is down while that moves"
            yield Risk("single-replica", workload.name, reason, f"add a replica{hint}")
    lacking = [str(right) for right in rights.FENCE if right in snapshot.denied]
    if lacking and objects.tolerates_cordon(pod) and objects.controller(pod):
        reason = f"tolerates the cordon, and to keep it off the old nodes we must {' and '.join(lacking)}"
        yield Risk(
            "cannot-fence", workload.name, reason, "grant that, or narrow its tolerations", blocks=True
        )
    yield from _ties_to_its_node(pod, workload)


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
    if workload.long_running and snapshot.is_well(pod) and not _is_system(pod):
        yield from _gaps_in_a_roll(pod, workload, snapshot)


def _gaps_in_a_roll(pod: Object, workload: Workload, snapshot: Snapshot) -> Iterator[Risk]:
    pods = workload.active_pods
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


def with_its_node(pod: Object, snapshot: Snapshot) -> Iterator[Risk]:
    """For a pod that an operator made for a node. It is not evicted, but its budget and its data count."""
    workload = snapshot.workloads.of(pod)
    if objects.ready(pod) and (refusal := budgets.refusal(pod, workload, snapshot)):
        yield refusal
    if not _is_system(pod):
        yield from _host_path(pod, workload)


def _ties_to_its_node(pod: Object, workload: Workload) -> Iterator[Risk]:
    template = workload.controller["spec"]["template"]["spec"] if workload.controller else {}
    by_operator = workload.custom and workload.long_running and objects.came_with_its_node(pod)
    if template.get("nodeName") or by_operator:
        fix = "select a pool by its labels instead"
        yield Risk("node-name", workload.name, "names its node in `nodeName`", fix, blocks=True)
    if not _is_system(pod):
        yield from _host_path(pod, workload)
        yield from _empty_dirs(pod, workload)


def _empty_dirs(pod: Object, workload: Workload) -> Iterator[Risk]:
    """Its emptyDir volumes on disk that it has not marked as safe to lose."""
    names = [
        volume["name"]
        for volume in _volumes_to_keep(pod)
        if "emptyDir" in volume and (volume["emptyDir"] or {}).get("medium") != "Memory"
    ]
    if names:
        reason = f"loses its emptyDir data ({', '.join(names)}) when it moves"
        yield Risk("empty-dir", workload.name, reason, "copy out what you need first")


def _host_path(pod: Object, workload: Workload) -> Iterator[Risk]:
    """The first folder of the node that the pod can write to, and has not marked as safe to lose."""
    mounts = [mount for container in pod["spec"]["containers"] for mount in container.get("volumeMounts", ())]
    written = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    for volume in _volumes_to_keep(pod):
        host = volume.get("hostPath")
        holds_data = host and not (
            host.get("type") in ("Socket", "CharDevice", "BlockDevice")
            or host["path"].endswith(".sock")
            or any(f"{host['path']}/".startswith(f"{path}/") for path in _SYSTEM_PATHS)
        )
        if host and holds_data and volume["name"] in written:
            fix = f"move the data, or {objects.OVERRIDE}"
            yield Risk("host-path", workload.name, f"writes to {host['path']} on its node", fix, blocks=True)
            return


def _volumes_to_keep(pod: Object) -> list[Object]:
    expendable = (objects.annotation(pod, _EXPENDABLE_VOLUMES) or "").split(",")
    volumes = () if objects.expendable(pod) else pod["spec"].get("volumes") or ()
    return [volume for volume in volumes if volume["name"] not in expendable]


def _waited_for(wait: Problem, outcome: str = "", *, blocks: bool) -> Risk:
    """`outcome` goes on from why a drain waits for the pod, and says what comes of that."""
    return Risk(wait.code, wait.subject, wait.reason + outcome, wait.fix, blocks=blocks)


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
