"""Runs the Pulumi CLI so that a signal to this process or its group, even SIGKILL, cancels it gracefully."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from pulumi import automation

from nodepools.handover.guardian import Guardian
from nodepools.run import engine
from nodepools.run.stack_lock import StackLock
from nodepools_cli import signals

# The engine handles SIGINT only while it runs steps. Just before and after that it holds the stack's lock,
# and the signal would kill it. If it starts with SIGINT ignored, it is safe at those times too.
_IGNORE_SIGINT_AND_EXEC = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""


class EngineKilledError(automation.CommandError):
    """A signal that we did not send has ended the engine."""


class Pulumi:
    """A Pulumi CLI that is new enough, and the whole environment of all that runs for its stacks.

    The Automation API would add this process's own, which under the sandbox has the real credentials.
    """

    def __init__(self, program: str, environment: Mapping[str, str]) -> None:
        self.program, self.environment = program, environment
        self.version = engine.cli_version(program, environment)


class CancellableCommand(automation.PulumiCommand):
    """One stack's Pulumi CLI.

    The engine cancels on its first SIGINT and quits on its second, so it must get exactly one. It runs in a
    session of its own, where the terminal's signals do not reach it, and we send that one. If we are
    killed, a guardian sends it.
    """

    def __init__(self, pulumi: Pulumi, say: Callable[[str], None], lock: Callable[[], StackLock]) -> None:
        self.command, self.version, self._environment = pulumi.program, pulumi.version, pulumi.environment
        self._say, self._lock = say, lock
        self.handles_sigint = False
        """Set this at the engine's first event: by then it has installed its handler."""

    def run(
        self,
        args: list[str],
        cwd: str,
        additional_env: Mapping[str, str],
        on_output: Callable[[str], object] | None = None,
        on_error: Callable[[str], object] | None = None,
    ) -> automation.CommandResult:
        if os.name != "posix":  # Neither these signals nor the sandbox exist there.
            return super().run(args, cwd, additional_env, on_output, on_error)
        # Other commands, such as `stack export`, are short and are left to finish.
        event_log = args[args.index("--event-log") + 1] if "--event-log" in args else None
        request = signals.stop_request()
        env = {**self._environment, **additional_env, "PULUMI_AUTOMATION_API": "true"}
        if (program := Path(self.command)).is_absolute():  # Its language plugins lie beside it.
            env["PATH"] = f"{program.parent}{os.pathsep}{env.get('PATH', os.defpath)}"
        line = [self.command, "--non-interactive", *args]
        if event_log:
            line = [sys.executable, "-I", "-S", "-c", _IGNORE_SIGINT_AND_EXEC, *line]
        self.handles_sigint = False
        # Into files: if we were killed, the engine would die of its next write to a pipe.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            with subprocess.Popen(
                line,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=bool(request or event_log),
            ) as process:
                if event_log:
                    self._attend(process, event_log, request or signals.StopRequest())
                elif request:
                    while not _has_ended(process):
                        if request.forced:
                            process.terminate()
                else:
                    process.wait()
            result = automation.CommandResult(_text(stdout), _text(stderr), process.returncode)
        if result.code < 0 and event_log:
            raise EngineKilledError(result)
        if result.code:
            raise engine.command_error(result)
        return result

    def _attend(self, process: subprocess.Popen[bytes], event_log: str, request: signals.StopRequest) -> None:
        """Wait for an engine that runs steps, and pass on a request to stop."""
        started = cancelled = forced = False
        with closing(Guardian(process.pid, self._lock(), self._environment)) as guardian:
            guardian.cancel_engine(event_log)
            while not _has_ended(process):
                if self.handles_sigint and not started:
                    started = True
                    guardian.engine_started()
                if request.forced and not forced:
                    forced = cancelled = True
                    process.send_signal(signal.SIGINT if self.handles_sigint else signal.SIGTERM)
                elif request.number and self.handles_sigint and not cancelled:
                    cancelled = True
                    guardian.engine_cancelled()
                    process.send_signal(signal.SIGINT)
                    self._say("stopping once the operations in flight end; a second Ctrl-C stops at once")


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout=0.02)
    return process.returncode is not None


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").rstrip("\n")
