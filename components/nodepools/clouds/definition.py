"""What shared code may ask of a cloud.

Each cloud's package has a module `definition`, whose `CLOUD` is a `CloudDefinition`. Loading it loads no
Pulumi: it imports each larger part of its cloud only when that part is asked for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from nodepools import clouds
from nodepools.spec import karpenter
from nodepools.spec.catalog import Machine
from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.fields import REPLACE, EditEffect, Setting
from nodepools.spec.findings import KeyPath
from nodepools.spec.generation import minor, slug
from nodepools.spec.grants import Declared, Grant
from nodepools.spec.pool import PoolSpec
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.kubernetes import SET_BY_KUBELET
from nodepools.spec.taints import Taint

if TYPE_CHECKING:
    from nodepools.component import NodePoolComponent
    from nodepools.discovery.updates import Updates
    from nodepools.kube.credential import TokenSource
    from nodepools.scheduling.prediction import NodeModel
    from nodepools.spec.price_lists import PriceReader
    from nodepools.spec.rules.reporter import Reporter

HOURS_A_MONTH = 730
OLDEST_SUPPORTED = (1, 34)
"""For a cloud that supports the newest three minors, now that 1.36 is out."""


@dataclass(frozen=True)
class NodeClass:
    """The kind of object in which a cloud's Karpenter has what a pool's machines are like."""

    group: str
    version: str
    kind: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    @property
    def resource_type(self) -> str:
        return f"kubernetes:{self.api_version}:{self.kind}"


@dataclass(frozen=True)
class PoolKind:
    """One kind of pool that a cloud offers."""

    name: str
    title: str
    """How messages and the config reference call it."""
    resource_type: str
    """The type token of the provider's resource."""
    count_input: str
    """That resource's input for the number of nodes."""
    deletes_twice: bool = True
    """Whether the provider succeeds when it is asked to delete a pool that has gone."""
    edits: Mapping[str, EditEffect | None] = field(default_factory=dict)
    """Shared pool settings whose edit does something else here than usual. None is "not offered"."""
    not_read: Collection[str] = ()
    """Shared pool settings that the cloud does not report back, so that `drift` cannot see them."""
    name_label: str | None = None
    """The node label in which the cloud puts the pool's name."""
    id_label: str | None = None
    """The node label that holds the pool's id. Where there is one, it identifies the pool's nodes."""
    image_label: str | None = None
    """The node label in which the cloud names the node's image."""
    label_domains: Collection[str] = ()
    """The label prefixes that the cloud keeps for itself."""
    refused_labels: Collection[str] = ()
    """Labels that the cloud sets on each node, and refuses from config."""
    node_class: NodeClass | None = None
    """Set if Karpenter makes the nodes."""

    def edit(self, setting: Setting) -> EditEffect | None:
        if setting.path[0] == "karpenter" and self.node_class is None:
            return None
        return self.edits.get(setting.key, setting.behavior.edit(self.name))

    def offers(self, shared_setting: str) -> bool:
        return self.edits.get(shared_setting, True) is not None

    def reads_back(self, setting: Setting) -> bool:
        return setting.key not in self.not_read and setting.read_on(self.name)


def karpenter_kind(
    name: str,
    title: str,
    node_class: NodeClass,
    edits: Mapping[str, EditEffect | None],
    label_domains: Collection[str],
    refused_labels: Collection[str] = (),
) -> PoolKind:
    """A kind whose pools are NodePools. `edits` has the settings of the cloud's block that it offers."""
    not_offered = ("version", "adopt", "retain", "rollout.maxSurge")
    return PoolKind(
        name,
        title,
        "kubernetes:karpenter.sh/v1:NodePool",
        count_input="",
        edits={
            **dict.fromkeys(("labels", "taints"), REPLACE),
            **dict.fromkeys((*not_offered, "upgrade.maxSurge", "upgrade.maxUnavailable")),
            **edits,
        },
        name_label=karpenter.POOL_LABEL,
        label_domains=("karpenter.sh", node_class.group, *label_domains),
        refused_labels={*SET_BY_KUBELET, *refused_labels},
        node_class=node_class,
    )


@dataclass(frozen=True)
class BootstrapPool:
    """The pool that a cloud demands when a cluster is made."""

    name: str
    size: str | None = None
    """Its size, if it stays for the cluster's life. None if it is deleted after the first deployment."""


@dataclass(frozen=True)
class Syntax:
    """A regular expression, and the same in words."""

    pattern: str
    description: str


@dataclass(frozen=True)
class TagSyntax:
    key: str
    value: str
    description: str
    reserved_prefixes: str
    max_count: int | None = None
    max_length: int | None = None
    """Of `key:value`, where the cloud stores a tag as one string."""


class CloudRules(Protocol):
    """A cloud's `rules` module: what it would refuse, judged from config alone."""

    def check_cluster(self, cluster: Cluster, report: "Reporter") -> None: ...

    def check_pool(self, pool: Pool, report: "Reporter") -> None: ...


