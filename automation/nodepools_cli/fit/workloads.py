"""What `fit` is asked to place: the workloads, what pods each wants, and how many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from nodepools.problem import Problem
from nodepools.spec import Cluster
from nodepools_cli.fit.claims import VolumeNeed
from nodepools_cli.fit.documents import Key, Manifest, Object
from nodepools_cli.fit.report import Unchecked

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


@dataclass(frozen=True)
class Replicas:
    """Pods with the same spec. `volumes` are the claims whose node affinity has been merged into `spec`."""

    spec: Object
    count: int
    volumes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class WorkloadSpec:
    kind: str
    namespace: str
    name: str
    source: str
    labels: Object
    priority: int
    replicas: Sequence[Replicas]
    notes: Sequence[Problem] = ()
    volumes: Sequence[VolumeNeed] = ()
    system: bool = False
    """The cloud or an add-on runs it, and it is not in the input."""
    doubts: Sequence[Problem] = ()
    scales_from_zero: bool = False
    most_pods: int = 0
    """For a kind that scales itself, how far."""
    priority_class: str = ""
    has_deadline: bool = False
    if_shared: Sequence[Problem] = ()
    """One for each of its claims that no other workload could mount too. A live workload has none."""
    running: bool = False
    """Its pods were seen to run on this very cluster, which therefore has all that they need."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def key(self) -> Key:
        return self.kind, self.namespace, self.name

    @property
    def id(self) -> str:
        return "/".join(self.key)

    @property
    def pods(self) -> int:
        return sum(each.count for each in self.replicas)

    @property
    def wants_pods(self) -> bool:
        return self.scales_from_zero or self.pods > 0

    @property
    def per_node(self) -> bool:
        return self.kind == "DaemonSet"

    def serverless_target(self, cluster: Cluster) -> str | None:
        """What runs its pods without a node of any pool, if anything does."""
        if self.per_node:
            return None
        return cluster.cloud.node_model().serverless_target(cluster, self.namespace, self.labels)


@dataclass(frozen=True)
class Workloads:
    """What `read_workloads` found. It can be fitted to any number of clusters."""

    items: Sequence[WorkloadSpec]
    context: Sequence[Manifest] = ()
    """Namespaces, limit ranges and the like, which bear on the pods."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many objects of each kind make no pods of their own."""
    unchecked: Sequence[Unchecked] = ()
    accepted: Sequence[str] = ()
    """The patterns given to `accepting`."""
    live_on: str = ""
    """The owner of the cluster that these were read from, if they were."""
    zones: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    """What is known of the zones that the cloud has chosen, by a cluster's owner and then by pool."""

    def accepting(self, *patterns: str) -> "Workloads":
        """The same, but what is unknown about these kinds or objects fails nothing. See `--accept`."""
        return replace(self, accepted=(*self.accepted, *patterns))

    def accepts(self, *names: str) -> bool:
        """A pattern names a kind, or an object as `Kind/namespace/name` or `Kind/name`. It may have `*`."""
        return any(
            fnmatchcase(name.lower(), pattern.lower()) or name.lower().startswith(f"{pattern.lower()}/")
            for pattern in self.accepted
            for name in names
            if name
        )
