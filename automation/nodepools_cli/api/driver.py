"""Runs the Pulumi engine on one stack, and puts its failures in plain words."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pulumi import automation

from nodepools.run import approval, engine
from nodepools.run.kind import Request
from nodepools.run.report import ClusterReport, load_findings, load_reports
from nodepools.run.stack_lock import Holder, StackLock
from nodepools.spec import UserError
from nodepools_cli import signals
from nodepools_cli.api.cancellation import CancellableCommand, EngineKilledError, Pulumi
from nodepools_cli.api.events import Events, plain_text
from nodepools_cli.api.state import ExportedState

CLEAN_UP_SECONDS = 600
"""A cancelled engine first finishes its operations in flight."""
# The engine's default depends on the number of CPUs, but these operations only wait for a cloud.
_PARALLEL = 64
# With either of these in the caller's environment, a refresh or a destroy would run the program, which would
# take it for an update and drain pools.
_ENVIRONMENT = {"PULUMI_RUN_PROGRAM": "false", "PULUMI_OPTION_RUN_PROGRAM": "false"}
_NO_LOGIN = ("PULUMI_ACCESS_TOKEN must be set", "pulumi login", "invalid access token")


class LockedError(UserError):
    """A run that may be alive holds the stack."""


@dataclass
class RunResult:
    """What one preview, update, refresh or destroy produced."""

    events: Events
    reports: list[ClusterReport] = field(default_factory=list)
    error: str | None = None
    findings: dict[str, list[str]] = field(default_factory=dict)
    config_digest: str = ""

    def check(self) -> "RunResult":
        if self.error:
            raise UserError(self.error)
        return self


class Driver:
    """One stack's engine. `flags` name the stack in the commands that messages suggest."""

    def __init__(
        self,
        name: str,
        folder: Path,
        pulumi: Pulumi,
        flags: str,
        say: Callable[[str], None],
        warn: Callable[[str], None],
        lock: Callable[[], StackLock],
    ) -> None:
        self._name, self._flags, self._say, self._lock = name, flags, say, lock
        self._environment = pulumi.environment
        self._command = CancellableCommand(pulumi, warn, lock)
        self.workspace = engine.local_workspace(str(folder), self._command)
        self._stack = automation.Stack.select(name, self.workspace)

    def preview(self, request: Request, **options: Any) -> RunResult:
        # A preview saves no state. On a self-managed backend, a current engine would still serialize the
        # whole of it after each step, and throw that away.
        env = {"PULUMI_SKIP_CHECKPOINTS": "true"}
        return self._run(self._stack.preview, Events(), request, env, **options)

    def up(self, events: Events, request: Request, **options: Any) -> RunResult:
        return self._run(self._stack.up, events, request, parallel=_PARALLEL, show_secrets=False, **options)

    def refresh(self) -> RunResult:
        return self._run(self._stack.refresh, Events(), Request(), show_secrets=False)

    def preview_destroy(self) -> RunResult:
        return self._run(self._stack.preview_destroy, Events(), Request())

    def destroy(self, events: Events) -> RunResult:
        return self._run(self._stack.destroy, events, Request(), parallel=_PARALLEL, show_secrets=False)

    def export(self, *, secrets: bool = True) -> ExportedState:
        """The stack's state. It is quicker without secrets, which the Automation API cannot leave out."""
        folder, flags = self.workspace.work_dir, ["--show-secrets"] if secrets else []
        with self._explained():
            printed = self._command.run(["stack", "export", *flags, "--stack", self._name], folder, {}).stdout
        return ExportedState(json.loads(printed), Path(folder), self._environment)

    def import_(self, version: int | None, deployment: dict[str, Any]) -> None:
        with self._explained():
            self._past_dead_lock(lambda: self._stack.import_stack(automation.Deployment(version, deployment)))

    def wait_until_free(self) -> None:
        """Clear away the locks of dead runs. Raises LockedError if one that may be alive holds the stack."""
        lock = self._cleaned_up_lock()
        lock.remove_dead()
        if (holders := lock.holders()) or (lock.is_in_service and self._update_in_progress()):
            raise self.locked(holders)

    def unlock(self) -> None:
        """Remove the lock, whoever holds it."""
        self._cleaned_up_lock()
        # Pulumi Cloud answers with an error when there is nothing to cancel.
        with suppress(automation.CommandError):
            self._stack.cancel()

    def _cleaned_up_lock(self) -> StackLock:
        lock = self._lock()
        if lock.is_being_cleaned_up():
            self._say("waiting until a run that was stopped has been cleaned up")
            lock.wait_for_clean_up(CLEAN_UP_SECONDS, signals.stopping)
        return lock

    def _update_in_progress(self) -> bool:
        with self._explained():
            listed = self.workspace.list_stacks()
        return any(item.name == self._name and item.update_in_progress for item in listed)

    def _run(
        self,
        operation: Callable[..., object],
        events: Events,
        request: Request,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> RunResult:
        """Run one of the engine's operations. If it fails, the result has an `error`."""
        run = RunResult(events)

        def on_event(event: automation.EngineEvent) -> None:
            self._command.handles_sigint = True
            events(event)

        with signals.deferred(), tempfile.TemporaryDirectory() as folder:
            if signals.stopping():
                run.error = "not started: interrupted"
                return run
            request = replace(request, report_dir=folder, send_progress=bool(events.progress))
            self.workspace.env_vars = {**_ENVIRONMENT, **request.to_environment(), **(env or {})}
            try:
                self._past_dead_lock(lambda: operation(on_event=on_event, color="never", **options))
            except automation.CommandError as error:
                run.error = self._interrupted() if signals.stopping() else self._explain(error, events)
            finally:
                self.workspace.env_vars = {}
            run.reports = load_reports(Path(folder))
            run.findings = load_findings(Path(folder))
            run.config_digest = approval.saved_digest(Path(folder))
        return run

    def _past_dead_lock(self, operation: Callable[[], object]) -> None:
        """Try again if only dead runs held the stack. A bucket's locks show only in the engine's refusal."""
        try:
            operation()
        except automation.ConcurrentUpdateError as error:
            holders = Holder.named_in(str(error))
            if not (holders and all(holder.is_dead for holder in holders)):
                raise
            self._stack.cancel()
            operation()

    def _interrupted(self) -> str:
        if signals.forced():
            return (
                "stopped at once, which may leave operations pending. The next run settles them, and so does "
                f"`nodepools recover {self._flags}`."
            )
        return "stopped before it had finished, with the state saved. Run the command again to go on."

    def locked(self, holders: Iterable[Holder] = ()) -> LockedError:
        named = (f"({holder})" for holder in holders)
        how_to_recover = (
            "Nothing was changed. If another run is at work, wait for it. If you know that it is dead, "
            f"run `nodepools recover {self._flags}`, and then this command again."
        )
        return LockedError(" ".join([f"stack {self._name} is locked.", *named, how_to_recover]))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except automation.ConcurrentUpdateError as error:
            raise self.locked(Holder.named_in(str(error))) from None
        except automation.CommandError as error:
            raise UserError(self._explain(error, Events())) from None

    def _explain(self, error: automation.CommandError, events: Events) -> str:
        """The error in plain words. Its own text is the whole output, secrets included."""
        if isinstance(error, automation.ConcurrentUpdateError):
            return str(self.locked(Holder.named_in(str(error))))
        if isinstance(error, EngineKilledError):
            return "Pulumi was killed before it had finished. Run the command again to go on."
        if isinstance(error, automation.StackNotFoundError):
            return f"your backend has no stack {self._name}; make it with `pulumi stack init {self._name}`"
        stderr = plain_text(str(error).rpartition("\n stderr: ")[2]).removeprefix("error: ")
        if any(text in stderr for text in _NO_LOGIN):
            return "you are not logged in to a Pulumi backend; run `pulumi login`, or `pulumi login --local`"
        if stderr.startswith("policy pack") and "failed to start" in stderr and events.last_printed:
            return f"the policy pack in policies/ cannot be loaded, so no policy ran: {events.last_printed}"
        found = [*events.errors, *(str(item) for item in events.violations if item.blocks)]
        return "\n".join(dict.fromkeys(found)) or stderr or "pulumi failed and gave no reason"
