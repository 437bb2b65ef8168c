"""The components in someone's own Pulumi program."""

import pulumi
import pytest

from nodepools import ClusterSpec, EksNodePoolComponent, PoolSpec
from tests.support.mocks import run_program

PROGRAM = """
import pulumi
import pulumi_aws as aws
import pulumi_azure_native as azure
import pulumi_digitalocean as digitalocean
from pulumi_kubernetes.core.v1 import Namespace

from nodepools import *

pools = {"system": PoolSpec(role="system", count=2, taints=["CriticalAddonsOnly=true:NoSchedule"])}
role = [{"role_arn": "arn:aws:iam::444455556666:role/Own"}]
providers = [
    azure.Provider("own", subscription_id="SUBSCRIPTION"),
    aws.Provider("own", region="eu-west-2", assume_roles=role),
    digitalocean.Provider("own", token="TOKEN"),
]
for component, cloud, region, size in (
    (AksNodePoolComponent, "azure", "eastus", "Standard_D4s_v5"),
    (EksNodePoolComponent, "aws", "eu-west-2", "m6i.large"),
    (DoksNodePoolComponent, "digitalocean", "fra1", "s-2vcpu-4gb"),
):
    spec = ClusterSpec(cloud=cloud, region=region, version="1.35", defaults=PoolSpec(size=size), pools=pools)
    made = component(cloud, spec, pulumi.ResourceOptions(providers=providers, protect=False))
    Namespace(f"team-{cloud}", opts=pulumi.ResourceOptions(provider=made.kubernetes_provider))
"""


@pytest.mark.engine
def test_own_providers_reach_every_resource_and_look_up(rig):
    subscription = "11111111-1111-4111-8111-111111111111"
    token = rig.sandbox.env.pop("DIGITALOCEAN_TOKEN")
    (rig.folder / "__main__.py").write_text(
        PROGRAM.replace("SUBSCRIPTION", subscription).replace("TOKEN", token)
    )
    rig.up()
    assert rig.pools("azure-dev").keys() == {"system"}
    assert subscription in rig.cloud.cluster("azure-dev").id
    calls = [entry for entry in rig.cloud.journal() if entry.type.startswith("aws:")]
    assert calls and all("444455556666:role/Own" in entry.identity for entry in calls)
    assert len(rig.cloud.resources("Namespace")) == 3
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


def test_a_spec_made_in_python_meets_the_same_rules():
    spec = ClusterSpec(
        cloud="aws", region="us-east-1", version="1.35", pools={"old": PoolSpec(size="m6i.large", os="al2")}
    )
    with pytest.raises(pulumi.RunError, match=r"clusters\.web\.pools\.old\.os: .*1\.32"):
        run_program({}, lambda: EksNodePoolComponent("web", spec))
