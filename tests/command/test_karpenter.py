"""How `plan`, `status`, `nodes` and `sizes` show a Karpenter pool."""

import io
import json
from types import SimpleNamespace

import pytest
from pulumi.automation import StepEventMetadata

from nodepools.discovery import names
from nodepools.discovery.settings import pool_settings
from nodepools.run.report import WRITTEN_SIZE, ClusterReport, KarpenterStatus, PoolStatus, PoolWaves
from nodepools.spec import Cluster, ClusterSpec
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.api import ClusterNodes, ClusterStatus, plan_builder, quota
from nodepools_cli.api.cost import Cost, pool_cost, unpriced_matches
from nodepools_cli.api.events import Events
from nodepools_cli.api.nodes import describe
from nodepools_cli.api.progress import StepProgress
from nodepools_cli.api.state import KUBERNETES_PROVIDER, ExportedState
from nodepools_cli.api.survey import Survey
from nodepools_cli.main import main
from nodepools_cli.render import markdown, nodes, surveys, terminal
from nodepools_cli.render import plan as plan_layout

COMPONENT = names.CLUSTER_COMPONENTS["aws"]
TOP = f"urn:pulumi:dev::p::{COMPONENT}::c"
GROUP = {"size": "m6i.large", "count": 2}
APP = {"provisioner": "karpenter", "size": "m7i.*", "autoscale": {"min": 0, "max": 10}}
PARTS = {
    "kubernetes:helm.sh/v3:Release": ["karpenter", "karpenter-crd"],
    "aws:sqs/queue:Queue": ["karpenter"],
    "aws:iam/role:Role": ["karpenter"],
    "aws:cloudwatch/eventRule:EventRule": ["karpenter-spot"],
}


def app(pool, **entry):
    entry = {"cloud": "aws", "region": "us-east-1", "version": "1.35", "pools": {"app": pool}} | entry
    return Cluster("c", ClusterSpec.model_validate(entry), "p", "dev").pools["app"]


def step(parent, type_, name, old, new):
    types = f"{parent.split('::')[2]}${type_}" if parent else type_
    op = "create" if old is None else "delete" if new is None else "same" if old == new else "update"
    state = {"parent": parent, "custom": not type_.startswith("nodepools:")}
    sides = {
        side: state | {"inputs": each} for side, each in (("old", old), ("new", new)) if each is not None
    }
    urn = f"urn:pulumi:dev::p::{types}::{name}"
    return StepEventMetadata.from_json({"op": op, "urn": urn, "type": type_, "provider": "", **sides})


def controller(old, new):
    return [step(TOP, type_, f"{stem}-me", old, new) for type_, stems in PARTS.items() for stem in stems]


def live(pool, drifted=()):
    own = KarpenterStatus(nodes_by_size={"m7i.large": 1, "m7i.xlarge": 1}, drifted=list(drifted))
    fields = {"name": "app", "role": "user", "nodes": 2, "in_config": True, "status": "Ready"}
    return PoolStatus(
        cloud_name=pool.cloud_name,
        settings=pool_settings(pool),
        karpenter=own if pool.is_karpenter else None,
        **fields,
    )


def report(old, new, **fields):
    replaced = old.cloud_name != new.cloud_name
    return ClusterReport(
        key="c",
        cloud="aws",
        name="c",
        owner="me",
        region="us-east-1",
        predecessors={new.cloud_name: old.cloud_name} if replaced else {},
        node_counts={new.cloud_name: 2},
        to_drain=[old.cloud_name] if replaced else [],
        **{"pools": [live(old)]} | fields,
    )


def planned(folder, old, new, *more, deployed=None):
    def entry(pool):
        spec = pool.cluster.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return {"key": "c", "owner": "me", "spec": spec}

    steps = [step("", COMPONENT, "c", entry(old), entry(new)), *more]
    for name, pool in {old.cloud_name: old, new.cloud_name: new}.items():
        sides = [
            {"key": "app", "kind": each.kind, "cloudName": name, "settings": pool_settings(each) | settings}
            if each.cloud_name == name
            else None
            for each, settings in ((old, deployed or {}), (new, {}))
        ]
        steps.append(component := step(TOP, names.POOL_COMPONENT, name, *sides))
        steps.append(step(component.urn, names.POOL_TYPES[pool.kind], name, *sides))
    run = SimpleNamespace(events=Events(steps=steps), reports=[report(old, new)])
    return plan_builder.build("dev", run, set(), folder)


