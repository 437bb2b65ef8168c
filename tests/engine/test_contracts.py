"""What nodepools.run.engine relies on in Pulumi's engine and SDK. These fail when Pulumi changes it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import psutil
import pulumi
import pytest
from pulumi import automation

from nodepools import stack_refusals
from nodepools.discovery import names
from nodepools.discovery.state import State
from nodepools.run import engine, engine_process
from nodepools.run.engine_process import EngineProcess
from nodepools.spec import Cluster, ClusterSpec, catalog
from nodepools_sandbox import Sandbox
from tests.engine.program import GROUP, program
from tests.support.mocks import ROOT, Clouds, clusters_of, run_program

UP = ("up", "--yes", "--skip-preview")
BOX = "urn:pulumi:dev::contracts::test:index:Box::box"
KEPT = f"urn:pulumi:dev::contracts::{GROUP}::kept"


class Probe:
    """Runs program.py, and returns what it saw."""

    def __init__(self, box, folder):
        self.box, self.seen = box, folder / "seen.json"
        (project := folder / "project").mkdir()
        (project / "Pulumi.yaml").write_text("name: contracts\nruntime: python\n")
        shutil.copy(Path(__file__).with_name("program.py"), project / "__main__.py")
        self.folder, self.env = box.workspace(project, "dev"), box.env | {"SEEN": str(self.seen)}

    def pulumi(self, *arguments, **variables):
        command = ["pulumi", "--non-interactive", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def __call__(self, *arguments, **variables):
        self.seen.unlink(missing_ok=True)
        self.pulumi(*arguments, **variables)
        return json.loads(self.seen.read_text())


@pytest.fixture
def probe(tmp_path):
    with Sandbox(tmp_path / "sandbox", catalog.DATA) as box:
        yield Probe(box, tmp_path)


def ours(state):
    """Less what this run has already registered by the time that it reads the state."""
    return {urn: item for urn, item in state.items() if item["type"].startswith(("test:", "azure-native:"))}


@pytest.mark.engine
@pytest.mark.core
def test_a_program_reads_its_state_in_two_ways_and_knows_what_target_skips(probe):
    first = probe("preview")
    assert (first["state"], first["retained"], first["known"], first["id"]) == ({}, [], False, None)

    # Without checkpoints the stack has no state yet, and the built-in function would crash the engine.
    first = probe(*UP, PULUMI_SKIP_CHECKPOINTS="true", PULUMI_EXPERIMENTAL="true")
    assert (ours(first["state"]), first["registered"], first["known"]) == ({}, None, True)
    assert first["id"].endswith("/edition-1")

    second = probe("preview")
    outputs = second["state"][BOX]["outputs"]
    assert outputs["nested"] == {"list": [{"password": "hunter2"}, None, True]}
    assert outputs["references"][0].endswith("/resourceGroups/kept")
    assert (second["registered"], second["update"], second["targeted"]) == (1, True, False)
    assert second["retained"] == [[GROUP, "kept"]]
    assert json.dumps(ours(probe(*UP, WITHOUT_BUILTIN="1")["state"]), sort_keys=True) == json.dumps(
        ours(second["state"]), sort_keys=True
    )

    exported = probe.pulumi("stack", "export")
    assert engine.SECRET_SIGNATURE in exported and "hunter2" not in exported

    targeted = probe(*UP, "-rt", KEPT, EDITION="2")
    assert (targeted["targeted"], targeted["refreshing"], targeted["id"]) == (True, True, None)
    whole = probe(*UP, "-m", "-try", EDITION="2")
    assert not whole["targeted"] and not whole["refreshing"]
    # The engine records the new outputs of a skipped component, but not the options of a skipped resource.
    assert whole["state"][BOX]["outputs"]["edition"] == 2
    assert whole["retained"] == [[GROUP, "kept"]]


@pytest.mark.engine
@pytest.mark.core
@pytest.mark.usefixtures("current_engine")
def test_a_program_tells_an_update_from_a_refresh_and_a_destroy(probe):
    assert not probe("refresh", "--run-program", "--yes", "--skip-preview")["update"]
    assert probe(*UP, "--refresh", PULUMI_RUN_PROGRAM="true")["update"]
    assert probe("preview", "--exclude", KEPT)["targeted"]
    excluded = probe("preview", PULUMI_OPTION_EXCLUDE=BOX, EDITION="2")
    assert (excluded["targeted"], excluded["registered"]) == (True, 1)
    assert not probe("--stack", "dev", "refresh", "--preview-only", PULUMI_RUN_PROGRAM="true")["update"]
    assert not probe("destroy", "--run-program", "--yes", "--skip-preview")["update"]


@pytest.mark.engine
@pytest.mark.core
def test_an_inline_program_finds_its_engine_and_no_stack_gets_selected(probe, engine_version):
    with mock.patch.dict(os.environ, probe.env, clear=True):
        command = automation.PulumiCommand(root=str(probe.box.pulumi_root))
        probe.pulumi("stack", "init", "--no-select", "inline")
        workspace = engine.local_workspace(str(probe.folder), command)
        workspace.program = program
        stack = automation.Stack.select("inline", workspace)
        assert probe.pulumi("stack", "--show-name").strip() == "dev"

        events = []
        stack.up(on_event=events.append)
        assert any(event.summary_event for event in events)
        stack.preview(target=[KEPT.replace("dev", "inline")])
        seen = json.loads(probe.seen.read_text())
        assert (seen["update"], seen["targeted"], seen["retained"]) == (True, True, [[GROUP, "kept"]])
        if engine_version >= (3, 181):
            stack.refresh(run_program=True)
            assert not json.loads(probe.seen.read_text())["update"]


@pytest.mark.engine
@pytest.mark.core
def test_state_that_cannot_be_read_either_way_stops_the_program(probe):
    # As after a passphrase that was typed at the prompt: the engine has it, and the export does not.
    (probe.folder / "passphrase").write_text(probe.env.pop("PULUMI_CONFIG_PASSPHRASE"))
    probe.env["PULUMI_CONFIG_PASSPHRASE_FILE"] = "passphrase"
    probe(*UP)
    main = probe.folder / "__main__.py"
    main.write_text(f"import os; os.remove('passphrase')\n{main.read_text()}")
    with pytest.raises(AssertionError, match="state cannot be read, so nothing was changed") as failure:
        probe(*UP, WITHOUT_BUILTIN="1")
    assert "PULUMI_CONFIG_PASSPHRASE" in str(failure.value) and "Traceback" not in str(failure.value)


@pulumi.input_type
class PoolArgs:
    node_count: pulumi.Input[int] = pulumi.property("nodeCount")


def test_the_inputs_of_an_args_class_can_be_named_and_edited():
    assert engine.input_names(PoolArgs) == ["nodeCount"]
    engine.input_values(args := PoolArgs(node_count=1))["node_count"] = 2
    assert args.node_count == 2


def test_a_failed_command_gets_the_automation_apis_exception():
    locked = automation.CommandResult("", "error: the stack is currently locked by 1 lock(s).", 255)
    assert isinstance(engine.command_error(locked), automation.ConcurrentUpdateError)


def test_a_clis_version_is_checked_as_the_automation_api_does(tmp_path):
    (cli := tmp_path / "pulumi").write_text('#!/bin/sh\necho "$PRINTS"\n')
    cli.chmod(0o755)
    assert engine.cli_version(str(cli), {"PRINTS": "v3.277.0"}).minor == 277
    with pytest.raises(automation.InvalidVersionError, match="Minimum version"):
        engine.cli_version(str(cli), {"PRINTS": "v3.0.0"})
    unchecked = {"PRINTS": "dev", "PULUMI_AUTOMATION_API_SKIP_VERSION_CHECK": "true"}
    assert engine.cli_version(str(cli), unchecked) is None


def test_under_mocks_a_run_is_a_whole_update():
    seen = []

    def ask():
        seen.extend(
            [
                engine.current_run().is_update,
                engine.current_run().is_targeted,
                engine.run_sync(engine.retained_on_delete()),
            ]
        )

    run_program({}, ask)
    assert seen == [True, False, None]


def test_under_mocks_a_preview_can_follow_an_update():
    """`set_mocks` keeps the root resource, so all of a user's unit tests may share one."""
    seen = []

    def program():
        for preview in (False, True):
            pulumi.runtime.set_mocks(Clouds("us-east-1"), preview=preview)
            seen.append(engine.current_run().is_preview)

    run_program({}, program)
    assert seen == [False, True]


