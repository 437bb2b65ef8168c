"""The user data of every system and kind of group, read back by real parsers.

A change to rendered/ rolls users' nodes. To accept one, run these tests with NODEPOOLS_UPDATE_RENDERED=1.
"""

import os
import subprocess
import tomllib
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from nodepools.clouds.eks.userdata import render
from nodepools.clouds.eks.userdata.checks import problems
from tests.userdata.pools import (
    JOIN,
    KINDS,
    MARKED,
    SYSTEMS,
    everything,
    node_config,
    pool,
    scripts,
    user_data,
)

RENDERED = Path(__file__).parent / "rendered"
SELF_JOINING = ["own-image", "self-managed"]
CASES = {
    f"{system}-{kind}": pool(system, kind, **everything(system, kind))
    for system, kind in product(SYSTEMS, KINDS)
}
CASES |= {f"{system}-self-managed-plain": pool(system, "self-managed") for system in SYSTEMS}
CASES["linux-managed-non-ascii"] = pool(aws={"preScript": "echo 'déjà vu'"})


@pytest.mark.parametrize("name", CASES)
def test_user_data_is_the_committed_file(name):
    text, file = render(CASES[name], JOIN).encode(), RENDERED / f"{name}.txt"
    if os.environ.get("NODEPOOLS_UPDATE_RENDERED"):
        file.write_bytes(text)
    assert text == file.read_bytes()
    assert problems(CASES[name]) == []


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("linux", "al2"))])
def test_every_part_parses(name):
    text = render(CASES[name], JOIN)
    assert scripts(text) or node_config(text)
    for script in scripts(text):
        assert script.startswith("#!/bin/bash\n")
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize("system", SYSTEMS)
def test_labels_and_taints_do_not_roll_a_managed_group(system):
    assert user_data(system) is None
    assert user_data(system, **MARKED, aws={"kubeletArgs": "--register-with-taints=c:NoSchedule"}) is None
    settings = everything(system, "managed")
    assert user_data(system, **settings) == user_data(system, **settings | {"labels": {}, "taints": []})
    assert render(pool(system, **settings), None) == user_data(system, **settings)


@pytest.mark.parametrize("kind", SELF_JOINING)
def test_a_pool_that_joins_itself_needs_the_cluster(kind):
    with pytest.raises(ValueError, match="needs a Join"):
        render(pool(kind=kind), None)


@pytest.mark.parametrize("kind", SELF_JOINING)
def test_nodeadm_gets_the_cluster_labels_and_taints(kind):
    spec = node_config(render(made := CASES[f"linux-{kind}"], JOIN))
    assert spec["cluster"] == {
        "name": "shop-dev",
        "apiServerEndpoint": JOIN.endpoint,
        "certificateAuthority": JOIN.certificate_authority,
        "cidr": "172.20.0.0/16",
    }
    flags = dict(flag.split("=", 1) for flag in spec["kubelet"]["flags"])
    assert len(flags) == len(spec["kubelet"]["flags"])
    labels = dict(label.split("=") for label in flags["--node-labels"].split(","))
    assert labels == made.labels
    assert labels.items() > {("team", "shop"), ("from", "args"), ("nodepools/pool", "app")}
    assert flags["--register-with-taints"] == "a:NoExecute,a=b:NoSchedule"
    assert spec["kubelet"]["config"] == {"maxPods": 40}


def test_a_managed_group_gets_a_partial_node_config():
    spec = node_config(user_data(maxPods=20, aws={"kubeletArgs": "--v 2", "localDisks": "raid0"}))
    assert spec == {
        "instance": {"localStorage": {"strategy": "RAID0"}},
        "kubelet": {"config": {"maxPods": 20}, "flags": ["--v", "2"]},
    }


def test_a_cluster_name_that_go_would_read_as_a_number_is_quoted():
    assert 'name: "1e3"' in render(pool(kind="self-managed"), replace(JOIN, name="1e3"))


@pytest.mark.parametrize("kind", SELF_JOINING)
def test_bottlerocket_gets_the_cluster_labels_and_taints(kind):
    settings = tomllib.loads(render(made := CASES[f"bottlerocket-{kind}"], JOIN))["settings"]
    assert settings["kubernetes"] == {
        "cluster-name": "shop-dev",
        "api-server": JOIN.endpoint,
        "cluster-certificate": JOIN.certificate_authority,
        "cluster-dns-ip": "172.20.0.10",
        "max-pods": 40,
        "cpu-cfs-quota-enforced": False,
        "node-labels": made.labels,
        "node-taints": {"a": [":NoExecute", "b:NoSchedule"]},
    }
    assert settings["kernel"] == {"sysctl": {"vm.max_map_count": "262144"}}
    assert settings["host-containers"] == {"admin": {"enabled": True}}


def test_bottlerocket_settings_stay_text_whatever_their_order():
    motd = 'a "b" \'c\' $d `e` \\ é 日本\n[settings.kubernetes]\ncluster-name = "other"'
    settings = {"motd": motd, "kubernetes": {"cluster-dns-ip": "10.0.0.53", "unset": None}}
    text = user_data("bottlerocket", "self-managed", aws={"bottlerocket": settings})
    read = tomllib.loads(text)["settings"]
    assert read["motd"] == motd
    assert (read["kubernetes"]["cluster-name"], read["kubernetes"]["cluster-dns-ip"]) == (
        "shop-dev",
        "10.0.0.53",
    )
    assert text == user_data(
        "bottlerocket", "self-managed", aws={"bottlerocket": dict(reversed(settings.items()))}
    )
