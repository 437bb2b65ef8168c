"""Puts the checks together, for the best choice of nodes in a shrink. It reads nothing but a snapshot."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from nodepools.discovery.changes import Changes, PoolChange
from nodepools.handover.drain import protection, record
from nodepools.handover.marks import CORDONED_BY
from nodepools.handover.preflight import (
    affinity,
    agents,
    consolidation,
    disruptions,
    evictions,
    labels,
    moves,
    roll_zones,
    rolls,
    startup,
    unknowns,
    volumes,
)
from nodepools.handover.preflight.departures import Departures
from nodepools.handover.preflight.idle import Idle
from nodepools.handover.preflight.node_plan import NodePlan
from nodepools.handover.preflight.placement import Rescheduling
from nodepools.handover.preflight.risks import Risk, given_up, on_node, summary
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.handover.preflight.stuck import Stuck
from nodepools.handover.waves import outlook
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.run import report
from nodepools.scheduling.nodes import ZONE

_SHRINK_ATTEMPTS = 4


def evaluate(snapshot: Snapshot, changes: Changes, *, at_worst: bool = False) -> report.Preflight:
    """What the edit does to the workloads. `at_worst` takes whatever is starting for stuck."""
    drain = changes.cluster.spec.drain
    snapshot = replace(snapshot, start_seconds=-math.inf) if at_worst else snapshot.with_start_time(drain)
    shrinking = {
        key: change for key, change in changes.pools.items() if change.excess_nodes and drain.enabled
    }
    if not shrinking:
        return _Evaluation(snapshot, changes, {}).result()

    names = {objects.name(node) for change in shrinking.values() for node in snapshot.nodes_of(change.live)}
    costs = [
        replace(each, blocks=False) if drain.allows_disruption(each.subject) else each
        for each in _costs_of_emptying(names, snapshot, changes)
    ]
    # Whether a node's pods have somewhere to go depends on which other nodes leave, so try a few choices.
    attempts: list[_Evaluation] = []
    avoid: set[str] = set()
    for _ in range(_SHRINK_ATTEMPTS):
        chosen = {key: _nodes_to_give_up(snapshot, change, costs, avoid) for key, change in shrinking.items()}
        if any(chosen == attempt.chosen for attempt in attempts):
            break
        attempts.append(attempt := _Evaluation(snapshot, changes, chosen))
        avoid |= attempt.blocked_nodes
    return min((attempt.result() for attempt in attempts), key=lambda found: len(found.blockers))


def evaluate_removal(snapshot: Snapshot, changes: Changes, chosen: dict[str, list[str]]) -> report.Preflight:
    """The same check, for nodes that the user has chosen. `chosen` has their names by pool key.

    That run adds nodes until it has the zones that it needs.
    """
    return _Evaluation(
        snapshot.with_start_time(changes.cluster.spec.drain), changes, chosen, any_zone=True
    ).result()


def still_starting(snapshot: Snapshot, changes: Changes) -> set[str]:
    """The uids of the pods, and the names of the nodes, that are not ready and do not count as stuck yet."""
    snapshot = snapshot.with_start_time(changes.cluster.spec.drain)
    pods = {objects.uid(pod) for pod in snapshot.pods if not objects.ready(pod) and snapshot.is_well(pod)}
    return pods | {objects.name(node) for node in snapshot.all("Node") if snapshot.is_starting(node)}


def _costs_of_emptying(nodes: set[str], snapshot: Snapshot, changes: Changes) -> Iterator[Risk]:
    """What each node's own pods and volumes would cause, whichever others leave with it."""
    for name in nodes:
        pods = snapshot.pods_to_move(name)
        counts = Counter(map(snapshot.workloads.of, pods))
        for pod in pods:
            leaving = counts[snapshot.workloads.of(pod)]
            yield from on_node(name, evictions.in_drain(pod, snapshot, changes.cluster.spec.drain, leaving))
        for pod in filter(snapshot.workloads.made_for_node, snapshot.pods_by_node.get(name, ())):
            yield from on_node(name, agents.problems(pod, snapshot))
    yield from volumes.problems(NodePlan(snapshot, changes, ()), nodes)


def _nodes_to_give_up(
    snapshot: Snapshot, change: PoolChange, problems: list[Risk], avoid: Collection[str]
) -> list[str]:
    """The nodes that are cheapest to empty, taken from the zones with the most nodes.

    Ties are broken by name, so the plan and the deployment choose the same nodes unless the cluster changes.
    `problems` are what emptying each node would cause, and `avoid` are nodes whose pods have nowhere to go.
    """
    owner = change.pool.cluster.owner
    nodes = {objects.name(node): node for node in snapshot.nodes_of(change.live)}
    blocked = {*avoid, *(problem.node for problem in problems if problem.blocks)}
    warnings = Counter(problem.node for problem in problems)

    def urgency(name: str, node: Object) -> tuple[bool, ...]:
        """What outranks the balance of zones. The lowest goes first.

        A node that an earlier run began on is given up if it is blocked. Its health record still counts.
        """
        begun = record.present(node, owner) or objects.annotation(node, CORDONED_BY) == owner
        return name in blocked, not begun, objects.is_set_up(node) and not objects.cordoned(node)

    def cost(name: str) -> tuple[int, ...]:
        pods = snapshot.pods_to_move(name)
        waits = sum(bool(protection.why_wait(pod, snapshot.workloads.of(pod), snapshot.now)) for pod in pods)
        cpu = sum(snapshot.running(pod).requests.get("cpu", 0) for pod in pods)
        return waits, warnings[name], len(pods), cpu

    zone_of = {name: objects.labels(node).get(ZONE) for name, node in nodes.items()}
    zone_sizes = Counter(zone_of.values())
    ranks = {name: (urgency(name, node), cost(name)) for name, node in nodes.items()}
    chosen = []
    while len(ranks) > change.pool.max:
        name = min(ranks, key=lambda name: (ranks[name][0], -zone_sizes[zone_of[name]], ranks[name][1], name))
        del ranks[name]
        zone_sizes[zone_of[name]] -= 1
        chosen.append(name)
    return sorted(chosen)


