"""The add-ons through the real pulumi-kubernetes provider, in place of its stand-in, on a real API server."""

import json
from pathlib import Path

import pytest

from nodepools_sandbox.plugins.host import sdk_version
from tests.support import go
from tests.support.doks_tokens import holders, store_token, with_an_addon
from tests.support.rig import cluster

pytestmark = [pytest.mark.engine, pytest.mark.core, pytest.mark.exhaustive]


def use_real_provider(rig):
    program = go.build("pulumi-resource-kubernetes", Path(__file__).with_name("kubernetes"), ".")
    plugins = Path(rig.sandbox.env["PULUMI_HOME"], "plugins")
    plugin = plugins / f"resource-kubernetes-v{sdk_version('kubernetes')}" / program.name
    plugin.unlink()
    plugin.symlink_to(program)


def workloads(rig, name):
    """The uid and image of each Deployment and DaemonSet that the provider has applied."""
    flags = ["--namespace=kube-system", "--output=json", "--show-managed-fields"]
    items = json.loads(rig.kubectl(name, "get", "deployments,daemonsets", *flags))["items"]
    return {
        item["metadata"]["name"]: (
            item["metadata"]["uid"],
            item["spec"]["template"]["spec"]["containers"][0]["image"],
        )
        for item in items
        if any(
            entry["manager"].startswith("pulumi-kubernetes") for entry in item["metadata"]["managedFields"]
        )
    }


def test_addons_are_created_settle_update_and_go(rig):
    use_real_provider(rig)
    gpu = {"size": "g5.xlarge", "taints": ["nvidia.com/gpu:NoSchedule"]}
    eks = cluster("eks", app={"autoscale": {"min": 1, "max": 3}}, gpu=gpu)
    eks["addons"] = {"clusterAutoscaler": True, "metricsServer": True}
    eks["aws"]["access"] = {"accounts": ["111122223333"]}
    rig.clusters = {"eks": eks, "doks": cluster("doks", app={}) | {"addons": {"metricsServer": True}}}
    rig.pulumi("up", "--yes")
    first = workloads(rig, "eks")
    assert len(first) == 3 and {"cluster-autoscaler", "metrics-server"} < first.keys()
    assert "111122223333" in rig.kubectl(
        "eks", "get", "configmap/aws-auth", "-n", "kube-system", "-o", "yaml"
    )
    on_doks = workloads(rig, "doks")
    assert on_doks.keys() == {"metrics-server"}
    assert not [record for record in rig.cloud.resources() if record.type.startswith("kubernetes:")]

    rig.up()
    rig.pulumi("preview", "--expect-no-changes")
    rig.cloud.expire_doks_tokens()
    eks["version"] = "1.35"
    eks["addons"]["metricsServer"] = False
    rig.up()
    second = workloads(rig, "eks")
    assert second.keys() == first.keys() - {"metrics-server"}
    uid, image = second["cluster-autoscaler"]
    assert uid == first["cluster-autoscaler"][0] and ":v1.35." in image
    assert workloads(rig, "doks") == on_doks, "new credentials replace nothing"

    rig.pulumi("refresh", "--yes", "--skip-preview")
    rig.pulumi("preview", "--expect-no-changes")
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


def test_taking_the_token_out_of_a_doks_kubeconfig_replaces_nothing(rig):
    use_real_provider(rig)
    rig.clusters = with_an_addon()
    rig.up()
    before, token = workloads(rig, "doks"), rig.sandbox.env["DIGITALOCEAN_TOKEN"]
    store_token(rig)
    assert holders(rig, token) == {"pulumi:providers:kubernetes"}
    assert "replace" not in rig.pulumi("up", "--yes").words.replace("nothing replaced", "")
    assert holders(rig, token) == set() and workloads(rig, "doks") == before != {}

    del rig.sandbox.env["DIGITALOCEAN_TOKEN"]
    # A current engine shows what a provider's credential plugin says only with --debug.
    said = rig.pulumi("refresh", "--yes", "--skip-preview", "--debug", expect=1).words
    assert "set DIGITALOCEAN_TOKEN" in said
    rig.sandbox.env["DIGITALOCEAN_ACCESS_TOKEN"] = f"{token}\n"
    rig.pulumi("refresh", "--yes", "--skip-preview")
    rig.pulumi("preview", "--expect-no-changes")
