"""The pods that depend on labels or taints which the edit changes, or which config does not set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepools.discovery.changes import Changes
from nodepools.handover.preflight.moves import PodToPlace, move
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.placement import Rescheduling
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot, ends_by_itself
from nodepools.kube import objects
from nodepools.scheduling.selectors import describe


def in_place(snapshot: Snapshot, plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    """A pod keeps running on a node that no longer suits it, but its replacement needs another."""
    if displaced := list(_displaced(snapshot, plan)):
        placement = Rescheduling(snapshot, plan, [*(each for each in moves if each.node), *displaced])
        yield from placement.problems(
            set(displaced), "no longer suits its node, and has nowhere to go when it next restarts"
        )


def deferred(
    snapshot: Snapshot, changes: Changes, plan: NodePlan, moves: Sequence[PodToPlace], known: list[Risk]
) -> Iterator[Risk]:
    """Pods must also find room while the pools that are updated last have their old labels and taints."""
    keys = [
        key
        for key in changes.updated_after_drain
        if (live := changes.pools[key].live)
        and (pool := changes.pools[key].pool)
        and (live.labels, set(live.taints)) != (pool.labels, set(pool.taints))
    ]
    if not (keys and (drained := [each for each in moves if each.node in plan.drained])):
        return
    seen = {(each.subject, each.blocks) for each in known}
    during = NodePlan(snapshot, changes, plan.drained - plan.deleted, during_drain=True, before_roll=True)
    placement = Rescheduling(snapshot, during, drained)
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


def _displaced(snapshot: Snapshot, plan: NodePlan) -> Iterator[PodToPlace]:
    """The pods that will be replaced some day, and that their own node would no longer accept."""
    for name, after in sorted(plan.edited.items()):
        for pod in snapshot.pods_to_move(name):
            if objects.controller(pod) and snapshot.is_well(pod) and not ends_by_itself(pod):
                each = move(pod, snapshot, plan)
                if each.replacement.allows(plan.before[name]) and not each.replacement.allows(after):
                    yield each
