"""The pods that may land on another CPU architecture or operating system, and do not say that they can."""

from collections.abc import Iterator

from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.risks import SYSTEM_NAMESPACE, Risk
from nodepools.scheduling.nodes import OS, Node
from nodepools.scheduling.pods import Pod

_LABELS = ("kubernetes.io/arch", OS)


class Platforms:
    def __init__(self, plan: NodePlan) -> None:
        self._plan = plan
        self._values = {key: {node.labels.get(key) for node in plan.candidates} for key in _LABELS}
        self._known: dict[object, str | None] = {}

    def warnings(self, workload: str, pod: Pod, old: Node) -> Iterator[Risk]:
        """The platforms that may be new to the pod. `old` is a node that runs it today, and that leaves."""
        if pod.namespace == SYSTEM_NAMESPACE:
            return
        for label in _LABELS:
            was = old.labels.get(label)
            if was is None or self._values[label] <= {was, None}:
                continue
            if (key := (pod.node_rules, label, was)) not in self._known:
                self._known[key] = self._other(pod, label, was)
            if other := self._known[key]:
                reason = f"goes from {was} to {other} nodes, and does not say what it runs on"
                fix = f"check that its images run on {other}, or select `{label}`"
                yield Risk("other-platform", workload, reason, fix)

    def _other(self, pod: Pod, label: str, was: str) -> str | None:
        """A platform that the edit adds for the pod, or the only one that it leaves."""
        if pod.mentions(label) or pod.mentions(f"beta.{label}"):
            return None
        nodes = list(filter(pod.allows, self._plan.candidates))
        others = [node for node in nodes if node.labels.get(label, was) != was]
        if len(others) < len(nodes):
            others = [node for node in others if node.name in self._plan.opened]
        return others[0].labels[label] if others else None
