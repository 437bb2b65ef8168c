"""A working copy of a Pulumi project, because the engine rewrites stack files and the user's must stay."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import yaml
from filelock import FileLock

from nodepools_sandbox import credentials
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.files import write

_SKIPPED = {"__pycache__", "node_modules", ".git", ".hypothesis", ".pulumi", ".terraform"}
_MARKER_FILES = {"pyvenv.cfg", "conda-meta", "clouds.db"}  # files that identify an environment or a sandbox
_SECRETS = ("secretsprovider", "encryptedkey", "encryptionsalt", "environment")
_TOOLCHAIN = ("virtualenv", "toolchain")


def prepare(root: Path, env: Mapping[str, str], project_dir: Path, stack: str) -> Path:
    """Refresh the copy for this stack, and create and select the stack in the sandbox's backend."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", stack) or not stack.strip("."):
        raise SandboxError(f"{stack!r} is not a stack name. Use letters, digits, '-', '_' and '.'.")
    source = project_dir.resolve()
    project_file = _existing(source, "Pulumi")
    if not project_file.is_file():
        raise SandboxError(f"{source} has no Pulumi.yaml. Run the command in a Pulumi project.")
    project = {key.value: value.value for key, value in _entries(_parse(project_file)[1])}
    if not isinstance(project.get("name"), str):
        raise SandboxError(f"{project_file} needs a `name`.")
    home = root / "work" / hashlib.sha256(bytes(source)).hexdigest()[:12] / stack
    folder = Path(project.get("stackConfigDir") or ".")
    original = _existing(source / folder, f"Pulumi.{stack}")
    # The copy has as many of the project's parent folders as the paths of its shared files climb.
    shared = _shared_files(source, [original, project_file])
    levels = max([1, *(Path(os.path.relpath(path, source)).parts.count("..") for path in shared)])
    copy = home.joinpath(
        "tree" if levels == 1 else f"tree-{levels}", *(source.parts[1:][-levels:] or ["project"])
    )
    copy.mkdir(parents=True, exist_ok=True)
    stack_file = copy / (folder if (source / folder).resolve().is_relative_to(source) else "") / original.name
    with FileLock(home / "lock"):
        text = _for_sandbox(original)
        _mirror(source, copy, root, home / "copied.json", skip=stack_file)
        _link_siblings(source, copy, root, levels)
        outside = ("stackConfigDir",) if stack_file.parent != copy / folder else ()
        write(copy / project_file.name, _without(project_file, ("backend", *outside), _TOOLCHAIN))
        write(stack_file, text)
        backend = root / "backend"
        made = backend / ".pulumi" / "stacks" / project["name"] / f"{stack}.json"
        if env["PULUMI_BACKEND_URL"] != backend_url(root) or not made.exists():
            with FileLock(root / "backend.lock"):
                _create_stack(env, copy, stack)
            write(stack_file, text)
        digest = hashlib.sha1(bytes(copy / project_file.name), usedforsecurity=False).hexdigest()
        selection = Path(env["PULUMI_HOME"], "workspaces", f"{project['name']}-{digest}-workspace.json")
        write(selection, json.dumps({"stack": stack}))
    return copy


def profiles(copy: Path, stack: str) -> Iterator[str]:
    """The AWS profiles that a stack's files name."""
    own = [*copy.glob(f"Pulumi.{stack}.y*ml"), _existing(copy, "Pulumi")]
    for path in (*own, *_shared_files(copy, own)):
        with suppress(SandboxError):
            yield from re.findall(r"\bprofile\W*:\s*[\"']?([\w.@+-]+)", _parse(path)[0])


def backend_url(root: Path) -> str:
    return f"file://{root / 'backend'}"


def _create_stack(env: Mapping[str, str], copy: Path, stack: str) -> None:
    command = ["pulumi", "stack", "select", "--create", "--non-interactive", "--stack", stack]
    # In its own session, so that Ctrl-C cannot kill it while it holds the backend's lock.
    result = subprocess.run(
        command, cwd=copy, env=env, capture_output=True, text=True, check=False, start_new_session=True
    )
    if result.returncode:
        raise SandboxError(f"Cannot create the stack {stack} in the sandbox: {result.stderr.strip()}")


def _existing(folder: Path, stem: str) -> Path:
    short = folder / f"{stem}.yml"
    return short if short.exists() else folder / f"{stem}.yaml"


