"""Which stacks to check when `validate` is given a file or a folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodepools.spec import UserError, catalog, policy_config, stackfile
from nodepools_cli.project_files import files_below


def _affects_whole_project(path: Path) -> bool:
    is_policy_file = path.suffix == ".json" and path.absolute().parent.name == policy_config.FOLDER
    if is_policy_file:
        return policy_config.has_pack(path.absolute().parents[1])
    return path.name in (*catalog.PROJECT_FILES, catalog.OWN_FILE) and path.is_file()


def by_path(path: Path) -> list[Path]:
    """A file that no stack reads is checked as a stack file itself. Raises UserError."""
    if _affects_whole_project(path):
        return stackfile.project_stack_files(path.parent)
    if path.is_dir():
        if files := stackfile.project_stack_files(path):
            return files
        raise UserError(
            f"there is no Pulumi.<stack>.yaml in {path.absolute()}; name a file, or run `nodepools init`"
        )
    if stackfile.STACK_FILE.fullmatch(path.name):
        return [path]
    for folder in (path.parent, Path()):
        stacks = stackfile.project_stack_files(folder)
        if readers := [stack for stack in stacks if _extends_any(stack, [path])]:
            return readers
    return [path]


def by_commit(changed: Sequence[Path]) -> list[Path]:
    """The paths to check for a commit. A shared file may serve any project below the current folder."""
    own = [
        path for path in changed if stackfile.STACK_FILE.fullmatch(path.name) or _affects_whole_project(path)
    ]
    return [*own, *(stack for stack in _stacks_below() if _extends_any(stack, changed, or_missing=True))]


def _extends_any(stack: Path, files: Sequence[Path], *, or_missing: bool = False) -> bool:
    """`or_missing` is for a hook, which is not told of the files that a commit deletes."""
    wanted = set(map(os.path.realpath, files))
    return any(
        os.path.realpath(path) in wanted or (or_missing and not os.access(path, os.F_OK))
        for path in stackfile.shared_files(stack)
    )


def _stacks_below() -> Iterator[Path]:
    return (path for path in files_below(Path()) if stackfile.STACK_FILE.fullmatch(path.name))
