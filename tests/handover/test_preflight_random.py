"""On small random clusters, the check against a search through every order of evictions and placements."""

import random
from collections import Counter
from functools import cache

import pytest

from tests.support.preflight_cluster import APP, HOST, ZONE, ZONES, Live, affinity, spread

pytestmark = pytest.mark.slow

MILLICPUS = 1930  # Of an m5.large.
RULES = ["none", "none", "port", "anti-host", "anti-zone", "spread-1", "spread-2"]


def spec_for(name, rule):
    return {
        "port": {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}},
        "anti-host": {"affinity": affinity("podAntiAffinity", name, HOST)},
        "anti-zone": {"affinity": affinity("podAntiAffinity", name, ZONE)},
        "spread-1": {"topologySpreadConstraints": spread(name)},
        "spread-2": {"topologySpreadConstraints": spread(name, maxSkew=2)},
    }.get(rule, {})


def can_all_move(workloads, old_nodes, new_zones):
    """`workloads` are (millicpus, rule, pods on each old node). Zone anti-affinity ignores the old nodes."""

    def admits(number, old, new, node):
        millicpus, rule, _ = workloads[number]
        here = [counts[node] for counts in new]
        if millicpus + sum(count * each[0] for count, each in zip(here, workloads, strict=True)) > MILLICPUS:
            return False
        if rule == "port":
            return not any(count for count, each in zip(here, workloads, strict=True) if each[1] == "port")
        if rule == "anti-zone":
            return not any(
                n for n, zone in zip(new[number], new_zones, strict=True) if zone == new_zones[node]
            )
        if rule.startswith("spread"):
            return here[number] + 1 - min(*old[number], *new[number]) <= int(rule[-1])
        return rule != "anti-host" or not here[number]

    def changed(table, number, node, by):
        row = tuple(count + by * (place == node) for place, count in enumerate(table[number]))
        return (*table[:number], row, *table[number + 1 :])

    @cache
    def search(old, new):
        return not any(map(any, old)) or any(
            admits(number, evicted, new, node) and search(evicted, changed(new, number, node, 1))
            for number in range(len(workloads))
            for source in range(old_nodes)
            if old[number][source]
            for evicted in [changed(old, number, source, -1)]
            for node in range(len(new_zones))
        )

    return search(tuple(each[2] for each in workloads), ((0,) * len(new_zones),) * len(workloads))


def test_a_pass_means_that_some_order_works_and_a_blocker_that_hardly_any_does():
    dice, outcomes, zones = random.Random(1), Counter(), ZONES["aws"]
    for _ in range(200):
        live = Live("aws", app={"count": 2, "labels": APP, "zones": zones[:2]})
        workloads = []
        for name in "abc"[: dice.randint(1, 3)]:
            millicpus, rule = dice.choice([100, 400, 550, 800, 1100]), dice.choice(RULES)
            counts = (
                (1, dice.randint(0, 1)) if rule == "anti-zone" else (dice.randint(1, 3), dice.randint(0, 1))
            )
            nodes = [
                node for node, count in zip(live.nodes["app"], counts, strict=True) for _ in range(count)
            ]
            live.workload(name, nodes, cpu=f"{millicpus}m", **spec_for(name, rule))
            workloads.append((millicpus, rule, counts))
        count, used = dice.choice([(1, 1), (2, 1), (2, 2), (3, 1), (3, 3)])
        found = live.replace(count=count, zones=zones[:used])
        possible = can_all_move(workloads, 2, [zones[number % used] for number in range(count)])
        assert possible or found.blockers, (workloads, count, used, found)
        outcomes["passed" if not found.blockers else "cautious" if possible else "blocked"] += 1
    print(outcomes)
    # A few orders work only while pods on the old nodes still count in a spread, which nothing ensures.
    assert min(outcomes["blocked"], outcomes["passed"]) > 10 * outcomes["cautious"]
