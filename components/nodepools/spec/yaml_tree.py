"""YAML read as Pulumi's Go library reads it, keeping the line and the spelling of every value."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from nodepools.spec import files
from nodepools.spec.findings import KeyPath

MAX_BYTES = 2_000_000
MAX_DEPTH = 30
MAX_VALUES = 100_000
MAX_TEXT = 20_000_000

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_ENDLESS = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_CLOCK = r"[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(\.[0-9]+)?"
_TIME = re.compile(rf"([0-9]{{4}})-([0-9]{{1,2}})-([0-9]{{1,2}})([Tt]{_CLOCK}(Z|[-+]\d\d:\d\d)| +{_CLOCK})?")
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep; flatten it"
_LIKELY_CAUSES = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space on this line or the one above with a plain space",
    "```": "remove the Markdown fence",
    "": "check indentation, brackets and quotes up to here",
}
_CORE = "tag:yaml.org,2002:"


class Unreadable(Exception):
    """The file as a whole cannot be used."""

    def __init__(self, code: str, line: int, message: str) -> None:
        super().__init__(message)
        self.code, self.line = code, line


@dataclass(slots=True)
class YamlNode:
    """A scalar, a list of nodes, or a map of text to nodes. An alias shares its anchor's node."""

    value: Any
    line: int
    unquoted: str | None = None
    """How a scalar was spelt, if YAML took it for something other than text."""
    keys: dict[str, "YamlNode"] = field(default_factory=dict)
    size: tuple[int, int, int] = (1, 0, 0)
    """Its values, characters and depth, with aliases expanded."""

    def get(self, key: str | int) -> "YamlNode | None":
        if isinstance(self.value, list):
            return self.value[key] if isinstance(key, int) and key < len(self.value) else None
        return self.value.get(key) if isinstance(self.value, dict) else None

    def plain(self, secure: Callable[[], object] | None = None) -> Any:
        """The data alone. `secure` makes what stands for each `secure:` value."""
        if isinstance(self.value, list):
            return [item.plain(secure) for item in self.value]
        if not isinstance(self.value, dict):
            return self.value
        if secure and self.value.keys() == {"secure"} and isinstance(self.value["secure"].value, str):
            return secure()
        return {key: item.plain(secure) for key, item in self.value.items()}

    def place(self, path: KeyPath) -> "YamlNode":
        """The key or item that `path` ends at, or the nearest one above it."""
        node = place = self
        for part in path:
            if (child := node.get(part)) is None:
                break
            node, place = child, node.keys.get(str(part), child)
        return place


@dataclass
class YamlDocument:
    root: YamlNode
    lines: list[str]
    duplicates: list[tuple[KeyPath, int, int]]
    """Each repeated key's path, its line, and the line of the first."""
    ignored_from: int | None
    """Where a second document starts; Pulumi reads only the first."""