def shown(blocks):
    terminal.show(blocks, terminal.console(out := io.StringIO()))
    return " ".join(out.getvalue().split())


def test_a_move_to_karpenter_shows_the_pattern_ranges_and_one_line_for_the_controller(tmp_path):
    plan = planned(tmp_path, app(GROUP), app(APP), *controller(None, {"a": 1}))
    text = shown(plan_layout.layout([plan]))
    assert "provisioner: cloud -> karpenter size: m6i.large -> m7i.*" in text
    assert "Karpenter makes up to 10 nodes of m7i.*, each at $73.58 to $7,064.06 a month" in text
    assert "4 nodes and 8 to 388 vCPUs, which is 2 nodes and 4 to 384 vCPUs more than now (2 m7i.*)" in text
    assert "install Karpenter, with its role and interruption queue (5 resources)" in text
    for each in (text, markdown.render(plan_layout.layout([plan]))):
        assert "m7i.large" not in each and "Queue" not in each
    (cluster,) = plan.to_json()["clusters"]
    assert cluster["pools"][0]["monthlyUsd"] == {"min": 0, "max": 70640.64}
    assert len(cluster["steps"]) == 5


def test_a_move_back_counts_the_nodes_that_karpenter_has_made(tmp_path):
    plan = planned(tmp_path, app(APP), app(GROUP), *controller({"a": 1}, None))
    text = shown(plan_layout.layout([plan]))
    assert "today's nodes cost $220.75 a month" in text and "uninstall Karpenter" in text
    assert "(-$70,500.48 to +$140.16)" in text
    assert "4 nodes and 10 vCPUs, which is 2 nodes and 4 vCPUs more than now (2 m6i.large)" in text


def test_a_part_of_the_controller_that_goes_alone_is_named(tmp_path):
    plan = planned(tmp_path, app(APP), app(APP), controller({"a": 1}, None)[-1])
    assert "delete EventRule karpenter-spot-me" in shown(plan_layout.layout([plan]))


@pytest.mark.parametrize(
    ("edit", "entry", "causes"),
    [
        ({"labels": {"tier": "app"}}, {}, ["labels.tier"]),
        ({"taints": ["a:NoSchedule"], "karpenter": {"consolidateAfterMinutes": 9}}, {}, ["taints"]),
        ({"tags": {"team": "a"}}, {}, ["tags.team"]),
        ({}, {"tags": {"team": "a"}}, ["tags.team"]),
        ({}, {"version": "1.36"}, ["version"]),
        ({"size": "m6i.*"}, {"version": "1.36"}, ["size", "version"]),
    ],
)
def test_what_replaces_it_is_named(tmp_path, edit, entry, causes):
    (pool,) = planned(tmp_path, app(APP), app(APP | edit, **entry)).clusters[0].pools
    assert (pool.action, pool.renewed_by) == ("replace", causes)


def test_a_size_that_the_catalog_has_gained_is_named_alone(tmp_path):
    pool = app(APP)
    before = {"size": [size for size in pool.sizes if size != "m7i.large"]}
    (found,) = planned(tmp_path, pool, pool, deployed=before).clusters[0].pools
    assert (found.action, *map(str, found.causes)) == ("update", "size: m7i.* -> m7i.*, now with m7i.large")


def test_only_a_pool_with_a_pattern_records_it():
    assert pool_settings(app(APP))[WRITTEN_SIZE] == ["m7i.*"]
    assert WRITTEN_SIZE not in pool_settings(app(GROUP)) | pool_settings(app(APP | {"size": "m7i.large"}))


