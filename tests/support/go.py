"""Builds a Go program from pinned modules into the sandbox's cache, once."""

import hashlib
import shutil
import subprocess
import sys

from filelock import FileLock

from nodepools_sandbox import SandboxError, tools


def build(name, module, package, *flags):
    """The path of the program `name`, built from `package` as the go.mod in the folder `module` pins it."""
    sources = b"".join(path.read_bytes() for path in (module / "go.mod", *sorted(module.glob("*.go"))))
    program = tools.cache_dir() / "tools" / f"{name}-go-{hashlib.sha256(sources).hexdigest()[:8]}" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(program.with_name("lock")):
        if not program.exists():
            go = shutil.which("go") or tools.ensure("go-nocgo>=1.26") / "bin" / "go"
            print(f"Building {name} with Go (once, in several minutes) ...", file=sys.stderr)
            draft = program.with_name("draft")
            command = [go, "build", *flags, "-o", draft, package]
            if subprocess.run(command, cwd=module, stdout=sys.stderr).returncode:
                raise SandboxError(f"Cannot build {name}. Is Go as new as {module / 'go.mod'} asks?")
            draft.replace(program)
    return program
