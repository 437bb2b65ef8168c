"""Which pools a run takes for the leftovers of one that was killed, and what it waits for."""

import pytest

from nodepools.discovery import names, refusals
from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.settings import pool_settings
from nodepools.discovery.state import State
from nodepools.handover import mending
from tests.program.clusters import AKS, DOKS, config


def live(*pools, status="Succeeded"):
    return LiveCluster("c", "here", "1.34", {}, {pool.name: pool for pool in pools}, {}, status=status)


def running(pool, status="Succeeded", **tags):
    settings = pool_settings(pool) | {"tags": pool.tags | tags}
    return LivePool(pool.kind, pool.cloud_name, "id", 2, status, settings, {})


def state(pool, component, resource=None, leaving=False):
    owner = pool.cluster.owner
    name = names.logical(pool.cloud_name, owner)
    found = {
        (names.POOL_COMPONENT, name): component,
        (names.POOL_TYPES[pool.kind], name): resource,
        (names.PROTECTION, names.logical("protection", owner)): {"leaving": [pool.cloud_name] * leaving},
    }
    return State(
        {
            f"urn:pulumi:dev::test::{type_}::{name}": {"type": type_, "outputs": outputs}
            for (type_, name), outputs in found.items()
            if outputs is not None
        }
    )


@pytest.mark.parametrize(
    ("component", "leaving", "tags", "deleted"),
    [
        ({}, False, {}, True),
        ({"poolId": "id"}, True, {}, True),
        ({"poolId": "id"}, False, {}, False),  # Someone ran `pulumi state delete`.
        (None, False, {}, False),
        ({}, False, {"nodepools-owner": "another"}, False),
        ({}, False, {"nodepools-retain": "true"}, False),
        ({}, False, {"nodepools-adopted-as": "app"}, False),
    ],
)
def test_a_pool_outside_state_goes_only_if_this_stack_left_it_there(component, leaving, tags, deleted):
    left = config(DOKS, revision=2).pools["app"]
    pool = running(left, **tags)
    changes = Changes(config(DOKS), state(left, component, leaving=leaving), live(pool))
    assert (changes.to_delete, changes.others) == (([pool], []) if deleted else ([], [pool]))


@pytest.mark.parametrize("entry", [AKS, DOKS])
@pytest.mark.parametrize("going", [False, True])
@pytest.mark.parametrize("leaving", [False, True])
def test_a_pool_is_made_again_only_if_a_run_was_deleting_it(entry, going, leaving):
    cluster = config(entry)
    pool = cluster.pools["app"]
    found = live(*[running(pool, "Deleting")] * going)
    changes = Changes(cluster, state(pool, {"poolId": "id"}, {}, leaving), found)
    assert changes.pools["app"].remade == leaving
    refused = [item for item in refusals.against_cloud(changes) if "--refresh" in item.message]
    assert bool(refused) == (leaving and entry is DOKS)


def test_a_run_waits_for_its_cluster_and_its_own_pools():
    shared = config(AKS | {"existing": True, "name": "theirs"})
    ours = running(shared.pools["app"], "Upgrading")
    theirs = running(config(AKS, revision=2).pools["app"], "Deleting", **{"nodepools-owner": "another"})
    assert mending.work_in_progress(shared, live(theirs, running(shared.pools["app"], "Failed"))) == ""
    assert mending.work_in_progress(shared, live(ours, theirs, status="Updating")) == (
        f"the cluster (Updating), pool {ours.name} (Upgrading)"
    )
