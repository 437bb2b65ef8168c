import json

import pytest
import requests

from nodepools_sandbox import Pool
from tests.sandbox.on_digitalocean import CLUSTER, INLINE, POOL, VERSIONS
from tests.support.clouds_client import refused

ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "one"}}


def live(box):
    return box.cloud.cluster("doks").pool("app")


def test_what_replaces_the_cluster(doks):
    cluster = doks.cluster
    assert cluster.plan() == cluster.refresh().plan() == "same"
    assert cluster.plan(nodePool=INLINE | {"size": "s-2vcpu-4gb"}) == "delete first"
    assert cluster.plan(["nodePool"], nodePool=INLINE | {"size": "s-2vcpu-4gb"}) == "same"
    assert cluster.plan(nodePool=INLINE | {"nodeCount": 2}) == "update"
    assert cluster.plan(version="1.35") == "delete first"
    assert cluster.plan(version="latest") == "update"


def test_old_slugs_leave_the_list_and_an_upgrade_rolls(doks, box):
    old = doks.cluster["version"]
    box.cloud.publish("patch")
    with refused("invalid version slug"):
        doks.provider.create(CLUSTER, name="two", region="fra1", version=old, nodePool=INLINE)
    doks.cluster.update(version=doks.provider.invoke(VERSIONS, versionPrefix="1.35.")["latestVersion"])
    assert [entry.name for entry in box.cloud.journal() if entry.operation == "roll"] == ["bootstrap"]
    assert doks.cluster.plan(version=old) == "delete first"


def test_only_a_named_pool_is_deleted_first(doks):
    assert doks.pool(nodeCount=1).plan(size="s-8vcpu-16gb") == "delete first"
    assert doks.pool(nodeCount=1, name=None).plan(size="s-8vcpu-16gb") == "create first"


def test_a_stale_count_resets_an_autoscaled_pool(doks, box):
    pool = doks.pool(autoScale=True, minNodes=1, maxNodes=9)
    box.cloud.scale("doks", "app", 5)
    pool.update(labels={"a": "b"})
    assert live(box).count == 1
    box.cloud.scale("doks", "app", 5)
    assert pool.refresh().plan() == "same"
    assert pool.plan(nodeCount=2) == "update"
    pool.update(labels={"a": "c"})
    assert live(box).count == 5


def test_zero_and_empty_values_never_arrive(doks, box):
    pool = doks.pool(nodeCount=2, labels={"a": "b"})
    pool.update(nodeCount=0, labels={})
    assert (live(box).count, live(box).labels, pool.plan()) == (2, {"a": "b"}, "update")


@pytest.mark.parametrize(
    ("inputs", "error"),
    [
        ({"tags": ["team=a"]}, "tags may contain"),
        ({"taints": [{"key": "a", "effect": "NoSchedule"}]}, "'value'"),
        ({"taints": [{"key": "a", "value": "", "effect": "NO_SCHEDULE"}]}, "expected effect"),
        ({"labels": {"a": "b c"}}, "422.*invalid label"),
        ({"size": "s-1vcpu-1gb"}, "invalid droplet size"),
        ({"nodeCount": 1000}, "1000"),
    ],
)
def test_refused_pools(doks, inputs, error):
    with refused(error):
        doks.pool(**{"nodeCount": 1} | inputs)


def test_import_and_refresh(doks, box):
    with refused("default node pool tag"):
        doks.provider.adopt(POOL, box.cloud.cluster("doks").pool("bootstrap").id)
    box.cloud.add_pool("doks", Pool("app", "s-4vcpu-8gb", 2, taints=["a=b:NoSchedule"]))
    pool = doks.provider.adopt(POOL, live(box).id)
    assert (pool.plan(), pool.plan(taints=None)) == ("same", "update")
    box.cloud.delete_pool("doks", "app")
    assert pool.refresh().id == ""


