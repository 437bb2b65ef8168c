"""A run's progress on standard error: a live table on a terminal, and elsewhere a line for each stage."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.live import Live

from nodepools.run.progress import Progress
from nodepools_cli import output
from nodepools_cli.render.progress_rows import ProgressTable, Row
from nodepools_cli.render.terminal import text

_TICK_SECONDS = 0.25
_NEW_CAUSE_SECONDS = 20
"""Without a terminal, how long a pool is silent before a line says what it waits for."""
_SAME_CAUSE_SECONDS = 120


class ProgressView:
    """Any thread may report to it. A run goes on even if nobody reads its output."""

    def __init__(self, *, verbose: bool = False, clock: Callable[[], float] = time.monotonic) -> None:
        self._verbose, self._clock = verbose, clock
        self._rows: dict[tuple[str, str, str], Row] = {}
        self._printed: dict[tuple[str, str], tuple[float, str]] = {}
        """When each row, by stack and name, last had a line, and the cause that it gave."""
        self._warnings: set[tuple[str, str]] = set()
        self._last_detail: dict[str, str] = {}
        self._lock = threading.RLock()
        self._running, self._since = False, 0.0
        self._live: Live | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Ask no question inside it. Outside it, every line of detail shows."""
        file = output.unescaped(sys.stderr)
        console = Console(file=file, markup=False, emoji=False, highlight=False)
        stop, self._since = threading.Event(), self._clock()

        def keep_time() -> None:
            while not stop.wait(_TICK_SECONDS):
                self.tick()

        with ExitStack() as stack:
            # Some CI services give a job a terminal, but keep all that is written to it.
            if file.isatty() and console.is_interactive and not os.environ.get("CI"):
                self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
                stack.callback(self._close, self._live)
                with suppress(OSError):
                    self._live.start()
                    console.show_cursor()  # Hidden, it would stay so after Ctrl-Z or a kill.
                stack.enter_context(output.escaped())  # Live has taken standard error over.
            self._running, thread = True, threading.Thread(target=keep_time, daemon=True)
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()
                self._running = False

    @contextmanager
    def following(self, stack: str) -> Iterator[None]:
        """One stack's run, which has failed if the block raises."""
        try:
            yield
        except BaseException:
            self._end(stack, ok=False)
            raise
        self._end(stack, ok=True)

    def detail(self, stack: str, message: str) -> None:
        """What `Project(progress=...)` gives."""
        if self._verbose or not self._running:
            self._last_detail[stack] = message
            self._print(stack, message)

    def update(self, stack: str, news: Progress) -> None:
        with self._lock:
            if news.warning:
                just_shown = news.warning == self._last_detail.get(stack)
                if not (just_shown or (stack, news.warning) in self._warnings):
                    self._warnings.add((stack, news.warning))
                    about = f"{news.cluster}: " if news.cluster else ""
                    self._print(stack, f"warning: {about}{news.warning}", "yellow")
                return
            if cluster := self._rows.get((stack, news.cluster, "")):
                cluster.status = ""
            key, now = (stack, news.cluster, news.pool), self._clock()
            row = self._rows.setdefault(key, Row(*key))
            if news.status is not None:
                row.status = news.status
                self._printed.setdefault((stack, row.name), (now, ""))
            before = row.stage
            row.update(news, now)
            if row.stage not in (before, "pending") and not self._live:
                self._printed[stack, row.name] = now, ""
                self._print(stack, row.line(now))

    def _end(self, stack: str, *, ok: bool) -> None:
        with self._lock:
            for row in [row for row in self._rows.values() if row.stack == stack]:
                row.status = row.waiting = ""
                if row.stage and (ok or row.active):
                    stage = "done" if ok else "stopped"
                    if row.stage != stage:
                        self.update(stack, Progress(cluster=row.cluster, pool=row.pool, stage=stage))

    def tick(self) -> None:
        """Redraw the table, or say why each long wait lasts."""
        with self._lock:
            now = self._clock()
            if self._live:
                with suppress(OSError):
                    self._live.update(ProgressTable(self._rows.values(), now, self._since), refresh=True)
                return
            for row in self._rows.values():
                when, cause = self._printed.get((row.stack, row.name), (now, ""))
                quiet = _SAME_CAUSE_SECONDS if row.cause in ("", cause) else _NEW_CAUSE_SECONDS
                if row.active and now - when >= quiet:
                    self._printed[row.stack, row.name] = now, row.cause
                    self._print(row.stack, row.line(now, still=True))

    def _close(self, live: Live) -> None:
        """Leaves the whole table on the screen."""
        self._live = None
        with suppress(OSError):
            live.update("")
            live.stop()
            if self._rows:
                live.console.print(ProgressTable(self._rows.values(), self._clock()))
                live.console.print()

    def _print(self, stack: str, message: str, style: str = "") -> None:
        lines = text([f"[{stack}] {line}" for line in message.split("\n")], style)
        with self._lock, suppress(OSError):
            if self._live:
                self._live.console.print(lines)
            else:
                sys.stderr.write(f"{lines.plain}\n")
