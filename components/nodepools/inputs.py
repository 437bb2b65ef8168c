"""The Outputs in a program's spec, turned into values before the component looks at the cloud.

An update waits for each value, so rules, refusals and the check before a drain see what will be sent. A
preview cannot know the id of a resource that is yet to be made. There the spec gets a placeholder, and each
resource input that holds one is sent as unknown.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
from pydantic import BaseModel

from nodepools.discovery.settings import shown
from nodepools.run import engine
from nodepools.spec import Cluster, ClusterSpec, Finding, rules
from nodepools.spec.fields import SignsIn, mark, settings, to_camel
from nodepools.spec.findings import KeyPath, dotted
from nodepools.spec.hints import show
from nodepools.spec.outputs import HeldOutput, is_output, is_unknown, leaves, unknown_text
from nodepools.spec.partial_validation import UnknownValues


@dataclass
class Resolved:
    """A cluster whose spec has values in place of Outputs, and what else the Outputs carried."""

    cluster: Cluster
    secrets: list[str] = field(default_factory=list)
    resources: list[pulumi.Resource] = field(default_factory=list)
    """The resources that the values come from."""
    unknown: list[KeyPath] = field(default_factory=list)
    """Where the spec has placeholders."""

    def findings(self) -> list[Finding]:
        """What the rules find, except where they need an unknown value. The update runs those."""
        unknowns, found = UnknownValues(), []
        for path in self.unknown:
            unknowns.add(path, remove=False)
        for result in rules.evaluate(self.cluster):
            message = result.finding.message
            if is_unknown(message) or any(map(unknowns.touches, result.depends_on)):
                continue
            for secret in self.secrets:  # A message may have shortened or escaped it.
                message = message.replace(show(secret), "[secret]")
            found.append(
                replace(result.finding, path=(self.cluster.key, *result.finding.path), message=message)
            )
        return found


def resolve(cluster: Cluster) -> Resolved:
    """Wait for the Outputs in a cluster's spec, if it has any."""
    data = _as_data(cluster.spec)
    data.pop("defaults", None)  # The pools have them already.
    if not any(isinstance(leaf, HeldOutput) or is_output(leaf) for _, leaf in leaves(data)):
        return Resolved(cluster)
    # `model_copy` does not validate, so the spec may have bare Outputs too.
    written = replace(cluster, spec=ClusterSpec.model_validate(data))
    data, resolved = _as_data(written.spec), Resolved(cluster)
    values = engine.run_sync(_read(data, resolved))
    data = _with_values(data, values)
    resolved.unknown = [path for path, leaf in leaves(data) if is_unknown(leaf)]
    resolved.cluster = replace(cluster, spec=ClusterSpec.model_validate(data), as_written=written)
    for setting in settings(resolved.cluster.spec):
        if mark(setting.field, SignsIn) and is_unknown(setting.value):
            why = "is not known yet, and a preview signs in with it; deploy its resource first"
            raise _error(cluster, setting.path, why)
    return resolved


async def _read(data: dict[str, Any], resolved: Resolved) -> dict[KeyPath, list[str]]:
    """The texts that each Output stands for. Their secrets and resources are added to `resolved`."""
    values: dict[KeyPath, list[str]] = {}
    placeholders: dict[int, str] = {}
    for path, held in leaves(data):
        if not isinstance(held, HeldOutput):
            continue
        output = pulumi.Output.from_input(held.output)
        value, known = await output.future(), await engine.is_known(output)
        resolved.resources += await engine.dependencies(output) - set(resolved.resources)
        # A resource that --target skips has no outputs.
        run = engine.current_run()
        if (not known and run.is_preview) or (value is None and run.is_targeted):
            values[path] = [placeholders.setdefault(id(held.output), unknown_text(len(placeholders) + 1))]
            continue
        if value is None:
            why = "has no value; check the name of the stack output, or that its resource was made"
            raise _error(resolved.cluster, path, why)
        in_list = isinstance(path[-1], int)
        items = value if in_list and isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str | int | float) for item in items):
            wanted = "text or a list of texts" if in_list else "text"
            why = f"must give {wanted}; pick that out of its value with `apply`"
            raise _error(resolved.cluster, path, why)
        values[path] = list(map(shown, items))  # The engine hands over every number as a float.
        if await output.is_secret():
            resolved.secrets += values[path]
    return values


def _error(cluster: Cluster, path: KeyPath, why: str) -> pulumi.RunError:
    setting = path[:-1] if isinstance(path[-1], int) else path
    return pulumi.RunError(f"{dotted(('clusters', cluster.key, *setting))}: this Output {why}")


def _as_data(value: Any) -> Any:
    """A model as the keys that were set on it, spelt as in a stack file."""
    if isinstance(value, BaseModel):
        return {to_camel(name): _as_data(item) for name, item in value if name in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return [_as_data(item) for item in value] if isinstance(value, list | tuple) else value


def _with_values(data: Any, values: Mapping[KeyPath, list[str]], path: KeyPath = ()) -> Any:
    """In a list, one Output may stand for any number of items."""
    if isinstance(data, Mapping):
        return {key: _with_values(item, values, (*path, key)) for key, item in data.items()}
    if isinstance(data, list):
        items: list[Any] = []
        for index, item in enumerate(data):
            here = (*path, index)
            items += values[here] if here in values else [_with_values(item, values, here)]
        return items
    return values[path][0] if path in values else data


def send_as_unknown(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
    """A transformation. Our own components keep the placeholders, for the policy pack and the plan."""

    def swapped(value: Any) -> Any:
        if not is_unknown(value):
            return value
        if isinstance(value, Mapping):
            return {key: swapped(item) for key, item in value.items()}
        return (
            pulumi.Output.from_input(pulumi.UNKNOWN) if isinstance(value, str) else list(map(swapped, value))
        )

    if args.type_.startswith("nodepools:"):
        return None
    values = engine.input_values(args.props)
    values.update(swapped(values))
    return pulumi.ResourceTransformationResult(args.props, args.opts)
