"""The operations on one stack."""

import copy
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pulumi import automation

from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.run import approval, engine
from nodepools.run.kind import Request
from nodepools.run.progress import Progress
from nodepools.run.report import (
    ClusterReport,
    load_reports,
)
from nodepools.run.stack_lock import Holder, StackLock
from nodepools.run.upgrade_report import Outdated
from nodepools.spec import UserError, policy_config, stackfile
from nodepools.spec.catalog import SizeCatalog
from nodepools.spec.located import FileError
from nodepools.spec.rules import SYSTEM_TAINT_CODE
from nodepools.spec.stackfile import StackFile
from nodepools_cli import signals
from nodepools_cli.api import basis, cordons, errors, last_look, plan_builder, recovery, survey
from nodepools_cli.api.cancellation import CancellableCommand
from nodepools_cli.api.events import Events
from nodepools_cli.api.live import ClusterStatus, Drift
from nodepools_cli.api.nodes import ClusterNodes, read_live_workloads, read_live_zones, read_nodes
from nodepools_cli.api.plan import Plan
from nodepools_cli.api.progress import StepProgress
from nodepools_cli.api.replacement import Replacement, other_changes
from nodepools_cli.api.state import State
from nodepools_cli.api.survey import Survey

if TYPE_CHECKING:
    from nodepools_cli.fit import Workloads

T = TypeVar("T")
_CLEAN_UP_SECONDS = 600
"""A cancelled engine first finishes its operations in flight."""
# The engine's default depends on the number of CPUs, but these operations only wait for a cloud.
_PARALLEL = 64
# With either of these in the caller's environment, a refresh or a destroy would run the program, which would
# take it for an update and drain pools.
_ENVIRONMENT = {"PULUMI_RUN_PROGRAM": "false", "PULUMI_OPTION_RUN_PROGRAM": "false"}


@dataclass
class _Run:
    """What one preview, update, refresh or destroy produced."""

    events: Events
    reports: list[ClusterReport] = field(default_factory=list)
    error: str | None = None
    config_digest: str = ""

    def check(self) -> "_Run":
        if self.error:
            raise UserError(self.error)
        return self


