"""From one resource's inputs to the subjects in it. No provider SDK is imported."""

import importlib
import re

from pulumi_policy import ResourceValidationArgs

from nodepools import clouds
from nodepools.spec import Cluster
from nodepools_policy.readers.base import Reader
from nodepools_policy.readers.component import ComponentReader
from nodepools_policy.subjects import Subject

# Each cloud has a module here, named like its package, whose READERS are by resource type.
_READERS: dict[str, Reader] = {
    type_: reader
    for package in clouds.PACKAGES.values()
    for type_, reader in importlib.import_module(f"{__name__}.{package}").READERS.items()
}


def read(args: ResourceValidationArgs) -> list[Subject]:
    # azure-native also has a token for each API version, such as `containerservice/v20240101`.
    reader = _READERS.get(re.sub(r"/v\d{8}\w*:", ":", args.resource_type))
    return list(reader(args)) if reader else []


def configured(cluster: Cluster) -> list[Subject]:
    """The subjects that `read` would find in this cluster's component."""
    reader = _READERS[cluster.cloud.component_type]
    assert isinstance(reader, ComponentReader)
    subject = reader.kind(cluster)
    return [subject, *subject.pools]
