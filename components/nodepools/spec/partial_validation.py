"""Validation that goes on past malformed values, so that one run finds every mistake.

A malformed value is reported, taken out, and remembered as unknown. What is left becomes a model that the
rules can check. A finding that depends on an unknown value is then withheld.
"""

from bisect import bisect_right, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nodepools import clouds
from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.fields import Model
from nodepools.spec.findings import Finding, KeyPath
from nodepools.spec.hints import did_you_mean, meant_key, show
from nodepools.spec.outputs import leaves
from nodepools.spec.pool import PoolSpec
from nodepools.spec.shape import bare, descriptions, is_model, keys, type_at
from nodepools.spec.taints import Taint

M = TypeVar("M", bound=Model)
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "greater": "a number that is not negative",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list, such as [a, b]",
    "dict": "a map, such as {key: value}",
    "model": "a map, such as {key: value}",
}


class Secure:
    """Stands for a `secure:` value, which cannot be read offline."""

    def __str__(self) -> str:
        return "[secret]"


def _position(index: int, gone: list[int]) -> int:
    """Where the item now at `index` was, before those at the sorted positions `gone` were removed."""
    return index + bisect_right(range(len(gone)), index, key=lambda rank: gone[rank] - rank)


@dataclass
class UnknownValues:
    """The paths whose values are not known."""

    removed: set[KeyPath] = field(default_factory=set)
    unknown: set[KeyPath] = field(default_factory=set)
    _above: set[KeyPath] = field(default_factory=set)
    _items: dict[KeyPath, list[int]] = field(default_factory=dict)

    def add(self, path: KeyPath, remove: bool = True) -> None:
        if remove and path not in self.removed:
            self.removed.add(path)
            if isinstance(path[-1], int):
                insort(self._items.setdefault(path[:-1], []), path[-1])
        # The rules that look at all pools at once name them as `*`.
        for known_as in (path, *([("pools", "*", *path[2:])] if path[:1] == ("pools",) and path[1:] else [])):
            self.unknown.add(known_as)
            self._above.update(known_as[:end] for end in range(len(known_as)))

    def hides(self, path: KeyPath) -> bool:
        """Whether the value at `path`, or a block that holds it, is unknown."""
        return any(path[:end] in self.unknown for end in range(len(path) + 1))

    def touches(self, path: KeyPath) -> bool:
        return path in self._above or self.hides(path)

    def as_written(self, path: KeyPath) -> KeyPath:
        """Undo the shift that removing items gave to list positions."""
        written: KeyPath = ()
        for part in path:
            if isinstance(part, int):
                part = _position(part, self._items.get(written, []))
            written = (*written, part)
        return written

    def prune(self, value: Any, path: KeyPath = ()) -> Any:
        if path not in self._above:
            return value
        if isinstance(value, Mapping):
            return {k: self.prune(v, (*path, k)) for k, v in value.items() if (*path, k) not in self.removed}
        if isinstance(value, list):
            return [self.prune(v, (*path, i)) for i, v in enumerate(value) if (*path, i) not in self.removed]
        return value


def reach(data: Any, path: KeyPath) -> tuple[KeyPath, Any]:
    """As much of `path` as `data` has, and the value there."""
    for depth, part in enumerate(path):
        in_list = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if not (in_list or (isinstance(data, Mapping) and part in data)):
            return path[:depth], data
        data = data[part]
    return path, data


def is_set(data: Any, path: KeyPath) -> bool:
    reached, value = reach(data, path)
    return reached == path and value is not None


def secure_paths(data: Any) -> list[KeyPath]:
    return [path for path, value in leaves(data) if isinstance(value, Secure)]


def _unknown_key(model: type[Model], path: KeyPath, cloud: Any) -> tuple[str, KeyPath | None]:
    """The message for a key that the block lacks, and the path that was probably meant."""
    block, key = type_at(model, path[:-1]), str(path[-1])
    start = f"unknown key {show(key)}"
    if len(path) > 1 and is_model(outer := type_at(model, path[:-2])) and key in keys(outer):
        return f"{start}; it belongs one level up, beside {path[-2]}", (*path[:-2], key)
    if meant := meant_key(block, key, cloud):
        return f"{start}; did you mean {meant}?", (*path[:-1], *meant.split("."))
    if len(path) == 1 and key in keys(PoolSpec):
        return f"{start}; it is a pool's setting, so put it under defaults or a pool", ("pools", "*", key)
    if model is not ClusterSpec or block is Taint:
        return f"{start}; remove it, or use one of {', '.join(keys(block))}", None
    others = (
        f"one of {', '.join(keys(block))}" if len(keys(block)) <= 4 else "a key of docs/config-reference.md"
    )
    return (
        f"{start}; use {others}, or set the provider's own property (docs/transformations.md)",
        None,
    )