class Stack:
    """Get one from `Project.stack`. Each method raises UserError with a message for the user."""

    def __init__(
        self,
        name: str,
        folder: Path,
        config: StackFile,
        command: automation.PulumiCommand,
        say: Callable[[str], None],
        *,
        sandbox: bool,
        _tell: Callable[[Progress], None] | None = None,
        _reload: Callable[[], tuple[Path, StackFile]] | None = None,
    ) -> None:
        self._sandbox = sandbox
        self._reload = _reload or (lambda: (folder, stackfile.load(config.path)))
        self.name, self.folder, self.config = name, folder, config
        self._say, self._tell = say, _tell
        self._previewed = Events()
        self._flags = f"--stack {name}" + (" --sandbox" if sandbox else "")
        self._command = CancellableCommand(command, self._warn, self._lock)
        self._workspace = engine.local_workspace(str(folder), self._command)
        self._stack = automation.Stack.select(name, self._workspace)

    def plan(
        self,
        *,
        refresh: bool = False,
        workloads: "Workloads | None" = None,
        cluster: str | None = None,
        allow_disruption: bool = False,
    ) -> Plan:
        """A real preview under the policy pack. It is `ok` exactly if `up` with the same flags would go on.

        `workloads` are placed on the new pools of `cluster`, or of every cluster.
        """
        files = self._read_files()
        if cluster and cluster not in self.config.clusters:
            self._check()
            raise UserError(f"there is no cluster {cluster}; choose from {', '.join(self.config.clusters)}")
        try:
            self._check(policies=True)
            state, recovered = self._settle()
        except UserError as error:
            plan = Plan(self.name, errors=[str(error)], allow_disruption=allow_disruption)
            plan.locked = isinstance(error, errors.LockedError)
            return self._with_policy_file(plan)
        with self._policies() as policies:
            run = self._preview(
                Request(allow_disruption=allow_disruption), refresh=refresh or None, **policies
            )
        plan = plan_builder.build(
            self.name, run.events, run.reports, state.retained, SizeCatalog(self.folder)
        )
        if workloads is not None:
            from nodepools_cli.api import plan_workloads

            plan_workloads.place(plan, workloads, cluster, self.config.clusters, run.events, run.reports)
        plan.warnings[:0] = recovered
        self._with_policy_file(plan)
        # A pack that cannot be loaded stops the engine before its first step.
        plan.policies_ran = bool(policies) and bool(run.events.steps or plan.violations or not run.error)
        plan.allow_disruption, plan.refresh = allow_disruption, refresh
        plan._basis = basis.Basis(files, run.config_digest)
        if run.error and (run.events.errors or plan.preview_ok):
            plan.errors.append(run.error)
        return plan

    def up(self, plan: Plan | None = None, *, allow_disruption: bool = False, refresh: bool = False) -> Plan:
        """Deploy the approved `plan`, or one that is made first, unless it has a `refusal` or is stale."""
        plan = plan or self.plan(refresh=refresh, allow_disruption=allow_disruption)
        self._check_own(plan)
        if refusal := plan.refusal(allow_disruption=allow_disruption):
            raise UserError(refusal)
        if plan._basis is None or plan._basis.files != self._read_files():
            raise UserError(approval.CHANGED)
        if refresh and not plan.refresh:
            raise UserError("nothing was changed, as the plan was made without `refresh`; make one with it")
        state = self._settled_state()
        # Run even if the plan has no changes: an earlier run may have left a handover unfinished.
        with signals.deferred(), self._policies() as policies:
            run = self._run(
                self._stack.up,
                self._following(plan, state.retained()),
                request=Request(allow_disruption=allow_disruption, approved_config=plan._basis.given),
                parallel=_PARALLEL,
                show_secrets=False,
                refresh=plan.refresh or None,
                **policies,
            )
            if run.error:
                raise UserError("\n".join([run.error, *self._release_nodes(run)]))
            last_look.check(run.reports, self._export, self._say)
        return replace(plan, allow_disruption=allow_disruption)

    def plan_destroy(self) -> Plan:
        state, recovered = self._settle()
        if protected := state.protected():
            raise UserError(
                f"nothing was deleted, as {', '.join(protected)} is protected; set `protect: false` and run "
                "`up` first"
            )
        run = self._run(self._stack.preview_destroy).check()
        self._previewed = run.events
        plan = plan_builder.build(
            self.name, run.events, [], state.retained, SizeCatalog(self.folder), destroying=True
        )
        plan.warnings[:0] = recovered
        return plan

    def destroy(self, plan: Plan | None = None) -> Plan:
        """Delete everything, without draining. Nothing is deleted if any cluster is protected."""
        plan = plan or self.plan_destroy()
        self._check_own(plan)
        self._settled_state()
        self._run(self._stack.destroy, self._following(plan), parallel=_PARALLEL, show_secrets=False).check()
        return plan

    def status(self) -> Survey[ClusterStatus]:
        """The live pools of the clusters in config. Raises IncompleteError if a cluster cannot be listed."""
        run = self._look()
        found = Survey((ClusterStatus.from_report(item) for item in run.reports if item.id), run.reports)
        missing = list(survey.missing_clusters(run.reports, self._export(secrets=False).clusters()))
        failure = [run.error] if run.error and (missing or not self._saw_all(run)) else []
        return found.unless([*failure, *missing])

    def drift(self) -> Survey[Drift]:
        """What was done by hand. It changes no state. Raises IncompleteError if it could not read all."""
        run = self._look()
        found = Survey((item for report in run.reports for item in Drift.from_report(report)), run.reports)
        return found.unless(self._not_seen(run))

    def nodes(self, cluster: str | None = None) -> list[ClusterNodes]:
        """The nodes of one deployed cluster, or of all. One that cannot be reached has an `error`."""
        state = self._export()
        keys = sorted(state.clusters())
        return read_nodes(state, keys if keys and not cluster else [self._one_of(keys, cluster)])

    def workloads(self, cluster: str | None = None) -> "Workloads":
        """The live pods on a deployed cluster's pools, for `fit` and `rightsize`."""
        self._check()
        state = self._export()
        key = self._one_of(state.clusters().keys() & self.config.clusters.keys(), cluster)
        return read_live_workloads(state, self.config.clusters[key])

    def zones(self, cluster: str) -> Mapping[str, Sequence[str]]:
        """By pool, the zones that the cloud has chosen where config names none. Empty before `up`."""
        from nodepools_cli.fit import zones

        state, wanted = self._export(secrets=False), self.config.clusters[cluster]
        if cluster not in state.clusters():
            return {}
        return zones.of_network(wanted, state.inputs()) or read_live_zones(self._export(), wanted)

    def plan_replace_nodes(self, nodes: Iterable[str], cluster: str | None = None) -> Replacement:
        """Check that these nodes can be replaced, and change nothing. The result may have `blockers`."""
        # `kubectl get nodes -o name` puts `node/` before each.
        given = [nodes] if isinstance(nodes, str) else nodes
        names = list(dict.fromkeys(name.removeprefix("node/") for name in given))
        if not names or "" in names:
            raise UserError("give the name of each node to replace; `nodepools nodes` lists them")
        self._check()
        state = self._settled_state()
        key = self._one_of(state.clusters(), cluster)
        run = self._preview(Request(replace_nodes={key: names})).check()
        plan = plan_builder.build(
            self.name, run.events, run.reports, state.retained, SizeCatalog(self.folder)
        )
        report = next((item for item in run.reports if item.key == key and item.replacement), None)
        found = Replacement.from_report(self.name, names, report) if report else None
        if changes := other_changes(plan, found):
            raise UserError(f"{PENDING_EDITS}:" + "".join(f"\n  - {change}" for change in changes))
        if not plan.preview_ok or found is None:
            raise UserError(plan.refusal() or f"the cloud does not have the cluster {key}")
        return found

    def replace_nodes(self, replacement: Replacement) -> Replacement:
        """Carry out what `plan_replace_nodes` gave. After a stop, the same two calls go on from there."""
        self._check_own(replacement)
        self._settled_state()
        if refusal := replacement.refusal():
            raise UserError(refusal)
        with signals.deferred():
            run = self._run(
                self._stack.up,
                self._following(replacement),
                request=Request(replace_nodes={replacement.cluster: replacement.nodes}),
                parallel=_PARALLEL,
                show_secrets=False,
            )
            if run.error:
                raise UserError("\n".join([run.error, *self._release_nodes(run)]))
        for report in run.reports:
            if (result := report.replacement) and result.done:
                if result.degraded:
                    heading = f"replaced {', '.join(replacement.nodes)}, but workloads have lost pods since:"
                    raise UserError("\n  - ".join([heading, *result.degraded]))
                return replace(replacement, pools=result.pools, unready=result.unready)
        raise UserError(
            f"no node was replaced, as the program no longer has the cluster {replacement.cluster}"
        )

    def outdated(self) -> Survey[Outdated]:
        """For each live cluster in config: what is behind, and what would stop its next minor.

        Raises IncompleteError if it could not read all.
        """
        run = self._look(check_outdated=True)
        found = Survey((report.outdated for report in run.reports if report.outdated), run.reports)
        return found.unless(self._not_seen(run))

    def kubeconfig(self, cluster: str | None = None) -> str:
        """A cluster's credentials, which are secret. A stack with one cluster needs no key."""
        found = self._export().kubeconfigs()
        return found[self._one_of(found, cluster)]

    def cluster_keys(self) -> list[str]:
        """The keys of the clusters that have been deployed."""
        return sorted(self._export().kubeconfigs())

    def check_settled(self) -> None:
        """Raise UserError if a run has left operations pending. It mends nothing."""
        if pending := self._export(secrets=False).pending():
            raise UserError(
                f"stack {self.name} has unfinished operations ({'; '.join(pending)}). "
                f"{self._how_to_recover()}"
            )

    def recover(self) -> list[str]:
        """Remove the lock, settle pending operations and refresh. Call it only once no run is alive."""
        with signals.deferred():
            self._wait_for_clean_up()
            # Pulumi Cloud answers with an error when there is nothing to cancel.
            with suppress(automation.CommandError):
                self._stack.cancel()
            return self._mend_state()

    def _mend_state(self) -> list[str]:
        """Settle pending operations and refresh. It changes no cloud."""
        killed, messages = self._export(), []
        if killed.pending():
            messages = recovery.settle(settled := copy.deepcopy(killed.deployment), self._reports())
            # A run that is alive has operations pending too, and not every backend shows us its lock.
            if self._export().deployment != killed.deployment:
                raise errors.LockedError(self.name, [], self._how_to_recover())
            self._import(killed.version, settled)
        refresh = self._run(self._stack.refresh, show_secrets=False)
        # Also after a refresh that failed part-way: the next `recover` finds nothing pending.
        if messages and recovery.restore_inputs(refreshed := self._export().deployment, killed.deployment):
            self._import(killed.version, refreshed)
        refresh.check()
        return messages

    def _settle(self) -> tuple[State, list[str]]:
        """Mend what a dead run left. Returns the state, less its secrets, and what became of that run's work.

        Raises UserError if a run that may be alive holds the stack.
        """
        self._wait_for_clean_up()
        lock = self._lock()
        lock.remove_dead()
        if (holders := lock.holders()) or (lock.is_in_service and self._update_in_progress()):
            raise errors.LockedError(self.name, holders, self._how_to_recover())
        state = self._export(secrets=False)
        if not state.pending():
            return state, []
        self._say("recovering from a run that was killed")
        with signals.deferred():
            messages = self._mend_state()
        return self._export(secrets=False), [f"left by a run that was killed: {line}" for line in messages]

    def _settled_state(self) -> State:
        state, recovered = self._settle()
        for message in recovered:
            self._warn(message)
        return state

    def _lock(self) -> StackLock:
        return StackLock.find(self.folder, self.config.project, self.name, os.environ)

    def _wait_for_clean_up(self) -> None:
        lock = self._lock()
        if lock.is_being_cleaned_up():
            self._say("waiting until a run that was stopped has been cleaned up")
            lock.wait_for_clean_up(_CLEAN_UP_SECONDS, signals.stopping)

    def _update_in_progress(self) -> bool:
        with self._explained():
            listed = self._workspace.list_stacks()
        return any(item.name == self.name and item.update_in_progress for item in listed)

    def _past_dead_lock(self, operation: Callable[[], T]) -> T:
        """For a backend in a bucket, whose locks show only in the engine's refusal."""
        try:
            return operation()
        except automation.ConcurrentUpdateError as error:
            holders = Holder.named_in(str(error))
            if not (holders and all(holder.is_dead for holder in holders)):
                raise
        self._stack.cancel()
        return operation()

    def _read_files(self) -> str:
        """Take up any edit since the last call, and return the digest of what a plan is made from."""
        self.folder, self.config = self._reload()
        self._workspace.work_dir = str(self.folder)
        return basis.of_files(self.config, sandbox=self._sandbox)

    def _check_own(self, approved: Plan | Replacement) -> None:
        if approved.stack != self.name:
            raise UserError(
                f"nothing was changed, as this plan is for stack {approved.stack}, not {self.name}"
            )

    def _one_of(self, keys: Collection[str], cluster: str | None) -> str:
        """The key of the deployed cluster that is meant. A stack with one cluster needs none."""
        if not keys:
            raise UserError(f"stack {self.name} has no cluster yet; run `nodepools up {self._flags}`")
        if (key := cluster or (next(iter(keys)) if len(keys) == 1 else "")) not in keys:
            raise UserError(f"pass --cluster with one of this stack's clusters: {', '.join(sorted(keys))}")
        return key

    def _release_nodes(self, run: _Run) -> list[str]:
        """When it is cancelled or a step fails, the engine kills the program before that can uncordon."""
        state = cache(self._export)
        self._lock().wait_for_clean_up(_CLEAN_UP_SECONDS, signals.forced)
        # Cancelling stops a provider from waiting for a deletion, but the cloud goes on with it.
        deleting = run.events.deleting if signals.stopping() else set()
        return [
            cordons.release(report, state, deleting, self._say)
            for report in run.reports
            if report.nodes_marked
        ]

    def _how_to_recover(self) -> str:
        return (
            "Nothing was changed. If another run is at work, wait for it. If you know that it is dead, "
            f"run `nodepools recover {self._flags}`, and then this command again."
        )

    def _check(self, *, policies: bool = False) -> None:
        """Quick checks before the engine starts. The system taint is left to any policy pack."""
        ignored = ["no-clusters"] if policies else ["no-clusters", policy_config.ERROR_CODE]
        if not policies or policy_config.has_pack(self.folder):
            ignored.append(SYSTEM_TAINT_CODE)
        self.config.raise_errors(*ignored)
        for key, cluster in self.config.clusters.items():
            for program, page in cluster.cloud.required_programs.items():
                if not shutil.which(program):
                    raise UserError(
                        f"the {program} CLI is not on PATH, and the {cluster.cloud.title} cluster {key} "
                        f"needs it; install it ({page})"
                    )

    @contextmanager
    def _policies(self) -> Iterator[dict[str, Any]]:
        """The engine's options. It gets a copy of the config, as it reads nothing but plain UTF-8."""
        if errors := [error for error in self.config.errors if error.code == policy_config.ERROR_CODE]:
            raise FileError(errors)
        # Relative, since the engine splits these flags' values at commas.
        options = {"policy_packs": [policy_config.FOLDER]} if policy_config.has_pack(self.folder) else {}
        with tempfile.TemporaryDirectory() as folder:
            if config := self.config.policy_config:
                file = Path(folder, Path(config.name).name)
                file.write_text(json.dumps(config.policies), encoding="utf-8")
                options["policy_pack_configs"] = [str(file)]
            yield options

    def _with_policy_file(self, plan: Plan) -> Plan:
        config = self.config
        plan.policy_config = config.policy_config.name if config.policy_config else None
        broken = any(error.code == policy_config.ERROR_CODE for error in config.errors)
        if not broken:
            plan.warnings[:0] = [
                item.message for item in config.findings if item.code == policy_config.ERROR_CODE
            ]
        return plan

    def _preview(self, request: Request | None = None, **options: Any) -> _Run:
        self._say("previewing")
        # A preview saves no state. On a self-managed backend, a current engine would still serialize the
        # whole of it after each step, and throw that away.
        env = {"PULUMI_SKIP_CHECKPOINTS": "true"}
        run = self._run(self._stack.preview, request=request, env=env, **options)
        self._previewed = run.events
        return run

    def _following(self, approved: Plan | Replacement, retained: Iterable[str] = ()) -> Events:
        """For an update or a destroy, which report as they go."""
        events = Events(self._say, set(retained))
        if self._tell:
            plan = approved if isinstance(approved, Plan) else None
            events.progress = StepProgress(self._tell, self._previewed.steps, plan)
            checked = approved.clusters if isinstance(approved, Plan) else [approved]
            shown = [item.reason for each in checked for item in (*each.warnings, *each.allowed)]
            events.warned = list(filter(None, [*self._previewed.warnings, *shown]))
        return events

    def _warn(self, message: str) -> None:
        self._say(message)
        if self._tell:
            self._tell(Progress(warning=message))

    def _look(self, *, check_outdated: bool = False) -> _Run:
        """The program reads the clouds with its providers' credentials, even in a preview that then fails."""
        self._check()
        run = self._preview(Request(look_only=True, check_outdated=check_outdated))
        return run if run.reports else run.check()

    def _saw_all(self, run: _Run) -> bool:
        return {report.key for report in run.reports} >= self.config.clusters.keys()

    def _not_seen(self, run: _Run) -> Iterator[str]:
        if run.error:
            yield f"the preview failed: {run.error}"
        yield from survey.missing_clusters(run.reports, self._export(secrets=False).clusters())
        yield from survey.unread(run.reports)

    def _reports(self) -> list[ClusterReport]:
        run = self._look()
        return (run if self._saw_all(run) else run.check()).reports

    def _run(
        self,
        operation: Callable[..., object],
        events: Events | None = None,
        *,
        request: Request | None = None,
        env: dict[str, str] | None = None,
        **options: Any,
    ) -> _Run:
        """Run one of the engine's operations. If it fails, the result has an `error`."""
        run = _Run(events or Events())

        def on_event(event: automation.EngineEvent) -> None:
            self._command.handles_sigint = True
            run.events(event)

        with signals.deferred(), tempfile.TemporaryDirectory() as folder:
            if signals.stopping():
                run.error = "not started: interrupted"
                return run
            request = replace(
                request or Request(), report_dir=folder, send_progress=bool(run.events.progress)
            )
            self._workspace.env_vars = {**_ENVIRONMENT, **request.to_environment(), **(env or {})}
            try:
                self._past_dead_lock(lambda: operation(on_event=on_event, color="never", **options))
            except automation.CommandError as error:
                run.error = self._interrupted() if signals.stopping() else self._explain(error, run.events)
            finally:
                self._workspace.env_vars = {}
            run.reports = load_reports(Path(folder))
            run.config_digest = approval.saved_digest(Path(folder))
        return run

    def _interrupted(self) -> str:
        if signals.forced():
            return (
                "stopped at once, which may leave operations pending. The next run settles them, and so does "
                f"`nodepools recover {self._flags}`."
            )
        return "stopped before it had finished, with the state saved. Run the command again to go on."

    def _export(self, *, secrets: bool = True) -> State:
        """It is quicker without them, and the Automation API cannot leave them out."""
        with self._explained():
            if secrets:
                return State(self._stack.export_stack(), self.folder)
            printed = self._command.run(
                ["stack", "export", "--stack", self.name], str(self.folder), {}
            ).stdout
        export = json.loads(printed)
        return State(automation.Deployment(export.get("version"), export.get("deployment")), self.folder)

    def _import(self, version: int | None, deployment: recovery.Deployment) -> None:
        with self._explained():
            self._past_dead_lock(lambda: self._stack.import_stack(automation.Deployment(version, deployment)))

    def _explain(self, error: automation.CommandError, events: Events) -> str:
        return errors.explain(error, events, self.name, self._how_to_recover())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except automation.CommandError as error:
            raise UserError(self._explain(error, Events())) from None
