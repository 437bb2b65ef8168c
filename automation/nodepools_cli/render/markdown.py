"""Prints a document as GitHub's Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import repeat

from nodepools.spec.hints import printable
from nodepools_cli.render import document as doc

LIMIT = 60_000
"""In bytes. GitHub takes 65,536 characters in a comment."""
_LONGEST = 2000
"""The most characters that one finding may take of a comment."""
_WORD = re.compile(r"(\(?)`([^`]+)`([.,;:)]*)(?!\S)|\S+")
"""A word, or what a message quotes in backticks with the punctuation around it."""
_LINKED = re.compile(r"@\w|#\d|GH-\d|://|www\.|:[\w+-]+:", re.IGNORECASE)
"""GitHub makes mentions, links and emoji of these even when they are escaped, but not in code."""
_MARKUP = re.compile(r"[\\`*~|]|<(?=.)|(?<![^\W_])_|_(?![^\W_])|\](?=\()|&(?=#?\w+;)|\$(?!\d)")


def _code(text: str) -> str:
    """Backticks cannot hold a backtick, nor a pipe both in a table and outside one."""
    if "`" in text or "|" in text:
        return "<code>" + re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text) + "</code>"
    return f"`{text}`"


def _word(match: re.Match[str]) -> str:
    if match[2]:
        return match[1] + _code(match[2]) + match[3]
    if _LINKED.search(match[0]):
        bare = match[0].rstrip(".,;")
        return _code(bare) + match[0][len(bare) :]
    return _MARKUP.sub(r"\\\g<0>", match[0])


def escape(lines: str | Sequence[str], limit: int | None = None) -> str:
    """Text for a cell or the rest of a line, with no markup but code. A list has one item a line."""
    text = "\n".join(map(printable, [lines] if isinstance(lines, str) else lines))[:limit]
    return "<br>".join(_WORD.sub(_word, line) for line in text.split("\n"))


def _cell(cell: doc.Cell) -> str:
    if isinstance(cell, doc.Styled):
        return f"*{escape(cell.text)}*"
    if isinstance(cell, str):
        return escape(cell)
    lines = []
    for line in cell:
        if isinstance(line, str):
            lines.append(escape(line, _LONGEST))
        else:
            setting, before, after = (_code(printable(text)) for text in astuple(line))
            lines.append(f"{setting}: {before} → {after}")
    return "<br>".join(lines)


def _table(table: doc.Table) -> Iterator[tuple[int, str]]:
    yield 0, f"| {' | '.join(table.headings)} |"
    yield 0, "|" + "".join("--:|" if heading in table.numbers else "---|" for heading in table.headings)
    for row, rank in zip(table.rows, table.ranks or repeat(0), strict=False):
        yield rank, f"| {' | '.join(map(_cell, row))} |"


def _fenced(code: doc.Code) -> str:
    """The fence is longer than any run of backticks inside it."""
    body = "\n".join(map(printable, code.lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{code.language}\n{body}\n{fence}"


def _block(block: doc.Block) -> Iterator[tuple[int, str]]:
    """Its lines, each with its rank."""
    match block:
        case doc.Heading():
            yield 0, f"{'#' * block.level} {escape(block.text)}"
        case doc.Paragraph() if block.lines:
            label = f"**{block.label.text}**: " if block.label.text else ""
            yield 0, label + escape(block.lines)
        case doc.Footnote() if block.lines:
            yield 0, f"<sub>{escape(block.lines, 2 * _LONGEST)}</sub>"
        case doc.Items():
            for item in block.items:
                yield item.rank, f"- **{item.kind.capitalize()}:** " + escape(item.text.split("\n"), _LONGEST)
        case doc.Remark():
            yield 0, f"- **{block.kind.text}**: {escape(block.text)}"
            yield from ((0, f"  - <code>{escape(str(edit))}</code>") for edit in block.edits)
        case doc.Bullets():
            yield from ((0, f"- {escape(line)}") for line in block.lines)
        case doc.Code() if block.lines:
            yield 0, _fenced(block)
        case doc.Table():
            yield from _table(block)


def _for_markdown(blocks: Iterable[doc.Block]) -> Iterator[doc.Block]:
    for block in blocks:
        if isinstance(block, doc.Either):
            yield from _for_markdown(block.markdown)
        else:
            yield block


def _lines(blocks: Iterable[doc.Block]) -> list[tuple[int, str]]:
    """An empty line parts the blocks, but items that follow items join their list."""
    lines: list[tuple[int, str]] = []
    in_list = False
    for block in _for_markdown(blocks):
        if own := list(_block(block)):
            is_list = isinstance(block, doc.Items | doc.Remark)
            if lines and not (in_list and is_list):
                lines.append((0, ""))
            lines += own
            in_list = is_list
    return lines


def render(blocks: Iterable[doc.Block]) -> str:
    return "".join(f"{line}\n" for _, line in _lines(blocks))


def comment(blocks: Iterable[doc.Block]) -> str:
    """As much of a plan as one pull-request comment holds."""
    lines = _lines(blocks)
    room, kept = LIMIT - 200, set()
    for index in sorted(range(len(lines)), key=lambda index: lines[index][0]):
        if (room := room - len(lines[index][1].encode()) - 1) < 0:
            break
        kept.add(index)
    text = "\n".join(line for index, (_, line) in enumerate(lines) if index in kept)
    if left_out := len(lines) - len(kept):
        text += f"\n\n**{left_out} more lines do not fit here**; `nodepools plan` prints them all."
    return text + "\n"
