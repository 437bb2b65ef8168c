"""The catalog's sizes that a NodePool's requirements admit, and short patterns for them."""

import operator
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching

from nodepools.spec.catalog import Machine

ARCH = "kubernetes.io/arch"
Labels = Mapping[str, str | None]
"""None stands for a label that nodes lack."""
_ORDER = {"Gt": operator.gt, "Gte": operator.ge, "Lt": operator.lt, "Lte": operator.le}
_NUMBER = re.compile(r"[0-9]{1,18}")
_FEW = 8


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: Sequence[str]

    @property
    def is_sound(self) -> bool:
        if self.operator in _ORDER:
            return len(self.values) == 1 and bool(_NUMBER.fullmatch(self.values[0]))
        return self.operator in ("In", "NotIn", "Exists", "DoesNotExist")

    def admits(self, value: str | None) -> bool:
        if compare := _ORDER.get(self.operator):
            return bool(value and _NUMBER.fullmatch(value) and compare(int(value), int(self.values[0])))
        found = value in self.values if self.operator.endswith("In") else value is not None
        return found == (self.operator in ("In", "Exists"))


def figure(number: float | None) -> str | None:
    return str(round(number)) if number else None


def labels_of(machine: Machine, prefix: str, own: Labels) -> Labels:
    """Those that Karpenter gives a node of this size, as far as the catalog tells. `own` are the cloud's."""
    shared = {
        "cpu": figure(machine.vcpus),
        "memory": figure((machine.memory_gib or 0) * 1024),
        "gpu-count": figure(machine.gpus),
        "gpu-manufacturer": machine.gpu_vendor,
    }
    found = {prefix + key: value for key, value in {**shared, **own}.items()}
    return found | {"node.kubernetes.io/instance-type": machine.size, ARCH: machine.arch}


def patterns(sizes: Collection[str], known: Collection[str]) -> list[str]:
    """Names and patterns that match these of the `known` sizes, and no other."""
    families = defaultdict(list)
    for size in sorted(sizes):
        families[re.sub(r"\..*|(?<=[A-Z])\d+(?=[a-z_]|$)", _any, size, count=1)].append(size)
    found = []
    for pattern, members in families.items():
        is_whole = len(members) > 2 and all(size in sizes for size in matching(known, pattern))
        found += [pattern] if is_whole else members
    return found if len(found) <= _FEW else _joined(found)


def _any(part: re.Match[str]) -> str:
    return ".*" if part[0].startswith(".") else "*"


def _joined(texts: list[str]) -> list[str]:
    """Those that differ in one letter or digit become one, such as `m[67]i.*`."""
    rows = [tuple(text) for text in texts]
    for place in range(max(map(len, rows))):
        choices, kept = defaultdict(list), []
        for row in rows:
            if place < len(row) and row[place].isalnum():
                choices[row[:place], row[place + 1 :]].append(row[place])
            else:
                kept.append(row)
        rows = kept + [
            (*start, each[0] if len(each) == 1 else f"[{''.join(sorted(each))}]", *end)
            for (start, end), each in choices.items()
        ]
    return sorted(map("".join, rows))
