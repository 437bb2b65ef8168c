"""Keeps the zones of a Deployment that surges even.

The scheduler counts a pod that is set aside in its topology spread, so the new pod may land in another zone
and leave the old one's empty. A further surge, from the fullest zone, puts that right with no pod missing.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

from nodepools.handover.drain import protection
from nodepools.kube import deadline, objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.scheduling.nodes import HOSTNAME, Node
from nodepools.scheduling.pods import Pod

_ATTEMPTS = 2
"""How often to try again where the zones are no more even than before. The scheduler may prefer them so."""


def spreads(workload: Workload) -> list[Object]:
    """Its constraints that a surge can upset. By host, an old pod counts only for a node that leaves."""
    pods = workload.active_pods
    rules = pods[0]["spec"].get("topologySpreadConstraints") or () if pods else ()
    return [rule for rule in rules if rule["topologyKey"] != HOSTNAME]


class ZoneOrder:
    """Under a required spread, takes old pods from the fullest zone, so that new ones may enter it."""

    def __init__(self) -> None:
        self._at_first: dict[str, Counter[str | None]] = {}

    def first(self, workload: Workload, pods: list[Object], nodes: Mapping[str, Object]) -> Object | None:
        """Which of these pods must go before the others. None if any may."""
        rules = (rule for rule in spreads(workload) if rule["whenUnsatisfiable"] == "DoNotSchedule")
        if not (key := next((rule["topologyKey"] for rule in rules), None)):
            return None

        def zone(pod: Object) -> str | None:
            node = nodes.get(objects.node_name(pod))
            return objects.labels(node).get(key) if node else None

        now = Counter(map(zone, workload.active_pods))
        # The last old pod needs its new one beside it, so it must not be in a zone that ends with more.
        at_first = self._at_first.setdefault(workload.key, now)
        return max(pods, key=lambda pod: (now[zone(pod)], at_first[zone(pod)], not objects.is_set_aside(pod)))


class Respread:
    """One drain's attempts. `has_moved` picks the pods that it may move again."""

    def __init__(self, has_moved: Callable[[Object], bool]) -> None:
        self._has_moved = has_moved
        self._attempts: Counter[object] = Counter()

    def to_move(self, workload: Workload, nodes: Collection[Object]) -> Iterator[Object]:
        """A pod in a zone that has too many, if there is one."""
        pods = workload.active_pods
        model = Pod(pods[0]["spec"])
        usable = [node for node in map(Node.from_object, filter(objects.ready, nodes)) if model.allows(node)]
        for rule in spreads(workload):
            key = rule["topologyKey"]
            zone_of = {node.name: node.labels[key] for node in usable if key in node.labels}
            placed = [pod for pod in pods if objects.node_name(pod) in zone_of]
            counts = Counter(dict.fromkeys(zone_of.values(), 0))
            counts.update(zone_of[objects.node_name(pod)] for pod in placed)
            most = min(counts.values(), default=0) + rule["maxSkew"]
            crowded = [
                pod
                for pod in sorted(placed, key=lambda pod: -counts[zone_of[objects.node_name(pod)]])
                if counts[zone_of[objects.node_name(pod)]] > most and self._may_move(pod, workload)
            ]
            state = (workload.key, key, *sorted(counts.values()))
            if crowded and self._attempts[state] < _ATTEMPTS:
                self._attempts[state] += 1
                yield crowded[0]
                return

    def _may_move(self, pod: Object, workload: Workload) -> bool:
        return self._has_moved(pod) and not protection.why_wait(pod, workload, deadline.now())
