"""What a pod asks of the node that it runs on, and of the pods around it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nodepools.scheduling import Object, resources, selectors, taints
from nodepools.scheduling.nodes import Node, selector_terms

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_EVERY_ADDRESS = "0.0.0.0"

IndexKey = tuple[str, str] | None
"""Pods are indexed by each of their labels, and all by None, so that a selector is tried on few of them."""


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def clashes(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _EVERY_ADDRESS in addresses)


@dataclass(frozen=True)
class PodTerm:
    """A set of pods, and the node label that groups them into topology domains."""

    topology_key: str
    identity: str = field(repr=False)
    """The other fields as text, so that the like terms of many replicas compare and hash as one."""
    selector: Object | None = field(compare=False)
    namespaces: Sequence[str] = field(compare=False)
    namespace_selector: Object | None = field(compare=False)

    @cached_property
    def index_key(self) -> IndexKey:
        """A label that every selected pod has, if there is one."""
        selector = self.selector or {}
        required = [*selectors.equalities(selector.get("matchLabels")), *selector.get("matchExpressions", ())]
        exact = (each for each in required if each["operator"] == "In" and len(each["values"]) == 1)
        return next(((each["key"], each["values"][0]) for each in exact), None)

    def selects(self, pod: "Pod") -> bool:
        return (
            pod.namespace in self.namespaces
            or selectors.selects(self.namespace_selector, pod.namespace_labels)
        ) and selectors.selects(self.selector, pod.labels)


class Spread(NamedTuple):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


@dataclass(frozen=True, eq=False)
class Pod:
    """A pod or pod template that the API server has accepted."""

    spec: Object
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    volume_affinity: Mapping[str, Object] = field(default_factory=dict)
    """By the name of a claim, the NodeSelector of the PersistentVolume bound to it."""

    @cached_property
    def requests(self) -> resources.Amounts:
        return resources.requests(self.spec)

    @property
    def index_keys(self) -> list[IndexKey]:
        return [None, *self.labels.items()]

    @property
    def priority(self) -> int:
        return int(self.spec.get("priority") or 0)

    @property
    def preempts(self) -> bool:
        """Whether the scheduler evicts pods of lower priority to make room for it."""
        return self.spec.get("preemptionPolicy") != "Never"

    def mentions(self, label: str) -> bool:
        """Whether its node selector or affinity has a rule on this label."""
        return any(rule["key"] == label for term in self._node_terms for rule in term)

    def lacking(self, room: Mapping[str, int]) -> list[str]:
        """The resources of which it requests more than `room` has."""
        return [name for name, amount in self.requests.items() if amount > room.get(name, 0)]

    def copies_in(self, room: Mapping[str, int]) -> int:
        """How many such pods `room` holds."""
        return min(max(room.get(name, 0), 0) // amount for name, amount in self.requests.items())

    @cached_property
    def _node_terms(self) -> list[list[Object]]:
        selector = selectors.equalities(self.spec.get("nodeSelector"))
        return [selector + term for term in selector_terms(self._required("nodeAffinity"))]

    def selects(self, node: Node) -> bool:
        """Whether the node passes its node selector and node affinity."""
        return node.matches(self._node_terms)

    def unmet(self, node: Node) -> list[Object]:
        """The requirements that the node fails, in the term of the affinity that it comes closest to."""
        return min(([each for each in term if not node.meets(each)] for term in self._node_terms), key=len)

    def untolerated(self, node: Node) -> list[Object]:
        """The taints that keep it off the node."""
        hard = (taint for taint in node.taints if taint["effect"] != "PreferNoSchedule")
        return [taint for taint in hard if not taints.tolerates(self.spec, taint)]

    def unreachable_claims(self, node: Node) -> list[str]:
        """The claims whose volumes cannot be attached to the node."""
        return [
            claim
            for claim, affinity in self.volume_affinity.items()
            if not node.matches(selector_terms(affinity))
        ]

    def allows(self, node: Node) -> bool:
        """Whether its selectors, tolerations and volumes admit the node, whatever else runs there."""
        return self.selects(node) and not self.untolerated(node) and not self.unreachable_claims(node)

    @cached_property
    def node_rules(self) -> str:
        """Equal for two pods that allow the same nodes for the same reasons."""
        return json.dumps([self._node_terms, self.spec.get("tolerations"), [*self.volume_affinity.values()]])

    @cached_property
    def host_ports(self) -> list[HostPort]:
        sidecars = filter(resources.is_sidecar, self.spec.get("initContainers") or ())
        key = "containerPort" if self.spec.get("hostNetwork") else "hostPort"
        return [
            HostPort(port[key], port.get("protocol") or "TCP", port.get("hostIP") or _EVERY_ADDRESS)
            for container in (*sidecars, *self.spec["containers"])
            for port in container.get("ports") or ()
            if port.get(key)
        ]

    @cached_property
    def affinity(self) -> list[PodTerm]:
        return [self._term(term) for term in self._required("podAffinity") or ()]

    @cached_property
    def anti_affinity(self) -> list[PodTerm]:
        return [self._term(term) for term in self._required("podAntiAffinity") or ()]

    @cached_property
    def spreads(self) -> list[Spread]:
        return [
            Spread(
                self._term(rule),
                rule["maxSkew"],
                rule.get("minDomains") or 1,
                honors_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
                honors_taints=rule.get("nodeTaintsPolicy") == "Honor",
            )
            for rule in self.spec.get("topologySpreadConstraints") or ()
            if rule["whenUnsatisfiable"] == "DoNotSchedule"
        ]

    def _required(self, kind: str) -> Any:
        return ((self.spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED)

    def _term(self, rule: Object) -> PodTerm:
        selector = rule.get("labelSelector")
        if selector is not None:
            own_values = [
                {"key": key, "operator": operator, "values": [self.labels[key]]}
                for keys, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
                for key in rule.get(keys) or ()
                if key in self.labels
            ]
            selector = {
                **selector,
                "matchExpressions": [*(selector.get("matchExpressions") or ()), *own_values],
            }
        namespace_selector = rule.get("namespaceSelector")
        namespaces = rule.get("namespaces") or ([self.namespace] if namespace_selector is None else [])
        fields = (selector, namespaces, namespace_selector)
        return PodTerm(rule["topologyKey"], json.dumps(fields), *fields)
