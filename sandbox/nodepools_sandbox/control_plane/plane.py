"""A command's share in one control plane: etcd, the API server, the scheduler and the controllers."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from nodepools_sandbox.control_plane import keeper, programs
from nodepools_sandbox.control_plane.api import Api
from nodepools_sandbox.control_plane.pki import Pki
from nodepools_sandbox.errors import SandboxError

_START_SECONDS = 180
_ATTEMPTS = 3  # another program can take the chosen port before the API server does


class ControlPlane:
    """Keeps the control plane whose data is in `folder` alive until `close`. Not thread-safe."""

    def __init__(self, folder: Path, pki: Pki, dry_run: programs.DryRun | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder, self._pki, self._dry_run = folder, pki, dry_run
        self._api: Api | None = None
        self._users = self._open(keeper.USERS)
        self._alive = self._open(keeper.ALIVE)
        fcntl.flock(self._users, fcntl.LOCK_SH)

    def connect(self) -> Api:
        """Start the control plane unless some command has, and wait until it is ready."""
        deadline, attempts = time.monotonic() + _START_SECONDS, 0
        while time.monotonic() < deadline:
            # The keeper inherits this lock, so it is free exactly when nothing runs.
            with self._open(keeper.ALIVE) as alive:
                if keeper.try_lock(alive.fileno()):
                    if (attempts := attempts + 1) > _ATTEMPTS:
                        break
                    self._launch(alive.fileno())
                    deadline = time.monotonic() + _START_SECONDS
            with suppress(FileNotFoundError):
                port = int((self._folder / keeper.PORT).read_text())
                if self._api is None or self._api.port != port:
                    self._api = Api(port, self._pki)
                return self._api
            time.sleep(0.02)
        log = (self._folder / keeper.LOG).read_text(errors="replace").splitlines()
        raise SandboxError("\n".join(["The local Kubernetes did not start. Its log ends:", *log[-5:]]))

    def close(self) -> None:
        """Let go. The last command to do so waits until the processes have ended."""
        if self._api:
            self._api.close()
        with self._users:
            last = keeper.try_lock(self._users.fileno())
        deadline = time.monotonic() + 5  # a new command may claim the control plane meanwhile
        with self._alive:
            while last and not keeper.try_lock(self._alive.fileno()) and time.monotonic() < deadline:
                time.sleep(0.01)

    def _open(self, name: str) -> TextIO:
        try:
            return (self._folder / name).open("a")
        except OSError as error:
            raise SandboxError(f"Cannot use the cluster's folder: {error}") from error

    def _launch(self, alive: int) -> None:
        (self._folder / keeper.PORT).unlink(missing_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        plan = programs.prepare(self._folder, self._pki, port, self._dry_run)
        # Less garbage collection starts Kubernetes sooner, but a dry run can hold tens of thousands of pods.
        # Near that many, it collects sooner, so as to stay within 2 GB of address space.
        heap = {"GOGC": "100", "GOMEMLIMIT": "550MiB"} if self._dry_run else {"GOGC": "200"}
        with (self._folder / keeper.LOG).open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, json.dumps(plan | {"alive": alive})],
                cwd=self._folder,
                # Each of malloc's arenas takes 64 MB of address space, and Go has no use for them.
                env={**heap, "MALLOC_ARENA_MAX": "1", "PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive],
                start_new_session=True,  # Ctrl-C in one terminal must not stop it for another
            )
        threading.Thread(target=process.wait, daemon=True).start()


@contextmanager
def temporary_control_plane(dry_run: programs.DryRun) -> Iterator[Api]:
    """A control plane that keeps nothing."""
    with tempfile.TemporaryDirectory(prefix="nodepools-") as scratch:
        pki = Pki.ensure(Path(scratch, "pki"))
        with closing(ControlPlane(Path(scratch, "cluster"), pki, dry_run)) as plane:
            yield plane.connect()