def as_text(value: Any) -> str:
    return "<nil>" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _resolve(text: str) -> Any:
    """An unquoted scalar, after its trip through Go and JSON."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400:
        return text
    if _ENDLESS.fullmatch(text):
        return math.inf
    if match := _TIME.fullmatch(text):
        try:
            return (
                f"{date(*map(int, match.groups()[:3]))} {(match[4] or ' 00:00:00')[1:].strip(' Z')} +0000 UTC"
            )
        except ValueError:
            return text
    digits = text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and abs(whole := int(digits, 8 if match[2] else 0)) < 2**63:
        return whole
    if _DECIMAL.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text


def _scalar(event: yaml.ScalarEvent, line: int) -> YamlNode:
    text, tag = event.value, event.tag or "!"
    value: Any = text
    if tag.removeprefix(_CORE) in ("int", "float", "bool", "null") or (tag == "!" and not event.style):
        value = _resolve(text)
    elif tag == f"{_CORE}binary":
        raise Unreadable("bad-yaml", line, "!!binary is not supported; write the text itself")
    if value == math.inf:
        raise Unreadable("bad-yaml", line, f"Pulumi cannot read the number {text}; quote it")
    return YamlNode(value, line, None if value is text else text, size=(1, len(text), 0))


class _TreeBuilder:
    def __init__(self, data: bytes) -> None:
        self.events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.anchors: dict[str, YamlNode] = {}
        self.duplicates: list[tuple[KeyPath, int, int]] = []
        self.values = self.text = 0

    def count(self, size: tuple[int, int, int], depth: int, line: int) -> None:
        self.values += size[0]
        self.text += size[1]
        if depth + size[2] > MAX_DEPTH:
            raise Unreadable("too-big", line, _TOO_DEEP)
        if self.values > MAX_VALUES or self.text > MAX_TEXT:
            limit = f"{MAX_VALUES:,} values or {MAX_TEXT:,} characters"
            raise Unreadable(
                "too-big", line, f"more than {limit} with aliases expanded; shorten or split the file"
            )

    def node(self, event: Any, path: KeyPath) -> YamlNode:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = (
                    f"*{event.anchor} names no finished anchor; define &{event.anchor} above, or quote it"
                )
                raise Unreadable("bad-yaml", line, message)
            node = self.anchors[event.anchor]
            self.count(node.size, len(path), line)
            return node
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event, line)
            self.count(node.size, len(path), line)
        else:
            values, text = self.values, self.text
            self.count((1, 0, 0), len(path), line)
            self.anchors.pop(event.anchor, None)
            node = YamlNode([], line)
            if isinstance(event, yaml.MappingStartEvent):
                self.fill_map(node, path)
            else:
                while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                    node.value.append(self.node(item, (*path, len(node.value))))
            children = node.value.values() if isinstance(node.value, dict) else node.value
            depth = 1 + max((child.size[2] for child in children), default=0)
            node.size = (self.values - values, self.text - text, depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def fill_map(self, node: YamlNode, path: KeyPath) -> None:
        node.value, merged = {}, list[YamlNode]()
        merge_line = None
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, (*path, "?"))
            if isinstance(key.value, dict | list):
                raise Unreadable("bad-yaml", key.line, "a key must be text; quote it if it has {} or []")
            name = as_text(key.value)
            value = self.node(next(self.events), (*path, name))
            if name == "<<" and not getattr(event, "style", None):
                if merge_line:
                    self.duplicates.append(((*path, name), key.line, merge_line))
                merge_line = key.line
                merged += value.value if isinstance(value.value, list) else [value]
            elif name in node.value:
                self.duplicates.append(((*path, name), key.line, node.keys[name].line))
            else:
                node.value[name], node.keys[name] = value, key
        for source in merged:
            if not isinstance(source.value, dict):
                raise Unreadable(
                    "bad-yaml", merge_line or 1, "only maps can be merged; give << a map's alias"
                )
            for name in source.value:
                if name not in node.value:
                    node.value[name], node.keys[name] = source.value[name], source.keys[name]


def read(path: Path) -> YamlDocument:
    """Raises Unreadable."""
    try:
        data = files.read_bytes(path, MAX_BYTES)
    except OSError as error:
        raise Unreadable("unreadable", 1, f"cannot be read: {error.strerror}; check the path") from None
    except files.TooLarge as error:
        raise Unreadable("too-big", 1, f"{error}; shorten or split the file") from None
    return parse(data)


def parse(data: bytes) -> YamlDocument:
    """Raises Unreadable."""
    try:
        text = files.decode(data)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Unreadable("bad-yaml", line, "this is not UTF-8 text; save the file as UTF-8") from None
    data = text.encode()
    builder = _TreeBuilder(data)
    document = YamlDocument(
        YamlNode(None, 1), re.split("\r\n|[\r\n\x85\u2028\u2029]", text), builder.duplicates, None
    )
    first = True
    try:
        for event in builder.events:
            if isinstance(event, yaml.DocumentEndEvent):
                first = False
            elif isinstance(event, yaml.NodeEvent):
                node = builder.node(event, ())
                if first:
                    document.root = node
                elif node.value is not None:
                    document.ignored_from = node.line
                    break
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else data.count(b"\n", 0, getattr(error, "position", 0)) + 1
        if not first:
            document.ignored_from = line
            return document
        problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable")
        if "nesting" in str(problem):  # libyaml's own limit, met while it looks ahead
            raise Unreadable("too-big", line, _TOO_DEEP) from None
        nearby = "".join(document.lines[max(line - 2, 0) : line])
        fix = next((fix for text, fix in _LIKELY_CAUSES.items() if text in nearby))
        raise Unreadable("bad-yaml", min(line, len(document.lines)), f"not YAML: {problem}; {fix}") from None
    return document
