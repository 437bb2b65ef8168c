"""This repository's own CI: its GitHub workflows and its script."""

import re
import subprocess

import pytest

from nodepools_sandbox.tools import ensure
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
