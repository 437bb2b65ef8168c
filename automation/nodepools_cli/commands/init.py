"""`nodepools init`: start a project on the installed package, or add a stack to one."""

import argparse
import json
import os
import re
import shlex
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from nodepools.spec import UserError, catalog, policy_config, stackfile, yaml_tree
from nodepools.spec.config_file import EXTENDS, NAMESPACE, POLICY_CONFIG
from nodepools.spec.files import TooLarge, read_bytes
from nodepools.spec.hints import did_you_mean, show
from nodepools.spec.schema import json_schema
from nodepools_cli.commands import common

TEMPLATES = Path(__file__).parents[1] / "templates"
_SCHEMA = "nodepools.schema.json"
_MAY_EXIST = (".gitignore", "requirements.txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", metavar="DIR", type=Path, help="the project's folder; it is made if need be"
    )
    common.add_cloud_argument(parser, "the cloud of the stack's first cluster")
    parser.add_argument(
        "--stack", "-s", metavar="S", help="the stack's name (dev); if DIR is a project, add this stack to it"
    )
    parser.add_argument(
        "--extends",
        action="append",
        default=[],
        metavar="FILE",
        help="in place of --cloud: a shared file, by its path from DIR; may be repeated",
    )
    parser.add_argument("--policy-config", metavar="NAME", help="the stack's file in policies/, such as prod")


