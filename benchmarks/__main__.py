"""Prints ratios of whole processes, alternated in one run, each against its target.

The exit status is 1 if a benchmark could not be run. A missed target is only printed.
"""

import argparse
import compileall
import importlib
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measure import BenchmarkError, Settings
from nodepools_sandbox import SandboxError

NAMES = (
    "validate",
    "imports",
    "overhead",
    "fit",
    "rightsize",
    "concurrency",
    "scale",
    "drain",
    "drain_shapes",
    "drain_scale",
    "karpenter",
    "demo",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default, all")
    parser.add_argument("--quick", action="store_true", help="a smoke run: small, and demo only if named")
    parser.add_argument("--rounds", type=int, default=5, help="for each figure that is a median (5)")
    parser.add_argument("--limit", type=float, default=900, metavar="SECONDS", help="for one process (900)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(NAMES)}")
    if args.rounds < 1 or args.limit <= 0:
        parser.error("--rounds and --limit must be above 0")
    settings = Settings(args.quick, 1 if args.quick else args.rounds, args.limit)

    for name in ("NODEPOOLS_SANDBOX_DIR", "NODEPOOLS_SANDBOX_BACKEND", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    # An installed wheel has its bytecode; a checkout may not.
    for package in ("nodepools", "nodepools_cli", "nodepools_policy"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, {psutil.virtual_memory().total / 1e9:.0f} GB, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
        + ("\nThis is a smoke run: its figures mean nothing." if args.quick else "")
    )
    failed = False
    for name in args.names or [name for name in NAMES if not (args.quick and name == "demo")]:
        module, start = importlib.import_module(f"benchmarks.{name}"), time.perf_counter()
        print(f"\n{name}: {module.__doc__}".rstrip(), flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                for line in module.run(Path(folder), settings):
                    print(f"  {line}", flush=True)
            except (BenchmarkError, SandboxError) as error:
                print(f"  FAILED: {error}")
                failed = True
        print(f"  ({time.perf_counter() - start:.0f} s in all)")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
