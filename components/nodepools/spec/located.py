"""Findings with their place in a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nodepools.spec.findings import Finding, KeyPath, UserError, dotted
from nodepools.spec.hints import printable
from nodepools.spec.yaml_tree import YamlDocument


@dataclass(frozen=True)
class Located(Finding):
    """A finding in a file. `source` is the line's text, unless that holds a secret."""

    file: Path
    line: int
    source: str = ""
    root: KeyPath = ()
    """What `path` starts from."""

    @property
    def full_path(self) -> str:
        return dotted((*self.root, *self.path))

    def __str__(self) -> str:
        return printable(": ".join(filter(None, (f"{self.file}:{self.line}", self.full_path, self.message))))


class FileError(UserError):
    """Every error in some files, at once."""

    def __init__(self, findings: Iterable[Located]) -> None:
        self.findings = [finding for finding in findings if finding.severity == "error"]
        lines = "".join(f"\n  - {finding}" for finding in self.findings)
        super().__init__(f"these mistakes must be mended first, and nothing was changed:{lines}")


@dataclass(frozen=True)
class Source:
    """A file that has been read."""

    path: Path
    document: YamlDocument

    def locate(self, finding: Finding, line: int, root: KeyPath = ()) -> Located:
        text = "".join(self.document.lines[line - 1 : line])[:300]
        source = "" if re.search(r"\bsecure\W*:", text) else text
        return Located(
            finding.severity, finding.code, finding.path, finding.message, self.path, line, source, root
        )

    def yaml_problems(self) -> list[Located]:
        """What is wrong with the file as YAML, though it could be read."""
        found = []
        for path, line, first in self.document.duplicates:
            message = f"the key {path[-1]} is already on line {first}; rename one, or join them"
            in_clusters = path[:1] == ("config",) and len(path) > 2 and str(path[1]).endswith("clusters")
            root, path = (("clusters",), path[2:]) if in_clusters else ((), path)
            found.append(self.locate(Finding("error", "duplicate-key", path, message), line, root))
        if second := self.document.ignored_from:
            message = "only a file's first document is read; remove the --- above"
            found.append(self.locate(Finding("error", "second-document", (), message), second))
        return found