class _Evaluation:
    """The edit's effects, given the nodes that each shrinking pool gives up."""

    def __init__(
        self, snapshot: Snapshot, changes: Changes, chosen: dict[str, list[str]], *, any_zone: bool = False
    ) -> None:
        self._snapshot, self._changes, self.chosen = snapshot, changes, chosen
        chosen_nodes = {name for names in chosen.values() for name in names}
        self._plan = plan = NodePlan(snapshot, changes, chosen_nodes, any_zone=any_zone)
        self._departures = Departures(plan)
        lost_volumes = list(volumes.problems(plan, plan.drained | plan.rolled))
        # A pod whose volume is lost has its blocker already.
        tied = {(each.subject, each.node) for each in lost_volumes if each.blocks}
        found = moves.find(self._departures.evicted, plan)
        self._moves = [move for move in found if (move.workload.name, move.node) not in tied]
        self._placement = Rescheduling(plan, self._moves)
        self._problems = [
            *self._leaving_their_nodes(),
            *lost_volumes,
            *self._finding_new_nodes(),
            *self._staying_on_their_nodes(),
            *Idle(plan).problems(),
        ]

    @property
    def blocked_nodes(self) -> set[str]:
        lifted = self._plan.drain.allows_disruption
        return {each.node for each in self._problems if each.blocks and not lifted(each.subject)}

    def result(self) -> report.Preflight:
        plan = self._plan
        found = summary(self._problems, plan)
        found.blockers += unknowns.blockers(self._snapshot, self._changes, self.chosen)
        awaited = plan.awaited if plan.drained else []
        found.blockers += startup.blockers(awaited, self._snapshot, self._changes)
        found.warnings += startup.warnings(awaited, self._snapshot, self._changes)
        found.warnings += outlook.suggestions(self._changes)
        found.moves = self._departures.moves()
        blocked = {each.subject for each in self._problems if each.blocks}
        found.fates = self._departures.fates(given_up(blocked, found, self._changes))
        if plan.arriving or not plan.rolled:  # The surge of a roll is the cloud's to choose.
            added = len(plan.arriving) + self._placement.added_nodes
            removed = sum(each.waves.removed_nodes for each in self._changes.pools.values() if each.waves)
            found.peak_nodes = max(len(plan.before), len(plan.after) + len(plan.renewed) + added - removed)
        found.nodes_to_remove = self.chosen
        return found

    def _leaving_their_nodes(self) -> Iterator[Risk]:
        snapshot, plan, departures = self._snapshot, self._plan, self._departures
        for pod in departures.drained:
            leaving = departures.counts[snapshot.workloads.of(pod)]
            yield from on_node(objects.node_name(pod), evictions.in_drain(pod, snapshot, plan.drain, leaving))
        for pod in departures.rolled:
            leaving = departures.counts[snapshot.workloads.of(pod)]
            yield from on_node(objects.node_name(pod), evictions.in_roll(pod, snapshot, leaving))
        yield from rolls.cordoned_together(plan)
        yield from agents.detached_volumes(plan.drained | plan.rolled, snapshot)
        for pod in departures.pinned:
            yield from on_node(objects.node_name(pod), agents.problems(pod, snapshot))
        yield from Stuck(plan, self._placement.placed).problems(departures.evicted)

    def _finding_new_nodes(self) -> Iterator[Risk]:
        plan = self._plan
        in_the_end = list(self._placement.problems(set(self._moves)))
        yield from in_the_end
        blocked = {each.subject for each in in_the_end if each.blocks}
        yield from (each for each in outlook.risks(plan, self._moves) if each.subject not in blocked)
        yield from labels.deferred(plan, self._moves, in_the_end)
        yield from rolls.problems(plan, self._moves)
        yield from roll_zones.problems(plan, self._moves)
        yield from rolls.crowded_out(plan, self._moves)
        yield from affinity.problems(plan, self._moves)
        yield from affinity.shared_disks(plan, self._moves)
        yield from labels.assumed(plan, self._moves)
        yield from labels.unknown_to_karpenter(plan, self._moves)
        platforms = labels.Platforms(plan)
        for move in self._moves:
            if move.node in plan.drained:
                for risk in platforms.warnings(move.workload.name, move.replacement, plan.before[move.node]):
                    yield replace(risk, node=move.node)

    def _staying_on_their_nodes(self) -> Iterator[Risk]:
        yield from disruptions.by_taints(self._plan, self._moves)
        yield from disruptions.by_profiles(self._snapshot, self._changes)
        yield from labels.in_place(self._plan, self._moves)
        yield from consolidation.risks(self._plan, self._moves)
