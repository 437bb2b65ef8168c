"""Chooses the old nodes to empty first."""

from collections.abc import Iterable

from nodepools.handover.drain import protection
from nodepools.kube import deadline, objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workloads


def choose(count: int, old: Iterable[Object], pods: Iterable[Object], workloads: Workloads) -> list[str]:
    """The nodes that try the most workloads on the new pool, since an empty node would prove nothing.

    A node with a pod that must be waited for comes after the others that have pods.
    """
    hosted: dict[str, set[str]] = {objects.name(node): set() for node in old}
    slow, now = set(), deadline.now()
    for pod in pods:
        if (name := objects.node_name(pod)) in hosted and objects.must_move(pod):
            workload = workloads.of(pod)
            if protection.why_wait(pod, workload, now):
                slow.add(name)
            elif workload.long_running and objects.ready(pod):
                hosted[name].add(workload.key)
    chosen: list[str] = []
    tried: set[str] = set()
    while hosted and len(chosen) < count:
        name = min(
            hosted, key=lambda name: (not hosted[name], name in slow, -len(hosted[name] - tried), name)
        )
        tried |= hosted.pop(name)
        chosen.append(name)
    return sorted(chosen)