def test_an_engine_is_found_although_its_fork_looked_like_it_for_a_moment():
    this = psutil.Process()
    with mock.patch.object(engine_process, "_candidates", side_effect=[[this, this.parent()], [this]]):
        found = engine_process.find("dev")
    assert found and found.pid == this.pid


def test_under_mocks_ctrl_c_still_raises():
    def program():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # In place of the one of `asyncio.run`.
        engine.end_quietly_on_interrupt()

    run_program({}, program)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("line", "update", "targeted"),
    [
        ("up --yes", True, False),
        ("up --refresh --run-program --stack refresh -m destroy", True, False),
        ("-s refresh up", True, False),
        ("--cwd destroy --non-interactive preview", True, False),
        ("watch", True, False),
        ("", True, False),
        ("refresh --run-program", False, False),
        ("-v=3 -Cinfra -Q --color never --stack=up refresh", False, False),
        ("--non-interactive destroy", False, False),
        ("dn", False, False),
        ("up --target urn", True, True),
        ("up --target=urn", True, True),
        ("up -yt urn", True, True),
        ("up -rt urn", True, True),
        ("up -r -turn", True, True),
        ("up -fQyrt=urn", True, True),
        ("-t urn up", True, True),
        ("up --refresh --a-newer-switch -t urn", True, True),
        ("up -m -- -t urn", True, True),
        ("up -m -tweak", True, False),
        ("up -ym --target", True, False),
        ("up -mtext -ctext=x -r=true --message --exclude", True, False),
        ("up -- -t", True, False),
        ("preview -x urn", True, True),
        ("up --target-replace urn", True, True),
        ("up --exclude urn", True, True),
        ("up --replace urn --target-dependents -stest --tracing file:x", True, False),
    ],
)
def test_the_engines_command_line(line, update, targeted):
    process = EngineProcess(line.split(), {})
    assert (process.is_update, process.is_targeted) == (update, targeted)


