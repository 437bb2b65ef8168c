"""What a run shows of each row of docs/assumptions.md.

`KNOWN` has the rows that a run can settle, each under words that only that row has.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.live.record import FAILED, PASSED
from tests.live.stack import cluster_of, setting

PAGE = Path(__file__).parents[2] / "docs" / "assumptions.md"
HEADINGS = {"azure": "AKS", "aws": "EKS", "digitalocean": "DOKS"}
HELD, IN_PART, WRONG, NOT_TRIED = "held", "held in part", "wrong", "not tried"


@dataclass(frozen=True)
class Needed:
    """A step cannot pass without it. If that fails, only `symptom` in its output says that this is why."""

    step: str
    symptom: str = ""
    given: str = ""  # a setting, or `setting=value`, without which the step does not need it
    but: str = ""  # the part of the row that the step does not show

    def settle(self, record):
        step = record.step(self.step)
        path, _, value = self.given.partition("=")
        found = setting(cluster_of(record.config), path)
        if path and (found != value if value else not found):
            return NOT_TRIED, f"The stack has no `{self.given}`."
        if step and step.result == PASSED:
            return _held(f"The step `{self.step}` needs it, and passed.", self.but)
        if not (step and step.result == FAILED):
            return NOT_TRIED, f"The step `{self.step}` was not finished."
        if self.symptom and (line := re.search(f".*(?:{self.symptom}).*", step.output)):
            return WRONG, f"The step `{self.step}` failed with: {line[0].strip()}"
        return NOT_TRIED, f"The step `{self.step}` needs it and failed, perhaps for another reason."


@dataclass(frozen=True)
class Seen:
    """The checklist looks at it, and keeps what it saw under `topic`."""

    topic: str
    but: str = ""
    symptom: str = ""  # if the topic is wider than the row: what the evidence has when the row is at fault

    def settle(self, record):
        if self.topic not in record.seen:
            return NOT_TRIED, "The run did not get to see it."
        as_assumed, evidence = record.seen[self.topic]
        if as_assumed:
            return _held(evidence, self.but)
        return WRONG if re.search(self.symptom, evidence) else NOT_TRIED, evidence


def _held(evidence, but):
    return (IN_PART, f"{evidence} Not tried: {but}.") if but else (HELD, evidence)


_OUR_CLAIMS = "new nodes of burst.* were Ready|nodeclaims.*(?:forbidden|denied)"
KNOWN = {
    "emptiest zones": Seen("zones"),
    "that the sandbox gives them": Seen("tolerations", but="their budgets and requests"),
    # AKS
    "updated without `count`": Needed("labels", r"\b[Cc]ount\b"),
    "lowers the pool's count": Needed("shrink"),
    "maximum that equals its count": Needed("nodes replace"),
    "An absent cluster": Needed("deploy"),
    "`patch` channel off": Needed("upgrade", given="azure.patchUpgrades"),
    "`latestNodeImageVersion`": Seen("image"),
    "AKS's server application": Needed("shrink", r"\b401\b", "azure.entraId", but="kubelogin's assertion"),
    "signs in as its older source": Needed("deploy", "InvalidAuthenticationToken", but="other clouds"),
    "AKS's own Karpenter": Needed("karpenter", "burst.*Ready False", but="spot and new images"),
    "AKS admits and launches a NodeClaim": Needed("karpenter", _OUR_CLAIMS),
    # EKS
    "The user data boots": Seen("max pods", but="scripts, extra disks and other systems"),
    "empty configuration": Seen("second plan", symptom="configurationValues"),
    "release that SSM recommends": Seen("image"),
    "the token that we sign": Needed("shrink", r"\b401\b", but="a chain of roles"),
    "Karpenter's charts": Needed("karpenter", r"helm\.sh/v3.*(?i:error|failed)|Helm release"),
    "policy of Karpenter's controller": Needed(
        "karpenter", "(?:UnauthorizedOperation|AccessDenied).*role/karpenter-", but="spot, and your own keys"
    ),
    "image that a node class pins": Seen("pinned image", but="Bottlerocket, GPUs and scripts"),
    "Karpenter's AWS provider launches a NodeClaim": Needed("karpenter", _OUR_CLAIMS),
    "events reach Karpenter's queue": Seen("interruption", but="spot, health and reservation events"),
    # DOKS
    "API token itself": Needed("shrink", r"\b401\b"),
    "expire after one second": Needed("deploy", "expiry_seconds", but="that the token then stops working"),
    "control plane firewall": Needed(
        "deploy", "(?i:firewall)", given="digitalocean.authorizedIpRanges", but="other accounts"
    ),
    "returns no default": Seen("second plan", but="GPU partitions", symptom="clusterAutoscaler|gpuPartition"),
    "`least-waste`": Needed("deploy", "(?i:expander)", given="autoscaler.expander=least-waste"),
    "Its own pods tolerate": Seen("tolerations"),
    "higher count together": Needed("nodes replace"),
}


def rows():
    """The heading and the assumption of each row."""
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        heading = section.partition("\n")[0]
        for text in re.findall(r"(?m)^\| (?!Assumption \||---)(.+?) \|", section):
            yield heading, text


def settle(record):
    """Each row that concerns the run's cloud, with its verdict and the evidence."""
    others = set(HEADINGS.values()) - {HEADINGS[record.cloud]}
    for heading, text in rows():
        if heading in others:
            continue
        known = next((entry for words, entry in KNOWN.items() if words in text), None)
        verdict, evidence = known.settle(record) if known else (NOT_TRIED, "No step tries it.")
        if record.sandbox and verdict != NOT_TRIED:
            verdict, evidence = NOT_TRIED, f"Only the sandbox was asked. There: {evidence}"
        yield text, verdict, evidence
