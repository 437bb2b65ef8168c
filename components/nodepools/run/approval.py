"""Holds an update to the config of its plan, even if a file changes just before the engine reads it."""

import hashlib
import json
import os
from pathlib import Path

from nodepools.run.report import REPORT_DIR
from nodepools.spec import UserError

APPROVED_CONFIG = "NODEPOOLS_APPROVED_CONFIG"
"""The command sets it to the digest that the program saved in the preview."""
CHANGED = "nothing was changed, as the config is no longer the one that was planned; make a new plan"
_FILE = "config.digest"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def check(clusters: object) -> None:
    """In the program: tell the command what it was given, and raise UserError if that was not approved."""
    found = digest(clusters)
    if folder := os.environ.get(REPORT_DIR):
        Path(folder, _FILE).write_text(found, encoding="utf-8")
    if (approved := os.environ.get(APPROVED_CONFIG)) and approved != found:
        raise UserError(CHANGED)


def saved_digest(folder: Path) -> str:
    """Empty for a program that takes its clusters from elsewhere than config."""
    path = folder / _FILE
    return path.read_text(encoding="utf-8") if path.exists() else ""
