"""Parses JSON and YAML one object at a time, so that the dump of a large cluster is never in memory whole."""

import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import yaml

from nodepools.spec import UserError
from nodepools_cli.fit import limits

_TAG = "tag:yaml.org,2002:"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SCALARS = yaml.SafeLoader("")
_MERGE = object()
_CHUNK = 2**16
_SYNTAX_FIXES = {
    "{{": "if this is a chart, render it first: helm template CHART | nodepools fit ... -",
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break spaces with plain ones",
    "```": "remove the Markdown fence",
    "": "check indentation, brackets and quotes up to here",
}
_TOO_LONG = f"this object is larger than the limit of {limits.OBJECT_BYTES // limits.MIB} MiB"


class Value(NamedTuple):
    place: str
    content: object
    kind: str = ""
    """For an item of a list such as a PodList, which leaves the kind off its items."""


class YamlMap(dict[str, Any]):
    __slots__ = ("line",)
    line: int


class _BadInput(Exception):
    def __init__(self, line: int, problem: str, fix: str = "") -> None:
        self.line, self.problem, self.fix = line, problem, fix


def values(name: str, content: bytes, budget: limits.Budget) -> Iterator[Value]:
    """Each document, or each item of one that is a list. Raises UserError."""
    if _text(content).read(100).lstrip().startswith("//"):
        raise UserError(f"{name}:1: neither JSON nor YAML has // comments; remove this one")
    given = 0
    try:
        try:
            for value in _values(_Json(_text(content))):
                given += 1
                yield value
        except (ValueError, RecursionError):  # YAML may start as JSON does.
            reader = _Yaml(_text(content), budget.yaml_values)
            yield from islice(_values(reader), given, None)
            budget.yaml_values = reader.total
    except _BadInput as error:
        raise _explained(name, content, error.line, error.problem, error.fix) from None
    except yaml.MarkedYAMLError as error:  # Its own text quotes the file, which may hold a Secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _explained(name, content, line, error.problem or "") from None
    except yaml.reader.ReaderError as error:
        raise _explained(name, content, content.count(b"\n", 0, error.position) + 1, error.reason) from None


def _text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace")


def _explained(name: str, content: bytes, line: int, problem: str, fix: str = "") -> UserError:
    """The error for the user. Where no fix is known, the text near the line suggests one."""
    if not fix:
        text = _text(content)
        near = "".join(islice(iter(lambda: text.readline(limits.MIB), ""), max(line - 2, 0), line))
        fix = next(each for sign, each in _SYNTAX_FIXES.items() if sign in near)
    return UserError(f"{name}:{line}: {problem}; {fix}")


def _values(reader: "_Json | _Yaml") -> Iterator[Value]:
    for line in reader.documents():
        reader.start_object()
        if reader.opens("["):
            for number in reader.items():
                yield Value(f"{line}, item {number}", reader.value())
                reader.start_object()
        elif reader.opens("{"):
            yield from _object_or_list(reader, line)
        else:
            yield Value(str(line), reader.value())


def _object_or_list(reader: "_Json | _Yaml", line: int) -> Iterator[Value]:
    """kubectl prints a list's `kind` after its items. Items without a kind of their own wait for it."""
    found: dict[str, Any] = {}
    for key in reader.keys(found):
        kind = str(found.get("kind", "List"))
        if not (key == "items" and kind.endswith("List") and reader.opens("[")):
            found[key] = reader.value()
            continue
        found[key] = waiting = list[object]()
        for number in reader.items():
            item = reader.value()
            if not waiting and ("kind" in found or (isinstance(item, dict) and "kind" in item)):
                yield Value(f"{line}, item {number}", item, kind.removesuffix("List"))
                reader.start_object()
            else:
                waiting.append(item)
    yield Value(str(line), found)


