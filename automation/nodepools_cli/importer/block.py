"""A map in the source that remembers what was read from it, so that the rest can be named."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import InstanceOf, TypeAdapter, ValidationError

from nodepools.spec import Taint
from nodepools.spec.cluster import minutes
from nodepools.spec.fields import StrictInt, Text
from nodepools.spec.findings import KeyPath, dotted
from nodepools_cli.importer.draft import Draft

T = TypeVar("T")
_TEXT, _WHOLE, _FLAG, _NUMBER = map(TypeAdapter[Any], (Text, StrictInt, bool, float))
_LIST, _MAP = map(TypeAdapter[Any], (InstanceOf[list[Any]], InstanceOf[dict[Any, Any]]))


@dataclass(frozen=True)
class Hidden:
    """Stands for a value that must not, or cannot, be copied."""

    why: str


SENSITIVE, UNKNOWN = Hidden("is marked sensitive"), Hidden("is not known until apply")


def _is_unset(value: Any, zero_is_unset: bool) -> bool:
    if isinstance(value, Mapping | list):
        items = value.values() if isinstance(value, Mapping) else value
        return all(_is_unset(item, zero_is_unset) for item in items)
    return not value if zero_is_unset else value is None


class Block:
    """One map of the source, with a getter for each type of value.

    A getter gives None, or an empty collection, for what is unset. What is unusable also gets a note, which
    names a key and never its value, as that might be a secret.
    """

    def __init__(
        self, data: Mapping[str, Any], draft: Draft, locate: Callable[[KeyPath], str], path: KeyPath = ()
    ) -> None:
        self.data, self.draft, self._locate, self._path = data, draft, locate, path
        self._read: set[str] = set()
        self._children: dict[str, list[Block]] = {}

    def __bool__(self) -> bool:
        return bool(self.data)

    def where(self, *keys: str | int) -> str:
        return self._locate((*self._path, *keys))

    def note(self, key: str, text: str) -> None:
        self._read.add(key)
        self.draft.note(self.where(key), text)

    def remark(self, text: str) -> None:
        """A note on the block as a whole."""
        self.draft.note(self.where(), text)

    def skip(self, *keys: str) -> None:
        """For what needs no note: ids, results, and settings that steer only the source's own tool."""
        self._read.update(keys)

    def skip_defaults(self, **defaults: Any) -> None:
        """For settings that we lack, while they have the value that we use anyway."""
        for key, default in defaults.items():
            value = self.data.get(key)
            value = value == "true" if value in ("true", "false") else value  # See `flag`.
            if value == default:
                self.skip(key)
            elif value is False and default is True:
                self.note(key, "is off, which is not carried over")

    def unread(self, *keys: str) -> None:
        """For what was read but then not written, so that `note_rest` names it."""
        self._read.difference_update(keys)

    def peek(self, key: str) -> str | None:
        """Text for finding related resources, without a note and without counting as carried over."""
        value = self.data.get(key)
        return value if isinstance(value, str) and value else None

    def _get(self, key: str, convert: Callable[[Any], T], what: str) -> T | None:
        self._read.add(key)
        return self._convert(self.data.get(key), convert, what, key)

    def _convert(self, value: Any, convert: Callable[[Any], T], what: str, *keys: str | int) -> T | None:
        if value is None:
            return None
        try:
            if not isinstance(value, Hidden):
                return convert(value)
        except (ValidationError, TypeError):
            value = Hidden(f"is not {what}")
        self.draft.note(self.where(*keys), f"{value.why}, so it is not carried over")
        return None

    def _list(self, key: str) -> list[Any]:
        return self._get(key, _LIST.validate_python, "a list") or []

    def text(self, key: str) -> str | None:
        return self._get(key, _TEXT.validate_python, "text") or None

    def whole(self, key: str) -> int | None:
        return self._get(key, _WHOLE.validate_python, "a whole number")

    def number(self, key: str) -> float | None:
        return self._get(key, _NUMBER.validate_python, "a number")

    def minutes(self, key: str) -> int | None:
        """A duration such as `10m`."""
        text = self.text(key)
        if (found := minutes(text)) and found.is_integer():
            return int(found)
        if text:
            self.note(key, "is not a whole number of minutes, so it is not carried over")
        return None

    def flag(self, *spellings: str) -> bool | None:
        """Under any of its names. Terraform's AWS provider keeps some flags as text, empty when unset."""
        self.skip(*spellings)
        found = [
            self._get(k, _FLAG.validate_python, "true or false") for k in spellings if self.data.get(k) != ""
        ]
        return next((flag for flag in found if flag is not None), None)

    def choice(self, key: str, choices: Mapping[str, T]) -> T | None:
        """What a value stands for. One that is not among the choices counts as unread."""
        if (text := self.text(key)) is None:
            return None
        known = {name.lower(): meaning for name, meaning in choices.items()}
        if text.lower() not in known:
            self.unread(key)
        return known.get(text.lower())

    def texts(self, key: str) -> list[str]:
        items = enumerate(self._list(key))
        texts = (self._convert(item, _TEXT.validate_python, "text", key, n) for n, item in items)
        return [text for text in texts if text]

    def pairs(self, key: str) -> dict[str, str]:
        items = self.raw(key).items()
        texts = {name: self._convert(item, _TEXT.validate_python, "text", key, name) for name, item in items}
        return {name: text for name, text in texts.items() if text is not None}

    def raw(self, key: str) -> dict[str, Any]:
        return self._get(key, _MAP.validate_python, "a map") or {}

    def taints(self, key: str) -> list[Taint]:
        """A list in any of our own forms, or eksctl's map of `key: value:Effect`."""
        if isinstance(self.data.get(key), Mapping):
            pairs = self.pairs(key).items()
            items = {name: taint_text(name, rest) for name, rest in pairs}
        else:
            items = dict[Any, Any](enumerate(self._list(key)))
        taints = (
            self._convert(item, Taint.model_validate, "a readable taint", key, at)
            for at, item in items.items()
        )
        return [taint for taint in taints if taint]

    def blocks(self, key: str) -> list["Block"]:
        """A nested map, or a list of them. Terraform wraps even a single block in a list."""
        if key not in self._children:
            value = self.data.get(key)
            items: dict[KeyPath, Any] = {(key,): value}
            if isinstance(value, list):
                items = {(key, n): item for n, item in enumerate(value)}
            self._children[key] = []
            for path, item in items.items():
                if isinstance(item, Mapping):
                    self._children[key].append(Block(item, self.draft, self._locate, (*self._path, *path)))
                else:
                    self._convert(item or None, _MAP.validate_python, "a map", *path)
        return self._children[key]

    def block(self, key: str) -> "Block":
        return next(iter(self.blocks(key)), Block({}, self.draft, self._locate, (*self._path, key)))

    def _unread_paths(self, zero_is_unset: bool) -> Iterator[KeyPath]:
        for key, value in self.data.items():
            if key in self._children:
                for child in self._children[key]:
                    yield from child._unread_paths(zero_is_unset)
            elif key not in self._read and not _is_unset(value, zero_is_unset):
                yield (*self._path, key)

    def note_rest(
        self, why: str = "not carried over", one_by_one: bool = False, zero_is_set: bool = False
    ) -> None:
        """Name every setting that was neither read nor skipped. `zero_is_set` is for a manifest."""
        paths = list(self._unread_paths(self.draft.zero_is_unset and not zero_is_set))
        self._read, self._children = set(self.data), {}
        if one_by_one:
            for path in paths:
                self.draft.note(self._locate(path), why)
        elif paths:
            names = (terse(path[len(self._path) :]) for path in paths)
            self.remark(f"{why}: {', '.join(names)}")


def taint_text(key: str, rest: str) -> str:
    """A taint, given its `value:Effect` or its effect alone."""
    return f"{key}={rest}" if ":" in rest else f"{key}:{rest}"


def terse(path: KeyPath) -> str:
    """Without the index that Terraform gives even a single block."""
    return dotted(path).replace("[0]", "")
