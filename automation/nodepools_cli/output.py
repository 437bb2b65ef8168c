"""Keeps control characters in users' text out of everything that the command prints."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        """Every control character but the line feed is written as an escape."""
        if text.replace("\n", "").isprintable():
            return self.stream.write(text)
        from nodepools.spec.hints import printable

        self.stream.write(printable(text, keep="\n"))
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def isatty(self) -> bool:
        """False, so that no library writes colours which would then be escaped."""
        return False


@contextmanager
def escaped() -> Iterator[None]:
    """Escape whatever is written to standard output and standard error."""
    for stream in (sys.stdout, sys.stderr):
        # A pipe on Windows, or the C locale, lacks characters such as those of a bar.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    with redirect_stdout(_Escaping(sys.stdout)), redirect_stderr(_Escaping(sys.stderr)):
        yield


def unescaped(stream: TextIO) -> TextIO:
    """The real stream, for a writer that adds colours or picks the encoding. It must escape text itself."""
    return stream.stream if isinstance(stream, _Escaping) else stream
