"""kube-scheduler's filters, over a set of nodes and the pods bound to them. It does not score or preempt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from itertools import filterfalse
from typing import TypeVar

from nodepools.scheduling.nodes import Node
from nodepools.scheduling.pods import HostPort, IndexKey, Pod, PodTerm, Spread
from nodepools.scheduling.resources import Amounts


class Refusal(Enum):
    """Why a node that a pod allows cannot take it now."""

    ROOM = auto()
    HOST_PORT = auto()
    ANTI_AFFINITY = auto()
    AFFINITY = auto()
    SPREAD = auto()


Filter = Callable[[Node], bool]
K = TypeVar("K")


class Scheduler:
    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes: list[Node] = []
        self.free: dict[Node, Amounts] = {}
        self.cordoned: Collection[Node] = ()
        """Nodes that take no pods for now, although they have no taint that says so."""
        self._ports: dict[Node, list[HostPort]] = defaultdict(list)
        # Replicas have the same namespace and labels, so a selector is tried on one pod of each such group.
        self._groups: dict[IndexKey, list[tuple[Pod, Counter[Node]]]] = defaultdict(list)
        self._group_nodes: dict[object, Counter[Node]] = {}
        self._selected: dict[tuple[PodTerm, ...], tuple[int, list[Counter[Node]]]] = {}
        self._repelling: dict[IndexKey, dict[PodTerm, Counter[str]]] = defaultdict(dict)
        """The anti-affinity terms of the bound pods, with the domains that those pods are in."""
        self._allowed: dict[object, tuple[int, list[Node]]] = {}
        self._spread_nodes: dict[object, tuple[int, list[Node]]] = {}
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.free[node] = dict(node.allocatable)

    def add_with(self, node: Node, daemons: Iterable[Pod]) -> list[Pod]:
        """Add a node, with the DaemonSet pods that are sure to be made for it. Returns those without room."""
        self.add(node)
        certain, left = node.as_known(), []
        for daemon in daemons:
            if not daemon.allows(certain):
                continue
            if self.has_room(daemon, node):
                self.bind(daemon, node)
            else:
                left.append(daemon)
        return left

    def remove(self, node: Node) -> None:
        place = self.nodes.index(node)
        del self.nodes[place]
        for known in (self._allowed, self._spread_nodes):
            for key, (seen, nodes) in known.items():
                known[key] = seen - (place < seen), [each for each in nodes if each is not node]

    def bind(self, pod: Pod, node: Node) -> None:
        """Put the pod on the node, whether or not it fits."""
        self._ports[node] += pod.host_ports
        self._count(pod, node, 1)

    def unbind(self, pod: Pod, node: Node) -> None:
        for port in pod.host_ports:
            self._ports[node].remove(port)
        self._count(pod, node, -1)

    def _count(self, pod: Pod, node: Node, change: int) -> None:
        free = self.free[node]
        for name, amount in pod.requests.items():
            if name in free:
                free[name] -= change * amount
        group = (pod.namespace, frozenset(pod.labels.items()))
        if group not in self._group_nodes:
            self._group_nodes[group] = Counter()
            for key in pod.index_keys:
                self._groups[key].append((pod, self._group_nodes[group]))
        _add(self._group_nodes[group], node, change)
        for term in pod.anti_affinity:
            if term.topology_key in node.labels:
                domains = self._repelling[term.index_key].setdefault(term, Counter())
                _add(domains, node.labels[term.topology_key], change)

    def allowed(self, pod: Pod) -> list[Node]:
        """The nodes that the pod's selectors, tolerations and volumes admit."""
        seen, nodes = self._allowed.get(pod.node_rules, (0, []))
        nodes += filter(pod.allows, self.nodes[seen:])
        self._allowed[pod.node_rules] = len(self.nodes), nodes
        return nodes

    def feasible(self, pod: Pod) -> Iterator[Node]:
        """The nodes that could take the pod now."""
        nodes: Iterator[Node] = filterfalse(self.cordoned.__contains__, self.allowed(pod))
        for passes in self.filters(pod).values():
            nodes = filter(passes, nodes)
        return nodes

    def admits(self, pod: Pod, node: Node) -> bool:
        """Whether this node could take the pod now."""
        return pod.allows(node) and all(passes(node) for passes in self.filters(pod).values())

    def filters(self, pod: Pod) -> dict[Refusal, Filter]:
        """The tests that an allowed node must pass. They hold until the next `bind` or `add`."""
        found: dict[Refusal, Filter] = {Refusal.ROOM: partial(self.has_room, pod)}
        if pod.host_ports:
            found[Refusal.HOST_PORT] = partial(self.has_free_ports, pod)
        if avoided := self._avoided_domains(pod):
            found[Refusal.ANTI_AFFINITY] = lambda node: all(
                _may_be_outside(node, key, domains) for key, domains in avoided.items()
            )
        if pod.affinity:
            found[Refusal.AFFINITY] = self._affinity_filter(pod)
        if pod.spreads:
            spreads = [self._spread_filter(pod, spread) for spread in pod.spreads]
            found[Refusal.SPREAD] = lambda node: all(passes(node) for passes in spreads)
        return found

    def has_room(self, pod: Pod, node: Node) -> bool:
        free = self.free[node]
        for name, amount in pod.requests.items():
            if amount > free.get(name, amount if node.predicted else 0):
                return False
        return True

    def has_free_ports(self, pod: Pod, node: Node) -> bool:
        return not any(wanted.clashes(used) for wanted in pod.host_ports for used in self._ports[node])

    def pods_by_node(self, terms: Sequence[PodTerm]) -> Counter[Node]:
        """How many pods on each node match all of the terms."""
        seen, groups = self._selected.get(key := tuple(terms), (0, []))
        indexed = self._groups[terms[0].index_key]
        groups += [nodes for pod, nodes in indexed[seen:] if all(term.selects(pod) for term in terms)]
        self._selected[key] = len(indexed), groups
        found: Counter[Node] = Counter()
        for nodes in groups:
            found.update(nodes)
        return found

    def _avoided_domains(self, pod: Pod) -> dict[str, set[str]]:
        """By topology key, the domains ruled out by the pod's anti-affinity and by that of bound pods."""
        avoided: dict[str, set[str]] = defaultdict(set)
        for term in pod.anti_affinity:
            avoided[term.topology_key] |= _domains(self.pods_by_node([term]), term.topology_key)
        for key in pod.index_keys:
            for term, domains in self._repelling.get(key, {}).items():
                if term.selects(pod):
                    avoided[term.topology_key].update(domains)
        return avoided

    def _affinity_filter(self, pod: Pod) -> Filter:
        """Only a pod that matches all of the terms counts towards any of them."""
        nodes = self.pods_by_node(pod.affinity)
        wanted = {term.topology_key: _domains(nodes, term.topology_key) for term in pod.affinity}
        # The first of a set of pods that attract each other may go to any node that has the labels.
        first = not any(wanted.values()) and all(term.selects(pod) for term in pod.affinity)
        undecided = {key for key in wanted for node in nodes if _undecided(node, key)}

        def passes(node: Node) -> bool:
            return all(
                (values := node.values(key)) is None
                or any(
                    value is not None and (first or key in undecided or value in domains) for value in values
                )
                for key, domains in wanted.items()
            )

        return passes

    def spread_counts(self, pod: Pod, spread: Spread) -> dict[str, int] | None:
        """The matching pods in each domain that the constraint counts. None if that cannot be known yet.

        By default that includes the nodes with a taint that the pod does not tolerate, such as cordoned ones.
        """
        keys = [each.term.topology_key for each in pod.spreads]
        cached = (pod.node_rules, spread.honors_affinity, spread.honors_taints, *keys)
        seen, nodes = self._spread_nodes.get(cached, (0, []))
        nodes += [
            node
            for node in self.nodes[seen:]
            if all(key in node.labels or _undecided(node, key) for key in keys)
            and (not spread.honors_affinity or pod.selects(node))
            and not (spread.honors_taints and pod.untolerated(node))
        ]
        self._spread_nodes[cached] = len(self.nodes), nodes
        key = spread.term.topology_key
        # Unlike elsewhere, an empty selector counts no pods here.
        pods = self.pods_by_node([spread.term]) if any((spread.term.selector or {}).values()) else Counter()
        counts: dict[str, int] = {}
        for node in filterfalse(self.cordoned.__contains__, nodes) if spread.honors_taints else nodes:
            if (domain := node.labels.get(key)) is not None:
                counts[domain] = counts.get(domain, 0) + pods.get(node, 0)
            elif (possible := node.values(key)) is None or node in pods:
                return None
            else:
                counts |= {domain: counts.get(domain, 0) for domain in possible if domain is not None}
        return counts

    def _spread_filter(self, pod: Pod, spread: Spread) -> Filter:
        key, counts = spread.term.topology_key, self.spread_counts(pod, spread)
        if counts is None:
            return lambda node: key in node.labels or _undecided(node, key)
        fewest = min(counts.values()) if len(counts) >= spread.min_domains else 0
        most = fewest + spread.max_skew - spread.term.selects(pod)
        return lambda node: (
            counts.get(node.labels[key], 0) <= most if key in node.labels else _undecided(node, key)
        )


def _add(counts: Counter[K], key: K, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


def _domains(nodes: Iterable[Node], key: str) -> set[str]:
    return {node.labels[key] for node in nodes if key in node.labels}


def _undecided(node: Node, key: str) -> bool:
    """Whether a predicted node may get this label, with a value that is not known yet."""
    return key not in node.labels and ((values := node.values(key)) is None or set(values) != {None})


def _may_be_outside(node: Node, key: str, domains: set[str]) -> bool:
    return (values := node.values(key)) is None or not domains.issuperset(values)
