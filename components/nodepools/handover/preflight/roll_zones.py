"""The rolls that stall because the cloud may put its extra nodes in other zones than the one that it drains.

A pod that needs that zone then waits for its own node to come back, and counts against its budget meanwhile.
The node comes back only once it is empty, so one pod too many on it is a deadlock.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from nodepools.handover.preflight.edits import rolled_pools, surge_in_any_zone
from nodepools.handover.preflight.moves import PodToPlace
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.packing import pack
from nodepools.handover.preflight.placement import minds_zones
from nodepools.handover.preflight.risks import Risk
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import ZONE


def problems(plan: NodePlan, moves: Sequence[PodToPlace]) -> Iterator[Risk]:
    for pool in rolled_pools(plan.changes):
        names = [name for name in map(objects.name, plan.snapshot.nodes_of(pool)) if name in plan.renewed]
        by_zone = {plan.before[name].labels.get(ZONE): plan.renewed[name] for name in names}
        surge = surge_in_any_zone(plan.changes, pool)
        if not 0 < surge < len(by_zone):
            continue
        on_node = {name: [move for move in moves if move.node == name and move.required] for name in names}
        at_risk = [(name, *found) for name in names for found in _more_than_may_go(on_node[name], plan)]
        if not at_risk:
            continue
        before_roll = NodePlan(plan.snapshot, plan.changes, plan.drained - plan.deleted, before_roll=True)
        for name, budget, allowed, held in at_risk:
            zone = plan.before[name].labels.get(ZONE)
            elsewhere = [node.named(f"extra node in {key}") for key, node in by_zone.items() if key != zone]
            cordoned = before_roll.without([name], emptied=False)
            evicted = [move for move in on_node[name] if move is not held[-1]]
            packings = (pack(cordoned, evicted, list(extra)) for extra in combinations(elsewhere, surge))
            if any(sum(move in held for move in each.left_over) >= allowed for each in packings):
                reason = (
                    f"would stall the roll: its pods on {name} can go only to {zone}, which may get no "
                    f"extra node, and its PodDisruptionBudget {budget['metadata']['name']} does not let "
                    "all of them wait"
                )
                fix = f"set `upgrade.maxSurge` to {len(by_zone)}, for an extra node in each zone"
                yield Risk("surge-elsewhere", held[0].workload.name, reason, fix, blocks=True, node=name)


def _more_than_may_go(
    on_node: list[PodToPlace], plan: NodePlan
) -> Iterator[tuple[Object, int, list[PodToPlace]]]:
    """Each budget with more pods on the node than it lets go, that number, and the pods, zonal ones first."""
    by_budget: dict[str, list[PodToPlace]] = defaultdict(list)
    for move in sorted(on_node, key=lambda move: not minds_zones(move.replacement)):
        for budget in plan.snapshot.workloads.budgets(move.pod):
            by_budget[objects.uid(budget)].append(move)
    for uid, held in by_budget.items():
        budget, first = plan.snapshot.workloads.budgets_in_use[uid], held[0]
        allowed = max(1, budget.get("status", {}).get("disruptionsAllowed", 0))
        # A pod that no renewed node admits has its blocker already.
        has_home = first.replacement.allows(plan.renewed[first.node])
        if len(held) > allowed and minds_zones(first.replacement) and has_home:
            yield budget, allowed, held
