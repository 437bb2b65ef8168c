"""`nodepools fit`: say where the workloads in some manifests would run."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from nodepools.spec import Cluster, UserError, policy_config, stackfile
from nodepools_cli.commands import common
from nodepools_cli.project_files import stack_file

if TYPE_CHECKING:
    from nodepools_cli.fit import Workloads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="manifests: files, directories, or - for stdin"
    )
    add_shared_arguments(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--strict", action="store_true", help="has no effect: fit is always strict")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_stack_argument(parser)
    parser.add_argument("--cluster", "-c", help="the cluster's key; needed if the stack has several")
    common.add_accept_argument(parser)
    common.add_sandbox_argument(parser)


def chosen_cluster(args: argparse.Namespace) -> tuple[stackfile.StackFile, Cluster]:
    args.stack = args.stack or common.only_stack(args)
    stack = stackfile.load(stack_file(Path(), args.stack))
    stack.raise_errors(policy_config.ERROR_CODE)
    keys = ", ".join(stack.clusters)
    if not stack.clusters:
        raise UserError(f"there is no cluster in {stack.path}; add one, or see `nodepools init`")
    if args.cluster is None and len(stack.clusters) > 1:
        args.usage_error(f"choose a cluster with --cluster: {keys}")
    if args.cluster is not None and args.cluster not in stack.clusters:
        raise UserError(f"there is no cluster {args.cluster!r}; choose from {keys}")
    return stack, stack.clusters[args.cluster or next(iter(stack.clusters))]


def manifests(args: argparse.Namespace, cluster: Cluster) -> "Workloads":
    """The workloads in the given files, with the cloud's choice of zones if the answer turns on that."""
    from nodepools_cli.fit import read_workloads, zones

    workloads = read_workloads(args.paths).accepting(*args.accept)
    if zones.would_help(cluster, workloads) and (args.sandbox or shutil.which("pulumi")):
        try:
            with common.open_project(args) as project:
                return zones.knowing(workloads, cluster, project.stack(args.stack).zones(cluster.key))
        except UserError as error:  # Whatever rests on a zone then fails, with its own fix.
            print(f"warning: the cluster's zones could not be read: {error}", file=sys.stderr)
    return workloads


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.fit import fit

    _, cluster = chosen_cluster(args)
    report = fit(cluster, manifests(args, cluster))
    if args.format == "json":
        print(json.dumps(report.to_json(), indent=2))
    else:
        from nodepools_cli.render.fit import fit_text  # JSON output does not need rich.

        print(fit_text(report))
    return 0 if report.fits else 1
