"""The `drain` comparison on other shapes of workload, which have no targets."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.drain import compare
from benchmarks.drain_rig import Workload
from benchmarks.measure import Settings

SHAPES = {
    "no budgets": [Workload(20, 4)] * 3,
    "tight budgets": [Workload(10, 3, max_unavailable=1)] * 5,
    "maxSurge 100%": [Workload(36, 8, min_available=33, max_surge="100%")],
    "maxSurge 1": [Workload(15, 3, max_unavailable=5, max_surge=1)] * 2,
    "pairs": [Workload(2, 5, min_available=1)] * 30,
    "StatefulSets": [Workload(5, 4, max_unavailable=1, kind="StatefulSet")] * 4,
}


def run(scratch: Path, settings: Settings) -> Iterator[str]:
    for name, workloads in ({"no budget": [Workload(2, 1)]} if settings.quick else SHAPES).items():
        yield from compare(name, workloads, scratch, settings)
