"""Outputs in a spec, and the Outputs of a component."""

import copy
import json
import re
from typing import get_args
from unittest import mock

import pulumi
import pytest
from pulumi import Output
from pulumi.runtime import rpc

import nodepools
from nodepools import ClusterSpec, PoolSpec, clouds
from nodepools.discovery.generations import with_deployed_generations
from nodepools.discovery.settings import pool_settings
from nodepools.discovery.state import State
from nodepools.spec import Cluster
from nodepools.spec.outputs import leaves
from nodepools.spec.shape import is_model, takes_output
from tests.support import mocks
from tests.support.aws import SUBNETS
from tests.support.mocks import run_program
from tests.support.setting_edits import BASES, EDITS, IDS, KEY, SUBNET, edited, sent

known, secret = Output.from_input, Output.secret


def unknown(_=None):
    return Output.from_input(pulumi.UNKNOWN)


def component(entry, key="c"):
    return clouds.get(entry["cloud"]).component()(key, ClusterSpec(**entry))


def with_values(entry, values):
    """As `edited`, which cannot copy an Output."""
    entry = edited(entry, dict.fromkeys(values))
    for path, value in values.items():
        *parents, last = (f"pools.{path}" if path.startswith("p.") else path).split(".")
        place = entry
        for part in parents:
            place = place[part]
        place[last] = value
    return entry


def run(base, values, preview=True):
    """`values` is a function, because an Output can be made only inside a program."""
    return run_program({}, lambda: component(with_values(BASES[base], values())), preview)


def one(resources, kind):
    (found,) = (each for each in resources if each.type.endswith(f":{kind}"))
    return found.inputs


def is_pending(value):
    return isinstance(value, pulumi.output.Unknown)


def everywhere(entry, wrap):
    """A copy of `entry` with an Output in each place that takes one."""
    entry = copy.deepcopy(entry)
    for path, value in list(leaves(entry)):
        if takes_output(ClusterSpec, path) and value is not None:
            place = entry
            for part in path[:-1]:
                place = place[part]
            place[path[-1]] = wrap(value)
    return entry


def _has_id(edit):
    path = (f"pools.{edit.path}" if edit.path.startswith("p.") else edit.path).split(".")
    path = tuple(int(part) if part.isdigit() else part for part in path)
    return any(takes_output(ClusterSpec, inner) for inner, _ in leaves(edit.value, path))


each_id = pytest.mark.parametrize(
    "edit", list(filter(_has_id, EDITS)), ids=lambda edit: f"{edit.base}-{edit.path}"
)


def models(annotation):
    if is_model(annotation):
        yield annotation
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for item in inner:
        yield from models(item)


def test_every_nested_model_can_be_imported_from_the_package():
    found = set(models(ClusterSpec))
    assert len(found) > 25
    assert {model for model in found if getattr(nodepools, model.__name__, None) is not model} == set()


def test_every_id_arn_and_tag_takes_an_output():
    named = [edit for edit in EDITS if re.search(r"([aA]rn|Id|[tT]ag|[iI]amPolicie)s?$", edit.key)]
    assert len(named) > 20
    assert {edit.key for edit in named if not _has_id(edit)} == set()


@pytest.mark.exhaustive
@each_id
def test_a_known_output_sends_what_its_value_does(edit):
    def summary(resources):
        found = {(each.type, each.name): each.inputs for each in resources if "nodepools:" not in each.type}
        for inputs in found.values():
            inputs.get("windowsProfile", {}).pop("adminPassword", None)
        return json.loads(json.dumps({str(key): found[key] for key in found}, default=lambda _: None))

    with mock.patch("nodepools.spec.Pool.generation", "0000"):
        resources = run_program({}, lambda: component(everywhere(edit.after, known)))
    assert summary(resources) == summary(sent(edit.after))


@pytest.mark.exhaustive
@each_id
def test_an_unknown_output_previews_and_sends_no_placeholder(edit):
    def program():
        component(everywhere(edit.after, unknown))

    if edit.key in ("aws.assumeRoleArn", "azure.subscriptionId"):
        with pytest.raises(pulumi.RunError, match=f"{edit.key}: this Output is not known yet"):
            run_program({}, program)
        return
    inputs = [each.inputs for each in run_program({}, program) if "nodepools:" not in each.type]
    assert any(is_pending(leaf) for _, leaf in leaves(inputs))
    assert "unknown-" not in str(inputs)


