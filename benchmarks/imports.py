"""What `--help` loads, and what a deployment on one cloud does."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import NODEPOOLS, Settings, finished, measure
from benchmarks.projects import ROOT, UP, cluster, project
from benchmarks.report import verdict
from nodepools_cli.parser import COMMANDS

SDKS = {
    "aks": {"pulumi_azure_native", "azure"},
    "eks": {"pulumi_aws", "pulumi_eks", "boto3", "botocore"},
    "doks": {"pulumi_digitalocean"},
}
_RECORD = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules").write_text(" ".join(sys.modules)))
"""


def packages_for_help(settings: Settings, *command: str) -> set[str]:
    line = [sys.executable, "-X", "importtime", NODEPOOLS, *command, "--help"]
    output = finished(measure(line, ROOT, os.environ, settings.limit)).output
    return set(re.findall(r"(?m)^import time:.*\| +(\w+)", output))


def sdks_for_deployment(folder: Path, settings: Settings, kind: str) -> set[str]:
    """Those that the program holds at its end, after the handover."""
    program = _RECORD + (ROOT / "__main__.py").read_text()
    with project(folder, settings, {kind: cluster(kind, 1)}, program) as made:
        finished(made.run(*UP))
        return set((made.folder / "modules").read_text().split()) & set().union(*SDKS.values())


def run(scratch: Path, settings: Settings) -> Iterator[str]:
    loaded = packages_for_help(settings).union(*(packages_for_help(settings, name) for name in COMMANDS))
    found = sorted(name for name in loaded if name.startswith("pulumi"))
    yield verdict("Pulumi packages for any command's --help", ", ".join(found) or "none", "none", not found)
    for kind, own in SDKS.items():
        sdks = sdks_for_deployment(scratch / kind, settings, kind)
        yield verdict(f"cloud SDKs for {kind}", ", ".join(sorted(sdks)), "only its own", sdks <= own)
