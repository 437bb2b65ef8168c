"""What kind of run the program is in. `engine.current_run()` reads it once. It imports no Pulumi."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodepools.run.engine_process import EngineProcess

ALLOW_DISRUPTION = "NODEPOOLS_ALLOW_DISRUPTION"
"""Set to `1` or `true`, it lets edits in place go on past their blockers, as `up --allow-disruption` does."""
HOW_TO_OVERRIDE = f"To go on regardless, set {ALLOW_DISRUPTION}=1 or pass --allow-disruption."
REPORT_DIR = "NODEPOOLS_REPORT_DIR"
_APPROVED_CONFIG = "NODEPOOLS_APPROVED_CONFIG"
_CHECK_OUTDATED = "NODEPOOLS_CHECK_OUTDATED"
_LOOK_ONLY = "NODEPOOLS_LOOK_ONLY"
_REPLACE_NODES = "NODEPOOLS_REPLACE_NODES"
_SEND_PROGRESS = "NODEPOOLS_SEND_PROGRESS"


@dataclass(frozen=True)
class Request:
    """What the `nodepools` command asks of the program. It travels in the engine's environment."""

    allow_disruption: bool = False
    report_dir: str = ""
    """The folder in which each cluster leaves its report."""
    approved_config: str = ""
    """The digest of the config that was planned, to which an update is held."""
    check_outdated: bool = False
    look_only: bool = False
    """For a preview that only reads the clouds, as for `status`. No policy stops that."""
    replace_nodes: Mapping[str, list[str]] = field(default_factory=dict)
    """For `nodes replace`: the names of the nodes, by their cluster's key."""
    send_progress: bool = False
    """Without it, the log has only the lines that are meant for people."""

    @classmethod
    def from_environment(cls, variables: Mapping[str, str]) -> "Request":
        return cls(
            allow_disruption=variables.get(ALLOW_DISRUPTION, "").lower() in ("1", "true"),
            report_dir=variables.get(REPORT_DIR, ""),
            approved_config=variables.get(_APPROVED_CONFIG, ""),
            check_outdated=bool(variables.get(_CHECK_OUTDATED)),
            look_only=bool(variables.get(_LOOK_ONLY)),
            replace_nodes=json.loads(variables.get(_REPLACE_NODES) or "{}"),
            send_progress=bool(variables.get(_SEND_PROGRESS)),
        )

    def to_environment(self) -> dict[str, str]:
        """Every variable, empty where nothing is asked, so that none is inherited from the caller's shell."""
        return {
            ALLOW_DISRUPTION: "1" if self.allow_disruption else "",
            REPORT_DIR: self.report_dir,
            _APPROVED_CONFIG: self.approved_config,
            _CHECK_OUTDATED: "1" if self.check_outdated else "",
            _LOOK_ONLY: "1" if self.look_only else "",
            _REPLACE_NODES: json.dumps(self.replace_nodes) if self.replace_nodes else "",
            _SEND_PROGRESS: "1" if self.send_progress else "",
        }


@dataclass(frozen=True)
class Run:
    """One run of the program. The defaults stand for a plain `pulumi up`."""

    request: Request = field(default_factory=Request)
    process: EngineProcess | None = None
    """The engine, if it can be seen from here."""
    is_preview: bool = False
    is_update: bool = True
    """False for `pulumi refresh` or `destroy` with --run-program, which change nothing by config, though the
    engine does record the outputs of components."""
    is_targeted: bool = False
    """Whether --target or --exclude limits the run to some of the resources."""
    refreshes: bool = False
    """Whether the engine reads the cloud first, and so undoes what was changed by hand."""

    @property
    def engine(self) -> EngineProcess:
        """`process`, or what we assume of an engine that cannot be seen."""
        return self.process or EngineProcess()

    @property
    def deploys(self) -> bool:
        """Whether the cloud will be changed to match config."""
        return self.is_update and not self.is_preview

    @property
    def deploys_everything(self) -> bool:
        """Whether no resource is skipped either. Only then may we change one beside the engine."""
        return self.deploys and not self.is_targeted

    @property
    def command_shows_plan(self) -> bool:
        """Whether the command shows this preview's findings from the reports, so that we need not."""
        return self.is_preview and bool(self.request.report_dir)
