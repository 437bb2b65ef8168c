"""What every request to a cloud goes through: the journal, the faults and one transaction."""

import fcntl
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nodepools_sandbox.control_plane.keeper import try_lock
from nodepools_sandbox.errors import CloudError, SandboxError
from nodepools_sandbox.exec_plugins import PluginProcess
from nodepools_sandbox.faults import Fault, Faults, Target
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record, Store

if TYPE_CHECKING:
    from nodepools_sandbox.kube.service import Kubernetes

ROLES = ("deployer", "reviewer", "admin")
# The status and code with which each cloud reports each fault.
_ERRORS = {
    "throttle": (
        "Too many requests. Retry later.",
        (429, "Throttled"),
        (429, "ThrottlingException"),
        (429, "too_many_requests"),
    ),
    "server-error": (
        "The server met an internal error.",
        (500, "InternalServerError"),
        (500, "ServerException"),
        (500, "server_error"),
    ),
    "busy": (
        "Another operation is in progress.",
        (409, "OperationNotAllowed"),
        (409, "ResourceInUseException"),
        (409, "conflict"),
    ),
    "credential-refused": (
        "The credential was refused.",
        (401, "InvalidAuthenticationToken"),
        (403, "UnrecognizedClientException"),
        (401, "unauthorized"),
    ),
    "quota": (
        "The new nodes would exceed the account's quota.",
        (400, "QuotaExceeded"),
        (400, "ResourceLimitExceededException"),
        (422, "unprocessable_entity"),
    ),
    "fail-late": (
        "The operation was accepted, and then failed.",
        (200, "InternalOperationError"),
        (200, "NodeCreationFailure"),
        (200, "error"),
    ),
}


def fault_error(cloud: str, kind: str) -> CloudError:
    """The error with which that cloud would report the fault."""
    message, azure, aws, digitalocean = _ERRORS[kind]
    return CloudError(*{"azure": azure, "aws": aws}.get(cloud, digitalocean), message)


class LateFailure(CloudError):
    """The operation failed, but left its resource behind."""

    def __init__(self, record: Record, error: CloudError) -> None:
        super().__init__(error.status, error.code, error.message)
        self.record = record


class OverQuota(CloudError):
    """Raised inside a transaction, so the rollback also undoes the record that the fault fired."""

    def __init__(self, cloud: str, operation: str, target: Target) -> None:
        error = fault_error(cloud, "quota")
        super().__init__(error.status, error.code, error.message)
        self.operation, self.target = operation, target


@dataclass(frozen=True)
class Entry:
    """One line of the journal."""

    operation: str  # create, update, delete, read; or hold, roll, delete-node
    type: str
    name: str
    role: str = ""  # "pool", "cluster" or neither
    via: str = ""  # pulumi, http, hand or karpenter
    identity: str = ""  # on AWS, the caller's ARN
    profile: str = ""
    region: str = ""
    start: float = 0
    end: float | None = None
    error: str = ""
    detail: Props = field(default_factory=dict)
    id: int = 0


def _minute_seconds() -> float:
    """How long a minute of a roll's timeouts and pauses lasts."""
    text = os.environ.get("NODEPOOLS_SANDBOX_MINUTE_SECONDS") or "1"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 60:
        raise SandboxError(f"NODEPOOLS_SANDBOX_MINUTE_SECONDS is {text!r}. Give a number above 0, up to 60.")
    return seconds


def _role() -> str:
    """Whose rights this command has, in the clouds and in their clusters."""
    role = os.environ.get("NODEPOOLS_SANDBOX_ROLE") or ROLES[0]
    if role not in ROLES:
        raise SandboxError(f"NODEPOOLS_SANDBOX_ROLE is {role!r}. Choose from: {', '.join(ROLES)}.")
    return role


class World:
    """One command's connection to the clouds."""

    kube: "Kubernetes"

    def __init__(self, root: Path, catalog: Path) -> None:
        self.root, self.catalog = root, catalog
        self.minute_seconds = _minute_seconds()
        self.role = _role()
        self.store = Store(root / "clouds.db")
        self.faults = Faults(self.store)
        self.closing = threading.Event()

    @contextmanager
    def claim(self, name: str, *, shared: bool = False) -> Iterator[bool]:
        """Mark something busy, or yield False if it is. As a file lock, it goes with a killed command."""
        path = self.root / "busy" / hashlib.sha256(name.encode()).hexdigest()[:16]
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as file:
            try:
                yield try_lock(file.fileno(), fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)


@dataclass
class Call:
    """One request: who makes it, and what is left to do once it has taken effect."""

    world: World
    cloud: str
    via: str = "pulumi"
    config: Props = field(default_factory=dict)  # the provider's
    identity: str = ""
    profile: str = ""
    account: str = ""
    region: str = ""
    waiting: Callable[[], bool] = lambda: True  # whether the client is still there
    process: PluginProcess = field(default_factory=PluginProcess)  # the provider's
    memo: Props = field(default_factory=dict)
    afterwards: list[Callable[[], object]] = field(default_factory=list)

    @property
    def store(self) -> Store:
        return self.world.store

    def _entry(self, operation: str, target: Target) -> Props:
        caller = {"via": self.via, "identity": self.identity, "profile": self.profile, "region": self.region}
        return {"operation": operation, **vars(target), **caller, "start": time.time()}

    def note(self, operation: str, target: Target, **detail: object) -> None:
        """Add an event with no duration to the journal."""
        self.store.write("journal", self._entry(operation, target) | {"end": time.time(), "detail": detail})

    def fires(self, kind: str, operation: str, target: Target, when: str = "before") -> Fault | None:
        """The fault of this kind that fires, if any. None fires for a change made by hand."""
        return None if self.via == "hand" else self.world.faults.fire(kind, operation, target, when)

    @contextmanager
    def operation(
        self, operation: str, target: Target, guard: AbstractContextManager[object] | None = None
    ) -> Iterator[None]:
        """Journal an operation, and carry out the block, all or nothing, unless a fault stops it."""
        entry = self._entry(operation, target)
        id_ = self.store.write("journal", entry)
        try:
            for kind in ("credential-refused", "throttle", "server-error", "busy"):
                if self.fires(kind, operation, target):
                    raise fault_error(self.cloud, kind)
            with guard or nullcontext():
                if delay := self.fires("delay", operation, target):
                    self.world.closing.wait(delay.seconds)
                if not self._hold(operation, target, "before"):
                    raise CloudError(499, "Canceled", "The client went away.")
                with self.commit():
                    yield
            self._hold(operation, target, "after")
        except CloudError as error:
            entry["error"] = str(error)
            raise
        finally:
            self.store.write("journal", entry | {"end": time.time()}, id_)

    @contextmanager
    def commit(self) -> Iterator[None]:
        """Run the block in a transaction, then the callbacks that it added to `afterwards`."""
        self.afterwards.clear()
        try:
            with self.store.transaction():
                yield
        except OverQuota as error:
            self.fires("quota", error.operation, error.target)
            raise
        while self.afterwards:
            self.afterwards.pop(0)()

    def _hold(self, operation: str, target: Target, when: str) -> bool:
        """Wait until a matching hold is cleared. False if the client went away first."""
        fault = self.fires("hold", operation, target, when)
        if not fault:
            return True
        self.note("hold", target, held=operation, when=when)
        while self.waiting() and not self.world.closing.wait(0.05):
            if not self.world.faults.stands(fault.id):
                return self.waiting()
        return False
