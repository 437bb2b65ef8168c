"""A command or a stack loads only what it needs."""

import subprocess
import sys

import pytest

from benchmarks.imports import SDKS, packages_for_help, sdks_for_deployment
from benchmarks.measure import Settings
from nodepools_cli.parser import COMMANDS


@pytest.mark.parametrize("command", ["", *COMMANDS])
@pytest.mark.slow
def test_help_loads_no_pulumi(command):
    loaded = packages_for_help(Settings(), *command.split())
    assert "nodepools_cli" in loaded
    assert not [name for name in loaded if name.startswith("pulumi")]


def test_fit_and_rightsize_load_no_stand_in_and_no_renderer():
    code = "import sys, nodepools_cli.fit, nodepools_cli.rightsize; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    def parts_of(package):
        return {name.split(".")[1] for name in loaded if name.startswith(f"{package}.")}

    assert parts_of("nodepools_sandbox") == {"control_plane", "errors", "tools"}
    assert parts_of("nodepools_cli") == {"fit", "rightsize"}


@pytest.mark.engine
@pytest.mark.parametrize("kind", SDKS)
def test_a_deployment_loads_only_its_own_clouds_sdks(tmp_path, kind):
    loaded = sdks_for_deployment(tmp_path / kind, Settings(), kind)
    assert loaded
    assert loaded <= SDKS[kind]
