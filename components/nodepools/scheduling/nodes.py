"""A node as the scheduler sees it: a live one, or a prediction of which some facts are still open."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodepools.scheduling import Object
from nodepools.scheduling.resources import Amounts, amounts
from nodepools.scheduling.selectors import meets
from nodepools.scheduling.taints import CORDON

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
OS = "kubernetes.io/os"
NAME_FIELD = "metadata.name"


@dataclass(frozen=True, eq=False)
class Node:
    """Whatever is not known about a predicted node counts in a pod's favour, so check `unknown_sizes`."""

    name: str
    labels: Mapping[str, str]
    taints: Sequence[Object]
    allocatable: Amounts
    predicted: bool = False
    """It does not exist yet, so a resource missing from `allocatable` is unknown rather than zero."""
    possible_labels: Mapping[str, Collection[str | None]] = field(default_factory=dict)
    """For keys not in `labels`, the values that they may get. None stands for no such label."""
    unknown_labels: tuple[str, ...] = ()
    """Other keys that it may get with any value: whole keys, or domains with their subdomains."""
    unknown_sizes: tuple[str, ...] = ()
    """The sizes that it may be, and whose CPU and memory are not known."""

    @classmethod
    def from_object(cls, node: Object) -> "Node":
        taints = list(node["spec"].get("taints") or ())
        if node["spec"].get("unschedulable"):
            taints.append(CORDON)
        metadata, allocatable = node["metadata"], amounts(node["status"].get("allocatable"))
        return cls(metadata["name"], metadata.get("labels") or {}, taints, allocatable)

    @classmethod
    def any_of(cls, nodes: Sequence["Node"]) -> "Node":
        """A node that will turn out as one of these, such as in one of several zones, with the least room."""
        first = nodes[0]
        values: dict[str, set[str | None]] = {}
        for key in {key for node in nodes for key in (*node.labels, *node.possible_labels)}:
            each = [node.values(key) for node in nodes]
            if None not in each:
                values[key] = {value for found in each for value in found or ()}
        shared = {key: value for key, value in first.labels.items() if values.get(key) == {value}}
        return cls(
            first.name,
            shared,
            [taint for taint in first.taints if all(taint in node.taints for node in nodes)],
            {
                name: min(node.allocatable[name] for node in nodes)
                for name in first.allocatable
                if all(name in node.allocatable for node in nodes)
            },
            predicted=True,
            possible_labels={key: found for key, found in values.items() if key not in shared},
            unknown_labels=tuple({key for node in nodes for key in node.unknown_labels}),
            unknown_sizes=tuple(sorted({size for node in nodes for size in node.unknown_sizes})),
        )

    def to_object(self) -> Object:
        """As a Node object, with all that the real scheduler reads."""
        allocatable = {name: f"{amount}m" for name, amount in self.allocatable.items()}
        return {
            "metadata": {"name": self.name, "labels": dict(self.labels)},
            "spec": {"taints": list(self.taints)},
            "status": {"capacity": allocatable, "allocatable": allocatable},
        }

    def as_known(self) -> "Node":
        """The node with just the labels and resources that it is known to have."""
        return replace(self, predicted=False, possible_labels={}, unknown_labels=())

    def named(self, name: str) -> "Node":
        """Another node like this one."""
        return replace(self, name=name, labels={**self.labels, HOSTNAME: name})

    def values(self, key: str) -> Collection[str | None] | None:
        """The values that a label has or may get. None if it could be anything."""
        if key in self.labels:
            return (self.labels[key],)
        if key in self.possible_labels:
            return self.possible_labels[key]
        domain = f".{key.partition('/')[0]}" if "/" in key else ""
        if any(key == each or domain.endswith(f".{each}") for each in self.unknown_labels):
            return None
        return (None,)

    def meets(self, requirement: Object) -> bool:
        """Whether it meets, or may turn out to meet, one requirement of a node selector."""
        key = requirement["key"]
        values = (self.name,) if key == NAME_FIELD else self.values(key)
        return values is None or any(meets(requirement, value) for value in values)

    def matches(self, terms: Sequence[Sequence[Object]]) -> bool:
        """Whether it meets every requirement of at least one term."""
        return any(all(map(self.meets, term)) for term in terms)


def selector_terms(node_selector: Object | None) -> list[list[Object]]:
    """A NodeSelector, as in node affinity and volumes, in the form that `Node.matches` takes."""
    if not node_selector:
        return [[]]
    never = [{"key": "(an empty term)", "operator": "Exists"}]  # An empty term matches no node.
    return [
        [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())] or never
        for term in node_selector["nodeSelectorTerms"]
    ]
