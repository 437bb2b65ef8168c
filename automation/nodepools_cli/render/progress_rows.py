"""Where each cluster and pool of a run stands, and how that reads as a line or as a table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from nodepools.run.progress import Progress, Stage
from nodepools.spec.hints import printable
from nodepools_cli.render.bars import bar

_ENDS: dict[str, str] = {"done": "green", "failed": "red", "rolled back": "red", "stopped": "yellow"}
"""The stages at which the clock stops, with their colours."""
_STYLES = {**_ENDS, "pending": "dim", "rolling back": "yellow"}
_STAGE_WIDTH, _NODES_WIDTH, _PODS_WIDTH, _TIME_WIDTH = 17, 11, 18, 6
_TABLE_WIDTH = 62
"""The least that the columns need."""
_WAIT_LINES = 4


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


@dataclass
class Row:
    """A pool, a cluster's own resources if it has no `pool`, or the rest of a stack if it has neither."""

    stack: str
    cluster: str
    pool: str
    stage: Stage | None = None
    nodes: tuple[int, int] | None = None
    pods: tuple[int, int] | None = None
    waiting: str = ""
    status: str = ""
    """What the program waits for on behalf of the whole cluster, such as a retry."""
    began: float | None = None
    ended: float | None = None

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.cluster, self.pool))) or "other resources"

    @property
    def cause(self) -> str:
        return self.status or self.waiting

    @property
    def active(self) -> bool:
        return bool(self.status) or (self.began is not None and self.ended is None)

    @property
    def shown_stage(self) -> str:
        idle = self.began is None or self.ended is not None
        return "waiting" if self.status and idle else self.stage or ""

    def update(self, news: Progress, now: float) -> None:
        # A failure stands, though the steps beside it run to their end.
        if news.stage and self.stage != "failed":
            self.stage = news.stage
            if news.stage != "pending":
                self.began = now if self.began is None else self.began
                self.ended = now if news.stage in _ENDS else None
        self.nodes, self.pods = news.nodes or self.nodes, news.pods or self.pods
        self.waiting = self.waiting if news.waiting is None else news.waiting

    def taken(self, now: float) -> str:
        return "" if self.began is None else duration((self.ended or now) - self.began)

    def line(self, now: float, *, still: bool = False) -> str:
        """Such as `shop/app: draining, 3/3 nodes ready, 2/6 pods moved (41s)`."""
        stage = f"still {self.shown_stage}" if still else self.shown_stage
        parts = [] if self.stage == "nodes ready" and self.nodes else [stage]
        if self.nodes and self.stage in ("waiting for nodes", "nodes ready", "done"):
            parts.append("{}/{} nodes ready".format(*self.nodes))
        if self.pods and self.pods[1]:
            parts.append("{}/{} pods moved".format(*self.pods))
        taken = f" ({self.taken(now)})" if self.taken(now) not in ("", "0s") else ""
        cause = f": {self.cause}" if still and self.cause else ""
        return f"{self.name}: {', '.join(parts)}{taken}{cause}"


@dataclass
class ProgressTable:
    """The rows, by stack and cluster. While it runs, those at rest give way if the terminal is too short."""

    rows: Collection[Row]
    now: float
    running_since: float | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = sorted((row for row in self.rows if row.shown_stage), key=lambda row: (row.stack, row.name))
        # Two columns stay free for the terminal's echo of Ctrl-C, which would otherwise wrap a line.
        width, height = max(options.max_width - 2, 20), max(options.size.height - 3, 1)
        lines = list(self._lines(console, rows, width))
        if self.running_since is not None:
            footer = f"Running for {duration(self.now - self.running_since)}"
            if len(lines) > height:
                busy = [row for row in rows if row.active or row.stage not in ("pending", "done")]
                lines = list(self._lines(console, busy, width))[:height]
                footer += f"; {sum(row.stage == 'done' for row in rows)} of {len(rows)} done"
            lines.append(Text(footer, "dim"))
        for line in lines:
            line.rstrip()
            line.truncate(width, overflow="crop")
            yield line

    def _lines(self, console: Console, rows: Sequence[Row], width: int) -> Iterator[Text]:
        if width < _TABLE_WIDTH:
            for row in rows:
                line = f"[{row.stack}] {row.line(self.now)}" + (f": {row.cause}" if row.cause else "")
                yield from Text(printable(line)).wrap(console, width)
            return
        narrow = width < _TABLE_WIDTH + 12
        pods_width = 10 if narrow else _PODS_WIDTH
        room = width - (_STAGE_WIDTH + _NODES_WIDTH + pods_width + _TIME_WIDTH + 8)
        longest = max((max(len(row.name) + 2, len(row.stack)) for row in rows), default=0)
        widths = (min(longest, max(room, 10)), _STAGE_WIDTH, _NODES_WIDTH, pods_width, _TIME_WIDTH)

        def columns(*cells: tuple[str, str]) -> Iterator[Text]:
            texts = [Text(printable(value), style) for value, style in cells]
            if texts[0].cell_len > widths[0]:  # A long name gets a line of its own.
                yield texts[0]
                texts[0] = Text()
            for cell, cell_width in zip(texts, widths, strict=True):
                cell.pad_right(max(cell_width - cell.cell_len, 0))
            yield Text("  ").join(texts)

        for before, row, after in zip([None, *rows], rows, [*rows[1:], None], strict=False):
            if before is None or before.stack != row.stack:
                headings = ("Stage", "Nodes ready", "Pods moved", "Time")
                yield from columns((row.stack, "bold"), *((heading, "dim") for heading in headings))
            pods = "{}/{}".format(*row.pods) if row.pods and row.pods[1] else ""
            if row.pods and pods and not (narrow or console.options.ascii_only):
                pods = f"{bar(*row.pods, width=8)[:8]} {pods}"
            yield from columns(
                (f"  {row.name}", ""),
                (row.shown_stage, _STYLES.get(row.shown_stage, "cyan")),
                ("{}/{}".format(*row.nodes) if row.nodes else "", ""),
                (pods, ""),
                (row.taken(self.now), ""),
            )
            # The pools of one drain have one cause.
            if not (after and row.pool and after.pool and _same_wait(row, after)) and row.cause:
                for part in Text(printable(row.cause)).wrap(console, width - 4)[:_WAIT_LINES]:
                    yield Text(f"    {part.plain}", "dim")


def _same_wait(one: Row, other: Row) -> bool:
    return (one.stack, one.cluster, one.cause) == (other.stack, other.cluster, other.cause)
