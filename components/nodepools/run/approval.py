"""Holds an update to the config of its plan, even if a file changes just before the engine reads it."""

import hashlib
import json
from pathlib import Path

from nodepools.run.kind import Request
from nodepools.spec import UserError

CHANGED = "nothing was changed, as the config is no longer the one that was planned; make a new plan"
_FILE = "config.digest"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def check(clusters: object, request: Request) -> None:
    """In the program: tell the command what it was given, and raise UserError if that was not approved."""
    found = digest(clusters)
    if request.report_dir:
        Path(request.report_dir, _FILE).write_text(found, encoding="utf-8")
    if request.approved_config and request.approved_config != found:
        raise UserError(CHANGED)


def saved_digest(folder: Path) -> str:
    """Empty for a program that takes its clusters from elsewhere than config."""
    path = folder / _FILE
    return path.read_text(encoding="utf-8") if path.exists() else ""
