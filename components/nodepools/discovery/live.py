"""A cluster and its pools as the cloud has them, in config's terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nodepools import clouds
from nodepools.clouds.definition import CloudDefinition
from nodepools.spec import Taint
from nodepools.spec.fields import Kind
from nodepools.spec.generation import slug
from nodepools.spec.resolved import (
    ADOPTED_TAG,
    CLOSED_TAINT,
    GENERATION_LABEL,
    OWNER_LABEL,
    OWNER_TAG,
    POOL_LABEL,
    ROLE_LABEL,
)

CLOSED = Taint(key=CLOSED_TAINT, value="true", effect="NoSchedule")
_AT_WORK = ("creating", "updating", "upgrading", "scaling", "starting", "stopping", "deleting", "delete in")
"""How the statuses begin in which AKS, EKS and Auto Scaling refuse a further operation."""


@dataclass(frozen=True)
class LivePool:
    """One pool in the cloud."""

    kind: Kind
    name: str
    id: str
    """The id that Pulumi imports it by."""
    nodes: int
    """How many nodes the cloud means it to have."""
    status: str
    settings: dict[str, Any]
    """Those of `pool_settings` that the cloud reports."""
    raw: dict[str, Any] = field(repr=False)
    closed: bool = False
    """Whether it has the `CLOSED_TAINT`, which is not among its `taints`."""
    fewest_nodes: int = 0
    """How many nodes the cloud makes it keep, if the rest of the cluster stays as it is."""

    @property
    def cloud(self) -> CloudDefinition:
        return clouds.of_kind(self.kind)

    @property
    def is_karpenter(self) -> bool:
        return self.cloud.kind(self.kind).node_class is not None

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.settings["labels"])

    @property
    def tags(self) -> dict[str, str]:
        return dict(self.settings["tags"])

    @property
    def taints(self) -> tuple[Taint, ...]:
        return tuple(map(Taint.model_validate, self.settings["taints"]))

    @property
    def owner(self) -> str | None:
        return self.tags.get(OWNER_TAG) or self.labels.get(OWNER_LABEL)

    @property
    def role(self) -> str:
        return str(self.settings.get("role") or self.labels.get(ROLE_LABEL, "user"))

    @property
    def failed(self) -> bool:
        return "fail" in self.status.lower()

    @property
    def deleting(self) -> bool:
        return self.status.lower() in ("deleting", "delete in progress")

    @property
    def busy(self) -> bool:
        return self.status.lower().startswith(_AT_WORK)

    def had_key(self, key: str) -> bool:
        return self.labels.get(POOL_LABEL) == key or self.tags.get(ADOPTED_TAG) == slug(key)

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels that this pool's nodes have, and no others."""
        kind = self.cloud.kind(self.kind)
        if kind.id_label:
            return {kind.id_label: self.id}
        if kind.name_label:
            return {kind.name_label: self.name}
        return {key: self.labels.get(key, "") for key in (OWNER_LABEL, POOL_LABEL, GENERATION_LABEL)}


@dataclass(frozen=True)
class LiveCluster:
    """One cluster in the cloud."""

    id: str
    region: str
    version: str
    tags: dict[str, str]
    pools: dict[str, LivePool]
    raw: dict[str, Any] = field(repr=False)
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of the cloud's `watched_settings` that have been read, by config path."""
    status: str = ""

    @property
    def busy(self) -> bool:
        return self.status.lower().startswith(_AT_WORK)


def tag_map(tags: Any) -> dict[str, str]:
    """Tags as a map, from Azure's and EKS's maps, Auto Scaling's records or DigitalOcean's `key:value`."""
    if isinstance(tags, Mapping):
        return dict(tags)
    pairs = (
        tag.partition(":")[::2] if isinstance(tag, str) else (tag["key"], tag.get("value", ""))
        for tag in tags or ()
    )
    return dict(pairs)


def taint_list(taints: Iterable[Any] | None) -> list[str]:
    """A pool's taints as config writes them. The one that closes a pool is ours, and no setting."""
    return sorted(
        str(taint) for taint in map(Taint.model_validate, taints or ()) if taint.key != CLOSED_TAINT
    )


def is_closed(taints: Iterable[Any] | None) -> bool:
    return any(Taint.model_validate(taint).key == CLOSED_TAINT for taint in taints or ())
