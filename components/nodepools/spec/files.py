"""Reading a user's file, with a limit on its size."""

from pathlib import Path
from typing import BinaryIO


class TooLarge(Exception):
    """The input goes on past its limit. The caller adds which input it is, and what to do."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"larger than {limit:,} bytes")


def read_bytes(source: Path | BinaryIO, limit: int) -> bytes:
    """All of a file or a stream, which may be endless. Raises TooLarge or OSError."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return read_bytes(file, limit)
    data = source.read(limit + 1)
    if len(data) > limit:
        raise TooLarge(limit)
    return data
