"""Karpenter's NodePools as a fresh copy's pools. Its defaults are written out where they are not ours."""

import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from statistics import median
from typing import ClassVar

from nodepools.spec import Taint
from nodepools.spec.catalog import Machine, SizeCatalog
from nodepools.spec.cluster import minutes
from nodepools.spec.karpenter import CAPACITY_LABEL
from nodepools.spec.taints import SYSTEM_TAINT
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Draft, Entry, pruned, unless
from nodepools_cli.importer.karpenter.sizes import ARCH, Labels, Requirement, labels_of, patterns

LEFT_ALONE = (
    "this Karpenter and its nodes are left alone, as `provisioner: karpenter` is only for a cluster that "
    "the stack makes. --new describes one"
)
_ZONE, _OS = "topology.kubernetes.io/zone", "kubernetes.io/os"
_WELL_KNOWN = re.compile(r"([\w.-]+\.)?(kubernetes\.io|k8s\.io|k8s\.aws|karpenter\.sh|azure\.com)/")
_POLICIES = {
    "WhenEmpty": "whenEmpty",
    "WhenEmptyOrUnderutilized": "whenUnderutilized",
    "WhenUnderutilized": "whenUnderutilized",
}
_USUAL_LIMIT, _MOST_NODES = 20, 5000


class Provider(ABC):
    """What differs between the clouds' Karpenters."""

    class_kind: str
    other_classes: ClassVar[Mapping[str, str]] = {}
    """Kinds of node class whose NodePools are left out, and why."""
    label_prefix: str
    usual_sizes: tuple[str, ...]
    system_size: str

    @abstractmethod
    def read_class(self, spec: Block, cluster: Entry) -> Entry:
        """A node class as a pool's settings."""

    @abstractmethod
    def labels(self, machine: Machine) -> Labels:
        """The cloud's own for a size, without `label_prefix`."""

    def offers(self, machine: Machine) -> bool:
        return True

    def accelerator(self, machine: Machine) -> str:
        """Whose drivers a size needs. Empty if none."""
        return (machine.gpu_vendor or "nvidia") if machine.gpus else ""

    def make_room(self, draft: Draft, cluster: Entry, where: str) -> None:
        """For Karpenter's own pods, which need a system pool that always has a node."""
        for pool in cluster["pools"].values():
            if pool.get("role") == "system" and pool.get("autoscale", {}).get("min", pool.get("count")) != 0:
                return
        taints = [Taint.model_validate(SYSTEM_TAINT)]
        pool = {"role": "system", "size": self.system_size, "count": 3, "taints": taints}
        key = draft.add_pool(cluster, "system", where, pool)
        draft.note(where, f"the importer added the pool {key}, as Karpenter's own pods need a system pool")


def add_usual_pool(draft: Draft, cluster: Entry, provider: Provider, where: str, **settings: Entry) -> None:
    """For a Karpenter whose NodePools the source lacks."""
    pool = {"provisioner": "karpenter", "size": list(provider.usual_sizes), **settings}
    key = draft.add_pool(cluster, "default", where, pool | {"autoscale": {"min": 0, "max": _USUAL_LIMIT}})
    draft.note(
        where,
        f"its NodePools are not in this source, so the importer chose the sizes and the limit of pool {key}. "
        "Write a pool for each NodePool that `kubectl get nodepools` lists",
    )


def _minutes(block: Block, key: str, default: str) -> float | None:
    """None for `Never`, and for what is left out and has no default."""
    text = block.text(key) or default
    found = minutes(text) if len(text) < 20 else None
    if found is None and text not in ("", "Never"):
        block.note(key, "is not a duration such as 1h30m, so it is not carried over")
    return _short(found)


def _short(number: float | None) -> float | None:
    return None if number is None else int(number) if number == int(number) else round(number, 3)


def _budgets(disruption: Block) -> list[Entry]:
    found = []
    for budget in disruption.blocks("budgets"):
        reasons = set(budget.texts("reasons"))
        if reasons == {"Drifted"}:
            budget.skip(*budget.data)
            budget.remark("is not carried over, as an edit replaces nodes through a drain, never by drift")
            continue
        if reasons and not reasons >= {"Empty", "Underutilized"}:
            budget.note("reasons", "is not carried over, so this budget holds for all consolidation")
        when = {"schedule": budget.text("schedule"), "durationMinutes": _minutes(budget, "duration", "")}
        found.append(pruned({"nodes": budget.text("nodes") or "10%", **when}))
    return found


def _disruption(disruption: Block, node: Block) -> Entry:
    policy = disruption.choice("consolidationPolicy", _POLICIES) or "whenUnderutilized"
    after, budgets = _minutes(disruption, "consolidateAfter", "0s"), _budgets(disruption)
    if disruption.peek("consolidateAfter") == "Never":
        policy, budgets = "whenEmpty", [{"nodes": "0"}]
    age = _minutes(disruption if "expireAfter" in disruption.data else node, "expireAfter", "720h")
    grace = _minutes(node, "terminationGracePeriod", "")
    if age and grace is None:
        node.remark(
            "Karpenter waited for ever for an expired node's pods. Here it deletes them after "
            "karpenter.terminationGraceMinutes, whatever their budgets say"
        )
    return {
        "consolidation": unless(policy, "whenEmpty"),
        "consolidateAfterMinutes": after,
        "budgets": unless(budgets, [{"nodes": "10%"}]),
        "expireAfterDays": _short(age / (24 * 60)) if age else None,
        "terminationGraceMinutes": grace,
    }


