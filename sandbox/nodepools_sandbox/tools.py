"""Installs the real programs that the sandbox runs, once, in a cache that all sandboxes share."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from nodepools_sandbox.errors import SandboxError

PULUMI_VERSION = "3.125.0"  # the newest that conda-forge has
PULUMI = (f"pulumi-core=={PULUMI_VERSION}", f"pulumi-sdk-python=={PULUMI_VERSION}")
KUBECTL = ("kubernetes-client",)
_COMPLETE = ".complete"


def cache_dir() -> Path:
    """The folder that holds the programs."""
    chosen = os.environ.get("NODEPOOLS_CACHE_DIR")
    return Path(chosen).expanduser().resolve() if chosen else Path.home() / ".cache" / "nodepools"


def prefix(*specs: str) -> Path:
    """Where these conda-forge packages go, whether or not they are installed yet."""
    digest = hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:8]
    name = re.split(r"[^\w-]", min(specs))[0]
    return cache_dir() / "tools" / f"{name}-{digest}"


def ensure(*specs: str) -> Path:
    """Install these conda-forge packages unless present, and return the prefix whose bin/ holds them."""
    target = prefix(*specs)
    if (target / _COMPLETE).exists():
        return target
    print(f"Installing {', '.join(specs)} for the sandbox (once) ...", file=sys.stderr)
    command = [sys.executable, "-P", __file__, str(cache_dir()), str(target), *specs]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not (target / _COMPLETE).exists():
        raise SandboxError(
            f"Cannot install {', '.join(specs)} from conda-forge into {target}: {result.stderr.strip()}\n"
            "The first use needs the network. Set NODEPOOLS_CACHE_DIR to install somewhere else."
        )
    return target


async def _install(cache: Path, target: Path, specs: list[str]) -> None:
    import rattler
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if (target / _COMPLETE).exists():
            return
        shutil.rmtree(target, ignore_errors=True)  # what an interrupted install left
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, target, cache_dir=cache / "packages", show_progress=False)
        (target / _COMPLETE).touch()


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # py-rattler's errors share no base class
        sys.exit(str(error))
