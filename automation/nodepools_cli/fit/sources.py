"""Finds the files that paths stand for, and reads them up to a limit."""

import os
import sys
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from nodepools.spec import UserError, files
from nodepools_cli.fit import limits, parsing

STDIN = "<stdin>"
_MANIFESTS = (".yaml", ".yml", ".json")
_TEMPLATES = (".jsonnet", ".cue", ".gotmpl")
_TEMPLATE_OF_MANIFEST = (".j2", ".jinja", ".jinja2", ".tpl", ".tmpl", ".template", ".erb", ".in", ".envsubst")
_RECIPES = ("chart", "kustomization", "helmfile")
_NO_BEARING_ON_PODS = {
    "apiVersion", "kind", "metadata", "resources", "images", "configMapGenerator", "secretGenerator",
    "generatorOptions",
}  # fmt: skip


class Sources:
    """One run's input."""

    def __init__(self) -> None:
        self._bytes_left, self._entries = limits.BYTES, 0

    def of(self, path: str | Path) -> Iterator[tuple[str, bytes | None]]:
        """The name and content of each file at a path or `-`. A template for another tool is not read."""
        name = STDIN if str(path) == "-" else str(path)
        try:
            if name == STDIN:
                if sys.stdin is None:
                    raise UserError("standard input is closed; pipe the manifests in, or give a file")
                yield STDIN, self._read(sys.stdin.buffer)
                return
            found = sorted(self._search(Path(path))) if Path(path).is_dir() else [Path(path)]
            templates = set(filter(_is_template, found))
            listed = {*found, *(folder for file in found for folder in file.parents)} if templates else set()
            idle = {file for file in templates if _only_lists(file, listed)}
            found = [file for file in found if file not in idle]
            if sum(file.stat().st_size for file in set(found) - templates) > self._bytes_left:
                raise files.TooLarge(limits.BYTES)
            for file in found:
                yield str(file), None if file in templates else self._read(file)
        except files.TooLarge:
            raise UserError(
                f"{name}: the manifests are larger than {limits.BYTES // limits.MIB} MiB in all, which is "
                f"the limit; {limits.LESS}"
            ) from None
        except OSError as error:
            where = error.filename or name
            raise UserError(f"{where}: {error.strerror}; give a file, a directory, or -") from error

    def _read(self, source: Path | BinaryIO) -> bytes:
        content = files.read_bytes(source, self._bytes_left)
        self._bytes_left -= len(content)
        return content

    def _search(self, root: Path) -> Iterator[Path]:
        """The manifests and templates under a folder. Links are followed, and each folder is entered once."""
        waiting, seen = [root], set[Path]()
        while waiting:
            folder = waiting.pop()
            if (real := folder.resolve()) in seen:
                continue
            seen.add(real)
            with os.scandir(folder) as entries:
                paths = sorted(self._visible(root, entries))
            for path in paths:
                if path.is_dir():
                    waiting.append(path)
                elif path.suffix.lower() in _MANIFESTS or _is_template(path):
                    if path.exists() and not path.is_file():  # Opening a pipe could wait for ever.
                        raise UserError(f"{path}: this is not a regular file; remove it, or name it itself")
                    yield path

    def _visible(self, root: Path, entries: Iterable[os.DirEntry[str]]) -> Iterator[Path]:
        for entry in entries:
            self._entries += 1
            if self._entries > limits.FILES:
                raise UserError(
                    f"{root}: there are more than {limits.FILES:,} files here, which is the limit; "
                    "give the folder that has the manifests"
                )
            if not entry.name.startswith("."):
                yield Path(entry.path)


def _is_template(file: Path) -> bool:
    suffix, stem = file.suffix.lower(), file.stem.lower()
    return (
        suffix in _TEMPLATES
        or (suffix in _TEMPLATE_OF_MANIFEST and stem.endswith(_MANIFESTS))
        or (suffix in (".yaml", ".yml") and stem in _RECIPES and file.is_file() and _lacks_manifests(file))
    )


def _only_lists(file: Path, listed: Container[Path]) -> bool:
    """Whether it is a kustomization that changes no pod, and names only what is read anyway."""
    if file.stem.lower() != "kustomization":
        return False
    try:
        (value,) = islice(parsing.values(str(file), files.read_bytes(file, limits.MIB), limits.Budget()), 2)
    except (UserError, ValueError, files.TooLarge):
        return False
    if not (isinstance(recipe := value.content, dict) and recipe.keys() <= _NO_BEARING_ON_PODS):
        return False
    names = recipe.get("resources")
    return isinstance(names, list) and all(file.parent / str(name) in listed for name in names)


def _lacks_manifests(file: Path) -> bool:
    """Whether a file with a recipe's name is one. Rendered output is often saved under such names too."""
    with file.open("rb") as stream:
        lines = stream.read(limits.MIB).splitlines()
    versions = [line for line in lines if line.startswith(b"apiVersion:")]
    has_kind = any(line.startswith(b"kind:") for line in lines)
    return not (has_kind and versions) or b"kustomize.config.k8s.io" in versions[0]
