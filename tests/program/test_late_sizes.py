"""What an autoscaler adds while an update waits is neither taken away nor forgotten."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rig import cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine


def up_while_growing(rig, kind, held, sizes):
    """Runs `up`, and resizes pools by key while the cloud holds the update of `held`."""
    names = {key: pool.name for key, pool in rig.pools(kind).items()}
    rig.journal()
    seen = rig.cloud.journal()[-1].id
    rig.cloud.add_fault("hold", operation="update", resource=held)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(rig.up)
        try:
            eventually(
                lambda: run.done() or any(item.operation == "hold" for item in rig.cloud.journal(seen))
            )
            for key, size in sizes.items():
                rig.cloud.scale(kind, names[key], size)
        finally:
            rig.cloud.clear_faults()
        run.result()


def scaled(minimum=1, maximum=4, **more):
    return {"autoscale": {"min": minimum, "max": maximum}, **more}


def deploy(rig, kind, **pools):
    entry = rig.clusters[kind] = cluster(kind, **pools) | {"drain": {"enabled": False}}
    rig.up()
    return entry


def test_eks_groups_keep_the_nodes_that_they_gain_during_the_control_planes_upgrade(rig):
    own = {"aws": {"selfManaged": True}}
    entry = deploy(
        rig,
        "eks",
        rolled=scaled(),
        held=scaled(version="1.34"),
        asg=scaled(version="1.34", **own),
        new=scaled(**own),
    )
    entry["version"] = "1.35"
    for key in ("rolled", "held", "asg"):
        entry["pools"][key] |= scaled(2, 6)
    grown = dict.fromkeys(("rolled", "held", "asg", "new"), 4)
    up_while_growing(rig, "eks", "cluster", grown)
    pools = rig.pools("eks")
    assert {key: pools[key].count for key in grown} == grown
    assert (pools["rolled"].version, pools["rolled"].min, pools["rolled"].max) == ("1.35", 2, 6)
    rig.up("--expect-no-changes")


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["aks", "doks"])
def test_a_pool_and_a_successor_have_the_size_from_after_the_clusters_update(rig, kind):
    entry = deploy(rig, kind, app=scaled(), new=scaled())
    entry["tags"] = {"team": "a"}
    entry["pools"]["app"] |= scaled(1, 6)
    entry["pools"]["new"]["revision"] = "2"
    # Azure resizes no pool during another operation on the cluster, so there the wait is for its group.
    held = "ResourceGroup" if kind == "aks" else "cluster"
    up_while_growing(rig, kind, held, {"app": 3, "new": 4})
    assert [rig.pools(kind)[key].count for key in ("app", "new")] == [3, 4]
    rig.up("--expect-no-changes")
