"""Starts the command as a process of its own, and looks at processes."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

UP = ("-m", "nodepools_cli", "up", "--all")


@contextmanager
def started(*arguments, stdin=subprocess.DEVNULL):
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            kill_family(process)


def kill_family(process):
    """Kill a child and all that it started. Once it has been waited for, its pid may be a stranger's."""
    if process.poll() is not None:
        return
    first = psutil.Process(process.pid)
    for each in [first, *first.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def finish(process, status):
    text = process.communicate(timeout=300)[0]
    assert process.returncode == status and "Traceback" not in text, text
    return text


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
