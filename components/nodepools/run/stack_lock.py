"""Who holds a stack: the engine by its lock, and a guardian while it cleans up after a run."""

import hashlib
import json
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

import psutil

_HOLDER = re.compile(r"created by (\S*)@(\S+) \(pid (\d+)\) at (\S+)")
_HOST_PID_NAMESPACE = "pid:[4026531836]"
"""Linux gives the first namespace this number on every machine."""


@dataclass(frozen=True)
class Holder:
    """A run that has locked a stack on a self-managed backend."""

    user: str
    host: str
    pid: int
    since: str

    @classmethod
    def named_in(cls, error: str) -> list[Self]:
        """From the engine's refusal of a locked stack."""
        return [cls(user, host, int(pid), since) for user, host, pid, since in _HOLDER.findall(error)]

    @property
    def is_dead(self) -> bool:
        """True only if that is certain, which takes a run on this machine whose process we could see."""
        try:
            since = datetime.fromisoformat(self.since).timestamp()
            if self.host != socket.gethostname() or self.pid <= 0 or not self._would_be_seen(since):
                return False
        except (ValueError, OSError, psutil.Error):
            return False
        try:
            process = psutil.Process(self.pid)
            number_reused = process.create_time() > since + 1 and "pulumi" not in process.name()
            return bool(number_reused or process.status() == psutil.STATUS_ZOMBIE)
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)

    def _would_be_seen(self, since: float) -> bool:
        """A system may hide other users' processes, and containers can share a host name."""
        if psutil.Process().username() not in (self.user, "root"):
            return False
        if sys.platform != "linux" or str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE:
            return True
        return bool(psutil.Process(1).create_time() <= since)

    def __str__(self) -> str:
        return f"created by {self.user}@{self.host} (pid {self.pid}) at {self.since}"


@dataclass(frozen=True)
class StackLock:
    """One stack's lock. Only a backend in local files shows it to us; any other shows it to the engine."""

    backend: str
    """The backend's URL, with an absolute path if it is local. Empty if there is none."""
    project: str
    stack: str

    @classmethod
    def find(cls, folder: Path, project: str, stack: str, environment: Mapping[str, str]) -> Self:
        """As an engine in this folder, with this environment, would."""
        from nodepools.spec.config_file import project_setting  # Slow to load, and no guardian needs it.

        url = environment.get("PULUMI_BACKEND_URL") or project_setting(folder, "backend", "url")
        url = url or _login(environment)
        if url.startswith("file://"):
            path = os.path.expanduser(url.removeprefix("file://").partition("?")[0])  # noqa: PTH111
            url = f"file://{(folder / path).resolve()}"
        return cls(url, project, stack.rpartition("/")[2])

    @property
    def is_in_service(self) -> bool:
        """Whether the backend is Pulumi Cloud, which has no locks but knows of an update in progress."""
        return self.backend.startswith(("https://", "http://"))

    def holders(self) -> list[Holder]:
        return [holder for _, holder in self._files()]

    def remove_dead(self) -> None:
        """Remove each lock whose run is certain to be dead, and no other."""
        for path, holder in self._files():
            if holder.is_dead:
                with suppress(OSError):
                    path.unlink()

    def _files(self) -> Iterator[tuple[Path, Holder]]:
        if not self.backend.startswith("file://"):
            return
        locks = Path(self.backend.removeprefix("file://"), ".pulumi", "locks")
        # The second is the layout of a backend from before stacks were kept by project.
        for folder in (locks / "organization" / self.project / self.stack, locks / self.stack):
            for path in folder.glob("*.json"):
                with suppress(OSError, ValueError, KeyError, TypeError):  # It is being written, or has gone.
                    lock = json.loads(path.read_bytes())
                    holder = Holder(lock["username"], lock["hostname"], int(lock["pid"]), lock["timestamp"])
                    yield path, holder

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """While this lasts, `wait_for_clean_up` waits, in any process of this user on this machine."""
        mark = Path(tempfile.gettempdir(), f"{self._mark_prefix}{os.getpid()}")
        with suppress(OSError):
            mark.touch(0o600, exist_ok=False)
        try:
            yield
        finally:
            with suppress(OSError):
                mark.unlink()

    def is_being_cleaned_up(self) -> bool:
        for mark in Path(tempfile.gettempdir()).glob(f"{self._mark_prefix}*"):
            with suppress(OSError, ValueError, psutil.Error):
                process = psutil.Process(int(mark.name.removeprefix(self._mark_prefix)))
                is_its_maker = process.create_time() <= mark.stat().st_mtime + 60
                if is_its_maker and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def wait_for_clean_up(self, seconds: float, give_up: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while self.is_being_cleaned_up() and time.monotonic() < end and not give_up():
            time.sleep(0.05)

    @property
    def _mark_prefix(self) -> str:
        digest = hashlib.sha256(f"{self.backend} {self.project} {self.stack}".encode()).hexdigest()
        return f".nodepools-clean-up-{digest[:16]}-"


def _login(environment: Mapping[str, str]) -> str:
    """Where `pulumi login` last went."""
    home = environment.get("PULUMI_CREDENTIALS_PATH") or environment.get("PULUMI_HOME")
    with suppress(OSError, ValueError, AttributeError, RuntimeError):
        path = Path(home or Path.home() / ".pulumi", "credentials.json")
        return str(json.loads(path.read_bytes()).get("current") or "")
    return ""
