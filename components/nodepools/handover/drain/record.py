"""How many ready pods each workload had before a change, kept in an annotation on the leaving nodes.

A later run cannot otherwise tell a workload that an earlier run broke from one that was already broken.
Each node lists the workloads that had a pod on it, so the record ends when the nodes are deleted. A run that
stops leaves copies on other nodes, because an autoscaler may delete the emptied ones before the next run.
"""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from nodepools.kube import objects
from nodepools.kube.client import Object

ANNOTATION = "drain.nodepools/ready-before"
ACCEPT = f"`kubectl annotate nodes --all {ANNOTATION}-`"
"""The command that makes the next run take every workload's present state as its starting point."""
MAX_ENTRIES = 600
"""With the longest names, this many stay under the 256 KiB that a node's annotations may take."""


class Health(NamedTuple):
    ready: int
    wanted: int

    @property
    def healthy(self) -> bool:
        return self.ready >= self.wanted

    def required(self, wanted_now: int) -> int:
        """The ready pods that make a workload as well as this, although it may have been scaled since."""
        return wanted_now if self.healthy else min(self.ready, wanted_now)


def read(nodes: Iterable[Object], owner: str) -> dict[str, Health]:
    """The best health that any of these nodes records for each `Workload.key`."""
    return best(_parse(objects.annotation(node, ANNOTATION), owner) for node in nodes)


def read_with_copies(nodes: Iterable[Object], owner: str) -> dict[str, Health]:
    """Like `read`, but it also counts the copies of other nodes' entries."""
    values = {objects.annotation(node, ANNOTATION) for node in nodes}
    return best(_parse(value, owner, part) for value in values for part in ("workloads", "copies"))


def best(records: Iterable[Mapping[str, Health]]) -> dict[str, Health]:
    merged: dict[str, Health] = {}
    for entries in records:
        for key, health in entries.items():
            known = merged.setdefault(key, health)
            if known != health and (health.healthy, health.ready) > (known.healthy, known.ready):
                merged[key] = health
    return merged


def present(node: Object, owner: str) -> bool:
    """Whether an unfinished change of this owner's has begun to empty the node."""
    return bool(_parse(objects.annotation(node, ANNOTATION), owner))


def text(entries: Mapping[str, Health], owner: str, copies: Mapping[str, Health] | None = None) -> str:
    """The annotation's value. Entries past `MAX_ENTRIES` are left out, so put the important ones first."""
    kept = dict(list(entries.items())[:MAX_ENTRIES])
    value: Object = {"owner": owner, "workloads": kept}
    if others := [entry for entry in (copies or {}).items() if entry[1] != kept.get(entry[0])]:
        value["copies"] = dict(sorted(others)[: MAX_ENTRIES - len(kept)])
    return json.dumps(value, separators=(",", ":"))


@lru_cache(maxsize=4096)
def _parse(value: str | None, owner: str, part: str = "workloads") -> Mapping[str, Health]:
    """An annotation that is another owner's, or that someone has garbled, records nothing."""
    try:
        found = json.loads(value or "")
        entries = found[part] if found["owner"] == owner else {}
        return {key: Health(int(ready), int(wanted)) for key, (ready, wanted) in entries.items()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return {}
