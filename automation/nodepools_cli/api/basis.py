"""What a plan was made from, so that `up` deploys that or nothing."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nodepools.run import approval
from nodepools.spec import UserError, catalog, config_file, stackfile
from nodepools.spec.stackfile import StackFile
from nodepools_cli.project_files import files_below


def of_files(config: StackFile, environment: Mapping[str, str], *, sandbox: bool) -> str:
    """A digest of the project's values. A comment, or the engine's rewriting of a file, is no change."""
    folder = stackfile.project_dir(config.path).resolve()
    own = _values(config.path)
    return approval.digest(
        [
            [str(folder), sandbox],
            {key: cluster.spec.model_dump(warnings=False) for key, cluster in config.clusters.items()},
            sorted((error.code, error.message) for error in config.errors),
            [own.get("config"), own.get("environment")],
            [_values(folder / name) for name in catalog.PROJECT_FILES],
            config.policy_config.policies if config.policy_config else None,
            [_source(path) for path in files_below(folder) if path.suffix == ".py"],
            {name: value for name, value in environment.items() if name.startswith("PULUMI_OPTION_")},
        ]
    )


def _source(path: Path) -> tuple[str, str | None]:
    """A Python file's digest. The program and the policy pack may import any file of the project."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return str(path), None
    with path.open("rb") as file:
        return str(path), hashlib.file_digest(file, "sha256").hexdigest()


def _values(path: Path) -> dict[str, object]:
    """A YAML file's values, with each `secure:` value as its ciphertext."""
    with suppress(UserError):
        if isinstance(found := config_file.read(path).document.root.plain(), dict):
            return found
    return {}
