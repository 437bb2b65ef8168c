"""Each of our policies, with its default level and its options. The rules are in `nodepools_policy`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

ALL = "all"
"""Pulumi's own key, which sets the level of every policy."""
LEVEL = "enforcementLevel"
EXEMPTIONS = "exemptions"
LEVELS = ("mandatory", "remediate", "advisory", "disabled")
SYSTEM_TAINT_POLICY = "system-pool-taint"
_MAX_COUNT = 2**53  # The engine holds every number as a float.


@dataclass(frozen=True)
class Kind:
    """A type of option: in words, as the engine's JSON Schema, and as a test."""

    wanted: str
    schema: Mapping[str, Any]
    accepts: Callable[[Any], bool]


def _all_texts(items: Iterable[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


_COUNT = Kind(
    "a whole number from 0, without quotes",
    {"type": "integer", "minimum": 0},
    lambda value: type(value) in (int, float) and 0 <= value <= _MAX_COUNT and value == int(value),
)
_SWITCH = Kind("true or false, without quotes", {"type": "boolean"}, lambda value: isinstance(value, bool))
_TEXTS = Kind(
    'a list of texts, such as ["a", "b"]',
    {"type": "array", "items": {"type": "string"}},
    lambda value: isinstance(value, list) and _all_texts(value),
)
_LABELS = Kind(
    'a map of texts, such as {"role": "system"}',
    {"type": "object", "additionalProperties": {"type": "string"}},
    lambda value: isinstance(value, dict) and _all_texts(value.values()),
)


@dataclass(frozen=True)
class Option:
    kind: Kind
    default: Any = None


@dataclass(frozen=True)
class Policy:
    level: str
    options: Mapping[str, Option] = field(default_factory=dict)
    """Besides `exemptions`, which every policy takes."""
    judges: tuple[str, ...] = ("pools",)
    """What it judges of the clusters in config, and so what an exemption must name."""

    @property
    def defaults(self) -> dict[str, Any]:
        return {key: option.default for key, option in self.options.items()}


POLICIES = {
    SYSTEM_TAINT_POLICY: Policy(
        "mandatory",
        {
            "systemLabels": Option(_LABELS, {"role": "system"}),
            "systemNames": Option(_TEXTS, ["system", "system-*", "*-system"]),
        },
    ),
    "system-pool-not-spot": Policy("mandatory"),
    "system-pool-linux": Policy("mandatory"),
    "system-pool-other-taints": Policy("advisory"),
    "system-pool-size": Policy("advisory", {"minNodes": Option(_COUNT, 2)}),
    "system-pool-zones": Policy("advisory", {"minZones": Option(_COUNT, 2)}),
    "untainted-pool": Policy("advisory", judges=("clusters",)),
    "untainted-pool-in-stack": Policy("advisory", judges=()),
    "gpu-pool-taint": Policy("advisory"),
    "required-labels": Policy("mandatory", {"keys": Option(_TEXTS, [])}),
    "required-tags": Policy("mandatory", {"keys": Option(_TEXTS, [])}),
    "allowed-sizes": Policy("mandatory", {"sizes": Option(_TEXTS, [])}),
    "allowed-regions": Policy("mandatory", {"regions": Option(_TEXTS, [])}, judges=("clusters",)),
    "node-ceiling": Policy("mandatory", {"maxNodesPerPool": Option(_COUNT), "maxNodes": Option(_COUNT)}),
    "imdsv2": Policy("advisory"),
    "encrypted-disks": Policy("advisory", {"azureHostEncryption": Option(_SWITCH, False)}),
    "no-public-node-ips": Policy("advisory"),
    "no-open-ssh": Policy("advisory", judges=("clusters", "pools")),
    "restricted-api-endpoint": Policy("advisory", judges=("clusters",)),
}


def matches(text: str, patterns: Iterable[str]) -> bool:
    """How sizes, regions and names are matched: in any letter case, with `*` for any text."""
    return any(text == pattern or fnmatchcase(text.lower(), pattern.lower()) for pattern in patterns)


def is_urn_pattern(pattern: str) -> bool:
    return pattern.lower().startswith("urn:") or "::" in pattern


def is_exempt(options: Mapping[str, Any], name: str, urn: str) -> bool:
    """Whether one policy's `exemptions` cover a resource.

    A name's pattern is not tried on the URN, where `*prod*` or `*pool*` would match the stack or the type.
    """
    patterns = [exemption["resource"] for exemption in options.get(EXEMPTIONS, ())]
    return matches(name, patterns) or matches(urn, filter(is_urn_pattern, patterns))
