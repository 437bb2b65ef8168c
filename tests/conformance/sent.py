"""What the program sends to each cloud's provider, for every example."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import jsonschema

from tests.support.mocks import ACCOUNT, EXAMPLES, clusters_of, run_program

CLUSTERS = {
    f"{file.stem}-{key}": {key: entry}
    for file in (*EXAMPLES, Path(__file__).parent / "rare-settings.yaml")
    for key, entry in clusters_of(file).items()
}
_PACKAGES = {"aws": ("aws:", "eks:"), "azure": ("azure-native:",), "digitalocean": ("digitalocean:",)}
_AUTO_NAMED = (
    "Role",
    "RolePolicy",
    "InstanceProfile",
    "SecurityGroup",
    "LaunchTemplate",
    "Queue",
    "EventRule",
)


def entry_of(name):
    return next(iter(CLUSTERS[name].values()))


def names(cloud):
    return [name for name in CLUSTERS if entry_of(name)["cloud"] == cloud]


def kind(resource):
    return resource.type.rpartition(":")[2]


@cache
def resources(name):
    """One cluster's cloud resources, with inputs as the cloud's provider gets them."""
    return as_received(entry_of(name)["cloud"], run_program(CLUSTERS[name]))


def as_received(cloud, registered):
    found = [each for each in registered if each.type.startswith(_PACKAGES[cloud])]
    assert found
    return [_as_received(each, found) for each in found]


def _as_received(resource, others):
    if resource.type == "eks:index:Cluster":
        resource = replace(
            resource, type="aws:eks/cluster:Cluster", inputs=_eks_child(resource.inputs, others)
        )
    # Pulumi sends every number as a float.
    inputs = json.loads(
        json.dumps(resource.inputs), parse_float=lambda n: int(n[:-2]) if n.endswith(".0") else float(n)
    )
    if kind(resource) in _AUTO_NAMED:
        inputs.setdefault("name", f"{resource.name}-0a1b2c3")
    return replace(resource, inputs=inputs)


def _eks_child(given, others):
    """Our reading of what pulumi-eks passes on to aws.eks.Cluster, since mocks never see its children."""
    role = next(
        each.name for each in others if kind(each) == "Role" and each.name.startswith("control-plane")
    )
    key, services = given.get("encryptionConfigKeyArn"), given.get("kubernetesServiceIpAddressRange")
    network = {
        name: given.get(name)
        for name in ("endpointPrivateAccess", "endpointPublicAccess", "publicAccessCidrs")
    }
    network["subnetIds"] = given.get("privateSubnetIds", []) + given.get("publicSubnetIds", [])
    return without_nulls(
        {
            "name": given["name"],
            "version": given["version"],
            "roleArn": f"arn:aws:iam::{ACCOUNT}:role/{role}",
            "vpcConfig": without_nulls(network),
            "accessConfig": {"authenticationMode": given["authenticationMode"]},
            "enabledClusterLogTypes": given.get("enabledClusterLogTypes"),
            "upgradePolicy": given.get("upgradePolicy"),
            "encryptionConfig": key and {"provider": {"keyArn": key}, "resources": ["secrets"]},
            "kubernetesNetworkConfig": services and {"serviceIpv4Cidr": services},
            "tags": given["tags"] | given["clusterTags"],
        }
    )


def without_nulls(values):
    return {key: value for key, value in values.items() if value is not None}


def spoiled(cloud, wanted, change):
    """The first real resource of this kind, with some inputs made wrong. None removes an input."""
    found = next(each for name in names(cloud) for each in resources(name) if kind(each) == wanted)
    return replace(found, inputs=without_nulls(found.inputs | change))


def snake(name):
    """`enableFIPS` as `enable_fips`, and `authorizedIPRanges` as `authorized_ip_ranges`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()


def violations(body, schema):
    errors = jsonschema.Draft202012Validator(schema).iter_errors(body)
    return [f"{error.json_path}: {error.message}" for error in errors]
