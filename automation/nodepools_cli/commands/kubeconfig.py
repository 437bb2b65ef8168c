"""`nodepools kubeconfig`: give a cluster's credentials where neither other users nor git get them."""

import argparse
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from nodepools.spec import UserError, yaml_tree
from nodepools.spec.outputs import leaves
from nodepools_cli import output
from nodepools_cli.commands import common

_OWNER_ONLY = 0o600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_stack_argument(parser)
    parser.add_argument("--cluster", "-c", metavar="C", help="its key; needed if the stack has several")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        help="write a file that only you can read, and git ignores",
    )
    common.add_sandbox_argument(parser)


def run(args: argparse.Namespace) -> int:
    with common.open_project(args) as project:
        kubeconfig = project.stack(args.stack or common.only_stack(args)).kubeconfig(args.cluster)
    if args.output in (None, Path("-")):
        # If a shell has redirected the output to a file, other users lose their access to that first.
        with suppress(OSError):  # A stream may have no descriptor, and a file may be someone else's.
            _make_private(output.unescaped(sys.stdout))
        print(kubeconfig)
    else:
        _save(args.output, kubeconfig)
        print(f"Wrote {args.output}. To use it, set KUBECONFIG={args.output}", file=sys.stderr)
    return 0


def _save(path: Path, kubeconfig: str) -> None:
    """Write the file, in place of any that is there. Raises UserError."""
    if _holds_other_clusters(path, kubeconfig):
        raise UserError(
            f"{path} has the credentials of other clusters, which would be lost; name another file, and list "
            "both in KUBECONFIG"
        )
    try:
        # Appending leaves the old text until the file is private.
        with open(path, "a", encoding="utf-8", opener=partial(os.open, mode=_OWNER_ONLY)) as file:
            _keep_out_of_git(path.resolve())
            if _make_private(file):
                file.truncate(0)
            print(kubeconfig, file=file)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _make_private(file: TextIO) -> bool:
    """Returns whether it is a plain file. A terminal or a pipe is left as it is."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return False
    if sys.platform != "win32":
        os.fchmod(file.fileno(), _OWNER_ONLY)
    return True


def _holds_other_clusters(path: Path, kubeconfig: str) -> bool:
    """True of a merged kubeconfig, and of kubectl's own file while that is for another cluster."""
    try:
        found = _servers(yaml_tree.read(path)) if path.is_file() else set()
    except yaml_tree.Unreadable:
        return False
    if path.resolve() == Path("~/.kube/config").expanduser().resolve():
        return not found <= _servers(yaml_tree.parse(kubeconfig.encode()))
    return len(found) > 1


def _servers(document: yaml_tree.YamlDocument) -> set[str]:
    return {value for path, value in leaves(document.root.plain()) if path[-2:] == ("cluster", "server")}


def _keep_out_of_git(path: Path) -> None:
    """Unless git ignores the file already, list it in the clone's own `info/exclude`."""

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=path.parent, capture_output=True, text=True)

    # Status 0 says that it is ignored, and 128 that it is in no repository.
    if not shutil.which("git") or git("check-ignore", "--quiet", "--", f"./{path.name}").returncode != 1:
        return
    if git("--literal-pathspecs", "ls-files", "--", path.name).stdout:
        raise UserError(
            f"git tracks {path.name}, so the next commit would publish the credentials; name another file, "
            "or run `git rm --cached` on it"
        )
    folder, exclude = git("rev-parse", "--show-prefix", "--git-path", "info/exclude").stdout.splitlines()
    pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", f"/{folder}{path.name}")
    (path.parent / exclude).parent.mkdir(exist_ok=True)
    with (path.parent / exclude).open("a", encoding="utf-8") as file:
        print(f"\n{pattern}", file=file)
