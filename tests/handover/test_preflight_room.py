"""How much room the check expects on nodes that do not exist yet."""

from contextlib import chdir

import pytest

from nodepools.spec import catalog
from tests.support.preflight_cluster import APP, Live, reasons, silent


def pool(size, cloud="aws", **settings):
    return Live(cloud, app={"size": size, "count": 2, "labels": APP, **settings})


def running(live, **requests):
    requests = {name.replace("_", "-"): amount for name, amount in requests.items()}
    live.workload("cache", container={"resources": {"requests": requests}})
    return live


def reports(live, names, part="allocatable", **figures):
    for name in names:
        live.node(name)["status"][part] |= figures


def test_pods_that_fit_only_the_nominal_memory_block():
    live = running(pool("m5.xlarge"), memory="7Gi")
    assert list(reasons(live.check(app={"size": "m5.large"}).blockers)) == ["cache"]
    assert silent(live.check(app={"size": "r5.large"}))


@pytest.mark.parametrize(
    ("reported", "asked", "fits"), [("7140Mi", "7100Mi", True), ("6000Mi", "6500Mi", False)]
)
def test_the_same_size_has_what_the_live_nodes_report(reported, asked, fits):
    live = pool("m5.large")
    reports(live, live.nodes["app"], memory=reported)
    running(live, memory=asked)
    assert silent(live.replace()) is fits


def test_what_the_live_nodes_have_to_spare_says_nothing_of_another_size():
    live = running(pool("m5.xlarge"), memory="7Gi")
    reports(live, live.nodes["app"], memory="15700Mi")
    assert live.check(app={"size": "m5.large"}).blockers


def test_what_the_live_nodes_lack_is_lacking_on_another_size_too():
    live = running(pool("m5.xlarge"), memory="6Gi")
    assert silent(live.check(app={"size": "m5.large"}))
    reports(live, live.nodes["app"], memory="12Gi")  # Their image reserves 2 GiB more.
    assert live.check(app={"size": "m5.large"}).blockers


def test_another_pool_shows_the_capacity_of_its_size():
    live = Live("aws", app={"size": "m5.xlarge", "count": 2, "labels": APP}, other={"size": "m5.large"})
    running(live, memory="7100Mi")
    assert live.check(app={"size": "m5.large"}).blockers
    reports(live, live.nodes["other"], "capacity", memory="7820Mi")
    assert silent(live.check(app={"size": "m5.large"}))


@pytest.mark.parametrize(
    ("cloud", "size", "before", "edit"),
    [
        ("azure", "Standard_D2s_v5", {"maxPods": 30}, {"maxPods": 250}),
        ("aws", "m5.large", {}, {"aws": {"kubeletArgs": "--system-reserved=memory=1Gi"}}),
        ("aws", "m5.large", {"maxPods": 110}, {"os": "bottlerocket"}),
    ],
)
def test_an_edit_that_reserves_more_is_not_judged_by_the_old_nodes(cloud, size, before, edit):
    live = running(pool(size, cloud, **before), memory="6500Mi")
    assert silent(live.replace())
    assert live.replace(**edit).blockers


def test_a_roll_that_reserves_more_blocks():
    live = running(pool("m5.large"), memory="6500Mi")
    assert not live.roll().blockers
    assert live.roll(aws={"kubeletArgs": "--system-reserved=memory=1Gi"}).blockers


def test_a_disk_that_is_too_small_blocks():
    live = running(pool("m5.large", diskGb=100), ephemeral_storage="30Gi")
    assert silent(live.replace(diskGb=50))
    assert live.replace(diskGb=30).blockers


def test_a_disk_that_azure_sizes_is_left_open():
    live = running(pool("Standard_D2s_v5", "azure", diskGb=512), ephemeral_storage="200Gi")
    assert silent(live.replace(size="Standard_D8ds_v5", diskGb=None))
    assert live.replace(diskGb=128).blockers


def test_a_pod_must_fit_whichever_size_the_cloud_picks():
    live = running(pool("m5.xlarge"), memory="10Gi")
    assert silent(live.replace(size=["m5.xlarge", "m5a.xlarge"]))
    assert live.replace(size=["m5.xlarge", "m5.large"]).blockers


def test_a_size_with_no_figures_blocks_until_the_project_gives_them(tmp_path):
    live = running(pool("m5.xlarge"), memory="7Gi")
    reason = reasons(live.check(app={"size": "m99.large"}).blockers)["cache"]
    assert "m99.large" in reason and catalog.OWN_FILE in reason
    (tmp_path / catalog.OWN_FILE).write_text("aws: {m99.large: {vcpus: 2, memoryGib: 16, maxPods: 29}}")
    with chdir(tmp_path):
        assert silent(live.check(app={"size": "m99.large"}))


def test_a_size_with_no_figures_is_known_from_its_live_nodes():
    assert silent(running(pool("m99.large"), memory="6Gi").replace())
    assert running(pool("m99.large"), memory="6Gi").replace(count=1).blockers
