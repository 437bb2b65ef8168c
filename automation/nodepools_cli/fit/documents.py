"""Reads Kubernetes objects from files, directories and standard input, remembering where each was."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nodepools.scheduling.resources import refuse_extreme
from nodepools.spec import UserError
from nodepools_cli.fit import limits, parsing
from nodepools_cli.fit.sources import Sources

Object = dict[str, Any]
Key = tuple[str, str, str]
"""An object's kind, namespace and name."""
T = TypeVar("T")

TEMPLATE = "template"
"""The kind that stands for a file which another tool must render."""
_TYPE_NAMES = {dict: "a map", list: "a list", str: "text, in quotes", int: "a whole number, without quotes"}
_YTT = re.compile(rb"#@ ?load\(")


@dataclass(frozen=True)
class Manifest:
    """An object, or a part of one. Nothing in it is trusted to have the right type."""

    data: Object
    source: str  # file:line
    path: str = ""
    given: str = ""
    """The file or folder that the user named."""
    file: str = ""

    def get(self, path: str, default: T) -> T:
        """The value at a dotted path, which must have the type of `default`. Null counts as left out."""
        parent, _, key = path.rpartition(".")
        value = (self.get(parent, Object()) if parent else self.data).get(key)
        if value is None:
            return default
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, type(default)):
            raise self.error(f"{self.path}{path} must be {_TYPE_NAMES[type(default)]}")
        return value

    def part(self, path: str) -> "Manifest":
        return Manifest(self.get(path, {}), self.source, f"{self.path}{path}.")

    def parts(self, path: str) -> list["Manifest"]:
        items = self.get(path, list[Any]())
        if not all(isinstance(item, dict) for item in items):
            raise self.error(f"each item of {self.path}{path} must be a map")
        return [Manifest(item, self.source, f"{self.path}{path}[{n}].") for n, item in enumerate(items)]

    def reference(self, path: str) -> Key:
        """The workload that the reference at this path names."""
        target = self.part(path)
        return target.get("kind", "Deployment"), self.namespace, target.get("name", "")

    def neighbour(self, named: Sequence["Manifest"]) -> "Manifest | None":
        """The only object of some name, if it or this one names no namespace.

        A chart may leave the namespace off some of its objects, which Helm then puts with the others.
        """
        if len(named) == 1 and not all(each.get("metadata.namespace", "") for each in (self, *named)):
            return named[0]
        return None

    def check_quantities(self, *keys: str) -> None:
        """Refuse one in these maps on which the API server would compute for hours. It checks the syntax."""
        for key in keys:
            for resource, value in self.get(key, Object()).items():
                try:
                    refuse_extreme(value)
                except UserError as error:
                    raise self.error(f"{self.path}{key}.{resource}: {error}") from None

    def error(self, message: str) -> UserError:
        return UserError(f"{self.source}: {message}")

    @property
    def kind(self) -> str:
        kind = self.data.get("kind")
        return kind if isinstance(kind, str) else ""

    @property
    def group(self) -> str:
        version = self.data.get("apiVersion")
        return version.rpartition("/")[0] if isinstance(version, str) else ""

    @property
    def name(self) -> str:
        return self.get("metadata.name", "") or self.get("metadata.generateName", "")

    @property
    def namespace(self) -> str:
        return self.get("metadata.namespace", "") or "default"

    @property
    def key(self) -> Key:
        return self.kind, self.namespace, self.name


def read_documents(paths: Iterable[str | Path]) -> Iterator[Manifest]:
    """Every object, with lists unpacked. `-` is standard input."""
    sources, budget = Sources(), limits.Budget()
    for path in paths:
        found = False
        for name, content in sources.of(path):
            if content is None or _is_for_ytt(content):
                found = True
                yield Manifest({"kind": TEMPLATE}, name, file=name)
                continue
            for value in parsing.values(name, content, budget):
                for source, data in _objects(budget, name, *value):
                    found = found or bool(data["kind"])
                    yield Manifest(data, source, given=str(path), file=name)
        # Otherwise a `helm template` that failed, upstream in a pipe, would pass.
        if not found:
            where = "standard input" if str(path) == "-" else path
            raise UserError(f"{where}: no Kubernetes objects here; give YAML or JSON that has a `kind`")


def _is_for_ytt(content: bytes) -> bool:
    """Whether it is a ytt template. Its expressions are comments, so it would parse without their values."""
    return any(not each.start() or content[each.start() - 1] == ord("\n") for each in _YTT.finditer(content))


def _objects(
    budget: limits.Budget, name: str, place: str, value: object, kind: str, depth: int = 0
) -> Iterator[tuple[str, Object]]:
    budget.count(f"{name}:{place}")  # Empty documents and lists take time too.
    if depth > limits.DEPTH:
        raise UserError(f"{name}:{place.partition(',')[0]}: its lists are nested too deeply; flatten them")
    if isinstance(value, list):
        for number, item in enumerate(value, 1):  # only YAML's maps know their own line
            yield from _objects(budget, name, f"{place}, item {number}", item, kind, depth + 1)
    elif isinstance(value, dict):
        # The API server's own lists, such as a PodList, leave the kind off their items.
        document = Manifest({"kind": kind, **value}, f"{name}:{getattr(value, 'line', place)}")
        if document.kind.endswith("List") and "items" in value:
            items = document.get("items", list[object]())
            yield from _objects(budget, name, place, items, document.kind.removesuffix("List"), depth + 1)
        elif (
            "apiVersion" in value
            and value.keys() & {"spec", "metadata"}
            and not re.fullmatch(r"[A-Za-z0-9-]+", document.kind)
        ):
            raise document.error("this object has no valid `kind`; write one such as `kind: Deployment`")
        else:
            yield document.source, document.data
    elif value is not None:
        fix = "replace the no-break spaces with plain ones" if "\xa0" in str(value) else "remove it"
        raise UserError(f"{name}:{place}: this is plain text, not a Kubernetes object; {fix}")
