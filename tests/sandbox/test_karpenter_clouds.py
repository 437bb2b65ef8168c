"""The clouds' side of Karpenter, as far as it needs no controller."""

import json
import re

import pytest

from nodepools_sandbox import SandboxError, go, tools
from nodepools_sandbox.karpenter import programs
from tests.sandbox import on_azure
from tests.support.clouds_client import refused
from tests.support.karpenter import Karpenter

AUTO = {"nodeProvisioningProfile": {"mode": "Auto", "defaultNodePools": "None"}}
RULE, TARGET = "cloudwatch/eventRule:EventRule", "cloudwatch/eventTarget:EventTarget"
AUTOSCALED = {"enableAutoScaling": True, "minCount": 1, "maxCount": 3}


def test_a_queue_and_its_rule_are_made_and_go_in_order(box):
    aws = box.provider("aws", region="us-west-2")
    queue = aws.create("sqs/queue:Queue", messageRetentionSeconds=300)
    policy = aws.create("sqs/queuePolicy:QueuePolicy", queueUrl=queue["url"], policy="{}")
    rule = aws.create(RULE, eventPattern=json.dumps({"source": ["aws.ec2"]}))
    target = aws.create(TARGET, rule=rule["name"], arn=queue["arn"])
    assert [each.refresh().plan() for each in (queue, policy, rule, target)] == ["same"] * 4
    with refused("it must match"):
        aws.create(RULE, "r" * 60, eventPattern="{}")
    with refused("since it has targets"):
        rule.delete()
    box.cloud.add_fault("aws-action-denied", resource="events:RemoveTargets")
    with refused("not authorized to perform: events:RemoveTargets"):
        target.delete()
    box.cloud.clear_faults()
    for each in (target, rule, policy, queue):
        each.delete()
    assert box.cloud.resources() == []


def test_no_other_chart_has_a_stand_in(box, eks):
    with refused("no stand-in for the chart"):
        Karpenter(box, "eks").release("nginx")


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        ({"networkPlugin": "kubenet"}, "kubenet"),
        ({"networkPlugin": "azure", "networkPolicy": "calico"}, "Calico"),
        ({"ipFamilies": ["IPv4", "IPv6"]}, "IPv6"),
    ],
)
def test_aks_refuses_auto_provisioning_in_some_networks(box, network, reason):
    inputs = on_azure.PLACE | on_azure.SETTINGS | AUTO | {"agentPoolProfiles": [on_azure.DEFAULT]}
    with refused(f"not supported with .*{reason}"):
        box.provider("azure-native").create(on_azure.CLUSTER, **inputs, networkProfile=network)


def test_pools_autoscale_beside_auto_provisioning_only_with_the_feature(box, aks):
    pool = aks.pool(**AUTOSCALED)
    with refused("AllowClusterAutoscalerAndNAP"):
        aks.cluster.update(**AUTO)
    pool.delete()
    aks.cluster.update(**AUTO)
    assert aks.cluster.refresh()["nodeProvisioningProfile"] == AUTO["nodeProvisioningProfile"]
    with refused("AllowClusterAutoscalerAndNAP"):
        aks.pool(**AUTOSCALED)
    with refused("not supported with Windows"):
        aks.pool("win", osType="Windows")
    box.cloud.set_account("AllowClusterAutoscalerAndNAP", on=True)
    assert aks.pool(**AUTOSCALED)["enableAutoScaling"]


def test_without_go_the_error_says_what_to_install(tmp_path, monkeypatch):
    def offline(*specs):
        raise SandboxError("no network")

    monkeypatch.setenv("NODEPOOLS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "ensure", offline)
    for need in (programs.controller, programs.chart_defaults):
        with pytest.raises(SandboxError, match=f"Install Go {re.escape(go.OLDEST)} or newer"):
            need()


def test_the_definitions_are_of_the_controller_that_is_built():
    module, checksum = programs.CORE
    assert f"{module.replace('@', ' ')} {checksum}" in (programs.MODULE / "go.sum").read_text()
    assert programs.AWS[0].partition("@")[2] == module.partition("@")[2]
    assert f"\ngo {go.OLDEST}\n" in (programs.MODULE / "go.mod").read_text()
