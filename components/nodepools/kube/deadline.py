"""Waiting and retrying, within a deadline."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from nodepools.spec import UserError

T = TypeVar("T")


class Transient(UserError):
    """A failure that may pass: throttling, a busy cluster, a server error, a lost connection."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Busy(Transient):
    """The server is there, but it is slow or answered with an error that may pass."""


def seconds(retry_after: str | None) -> float:
    """A Retry-After header's wait; 0 if it has none in seconds."""
    return float(retry_after) if retry_after and retry_after.isdigit() else 0


def monotonic() -> float:
    return time.monotonic()


def now() -> float:
    """The time of day, to compare with Kubernetes' timestamps."""
    return time.time()


class Deadline:
    """A deadline that progress renews, with pauses that grow while there is none."""

    def __init__(self, minutes: float, say: Callable[[str], None]) -> None:
        self.minutes, self.say = minutes, say
        self.renew()

    def renew(self) -> None:
        self._since = time.monotonic()

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    @property
    def over(self) -> bool:
        return self.waited > self.minutes * 60

    async def pause(self, at_least: float = 0) -> None:
        await asyncio.sleep(max(at_least, min(0.2 + self.waited / 10, 10)))

    async def keep_waiting(self, problem: str, fix: str, status: str = "") -> None:
        """One turn of a wait. Once the time is over, it raises UserError with the `problem` and its `fix`."""
        if self.over:
            raise UserError(f"{problem} after {self.minutes:g} minutes; {fix}")
        if status:
            self.say(status)
        await self.pause(1)

    async def retry(self, call: Callable[[], Awaitable[T]], minutes: float | None = None) -> T:
        """Repeat `call` while it fails in a way that may pass, on a deadline of its own."""
        own = Deadline(min(self.minutes, minutes or self.minutes), self.say)
        while True:
            try:
                return await call()
            except Transient as error:
                if own.over:
                    raise UserError(f"{error} (tried for {own.minutes:g} minutes)") from None
                self.say(f"trying again: {error}")
                await own.pause(error.retry_after)
