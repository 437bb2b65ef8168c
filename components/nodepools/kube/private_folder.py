"""A temporary folder for credentials, which is deleted even if this process is killed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# The engine ends the program on the spot when a run fails or is cancelled. This process outlives it: once its
# input closes, it ends the given process with all that it started, and deletes the credentials.
_CLEAN_UP = """
import contextlib, os, shutil, signal, sys
if pid := sys.stdin.read():
    with contextlib.suppress(OSError):
        os.killpg(int(pid), signal.SIGKILL) if os.name == "posix" else os.kill(int(pid), signal.SIGTERM)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
_TO_START_PYTHON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT")


@contextmanager
def private_folder() -> Iterator[tuple[Path, Callable[[subprocess.Popen[bytes]], None]]]:
    """A folder, and a function that takes one process. Both are gone after the block, or if we are killed."""
    started: list[subprocess.Popen[bytes]] = []

    def end_with_it(process: subprocess.Popen[bytes]) -> None:
        assert cleaner.stdin
        cleaner.stdin.write(str(process.pid).encode())
        started.append(process)

    folder = tempfile.mkdtemp(prefix="nodepools-")
    try:
        with subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEAN_UP, folder],
            env={name: os.environ[name] for name in _TO_START_PYTHON if name in os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        ) as cleaner:
            yield Path(folder), end_with_it
    finally:
        for process in started:
            process.kill()
            process.wait()
