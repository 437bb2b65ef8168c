"""A short sequence on each cloud. `python -m tests.judge` plays any number of seeded ones."""

import sys
from pathlib import Path

import pytest

from tests.judge.driver import play
from tests.judge.sequences import Episode, Sequence

pytestmark = pytest.mark.engine

# Each with how its runs end, so that a sequence cannot pass by doing nothing.
SEQUENCES = [
    (
        Sequence(
            "consent",
            "aks",
            ("frozen", "shared", "certs", "typha", "kafka", "backup"),
            (Episode("resize", plans=True, if_refused="name"),),
        ),
        ["refused", "0"],
    ),
    (
        Sequence(
            "roll",
            "eks",
            ("percent", "prometheus", "priority", "fluent-bit", "dns"),
            (Episode("disk"), Episode("remove", way_in="command")),
        ),
        ["0", "refused"],
    ),
    (
        Sequence(
            "stop",
            "doks",
            ("jvm", "zookeeper", "argo", "legacy", "istio"),
            (Episode("revision", way_in="command", stop="SIGTERM", then=("revert",)),),
        ),
        ["SIGTERM", "0"],
    ),
    (
        Sequence(
            "operators",
            "doks",
            ("ceph", "ceph-hosts", "replicas", "postgres", "postgres-alone", "kafka-cleaned", "tigera"),
            (Episode("revision", if_refused="name"),),
        ),
        ["refused", "0"],
    ),
]
_THERE_AND_BACK = (
    Episode("to-karpenter", plans=True),
    Episode("add-label"),
    Episode("canary", way_in="command", fault="pods-crash", then=("revert",)),
    Episode("to-group"),
)
# With no DaemonSet, whose crash would stop the canary before any pod has moved.
_SHAPES = ("web", "ingress", "certs", "elastic", "kafka")
# The last run of each is its destroy.
SEQUENCES += [
    (Sequence("karpenter", kind, _SHAPES, _THERE_AND_BACK, karpenter=True), ["0", "0", "1", "0", "0", "0"])
    for kind in ("eks", "aks")
]


def _case(sequence, endings):
    marks = [pytest.mark.exhaustive] if sequence.karpenter else []
    return pytest.param(sequence, endings, id=f"{sequence.kind}-{sequence.name}", marks=marks)


@pytest.mark.parametrize(("sequence", "endings"), [_case(*each) for each in SEQUENCES])
def test_the_judge_finds_nothing(sequence, endings, tmp_path):
    outcome = play(sequence, Path(sys.executable).with_name("nodepools"), tmp_path)
    log = tmp_path / sequence.name / "log.txt"
    assert list(map(str, outcome.findings)) == [], f"see {log}"
    assert [run.ending for run in outcome.runs] == endings, f"see {log}"
