"""What a report is made of. Each report yields these blocks, and `terminal` or `markdown` prints them.

All text is plain, and the printers escape it. A style is one of rich's, and is for the terminal alone.
A comment that is too long loses its lines of the highest `rank` first.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Styled(NamedTuple):
    text: str
    style: str = ""


class BeforeAfter(NamedTuple):
    """A setting's change, as a line of a cell."""

    setting: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.setting}: {self.before} -> {self.after}"


Cell = str | Styled | Sequence[str | BeforeAfter]
"""A sequence has one item a line."""


class Heading(NamedTuple):
    text: str
    level: int = 3


class Paragraph(NamedTuple):
    """Lines of text. A terminal has `label` in a margin beside them, and wraps them with this `indent`."""

    lines: str | list[str]
    style: str = ""
    label: Styled = Styled("")
    margin: int = 0
    indent: str = ""
    wrap: bool = True


class Footnote(NamedTuple):
    lines: list[str]


class Item(NamedTuple):
    """A finding, of a `kind` such as `warning`. Its text may have several lines."""

    kind: str
    text: str
    edits: Sequence[str] = ()
    rank: int = 0


class Items(NamedTuple):
    """A terminal colours each kind by `styles`. If `aligned`, it wraps the texts in one column."""

    items: Sequence[Item]
    styles: Mapping[str, str] = {}
    aligned: bool = True


class Bullets(NamedTuple):
    lines: Sequence[str]


class Code(NamedTuple):
    lines: Sequence[str]
    language: str = "text"


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numbers: Sequence[str] = ()
    """The headings of the columns that Markdown aligns to the right."""
    unbroken: str = ""
    """The heading of a column that people copy from, and that is therefore not wrapped."""
    below: Sequence[str] = ()
    """The columns that are listed under the table if the terminal is too narrow for it."""
    plain: bool = False
    """No rule, no style and no wrapping."""
    ranks: Sequence[int] = ()


class Gap(NamedTuple):
    """An empty line in a terminal. Markdown has one between all blocks."""


class Divider(NamedTuple):
    """A line across a terminal."""

    title: str


class Section(NamedTuple):
    """The summary comes last in a terminal, where it stays on the screen, and first in Markdown."""

    details: Iterable["Block"]
    summary: Iterable["Block"]


class Either(NamedTuple):
    """For what must differ between the two."""

    terminal: Iterable["Block"] = ()
    markdown: Iterable["Block"] = ()


Block = Heading | Paragraph | Footnote | Items | Bullets | Code | Table | Gap | Divider | Section | Either
