"""The engine's events during one operation."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pulumi.automation import DiagnosticEvent, EngineEvent, OpType, PolicyEvent, StepEventMetadata

from nodepools.discovery import names
from nodepools.run.progress import Progress
from nodepools_cli.api.plan import Violation
from nodepools_cli.api.progress import MAIN_TYPES, StepProgress

_VERBS = {
    OpType.CREATE: ("creating", "created"),
    OpType.CREATE_REPLACEMENT: ("replacing", "replaced"),
    OpType.UPDATE: ("updating", "updated"),
    OpType.DELETE: ("deleting", "deleted"),
    OpType.DELETE_REPLACED: ("deleting", "deleted"),
    OpType.IMPORT: ("importing", "imported"),
}
_NOISE = re.compile(
    r"(preview|update|refresh|destroy) failed|an unhandled error occurred: [Pp]rogram exited.*"
)


def plain_text(text: str) -> str:
    """An engine message without its colours and tabs."""
    return re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", text).expandtabs(4).strip()


def resource_name(urn: str) -> str:
    return urn.split("::", 3)[3]


def short_name(urn: str) -> str:
    """A resource as `Type name`."""
    _, _, types, name = urn.split("::", 3)
    package, *_, kind = types.rpartition("$")[2].split(":")
    return f"{kind} provider {name}" if package == "pulumi" else f"{kind} {name}"


def _is_default_provider(urn: str) -> bool:
    """Pulumi makes these by itself and never shows them, but a current engine's event log has their steps."""
    _, _, type_, name = urn.split("::", 3)
    return type_.startswith("pulumi:providers:") and name.startswith("default")


@dataclass
class Events:
    """Collects events, and reports each step to `say`, if given, as it happens."""

    say: Callable[[str], None] | None = None
    retained: set[str] = field(default_factory=set)
    """The URNs that a delete step only drops from the state. Old engines' events do not say which."""
    progress: StepProgress | None = None
    """Gets the steps, the program's own progress, and the warnings."""
    warned: Collection[str] = ()
    """The lines of the log that say what the plan has warned of already."""
    steps: list[StepEventMetadata] = field(default_factory=list)
    policies: list[PolicyEvent] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    last_printed: str = ""
    """The last line that the program or a plugin printed."""
    deleting: set[str] = field(default_factory=set)
    """The names of the pools whose deletion began and has not succeeded."""

    @property
    def violations(self) -> list[Violation]:
        found = {
            Violation(
                item.policy_name,
                item.enforcement_level,
                short_name(item.resource_urn) if item.resource_urn else "",
                plain_text(item.message),
            )
            for item in self.policies
        }
        return sorted(found, key=lambda item: (not item.blocks, item.policy, item.message))

    def __call__(self, event: EngineEvent) -> None:
        stepped = event.resource_pre_event or event.res_outputs_event
        if stepped and _is_default_provider(stepped.metadata.urn):
            return
        if event.resource_pre_event:
            self.steps.append(event.resource_pre_event.metadata)
            self._on_step(event.resource_pre_event.metadata, done=False)
        elif event.res_outputs_event:
            self._on_step(event.res_outputs_event.metadata, done=True)
        elif event.res_op_failed_event and self.progress:
            self.progress.fail(event.res_op_failed_event.metadata)
        elif event.policy_event:
            self.policies.append(event.policy_event)
        elif event.diagnostic_event:
            self._on_log(event.diagnostic_event)

    def _on_log(self, line: DiagnosticEvent) -> None:
        text = plain_text(line.message)
        if news := Progress.decode(text):
            if self.progress and news.cluster:
                self.progress.tell(news)
        elif line.severity == "error" and not _NOISE.fullmatch(text):
            about = line.urn and "pulumi:pulumi:Stack" not in line.urn
            self.errors.append(f"{short_name(line.urn or '')}: {text}" if about else text)
        elif line.severity == "warning":
            self.warnings.append(text)
            if self.progress and text and text not in self.warned:
                self.progress.tell(Progress(warning=text))
        elif line.severity.startswith("info") and text:
            self.last_printed = text.splitlines()[-1]
            if self.say:
                self.say(text)

    def _on_step(self, step: StepEventMetadata, done: bool) -> None:
        state, verbs = step.new or step.old, _VERBS.get(step.op)
        kept = step.urn in self.retained or bool(state and state.retain_on_delete)
        if self.progress:
            self.progress.step(step, done=done, retained=kept and step.op == OpType.DELETE)
        if step.op == OpType.DELETE and kept:
            verbs = ("releasing", "released")
        elif step.op == OpType.DELETE and step.type in names.POOL_TYPES.values():
            if done:
                self.deleting.discard(resource_name(step.urn))
            else:
                self.deleting.add(resource_name(step.urn))
        if self.say and verbs and state and state.custom and (not done or step.type in MAIN_TYPES):
            self.say(f"{verbs[done]} {short_name(step.urn)}")