def _how_to_add(model: type[Model], path: KeyPath, cloud: Any) -> str:
    if choices := [choice for choice in get_args(type_at(model, path)) if isinstance(choice, str)]:
        return f"add it as one of {', '.join(choices)}"
    if path == ("region",):
        name = str(cloud).lower()
        return f"add one, such as {clouds.get(name).regions[0]}" if name in clouds.PACKAGES else "add one"
    about = descriptions(type_at(model, path[:-1]))[str(path[-1])].partition(". ")[0].rstrip(".")
    return f"add it ({about[0].lower()}{about[1:]})"


def _explain(model: type[Model], path: KeyPath, error: ErrorDetails) -> tuple[str, str]:
    kind, given = error["type"], show(error["input"])
    if kind == "literal_error":
        expected = type_at(model, path)
        if path[-1] == "[key]":
            expected = bare(get_args(type_at(model, path[:-2]))[0])
        return (
            "bad-choice",
            f"{given} is not a choice here; {did_you_mean(error['input'], get_args(expected))}",
        )
    if "-" in kind:  # raised by the models, with a code and a fix of their own
        if kind == "unquoted-number" or isinstance(error["input"], list | tuple | dict):
            return kind, error["msg"]
        return kind, f"{given}: {error['msg']}"
    wanted = _EXPECTED.get(kind.split("_")[0], "another value")
    expected = type_at(model, path)
    if expected is Taint:
        wanted = "key=value:Effect or {key, value, effect}"
    elif is_model(expected):
        wanted = f"a map with the keys {', '.join(keys(expected))}"
    elif get_origin(expected) is tuple and get_args(expected)[0] is Taint:
        wanted = 'a list, such as ["key=value:NoSchedule"]'
    return (
        "bad-type",
        f"{'an empty value' if error['input'] is None else given} does not fit here; write {wanted}",
    )


def _could_fit(model: type[Model], path: KeyPath) -> bool:
    """Whether some text would be valid here, as a secure value is text."""
    expected = type_at(model, path)
    if get_origin(expected) is tuple:
        return bare(get_args(expected)[0]) is str
    return expected is Taint or not (is_model(expected) or get_origin(expected) is dict)


def _take_out(
    model: type[Model],
    data: Mapping[str, Any],
    path: KeyPath,
    error: ErrorDetails,
    unknowns: UnknownValues,
    cloud: Any,
) -> Iterator[Finding]:
    """Mark what `error` is about as unknown, and report it unless it only follows from another mistake."""
    if error["type"] == "missing":
        if path not in unknowns.unknown:
            message = f"{path[-1]} is missing; {_how_to_add(model, path, cloud)}"
            yield Finding("error", "missing-key", path, message)
        unknowns.add(path[:-1] or path)
        return
    written = reach(data, path)[0]
    if error["type"] == "extra_forbidden":
        message, meant = _unknown_key(model, path, cloud)
        yield Finding("error", "unknown-key", path, message)
        if meant and not is_set(data, meant):
            unknowns.add(meant, remove=False)
    elif not (isinstance(error["input"], Secure) and _could_fit(model, path)):
        code, message = _explain(model, path, error)
        yield Finding("error", code, written, message)
    unknowns.add(written)


def validate_partially(
    model: type[M],
    data: Mapping[str, Any],
    unknowns: UnknownValues,
    cloud: Any,
    placeholders: Mapping[str, Any],
) -> tuple[M, list[Finding]]:
    """The model of what is well formed in `data`. `placeholders` fill required keys that are unknown."""
    findings, secure = list[Finding](), secure_paths(data)
    while True:
        filled = {key: value for key, value in placeholders.items() if (key,) in unknowns.removed}
        try:
            instance = model.model_validate({**unknowns.prune(data), **filled}, by_name=False)
            errors = []
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        if not errors and not secure:
            return instance, findings
        # A misspelt key must be seen before the missing one that it stands for.
        errors.sort(key=lambda error: error["type"] != "extra_forbidden")
        for path, error in [(unknowns.as_written(error["loc"]), error) for error in errors]:
            findings += _take_out(model, data, path, error, unknowns, cloud)
        while secure:
            unknowns.add(secure.pop())
