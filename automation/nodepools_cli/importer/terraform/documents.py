"""The three JSON forms as one list of resources, with sensitive and unknown values hidden."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nodepools.spec import UserError
from nodepools_cli.importer.block import SENSITIVE, UNKNOWN, Hidden


@dataclass(frozen=True, eq=False)
class RawInstance:
    address: str
    module: str
    type: str
    managed: bool
    values: dict[str, Any]
    references: frozenset[str] = field(default_factory=frozenset)
    """In a plan, the `type.name` of what its expressions mention."""
    region: str | None = None
    """In a plan, its provider's."""

    def __post_init__(self) -> None:
        texts = (self.address, self.module, self.type)
        if not isinstance(self.values, dict) or not all(isinstance(text, str) for text in texts):
            raise TypeError


def without_indexes(address: str) -> str:
    return re.sub(r'\[(\d+|"(\\.|[^"\\])*")\]', "", address)


def _hide(value: Any, marks: Any, hidden: Hidden) -> Any:
    """`marks` has the shape of `value`, with true where it is to be hidden."""
    if marks is True:
        return hidden if value or hidden is UNKNOWN else value
    if isinstance(marks, dict) and isinstance(value, dict):
        return value | {key: _hide(value.get(key), mark, hidden) for key, mark in marks.items()}
    if isinstance(marks, list) and isinstance(value, list):
        return [_hide(item, marks[n] if n < len(marks) else None, hidden) for n, item in enumerate(value)]
    return value


def _hide_path(values: Any, steps: list[dict[str, Any]]) -> None:
    """A state lists the steps to each sensitive value. A set's items have no index: all of it is hidden."""
    for n, step in enumerate(steps):
        key = step["value"]["value"] if isinstance(step["value"], dict) else step["value"]
        with suppress(KeyError, IndexError, TypeError):
            after = steps[n + 1]["value"] if n + 1 < len(steps) else None
            in_set = isinstance(values[key], list) and not (
                isinstance(after, dict) and after["type"] == "number"
            )
            if after is not None and not in_set:
                values = values[key]
                continue
            values[key] = values[key] and SENSITIVE
        return


def _from_state(state: dict[str, Any]) -> Iterator[RawInstance]:
    for resource in state["resources"]:
        module, managed = resource.get("module", ""), resource.get("mode") != "data"
        stem = ".".join(filter(None, (module, "" if managed else "data", resource["type"], resource["name"])))
        for instance in resource["instances"]:
            if instance.get("deposed"):
                continue
            values = instance.get("attributes") or {}
            manifest = values.get("manifest")
            if isinstance(manifest, dict) and manifest.keys() == {"value", "type"}:  # Its type is dynamic.
                values["manifest"] = manifest["value"]
            for steps in instance.get("sensitive_attributes") or ():
                _hide_path(values, steps)
            index = (
                f"[{json.dumps(instance['index_key'], ensure_ascii=False)}]"
                if "index_key" in instance
                else ""
            )
            yield RawInstance(stem + index, module, resource["type"], managed, values)


def _walk(module: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for resource in module.get("resources") or ():
        if not resource.get("deposed_key"):
            yield module.get("address", ""), resource
    for child in module.get("child_modules") or ():
        yield from _walk(child)


def _configured(module: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for resource in module.get("resources") or ():
        yield prefix + resource["address"], resource
    for name, call in (module.get("module_calls") or {}).items():
        yield from _configured(call.get("module") or {}, f"{prefix}module.{name}.")


def _references(expressions: Any) -> Iterator[str]:
    if isinstance(expressions, dict):
        if isinstance(references := expressions.get("references"), list):
            yield from (".".join(without_indexes(name).split(".")[:2]) for name in references)
        expressions = list(expressions.values())
    if isinstance(expressions, list):
        for item in expressions:
            yield from _references(item)


def _written(unknown: Any, expressions: Any) -> Any:
    """Of the unknown values, those that the code sets. The rest are the cloud's defaults and results."""
    if isinstance(unknown, dict) and isinstance(expressions, dict) and "references" not in expressions:
        # A dynamic block has no expressions, so all that is unknown in one counts.
        written = {key: mark for key, mark in unknown.items() if key in expressions or mark is not True}
        return {key: _written(mark, expressions.get(key)) for key, mark in written.items()}
    if isinstance(unknown, list) and isinstance(expressions, list):
        return [_written(mark, item) for mark, item in zip(unknown, expressions, strict=False)]
    return unknown


def _provider_region(plan: dict[str, Any], config: dict[str, Any]) -> str | None:
    providers = plan.get("configuration", {}).get("provider_config", {})
    key = config.get("provider_config_key", "")
    # A provider that a module inherits is listed as `module:provider`.
    provider = (
        providers.get(key) if providers.get(key, {}).get("expressions") else providers.get(key.split(":")[-1])
    )
    expression = (provider or {}).get("expressions", {}).get("region", {})
    variables = {f"var.{name}": item.get("value") for name, item in plan.get("variables", {}).items()}
    region = expression.get("constant_value") or variables.get(
        next(iter(expression.get("references", ())), "")
    )
    return region if isinstance(region, str) and re.fullmatch(r"[a-z]+(-[a-z]+)+-\d", region) else None


def _from_show(values: dict[str, Any], plan: dict[str, Any]) -> Iterator[RawInstance]:
    configs = dict(_configured(plan.get("configuration", {}).get("root_module", {})))
    changes = {
        item["address"]: item["change"]
        for item in plan.get("resource_changes") or ()
        if "deposed" not in item
    }
    for module, item in _walk(values.get("root_module") or {}):
        address = item["address"]
        if module and not address.startswith(module):  # Terraform 0.12 gave addresses within the module.
            address = f"{module}.{address}"
        config, change = configs.get(without_indexes(address), {}), changes.get(address, {})
        expressions = config.get("expressions")
        data = _hide(item.get("values") or {}, _written(change.get("after_unknown"), expressions), UNKNOWN)
        for marks in (item.get("sensitive_values"), change.get("after_sensitive")):
            data = _hide(data, marks, SENSITIVE)
        managed, references = item.get("mode") != "data", frozenset(_references(expressions))
        yield RawInstance(
            address, module, item["type"], managed, data, references, _provider_region(plan, config)
        )


def resources(document: dict[str, Any], live: bool) -> Iterator[RawInstance]:
    """`live` asks for what exists now. Otherwise the document must be a plan."""
    if "encrypted_data" in document:
        raise UserError("is encrypted. In its folder, run: tofu show -json | nodepools import -")
    if "backend" in document and "resources" not in document:
        raise UserError("only names a backend. Run: terraform show -json | nodepools import -")
    if "modules" in document and "serial" in document:
        raise UserError("is a state of Terraform 0.11 or older. Refresh it with a newer Terraform first")
    try:
        if not live:
            yield from _from_show(document["planned_values"], document)
        elif "format_version" in document:
            yield from _from_show(document.get("prior_state", document).get("values") or {}, {})
        elif "version" in document and "resources" in document:
            yield from _from_state(document)
        else:
            raise UserError("is JSON, but neither a Terraform state nor the output of `terraform show -json`")
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise UserError(
            "is damaged: its resources are not laid out as Terraform's are. Export it again"
        ) from None
