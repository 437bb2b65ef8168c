"""The operations on one stack: what each checks, and which runs of the engine it takes."""

import copy
import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodepools.handover.node_replace.targets import PENDING_EDITS
from nodepools.run import approval
from nodepools.run.kind import Request
from nodepools.run.progress import Progress
from nodepools.run.report import Drift
from nodepools.run.stack_lock import StackLock
from nodepools.run.upgrade_report import Outdated
from nodepools.spec import UserError, policy_config
from nodepools.spec.catalog import SizeCatalog
from nodepools.spec.rules import SYSTEM_TAINT_CODE
from nodepools.spec.stackfile import StackFile
from nodepools_cli import signals
from nodepools_cli.api import aftercare, basis, plan_builder, recovery, survey
from nodepools_cli.api.cancellation import Pulumi
from nodepools_cli.api.driver import CLEAN_UP_SECONDS, Driver, LockedError, RunResult
from nodepools_cli.api.events import Events, plain_text
from nodepools_cli.api.nodes import ClusterNodes, read_live_workloads, read_live_zones, read_nodes
from nodepools_cli.api.plan import Plan
from nodepools_cli.api.progress import StepProgress
from nodepools_cli.api.replacement import Replacement, other_changes
from nodepools_cli.api.state import ExportedState
from nodepools_cli.api.survey import ClusterStatus, Survey

if TYPE_CHECKING:
    from nodepools_cli.fit import Workloads