def _requirements(node: Block, of_sizes: set[str]) -> tuple[list[Requirement], Entry]:
    """Those that the pool follows, and the labels that others stand for."""
    followed, labels = [], {}
    for block in node.blocks("requirements"):
        rule = Requirement(block.text("key") or "", block.text("operator") or "", block.texts("values"))
        is_listed = rule.operator == "In" and bool(rule.values)
        if rule.is_sound and (
            rule.key in (*of_sizes, _OS, CAPACITY_LABEL) or (rule.key == _ZONE and is_listed)
        ):
            followed.append(rule)
        elif is_listed and len(rule.values) == 1 and rule.key and not _WELL_KNOWN.match(rule.key):
            labels[rule.key] = rule.values[0]
        else:
            block.remark(f"{rule.key} is not carried over, so the pool may get nodes that do not meet it")
    return followed, labels


def _admits(rules: list[Requirement], key: str, value: str | None) -> bool:
    return all(rule.admits(value) for rule in rules if rule.key == key)


def _is_spot(node: Block, rules: list[Requirement]) -> bool:
    if not any(rule.key == CAPACITY_LABEL for rule in rules):
        node.remark("names no capacity type; the pool is all on-demand. Set spot: true for spot nodes")
        return False
    spot, on_demand = (_admits(rules, CAPACITY_LABEL, value) for value in ("spot", "on-demand"))
    if spot and on_demand:
        node.remark("mixes on-demand and spot nodes; the pool is all spot. Add a pool for the rest")
    elif not (spot or on_demand):
        node.remark("capacity reservations are not carried over; the pool is all on-demand")
    return spot


def _by_image(
    provider: Provider, node: Block, machines: list[Machine], each_arch: bool
) -> list[list[Machine]]:
    """A pool has one image. Sizes with no accelerator are preferred, then NVIDIA's, and x86 to ARM."""
    groups: dict[tuple[str, str], list[Machine]] = defaultdict(list)
    for machine in machines:
        groups[provider.accelerator(machine), machine.arch or "amd64"].append(machine)
    first = min(groups, key=lambda key: (key[0] not in ("", "nvidia"), key))
    kept = [key for key in sorted(groups) if key == first or (each_arch and key[0] == first[0])]
    if lost := [groups[key][0].size for key in sorted(groups) if key not in kept]:
        node.remark(f"sizes such as {', '.join(lost)} are left out, as they need another image; add a pool")
    return [groups[key] for key in kept]


def _limit(spec: Block, machines: list[Machine]) -> int:
    limits = spec.block("limits")
    if (nodes := spec.whole("replicas")) is not None:
        spec.note("replicas", "becomes autoscale.max, as Karpenter pools keep no fixed number of nodes")
    elif (nodes := limits.whole("nodes")) is None:
        if (cpus := limits.number("cpu")) is None or not math.isfinite(cpus):
            spec.remark(f"has no limit of nodes or CPUs, so the importer chose autoscale.max: {_USUAL_LIMIT}")
            return _USUAL_LIMIT
        usual = median(machine.vcpus or 2 for machine in machines)
        limits.note("cpu", f"becomes autoscale.max, which counts nodes, at {usual:g} vCPUs each; check it")
        nodes = math.ceil(cpus / usual)
    return min(nodes, _MOST_NODES)


def _taints(node: Block) -> list[Taint]:
    at_first = node.taints("startupTaints")
    if lost := [taint.key for taint in at_first if not taint.is_startup]:
        node.note(
            "startupTaints", f"{', '.join(lost)}: not carried over, as start-up taints go by their names"
        )
    return [*node.taints("taints"), *(taint for taint in at_first if taint.is_startup)]


def add_node_pool(provider: Provider, cluster: Entry, name: str, spec: Block, of_class: Entry) -> bool:
    """Add a pool for each architecture that the NodePool asks for. False if it has no counterpart."""
    draft, template = spec.draft, spec.block("template")
    node, known = template.block("spec"), list(SizeCatalog().machines(cluster["cloud"]).values())
    of_sizes = {each: labels_of(each, provider.label_prefix, provider.labels(each)) for each in known}
    rules, labels = _requirements(node, set(of_sizes[known[0]]))
    if of_class.get("os") == "windows" or not _admits(rules, _OS, "linux"):
        spec.remark("is left out: Windows is not offered with Karpenter. Write an ordinary pool for it")
        return False
    spot = _is_spot(node, rules)
    machines = [
        machine
        for machine in known
        if provider.offers(machine)
        and not (spot and machine.spot is False)
        and all(_admits(rules, key, value) for key, value in of_sizes[machine].items())
    ]
    if not machines:
        spec.remark("is left out, as no size in the catalog meets its requirements")
        return False
    zones = [
        zone for rule in rules if rule.key == _ZONE for zone in rule.values if _admits(rules, _ZONE, zone)
    ]
    pool = of_class | {
        "provisioner": "karpenter",
        "taints": _taints(node),
        "labels": template.block("metadata").pairs("labels") | labels,
        "zones": sorted(
            {zone.removeprefix(f"{cluster['region']}-") for zone in zones}
        ),  # As in westeurope-1.
        "spot": spot or None,
        "karpenter": _disruption(spec.block("disruption"), node),
    }
    groups = _by_image(provider, node, machines, each_arch=any(rule.key == ARCH for rule in rules))
    if len(groups) > 1:
        spec.remark("becomes a pool for each architecture, and each has the whole limit")
    for group in groups:
        size = patterns({each.size for each in group}, [each.size for each in known])
        own = {"size": size, "autoscale": {"min": 0, "max": _limit(spec, group)}}
        key = name if group is groups[0] else f"{name}-{group[0].arch}"
        draft.add_pool(cluster, key, spec.where(), deepcopy(pool) | own)
    return True
