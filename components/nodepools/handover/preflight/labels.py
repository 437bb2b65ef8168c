"""The pods that depend on labels or taints which the edit changes, or which config does not set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepools.handover.preflight.edits import edits_labels_or_taints
from nodepools.handover.preflight.moves import PodToPlace, move
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.placement import Rescheduling
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import ends_by_itself
from nodepools.kube import objects
from nodepools.scheduling.nodes import OS, Node
from nodepools.scheduling.pods import Pod
from nodepools.scheduling.selectors import describe
from nodepools.spec.karpenter import POOL_LABEL

_PLATFORM_LABELS = ("kubernetes.io/arch", OS)


def in_place(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """A pod keeps running on a node that no longer suits it, but its replacement needs another."""
    if displaced := list(_displaced(plan)):
        placement = Rescheduling(plan, [*(each for each in moves if each.node), *displaced])
        yield from placement.problems(
            set(displaced), "no longer suits its node, and has nowhere to go when it next restarts"
        )


def deferred(plan: NodePlan, moves: Sequence[PodToPlace], known: list[Risk]) -> Iterator[Risk]:
    """Pods must also find room while the pools that are updated last have their old labels and taints."""
    snapshot, changes = plan.snapshot, plan.changes
    keys = [key for key in changes.updated_after_drain if edits_labels_or_taints(changes.pools[key])]
    if not (keys and (drained := [each for each in moves if each.node in plan.drained])):
        return
    seen = {(each.subject, each.blocks) for each in known}
    during = NodePlan(snapshot, changes, plan.drained - plan.deleted, during_drain=True, before_roll=True)
    placement = Rescheduling(during, drained)
    fix = (
        f"pool {', '.join(keys)} is updated only after the drain, so deploy its new labels and taints first, "
        "in a run of their own"
    )
    for problem in placement.problems(set(drained), "has nowhere to go during the drain"):
        if seen.isdisjoint([(problem.subject, True), (problem.subject, problem.blocks)]):
            yield replace(problem, fix=fix)


def assumed(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """The pods that can move only if something outside config labels the new nodes."""
    if not (keys := plan.new_nodes.assumed_labels):
        return
    moves = [each for each in moves if each.required]
    unlabelled = [
        replace(node, possible_labels={k: v for k, v in node.possible_labels.items() if k not in keys})
        for node in plan.candidates
    ]
    needs: dict[str, str] = {}
    for rules, pod in {each.replacement.node_rules: each.replacement for each in moves}.items():
        if not any(map(pod.allows, unlabelled)):
            pairs = zip(plan.candidates, unlabelled, strict=True)
            if unmet := next((pod.unmet(bare) for node, bare in pairs if pod.allows(node)), None):
                needs[rules] = " and ".join(map(describe, unmet))
    for each in moves:
        if labels := needs.get(each.replacement.node_rules):
            reason = (
                f"selects {labels}, which the old nodes have but config does not set, so the run stops "
                "unless the new nodes get it too"
            )
            fix = "if no DaemonSet adds it, add it to the pool's labels"
            yield Risk("assumed-label", each.workload.name, reason, fix, node=each.node)


def unknown_to_karpenter(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """The pods that suit a Karpenter pool's nodes, and for which it will never make one by itself."""
    for key, templates in plan.karpenter.items():
        name = plan.changes.pools[key].pool.cloud_name
        claimed = [node for node in plan.arriving if node.labels.get(POOL_LABEL) == name]
        pods = {each.replacement.node_rules: each.replacement for each in moves}
        stranded = {
            rules: " and ".join(map(describe, pod.unmet(templates[0])))
            for rules, pod in pods.items()
            if any(map(pod.allows, claimed)) and not any(map(pod.allows, templates))
        }
        for each in moves:
            if labels := stranded.get(each.replacement.node_rules):
                reason = f"selects {labels}, which pool {key} does not set, so Karpenter adds no node for it"
                yield Risk(
                    "unknown-label", each.workload.name, reason, "add it to the pool's labels", pool=key
                )


def _displaced(plan: NodePlan) -> Iterator[PodToPlace]:
    """The pods that will be replaced some day, and that their own node would no longer accept."""
    for name, after in sorted(plan.edited.items()):
        for pod in plan.snapshot.pods_to_move(name):
            if objects.controller(pod) and plan.snapshot.is_well(pod) and not ends_by_itself(pod):
                each = move(pod, plan)
                if each.replacement.allows(plan.before[name]) and not each.replacement.allows(after):
                    yield each


class Platforms:
    """Finds the pods that may land on another CPU architecture or system, and do not say that they can."""

    def __init__(self, plan: NodePlan) -> None:
        self._plan = plan
        self._values = {key: {node.labels.get(key) for node in plan.candidates} for key in _PLATFORM_LABELS}
        self._known: dict[object, str | None] = {}

    def warnings(self, workload: str, pod: Pod, old: Node) -> Iterator[Risk]:
        """The platforms that may be new to the pod. `old` is a node that runs it today, and that leaves."""
        if pod.namespace in self._plan.snapshot.workloads.system_namespaces:
            return
        for label in _PLATFORM_LABELS:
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
