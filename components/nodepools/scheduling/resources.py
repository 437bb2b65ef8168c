"""Resource quantities, and what a pod requests of a node."""

import importlib.util
import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path

from nodepools.scheduling import Object
from nodepools.spec import UserError

Amounts = dict[str, int]
"""Resources by name, in thousandths of their unit so that sums are exact. One CPU, byte or pod is `UNIT`."""
UNIT = 1000
MIB = 2**20 * UNIT
_MAX_DIGITS = 100
_LONG_EXPONENT = re.compile(r"[eE][+-]?0*[1-9]\d\d")


def refuse_extreme(value: object) -> None:
    """Refuse a quantity such as `1e99999999`, of which a parser would work out every digit for hours."""
    if isinstance(value, str):
        extreme = len(value) > _MAX_DIGITS or bool(_LONG_EXPONENT.search(value.replace("_", "")))
    else:
        extreme = isinstance(value, int | float) and value != 0 and not 1e-99 <= abs(value) < 1e100
    if extreme:
        shown = f"the quantity {value[:20]}" if isinstance(value, str) else "this quantity"
        raise UserError(f"{shown} is out of range; write one such as 500m, 2 or 4Gi")


@cache
def quantity(text: str) -> int:
    """A Kubernetes quantity such as `250m` or `1Gi`, in thousandths."""
    refuse_extreme(text)
    return math.ceil(_parse_quantity()(text) * UNIT)


@cache
def _parse_quantity() -> Callable[[str], Decimal]:
    """`kubernetes.utils.parse_quantity`, from its own file: importing the package loads the whole client."""
    package = importlib.util.find_spec("kubernetes")
    assert package and package.origin
    path = Path(package.origin).with_name("utils") / "quantity.py"
    spec = importlib.util.spec_from_file_location("kubernetes.utils.quantity", path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    parse: Callable[[str], Decimal] = module.parse_quantity
    return parse


def amounts(quantities: Mapping[str, str] | None) -> Amounts:
    return {name: quantity(text) for name, text in (quantities or {}).items()}


def total(parts: Iterable[Amounts]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, 0) + amount
    return result


def times(part: Amounts, count: int) -> Amounts:
    return {name: amount * count for name, amount in part.items()}


def is_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"


def requests(pod_spec: Object) -> Amounts:
    """What a pod takes of a node: the most that it needs at any moment, plus its overhead.

    An init container runs beside the sidecars listed before it. Pod-level requests replace the containers'.
    """
    sidecars: list[Amounts] = []
    moments = []
    for container in pod_spec.get("initContainers") or ():
        moments.append(total([*sidecars, _of_container(container)]))
        if is_sidecar(container):
            sidecars.append(_of_container(container))
    peak = total([*sidecars, *map(_of_container, pod_spec["containers"])])
    for moment in moments:
        peak |= {name: max(amount, peak.get(name, 0)) for name, amount in moment.items()}
    pod_level = pod_spec.get("resources") or {}
    peak = amounts(pod_level.get("limits")) | peak | amounts(pod_level.get("requests"))
    needed = total([peak, amounts(pod_spec.get("overhead")), {"pods": UNIT}])
    return {name: amount for name, amount in needed.items() if amount}


def _of_container(container: Object) -> Amounts:
    """Its requests, which default to its limits. The API server fills those in for pods, not templates."""
    resources = container.get("resources") or {}
    return amounts(resources.get("limits")) | amounts(resources.get("requests"))


def describe(name: str, amount: int) -> str:
    """Such as `cpu 1.5` or `memory 512Mi`."""
    if name in ("memory", "ephemeral-storage") or name.startswith("hugepages-"):
        return f"{name} {round(amount / MIB)}Mi"
    return f"{name} {amount / UNIT:g}"