class _Json:
    """JSON values one after another, as kubectl and jq print them. Raises ValueError at anything else."""

    _CONTENT = re.compile(r"\S")

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self._stream, self._decoder = stream, json.JSONDecoder()
        self._window, self._at, self._dropped, self._start = "", 0, 0, 0
        self._line, self._counted = 1, 0

    def documents(self) -> Iterator[int]:
        while first := self._next():
            if first not in "[{":
                raise ValueError
            yield self._line_here()

    def start_object(self) -> None:
        self._start = self._dropped + self._at

    def opens(self, bracket: str) -> bool:
        return self._next() == bracket

    def items(self, closing: str = "]") -> Iterator[int]:
        self._at, number = self._at + 1, 0
        while self._next() != closing:
            if number:
                self._take(",")
            yield (number := number + 1)
        self._at += 1

    def keys(self, _: object) -> Iterator[str]:
        for _ in self.items("}"):
            if not self.opens('"'):
                raise ValueError
            key = self.value()
            self._take(":")
            yield key

    def value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._at)
            except ValueError as error:
                # An error well before the end of the window is in the text, unless a string was cut short.
                early = getattr(error, "pos", 0) < len(self._window) - 16
                if (early and not str(error).startswith("Unterminated")) or not self._read_more():
                    raise
            else:
                if end < len(self._window) - 16 or not self._read_more():  # A number may go on.
                    self._at = end
                    self._check_length(end)
                    return value
            self._check_length(self._at + (len(self._window) - self._at) // 2)

    def _check_length(self, end: int) -> None:
        if self._dropped + end - self._start > limits.OBJECT_BYTES + _CHUNK:
            raise _BadInput(self._line_here(), _TOO_LONG, "split it")

    def _take(self, expected: str) -> None:
        if self._next() != expected:
            raise ValueError
        self._at += 1

    def _next(self) -> str:
        """The next character that is no space, or none at the end."""
        while not (found := self._CONTENT.search(self._window, self._at)):
            self._at = len(self._window)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _line_here(self) -> int:
        self._line += self._window.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _read_more(self) -> bool:
        if more := self._stream.read(max(_CHUNK, len(self._window) - self._at)):
            self._line_here()
            self._window, self._dropped = self._window[self._at :] + more, self._dropped + self._at
            self._at = self._counted = 0
        return bool(more)


class _Yaml:
    """YAML as Kubernetes reads it: into JSON's types, with the last of a repeated key winning.

    It builds from the parser's events, as the library's own nodes take many times the time and memory.
    """

    def __init__(self, stream: io.TextIOWrapper, total: int) -> None:
        self.total = self._start = total
        """The values so far, with aliases expanded."""
        self._stream, self._characters, self._line = stream, 0, 1
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._anchored = 0
        self._parser = _Loader(self)  # type: ignore[arg-type]
        self._event = self._parser.get_event

    def read(self, size: int) -> str:
        """For the parser, which holds a scalar in memory however long it is."""
        while text := self._stream.read(size):
            self._characters += len(text)
            if self._characters > limits.OBJECT_BYTES + _CHUNK:
                raise _BadInput(self._line, _TOO_LONG, "split it")
            if text := text.replace("\ufeff", ""):  # Files joined by `cat` may each bring one.
                break
        return text

    def documents(self) -> Iterator[int]:
        self._event()
        while isinstance(self._event(), yaml.DocumentStartEvent):
            self._anchors, self._anchored = {}, 0
            yield self._parser.peek_event().start_mark.line + 1
            self._event()

    def start_object(self) -> None:
        self._start, self._characters = self.total, 0
        self._line = self._parser.peek_event().start_mark.line + 1

    def opens(self, bracket: str) -> bool:
        event = self._parser.peek_event()
        wanted = yaml.SequenceStartEvent if bracket == "[" else yaml.MappingStartEvent
        return isinstance(event, wanted) and not (event.anchor or event.tag)

    def items(self) -> Iterator[int]:
        self._event()
        number = 0
        while not self._parser.check_event(yaml.SequenceEndEvent):
            yield (number := number + 1)
        self._event()

    def keys(self, found: dict[str, Any]) -> Iterator[str]:
        """Those of a document. What `<<` brings goes straight into `found`."""
        at_margin, has_kind = self._event().start_mark.column == 0, False
        while not isinstance(event := self._event(), yaml.MappingEndEvent):
            key = self._build(event, 1)
            if key == "kind" and has_kind and at_margin:
                raise _at(event, "a second `kind` in one document", "put a line with --- between objects")
            has_kind = has_kind or key == "kind"
            if key is _MERGE:
                _merge(found, self.value(), event)
            else:
                yield _key(key, event)

    def value(self) -> Any:
        return self._build(self._event(), 1, is_value=True)

    def _build(self, event: Any, depth: int, is_value: bool = False) -> Any:
        before, kind = self.total, type(event)
        value: Any
        if kind is yaml.ScalarEvent:
            value = event.value
            self.total += limits.weight(value)
            if event.tag:
                value = _tagged(event)
            elif event.implicit[0] and len(value) < 20:
                value = _short_plain(value)
            elif event.implicit[0]:
                value = _plain(value)
            if value is _MERGE and is_value:
                value = event.value
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _at(event, "this alias has no finished anchor before it", "define that first")
            value, size = self._anchors[event.anchor]
            self.total += size
        else:
            value = self._collection(event, depth)
        if self.total - self._start > limits.OBJECT_VALUES:
            what = f"more than the limit of {limits.OBJECT_VALUES:,} values, with any aliases expanded"
            raise _BadInput(self._line, f"this object has {what}", "split it")
        if self.total > limits.YAML_VALUES:
            raise _at(
                event, f"the YAML has more than the limit of {limits.YAML_VALUES:,} values", limits.LESS
            )
        if event.anchor and kind is not yaml.AliasEvent:
            self._anchors[event.anchor] = ("<<" if value is _MERGE else value, self.total - before)
            self._anchored += self.total - before
            if self._anchored > 4 * limits.OBJECT_VALUES:
                raise _at(event, "its anchors hold more than the limit for aliases", "use fewer")
        return value

    def _collection(self, start: Any, depth: int) -> Any:
        self.total += 1
        if depth > limits.DEPTH:
            raise _at(start, f"nested too deeply, past the limit of {limits.DEPTH} levels", "flatten it")
        is_list = isinstance(start, yaml.SequenceStartEvent)
        if start.tag not in (None, "!", _TAG + ("seq" if is_list else "map")):
            raise _at(start, f"Kubernetes has no use for the tag {start.tag}", "remove it")
        if is_list:
            items = []
            while type(event := self._event()) is not yaml.SequenceEndEvent:
                items.append(self._build(event, depth + 1, True))
            return items
        found = YamlMap()
        found.line = start.start_mark.line + 1
        while type(event := self._event()) is not yaml.MappingEndEvent:
            key, value = self._build(event, depth + 1), self._build(self._event(), depth + 1, True)
            if key is _MERGE:
                _merge(found, value, event)
            else:
                found[key if type(key) is str else _key(key, event)] = value
        return found


def _at(event: Any, problem: str, fix: str = "") -> _BadInput:
    return _BadInput(event.start_mark.line + 1, problem, fix)


def _key(key: object, event: Any) -> str:
    if isinstance(key, dict | list):
        raise _at(event, "a map or a list stands where a key should")
    return event.value if isinstance(event, yaml.ScalarEvent) else str(key)


def _merge(found: dict[str, Any], others: object, event: Any) -> None:
    for other in others if isinstance(others, list) else [others]:
        if not isinstance(other, dict):
            raise _at(event, "`<<` merges only maps", "give it one, or a list of them")
        for key, value in other.items():
            found.setdefault(key, value)


def _plain(text: str) -> object:
    return _typed(_SCALARS.resolve(yaml.ScalarNode, text, (True, False)), text)  # type: ignore[no-untyped-call]


_short_plain = lru_cache(4096)(_plain)


def _tagged(event: Any) -> object:
    if event.tag == "!":
        return event.value
    known = ("str", "int", "float", "bool", "null", "timestamp", "value", "binary", "merge")
    if event.tag not in [_TAG + name for name in known]:
        raise _at(event, f"Kubernetes has no use for the tag {event.tag}", "remove it")
    value = _typed(event.tag, event.value)
    if event.tag == f"{_TAG}bool" and not isinstance(value, bool):
        raise _at(event, "this is neither true nor false", "drop the !!bool")
    return value


def _typed(tag: str, text: str) -> object:
    name = tag.removeprefix(_TAG)
    if name == "merge":
        return _MERGE
    # Kubernetes has no base-60 numbers, so 12:30 is text.
    if name not in ("int", "float", "bool", "null") or ":" in text:
        return text
    try:
        return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))
    except (ValueError, LookupError):
        return text
