"""`nodepools import`: print a stack file made from Terraform or eksctl, with its notes in a comment."""

import argparse
import shlex
import sys
import textwrap
from typing import Any

import yaml

from nodepools.spec.hints import printable
from nodepools_cli import output
from nodepools_cli.importer import WANTED, import_file
from nodepools_cli.importer.draft import Draft

_WIDTH = 108
_KEY = "nodepools:clusters"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # Pulumi takes more for a number than PyYAML does: 1e3, 0o7, an account id with a leading zero.
    quoted = text[:1] in "+-.0123456789" or (":" in text and text != _KEY)
    style = "|" if "\n" in text else '"' if quoted else None
    if not text.replace("\n", "").isprintable():
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    short = all(isinstance(item, str | int) for item in items) and len(str(items)) < 70
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=short)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def _report(draft: Draft) -> list[str]:
    """The notes and the next steps, line by line. Control characters in names are escaped."""
    lines = ["Notes:"] if draft.notes else []
    for note in map(printable, draft.notes):
        lines += textwrap.wrap(
            note,
            _WIDTH,
            initial_indent="- ",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    if draft.release:
        lines += [
            "To release the adopted pools from Terraform (or OpenTofu, with `tofu`):",
            "1. Run `nodepools plan`, and check that it replaces and deletes nothing.",
            "2. Remove the pools from your Terraform code, and before any apply, from its state:",
            *(f"     terraform state rm {shlex.quote(printable(address))}" for address in draft.release),
            "3. Run `terraform plan`, and check that it destroys nothing that the pools use.",
            "4. Run `nodepools up`.",
        ]
    return lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help=f"{WANTED}; - reads Terraform's JSON from standard input"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--new",
        dest="adopt",
        action="store_const",
        const=False,
        help="describe a fresh copy (the default for eksctl, and for a plan of what does not exist yet)",
    )
    mode.add_argument(
        "--adopt",
        action="store_const",
        const=True,
        help="take over the live pools where they are (the default for a Terraform state)",
    )


def run(args: argparse.Namespace) -> int:
    draft = import_file(args.path, args.adopt)
    config, report = {"config": {_KEY: draft.clusters}}, _report(draft)
    body = yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    # PyYAML leaves a few invisible characters raw. `_text` has put them in double quotes, where escapes work.
    text = "".join(f"# {line}\n" for line in report) + printable(body, keep="\n")
    output.unescaped(sys.stdout).buffer.write(text.encode())  # In UTF-8, whatever the locale.
    for line in report:
        print(line, file=sys.stderr)
    return 0
