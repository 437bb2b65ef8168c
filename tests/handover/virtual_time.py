"""An event loop whose clock jumps to the next timer, so that half an hour's drain takes no time."""

import asyncio
import selectors
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from nodepools.kube import deadline

EPOCH = 1_800_000_000


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


@contextmanager
def virtual_loop():
    with asyncio.Runner(loop_factory=_Loop) as runner:
        loop = runner.get_loop()
        clock = SimpleNamespace(monotonic=loop.time, time=lambda: EPOCH + loop.time())
        with mock.patch.object(deadline, "time", clock):
            yield loop


def without_threads(monkeypatch):
    """Virtual time cannot wait for a thread, so such calls run at once."""

    async def call(function, *args):
        return function(*args)

    monkeypatch.setattr("asyncio.to_thread", call)
