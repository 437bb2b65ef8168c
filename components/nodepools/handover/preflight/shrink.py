"""Chooses the nodes that a shrinking pool gives up."""

from collections import Counter
from collections.abc import Collection, Iterable

from nodepools.discovery.changes import PoolChange
from nodepools.handover.drain import protection, record
from nodepools.handover.marks import CORDONED_BY
from nodepools.handover.preflight.risks import Risk
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import ZONE


def choose(
    snapshot: Snapshot, change: PoolChange, problems: Iterable[Risk], avoid: Collection[str]
) -> list[str]:
    """The nodes that are cheapest to empty, taken from the zones with the most nodes.

    Ties are broken by name, so the plan and the deployment choose the same nodes unless the cluster changes.
    `problems` are what emptying each node would cause, and `avoid` are nodes whose pods have nowhere to go.
    """
    owner = change.pool.cluster.owner
    nodes = {objects.name(node): node for node in snapshot.nodes_of(change.live)}
    blocked, warnings = set(avoid), Counter[str]()
    for problem in problems:
        warnings[problem.node] += 1
        if problem.blocks:
            blocked.add(problem.node)

    def urgency(name: str, node: Object) -> tuple[bool, ...]:
        """What outranks the balance of zones. The lowest goes first.

        A node that an earlier run began on is given up if it is blocked. Its health record still counts.
        """
        begun = record.present(node, owner) or objects.annotation(node, CORDONED_BY) == owner
        return name in blocked, not begun, objects.ready(node) and not objects.cordoned(node)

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