@pytest.mark.parametrize(
    ("line", "always", "refreshes"),
    [
        ("up", False, False),
        ("up -r", False, True),
        ("up -yrt urn", False, True),
        ("up --refresh false", False, True),
        ("up --refresh=T", False, True),
        ("up -r --refresh=0", False, False),
        ("up -m -r -sprod", False, False),
        ("up", True, True),
        ("up --refresh=", True, True),
        ("up -r=false", True, False),
    ],
)
def test_whether_a_run_refreshes(tmp_path, line, always, refreshes):
    (tmp_path / "Pulumi.yml").write_text("name: a\n" + ("options: {refresh: always}" if always else ""))
    (below := tmp_path / "below").mkdir()
    assert EngineProcess(line.split(), {}, directory=str(below)).refreshes == refreshes


@pytest.mark.parametrize(("version", "reads"), [("3.125.0", False), ("v3.277.0", True), ("", True)])
def test_only_a_newer_engine_takes_flags_from_variables(tmp_path, version, reads):
    (executable := tmp_path / "pulumi").write_text(f"#!/bin/sh\necho {version}\n")
    executable.chmod(0o755)
    variables = {"PULUMI_OPTION_REFRESH": "true", "PULUMI_OPTION_TARGET_REPLACE": "urn"}
    process = EngineProcess(["up"], variables, str(executable))
    assert (process.refreshes, process.is_targeted) == (reads, reads)
    variables = {"PULUMI_OPTION_REFRESH": "true", "PULUMI_OPTION_TARGET": "", "PULUMI_OPTION_REPLACE": "urn"}
    process = EngineProcess(["up", "--refresh=false"], variables, str(executable))
    assert (process.refreshes, process.is_targeted) == (False, False)


def test_a_replacement_by_variable_is_refused_although_the_engine_cannot_be_seen(monkeypatch):
    monkeypatch.setenv("PULUMI_OPTION_REPLACE", "**")
    monkeypatch.setattr(EngineProcess, "_reads_option_variables", True)
    (entry,) = clusters_of(ROOT / "examples/doks.yaml").values()
    cluster = Cluster("main", ClusterSpec.model_validate(entry), "nodepools", "dev")
    kind, name = cluster.cloud.cluster_type, names.cluster_resource(cluster.cloud.name, cluster.owner)
    state = State({f"urn:pulumi:dev::nodepools::{kind}::{name}": {"type": kind}})
    assert "--replace cannot replace a cluster" in str(list(stack_refusals.find([cluster], state)))


def test_only_an_engine_that_locks_the_stack_gets_a_guardian():
    assert EngineProcess(["up"], {}, "/bin/pulumi").holds_lock
    assert not EngineProcess(["-s", "up", "preview"], {}, "/bin/pulumi").holds_lock
    assert not EngineProcess(["--user"], {}, "/lib/systemd").holds_lock
