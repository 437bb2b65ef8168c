"""The kubernetes package."""

from nodepools_sandbox.karpenter import helm, objects
from nodepools_sandbox.kind import Table
from nodepools_sandbox.manifests import Manifest, config_replaces

TABLE = Table(
    cloud="kubernetes",
    kinds=(helm.Release(), *objects.KINDS),
    other_kind=Manifest,
    config_replaces=config_replaces,
)
