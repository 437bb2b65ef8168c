"""Prints a document in a terminal. This module loads no Pulumi."""

import re
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import TextIO

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from nodepools.spec.hints import printable
from nodepools_cli import output
from nodepools_cli.render import document as doc

_TOGETHER = re.compile(r"`[^`]+`|-> \S+|(\S+ to )?\S+( \([^()]+\))? a month|\b\d+ \w+")
_GLUE = "\x00"
"""Stands for a space at which no line may break. Printable text has none."""


def console(file: TextIO | None = None) -> Console:
    """It writes colours, so it bypasses the command's escaping: print users' text through `text`."""
    file = output.unescaped(file or sys.stdout)
    width = shutil.get_terminal_size().columns if file.isatty() else 200
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def text(lines: str | list[str], style: str = "") -> Text:
    """Users' text, with no markup and no control character."""
    return Text("\n".join(map(printable, [lines] if isinstance(lines, str) else lines)), style)


def show(blocks: Iterable[doc.Block], out: Console | None = None) -> None:
    out = out or console()
    for block in blocks:
        match block:
            case doc.Either():
                show(block.terminal, out)
            case doc.Heading():
                _paragraph(out, doc.Paragraph(block.text, "bold"))
            case doc.Paragraph():
                _paragraph(out, block)
            case doc.Footnote():
                _paragraph(out, doc.Paragraph(block.lines, "dim"))
            case doc.Items():
                _items(out, block)
            case doc.Remark():
                lines = [block.text, *(f"    {edit}" for edit in block.edits)]
                out.print(text(f"{block.kind.text}:", block.kind.style), text(lines), soft_wrap=True)
            case doc.Bullets():
                _paragraph(out, doc.Paragraph(list(block.lines), margin=2, indent="  "))
            case doc.Code():
                _paragraph(out, doc.Paragraph(list(block.lines), margin=2, wrap=False))
            case doc.Table():
                _show_table(out, block)
            case doc.Divider():
                out.rule(text(block.title, "bold"), align="left", style="dim")
            case doc.Gap():
                out.print()


def _items(out: Console, block: doc.Items) -> None:
    widest = max((len(item.kind) for item in block.items), default=0)
    for item in block.items:
        label = doc.Styled(f"{item.kind}:", block.styles.get(item.kind, ""))
        _paragraph(out, doc.Paragraph(item.text.split("\n"), label=label, margin=widest + 2))


def _paragraph(out: Console, block: doc.Paragraph) -> None:
    """Only a terminal's lines are wrapped, so that a log can be searched."""
    if not block.lines:
        return
    lines = text(block.lines).plain.split("\n")
    if block.wrap and out.is_terminal:
        room = max(out.width - block.margin, 20)
        lines = [part for line in lines for part in _wrapped(line, room, block.indent)]
    label = Text.assemble(text(*block.label))
    label.pad_right(block.margin - len(label))
    out.print(label + Text("\n".ljust(block.margin + 1).join(lines), block.style), soft_wrap=True)


def _wrapped(line: str, room: int, indent: str) -> list[str]:
    """Broken between words, but not inside a phrase such as `3 nodes`."""
    glued = _TOGETHER.sub(lambda m: m[0].replace(" ", _GLUE) if len(m[0]) < room - 2 else m[0], line)
    parts = textwrap.wrap(
        glued, room, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [part.replace(_GLUE, " ") for part in parts]


def _cell(cell: doc.Cell) -> Text:
    if isinstance(cell, doc.Styled):
        return text(*cell)
    return text(cell if isinstance(cell, str) else list(map(str, cell)))


def _table(block: doc.Table, *, narrow: bool) -> rich.table.Table:
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=narrow)
    shown = [at for at, heading in enumerate(block.headings) if not (narrow and heading in block.below)]
    for at in shown:
        table.add_column(block.headings[at], overflow="fold", no_wrap=block.headings[at] == block.unbroken)
    for row in block.rows:
        table.add_row(*(_cell(row[at]) for at in shown))
    return table


def _show_below(out: Console, block: doc.Table, heading: str) -> None:
    """Each value of a column once, with the rows that have it unless all do."""
    holders = defaultdict(list)
    for row in block.rows:
        value = _cell(row[block.headings.index(heading)]).plain.replace("\n", ", ")
        holders[value].append(_cell(row[0]).plain)
    for value, rows in holders.items():
        if value:
            of = f" of {', '.join(rows)}" if len(holders) > 1 else ""
            _paragraph(out, doc.Paragraph(f"{heading}{of}: {value}", indent="  "))


def _show_table(out: Console, block: doc.Table) -> None:
    table, unlimited = _table(block, narrow=False), out.options.update_width(sys.maxsize)
    if not out.is_terminal or out.measure(table, options=unlimited).maximum <= out.width:
        out.print(table)
        return
    out.print(_table(block, narrow=True))
    for heading in block.below:
        _show_below(out, block, heading)
