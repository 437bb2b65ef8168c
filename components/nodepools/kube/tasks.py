"""Running calls side by side, and leaving none of them behind."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but in a thread of its own, since the caller's may already have an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


async def gather(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but when one call fails, the others have ended before its error is raised."""
    started = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*started)
    finally:
        await cancel(started)


async def to_its_end(call: Awaitable[T]) -> T:
    """Awaits a call that must not be left half done. A cancellation takes effect once it has ended."""
    task = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancels the tasks and waits until they have ended. Their errors are dropped."""
    tasks = list(tasks)
    while running := [task for task in tasks if not task.done()]:
        # A task that is being cancelled may be cleaning up. If it was only a timeout, it gets its turn later.
        for task in running:
            if not (isinstance(task, asyncio.Task) and task.cancelling()):
                task.cancel()
        await asyncio.wait(running, timeout=0.1)
    await asyncio.gather(*tasks, return_exceptions=True)
