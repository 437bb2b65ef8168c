"""The JSON Schema of a stack file, for editors.

Pydantic's own would describe the values after parsing, and so reject a quoted number or a taint as text.
"""

from typing import Any, Literal, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.config_file import CLUSTERS, EXTENDS, NAMESPACE, POLICY_CONFIG
from nodepools.spec.fields import Model, one_or_many
from nodepools.spec.shape import bare, default, descriptions, is_model, keys, marks
from nodepools.spec.taints import Effect, Taint

Schema = dict[str, Any]
_SECURE = {"$ref": "#/definitions/secure"}


def _any_case(choices: tuple[str, ...]) -> str:
    """JSON Schema's patterns have no flag for this."""
    words = ("[_-]*".join(f"[{c.lower()}{c.upper()}]" for c in word if c.isalnum()) for word in choices)
    return f"({'|'.join(words)})"


def _scalar(kind: str, quoted: str) -> Schema:
    return {"anyOf": [{"type": kind}, {"type": "string", "pattern": f"^({quoted})$"}, _SECURE]}


class _SchemaBuilder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {
            "secure": {
                "type": "object",
                "properties": {"secure": {"type": "string"}},
                "required": ["secure"],
                "additionalProperties": False,
            },
            "str": {"anyOf": [{"type": ["string", "number", "boolean"]}, _SECURE]},
            "int": _scalar("integer", "[-+]?[0-9]+"),
            "float": _scalar("number", "[-+]?[0-9.]+"),
            "bool": _scalar("boolean", _any_case(("true", "false", "yes", "no", "on", "off"))),
        }

    def of(self, annotation: Any, metadata: list[Any], partial: bool) -> Schema:
        """`partial` is for all but a list's items: `defaults` or another file may supply a required key."""
        kind, arguments = bare(annotation), get_args(bare(annotation))
        before = [mark.func for mark in (*metadata, *marks(annotation)) if isinstance(mark, BeforeValidator)]
        if is_model(kind):
            return self.model(kind, partial)
        if get_origin(kind) is Literal:
            loose = [{"type": "string", "pattern": f"^{_any_case(arguments)}$"}] if before else []
            return {"anyOf": [{"enum": list(arguments)}, *loose, _SECURE]}
        if get_origin(kind) is tuple:
            item = self.of(arguments[0], [], partial=False)
            return {"anyOf": [{"type": "array", "items": item}, *([item] if one_or_many in before else [])]}
        if get_origin(kind) is dict:
            names = (
                {"propertyNames": {"enum": list(get_args(arguments[0]))}} if get_args(arguments[0]) else {}
            )
            return {
                "type": "object",
                **names,
                "additionalProperties": _or_null(self.of(arguments[1], [], partial)),
            }
        return {} if kind is Any else {"$ref": f"#/definitions/{kind.__name__}"}

    def property(self, field: FieldInfo, about: str, partial: bool, may_clear: bool) -> Schema:
        schema = self.of(field.annotation, field.metadata, partial)
        if field.is_required() and not may_clear:
            return {"description": about, "allOf": [schema]}
        value = default(field)
        return {"description": about, **({} if value is None else {"default": value}), **_or_null(schema)}

    def model(self, model: type[Model], partial: bool) -> Schema:
        fields, may_clear = keys(model), partial and model is not ClusterSpec
        schema: Schema = {
            "type": "object",
            "properties": {
                key: self.property(field, descriptions(model)[key], partial, may_clear)
                for key, field in fields.items()
            },
            "required": [key for key, field in fields.items() if field.is_required() and not partial],
            "additionalProperties": False,
        }
        if model is Taint:
            text = {"type": "string", "pattern": rf"^[^:]+:{_any_case(get_args(Effect))}\s*$"}
            schema = {"anyOf": [text, schema, _SECURE]}
        self.definitions[model.__name__] = schema
        return {"$ref": f"#/definitions/{model.__name__}"}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}


def json_schema() -> Schema:
    """The schema of a stack file or a shared one. It knows keys and types; `validate` knows the rules."""
    builder = _SchemaBuilder()
    clusters = {
        "description": "The clusters, by a key of your choice.",
        "type": "object",
        "additionalProperties": _or_null(builder.model(ClusterSpec, partial=True)),
    }
    name = {"type": "string", "minLength": 1}
    extends = {
        "description": "Files that lie under this one, in order. Their paths start at the project's folder.",
        "anyOf": [{"type": "array", "items": name}, name, {"type": "null"}],
    }
    policy_config = {
        "description": "The name of the file in policies/ to use, such as prod. Left out, the stack's name.",
        **_or_null(name),
    }
    ours = {CLUSTERS: clusters, EXTENDS: extends, POLICY_CONFIG: policy_config}
    references = {key: {"$ref": f"#/definitions/{key}"} for key in ours}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A nodepools stack file",
        "type": "object",
        "properties": {
            "config": {
                "type": "object",
                "properties": {f"{NAMESPACE}:{key}": schema for key, schema in references.items()},
                "patternProperties": {f"^([^:]+:)?{key}$": schema for key, schema in references.items()},
            }
        },
        "definitions": dict(sorted({**builder.definitions, **ours}.items())),
    }
