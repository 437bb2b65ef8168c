"""`nodepools sandbox`."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from nodepools.spec import UserError
from nodepools_cli.commands import common

if TYPE_CHECKING:
    from nodepools_cli.api import Stack
    from nodepools_sandbox.cloud import Cloud


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    run_one = actions.add_parser(
        "exec", help="run a command, such as `pulumi up` or `kubectl`, in a copy of the project"
    )
    common.add_stack_argument(run_one)
    run_one.add_argument(
        "--cluster", "-c", metavar="C", help="point KUBECONFIG at this cluster; implied if there is one"
    )
    run_one.add_argument("command", nargs="+", metavar="CMD", help="after --")

    fault = actions.add_parser("fault", help="make the clouds misbehave, until cleared")
    fault.add_argument("kind", metavar="KIND", help="a fault (see docs/sandbox.md), `list` or `clear`")
    fault.add_argument("--operation", help="create, update, delete, read or kubernetes")
    fault.add_argument(
        "--resource", default="*", help="pool, cluster, a type, the start of a name, or for pods a size"
    )
    fault.add_argument("--times", type=int, help="fire this often, and then stop")
    fault.add_argument("--seconds", type=float, default=0, help="for `delay`")
    fault.add_argument("--when", choices=("before", "after"), default="before", help="for `hold`")

    publish = actions.add_parser("publish", help="make the clouds offer something newer")
    publish.add_argument("what", choices=("image", "patch", "minor", "addon"))

    account = actions.add_parser("account", help="set something up in the clouds' accounts, or take it away")
    account.add_argument("name", metavar="NAME", help="an Azure feature such as KubeletDisk, or `registry`")
    account.add_argument("state", choices=("on", "off"))

    limit = actions.add_parser("limit", help="give the clouds a quota, or a reservation its capacity")
    limit.add_argument("name", metavar="NAME", help="a size, a glob such as 'm6i.*', or a reservation's id")
    limit.add_argument("nodes", metavar="NODES", type=int, nargs="?", help="the most; left out, no limit")

    edit = actions.add_parser("edit", help="change a pool as an autoscaler or a person would")
    edit.add_argument("cluster", help="its name in the cloud")
    edit.add_argument("pool", help="its name in the cloud, or the start of that")
    change = edit.add_mutually_exclusive_group(required=True)
    change.add_argument("--count", type=int)
    change.add_argument("--label", metavar="KEY=VALUE")
    change.add_argument("--delete", action="store_true")


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.api.project import open_sandbox

    if args.action == "exec":
        return _exec(args)
    with open_sandbox(Path.cwd()) as sandbox:
        if args.action == "publish":
            sandbox.cloud.publish(args.what)
        elif args.action == "account":
            sandbox.cloud.set_account(args.name, on=args.state == "on")
        elif args.action == "limit":
            sandbox.cloud.set_limit(args.name, args.nodes)
        elif args.action == "edit":
            _edit(args, sandbox.cloud)
        else:
            _fault(args, sandbox.cloud)
    return 0


def _edit(args: argparse.Namespace, cloud: "Cloud") -> None:
    if args.delete:
        cloud.delete_pool(args.cluster, args.pool)
        return
    pool = cloud.cluster(args.cluster).pool(args.pool)
    if args.label:
        key, _, value = args.label.partition("=")
        cloud.edit_pool(args.cluster, args.pool, labels={**pool.labels, key: value})
    elif pool.max is not None:
        cloud.scale(args.cluster, args.pool, args.count)
    else:
        cloud.edit_pool(args.cluster, args.pool, count=args.count)


def _fault(args: argparse.Namespace, cloud: "Cloud") -> None:
    if args.kind == "clear":
        cloud.clear_faults()
    elif args.kind == "list":
        for fault in cloud.faults():
            print(" ".join(f"{key}={value}" for key, value in vars(fault).items() if value is not None))
    else:
        details = {key: getattr(args, key) for key in ("operation", "resource", "times", "seconds", "when")}
        cloud.add_fault(args.kind, **details)


def _kubeconfig(args: argparse.Namespace, stack: "Stack") -> str | None:
    """The credentials for the command. kubectl must have a cluster; helm or a shell gets the only one."""
    program = Path(args.command[0]).name
    if args.cluster or program == "pulumi":
        return stack.kubeconfig(args.cluster) if args.cluster else None
    keys = stack.cluster_keys()
    if program != "kubectl":
        return stack.kubeconfig() if len(keys) == 1 else None
    if len(keys) > 1 and sys.stdin.isatty():
        print(f"Which cluster ({', '.join(keys)})? ", end="", file=sys.stderr, flush=True)
        return stack.kubeconfig(sys.stdin.readline().strip())
    return stack.kubeconfig()


def _exec(args: argparse.Namespace) -> int:
    name = args.stack or common.only_stack(args)
    from nodepools_cli.api import Project
    from nodepools_sandbox import child

    with (
        Project(sandbox=True) as project,
        tempfile.NamedTemporaryFile("w", suffix=".kubeconfig") as kubeconfig,
    ):
        assert project.sandbox
        stack, env = project.stack(name), dict(project.sandbox.env)
        env["NODEPOOLS_SANDBOX_DIR"] = str(project.sandbox.root)
        if credentials := _kubeconfig(args, stack):
            kubeconfig.write(project.sandbox.as_administrator(credentials))
            kubeconfig.flush()
            project.sandbox.ensure_kubectl()
            env["KUBECONFIG"] = kubeconfig.name
        try:
            return child.run(args.command, stack.folder, env)
        except OSError as error:
            raise UserError(f"cannot run {args.command[0]}: {error.strerror}") from None
