"""This repository's own CI: its GitHub workflows, its script and its lists of tests."""

import re
import subprocess

import pytest

from nodepools_sandbox.tools import ensure
from tests.conftest import CORE, SLOW
from tests.support.mocks import ROOT

WORKFLOWS = sorted((ROOT / ".github" / "workflows").glob("*.yml"))


@pytest.mark.slow
def test_actionlint_accepts_them():
    tools = ensure("actionlint", "shellcheck") / "bin"
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", "-pyflakes=", *WORKFLOWS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert WORKFLOWS and done.returncode == 0, done.stdout + done.stderr


def test_they_and_the_ci_script_name_only_targets_that_the_makefile_has():
    text = "".join(path.read_text() for path in (*WORKFLOWS, ROOT / ".ci" / "run"))
    used = set(re.findall(r"(?m)^(?: *|.*run: )make (\S+)", text))
    assert (
        {"test-core", "test-current"}
        <= used
        <= set(re.findall(r"(?m)^(\S+):", (ROOT / "Makefile").read_text()))
    )


@pytest.mark.parametrize("entry", [*CORE, *SLOW])
def test_the_lists_in_conftest_name_tests_that_exist(entry):
    path, _, test = entry.partition("::")
    assert f"def {test}" in (ROOT / path).read_text() if test else (ROOT / path).exists()