@pytest.mark.parametrize("name", ["aks-production", "eks-production"])
def test_a_production_cluster_previews_with_every_id_unknown(name):
    (entry,) = mocks.clusters_of(mocks.ROOT / f"examples/{name}.yaml").values()
    for block, signs_in in (("aws", "assumeRoleArn"), ("azure", "subscriptionId")):
        entry.get(block, {}).pop(signs_in, None)
    before, after = (
        run_program({"c": entry}, lambda wrap=wrap: component(everywhere(entry, wrap)))
        for wrap in (unknown, known)
    )
    assert {each.type for each in before} == {each.type for each in after}
    assert "unknown-" not in str([each.inputs for each in before if "nodepools:" not in each.type])
    assert "[output]" not in str([each.inputs for each in (*before, *after)])


def test_a_preview_has_the_resources_of_the_update():
    def values(wrap):
        return lambda: {
            "aws.network.vpcId": wrap("vpc-00000000000000001"),
            "aws.network.privateSubnetIds": wrap(IDS[:2]),
            "aws.secretsKmsKeyArn": wrap(KEY),
            "p.aws.subnets": [wrap(IDS[0]), IDS[1]],
            "p.zones": ["us-east-1a"],
            "p.tags": {"vpc": wrap("main")},
        }

    before, after = run("eks", values(unknown)), run("eks", values(known))
    assert {(each.type, each.name) for each in before} == {(each.type, each.name) for each in after}
    assert is_pending(one(before, "Cluster")["encryptionConfigKeyArn"])
    assert is_pending(one(before, "NodeGroup")["tags"]["vpc"])
    assert one(after, "Cluster")["privateSubnetIds"] == IDS[:2]
    assert one(after, "NodeGroup")["subnetIds"] == IDS[:1]


def test_the_mark_that_a_generation_hashes_is_pinned():
    def names(value):
        resources = run("aks", lambda: {"azure.subnetId": value(SUBNET + "a")})
        return sorted(each.inputs["agentPoolName"] for each in resources if each.type.endswith("AgentPool"))

    assert names(known) == names(unknown) == ["peps8", "systemueci"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda: {"aws.network.vpcId": known("sg-1")}, r"aws\.network\.vpcId: \"sg-1\" is not a VPC's id"),
        (lambda: {"aws.network.vpcId": secret("x" * 99)}, r"vpcId: \[secret\] is not a VPC's id"),
        (lambda: {"aws.network.vpcId": known(None)}, r"aws\.network\.vpcId: this Output has no value"),
        (lambda: {"aws.network.vpcId": known(["vpc-1"])}, r"vpcId: this Output must give text;"),
        (lambda: {"p.aws.subnets": known({"a": IDS[0]})}, r"p\.aws\.subnets: .* text or a list of texts"),
        (lambda: {"p.aws.subnets": known([])}, r"p\.aws\.subnets: no subnet is listed"),
        (lambda: {"aws.assumeRoleArn": unknown()}, r"assumeRoleArn: this Output is not known yet"),
        # What is wrong whatever the value is does not wait for it.
        (lambda: {"tags": {"aws:a": unknown()}}, "reserved prefix"),
        (lambda: {"azure.subnetId": unknown()}, r"clusters\.c\.azure"),
        (lambda: {"p.size": known("m6i.large")}, r"ClusterSpec\.pools\.p\.size cannot be an Output"),
        (lambda: {"defaults.count": known(2)}, r"ClusterSpec\.defaults\.count cannot be an Output"),
        (lambda: {"p.labels": {"a": known("b")}}, r"pools\.p\.labels\.a cannot be an Output"),
        (lambda: {"p.aws.bottlerocket": {"a": [known(1)]}}, r"bottlerocket\.a\[0\] cannot be an Output"),
        (lambda: {"tags": known({"a": "b"})}, r"ClusterSpec\.tags cannot be an Output"),
        (lambda: {"tags": {known("a"): "b"}}, r"ClusterSpec\.tags cannot have an Output as a key"),
        (lambda: {"pools.q": PoolSpec(disk_gb=known(9))}, r"PoolSpec\.disk_gb cannot be an Output"),
    ],
)
def test_a_mistake_gets_a_plain_error(values, message):
    with pytest.raises(pulumi.RunError, match=message):
        run("eks", values)


def test_an_output_that_a_copy_brought_in_counts_too():
    def program():
        spec = ClusterSpec(**BASES["doks"]).model_copy(update={"tags": {"team": known(7.0)}})
        nodepools.DoksNodePoolComponent("c", spec)

    assert "team:7" in one(run_program({}, program), "KubernetesNodePool")["tags"]


