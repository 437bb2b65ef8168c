"""Any sequence of pool edits keeps the cluster, and ends with the cloud equal to the config."""

import random

import pytest

from tests.support.rig import KINDS, SYSTEM_TAINT, cluster, size

pytestmark = pytest.mark.engine


def _edit(kind, pools, dice):
    key = dice.choice(sorted(pools))
    pool, fresh = pools[key], f"p{dice.randrange(10**6)}"
    systems = [name for name, found in pools.items() if found.get("role") == "system"]
    match dice.choice(["add", "remove", "rename", "resize", "revise", "label", "scale", "role"]):
        case "add":
            pools[fresh] = {}
        case "remove" if systems != [key]:
            del pools[key]
        case "rename":
            pools[fresh] = pools.pop(key)
        case "resize":
            pool["size"] = size(kind, dice.randrange(3))
        case "label":
            pool["labels"] = {"tier": fresh}
        case "scale":
            low = dice.randint(1, 3)
            pool |= dice.choice(
                [{"count": low, "autoscale": None}, {"count": None, "autoscale": {"min": low, "max": 4}}]
            )
        case "role" if key not in systems:
            pool |= {"role": "system", "taints": [SYSTEM_TAINT]}
            pools[systems[0]] |= {"role": "user", "taints": []}
        case _:
            pool["revision"] = fresh


@pytest.mark.parametrize(
    ("seed", "kinds", "rounds"),
    [
        (1, ["aks", "doks"], 3),
        *((seed, list(KINDS), 6) for seed in (2, 3)),
    ],
)
@pytest.mark.exhaustive
def test_random_edits(rig, seed, kinds, rounds):
    dice = random.Random(seed)
    rig.clusters = {kind: cluster(kind, app={}) for kind in kinds}
    rig.up()
    clusters = {kind: rig.cloud.cluster(kind).uid for kind in kinds}
    for _ in range(rounds):
        for kind in kinds * 3:
            _edit(kind, rig.clusters[kind]["pools"], dice)
        # Azure refuses to lose its last System pool at any moment, which would fail the run.
        rig.up()
        rig.assert_matches_config()
        assert {kind: rig.cloud.cluster(kind).uid for kind in kinds} == clusters
        assert any(pool.mode == "System" for pool in rig.cloud.cluster("aks").pools)
