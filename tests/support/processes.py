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
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def finish(process, status):
    text = process.communicate(timeout=300)[0]
    assert process.returncode == status and "Traceback" not in text, text
    return text


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
