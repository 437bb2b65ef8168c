"""From one resource's inputs to the subjects in it. No provider SDK is imported."""

import re
from collections.abc import Mapping
from importlib import import_module

from pulumi_policy import ResourceValidationArgs

from nodepools import clouds
from nodepools.spec import Cluster
from nodepools_policy.readers import component
from nodepools_policy.readers.base import Reader
from nodepools_policy.subjects import Subject

# Each cloud has a module here, named like its package. Its CONFIGURED is the subject for a cluster in config,
# and its READERS are by the type of a provider's resource.
_MODULES = {name: import_module(f"{__name__}.{package}") for name, package in clouds.PACKAGES.items()}
_READERS: dict[str, Reader] = {
    type_: reader for module in _MODULES.values() for type_, reader in module.READERS.items()
}


def read(args: ResourceValidationArgs) -> list[Subject]:
    if args.resource_type in component.TYPES:
        return configured(component.declared_cluster(args.props), args.props.get("cloudNames", {}))
    # azure-native also has a token for each API version, such as `containerservice/v20240101`.
    reader = _READERS.get(re.sub(r"/v\d{8}\w*:", ":", args.resource_type))
    return list(reader(args)) if reader else []


def configured(cluster: Cluster, cloud_names: Mapping[str, str]) -> list[Subject]:
    """A cluster in config, and its pools. `cloud_names` has the names that config alone does not give."""
    subject = _MODULES[cluster.spec.cloud].CONFIGURED(cluster, cloud_names)
    return [subject, *subject.pools]
