"""This repository's own CI: its GitHub workflows and its script."""

import os
import re
import shlex
import subprocess
import tomllib
from itertools import product

import pytest
import yaml

from nodepools_sandbox import engines
from nodepools_sandbox.tools import ensure
from tests.support.mocks import ROOT

WORKFLOWS = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]
MARKERS = [line.partition(":")[0] for line in SETTINGS["markers"]]


@pytest.mark.slow
def test_actionlint_accepts_them():
    tools = ensure("actionlint", "shellcheck") / "bin"
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", "-pyflakes=", *WORKFLOWS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert WORKFLOWS and done.returncode == 0, done.stdout + done.stderr


def make_commands(workflow):
    """Each `make` that a workflow runs, itself or through .ci/run."""
    for job in yaml.safe_load(workflow.read_text())["jobs"].values():
        script = "\n".join(step.get("run", "") for step in job["steps"])
        script = script.replace(".ci/run", (ROOT / ".ci" / "run").read_text())
        for target in job.get("strategy", {}).get("matrix", {}).get("target", [""]):
            yield from re.findall(r"(?m)^make .*", script.replace("${{ matrix.target }}", target))


def selections(workflows, *, current_engine):
    """The marker expression of each run of pytest on that engine. It fails for a target that make lacks."""
    found = []
    for workflow in workflows:
        for command in make_commands(workflow):
            recipe = subprocess.check_output(
                [*shlex.split(command), "--dry-run"], cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True
            )
            for line in recipe.replace("\\\n", " ").splitlines():
                _, is_pytest, flags = line.partition(" -m pytest ")
                if is_pytest and (engines.VARIABLE in line) == current_engine:
                    words = shlex.split(f"{SETTINGS['addopts']} {flags}")
                    last = max(index for index, word in enumerate(words) if word == "-m")
                    found.append(words[last + 1])
    return found


def left_out(expressions):
    """Each set of markers that a test could have, and that none of these expressions selects."""
    found = []
    for values in product((False, True), repeat=len(MARKERS)):
        has = dict(zip(MARKERS, values, strict=True))
        # pytest's `and`, `or` and `not` are Python's, and an empty expression selects all.
        if not any(eval(expression or "True", {}, has) for expression in expressions):
            found.append({marker for marker in MARKERS if has[marker]})
    return found


@pytest.mark.parametrize("current_engine", [False, True])
def test_some_workflow_runs_every_test(current_engine):
    """On each engine, because some tests skip themselves on the default one."""
    assert left_out(selections(WORKFLOWS, current_engine=current_engine)) == []


def test_every_change_runs_all_but_the_exhaustive_tier():
    ci = [ROOT / ".github" / "workflows" / "ci.yml"]
    on_default = left_out(selections(ci, current_engine=False))
    assert on_default and all("exhaustive" in markers for markers in on_default)
    assert {"engine", "core"} not in left_out(selections(ci, current_engine=True))
