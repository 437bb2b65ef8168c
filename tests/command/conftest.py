import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.command.previews import STACK


class FakePulumi:
    def __init__(self, folder):
        self.folder = folder
        self.plays()

    def plays(self, **script):
        (self.folder / "script.json").write_text(json.dumps(script))
        (self.folder / "calls.jsonl").write_text("")

    def calls(self, name):
        lines = (self.folder / "calls.jsonl").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call["name"] == name]


@pytest.fixture
def pulumi(tmp_path, monkeypatch):
    """A project with the stack `dev`, and fake_pulumi.py on PATH."""
    (tmp_path / "Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    (tmp_path / "Pulumi.dev.yaml").write_text(STACK)
    line = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("fake_pulumi.py"))])
    (tmp_path / "pulumi").write_text(f'#!/bin/sh\nexec {line} "$@"\n')
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_PULUMI", str(tmp_path))
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file://state")
    monkeypatch.chdir(tmp_path)
    return FakePulumi(tmp_path)
