"""`nodepools up`, `destroy` and `nodes replace`. Each plans, asks, applies, sums up and says what is next."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from nodepools_cli import signals
from nodepools_cli.commands import common

if TYPE_CHECKING:
    from nodepools_cli.api import Plan, Replacement, Stack

_DECLINED = "nothing was changed: you said no"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_fleet_arguments(parser, asks=True)
    if parser.get_default("subcommand") == "destroy":
        common.add_verbose_argument(parser)
        return
    common.add_refresh_argument(parser)
    common.add_verbose_argument(parser)
    common.add_allow_disruption_argument(parser)


def run(args: argparse.Namespace) -> int:
    """Plan every stack, show the plans, ask once, apply those that are `ok`, and sum up."""
    from nodepools_cli.api import each
    from nodepools_cli.render.plan import layout
    from nodepools_cli.render.progress import ProgressView

    destroys = args.subcommand == "destroy"
    verb, done = ("Destroy", "destroyed") if destroys else ("Deploy", "deployed")

    def plan(stack: "Stack") -> tuple["Stack", "Plan"]:
        if destroys:
            return stack, stack.plan_destroy()
        return stack, stack.plan(refresh=args.refresh, allow_disruption=args.allow_disruption)

    def apply(name: str) -> None:
        stack, approved = ready[name]
        with view.following(name):
            if destroys:
                stack.destroy(approved)
            else:
                stack.up(approved, allow_disruption=args.allow_disruption)

    common.require_someone_to_ask(args)
    view = ProgressView(verbose=args.verbose)
    with ExitStack() as until_closed, common.open_project(args, view) as project:
        planned = common.on_stacks(args, project, plan)
        ready: dict[str, tuple[Stack, Plan]] = {item.stack: item.value for item in planned if item.value}
        plans = {name: found for name, (_, found) in ready.items()}
        common.show(args, layout(list(plans.values())))
        errors = {item.stack: item.error for item in planned}
        for name, found in plans.items():
            errors[name] = found.refusal()
        passed = [name for name in plans if not errors[name]]
        changing = [name for name in passed if plans[name].changes]
        if changing and not common.confirmed(args, f"{verb} {', '.join(changing)}?"):
            _sum_up(args, done, plans, errors | dict.fromkeys(passed, _DECLINED))
            return 1
        until_closed.enter_context(signals.deferred())
        with view.running():
            applied = each(passed, apply, args.parallel)
        errors |= {item.stack: item.error for item in applied}
        _sum_up(args, done, plans, errors)
        if failed := [name for name, error in errors.items() if error]:
            _show_next(_again(args, [args.subcommand], failed))
        elif destroys:
            _show_next({"to deploy again": _command(args, ["up"], plans)})
        else:
            _show_next(_after_deploying(args, plans))
    return int(bool(failed))


def _result(name: str, found: "Plan | Replacement | None", error: str | None) -> dict[str, Any]:
    return (found.to_json() if found else {"stack": name}) | {"ok": not error, "error": error}


def _briefly(error: str, plan: "Plan | None") -> str:
    """A plan that was refused has just given its reasons."""
    if not plan or plan.locked or not plan.refusal():
        return error
    if plan.refusal(allow_disruption=True):
        return "nothing was changed"
    return "nothing was changed; pass --allow-disruption to go on"


def _sum_up(
    args: argparse.Namespace, done: str, plans: dict[str, "Plan"], errors: dict[str, str | None]
) -> None:
    if args.format == "json":
        common.print_json(_result(name, plans.get(name), error) for name, error in errors.items())
    for name, error in errors.items():
        if error:
            print(f"error: {name}: {_briefly(error, plans.get(name))}", file=sys.stderr)
        elif args.format == "text":
            print(f"{name}: {done}")
    if len(errors) > 1 and args.format == "text":
        failed = [name for name, error in errors.items() if error]
        print(
            f"{len(errors) - len(failed)} of {len(errors)} stacks {done}"
            + (f"; failed: {', '.join(failed)}" if failed else "")
        )


def replace_nodes(args: argparse.Namespace) -> int:
    stacks = [*(args.stack or ()), *getattr(args, "own_stack", ())]
    if len(stacks) > 1 or args.all:
        args.usage_error("`nodes replace` takes exactly one --stack")
    args.stack = stacks or [common.only_stack(args)]
    common.require_someone_to_ask(args)
    from nodepools.spec import UserError
    from nodepools_cli.render import nodes
    from nodepools_cli.render.progress import ProgressView

    (name,) = args.stack
    found: Replacement | None = None
    view = ProgressView(verbose=getattr(args, "verbose", False))
    with ExitStack() as until_closed, common.open_project(args, view) as project:
        try:
            stack = project.stack(name)
            found = stack.plan_replace_nodes(args.node, args.cluster)
            common.show(args, nodes.replacement_layout(found))
            if not (found.blockers or common.confirmed(args, f"Replace {', '.join(found.nodes)}?")):
                _sum_up_nodes(args, name, found, _DECLINED)
                return 1
            until_closed.enter_context(signals.deferred())
            with view.running(), view.following(name):
                found = stack.replace_nodes(found)
        except UserError as error:
            _sum_up_nodes(args, name, found, str(error))
            _show_next(_again(args, ["nodes", "replace", *args.node], args.stack))
            return 1
        _sum_up_nodes(args, name, found, None)
        _show_next({"to list the nodes": _command(args, ["nodes"], args.stack, "cluster")})
    return 0


def _sum_up_nodes(
    args: argparse.Namespace, name: str, found: "Replacement | None", error: str | None
) -> None:
    if args.format == "json":
        common.print_json([_result(name, found, error)])
    if error or not found:
        print(f"error: {name}: {error}", file=sys.stderr)
        return
    for workload, cause in found.unready.items():
        print(f"warning: {workload} was short of pods before, and still is: {cause}", file=sys.stderr)
    if args.format == "text":
        added = ", ".join(node for pool in found.pools for node in pool.added)
        print(f"{name}: replaced {', '.join(found.nodes)}" + (f" with {added}" if added else ""))


def _after_deploying(args: argparse.Namespace, plans: Mapping[str, "Plan"]) -> dict[str, str]:
    steps = {"to list the pools": _command(args, ["status"], plans)}
    new = [(name, item.name) for name in plans for item in plans[name].clusters if item.action == "create"]
    if new:
        stack, cluster = new[0]
        if args.sandbox:  # Its clusters answer only while a command holds it open.
            shell = shlex.join(["nodepools", "sandbox", "exec", "--stack", stack, "--cluster", cluster])
            steps["to use the new cluster"] = f"{shell} -- kubectl get nodes"
        else:
            words = ["kubeconfig", "--cluster", cluster, "--output", "kubeconfig"]
            steps["to get the new cluster's credentials"] = _command(args, words, [stack])
    return steps


def _command(args: argparse.Namespace, words: Iterable[str], stacks: Iterable[str], *flags: str) -> str:
    """A command line to paste. Of `flags`, it has those that this run was given."""
    line = ["nodepools", *words, *(word for stack in stacks for word in ("--stack", stack))]
    for flag in (*flags, "sandbox"):
        if value := getattr(args, flag, None):
            line += [f"--{flag.replace('_', '-')}", *([value] if isinstance(value, str) else [])]
    return shlex.join(line)


def _again(args: argparse.Namespace, words: Iterable[str], stacks: Iterable[str]) -> dict[str, str]:
    line = _command(args, words, stacks, "cluster", "refresh", "allow_disruption")
    return {"to go on" if signals.stopping() else "see to the cause above, and then run": line}


def _show_next(steps: dict[str, str]) -> None:
    """Each command, by its purpose. They go to standard error, which leaves the result to standard output."""
    sys.stdout.flush()
    for index, (purpose, line) in enumerate(steps.items()):
        lead = f"Or {purpose}" if index else f"\nNext, {purpose}"
        print(f"{lead}:\n  {line}", file=sys.stderr)
