"""Builds a Go program from pinned modules into the sandbox's cache, once."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from nodepools_sandbox import tools
from nodepools_sandbox.errors import SandboxError

OLDEST = "1.26.6"
_INSTALL = f"Install Go {OLDEST} or newer, and put `go` on PATH."


def build(name: str, module: Path, package: str, *flags: str) -> Path:
    """The path of the program `name`, built from `package` as the go.mod in the folder `module` pins it."""
    sources = b"".join(path.read_bytes() for path in (module / "go.mod", *sorted(module.glob("*.go"))))
    program = tools.cache_dir() / "tools" / f"{name}-go-{hashlib.sha256(sources).hexdigest()[:8]}" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(program.with_name("lock")):
        if not program.exists():
            draft = program.with_name("draft")
            command = [_go(name), "build", "-buildvcs=false", *flags, "-o", str(draft), package]
            print(f"Building {name} with Go (once, in several minutes) ...", file=sys.stderr)
            result = subprocess.run(command, cwd=module, capture_output=True, text=True, check=False)
            if result.returncode:
                raise SandboxError(
                    f"Cannot build {name}: {result.stderr.strip()[-1000:]}\n"
                    f"The first use needs the network. If Go is too old: {_INSTALL}"
                )
            draft.replace(program)
    return program


def files(module: str, checksum: str, *paths: str) -> Path:
    """A folder in the cache with these files of `path@version`, which must have this checksum of go.sum's."""
    digest = hashlib.sha256(repr((module, checksum, paths)).encode()).hexdigest()[:8]
    folder = tools.cache_dir() / "tools" / f"{module.rpartition('/')[2]}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                source, draft = _download(module, checksum, scratch), Path(scratch, "draft")
                draft.mkdir()
                for path in paths:
                    shutil.copyfile(source / path, draft / Path(path).name)
                draft.rename(folder)
    return folder


def _download(module: str, checksum: str, scratch: str) -> Path:
    command = [_go(module), "mod", "download", "-json", module]
    result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    found = json.loads(result.stdout or "{}")
    if found.get("Sum") != checksum:
        reason = found.get("Error") or result.stderr.strip() or f"its checksum is not {checksum}"
        raise SandboxError(f"Cannot download {module} with Go: {reason}\nThe first use needs the network.")
    return Path(found["Dir"])


def _go(purpose: str) -> str:
    try:
        return shutil.which("go") or str(tools.ensure("go-nocgo>=1.26") / "bin" / "go")
    except SandboxError as error:
        raise SandboxError(f"The sandbox needs Go for {purpose}. {_INSTALL}\n{error}") from error
