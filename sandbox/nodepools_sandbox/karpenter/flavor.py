"""What differs between Karpenter's providers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodepools_sandbox.machines import NodeTemplate, Shape
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call


@dataclass(frozen=True)
class Selection:
    """What a node class stands for in its cloud."""

    templates: Mapping[str, NodeTemplate]  # by architecture, with every zone and no size
    uses: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by zone, what a machine there holds
    status: Props = field(default_factory=dict)
    conditions: Mapping[str, str] = field(default_factory=dict)  # by type, the reason why it fails, or ""


class Flavor:
    group = version = kind = ""  # of the node class
    disk_zone_label = ""
    size_labels: Sequence[str] = ()  # all that `labels` can give
    outlives_cluster = False  # whether a machine does

    @property
    def classes(self) -> str:
        return f"/apis/{self.group}/{self.version}/{self.kind.lower()}es"

    def select(self, call: Call, cluster: Record, spec: Props) -> Selection:
        raise NotImplementedError

    def labels(self, size: str, hardware: Shape) -> dict[str, str]:
        """The provider's own labels for a size."""
        raise NotImplementedError

    def zones(self, call: Call, size: str, template: NodeTemplate) -> dict[str, str]:
        """Where a size is on offer: each zone's label, and its name in the cloud's API."""
        raise NotImplementedError

    def can_join(self, call: Call, cluster: Record, instance: Record) -> bool:
        return True
