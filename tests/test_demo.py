"""Runs what `make demo` runs, which asks Kubernetes whether each of its claims holds."""

import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"


@pytest.mark.engine
def test_the_demo_moves_a_workload_with_no_replica_missing():
    run = subprocess.run([sys.executable, DEMO], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "new pod first: default/web" in run.stdout
    assert "No replica was ever missing" in run.stdout
