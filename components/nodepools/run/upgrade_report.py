"""Versions, node images and add-ons, as `outdated` and `plan` report them. It imports no Pulumi."""

import json
from typing import Literal

from pydantic import Field

from nodepools.record import Record


class Edit(Record):
    """One line of a cluster's entry in the stack file. `path` has its keys, and no `value` removes it."""

    path: list[str]
    value: str | None

    def __str__(self) -> str:
        setting = ".".join(self.path)
        return f"remove {setting}" if self.value is None else f"{setting}: {json.dumps(self.value)}"


class Update(Record):
    """Something that is behind, and the edits that together bring it forward."""

    kind: Literal["support", "patch", "minor", "pool", "image", "addon"]
    name: str = ""
    """The pool's key or the add-on's name. Empty for the control plane."""
    current: str
    available: str | None
    edits: list[Edit] = Field(default_factory=list)
    note: str = ""


class UpgradeBlocker(Record):
    """What would stop the next minor. It has `edits` if the stack file can clear it."""

    kind: Literal["held-pool", "required-patch", "insight", "removed-api", "config"]
    name: str
    reason: str
    edits: list[Edit] = Field(default_factory=list)


class PoolVersion(Record):
    name: str
    version: str
    held: bool
    """Whether the pool has a `version` of its own."""
    image: str | None
    newest_image: str | None
    """None where the cloud does not say, as for an image of the user's own."""


class AddonVersion(Record):
    name: str
    version: str
    default_version: str | None
    """The one that the cloud would install on this Kubernetes version."""
    pinned: bool


class Support(Record):
    """When a version's support ends: each a day or, where no day is published, a month."""

    source: str
    """Whose dates these are."""
    ends: str
    extended_ends: str | None = None


class Outdated(Record):
    """One live cluster. `name` is its key."""

    name: str
    cloud: str
    version: str
    support: Support | None = None
    next_minor: str
    """The minor that `blockers` are about, whether or not it is on offer yet."""
    pools: list[PoolVersion] = Field(default_factory=list)
    addons: list[AddonVersion] = Field(default_factory=list)
    updates: list[Update] = Field(default_factory=list)
    blockers: list[UpgradeBlocker] = Field(default_factory=list)
    unchecked: list[str] = Field(default_factory=list)
    """What is not known, and why."""
    unread: list[str] = Field(default_factory=list)
    """Those of `unchecked` for which a look-up failed. The rest is what no cloud publishes."""

    @property
    def kinds(self) -> set[str]:
        """What was found, in the words of `outdated --fail-on`."""
        # The end of support takes the place of the next minor, whose edits it has.
        minor = any(item.kind == "support" and item.available for item in self.updates)
        others = {"minor": minor, "blocker": self.blockers, "unchecked": self.unchecked}
        return {item.kind for item in self.updates} | {kind for kind, found in others.items() if found}


class Change(Record):
    """A version or an image, before and after an edit."""

    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.before} -> {self.after}"


class ClusterUpgrade(Record):
    """What a `version` edit does beside the pools."""

    control_plane: Change | None = None
    """None if it has moved already, in a run that stopped before the add-ons."""
    addons: dict[str, Change] = Field(default_factory=dict)
    """By name, in the order in which they move."""
    extended_support_usd_before: float = 0
    """A month's charge for the extended support of the version that the cluster leaves."""
    extended_support_usd: float = 0
