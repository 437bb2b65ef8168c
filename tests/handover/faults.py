"""A connection that fails, lags and dies on demand, around either kind of cluster."""

import asyncio
import random
from contextlib import aclosing
from dataclasses import dataclass

from nodepools.kube.connection import Response
from nodepools.kube.deadline import Transient


@dataclass(frozen=True)
class Faults:
    errors: float = 0
    """The share of requests that fail. Half of those have been carried out, and only the answer is lost."""
    broken_watches: float = 0
    """The share of events at which a watch ends with 410 Gone."""
    lag: float = 0
    """The most seconds by which a watch is behind. Each watch has its own delay."""
    kill_at_write: int | None = None
    """Once this many writes have been carried out, `killed` is set and nothing more gets through."""
    seed: int = 0


class FaultyConnection:
    def __init__(self, inner, faults):
        self.host, self.close = inner.host, inner.close
        self._inner, self._faults, self._random = inner, faults, random.Random(faults.seed)
        self._writes = 0
        self.killed = asyncio.Event()

    async def request(self, method, path, query, body):
        await self._hang_if_killed()
        luck = self._random.random()
        if luck < self._faults.errors / 2:
            return Response(self._random.choice((429, 500, 503)), {"message": "try again"})
        response = await self._inner.request(method, path, query, body)
        self._writes += method != "GET"
        if self._writes == self._faults.kill_at_write:
            self.killed.set()
        await self._hang_if_killed()
        if luck < self._faults.errors:
            raise Transient("the connection broke")
        return response

    async def watch(self, path, query):
        loop, queue = asyncio.get_running_loop(), asyncio.Queue()
        lag = self._random.uniform(0, self._faults.lag)

        async def read():
            try:
                async with aclosing(self._inner.watch(path, query)) as events:
                    async for event in events:
                        queue.put_nowait((loop.time() + lag, event))
            finally:
                queue.put_nowait((0, None))

        reader = asyncio.create_task(read())
        try:
            while (found := await queue.get())[1]:
                await asyncio.sleep(found[0] - loop.time())
                broken = self._random.random() < self._faults.broken_watches
                yield {"type": "ERROR", "object": {"code": 410}} if broken else found[1]
            await reader
        finally:
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)

    async def _hang_if_killed(self):
        if self.killed.is_set():
            await asyncio.Future()
