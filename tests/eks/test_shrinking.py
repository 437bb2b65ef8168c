"""Exactly the chosen nodes go, and nothing that follows takes another."""

import asyncio
from unittest import mock

import boto3
import pytest

from nodepools.clouds.eks import live
from nodepools.clouds.eks.sdk import Sdk
from nodepools.kube.deadline import Deadline, Transient
from nodepools.spec import UserError

pytestmark = pytest.mark.slow
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
both_kinds = pytest.mark.parametrize("self_managed", [False, True], ids=["managed", "self-managed"])


def deploy(aws, self_managed, **pool):
    aws.pools["app"] = {**pool, "aws": {"selfManaged": self_managed}}
    aws.up()
    return aws.cloud.cluster("eks").pool("eks-app" if self_managed else "app").name


def nodes(aws):
    """The nodes of `app`, as Kubernetes lists them. The nth lies in zone n modulo 3."""
    return [
        {"metadata": {"name": node.name}, "spec": {"providerID": node.provider_id}, "status": READY}
        for node in aws.cloud.nodes("eks")
        if node.labels["nodepools/pool"] == "app"
    ]


def look(aws, name):
    return asyncio.run(aws.client().get_cluster()).pools[name]


def remove(aws, pool, chosen):
    asyncio.run(aws.client().remove_nodes(pool, chosen))


def finish(aws):
    """The last step of every `up`."""

    async def run(client):
        await client.finish(await client.get_cluster(), Deadline(1, print))

    asyncio.run(run(aws.client()))


def update(aws, **pool):
    aws.pools["app"] |= pool
    return aws.up()


@both_kinds
def test_the_chosen_nodes_go_once_and_the_update_takes_no_other(aws, self_managed):
    pool = look(aws, name := deploy(aws, self_managed, count=6))
    before = nodes(aws)
    for _ in range(2):
        remove(aws, pool, before[:3])
        assert nodes(aws) == before[3:]
        assert look(aws, name).nodes == 3
    update(aws, count=3)
    assert nodes(aws) == before[3:]
    settled = aws.up()
    assert (settled.changed, settled.drift) == ([], {})


@both_kinds
def test_a_grown_pool_shrinks_to_a_lower_maximum_and_minimum(aws, self_managed):
    name = deploy(aws, self_managed, autoscale={"min": 2, "max": 6})
    aws.cloud.scale("eks", name, 6)
    before = nodes(aws)
    remove(aws, look(aws, name), before[:3])
    update(aws, autoscale={"min": 1, "max": 3})
    assert nodes(aws) == before[3:]
    assert aws.up().changed == []


@both_kinds
def test_new_bounds_keep_the_size_that_the_autoscaler_chose(aws, self_managed):
    name = deploy(aws, self_managed, autoscale={"min": 1, "max": 6})
    aws.cloud.scale("eks", name, 5)
    remove(aws, look(aws, name), nodes(aws)[4:])  # As Cluster Autoscaler does it, so EKS still reports 5.
    before = nodes(aws)
    update(aws, autoscale={"min": 2, "max": 6})
    assert nodes(aws) == before
    assert aws.up().changed == []


@pytest.mark.parametrize(("chosen", "suspended"), [((0, 3), True), ((0, 3, 1, 2), False)])
def test_rebalancing_is_suspended_only_if_it_would_end_another_node(aws, chosen, suspended):
    pool, before = look(aws, deploy(aws, False, count=6)), nodes(aws)
    remove(aws, pool, [before[index] for index in chosen])
    assert nodes(aws) == [node for index, node in enumerate(before) if index not in chosen]
    assert rebalances(aws, pool) != suspended


def test_a_dead_nodes_instance_does_not_wait_for_a_drain_that_cannot_end(aws):
    pool, (dead, *_) = look(aws, deploy(aws, False, count=3)), nodes(aws)
    aws.cloud.add_fault("node-not-ready", resource=dead["metadata"]["name"])

    def states():
        found = boto3.client("autoscaling", "us-east-1").describe_auto_scaling_groups(
            AutoScalingGroupNames=[live.scaling_group_name(pool.raw)]
        )
        return [each["LifecycleState"] for each in found["AutoScalingGroups"][0]["Instances"]]

    remove(aws, pool, [dead])  # As if it had still been Ready, or the run had been killed here.
    assert states() == ["InService", "InService", "Terminating:Wait"]
    for _ in range(2):
        remove(aws, pool, [dead | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}])
        assert states() == ["InService", "InService"]


def rebalances(aws, pool):
    group = aws.provider.invoke("autoscaling/getGroup:getGroup", name=live.scaling_group_name(pool.raw))
    return "AZRebalance" not in group.get("suspendedProcesses", [])


@pytest.mark.parametrize("evened_by", ["a shrink", "the autoscaler"])
def test_rebalancing_is_resumed_once_the_zones_are_even(aws, evened_by):
    name = deploy(aws, False, count=6, autoscale={"min": 1, "max": 9})
    pool, before = look(aws, name), nodes(aws)
    remove(aws, pool, [before[0], before[3]])
    finish(aws)
    assert (rebalances(aws, pool), len(nodes(aws))) == (False, 4)
    if evened_by == "a shrink":
        remove(aws, pool, before[1:3])
    else:
        aws.cloud.scale("eks", name, 5)
    kept = nodes(aws)
    finish(aws)
    assert (rebalances(aws, pool), nodes(aws)) == (True, kept)


