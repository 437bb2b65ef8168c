"""`nodepools:extends`: the shared files that lie under a stack file, and how their clusters merge."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nodepools.spec import config_file
from nodepools.spec.config_file import EXTENDS, NAMESPACE, ConfigFile, Entry
from nodepools.spec.findings import Finding, KeyPath
from nodepools.spec.hints import show
from nodepools.spec.located import FileError, Located
from nodepools.spec.partial_validation import Secure, reach, secure_paths
from nodepools.spec.yaml_tree import YamlNode

MAX_FILES = 100
MAX_VALUES = 500_000
_POOL_DEPTH = 3
"""The length of a pool's path: its cluster's key, `pools` and its own key."""


@dataclass
class SharedFiles:
    """What a stack extends, the lowest file first. A file that is named twice counts where it first comes."""

    folder: Path
    """The project's, from which every path starts."""
    project: str
    files: list[ConfigFile] = field(default_factory=list)
    named: list[Path] = field(default_factory=list)
    """Also those that could not be read."""
    failures: list[Located] = field(default_factory=list)
    """Why some could not. The clusters are then incomplete."""
    _values: int = 0
    _reported_too_big: bool = False

    @property
    def _is_too_big(self) -> bool:
        return len(self.named) > MAX_FILES or self._values > MAX_VALUES

    def follow(self, extends: Entry, chain: Sequence[Path]) -> None:
        """Read the files that `extends` names. `chain` is the stack file and those that led here from it."""
        for at, name in self._names(extends):
            path = _tidy(self.folder / name)
            if not _is_file(path):
                self.named.append(path)
                self.failures.append(extends.error("missing-file", self._missing(name, extends), at))
            elif any(_same(path, other) for other in chain):
                cycle = " extends ".join(map(str, (*chain, path)))
                message = f"{show(name)} makes a cycle: {cycle}; remove one of these"
                self.failures.append(extends.error("extends-cycle", message, at))
            elif not any(_same(path, other) for other in self.named):
                self.named.append(path)
                self._add(path, chain)
            if self._is_too_big:
                message = (
                    f"the stack extends more than {MAX_FILES} files, or {MAX_VALUES:,} values in all; join "
                    "some files, or split the stack"
                )
                if not self._reported_too_big:
                    self._reported_too_big = True
                    self.failures.append(extends.error("too-big", message, at))
                return

    def _names(self, extends: Entry) -> Iterator[tuple[KeyPath, str]]:
        listed = isinstance(extends.value, list)
        for index, name in enumerate(extends.value if listed else filter(None, [extends.value])):
            at: KeyPath = (index,) if listed else ()
            if isinstance(name, str) and name.strip() and name.isprintable():
                yield at, name
            else:
                message = f"{show(name)} is not a file's name; write a list such as [shared/base.yaml]"
                self.failures.append(extends.error("bad-type", message, at))

    def _missing(self, name: str, extends: Entry) -> str:
        fix = "write its path from the folder that has Pulumi.yaml"
        if _is_file(beside := _tidy(extends.source.path.parent / name)):
            fix += f": {Path(os.path.relpath(beside, self.folder)).as_posix()}"
        elif "\\" in name:
            fix += ", with / between folders"
        return f"there is no file {show(name)}; {fix}"

    def _add(self, path: Path, chain: Sequence[Path]) -> None:
        try:
            file = config_file.parse(config_file.read(path), self.project)
        except FileError as error:
            self.failures += error.findings
            return
        root = file.source.document.root
        if not ((config := root.get("config")) and isinstance(config.value, dict | None)):
            message = f"a shared file is shaped like a stack file; put {NAMESPACE}:clusters under config"
            self.failures.append(file.source.locate(Finding("error", "no-config", (), message), root.line))
            return
        self._values += root.size[0]
        if (extends := file.entries.get(EXTENDS)) and not self._is_too_big:
            self.follow(extends, (*chain, path))
        self.files.append(file)

    def findings(self, own: Sequence[ConfigFile]) -> Iterator[Located]:
        """What a shared file may not hold. `own` are the files that Pulumi reads itself."""
        yield from self.failures
        given = {key for file in own for key in (*file.other_keys, *file.source.document.root.keys)}
        for file in self.files:
            yield from strictly(file.findings)
            root = file.source.document.root
            config = root.value["config"]
            for path in secure_paths(config.plain(Secure)):
                line = config.place((*path, "secure")).line
                message = (
                    "a secure value is encrypted for one stack, so a shared file cannot hold it; remove it, "
                    "and set it in each stack with `pulumi config set --path --secret`"
                )
                yield file.source.locate(Finding("error", "shared-secret", (), message), line)
            environment = {key: place.line for key, place in root.keys.items() if key == "environment"}
            for key, line in (file.other_keys | environment).items():
                if key not in given:
                    message = "Pulumi does not read shared files; move this to the stack file or Pulumi.yaml"
                    yield file.source.locate(Finding("error", "not-shared", (key,), message), line)


def strictly(findings: Iterable[Located]) -> list[Located]:
    """Among several files a misspelt key is an error, as the others would deploy without what it holds."""
    return [replace(item, severity="error") if item.code == "unknown-key" else item for item in findings]


def _is_file(path: Path) -> bool:
    """`is_file` alone raises for a name that is too long, or in a folder that is closed to us."""
    return os.access(path, os.F_OK) and path.is_file()


def _same(path: Path, other: Path) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


def _tidy(path: Path) -> Path:
    """Without `..` in the middle, which GitHub's annotations do not follow, unless a link needs it."""
    short = Path(os.path.normpath(path))
    return short if _same(path, short) else path


class Layers:
    """The clusters of several files, merged. `entries` has the lowest first."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.findings: list[Located] = []
        self.value: Any = None
        for entry in entries:
            if entry.value is None:
                continue
            if len(entries) > 1 and not isinstance(entry.value, Mapping):
                message = "this cannot be merged with the other files; write a map of clusters, by their keys"
                self.findings.append(entry.error("bad-type", message))
            else:
                self.value = self._merge(self.value, entry.value, entry, ())

    def _merge(self, base: Any, over: Any, entry: Entry, path: KeyPath) -> Any:
        """As `defaults` merge. A null inside a pool is kept, so that it clears the pool's default too."""
        if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
            return over
        merged = dict(base)
        for key, value in over.items():
            at = (*path, key)
            in_pool = len(at) > _POOL_DEPTH and at[1] == "pools"
            is_block = isinstance(base.get(key), Mapping) or (at[1:2] == ("pools",) and not in_pool)
            if value is None and key in base and is_block and _left_empty(entry.node, at):
                # Commenting out a block's last setting must not delete a pool, or open an endpoint.
                message = (
                    f"{key} is inherited, and has no value here; write null to remove it, or {{}} to keep it"
                )
                self.findings.append(entry.error("empty-value", message, at))
            elif value is not None or key not in base or in_pool:
                merged[key] = self._merge(base.get(key), value, entry, at)
            else:
                del merged[key]
        return merged

    def holder(self, path: KeyPath) -> Entry:
        """The entry whose value at `path` counts. If none has one, that of the nearest block above it."""
        path = reach(self.value, path)[0]
        holders = (entry for entry in reversed(self.entries) if entry.value is not None)
        return next((entry for entry in holders if reach(entry.value, path)[0] == path), self.entries[-1])

    def locate(self, finding: Finding) -> Located:
        return self.holder(finding.path).locate(finding)


def _left_empty(node: YamlNode | None, path: KeyPath) -> bool:
    for part in path:
        node = node.get(part) if node else None
    return node is not None and node.unquoted == ""
