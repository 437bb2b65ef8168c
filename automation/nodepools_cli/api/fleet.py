"""Running one operation on many stacks."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nodepools.spec import UserError
from nodepools_cli import signals

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """One stack's `value`, or its `error`."""

    stack: str
    value: T | None = None
    error: str | None = None
    interrupted: bool = False
    cause: Exception | None = field(default=None, repr=False, compare=False)
    """What the operation raised."""


def each(stacks: Iterable[str], operation: Callable[[str], T], parallel: int = 1) -> list[Outcome[T]]:
    """Run `operation` on each stack, `parallel` at a time. One stack's failure never stops another.

    After Ctrl-C or SIGTERM no further stack starts, and the running engines are cancelled and waited for.
    Ctrl-C then shows as `interrupted` in the outcomes, while SIGTERM goes on to the process's own handler.
    """

    def start(stack: str) -> T:
        if signals.stopping():
            raise CancelledError
        return operation(stack)

    runs, interrupted = {}, True
    with suppress(KeyboardInterrupt), signals.deferred(), ThreadPoolExecutor(parallel) as threads:
        runs = {stack: threads.submit(start, stack) for stack in dict.fromkeys(stacks)}
        # Python runs signal handlers in the main thread alone, so that one must not sleep for good.
        while wait(runs.values(), timeout=0.2).not_done:
            pass
        interrupted = signals.stopping()
    outcomes: list[Outcome[T]] = []
    for stack, run in runs.items():
        try:
            outcomes.append(Outcome(stack, run.result(), None, interrupted))
        except CancelledError:
            outcomes.append(Outcome(stack, None, "not started: interrupted", interrupted))
        except Exception as error:
            message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            outcomes.append(Outcome(stack, None, message, interrupted, error))
    return outcomes
