"""Runs the product as a user would: `nodepools` or plain `pulumi`, in a process of its own."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

ROOT = Path(__file__).parents[2]
CATALOG = ROOT / "components/nodepools/spec/data"
LONGEST_SECONDS = 420
LINGER_SECONDS = 30  # how long a stopped command's processes may take to end


@dataclass
class Result:
    status: int
    text: str
    stopped: bool = False
    hung: bool = False
    processes_left: list = field(default_factory=list)


class Product:
    """`program` is a `nodepools` in the bin folder of a virtual environment."""

    def __init__(self, program, sandbox, folder, log):
        self.program, self.sandbox, self.project, self.log = program, sandbox, folder / "project", log
        self.project.mkdir(exist_ok=True)
        for name in ("Pulumi.yaml", "__main__.py"):
            (self.project / name).write_text((ROOT / name).read_text())
        own, _, rest = sandbox.env["PATH"].partition(os.pathsep)
        self.env = sandbox.env | {
            "PATH": os.pathsep.join([own, str(program.parent), rest]),
            "PULUMI_PYTHON_CMD": str(program.with_name("python")),
            "COLUMNS": "400",
        }
        self.env.pop("PYTHONPATH", None)

    def configure(self, config):
        text = yaml.safe_dump({"config": {"nodepools:clusters": {"main": config}}}, sort_keys=False)
        (self.project / "Pulumi.dev.yaml").write_text(text)

    def command(self, *words, **options):
        return self._run([str(self.program), *words, "--stack", "dev"], **options)

    def up(self, way_in, allow_disruption=False, **options):
        if way_in == "command":
            flags = ["--allow-disruption"] if allow_disruption else []
            return self.command("up", "--yes", "--verbose", *flags, **options)
        env = {"NODEPOOLS_ALLOW_DISRUPTION": "1"} if allow_disruption else {}
        return self._run(["pulumi", "--non-interactive", "up", "--yes", "--skip-preview"], env, **options)

    def destroy(self, way_in):
        if way_in == "command":
            return self.command("destroy", "--yes")
        return self._run(["pulumi", "--non-interactive", "destroy", "--yes", "--skip-preview"])

    def _run(self, words, env=None, stop=lambda: None, after_stop=lambda: None):
        """`stop` is asked all the time, and gives the name of a signal once it is time to send one."""
        output = self.project.with_name("output")
        with output.open("w") as file:
            process = subprocess.Popen(
                words,
                cwd=self.sandbox.workspace(self.project, "dev"),
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        result, family, deadline = Result(0, ""), [], time.monotonic() + LONGEST_SECONDS
        try:
            while process.poll() is None and time.monotonic() < deadline:
                if not result.stopped and (name := stop()):
                    family, result.stopped = _family(process), True
                    # A terminal sends Ctrl-C to the whole group. `kill` reaches one process.
                    (os.killpg if name == "SIGINT" else os.kill)(process.pid, signal.Signals[name])
                    after_stop()
                time.sleep(0.05)
        finally:
            if process.poll() is None:
                result.hung = True
                _kill(_family(process))
            result.status = process.wait()
        result.processes_left = _outlast(family)
        result.text = output.read_text(errors="replace")
        self.log(f"$ {' '.join(words)}\n{result.text}exit {result.status}")
        return result


def _family(process):
    with suppress(psutil.NoSuchProcess):
        first = psutil.Process(process.pid)
        return [first, *first.children(recursive=True)]
    return []


def _living(family):
    found = {}
    for process in family:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found[process] = " ".join(Path(word).name for word in process.cmdline()[:3])
    return found


def _outlast(family):
    """Name and end the processes that stay. Pulumi's own language host is not the product's."""

    def ours():
        return [text for process, text in _living(family).items() if not text.startswith("pulumi-language")]

    deadline = time.monotonic() + LINGER_SECONDS
    while (left := ours()) and time.monotonic() < deadline:
        time.sleep(0.2)
    _kill(_living(family))
    return left


def _kill(family):
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