def _requirement() -> str:
    """A requirement for the place that this copy was installed from. nodepools is on no package index."""
    origin = json.loads(metadata.distribution("nodepools").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return "# Say where nodepools comes from, such as:\n# nodepools[sandbox] @ file:///path/to/its.whl\n"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"# Point this at a wheel or repository that CI can reach too.\nnodepools[sandbox] @ {url}\n"


def _files(directory: Path, stack: str, config: str) -> dict[str, str]:
    def template(name: str) -> str:
        return (TEMPLATES / name).read_text(encoding="utf-8")

    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", directory.resolve().name).strip("-.")[:100]
    name = "clusters" if name in ("", "pulumi") else name
    pack = [f"policies/{path.name}" for path in sorted((TEMPLATES / "policies").iterdir())]
    return {
        "Pulumi.yaml": template("Pulumi.yaml").replace("{name}", json.dumps(name)),
        f"Pulumi.{stack}.yaml": config,
        **{file.removesuffix(".txt"): template(file) for file in ("__main__.py.txt", *pack)},
        _SCHEMA: _schema_text(),
        "requirements.txt": _requirement(),
        ".gitignore": template("gitignore"),
    }


def _link_environment(link: Path) -> bool:
    """Pulumi runs the project in `.venv`. A link keeps this machine's path out of the project's files."""
    if os.path.lexists(link):
        return True
    if sys.prefix != sys.base_prefix:
        with suppress(OSError):  # On Windows, most users may not make links.
            link.symlink_to(sys.prefix, target_is_directory=True)
            return True
    return False


def _stack_text(args: argparse.Namespace, stack: str, policies_of: Path, schema: str) -> str:
    """`policies_of` is the folder that has the `policies/` to choose from."""
    pack = policies_of / policy_config.FOLDER
    chosen, names = args.policy_config, policy_config.json_files(pack)
    if chosen and chosen not in names:
        fix = did_you_mean(chosen, names) if names else "add it first"
        raise UserError(f"{show(chosen)} names no .json file in policies/; {fix}")
    if not (chosen or stack in names) and policy_config.looks_like_production(stack):
        shared = [stackfile.load(args.directory / name).policy_config for name in args.extends]
        if not any(item and item.is_for_production for item in shared):
            chosen = policy_config.production_file(pack)
    keys = {EXTENDS: args.extends, POLICY_CONFIG: chosen}
    lines = [f"  {NAMESPACE}:{key}: {json.dumps(value)}\n" for key, value in keys.items() if value]
    if args.cloud:
        kind = "-production" if policy_config.looks_like_production(chosen or stack) else ""
        template = (TEMPLATES / f"{args.cloud}{kind}.yaml").read_text(encoding="utf-8")
        lines.append(template.partition("config:\n")[2])
    return f"# yaml-language-server: $schema={schema}\nconfig:\n{''.join(lines)}"


def _shown(directory: Path) -> Path:
    """`.` and `..` do not say which folder they are."""
    return directory.resolve() if directory.name in ("", "..") else directory


def _next_steps(directory: Path, stack: str) -> str:
    change = "" if directory.resolve() == Path.cwd() else f"  cd {shlex.quote(str(directory))}\n"
    return (
        f"{change}  nodepools validate\n"
        f"  nodepools up --stack {stack} --sandbox   # rehearse, with no cloud account\n"
        f"  nodepools up --stack {stack}             # deploy"
    )


def _add_stack(args: argparse.Namespace, stack: str) -> None:
    directory: Path = args.directory
    path = stackfile.path_of(directory, stack)
    if os.path.lexists(path):
        raise UserError(f"{path} is there already. Nothing was written; choose another name")
    for name in args.extends:
        if not os.access(directory / name, os.F_OK) or (directory / name).is_dir():
            raise UserError(
                f"there is no file {show(name)} in {_shown(directory)}. Nothing was written; make it first"
            )
    schema = Path(os.path.relpath(directory / _SCHEMA, path.parent)).as_posix()
    text = _stack_text(args, stack, directory, schema)
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(path, text)
    if not os.path.lexists(directory / _SCHEMA):
        _write(directory / _SCHEMA, _schema_text())
    print(f"Added the stack {stack}. Edit {path}, then:\n{_next_steps(directory, stack)}")


def _write(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)


def _add_missing_lines(path: Path, text: str) -> None:
    """As bytes, since git reads the file in no particular encoding."""
    try:
        there = read_bytes(path, yaml_tree.MAX_BYTES).splitlines()
    except TooLarge as error:
        raise UserError(f"{path} is {error}. Nothing was written; shorten it") from None
    if missing := [line for line in text.splitlines() if line.encode() not in there]:
        with path.open("a", encoding="utf-8", newline="\n") as file:
            print("", *missing, sep="\n", file=file)
        print(f"Added to your {path.name}: {' '.join(missing)}", file=sys.stderr)


def _schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"


def _make_project(args: argparse.Namespace, stack: str) -> None:
    directory: Path = args.directory
    files = _files(directory, stack, _stack_text(args, stack, TEMPLATES, _SCHEMA))
    present = [
        name for name in (*files, "Pulumi.yml", f"Pulumi.{stack}.yml") if os.path.lexists(directory / name)
    ]
    if clashes := [name for name in present if name not in _MAY_EXIST]:
        fix = "choose another folder" + (", or add a stack with --stack" if _is_project(directory) else "")
        raise UserError(f"{_shown(directory)} already has {', '.join(clashes)}. Nothing was written; {fix}")
    if ".gitignore" in present:
        _add_missing_lines(directory / ".gitignore", files.pop(".gitignore"))
    (directory / "policies").mkdir(parents=True, exist_ok=True)
    in_venv = _link_environment(directory / ".venv")
    for name, text in files.items():
        if name in present:
            print(f"Kept your {name}. Check that it has:\n{text}", file=sys.stderr)
            continue
        if not in_venv:  # Pulumi then uses the Python on PATH.
            text = re.sub(r"(?m)^  options:\n(    .*\n)+", "", text) if name.endswith(".yaml") else text
        _write(directory / name, text)
    print(f"Made a project in {_shown(directory)}. Edit Pulumi.{stack}.yaml, then:")
    print(_next_steps(directory, stack))


def _is_project(directory: Path) -> bool:
    return any(os.path.lexists(directory / name) for name in catalog.PROJECT_FILES)


def run(args: argparse.Namespace) -> int:
    if bool(args.cloud) == bool(args.extends):
        args.usage_error("give --cloud for a stack with a cluster of its own, or else --extends")
    stack = "dev" if args.stack is None else args.stack
    if not (
        re.fullmatch(r"\w[\w.-]{0,99}", stack, re.ASCII)
        and stackfile.STACK_FILE.fullmatch(f"Pulumi.{stack}.yaml")
    ):
        raise UserError(
            f"{show(stack)} cannot be a stack's name; use up to 100 letters, digits, '-', '_' and '.'"
        )
    try:
        if args.stack and _is_project(args.directory):
            _add_stack(args, stack)
        elif args.extends:
            raise UserError("--extends adds a stack to a project; give the project's folder, and --stack")
        else:
            _make_project(args, stack)
    except OSError as error:
        raise UserError(f"cannot write {error.filename}: {error.strerror}") from None
    return 0
