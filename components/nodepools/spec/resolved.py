"""A cluster and its pools as one stack deploys them: named, owned, and with their defaults filled in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nodepools import clouds
from nodepools.spec import generation
from nodepools.spec.catalog import Machine, SizeCatalog
from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.fields import REPLACE, Kind, settings
from nodepools.spec.karpenter import is_pattern
from nodepools.spec.outputs import OUTPUT_MARK
from nodepools.spec.pool import PoolSpec
from nodepools.spec.taints import Taint

if TYPE_CHECKING:
    from nodepools.clouds.definition import CloudDefinition, PoolKind

POOL_LABEL = "nodepools/pool"
ROLE_LABEL = "nodepools/role"
GENERATION_LABEL = "nodepools/generation"
OWNER_LABEL = "nodepools/owner"

# Azure allows no slash in a tag's name, and DigitalOcean neither that nor a dot.
OWNER_TAG = "nodepools-owner"
ADOPTED_TAG = "nodepools-adopted-as"
RETAIN_TAG = "nodepools-retain"
HANDOVER_TAG = "nodepools-handover"
CLOSED_TAINT = "nodepools/closed"
"""The key of the NoSchedule taint on a pool that is about to be deleted, or that a rollback has emptied."""


@dataclass(frozen=True)
class Pool:
    """One pool, after `defaults`."""

    key: str
    spec: PoolSpec
    cluster: "Cluster" = field(repr=False, compare=False)

    @property
    def cloud(self) -> "CloudDefinition":
        return self.cluster.cloud

    @property
    def kind(self) -> Kind:
        return self.cloud.kind_of(self.spec)

    @cached_property
    def kind_definition(self) -> "PoolKind":
        return self.cloud.kind(self.kind)

    @property
    def is_karpenter(self) -> bool:
        return self.kind_definition.node_class is not None

    @cached_property
    def fixed_settings(self) -> dict[str, Any]:
        """What the cloud cannot change in place: normalised, by config path, and without defaults."""
        fixed = {
            setting.key: generation.plain(setting.value)
            for setting in settings(self.spec)
            if not setting.is_default and self.kind_definition.edit(setting) == REPLACE
        }
        fixed["size"] = [size.lower() for size in self.spec.size]
        fixed["zones"] = sorted(set(fixed.get("zones", ())))
        if self.is_karpenter:  # Each of these would have Karpenter drift the nodes.
            fixed["size"] = sorted(set(fixed["size"]))
            fixed["taints"] = [str(taint) for taint in self.taints]
            fixed["version"] = list(generation.minor(self.cluster.spec.version or ""))
        fixed = self.cloud.normalise(self, fixed | self.cloud.inherited_settings(self))
        return {path: value for path, value in fixed.items() if value or value is False}

    @cached_property
    def _hash(self) -> str:
        return generation.short_hash([self.cluster.owner, self.key, self._as_written.fixed_settings])

    @property
    def hashed_as(self) -> str:
        """Its key in `Cluster.kept_generations`."""
        return f"{self.key}/{self._hash}"

    @cached_property
    def generation(self) -> str:
        return self.cluster.kept_generations.get(self.hashed_as, self._hash)

    @property
    def fixed_by_outputs(self) -> list[str]:
        """The paths of the fixed settings whose values the generation does not hash, as they are Outputs."""
        fixed = self._as_written.fixed_settings if self.cluster.as_written else {}
        return [path for path, value in fixed.items() if OUTPUT_MARK in str(value)]

    @property
    def _as_written(self) -> "Pool":
        return self.cluster.as_written.pools[self.key] if self.cluster.as_written else self

    @cached_property
    def cloud_name(self) -> str:
        return self.spec.adopt or self.cloud.pool_name(self)

    @property
    def os(self) -> str:
        """The nodes' operating system, as `os` would name it. An image in config may decide it too."""
        return self.cloud.operating_system(self.spec)

    @property
    def is_windows(self) -> bool:
        return self.os == "windows"

    @property
    def is_spot(self) -> bool:
        return self.cloud.is_spot(self.spec)

    @property
    def is_system(self) -> bool:
        return self.spec.role == "system"

    def matching(self, size: str) -> list[str]:
        """The sizes that an entry of `size` stands for."""
        if not (self.is_karpenter and is_pattern(size)):
            return [size]
        names = self.cluster.catalog.names(self.cluster.spec.cloud)
        return [name for name in names if fnmatchcase(name.lower(), size.lower())]

    @cached_property
    def _named_sizes(self) -> Sequence[str]:
        if not self.is_karpenter:
            return self.spec.size
        return list({name.lower(): name for size in self.spec.size for name in self.matching(size)}.values())

    @cached_property
    def machines(self) -> tuple[Machine | None, ...]:
        """What the catalog knows of each of `sizes`."""
        return tuple(map(self.cluster.machine, self._named_sizes))

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The sizes in the cloud's own letter case, with those that a pattern matches in its place."""
        return tuple(map(self.cloud.size_name, self._named_sizes, self.machines))

    @property
    def gpu_vendor(self) -> str | None:
        return next((known.gpu_vendor or "nvidia" for known in self.machines if known and known.gpus), None)

    @property
    def arch(self) -> str:
        """`amd64` or `arm64`. For a size that the catalog lacks, by the cloud's naming scheme."""
        if arch := next((known.arch for known in self.machines if known and known.arch), None):
            return arch
        arm = self.cloud.arm_size_pattern
        return "arm64" if any(re.match(arm, size.lower()) for size in self.spec.size) else "amd64"

    @property
    def autoscales(self) -> bool:
        """Whether the cloud is told to autoscale it."""
        return self.cloud.autoscales(self.spec)

    @property
    def min(self) -> int:
        return self.spec.autoscale.min if self.spec.autoscale else self.count

    @property
    def max(self) -> int:
        return self.spec.autoscale.max if self.spec.autoscale else self.count

    @property
    def count(self) -> int:
        """The node count that a new pool starts at."""
        if self.spec.count is not None:
            return self.spec.count
        return self.spec.autoscale.min if self.spec.autoscale else 1

    def clamp(self, nodes: int) -> int:
        return max(self.min, min(self.max, nodes))

    @cached_property
    def taints(self) -> tuple[Taint, ...]:
        """The taints to send."""
        written = (taint for _, taint in self.cloud.written_taints(self.spec))
        return tuple(sorted({*written, *self.cloud.required_taints(self)}, key=str))

    @cached_property
    def node_taints(self) -> tuple[Taint, ...]:
        """The taints that nodes end up with, once they have lost their start-up taints."""
        return (*(taint for taint in self.taints if not taint.is_startup), *self.cloud.automatic_taints(self))

    @property
    def startup_taints(self) -> tuple[Taint, ...]:
        return tuple(taint for taint in self.taints if taint.is_startup)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The labels to send. An adopted pool is taken as it is, so it gets none of ours."""
        written = {key: value for _, key, value in self.cloud.written_labels(self.spec)}
        labels = written | self.spec.labels | self.cloud.required_labels(self)
        if not self.spec.adopt:
            labels |= {
                POOL_LABEL: self.key,
                ROLE_LABEL: self.spec.role,
                GENERATION_LABEL: self.generation,
                OWNER_LABEL: self.cluster.owner,
            }
        return dict(sorted(labels.items()))

    @cached_property
    def tags(self) -> dict[str, str]:
        tags = self.cluster.tags | self.spec.tags
        if self.spec.adopt:
            tags[ADOPTED_TAG] = generation.slug(self.key)
        if self.spec.retain:
            tags[RETAIN_TAG] = "true"
        return dict(sorted(tags.items()))

    @property
    def node_selector(self) -> dict[str, str]:
        if self.spec.adopt and (label := self.kind_definition.name_label):
            return {label: self.cloud_name}
        # Another stack's pool on a shared cluster may have the same key.
        shared = {OWNER_LABEL: self.cluster.owner} if self.cluster.spec.existing else {}
        return {POOL_LABEL: self.key, **shared}


@dataclass(frozen=True)
class Cluster:
    """One entry of `nodepools:clusters` in one stack."""

    key: str
    spec: ClusterSpec
    project: str
    stack: str
    as_written: "Cluster | None" = None
    """If a program gave Outputs, `spec` has their values, and this has `OUTPUT_MARK` in their places."""
    kept_generations: dict[str, str] = field(default_factory=dict)
    """The generation that a deployed pool keeps, by `Pool.hashed_as`."""
    catalog: SizeCatalog = field(default_factory=SizeCatalog, compare=False, repr=False)
    found_zones: Mapping[str, Sequence[str]] = field(default_factory=dict, kw_only=True)
    """By pool, the zones that the cloud was seen to choose where config names none."""

    @property
    def cloud(self) -> "CloudDefinition":
        return clouds.get(self.spec.cloud)

    def machine(self, size: str) -> Machine | None:
        """What the catalog and the cluster's project know of a size."""
        return self.catalog.machine(self.spec.cloud, size)

    @property
    def name(self) -> str:
        return self.spec.name or f"{self.key}-{self.stack}"

    @cached_property
    def owner(self) -> str:
        return self.spec.owner or generation.default_owner(self.project, self.stack, self.key)

    @property
    def tags(self) -> dict[str, str]:
        return dict(sorted((self.spec.tags | {OWNER_TAG: self.owner}).items()))

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """System pools first, then by key, whatever the order in config."""
        pools = (Pool(key, spec, self) for key, spec in self.spec.pools.items())
        return {pool.key: pool for pool in sorted(pools, key=lambda pool: (not pool.is_system, pool.key))}

    @property
    def has_karpenter(self) -> bool:
        return any(pool.is_karpenter for pool in self.pools.values())

    @property
    def gpu_plugin_pools(self) -> list[Pool]:
        """The pools that need a GPU device plugin from us. Bottlerocket brings its own."""
        wanted = self.spec.addons.gpu_plugin
        if wanted is False or (wanted is None and self.spec.existing):
            return []
        pools = self.pools.values()
        return [pool for pool in pools if pool.gpu_vendor and pool.os not in ("bottlerocket", "windows")]
