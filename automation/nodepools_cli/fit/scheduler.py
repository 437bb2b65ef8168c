"""Hands pods to the real scheduler, and collects its decisions."""

import itertools
import queue
from collections.abc import Sequence
from dataclasses import dataclass

from nodepools.spec import UserError
from nodepools_cli.fit import pod_spec
from nodepools_cli.fit.documents import Object
from nodepools_cli.fit.fake_api_server import FakeApiServer
from nodepools_cli.fit.workloads import WorkloadSpec

_TIMEOUT_SECONDS = 120
_WAITING = 400
"""The most pods that await a decision. The scheduler opens a connection for each that it binds."""
_numbers = itertools.count()


@dataclass(eq=False)
class TrialPod:
    """One pod to place. Afterwards it has a node, or the scheduler's reason why not."""

    workload: WorkloadSpec
    spec: Object
    node: str = ""
    reason: str = ""

    def to_object(self, name: str) -> Object:
        owner = self.workload
        metadata = {"name": name, "uid": name, "namespace": owner.namespace, "labels": owner.labels}
        return {"metadata": {**metadata, "resourceVersion": "1"}, "spec": self.spec}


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
            try:
                decision = api_server.decisions.get(timeout=_TIMEOUT_SECONDS)
            except queue.Empty:
                raise UserError(f"The scheduler made no decision on {len(waiting)} pods; try again") from None
            if pod := submitted.get(decision.pod):
                waiting.discard(decision.pod)
                pod.node, pod.reason = decision.node, decision.reason
        refused = {name: pod for name, pod in submitted.items() if not pod.node}
        api_server.send_event("DELETED", [pod.to_object(name) for name, pod in refused.items()])
        if len(refused) == len(submitted):
            return
        pods = [pod for pod in refused.values() if pod_spec.waits_for_other_pods(pod.spec)]