class CloudDefinition(ABC):
    """One cloud. What has a default here is what most clouds do."""

    name: ClassVar[str]
    """As `cloud:` gives it. It is also the key of the cloud's own block of settings."""
    title: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    """What else people call it, beside its package's name."""
    kinds: ClassVar[tuple[PoolKind, ...]]
    """The usual kind comes first."""
    kind_setting: ClassVar[str] = ""
    """The pool settings that choose among several kinds, with spaces between."""
    bootstrap_pool: ClassVar[BootstrapPool | None] = None

    # Settings and their rules.
    cluster_edits: ClassVar[Mapping[str, EditEffect | None]] = {}
    """Shared cluster settings whose edit does something else here than usual."""
    used_when_existing: ClassVar[Collection[str]] = ()
    """The settings of the cloud's block that still have an effect with `existing: true`."""
    identity_settings: ClassVar[tuple[KeyPath, ...]] = ()
    """The settings of the cloud's block that `identity` reads."""
    watched_settings: ClassVar[Collection[str]] = ()
    """The cluster settings that `drift` compares with `LiveCluster.settings`, once config has set them."""
    changed_only_by_hand: ClassVar[Collection[str]] = ()
    """Refused cluster settings that the cloud's own tools can migrate. Its component refuses an edit to
    anything but the live value."""
    irreversible_settings: ClassVar[Collection[str]] = ()
    """The cluster settings that the cloud cannot turn off once they are on."""
    taint_settings: ClassVar[str] = "taints"
    """The pool settings that `written_taints` reads, with spaces between."""
    serverless_setting: ClassVar[str] = ""
    """The cluster setting that `runs_pods_without_nodes` reads."""
    other_key_names: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """For "did you mean": by model and key, what Terraform, eksctl and Pulumi's providers call it."""
    regions: ClassVar[tuple[str, ...]]
    """Those known when this was written. Another one is only a warning."""
    region_pattern: ClassVar[str]
    cluster_name_syntax: ClassVar[Syntax]
    pool_name_pattern: ClassVar[str]
    version_syntax: ClassVar[Syntax]
    tag_syntax: ClassVar[TagSyntax]
    operating_systems: ClassVar[tuple[str, ...]] = ("linux",)
    kubelet_sets_labels: ClassVar[bool] = True
    """If so, a label that a kubelet may not set keeps the node from joining."""
    spot_label: ClassVar[tuple[str, str] | None] = None
    """The cloud's own label for spot pools, if it is sent with them. Config may repeat it."""
    requires_system_pool: ClassVar[bool] = False
    """The cloud knows system pools, and refuses one with no node or with a further taint."""
    enforces_pool_taints: ClassVar[bool] = False
    """The cloud refuses to let a pool's taint be taken off a node, so no agent can lift a start-up taint."""
    upgrades_itself: ClassVar[bool] = False
    """The cloud may move a cluster past the version in config."""

    # Sizes and cost.
    example_size: ClassVar[str]
    arm_size_pattern: ClassVar[str]
    """Tells ARM sizes by their lower-case names, where the catalog lacks them."""
    mixes_sizes: ClassVar[bool] = False
    has_cpu_credits: ClassVar[bool] = True
    """Burstable sizes slow down once their credits are spent."""
    prices_dated: ClassVar[str]
    price_region: ClassVar[str | None] = None
    """The region whose prices the catalog has, or None if all regions have the same."""
    os_settings: ClassVar[tuple[str, ...]] = ("os",)
    """The paths of the pool settings that `operating_system` reads. The last decides if `os` is left out."""
    reservation_settings: ClassVar[tuple[str, ...]] = ()
    """The paths of the pool settings that name a capacity reservation."""

    # Pulumi's resources.
    component_type: ClassVar[str]
    """The type token of the cluster's component."""
    cluster_type: ClassVar[str]
    """The type token of the provider's cluster resource."""
    cluster_suffix: ClassVar[str] = ""
    """What a remote component adds to that resource's Pulumi name."""
    bookkeeping_inputs: ClassVar[Collection[str]] = ()
    """Inputs of that resource whose change alone changes nothing in the cloud."""
    minor_version_inputs: ClassVar[Collection[str]] = ()
    """Inputs of the cluster and its pools in which a minor version means whichever patch is live."""
    unlisted_provider_settings: ClassVar[Collection[str]] = ()
    """The keys of stack config that the provider reads, and that its SDK does not declare."""
    former_provider_settings: ClassVar[Mapping[str, str]] = {}
    """The keys that the provider no longer takes, each with what to do instead."""
    required_programs: ClassVar[Mapping[str, str]] = {}
    """Programs that must be on PATH, each with the page that says how to install it."""
    predictable_ids: ClassVar[Mapping[str, str]] = {}
    """For `recover`: by type token, a resource's id as a format string over its inputs."""
    repeatable_types: ClassVar[tuple[str, ...]] = ()
    """For `recover`: prefixes of the types that can safely be created a second time."""
    refresh_rewrites_inputs: ClassVar[bool] = False
    """For `recover`: the provider's refresh copies new outputs into a resource's inputs."""
    comparisons: ClassVar[Mapping[str, Callable[[Any, Any], bool]]] = {}
    """For `drift`: by setting, whether a wanted and a live value agree, where equality will not do."""

    @property
    def package(self) -> str:
        return clouds.PACKAGES[self.name]

    @property
    def provider(self) -> str:
        """Its Pulumi package, whose name is the prefix of the provider's keys in stack config."""
        return self.cluster_type.partition(":")[0]

    @abstractmethod
    def rules(self) -> CloudRules: ...

    @abstractmethod
    def node_model(self) -> "NodeModel": ...

    @abstractmethod
    def price_reader(self) -> "PriceReader": ...

    @abstractmethod
    def updates(self) -> type["Updates"]: ...

    @abstractmethod
    def component(self) -> type["NodePoolComponent"]: ...

    def kind(self, name: str) -> PoolKind:
        return next(kind for kind in self.kinds if kind.name == name)

    def cluster_edit(self, setting: Setting) -> EditEffect | None:
        return self.cluster_edits.get(setting.key, setting.behavior.edit(self.kinds[0].name))

    @abstractmethod
    def identity(self, cluster: Cluster) -> tuple[str | None, ...]:
        """What tells this cluster from the others in the cloud."""

    @abstractmethod
    def control_plane_usd(self, spec: Mapping[str, Any]) -> float | None:
        """A month's list price, given the cluster's spec as JSON data. None if its region's is not known."""

    @abstractmethod
    def grants(self, cluster: Declared) -> Iterator[Grant]:
        """Who has access to the cluster and its nodes."""

    def own_kubeconfig(self, stored: str, settings: Mapping[str, Any]) -> str:
        """For the command: the stored kubeconfig, made to sign in as a provider with these settings."""
        return stored

    def token_source(
        self, kubeconfig: str, settings: Mapping[str, Any], environment: Mapping[str, str]
    ) -> "TokenSource | None":
        """For the command, which has no provider to ask: how one with these settings gets a cluster's token.

        None leaves it to the kubeconfig.
        """
        return None

    def node_usd(self, machine: Machine) -> float | None:
        """A month's list price of one node."""
        return None if machine.usd_per_hour is None else machine.usd_per_hour * HOURS_A_MONTH

    def support_problem(self, version: str) -> str | None:
        return (
            "is out of support, and may no longer be on offer" if minor(version) < OLDEST_SUPPORTED else None
        )

    def spelled_out(self, cluster: Cluster, deployed: Callable[[str, str], Any]) -> Collection[str]:
        """The refused settings whose value in config is what the cluster has anyway.

        `deployed` gives a resource's outputs in state, by its type and the stem of its name.
        """
        return ()

    def runs_pods_without_nodes(self, spec: ClusterSpec) -> bool:
        return False

    def refuses_system_size(self, machine: Machine | None) -> bool:
        return False

    def kind_of(self, spec: PoolSpec) -> str:
        return self.kinds[0].name

    @property
    def karpenter_kind(self) -> PoolKind | None:
        return next((kind for kind in self.kinds if kind.node_class), None)

    def inherited_settings(self, pool: Pool) -> dict[str, Any]:
        """The cluster's settings that count for the pool's generation, by path and without defaults."""
        return {}

    def normalise(self, pool: Pool, fixed: dict[str, Any]) -> dict[str, Any]:
        """The settings that a generation hashes, so that two spellings of one pool hash alike."""
        return fixed

    def pool_name(self, pool: Pool) -> str:
        return f"{slug(pool.key)}-{pool.generation}"

    def size_name(self, size: str, machine: Machine | None) -> str:
        """A size in the cloud's own letter case."""
        return size.lower()

    def operating_system(self, spec: PoolSpec) -> str:
        return spec.os

    def is_spot(self, spec: PoolSpec) -> bool:
        return spec.spot

    def autoscales(self, spec: PoolSpec) -> bool:
        return spec.autoscale is not None

    def written_labels(self, spec: PoolSpec) -> Iterator[tuple[KeyPath, str, str]]:
        """Each label that config gives, with where it is written."""
        return ((("labels", key), key, value) for key, value in spec.labels.items())

    def written_taints(self, spec: PoolSpec) -> Iterator[tuple[KeyPath, Taint]]:
        return ((("taints", index), taint) for index, taint in enumerate(spec.taints))

    def required_labels(self, pool: Pool) -> dict[str, str]:
        """Labels that must be sent beside config's."""
        return dict([self.spot_label]) if self.spot_label and pool.is_spot else {}

    def required_taints(self, pool: Pool) -> tuple[Taint, ...]:
        """Taints that must be sent beside config's."""
        return ()

    def automatic_taints(self, pool: Pool) -> tuple[Taint, ...]:
        """Taints that the cloud puts on the nodes by itself."""
        return ()

    def has_gpu_driver(self, pool: Pool) -> bool:
        """Whether a node's GPUs work without the user installing anything."""
        return True
