"""Reading a user's file as text, with a limit on its size."""

import codecs
from pathlib import Path
from typing import BinaryIO


class TooLarge(Exception):
    """The input goes on past its limit. The caller adds which input it is, and what to do."""

    def __init__(self, limit: int, things: str = "bytes") -> None:
        super().__init__(f"larger than {limit:,} {things}")


def read_bytes(source: Path | BinaryIO, limit: int) -> bytes:
    """All of a file or a stream, which may be endless. Raises TooLarge or OSError."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return read_bytes(file, limit)
    data = source.read(limit + 1)
    if len(data) > limit:
        raise TooLarge(limit)
    return data


def decode(data: bytes) -> str:
    """A file's text, read as Pulumi reads a stack file. Raises UnicodeError.

    `json.detect_encoding` would also take UTF-32, and UTF-16 with no byte order mark, which Pulumi does not.
    """
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")
