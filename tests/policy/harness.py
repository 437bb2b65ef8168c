"""Runs the pack's policies as the analyzer does: floats for numbers, and proxies that raise on unknowns."""

import json
from dataclasses import dataclass

from pulumi_policy import (
    PolicyProviderResource,
    PolicyResource,
    ResourceValidationArgs,
    ResourceValidationPolicy,
    StackValidationArgs,
)
from pulumi_policy.proxy import UNKNOWN_STRING_VALUE, unknown_checking_proxy

from nodepools.spec import Cluster, ClusterSpec
from nodepools_policy import policies

UNKNOWN = UNKNOWN_STRING_VALUE


@dataclass
class Resource:
    type: str
    name: str
    props: dict
    parents: tuple = ()
    provider: dict | None = None

    @property
    def urn(self):
        return f"urn:pulumi:dev::app::{'$'.join((*self.parents, self.type))}::{self.name}"

    def but(self, **props):
        merged = {key: value for key, value in (self.props | props).items() if value is not None}
        return Resource(self.type, self.name, merged, self.parents, self.provider)

    def named(self, name):
        return Resource(self.type, name, self.props, self.parents, self.provider)

    def under(self, *parents):
        return Resource(self.type, self.name, self.props, parents, self.provider)


@dataclass
class Violation:
    policy: str
    level: str
    message: str


def floats(data):
    return json.loads(json.dumps(data), parse_int=float)


def component(key, entry):
    cluster = Cluster(key, ClusterSpec.model_validate(entry), "app", "dev")
    spec = cluster.spec.model_dump(mode="json", by_alias=True, exclude={"defaults"})
    props = {"key": key, "name": cluster.name, "owner": cluster.owner, "spec": spec}
    return Resource(cluster.cloud.component_type, key, props)


def judge(*resources, config=None, run=None):
    found = []
    pack = [policy for policy in run or policies() if isinstance(policy, ResourceValidationPolicy)]
    for resource in resources:
        for policy in pack:
            options = floats(config or {}).get(policy.name, {})
            options = {"enforcementLevel": options} if isinstance(options, str) else options
            level = options.pop("enforcementLevel", policy.enforcement_level.value)
            if level == "disabled":
                continue
            props = unknown_checking_proxy(floats(resource.props))
            provider = resource.provider and PolicyProviderResource("provider", resource.provider, "", "")
            args = ResourceValidationArgs(
                resource.type, props, resource.urn, resource.name, None, provider, options
            )
            policy.validate(
                args,
                lambda text, _, name=policy.name, level=level: found.append(Violation(name, level, text)),
            )
    return found


def judge_stack(*resources, depends_on=()):
    """The stack policy's messages. `depends_on` holds pairs of a resource and one that it depends on."""
    run, found, seen = policies(), [], {}
    judge(*resources, run=run)
    for item in resources:
        props = unknown_checking_proxy(floats(item.props))
        earlier = [seen[other.urn] for own, other in depends_on if own is item]
        seen[item.urn] = PolicyResource(item.type, props, item.urn, item.name, None, None, None, earlier, {})
    run[-1].validate(StackValidationArgs(list(seen.values()), {}), lambda text, _: found.append(text))
    return found


def broken(*resources, config=None):
    """The names of the policies that object."""
    return sorted(violation.policy for violation in judge(*resources, config=config))