def in_clear(value):
    """What the engine would store unencrypted."""
    if isinstance(value, dict):
        return None if rpc._special_sig_key in value else {key: in_clear(item) for key, item in value.items()}
    return list(map(in_clear, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("base", ["aks", "asg", "doks"])
def test_a_secret_output_is_sent_only_as_a_secret(base):
    with mock.patch.object(mocks.props, "reveal", lambda inputs: inputs):
        resources = run(base, lambda: {"tags": {"cost": secret("hunter2")}})
    assert sum("hunter2" in str(each.inputs) for each in resources) >= 4
    assert [each.name for each in resources if "hunter2" in str(in_clear(each.inputs))] == []


def test_a_map_of_outputs_is_secret_entry_by_entry():
    seen = {}

    def program():
        made = component(BASES["doks"])

        async def look():
            for key in ("name", "kubeconfig"):
                seen[key] = await made.outputs[key].is_secret()
            whole = made.outputs.apply(lambda found: json.loads(found["kubeconfig"])["kind"])
            seen["whole"] = await whole.future(), await whole.is_secret()

        Output.from_input(look())

    run_program({}, program)
    assert seen == {"name": False, "kubeconfig": True, "whole": ("Config", True)}


@pytest.mark.parametrize("own", [{}, pytest.param({"selfManaged": True}, marks=pytest.mark.exhaustive)])
def test_a_new_value_in_a_generation_needs_a_new_revision(aws, monkeypatch, own):
    def up(subnets):
        def program():
            component(with_values(aws.entry, {"pools.system.aws": own | {"subnets": subnets()}}), "eks")

        monkeypatch.setattr(nodepools, "deploy", program)
        return aws.up()

    first, second, third = SUBNETS
    up(lambda: known([first, second]))
    assert up(lambda: known([second, first])).changed == []
    for subnets in (lambda: known([first, third]), unknown):
        with pytest.raises(pulumi.RunError, match=r"system\.aws\.subnets: .*change the pool's `revision`"):
            up(subnets)
    # A run that was killed leaves the pool, and no record of its settings.
    aws.state = {key: outputs for key, outputs in aws.state.items() if key[0] != "nodepools:index:Pool"}
    with pytest.raises(pulumi.RunError, match="change the pool's `revision`"):
        up(lambda: known([first, third]))
    aws.pools["system"]["revision"] = "2"
    assert any(type_.endswith("Group") for type_, _ in up(lambda: known([first, third])).changed)


@pytest.mark.parametrize("own", [{}, pytest.param({"selfManaged": True}, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("before", "after"), [(list, known), (known, list)])
def test_the_same_value_by_another_way_keeps_the_pool(aws, monkeypatch, own, before, after):
    def up(wrap, subnets=SUBNETS[:2]):
        def program():
            values = {"pools.system.aws": own | {"subnets": wrap(subnets)}}
            component(with_values(aws.entry, values), "eks")

        monkeypatch.setattr(nodepools, "deploy", program)
        return {name for type_, name in aws.up().changed if type_.endswith(("NodeGroup", ":Group"))}

    (deployed,) = (name for name in up(before) if "system" in name)
    assert [up(after), up(after), up(before), up(after)] == [set()] * 4
    # A run that was killed leaves the pool, and no record of its settings.
    aws.state = {key: outputs for key, outputs in aws.state.items() if key[0] != "nodepools:index:Pool"}
    assert up(after) == set()
    aws.pools["system"]["revision"] = "2"
    assert len(up(after) - {deployed}) == 1


@pytest.mark.slow
def test_no_edit_that_needs_a_new_pool_keeps_the_old_one():
    def cluster(entry):
        return Cluster("c", ClusterSpec(**entry), "test", "dev")

    replacing = 0
    for edit in EDITS:
        before, after = cluster(edit.before), cluster(edit.after)
        if edit.path.startswith("p.") and before.pools["p"].generation != after.pools["p"].generation:
            for old, new in ((before, after), (after, before)):
                pool, name = old.pools["p"], f"{old.pools['p'].cloud_name}-{old.owner}"
                stored = {
                    "nodepools:index:Pool": {"settings": pool_settings(pool)},
                    pool.kind_definition.resource_type: {"id": "live"},
                }
                state = State({f"a::b::{t}::{name}": {"type": t, "outputs": o} for t, o in stored.items()})
                assert with_deployed_generations(new, state).kept_generations == {}, edit.path
                replacing += 1
    assert replacing > 100


def test_a_cluster_that_is_live_refuses_an_unknown_network(aws, monkeypatch):
    aws.up()
    monkeypatch.setattr(
        nodepools,
        "deploy",
        lambda: component(with_values(aws.entry, {"aws.network.vpcId": unknown()}), "eks"),
    )
    with pytest.raises(pulumi.RunError, match="vpcId: an Output that is not known yet would replace"):
        aws.up()
