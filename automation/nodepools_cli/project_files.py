"""Finding a project's files."""

import os
from collections.abc import Iterator
from pathlib import Path

from nodepools.spec import UserError, catalog, stackfile


def stack_file(directory: Path, stack: str) -> Path:
    """`stack` may have an organisation in front, as in `acme/prod`."""
    files, short = stack_files(directory), stack.rpartition("/")[2]
    if short not in files:
        raise UserError(
            f"there is no Pulumi.{short}.yaml in {directory.absolute()}; its stacks are "
            f"{', '.join(files) or 'none'}"
        )
    return files[short]


def stack_files(directory: Path) -> dict[str, Path]:
    """Each stack's file, by the stack's name."""
    if not any((directory / name).is_file() for name in catalog.PROJECT_FILES):
        raise UserError(
            f"there is no Pulumi.yaml in {directory.absolute()}; change to a project's folder, or start "
            "one with `nodepools init`"
        )
    return {path.stem.removeprefix("Pulumi."): path for path in stackfile.project_stack_files(directory)}


def files_below(directory: Path) -> Iterator[Path]:
    """In a steady order, and without hidden folders, virtual environments and node_modules."""
    for folder, folders, files in os.walk(directory):
        is_environment = "pyvenv.cfg" in files
        folders[:] = sorted(
            name for name in folders if not (is_environment or name.startswith(".") or name == "node_modules")
        )
        yield from (Path(folder, name) for name in sorted(files))
