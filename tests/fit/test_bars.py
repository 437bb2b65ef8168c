import io
import sys

import pytest

from nodepools_cli import output
from nodepools_cli.render import terminal
from nodepools_cli.render.bars import bar
from nodepools_cli.render.document import Code


@pytest.mark.parametrize(
    ("requested", "allocatable", "drawn"),
    [
        (0, 10, "░░░░░░░░░░   0%"),
        (1, 1000, "█░░░░░░░░░   1%"),
        (28, 100, "███░░░░░░░  28%"),
        (999, 1000, "█████████░  99%"),
        (7, 7, "██████████ 100%"),
        (3, 2, "██████████ 150%"),
        (0, 0, "-              "),
    ],
)
def test_a_bar_looks_empty_or_full_only_when_it_is(requested, allocatable, drawn):
    assert bar(requested, allocatable) == drawn


def test_the_percentage_survives_an_encoding_without_blocks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with output.escaped():
        print(bar(1, 2), flush=True)
    assert stream.buffer.getvalue().endswith(b"50%\n")


def test_a_document_survives_an_encoding_without_blocks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with output.escaped():
        terminal.show([Code([bar(1, 2)])])
    assert stream.buffer.getvalue().endswith(b"50%\n")
