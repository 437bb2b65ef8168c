"""Pulumi's own settings in a project's Pulumi.yaml."""

from contextlib import suppress
from pathlib import Path

from nodepools.spec import UserError, catalog, config_file


def setting(folder: Path, block: str, key: str) -> str:
    """Of the project that `folder` is in. Empty if it is not set."""
    for name in catalog.PROJECT_FILES:
        with suppress(UserError):
            found = config_file.read(catalog.project_dir(folder) / name).document.root.get(block)
            node = found.get(key) if found else None
            return node.value if node and isinstance(node.value, str) else ""
    return ""
