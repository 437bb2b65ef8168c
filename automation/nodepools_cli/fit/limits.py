"""How much one run reads and places. Together these keep it within 2 GB of memory."""

import sys
from typing import Any

from nodepools.spec import UserError

MIB = 2**20
BYTES = 256 * MIB
FILES = 100_000
"""In the folders that are searched, of any type."""
OBJECTS = 200_000
OBJECT_BYTES = 16 * MIB
"""Kubernetes stores no object over 1.5 MiB, but indentation can make its text several times as long."""
OBJECT_VALUES = 500_000
YAML_VALUES = 20_000_000
KEPT_VALUES = 5_000_000
DEPTH = 150
NODE_TERMS = 1000
PODS = 30_000
POD_BYTES = 2000
"""A pod counts once more for each time that its labels and scheduling rules are this long."""
NODES = 10_000

LESS = "give only the workloads and what they need, or one namespace at a time"
_TEXT_PER_VALUE = 64


def weight(text: str) -> int:
    """How many values a text counts as."""
    return 1 + len(text) // _TEXT_PER_VALUE


class Budget:
    """Counts the objects that are read, and the values that stay in memory."""

    def __init__(self, fix: str = LESS) -> None:
        self._fix = fix
        self._objects = self._values = 0

    def count(self, source: str) -> None:
        self._objects += 1
        if self._objects > OBJECTS:
            raise UserError(
                f"{source}: there are more than {OBJECTS:,} objects, which is the limit; {self._fix}"
            )

    def keep(self, value: Any, source: str, depth: int = 0) -> Any:
        """A copy that shares its texts with the other copies."""
        self._values += weight(value) if isinstance(value, str) else 1
        if self._values > KEPT_VALUES:
            raise UserError(f"{source}: the workloads pass the limit of {KEPT_VALUES:,} values; {self._fix}")
        if depth > DEPTH:
            raise UserError(f"{source}: nested too deeply, past the limit of {DEPTH} levels; flatten it")
        if isinstance(value, str):
            return sys.intern(value)
        if isinstance(value, dict):
            return {self.keep(key, source): self.keep(each, source, depth + 1) for key, each in value.items()}
        if isinstance(value, list):
            return [self.keep(each, source, depth + 1) for each in value]
        return value