def test_a_kubeconfig_expires_until_a_refresh(doks, box):
    def apply():
        config = doks.cluster["kubeConfigs"]["value"][0]["rawConfig"]  # wrapped, since it is a secret
        return box.provider("kubernetes", kubeconfig=config).create("core/v1:ServiceAccount", **ACCOUNT)

    box.cloud.expire_doks_tokens()
    with refused("provide credentials"):
        apply()
    doks.cluster.refresh()
    box.cloud.add_fault("api-unreachable", times=1)
    with refused("i/o timeout"):
        apply()
    assert apply().id == "one"


def test_rest_pages_and_edits(doks, box, inside):
    box.cloud.create_cluster("digitalocean", "other", [Pool("main", "s-4vcpu-8gb")])
    url = f"{box.env['DIGITALOCEAN_API_URL']}/v2/kubernetes/clusters"
    assert requests.get(url).status_code == 401
    headers = {"Authorization": f"Bearer {box.env['DIGITALOCEAN_TOKEN']}"}
    page = requests.get(url, {"per_page": 1}, headers=headers).json()
    (other,) = requests.get(page["links"]["pages"]["next"], headers=headers).json()["kubernetes_clusters"]
    box.cloud.expire_doks_tokens()
    token = requests.get(f"{url}/{other['id']}/credentials", headers=headers).json()["token"]
    assert (box.cloud.admits("other", token), box.cloud.admits("doks", token)) == (True, False)
    pool_url = f"{url}/{other['id']}/node_pools/{other['node_pools'][0]['id']}"
    assert requests.put(pool_url, json.dumps({"tags": ["a:b"]}), headers=headers).status_code == 422
    assert requests.put(pool_url, json={"name": "main", "tags": ["a:b"]}, headers=headers).status_code == 202
    assert box.cloud.cluster("other").pool("main").tags == {"a": "b"}


def rest(box, method, path, **query):
    url = f"{box.env['DIGITALOCEAN_API_URL']}/v2/kubernetes/clusters/{path}"
    headers = {"Authorization": f"Bearer {box.env['DIGITALOCEAN_TOKEN']}"}
    return requests.request(method, url, params=query, headers=headers)


def test_deleting_a_node_lowers_the_count_as_far_as_the_minimum(box, inside):
    box.cloud.create_cluster("digitalocean", "doks", [Pool("app", "s-4vcpu-8gb", 3, min=2, max=5)])
    path = f"{box.cloud.cluster('doks').id}/node_pools/{live(box).id}"
    first, second, third = rest(box, "GET", path).json()["node_pool"]["nodes"]

    def delete(node, **query):
        status = rest(box, "DELETE", f"{path}/nodes/{node['id']}", **query).status_code
        return status, live(box).count, node["name"] in live(box).nodes

    assert delete(first, skip_drain="true") == (422, 3, True)
    assert delete(first, replace=1) == (202, 3, False)
    assert delete(second, skip_drain=1) == (202, 2, False)
    assert delete(second) == (404, 2, False)
    assert delete(third) == (202, 2, False)


def test_a_minor_upgrade_needs_the_newest_patch_and_outlasts_the_update(doks, box, inside):
    def offered():
        found = rest(box, "GET", f"{doks.cluster.id}/upgrades").json()["available_upgrade_versions"]
        return found and [item["slug"] for item in found]

    def state():
        return rest(box, "GET", doks.cluster.id).json()["kubernetes_cluster"]["status"]["state"]

    box.cloud.publish("patch")
    assert offered() == ["1.35.2-do.0"]
    with refused("422.*invalid upgrade path"):
        doks.cluster.update(version="1.36.2-do.0")
    doks.cluster.update(version="1.35.2-do.0")
    assert [state(), state(), state()] == ["upgrading", "upgrading", "running"]
    assert offered() == ["1.36.2-do.0"]
    doks.cluster.update(version="1.36.2-do.0")
    assert offered() is None


def test_a_users_own_program_can_look_a_cluster_up(doks):
    token = "index/getKubernetesCluster:getKubernetesCluster"
    found = doks.provider.invoke(token, name="doks")
    assert found["version"] == doks.cluster["version"]
    assert [pool["name"] for pool in found["nodePools"]] == ["bootstrap"]
    with refused("Unable to find cluster with name: other"):
        doks.provider.invoke(token, name="other")