def test_a_size_with_no_price_is_left_out_only_if_a_pattern_brought_it():
    matched = {"size": ["m5.large", "m5.unsold"], WRITTEN_SIZE: ["m5.*"], "min": 0, "max": 1}
    assert pool_cost("aws", matched, "us-east-1")[0] == Cost(0, 70.08)
    assert unpriced_matches("aws", matched, "us-east-1", None) == ["m5.unsold"]
    named = matched | {WRITTEN_SIZE: ["m5.*", "m5.unsold"]}
    assert pool_cost("aws", named, "us-east-1")[0] == Cost(None, None)
    assert pool_cost("aws", matched, "eu-west-1")[0] == Cost(None, None)


def test_waves_take_karpenters_own_nodes_off_the_peak():
    old, new = app(APP), app(GROUP | {"size": "m6i.4xlarge"})
    waves = {new.cloud_name: PoolWaves(words="", first_nodes=1, removed_nodes=1)}
    found = quota.peak(report(old, new, waves=waves), {new.cloud_name: pool_settings(new)}, SizeCatalog())
    assert (found.nodes, found.vcpus, found.fewest_vcpus) == (3, 4 + 2 * 16, None)


def test_progress_names_the_controller_and_not_its_parts():
    steps, news = [step("", COMPONENT, "c", {"key": "c"}, {"key": "c"}), *controller(None, {"a": 1})], []
    progress = StepProgress(news.append, steps)
    for each in steps:
        progress.step(each, done=False)
    assert (news[-1].cluster, news[-1].waiting) == ("c", "creating Karpenter")


def test_status_has_the_pattern_the_cost_and_the_drifted_nodes():
    pool = app(APP)
    status = ClusterStatus.from_report(report(pool, pool, pools=[live(pool, ["n1"])]))
    text = shown(surveys.status([SimpleNamespace(stack="dev", value=Survey([status], []), error=None)]))
    assert "user m7i.* 2 0-10" in text
    assert "1 m7i.large and 1 m7i.xlarge" in text and "at $220.75 a month" in text
    assert "$0.00 to $70,640.64 a month" in text
    assert "n1 of pool app" in text and "`revision`" in text


def test_nodes_has_each_ones_size_and_image_and_says_what_to_do_about_drift():
    def node(name, pool):
        labels = {"karpenter.sh/nodepool": pool, "node.kubernetes.io/instance-type": "m7i.large"}
        metadata = {"name": name, "labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z"}
        status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"osImage": "Linux"}}
        return {"metadata": metadata, "spec": {}, "status": status}

    conditions = [{"type": "Drifted", "status": "True"}]
    claim = {"status": {"nodeName": "n1", "imageID": "ami-1", "conditions": conditions}}
    pools = [("app", {"karpenter.sh/nodepool": "app-1"})]
    found = describe("aws", pools, [node("n1", "app-1"), node("n2", "theirs")], [], [claim])
    text = shown(nodes.layout("dev", ClusterNodes(name="c", cloud="aws", nodes=found)))
    assert "n1 app m7i.large Ready, drifted ami-1" in text
    assert "n2 theirs (not ours) m7i.large Ready Linux" in text
    assert "n1 of pool app" in text and "nodepools nodes replace" in text


def test_the_command_signs_in_as_the_clouds_provider_and_not_as_a_node_pools(tmp_path):
    resources = [
        {"urn": "aws", "type": "pulumi:providers:aws", "inputs": {"profile": "prod"}},
        {"urn": "kube", "type": KUBERNETES_PROVIDER, "inputs": {"kubeconfig": "text"}},
        {"urn": "system-me", "type": names.POOL_TYPES["eks"], "provider": "aws::1"},
        {"urn": "app-me", "type": names.POOL_TYPES["eks_karpenter"], "provider": "kube::2"},
    ]
    state = ExportedState({"deployment": {"resources": resources}}, tmp_path, {})
    assert state._provider_settings("me") == {"profile": "prod"}


def test_sizes_takes_a_pattern(capsys):
    assert main(["sizes", "M7i.*", "--cloud", "aws", "--limit", "0", "--format", "json"]) == 0
    assert {each["size"] for each in json.loads(capsys.readouterr().out)["sizes"]} == set(app(APP).sizes)
