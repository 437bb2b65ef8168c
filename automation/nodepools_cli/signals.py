"""Ctrl-C, SIGTERM and SIGHUP: raised at once by default, and put off while Pulumi is at work."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class StopRequest:
    """What the process has been sent while signals are deferred. Any thread may read it."""

    def __init__(self) -> None:
        self.number: int | None = None
        """The first signal."""
        self.forced = False
        """Whether the user pressed Ctrl-C again, to stop without waiting."""
        self._since = 0.0

    def record(self, number: int, _frame: FrameType | None) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        # A wrapper such as `timeout` delivers one signal twice: to its child, and to the process group.
        elif number == signal.SIGINT and time.monotonic() - self._since > 1:
            self.forced = True


_request: StopRequest | None = None


def stop_request() -> StopRequest | None:
    """None unless signals are deferred."""
    return _request


def stopping() -> bool:
    request = _request
    return request is not None and request.number is not None


def forced() -> bool:
    request = _request
    return request is not None and request.forced


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Only the main thread can set handlers. A signal that is ignored, as under `nohup`, stays ignored."""
    numbers = _SIGNALS if _in_main_thread() else []
    previous = {
        number: signal.signal(number, handler)
        for number in numbers
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def raised() -> AbstractContextManager[None]:
    """Each of the signals raises Interrupted, so that `finally` blocks run."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        raise Interrupted(number)

    return _handled_by(interrupt)


@contextmanager
def deferred() -> Iterator[None]:
    """Record a signal in `stop_request()`, and deliver it when the outermost such block ends."""
    global _request
    if _request or not _in_main_thread():
        yield
        return
    request = StopRequest()
    try:
        with _handled_by(request.record):
            _request = request
            try:
                yield
            finally:
                _request = None
    finally:
        if request.number is not None:
            signal.raise_signal(request.number)
