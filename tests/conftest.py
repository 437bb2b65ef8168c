import os
import signal

import pytest
from hypothesis.internal.conjecture import providers

from nodepools_sandbox import SandboxError, engines

# Hypothesis also draws on the constants of whatever modules are loaded. A seed would then give other
# examples after any edit, and after another test.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants

pytest.register_assert_rewrite("tests.support.rig")

# What CI runs on a current engine as well as on the default one. Each is the start of a test's id.
CORE = (
    "tests/engine/",
    "tests/deploy/test_lifecycle.py::test_deploys_settles_upgrades_and_leaves_nothing",
    "tests/deploy/test_lifecycle.py::test_nothing_replaces_or_deletes_a_protected_cluster",
    "tests/policy/test_engine.py::test_a_missing_taint_stops_the_preview",
    "tests/upgrade/test_stored_state.py",
)
# These start no engine, but take too long for `make test-quick` or download a program.
SLOW = (
    "tests/ci/test_loading.py::test_help_loads_no_pulumi",
    "tests/importer/test_bad_input.py::test_no_damage_gives_a_traceback",
    "tests/sandbox/test_clouds_session.py::test_bad_projects_get_a_plain_error",
    "tests/validate/test_properties.py::test_a_stack_that_validates_also_builds",
)


def pytest_configure(config):
    # A background job ignores these, and so would the commands that the tests interrupt.
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)
    config.addinivalue_line("markers", "core: CI also runs it on a current engine; see tests/conftest.py")
    try:
        program = engines.named()
    except SandboxError as error:
        raise pytest.UsageError(str(error)) from None
    if program:  # It may be a relative path, and tests change their working directory.
        os.environ[engines.VARIABLE] = str(program)


def pytest_xdist_auto_num_workers():
    """Engine tests spend part of their time waiting, so a worker more than there are cores is quicker."""
    return min((os.cpu_count() or 1) + 1, 8)


def pytest_report_header():
    return f"Pulumi engine: {engines.named() or 'the default'}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")
        if item.nodeid.startswith(CORE) and item.get_closest_marker("engine"):
            item.add_marker("core")


@pytest.fixture
def rig(tmp_path, monkeypatch):
    from tests.support.rig import Rig

    made = Rig(tmp_path, monkeypatch)
    with made.sandbox:
        yield made