class Stack:
    """Get one from `Project.stack`. Each method raises UserError with a message for the user."""

    def __init__(
        self,
        name: str,
        load: Callable[[], tuple[Path, StackFile]],
        command: Pulumi,
        say: Callable[[str], None],
        *,
        sandbox: bool,
        tell: Callable[[Progress], None] | None,
    ) -> None:
        self.name, self._sandbox, self._load = name, sandbox, load
        self.folder, self.config = load()
        self._say, self._tell = say, tell
        self._previewed = Events()
        self._environment = command.environment
        self._flags = f"--stack {name} --sandbox" if sandbox else f"--stack {name}"
        self._driver = Driver(name, self.folder, command, self._flags, say, self._warn, self._lock)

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
            plan = Plan.failed(self.name, str(error), error)
            plan.allow_disruption, plan.locked = allow_disruption, isinstance(error, LockedError)
            return self._with_policy_file(plan)
        with self._policies() as policies:
            request = Request(allow_disruption=allow_disruption)
            run = self._preview(request, refresh=refresh or None, **policies)
        plan = plan_builder.build(self.name, run, state.retained(), self.folder)
        if workloads is not None:
            from nodepools_cli.api import plan_workloads

            plan_workloads.place(plan, workloads, cluster, self.config, run)
        plan.warnings[:0] = recovered
        self._with_policy_file(plan)
        # A pack that cannot be loaded stops the engine before its first step.
        plan.policies_ran = bool(policies) and bool(run.events.steps or plan.violations or not run.error)
        plan.allow_disruption, plan.refresh = allow_disruption, refresh
        plan._files_digest, plan._config_digest = files, run.config_digest
        if run.error and (run.events.errors or plan.preview_ok):
            plan.errors.append(run.error)
            plan.findings = run.findings
            if any(item.blocks for item in plan.violations):  # The error ends with them.
                logged = "\n".join(dict.fromkeys(run.events.errors))
                plan.findings = {run.error: run.findings.get(logged, [logged])}
        return plan

    def up(self, plan: Plan | None = None, *, allow_disruption: bool = False, refresh: bool = False) -> Plan:
        """Deploy the approved `plan`, or one that is made first, unless it has a `refusal` or is stale."""
        plan = plan or self.plan(refresh=refresh, allow_disruption=allow_disruption)
        self._check_own(plan)
        if refusal := plan.refusal(allow_disruption=allow_disruption):
            raise UserError(refusal)
        if plan._files_digest != self._read_files():
            raise UserError(approval.CHANGED)
        if refresh and not plan.refresh:
            raise UserError("nothing was changed, as the plan was made without `refresh`; make one with it")
        state = self._settled_state()
        # Run even if the plan has no changes: an earlier run may have left a handover unfinished.
        with signals.deferred(), self._policies() as policies:
            request = Request(allow_disruption=allow_disruption, approved_config=plan._config_digest)
            events = self._following(plan, state.retained())
            run = self._update(events, request, refresh=plan.refresh or None, **policies)
            aftercare.check_workloads(run.reports, self._driver.export, self._say)
        return plan.model_copy(update={"allow_disruption": allow_disruption})

    def plan_destroy(self) -> Plan:
        state, recovered = self._settle()
        if protected := state.protected():
            raise UserError(
                f"nothing was deleted, as {', '.join(protected)} is protected; set `protect: false` and run "
                "`up` first"
            )
        run = self._driver.preview_destroy().check()
        self._previewed = run.events
        plan = plan_builder.build(self.name, run, state.retained(), self.folder, destroying=True)
        plan.warnings[:0] = recovered
        return plan

    def destroy(self, plan: Plan | None = None) -> Plan:
        """Delete everything, without draining. Nothing is deleted if any cluster is protected."""
        plan = plan or self.plan_destroy()
        self._check_own(plan)
        self._settled_state()
        self._driver.destroy(self._following(plan)).check()
        return plan

    def status(self) -> Survey[ClusterStatus]:
        """The live pools of the clusters in config. Raises IncompleteError if a cluster cannot be listed."""
        run = self._look()
        clusters = (
            ClusterStatus.from_report(item, SizeCatalog(self.folder)) for item in run.reports if item.id
        )
        found = Survey(clusters, run.reports)
        missing = list(survey.missing_clusters(run.reports, self._driver.export(secrets=False).clusters()))
        failure = [run.error] if run.error and (missing or not self._saw_all(run)) else []
        return found.unless([*failure, *missing])

    def drift(self) -> Survey[Drift]:
        """What was done by hand. It changes no state. Raises IncompleteError if it could not read all."""
        run = self._look()
        found = Survey((item for report in run.reports for item in report.drift), run.reports)
        return found.unless(self._not_seen(run))

    def nodes(self, cluster: str | None = None) -> list[ClusterNodes]:
        """The nodes of one deployed cluster, or of all. One that cannot be reached has an `error`."""
        state = self._driver.export()
        keys = sorted(state.clusters())
        return read_nodes(state, keys if keys and not cluster else [self._one_of(keys, cluster)])

    def workloads(self, cluster: str | None = None) -> "Workloads":
        """The live pods on a deployed cluster's pools, for `fit` and `rightsize`."""
        self._check()
        state = self._driver.export()
        key = self._one_of(state.clusters().keys() & self.config.clusters.keys(), cluster)
        return read_live_workloads(state, self.config.clusters[key])

    def zones(self, cluster: str) -> Mapping[str, Sequence[str]]:
        """By pool, the zones that the cloud has chosen where config names none. Empty before `up`."""
        from nodepools_cli.fit import zones

        state, wanted = self._driver.export(secrets=False), self.config.clusters[cluster]
        if cluster not in state.clusters():
            return {}
        return zones.of_network(wanted, state.inputs()) or read_live_zones(self._driver.export(), wanted)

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
        plan = plan_builder.build(self.name, run, state.retained(), self.folder)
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
        request = Request(replace_nodes={replacement.cluster: replacement.nodes})
        with signals.deferred():
            run = self._update(self._following(replacement), request)
        for report in run.reports:
            if (result := report.replacement) and result.done:
                if result.degraded:
                    heading = f"replaced {', '.join(replacement.nodes)}, but workloads have lost pods since:"
                    raise UserError("\n  - ".join([heading, *result.degraded]))
                return replacement.model_copy(update={"pools": result.pools, "unready": result.unready})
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
        found = self._driver.export().kubeconfigs()
        return found[self._one_of(found, cluster)]

    def cluster_keys(self) -> list[str]:
        """The keys of the clusters that have been deployed."""
        return sorted(self._driver.export().kubeconfigs())

    def recover(self) -> list[str]:
        """Remove the lock, settle pending operations and refresh. Call it only once no run is alive."""
        with signals.deferred():
            self._driver.unlock()
            return self._mend_state()

    def _mend_state(self) -> list[str]:
        """Settle pending operations and refresh. It changes no cloud."""
        killed, messages = self._driver.export(), []
        if killed.has_pending:
            run, settled = self._look(), copy.deepcopy(killed.deployment)
            if not self._saw_all(run):
                run.check()
            messages = recovery.settle(settled, run.reports)
            # A run that is alive has operations pending too, and not every backend shows us its lock.
            if self._driver.export().deployment != killed.deployment:
                raise self._driver.locked()
            self._driver.import_(killed.version, settled)
        refresh = self._driver.refresh()
        # Also after a refresh that failed part-way: the next `recover` finds nothing pending.
        if messages:
            refreshed = self._driver.export().deployment
            if recovery.restore_inputs(refreshed, killed.deployment):
                self._driver.import_(killed.version, refreshed)
        refresh.check()
        return messages

    def _settle(self) -> tuple[ExportedState, list[str]]:
        """Mend what a dead run left. Returns the state, less its secrets, and what became of that run's work.

        Raises UserError if a run that may be alive holds the stack.
        """
        self._driver.wait_until_free()
        state = self._driver.export(secrets=False)
        if not state.has_pending:
            return state, []
        self._say("recovering from a run that was killed")
        with signals.deferred():
            messages = [f"left by a run that was killed: {line}" for line in self._mend_state()]
        return self._driver.export(secrets=False), messages

    def _settled_state(self) -> ExportedState:
        state, recovered = self._settle()
        for message in recovered:
            self._warn(message)
        return state

    def _lock(self) -> StackLock:
        return StackLock.find(self.folder, self.config.project, self.name, self._environment)

    def _read_files(self) -> str:
        """Take up any edit since the last call, and return the digest of what a plan is made from."""
        self.folder, self.config = self._load()
        self._driver.workspace.work_dir = str(self.folder)
        return basis.of_files(self.config, self._environment, sandbox=self._sandbox)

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

    def _update(self, events: Events, request: Request, **options: Any) -> RunResult:
        """Run `pulumi up`. If it fails, lift our marks from the nodes, and raise UserError."""
        run = self._driver.up(events, request, **options)
        if not run.error:
            return run
        # The engine kills the program when it is cancelled or a step fails, so that cannot lift them itself.
        self._lock().wait_for_clean_up(CLEAN_UP_SECONDS, signals.forced)
        # Cancelling stops a provider from waiting for a deletion, but the cloud goes on with it.
        deleting = run.events.deleting if signals.stopping() else set()
        state = cache(self._driver.export)
        marked = [report for report in run.reports if report.nodes_marked]
        released = [aftercare.lift_marks(report, state, deleting, self._say) for report in marked]
        raise UserError("\n".join([run.error, *released]))

    def _check(self, *, policies: bool = False) -> None:
        """Quick checks before the engine starts. The system taint is left to any policy pack."""
        ignored = ["no-clusters"] if policies else ["no-clusters", policy_config.ERROR_CODE]
        if not policies or policy_config.has_pack(self.folder):
            ignored.append(SYSTEM_TAINT_CODE)
        self.config.raise_errors(*ignored)
        for key, cluster in self.config.clusters.items():
            for program, page in cluster.cloud.required_programs.items():
                if not shutil.which(program, path=self._environment.get("PATH")):
                    raise UserError(
                        f"the {program} CLI is not on PATH, and the {cluster.cloud.title} cluster {key} "
                        f"needs it; install it ({page})"
                    )

    @contextmanager
    def _policies(self) -> Iterator[dict[str, Any]]:
        """The engine's options. It gets a copy of the config, as it reads nothing but plain UTF-8."""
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
        found = [item for item in config.findings if item.code == policy_config.ERROR_CODE]
        if not any(item.severity == "error" for item in found):
            plan.warnings[:0] = [item.message for item in found]
        return plan

    def _preview(self, request: Request, **options: Any) -> RunResult:
        self._say("previewing")
        run = self._driver.preview(request, **options)
        self._previewed = run.events
        return run

    def _following(self, approved: Plan | Replacement, retained: Iterable[str] = ()) -> Events:
        """A listener that reports the steps of an update or a destroy as they happen."""
        events = Events(self._say, set(retained))
        if self._tell:
            events.progress = StepProgress(self._tell, self._previewed.steps)
            if isinstance(approved, Plan):
                events.progress.announce(approved.clusters)
            checked = approved.clusters if isinstance(approved, Plan) else [approved]
            shown = (plain_text(str(item)) for each in checked for item in each.warnings)
            events.warned = {*self._previewed.warnings, *shown}
        return events

    def _warn(self, message: str) -> None:
        self._say(message)
        if self._tell:
            self._tell(Progress(warning=message))

    def _look(self, *, check_outdated: bool = False) -> RunResult:
        """Have the program read the clouds. It reports what it saw even if the preview then fails."""
        self._check()
        run = self._preview(Request(look_only=True, check_outdated=check_outdated))
        return run if run.reports else run.check()

    def _saw_all(self, run: RunResult) -> bool:
        return {report.key for report in run.reports} >= self.config.clusters.keys()

    def _not_seen(self, run: RunResult) -> Iterator[str]:
        if run.error:
            yield f"the preview failed: {run.error}"
        yield from survey.missing_clusters(run.reports, self._driver.export(secrets=False).clusters())
        for report in run.reports:
            for what in (*report.unread, *(report.outdated.unread if report.outdated else ())):
                yield f"cluster {report.key}: could not read {what}"
