"""What a report is made of. Each report yields these blocks, and `terminal` or `markdown` prints them.

All text is plain, and the printers escape it. A style is one of rich's, and is for the terminal alone.
A comment that is too long loses its lines of the highest `rank` first.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from nodepools_cli.api.plan import Cause


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled | Sequence["str | Cause"]
"""A sequence has one item a line."""


class Heading(NamedTuple):
    text: str
    level: int = 3


class Paragraph(NamedTuple):
    """Lines of text after a `label`. A terminal has that in a margin, and wraps them with this `indent`."""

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
    rank: int = 0


class Items(NamedTuple):
    """A terminal colours each kind by `styles`, and wraps the texts in one column."""

    items: Sequence[Item]
    styles: Mapping[str, str] = {}


class Remark(NamedTuple):
    """One line that is never wrapped, with the edits that it calls for below it."""

    kind: Styled
    text: str
    edits: Sequence[object] = ()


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
    ranks: Sequence[int] = ()


class Gap(NamedTuple):
    """An empty line in a terminal. Markdown has one between all blocks."""


class Divider(NamedTuple):
    """A line across a terminal."""

    title: str


class Either(NamedTuple):
    """For what must differ between the two."""

    terminal: Iterable["Block"] = ()
    markdown: Iterable["Block"] = ()


Block = Heading | Paragraph | Footnote | Items | Remark | Bullets | Code | Table | Gap | Divider | Either
