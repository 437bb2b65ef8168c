"""Runs a command inside a sandbox, so that the clouds outlast it and it does not outlast them."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

import psutil

from nodepools_sandbox.control_plane.keeper import on_our_death


def run(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
    """Wait for the command, passing on SIGINT, SIGTERM and SIGHUP. Returns its status as a shell would."""
    received: list[int] = []

    def record(number: int, _frame: FrameType | None) -> None:
        received.append(number)

    heeded = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        heeded.append(signal.SIGHUP)
    before = {number: signal.signal(number, record) for number in heeded}
    witness = _Witness()
    try:
        # If we are killed, the command's clouds are gone.
        child = subprocess.Popen(command, cwd=cwd, env=env, preexec_fn=on_our_death(signal.SIGTERM))
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
            if received and child.returncode is None:
                to_the_group, number = witness.was_signalled(), received[-1]
                received.clear()
                if not to_the_group:
                    _signal_family(child.pid, number)
    finally:
        witness.close()
        for each, handler in before.items():
            signal.signal(each, handler)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


class _Witness:
    """An idle process in our process group, which dies of any signal that the whole group gets.

    The command has had such a signal already, as with Ctrl-C. Pulumi would take a second as an order to quit.
    """

    def __init__(self) -> None:
        self._process = self._start()

    def was_signalled(self) -> bool:
        try:
            self._process.wait(0.3)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._process = self._start()
        return True

    def close(self) -> None:
        self._process.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        env = {"PATH": os.environ.get("PATH", os.defpath)}  # none of the user's credentials
        return subprocess.Popen(["cat"], env=env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def _signal_family(root: int, number: int) -> None:
    """Signal a process and its descendants in our group, as a terminal would. A shell passes nothing on."""
    family = [root]
    with suppress(psutil.Error):
        family += [member.pid for member in psutil.Process(root).children(recursive=True)]
    for member in family:
        with suppress(ProcessLookupError, PermissionError):
            if member == root or os.getpgid(member) == os.getpgrp():
                os.kill(member, number)
