"""What the commands that work on stacks share. Pulumi loads only once one of them runs."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodepools_cli import signals

if TYPE_CHECKING:
    from nodepools_cli.api import Outcome, Project, Stack
    from nodepools_cli.render.document import Block
    from nodepools_cli.render.progress import ProgressView


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def add_fleet_arguments(parser: argparse.ArgumentParser, *formats: str, asks: bool = False) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--stack", "-s", action="append", metavar="S", help="a stack, if there are several; may be repeated"
    )
    which.add_argument("--all", action="store_true", help="every stack that has a Pulumi.<stack>.yaml")
    parser.add_argument("--parallel", type=_positive, default=1, metavar="N", help="stacks at a time (1)")
    add_sandbox_argument(parser)
    parser.add_argument("--format", choices=("text", "json", *formats), default="text")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask" if asks else argparse.SUPPRESS)


def add_cloud_argument(parser: argparse.ArgumentParser, summary: str, required: bool = False) -> None:
    """It takes a cloud's name, or that of its Kubernetes service."""
    from nodepools.clouds import PACKAGES

    names = {package: name for name, package in PACKAGES.items()}
    parser.add_argument(
        "--cloud",
        type=lambda name: names.get(name.lower(), name.lower()),
        choices=list(PACKAGES),
        required=required,
        help=f"{summary}; or {', '.join(names)}",
    )


def add_stack_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stack", "-s", metavar="S", help="the stack, if there are several")


def only_stack(args: argparse.Namespace) -> str:
    """The stack that is meant when --stack is left out."""
    from nodepools.spec import UserError
    from nodepools_cli.project_files import stack_files

    if not (names := list(stack_files(Path()))):
        raise UserError("this project has no Pulumi.<stack>.yaml; add one with `nodepools init . --stack`")
    if len(names) > 1:
        args.usage_error(f"choose a stack with --stack: {', '.join(names)}")
    return names[0]


def add_sandbox_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sandbox", action="store_true", help="use the local stand-in clouds")


def add_refresh_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--refresh", action="store_true", help="read the clouds first, to undo edits made by hand"
    )


def add_allow_disruption_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-disruption",
        action="store_true",
        help="go on with edits in place that strand pods, or evict them outside their budgets",
    )


def add_accept_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accept",
        action="append",
        default=[],
        metavar="WHAT",
        help="a KIND or KIND/NAMESPACE/NAME that may go unchecked; takes *, and may be repeated",
    )


def add_verbose_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--verbose", "-v", action="store_true", help="also name each resource and pod")


def _progress(stack: str, message: str) -> None:
    with suppress(OSError):  # The run goes on even if nobody reads its output any more.
        sys.stderr.write("".join(f"[{stack}] {line}\n" for line in message.split("\n")))


def open_project(args: argparse.Namespace, view: "ProgressView | None" = None) -> "Project":
    if not (args.stack or getattr(args, "all", False)):
        only_stack(args)  # Wrong usage shows before Pulumi loads.
    from nodepools_cli.api import Project

    if view:
        return Project(sandbox=args.sandbox, progress=view.detail, _on_progress=view.update)
    return Project(sandbox=args.sandbox, progress=_progress)


def on_stacks(
    args: argparse.Namespace, project: "Project", operation: Callable[["Stack"], Any]
) -> list["Outcome[Any]"]:
    from nodepools.spec import UserError
    from nodepools_cli.api import each

    if not (names := args.stack or project.stacks()):
        raise UserError("this project has no Pulumi.<stack>.yaml")
    # With this outer block, a signal ends the command once `each` has stopped the engines.
    with signals.deferred():
        return each(names, lambda name: operation(project.stack(name)), args.parallel)


def require_someone_to_ask(args: argparse.Namespace) -> None:
    if not (args.yes or sys.stdin.isatty()):
        args.usage_error("there is no terminal to ask at; pass --yes")


def confirmed(args: argparse.Namespace, question: str) -> bool:
    if args.yes:
        return True
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = ""
    try:
        answer = sys.stdin.readline()
    finally:
        if not answer.endswith("\n"):  # Ctrl-C and Ctrl-D leave the cursor behind the question.
            print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


def print_json(stacks: Iterable[dict[str, Any]]) -> None:
    print(json.dumps({"stacks": list(stacks)}, indent=2))


def show(args: argparse.Namespace, blocks: Iterable["Block"]) -> None:
    """Print a document as --format asks. Beside JSON, it goes to standard error."""
    from nodepools_cli.render import markdown, terminal

    if args.format == "markdown":
        print(markdown.render(blocks), end="")
    else:
        terminal.show(blocks, terminal.console(sys.stderr if args.format == "json" else None))


def outcome_json(outcome: "Outcome[Any]", key: str, **more: object) -> dict[str, Any]:
    """A stack's list of results under `key`, beside its error."""
    found = [item.to_json() for item in outcome.value or ()]
    return {"stack": outcome.stack, key: found, **more, "error": outcome.error}


def print_errors(outcomes: Sequence["Outcome[Any]"]) -> bool:
    """Returns whether there were any."""
    for outcome in outcomes:
        if outcome.error:
            print(f"error: {outcome.stack}: {outcome.error}", file=sys.stderr)
    return any(outcome.error for outcome in outcomes)
