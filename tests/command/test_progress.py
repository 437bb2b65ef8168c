"""What `up` and `destroy` show while they run, with and without a terminal."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from rich.console import Console

from nodepools.run.progress import Progress
from nodepools_cli.api import Project
from nodepools_cli.main import main
from nodepools_cli.render.progress import ProgressView
from nodepools_cli.render.progress_rows import ProgressTable, Row
from tests.command.previews import cluster, pool, report, says

slow = pytest.mark.slow
BUDGET = "the disruption budget default/web needs 5 healthy pods and has 5"
HOSTILE = "\x1b]0;title\x07[red]<{%reset%}>"


def app(**news):
    return Progress(cluster="main", pool="app", **news)


def tells(**news):
    return says("info", app(**news).encode())


def finished(steps):
    return [*steps, *({"resOutputsEvent": step["resourcePreEvent"]} for step in steps)]


DRAINING = [
    *cluster(),
    *finished(pool("create", "app-new")),
    *tells(stage="nodes ready", nodes=(3, 3)),
    *tells(stage="draining", pods=(0, 6)),
    *says("info", "evicted pod default/web-1"),
    *tells(pods=(1, 6), waiting=HOSTILE),
    *tells(warning=f"data is lost {HOSTILE}"),
]
# The engine deletes a pool before the component that names it.
REPLACED = [*DRAINING, *tells(stage="drained", pods=(6, 6)), *finished(pool("delete")[::-1])]
REPORTS = [report(to_drain=["app-old"])]


@slow
def test_without_a_terminal_each_stage_is_a_line(pulumi, capsys):
    pulumi.plays(events=REPLACED, reports=REPORTS)
    assert main(["up", "--yes", "--format", "json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["stacks"][0]["ok"]
    assert re.findall(r"\[dev\] main/app: ([^(\n]*\w)", err) == [
        "creating",
        "3/3 nodes ready",
        "draining, 0/6 pods moved",
        "drained, 6/6 pods moved",
        "deleting, 6/6 pods moved",
        "done, 3/3 nodes ready, 6/6 pods moved",
    ]
    assert "warning: main: data is lost" in err and "<{%reset%}>" in err and "\x1b" not in err
    assert "evicted" not in err and "app-new-me" not in err
    assert err.endswith("  nodepools status --stack dev\n")


@slow
def test_a_failure_ends_with_the_command_to_repeat(pulumi, capsys):
    pulumi.plays(events=DRAINING, reports=REPORTS, fails=["up"])
    assert main(["up", "--yes", "--refresh", "--verbose"]) == 1
    err = capsys.readouterr().err
    assert "[dev] evicted pod default/web-1" in err and "nodepools-progress" not in err
    assert "main/app: stopped, 1/6 pods moved" in err
    assert err.endswith("  nodepools up --stack dev --refresh\n")


@slow
def test_a_callback_gets_the_lines_of_detail_and_nothing_else(pulumi):
    pulumi.plays(events=DRAINING, reports=REPORTS)
    lines = []
    with Project(progress=lambda stack, line: lines.append(line)) as project:
        project.stack("dev").up()
    made = "KubernetesNodePool app-new-me"
    assert lines == ["previewing", f"creating {made}", f"created {made}", "evicted pod default/web-1"]
    assert not pulumi.calls("up")[0]["env"]["NODEPOOLS_SEND_PROGRESS"]


@slow
@pytest.mark.parametrize(
    ("variables", "live", "colour"),
    [
        ({}, True, True),
        pytest.param({"NO_COLOR": "1"}, True, False, marks=pytest.mark.exhaustive),
        pytest.param({"TERM": "dumb"}, False, False, marks=pytest.mark.exhaustive),
        pytest.param({"CI": "true", "NO_COLOR": "1"}, False, False, marks=pytest.mark.exhaustive),
    ],
)
def test_a_terminal_gets_a_table_if_it_can_show_one(pulumi, variables, live, colour):
    pulumi.plays(events=REPLACED, reports=REPORTS)
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "NO_COLOR")}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nodepools_cli", "up", "--yes", "--format", "json"]
    env |= {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", **variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        seen = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                seen += chunk
        assert json.load(process.stdout)["stacks"][0]["ok"]
    shown = seen.decode()
    assert bool(re.search(r"main/app .*done .*3/3 .*6/6", shown)) == live
    assert ("main/app: done" in shown) != live
    assert bool(re.search(r"\x1b\[(\d;)?3\dm", shown)) == colour
    assert "data is lost" in shown and "\x1b]" not in shown
    assert shown.rfind("\x1b[?25h") >= shown.rfind("\x1b[?25l"), "the cursor stays hidden"


def test_a_long_wait_gives_its_cause_and_repeats_it_seldom(capsys):
    now = 0
    view = ProgressView(clock=lambda: now)
    view.update("dev", app(stage="draining", pods=(1, 6), waiting=BUDGET))
    view.update("prod", Progress(cluster="main", status="trying again: throttled"))
    for now in range(150):  # noqa: B007
        view.tick()
    assert capsys.readouterr().err.splitlines()[1:] == [
        f"[dev] main/app: still draining, 1/6 pods moved (20s): {BUDGET}",
        "[prod] main: still waiting: trying again: throttled",
        f"[dev] main/app: still draining, 1/6 pods moved (2m20s): {BUDGET}",
        "[prod] main: still waiting: trying again: throttled",
    ]


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_the_table_fits_the_terminal_and_keeps_the_pools_at_work(width):
    rows = [Row(stack, "main", f"pool{n}", "pending") for stack in ("dev", "prod") for n in range(250)]
    rows.append(Row("prod", "main", "x" * 25, "draining", (3, 3), (120, 600), HOSTILE + BUDGET, began=0))
    console = Console(width=width, height=24)
    with console.capture() as captured:
        console.print(ProgressTable(rows, 75, running_since=0))
    shown = captured.get()
    assert len(shown.splitlines()) < 24 and max(map(len, shown.splitlines())) <= width - 2
    assert all(
        part in shown for part in ("x" * 25, "draining", "120/600", "1m15s", "budget", "0 of 501 done")
    )
    assert "\x1b]" not in shown