def test_rebalancing_that_someone_else_suspended_stays_off(aws):
    pool = look(aws, deploy(aws, False, count=6))
    boto3.client("autoscaling", "us-east-1").suspend_processes(
        AutoScalingGroupName=live.scaling_group_name(pool.raw), ScalingProcesses=["AZRebalance"]
    )
    remove(aws, pool, nodes(aws)[:3])
    finish(aws)
    assert not rebalances(aws, pool)


@both_kinds
def test_a_call_that_stopped_halfway_is_finished_by_the_next(aws, self_managed):
    pool, before = look(aws, name := deploy(aws, self_managed, count=4)), nodes(aws)
    call = Sdk.call

    async def answer_is_lost(self, service, operation, **request):
        answer = await call(self, service, operation, **request)
        if operation.startswith("terminate"):
            raise Transient("the connection was closed")
        return answer

    aws.cloud.add_fault("throttle", operation="update", times=1)
    with pytest.raises(Transient, match="Throttl"):
        remove(aws, pool, before[:2])
    with mock.patch.object(Sdk, "call", answer_is_lost), pytest.raises(Transient):
        remove(aws, pool, before[:2])
    remove(aws, pool, before[:2])
    assert (nodes(aws), look(aws, name).nodes) == (before[2:], 2)


def test_nothing_is_removed_after_a_failure_or_from_another_pool(aws):
    pool, before = look(aws, deploy(aws, False, count=2)), aws.cloud.nodes("eks")
    system = next(node for node in before if node.labels["nodepools/pool"] == "system")
    remove(aws, pool, [{"metadata": {"name": system.name}, "spec": {"providerID": system.provider_id}}])
    with pytest.raises(UserError, match="new names no EC2 instance"):
        remove(aws, pool, [nodes(aws)[0], {"metadata": {"name": "new"}, "spec": {}}])
    aws.cloud.add_fault("fail-late", operation="update", times=1)
    with pytest.raises(UserError, match=r"could not change the bounds of app-.*and then failed"):
        remove(aws, pool, nodes(aws)[:1])
    assert [node.name for node in aws.cloud.nodes("eks")] == [node.name for node in before]


def test_against_moto(inside, monkeypatch):
    """Another model of Auto Scaling, written by other people."""
    from moto import mock_aws

    from nodepools.clouds.eks.shrink import remove_nodes

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws(config={"core": {"service_whitelist": ["autoscaling", "ec2"]}}):
        scaling = boto3.client("autoscaling", "us-east-1")
        scaling.create_launch_configuration(
            LaunchConfigurationName="a", ImageId="ami-12c6146b", InstanceType="m5.large"
        )
        sizes = dict.fromkeys(("MinSize", "MaxSize", "DesiredCapacity"), 4)
        scaling.create_auto_scaling_group(
            AutoScalingGroupName="app", LaunchConfigurationName="a", AvailabilityZones=["us-east-1a"], **sizes
        )

        def group():
            return scaling.describe_auto_scaling_groups()["AutoScalingGroups"][0]

        ids = [instance["InstanceId"] for instance in group()["Instances"]]
        pool = live.self_managed({"name": "app", "minSize": 4, "maxSize": 4, "desiredCapacity": 4})
        chosen = [{"spec": {"providerID": f"aws:///us-east-1a/{id_}"}} for id_ in ids[1:3]]
        for _ in range(2):
            asyncio.run(remove_nodes(Sdk({}, "us-east-1"), pool, chosen))
            assert {instance["InstanceId"] for instance in group()["Instances"]} == {ids[0], ids[3]}
            assert (group()["MinSize"], group()["DesiredCapacity"]) == (2, 2)


@both_kinds
@pytest.mark.exhaustive
def test_new_bounds_grow_a_pool_and_never_shrink_it(aws, self_managed):
    pool = look(aws, name := deploy(aws, self_managed, count=2))
    for bounds, taken, after in (((3, 3), True, (3, 3)), ((1, 2), False, (3, 3)), ((1, 4), True, (1, 4))):
        assert asyncio.run(aws.client().set_bounds(pool, *bounds)) is taken
        now = look(aws, name)
        assert (len(nodes(aws)), now.settings["min"], now.settings["max"]) == (3, *after)


@both_kinds
def test_a_capped_and_closed_pool_keeps_its_nodes_and_can_be_opened_again(aws, self_managed):
    name = deploy(aws, self_managed, autoscale={"min": 2, "max": 6})
    pool, client = look(aws, name), aws.client()
    aws.cloud.scale("eks", name, 3)
    before = nodes(aws)

    def leave():
        seen = aws.cloud.journal()[-1].id
        asyncio.run(client.cap(pool))
        asyncio.run(client.set_closed(pool, True))
        return {entry.operation for entry in aws.cloud.journal(seen)}

    assert (leave(), leave()) == ({"read", "update"}, {"read"})
    now = look(aws, name)
    assert (nodes(aws), now.settings["max"], now.closed, now.taints) == (before, 3, not self_managed, ())
    remove(aws, pool, before)
    leave()
    asyncio.run(client.tag(pool, {"nodepools-handover": "started"}))
    assert (nodes(aws), aws.drift()) == ([], {"app": []})
    asyncio.run(client.set_closed(pool, False))
    asyncio.run(client.set_bounds(pool, 2, 6))
    now = look(aws, name)
    assert (len(nodes(aws)), now.settings["min"], now.settings["max"], now.closed) == (2, 2, 6, False)
