"""The drain's invariants, over random sequences against the in-memory cluster."""

from contextlib import contextmanager

import pytest

from nodepools.handover import marks
from nodepools.handover.drain import drainer, health, occupants, planner, protection, record, recovery
from nodepools.kube.workloads import Workload, WorkloadIndex
from tests.handover.memory_cluster import CUSTOM, MemoryCluster
from tests.handover.sequences import run_sequences
from tests.handover.virtual_time import virtual_loop

KINDS = ["Deployment", "Deployment", "StatefulSet", "Job", CUSTOM]


@contextmanager
def open_cluster():
    with virtual_loop() as loop:
        yield MemoryCluster(loop)


@pytest.mark.parametrize(
    "count", [pytest.param(25, marks=pytest.mark.slow), pytest.param(400, marks=pytest.mark.exhaustive)]
)
def test_no_sequence_of_edits_faults_and_kills_drops_a_workload(count):
    seen = run_sequences(open_cluster, KINDS, count=count, steps=10, random_seed=count)
    print(dict(seen))
    assert all(seen[f"runs that {outcome}"] for outcome in ("succeeded", "failed", "were killed"))
    assert all(seen[edit] for edit in ("replace", "replace with a bad pool", "remove", "shrink", "revert"))


def _forget_earlier_runs(monkeypatch):
    start = drainer.Drainer.__init__

    def start_afresh(self, *args, **kwargs):
        monkeypatch.setattr(record, "ANNOTATION", f"{record.ANNOTATION}x")
        start(self, *args, **kwargs)

    monkeypatch.setattr(drainer.Drainer, "__init__", start_afresh)


def _stub(owner, name, result):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, lambda *_, **__: result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        pytest.param(_forget_earlier_runs, "lost too much|not healthy", id="no record across runs"),
        pytest.param(_stub(health.Monitor, "why_keep_pods", None), "lost too much", id="no pacing"),
        pytest.param(_stub(recovery.Recovery, "tracked", ()), "not healthy", id="no wait for recovery"),
        pytest.param(_stub(health.Monitor, "why_last_pod", None), "lost too much", id="no last pod"),
        pytest.param(_stub(occupants, "still_attached", ()), "left a volume", id="no wait for disks"),
        pytest.param(
            _stub(protection, "job_risk", None),
            "spent a Job's retries",
            id="no care for Jobs",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(_stub(WorkloadIndex, "must_move", False), "left a pod", id="no eviction"),
        pytest.param(
            lambda monkeypatch: monkeypatch.setattr(Workload, "custom", False),
            "lost too much|not healthy",
            id="no count for custom controllers",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            _stub(planner.EvictionPlanner, "_wait_for_starting_pods", None),
            "not healthy",
            id="no wait for starting pods",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            _stub(marks.Patch, "keep_copy", None),
            "lost too much|not healthy",
            id="no copies of the record",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_the_sequences_catch_a_broken_drain(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)

    def search():
        for seed in range(1, 7):
            run_sequences(open_cluster, KINDS, count=200, steps=10, random_seed=seed)

    with pytest.raises(AssertionError, match=complaint):
        search()
