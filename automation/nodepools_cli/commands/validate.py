"""`nodepools validate`: check stack files offline."""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from nodepools.spec import UserError, catalog, policy_config, policy_file, stackfile
from nodepools.spec.hints import printable
from nodepools.spec.located import FileError, Located
from nodepools.spec.stackfile import StackFile
from nodepools_cli.project_files import files_below


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="stack files, shared files or projects; default, this project",
    )
    parser.add_argument(
        "--changed", action="store_true", help="FILE... are a commit's files: skip those that no stack reads"
    )
    parser.add_argument("--format", choices=("text", "json", "github"), default="text")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def _affects_whole_project(path: Path) -> bool:
    is_policy_file = path.suffix == ".json" and path.absolute().parent.name == policy_config.FOLDER
    if is_policy_file:
        return policy_config.has_pack(path.absolute().parents[1])
    return path.name in (*catalog.PROJECT_FILES, catalog.OWN_FILE) and path.is_file()


def _stacks_for(path: Path) -> list[Path]:
    """The stack files to check. A file that no stack reads counts as one itself. Raises UserError."""
    if _affects_whole_project(path):
        return stackfile.project_stack_files(path.parent)
    if path.is_dir():
        if files := stackfile.project_stack_files(path):
            return files
        raise UserError(
            f"there is no Pulumi.<stack>.yaml in {path.absolute()}; name a file, or run `nodepools init`"
        )
    if stackfile.STACK_FILE.fullmatch(path.name):
        return [path]
    for folder in (path.parent, Path()):
        stacks = stackfile.project_stack_files(folder)
        if readers := [stack for stack in stacks if _extends_any(stack, [path])]:
            return readers
    return [path]


def _paths_for_commit(changed: Sequence[Path]) -> list[Path]:
    """The paths to check for a commit. A shared file may serve any project below the current folder."""
    own = [
        path for path in changed if stackfile.STACK_FILE.fullmatch(path.name) or _affects_whole_project(path)
    ]
    stacks = [path for path in files_below(Path()) if stackfile.STACK_FILE.fullmatch(path.name)]
    return [*own, *(stack for stack in stacks if _extends_any(stack, changed, or_missing=True))]


def _extends_any(stack: Path, files: Sequence[Path], *, or_missing: bool = False) -> bool:
    """`or_missing` is for a hook, which is not told of the files that a commit deletes."""
    wanted = set(map(os.path.realpath, files))
    return any(
        os.path.realpath(path) in wanted or (or_missing and not os.access(path, os.F_OK))
        for path in stackfile.shared_files(stack)
    )


def _missed_exemptions(loaded: StackFile, load: Callable[[Path], StackFile]) -> Iterator[Located]:
    """The exemptions that match no pool. Stacks share policy files, so all of the project's count."""
    file = loaded.policy_config.file if loaded.policy_config else None
    if file and any(policy_file.near_misses(file, loaded.clusters.values())):
        stacks = [loaded, *map(load, stackfile.project_stack_files(loaded.path.parent))]
        if not any(stack.errors and not stack.clusters for stack in stacks):
            yield from policy_file.near_misses(
                file, [each for stack in stacks for each in stack.clusters.values()]
            )


def _policy_file_slips(path: Path) -> Iterator[Located]:
    """Check policy files by themselves. One that no stack reads may be for --policy-pack-config."""
    if path.is_dir():
        yield from policy_config.check_files(stackfile.project_dir(path / "any"))
    elif path.absolute().parent.name == policy_config.FOLDER:
        yield from policy_config.check_files(stackfile.project_dir(path), path)


def _findings(files: list[Path]) -> list[Located]:
    """Each finding once. One in a shared file names its stacks, as it may depend on their own settings."""
    stacks: dict[Located, list[str]] = {}
    load = cache(stackfile.load)
    for loaded in map(load, files):
        for finding in (*loaded.findings, *_missed_exemptions(loaded, load)):
            stacks.setdefault(finding, []).extend([loaded.stack] if finding.file in loaded.shared else [])
    return [
        replace(finding, message=f"{finding.message} (for {', '.join(dict.fromkeys(names))})")
        if names
        else finding
        for finding, names in stacks.items()
    ]


def run(args: argparse.Namespace) -> int:
    files, found = list[Path](), list[Located]()
    for path in _paths_for_commit(args.files) if args.changed else args.files or [Path()]:
        try:
            files += _stacks_for(path)
            found += _policy_file_slips(path)
        except FileError as error:
            found += error.findings
        except UserError as error:
            found.append(Located("error", "unreadable", (), str(error), path, 1))
    files = list(dict.fromkeys(files))
    findings = list(dict.fromkeys([*found, *_findings(files)]))
    errors = sum(finding.severity == "error" for finding in findings)
    if args.format == "json":
        print(json.dumps({"findings": [_as_json(finding) for finding in findings]}, indent=2))
    else:
        for finding in findings:
            print(_as_annotation(finding) if args.format == "github" else _as_text(finding))
        warnings = _counted(len(findings) - errors, "warning")
        print(f"{_counted(errors, 'error')}, {warnings} in {_counted(len(files), 'file')}")
    return 1 if errors or (args.strict and findings) else 0


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _as_json(finding: Located) -> dict[str, object]:
    return {
        "severity": finding.severity,
        "code": finding.code,
        "file": str(finding.file),
        "line": finding.line,
        "path": finding.full_path,
        "message": finding.message,
    }


def _summary(finding: Located) -> str:
    return printable(": ".join(filter(None, (finding.full_path, finding.message))))


def _as_text(finding: Located) -> str:
    file = printable(str(finding.file))
    head = f"{file}:{finding.line}: {finding.severity}[{finding.code}] {_summary(finding)}"
    source = finding.source.strip()
    source = source if len(source) <= 160 else f"{source[:157]}..."
    return f"{head}\n{finding.line:>6} | {printable(source)}" if source else head


def _as_annotation(finding: Located) -> str:
    file = re.sub(r"[%:,]", lambda match: f"%{ord(match[0]):02X}", printable(str(finding.file)))
    message = _summary(finding).replace("%", "%25")
    return f"::{finding.severity} file={file},line={finding.line},title={finding.code}::{message}"
