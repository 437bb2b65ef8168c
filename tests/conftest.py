import os
import signal
import tempfile
from contextlib import ExitStack

import psutil
import pytest
from hypothesis.internal.conjecture import providers

from nodepools_sandbox import Sandbox, SandboxError, engines

# Hypothesis also draws on the constants of whatever modules are loaded. A seed would then give other
# examples after any edit, and after another test.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants

pytest.register_assert_rewrite("tests.support")

BYTES_A_WORKER = 3 * 10**9  # with the engine and the control planes that it starts


def pytest_configure():
    # A background job ignores these, and so would the commands that the tests interrupt.
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)
    try:
        program = engines.named()
    except SandboxError as error:
        raise pytest.UsageError(str(error)) from None
    if program:  # It may be a relative path, and tests change their working directory.
        os.environ[engines.VARIABLE] = str(program)


def pytest_xdist_auto_num_workers():
    """As many workers as cores and memory allow. Engine tests often wait, so an extra worker is quicker."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    fit_in_memory = psutil.virtual_memory().available // BYTES_A_WORKER
    return max(min(cores + 1, fit_in_memory, 8), 1)


def pytest_report_header():
    return f"Pulumi engine: {engines.named() or 'the default'}"


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder(tmp_path_factory):
    """Tests kill programs, which then leave their temporary files. Here those go with pytest's own."""
    folder = str(tmp_path_factory.mktemp("tmp"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture
def rig(tmp_path, monkeypatch):
    from tests.support.rig import Rig

    made = Rig(tmp_path, monkeypatch)
    with made.sandbox:
        yield made
        made.kill_leftovers()


@pytest.fixture
def box(tmp_path):
    """An open sandbox. `box.provider(package, **config)` starts one of its plugins."""
    from tests.support.clouds_client import CATALOG, Provider

    with Sandbox(tmp_path / "the sandbox", CATALOG) as sandbox, ExitStack() as stack:
        sandbox.provider = lambda package, **config: Provider(sandbox, stack, package, config)
        yield sandbox


@pytest.fixture
def inside(box, monkeypatch):
    """Gives this process the sandbox's environment, for the clouds' SDKs."""
    for name in os.environ.keys() - box.env.keys():
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def aws(box, inside, tmp_path):
    from tests.support.aws import Aws

    return Aws(box, tmp_path)
