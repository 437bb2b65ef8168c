"""The mistakes for which the program refuses a config, as it hands them to the command."""

import json
from pathlib import Path

_FILE = "findings"


def save(folder: str, error: str, findings: list[str]) -> None:
    Path(folder, _FILE).write_text(json.dumps({error: findings}), encoding="utf-8")


def load(folder: Path) -> dict[str, list[str]]:
    """The findings, by the text of the error that lists them.

    They stand in for that very text only, so they never show what the engine has blanked out of its log.
    """
    file = folder / _FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
