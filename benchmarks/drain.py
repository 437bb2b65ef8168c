"""Emptying 12 nodes on real Kubernetes until the new pods are ready: our drain beside `kubectl drain`."""

import statistics
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from benchmarks.drain_rig import Result, Rig, Workload
from benchmarks.measure import BenchmarkError, Settings, finished, median
from benchmarks.report import figure, timing, verdict

NODES = 12
_MIXED = [
    *[Workload(12, 5, max_unavailable=3)] * 4,
    *[Workload(6, 6, max_unavailable=2)] * 6,
    *[Workload(3, 7, max_unavailable=1, kind="StatefulSet")] * 2,
    *[Workload(4, 6)] * 8,
    *[Workload(1, 6)] * 10,
]


def run(scratch: Path, settings: Settings) -> Iterator[str]:
    one = Workload(4, 1, max_unavailable=2) if settings.quick else Workload(48, 6, max_unavailable=12)
    ours, kubectl = yield from compare("one workload", [one], scratch, settings)
    yield _faster(ours, kubectl, 2.5)
    if settings.quick:
        return

    ours, kubectl = yield from compare("mixed", _MIXED, scratch, settings)
    yield _faster(ours, kubectl, 1)
    share = _missing(ours) / _missing(kubectl)
    yield verdict("missing, ours over kubectl's", f"{share:.2f} times", "under 0.5", share < 0.5)

    ours, kubectl = yield from compare(
        "none to spare", [Workload(48, 6, min_available=48)], scratch, settings
    )
    most = max(result.missing_seconds for result in ours)
    stuck = all(result.run.stopped for result in kubectl)
    yield verdict("missing, while kubectl cannot finish", f"{most:g} replica-s", "0", not most and stuck)


def compare(
    name: str, workloads: Sequence[Workload], scratch: Path, settings: Settings
) -> Generator[str, None, tuple[list[Result], list[Result]]]:
    """Runs both in turns and reports. Returns our results, and kubectl's."""
    ours, kubectl = [], []
    for turn in range(settings.rounds):
        ours.append(Rig(scratch / f"ours-{name}-{turn}", NODES, workloads).ours(settings.limit))
        if ours[-1].overdrawn:
            raise BenchmarkError(f"{ours[-1].overdrawn} workloads lost more pods than they may")
        # Under a budget that allows no eviction, it would ask for ever.
        is_hopeless = any(each.min_available == each.replicas for each in workloads)
        limit = 2 * ours[-1].run.seconds if is_hopeless else settings.limit
        kubectl.append(Rig(scratch / f"kubectl-{name}-{turn}", NODES, workloads).kubectl(limit))
        if not is_hopeless:
            finished(kubectl[-1].run)
    yield f"{name}, {sum(workload.replicas for workload in workloads)} pods"
    yield timing("ours, without the settle time", [result.run for result in ours])
    yield timing("kubectl drain", [result.run for result in kubectl])
    yield figure(
        "missing replica-seconds, ours and kubectl's", f"{_missing(ours):.0f} and {_missing(kubectl):.0f}"
    )
    requests = (str(max(result.requests for result in results)) for results in (ours, kubectl))
    yield figure("the most requests, ours and kubectl's", " and ".join(requests))
    overdrawn = ", ".join(str(result.overdrawn) for result in kubectl)
    yield figure("workloads that lost more than they may, under kubectl", overdrawn)
    return ours, kubectl


def _missing(results: Sequence[Result]) -> float:
    return statistics.median(result.missing_seconds for result in results)


def _faster(ours: Sequence[Result], kubectl: Sequence[Result], target: float) -> str:
    ratio = median([result.run for result in kubectl]) / median([result.run for result in ours])
    return verdict("kubectl drain over ours", f"{ratio:.2f} times", f"at least {target:g}", ratio >= target)
