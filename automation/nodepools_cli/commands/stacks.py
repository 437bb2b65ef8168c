"""`nodepools stacks`."""

import argparse
import json
from fnmatch import fnmatchcase
from pathlib import Path

from nodepools.spec import stackfile
from nodepools.spec.policy_config import looks_like_production
from nodepools_cli.project_files import stack_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="only these stacks, such as '*-eu'")
    parser.add_argument("--exclude", action="append", default=[], metavar="PATTERN", help="leave these out")
    parser.add_argument(
        "--production",
        action=argparse.BooleanOptionalAction,
        help="only the stacks whose name or policy file says production; or only the others",
    )
    parser.add_argument(
        "--format", choices=("text", "json"), default="text", help='json is a CI matrix: {"stack": [...]}'
    )


def _is_production(name: str, path: Path) -> bool:
    if looks_like_production(name):
        return True
    chosen = stackfile.load(path).policy_config
    return chosen is not None and chosen.is_for_production


def run(args: argparse.Namespace) -> int:
    names = [
        name
        for name, path in stack_files(Path.cwd()).items()
        if any(fnmatchcase(name, pattern) for pattern in args.patterns or ["*"])
        and not any(fnmatchcase(name, pattern) for pattern in args.exclude)
        and (args.production is None or args.production == _is_production(name, path))
    ]
    for line in [json.dumps({"stack": names})] if args.format == "json" else names:
        print(line)
    return 0
