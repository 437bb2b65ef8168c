"""Hands pods to the real scheduler, and collects its decisions."""

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodepools.scheduling.nodes import HOSTNAME
from nodepools.scheduling.pods import Pod
from nodepools_cli.fit import limits, pod_spec
from nodepools_cli.fit.documents import Object
from nodepools_cli.fit.fake_api_server import FakeApiServer, pod_metadata
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.workloads import Replicas, WorkloadSpec

_WAITING = 400
"""The most pods that await a decision. The scheduler opens a connection for each that it binds."""
_numbers = itertools.count()


def is_one_per_node(pod: Pod) -> bool:
    apart = (term.topology_key == HOSTNAME and term.selects(pod) for term in pod.anti_affinity)
    return bool(pod.host_ports) or any(apart)


@dataclass(eq=False)
class PodSet:
    """The pods of one workload that have the same spec, and what became of them."""

    workload: WorkloadSpec
    replicas: Replicas
    template: Pod
    allowed: list[NodeGroup]
    unreserved: list[NodeGroup]
    """`allowed`, less the groups whose nodes are published with this system DaemonSet's share taken."""
    large_enough: Sequence[NodeGroup] = ()
    placed: Counter[NodeGroup] = field(default_factory=Counter)
    refusals: dict[str, str] = field(default_factory=dict)
    """Why the scheduler left pods Pending: its first reason for each `TrialPod.tied_to`."""

    @property
    def count(self) -> int:
        return sum(group.size for group in self.allowed) if self.workload.per_node else self.replicas.count

    @cached_property
    def weight(self) -> int:
        """How many pods each of these counts as."""
        return 1 + len(json.dumps([self.template.spec, self.workload.labels])) // limits.POD_BYTES


Outcomes = dict[WorkloadSpec, list[PodSet]]


@dataclass(eq=False)
class TrialPod:
    """One pod to place. Afterwards it has a node, or the scheduler's reason why not."""

    batch: PodSet
    tied_to: str = ""
    """For a DaemonSet's pod, the node that it is made for."""
    node: str = ""
    reason: str = ""

    def to_object(self, name: str) -> Object:
        owner, spec = self.batch.workload, self.batch.template.spec
        if self.tied_to:
            spec = pod_spec.restricted(spec, pod_spec.on_node(self.tied_to))
        return {"metadata": pod_metadata(name, owner.namespace) | {"labels": owner.labels}, "spec": spec}


def place(api_server: FakeApiServer, pods: Sequence[TrialPod]) -> None:
    """Schedule the pods in this order. Retry those whose affinity or spread a later pod may satisfy."""
    while pods:
        submitted = {f"pod-{next(_numbers)}": pod for pod in pods}
        unsent, waiting = iter(submitted), set[str]()
        while True:
            if len(waiting) <= _WAITING // 2:
                waiting.update(more := list(itertools.islice(unsent, _WAITING // 2)))
                api_server.send_event("ADDED", [submitted[name].to_object(name) for name in more])
            if not waiting:
                break
            decision = api_server.next_decision(f"The scheduler made no decision on {len(waiting)} pods")
            if pod := submitted.get(decision.pod):
                waiting.discard(decision.pod)
                pod.node, pod.reason = decision.node, decision.reason
        refused = {name: pod for name, pod in submitted.items() if not pod.node}
        api_server.send_event("DELETED", [pod.to_object(name) for name, pod in refused.items()])
        if len(refused) == len(submitted):
            return
        pods = [pod for pod in refused.values() if pod.batch.template.affinity or pod.batch.template.spreads]
