"""Owners, generations and the names made from them.

Every result here is a promise: a release that changes one replaces users' pools.
"""

import hashlib
import json
import re
import string
from typing import Any

from pydantic import BaseModel

_DIGITS = string.digits + string.ascii_lowercase


def short_hash(value: Any, length: int = 4) -> str:
    number = int.from_bytes(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest())
    return "".join(_DIGITS[number // 36**place % 36] for place in range(length))


def default_owner(project: str, stack: str, key: str) -> str:
    return short_hash([project, stack, key], 8)


def minor(version: str) -> tuple[int, ...]:
    """`1.35.2-do.1` as `(1, 35)`; empty for what is no version."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", version)
    return tuple(map(int, match.groups())) if match else ()


def is_release_of(version: str | None, wanted: str | None) -> bool:
    """Whether `version` is `wanted`, or one of its patches."""
    return f"{version}.".startswith(f"{wanted}.")


def plain(value: Any) -> Any:
    """A setting as JSON data. Blocks leave out their defaults, so that a new key changes no hash."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def slug(key: str, limit: int = 35) -> str:
    """A key as a lower-case DNS label."""
    return re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-")[:limit].rstrip("-") or "pool"