def _files(folder: Path, root: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in _SKIPPED or re.fullmatch(r"\..*_cache", path.name) or path == root:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif (
            path.is_dir()
            and os.access(path, os.R_OK | os.X_OK)
            and not any((path / mark).exists() for mark in _MARKER_FILES)
        ):
            yield from _files(path, root)


def _mirror(source: Path, copy: Path, root: Path, manifest: Path, skip: Path) -> None:
    """Copy changed files, and delete those that were deleted in the original. Files made in the copy stay."""
    files = {str(path.relative_to(source)): path for path in _files(source, root)}
    for name in set(json.loads(manifest.read_text()) if manifest.exists() else ()) - set(files):
        (copy / name).unlink(missing_ok=True)
    for name, path in files.items():
        target = copy / name
        if target == skip or name in ("Pulumi.yaml", "Pulumi.yml") or not path.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.stem == "PulumiPolicy":
            write(target, _without(path, (), _TOOLCHAIN))
        elif path.is_dir():
            _link(target, path.resolve())
        elif os.access(path, os.R_OK) and _stamp(path) != (_stamp(target) if target.exists() else None):
            target.unlink(missing_ok=True)
            shutil.copy2(path, target)
    write(manifest, json.dumps(sorted(files)))


def _link_siblings(source: Path, copy: Path, root: Path, levels: int) -> None:
    """So that a relative path to a folder beside the project, or beside one of its parents, still works."""
    for _ in range(levels):
        if os.access(source.parent, os.R_OK):
            for sibling in source.parent.iterdir():
                if sibling != source and not root.is_relative_to(sibling):
                    _link(copy.parent / sibling.name, sibling)
        source, copy = source.parent, copy.parent


def _shared_files(project: Path, files: list[Path]) -> list[Path]:
    """What these files name under `nodepools:extends`, and so on down. The program reports any mistake."""
    found: list[Path] = []
    pending = list(files)
    while pending:
        try:
            top = _parse(pending.pop())[1]
        except SandboxError:
            continue
        config = [entry for block in _values(top, "config") for entry in _entries(block)]
        names = [
            name for key, value in config if str(key.value).endswith("extends") for name in _texts(value)
        ]
        for name in names:
            path = Path(os.path.normpath(project / name))
            if path not in found and name.isprintable() and not Path(name).is_absolute():
                found.append(path)
                pending.append(path)
    return found


def _texts(node: yaml.Node) -> list[str]:
    """A text, or those of a list. In Pulumi.yaml either may be under `value` or `default`."""
    if inner := _values(node, "value", "default"):
        node = inner[-1]
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_mode


def _link(link: Path, target: Path) -> None:
    if not os.path.lexists(link):
        link.symlink_to(target)


def _parse(path: Path) -> tuple[str, yaml.Node | None]:
    try:
        data = path.read_bytes() if path.is_file() else b""
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        node = yaml.compose(text, yaml.SafeLoader)
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise SandboxError(f"Cannot read {path}: {error}") from error
    if node is not None and not isinstance(node, yaml.MappingNode):
        raise SandboxError(f"{path} must hold a YAML map.")
    return text, node


def _entries(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return list(node.value) if isinstance(node, yaml.MappingNode) else []


def _values(node: yaml.Node | None, *keys: str) -> list[yaml.Node]:
    return [value for key, value in _entries(node) if key.value in keys]


def _end(node: yaml.Node) -> int:
    """Where a value's own text ends: a block's end mark lies at the start of the next key."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style and node.value:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)


def _cut(text: str, node: yaml.Node | None, keys: tuple[str, ...]) -> list[tuple[int, int, str]]:
    spans = [(key.start_mark.index, _end(value)) for key, value in _entries(node) if key.value in keys]
    commas = [re.match(r"(\s*,)?", text[end:]) for _, end in spans]  # in a flow map
    return [
        (start, end + (comma.end() if comma else 0), "")
        for (start, end), comma in zip(spans, commas, strict=True)
    ]


def _edit(text: str, edits: list[tuple[int, int, str]]) -> str:
    """Replace spans of the text, keeping the number of lines."""
    for start, end, new in sorted(set(edits), reverse=True):
        text = text[:start] + new + "\n" * text.count("\n", start, end) + text[end:]
    return text


def _without(path: Path, keys: tuple[str, ...], options: tuple[str, ...]) -> str:
    """A project or policy file, less these top-level keys and runtime options."""
    text, top = _parse(path)
    edits = _cut(text, top, keys)
    for runtime in _values(top, "runtime"):
        for block in _values(runtime, "options"):
            if all(option.value in options for option, _ in _entries(block)):
                edits += _cut(text, runtime, ("options",))
            else:
                edits += _cut(text, block, options)
    return _edit(text, edits)


def _for_sandbox(path: Path) -> str:
    """A stack file that needs nothing but the sandbox's passphrase."""
    text, top = _parse(path)
    edits = _cut(text, top, _SECRETS)
    pending, seen = _values(top, "config"), set()
    while pending:
        node = pending.pop()
        if id(node) in seen:  # an alias
            continue
        seen.add(id(node))
        entries, secure = _entries(node), _values(node, "secure")
        if len(entries) == 1 and secure and isinstance(value := secure[0], yaml.ScalarNode):
            edits.append((value.start_mark.index, _end(value), f'"{credentials.ENCRYPTED_PLACEHOLDER}"'))
        else:
            pending += node.value if isinstance(node, yaml.SequenceNode) else [value for _, value in entries]
    salt = f'encryptionsalt: "{credentials.ENCRYPTION_SALT}"'
    if isinstance(top, yaml.MappingNode) and top.flow_style:
        return _edit(text, [*edits, (top.start_mark.index + 1, top.start_mark.index + 1, f"{salt}, ")])
    indent = " " * (top.start_mark.column if top else 0)
    return re.sub(r"(?m)^\.\.\.\s*\Z", "", _edit(text, edits)).removesuffix("\n") + f"\n{indent}{salt}\n"
