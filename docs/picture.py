"""Draws the README's pictures: runs the command on a terminal, with the README's stack, in the sandbox."""

import io
import os
import pty
import re
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 100
ERASE_FRAME = r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*"


def nodepools(*arguments: str, status: int = 0) -> str:
    """Returns all that it wrote to its terminal."""
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "NO_COLOR")}
    env |= {"TERM": "xterm", "COLUMNS": str(WIDTH), "LINES": "50", "NODEPOOLS_SANDBOX_DIR": ".sandbox"}
    ours, theirs = pty.openpty()
    command, printed = [sys.executable, "-m", "nodepools_cli", *arguments], b""
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        with io.FileIO(ours) as terminal, suppress(OSError):  # Linux ends a terminal with EIO.
            while chunk := terminal.read(65536):
                printed += chunk
    if run.returncode != status:
        sys.exit(printed.decode())
    return printed.decode().replace("\r\n", "\n")


def kubectl(*arguments: str) -> None:
    nodepools("sandbox", "exec", "--", "kubectl", *arguments)


def draw(name: str, title: str, screen: str) -> None:
    console = Console(file=io.StringIO(), record=True, width=WIDTH, force_terminal=True)
    console.print(Text.from_ansi(screen.strip("\n")))
    picture = re.sub(r"(?s)@font-face \{.*?\}", "", console.export_svg(title=title, unique_id=name))
    (ROOT / "docs" / f"{name}.svg").write_text(picture)


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    nodepools("init", ".", "--cloud", "aks")
    stack = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "README.md").read_text())[0]
    Path("Pulumi.dev.yaml").write_text(stack)
    nodepools("up", "--sandbox", "--yes")

    workload = ROOT / "examples" / "workloads" / "web.yaml"
    Path("web.yaml").write_text(workload.read_text().replace("minAvailable: 5", "maxUnavailable: 0"))
    kubectl("apply", "--validate=false", "-f", "web.yaml")
    kubectl("rollout", "status", "deployment/web")
    edited = stack.replace("D4s_v5\n          autoscale", "D8s_v5\n          autoscale")
    Path("Pulumi.dev.yaml").write_text(edited.replace("max: 4", "max: 6"))
    draw("plan", "nodepools plan", nodepools("plan", "--sandbox", status=1))

    kubectl("apply", "--validate=false", "-f", str(workload))
    frames = re.split(ERASE_FRAME, nodepools("up", "--sandbox", "--yes"))
    draining = [frame for frame in frames if "draining" in frame and re.search(r" [1-5]/6", frame)]
    halfway = draining[len(draining) // 2 :]
    draw("progress", "nodepools up", max(halfway, key=lambda frame: frame.count("\n")))
