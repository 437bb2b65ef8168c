"""What a run has done. It is saved after each step, so that another process can finish the run."""

import json
from dataclasses import asdict, dataclass, field

PASSED, FAILED, SKIPPED, STOPPED = "passed", "failed", "skipped", "stopped"


@dataclass
class Step:
    name: str
    result: str = STOPPED  # until it has ended
    seconds: float = 0
    note: str = ""
    output: str = ""  # of the command that failed
    findings: list = field(default_factory=list)  # each fails the step
    remarks: list = field(default_factory=list)


@dataclass
class Record:
    name: str
    cloud: str
    sandbox: bool
    config: dict  # as it is first deployed
    started: str
    karpenter: bool = False  # the run has those steps
    account: str = ""  # its id, which no report has
    versions: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    not_run: list = field(default_factory=list)
    seen: dict = field(default_factory=dict)  # by topic: whether it was as assumed, and the evidence
    cluster_ids: list = field(default_factory=list)  # where the cloud tags its own resources with them
    swept: list = field(default_factory=list)
    leftovers: list | None = None  # None until a look has succeeded
    destroyed: bool = False  # the state is empty

    @property
    def is_clean(self):
        return self.destroyed and self.leftovers == []

    @property
    def passed(self):
        return self.is_clean and not self.not_run and all(s.result in (PASSED, SKIPPED) for s in self.steps)

    def step(self, name):
        return next((step for step in self.steps if step.name == name), None)

    def save(self, path):
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self), indent=1, default=str))
        draft.replace(path)

    @classmethod
    def load(cls, path):
        fields = json.loads(path.read_text())
        return cls(**fields | {"steps": [Step(**step) for step in fields["steps"]]})
