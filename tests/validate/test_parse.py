"""Malformed config: everything is found at once, and nothing that only follows from something else."""

import pytest

from nodepools.spec import parse_clusters
from tests.support.stacks import TAINT, brief, cluster, findings


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            "app.count: x, app.maxPods: 1, app.nope: 1",
            "bad-type app.count; out-of-range app.maxPods; unknown-key app.nope",
        ),
        (
            "app.taints: [x, 'a b:NoSchedule', 7, 'c d:NoSchedule']",
            "bad-taint app.taints[1]; bad-taint app.taints[3]; bad-type app.taints[2]; "
            "taint-form app.taints[0]",
        ),
        (
            "app.zones: [[], 7, {}, 8]",
            "bad-type app.zones[0]; bad-type app.zones[2]; bad-zone app.zones[1]; bad-zone app.zones[3]",
        ),
        ("sys.role: sytem", "bad-choice sys.role"),
        ("sys.role: null, sys.mode: System", "unknown-key sys.mode"),
        (f"sys.taints: null, sys.taint: ['{TAINT}']", "unknown-key sys.taint"),
        ("sys.taints: ['CriticalAddonsOnly:Nope']", "bad-choice sys.taints[0]"),
        (f"sys.taints: '{TAINT}'", "bad-type sys.taints"),
        ("sys.count: three", "bad-type sys.count"),
        ("sys.count: null, sys.autoscale: {min: x, max: 3}", "bad-type sys.autoscale.min"),
        ("sys.count: null, sys.min_count: 3", "unknown-key sys.min_count"),
        ("app.autoscale: {}", "missing-key app.autoscale.max; missing-key app.autoscale.min"),
        ("app.autoscale: {min: 1, max: null}", "missing-key app.autoscale.max"),
        ("app.autoscale: {min_size: 1, max: 2}", "unknown-key app.autoscale.min_size"),
        ("app.size: null, app.vm_size: Standard_D4s_v5", "unknown-key app.vm_size"),
        ("app.size: {a: b}", "bad-type app.size"),
        ("app.max_pods: 30", "unknown-key app.max_pods"),
        ("app.spot: maybe, app.azure.spotMaxPrice: 1", "bad-type app.spot"),
        ("sys: 7", "bad-type sys"),
        ("pools: [a]", "bad-type pools"),
        ("pools: null, node_pools: {}", "unknown-key node_pools"),
        ("cloud: gcp, app.labels: {a: b c}", "bad-choice cloud; bad-label app.labels.a"),
        ("cloud: null, region: null", "missing-key cloud; missing-key region"),
        ("region: null, location: westeurope", "unknown-key location"),
        ("existing: maybe, version: null, app.adopt: old", "bad-type existing"),
        ("defaults: big, app.size: null", "bad-type defaults"),
        ("default: {size: Standard_D4s_v5}, app.size: null", "unknown-key default"),
        # Inherited once, where it is written.
        ("defaults.maxPods: 300", "out-of-range defaults.maxPods"),
        ("defaults.maxpods: 30", "unknown-key defaults.maxpods"),
        (
            "defaults.labels: {a: b c}, app.labels: {d: e f}",
            "bad-label app.labels.d; bad-label defaults.labels.a",
        ),
        ("defaults.spot: true, app.spot: false", "system-spot defaults.spot"),
        ("defaults.autoscale: {min: 3}", "missing-key defaults.autoscale.max"),
        (
            "defaults.taints: ['a:PreferNoSchedule'], new: {role: system, count: 2, size: Standard_D4s_v5}",
            "system-taint new.taints",
        ),
        # Overridden everywhere.
        ("defaults.size: 'a b'", "bad-size defaults.size"),
        ("defaults.count: x, app.count: 1", "bad-type defaults.count"),
        ("defaults.taints: [{key: a}], app.taints: []", "missing-key defaults.taints[0].effect"),
        (
            "defaults.maxPods: 300, app.maxPods: null, sys.maxPods: 300",
            "out-of-range defaults.maxPods; out-of-range sys.maxPods",
        ),
        # Sound only together with a pool's own settings.
        ("defaults.autoscale.min: 3, app.autoscale.max: 4, sys.autoscale.max: 5", ""),
        ("defaults: {role: system, spot: true}, sys.spot: false, app.role: user, app.spot: null", ""),
    ],
)
def test_findings_are_complete_and_free_of_noise(changes, expected):
    assert brief(findings("azure", changes)) == sorted(filter(None, expected.split("; ")))


@pytest.mark.parametrize(
    ("cloud", "changes", "given", "fix"),
    [
        ("azure", "app.taint: []", '"taint"', "did you mean taints?"),
        ("azure", "app.os_disk_size_gb: 1", "os_disk_size_gb", "did you mean diskGb?"),
        ("azure", "app.subnetId: x", "subnetId", "did you mean azure.subnetId?"),
        ("azure", "app.publicIp: true", "publicIp", "did you mean azure.publicIp?"),
        ("aws", "app.publicIp: true", "publicIp", "did you mean aws.publicIp?"),
        ("aws", "app.desiredCapacity: 1", "desiredCapacity", "did you mean count?"),
        ("aws", "app.minSize: 1", "minSize", "did you mean autoscale.min?"),
        ("aws", "app.aws.kubelet_extra_args: x", "kubelet_extra_args", "did you mean kubeletArgs?"),
        ("aws", "app.aws.diskGb: 30", "diskGb", "one level up"),
        ("aws", "zones: [a]", "zones", "aws.network.zones"),
        ("aws", "spot: true", "spot", "under defaults or a pool"),
        ("aws", "cloud: eks", '"eks"', "did you mean aws?"),
        ("aws", "app.taints: ['a:NoSchedul']", '"NoSchedul"', "did you mean NoSchedule?"),
        ("aws", "app.size: m6i.larg", '"m6i.larg"', "did you mean m6i.large?"),
        ("azure", "app.size: D4s_v5", '"D4s_v5"', "did you mean Standard_D4s_v5?"),
        ("aws", "app.count: two", '"two"', "a whole number"),
        ("azure", "defaults.maxPods: 300", "300", "10 to 250 (inherited by sys, app)"),
    ],
)
def test_a_message_has_the_value_and_the_fix(cloud, changes, given, fix):
    (finding,) = findings(cloud, changes)
    assert given in finding.message
    assert fix in finding.message


@pytest.mark.parametrize(
    "raw", [None, "", "text", 7, [], {"a": None}, {"a": []}, {1: {2: {3: 10**5000}}}], ids=type
)
def test_what_is_no_cluster_is_an_error(raw):
    clusters, found = parse_clusters(raw, "nodepools", "dev")
    assert not clusters
    assert "error" in {finding.severity for finding in found}


def test_a_value_that_holds_itself_is_refused():
    raw = {}
    raw["a"] = raw
    assert [finding.code for finding in parse_clusters(raw, "nodepools", "dev")[1]] == ["too-big"]


@pytest.mark.parametrize(("pools", "text"), [(2001, ""), (100, "x" * 50_000)], ids=["pools", "defaults"])
def test_a_stack_past_a_limit_is_refused(pools, text):
    raw = {"c": {"defaults": {"revision": text}, "pools": dict.fromkeys(range(pools))}}
    assert [finding.code for finding in parse_clusters(raw, "nodepools", "dev")[1]] == ["too-big"]


def test_only_malformed_clusters_are_left_out():
    raw = {"bad": cluster("aws", "app.count: x"), "untainted": cluster("aws", "sys.taints: null")}
    assert list(parse_clusters(raw, "nodepools", "dev")[0]) == ["untainted"]


def test_letter_case_changes_no_generation():
    raw = cluster(
        "azure",
        "cloud: AZURE, sys: {role: SYSTEM, size: standard_d4s_v5, "
        "taints: ['CriticalAddonsOnly=true:noschedule']}",
    )
    pools = [parse_clusters({"c": entry}, "p", "s")[0]["c"].pools["sys"] for entry in (raw, cluster("azure"))]
    assert len({(pool.generation, pool.sizes, pool.taints) for pool in pools}) == 1


def test_the_program_judges_secrets_without_showing_them():
    raw = {
        "c": cluster("aws", "app.labels.a: hunter 2, app.aws.kubeletArgs: --node-labels=b=p@ss, name: hidden")
    }
    secure = [
        ("c", "name"),
        ("c", "pools", "app", "labels", "a"),
        ("c", "pools", "app", "aws", "kubeletArgs"),
    ]
    found = parse_clusters(raw, "nodepools", "dev", secure)[1]
    assert brief(found) == ["bad-label app.aws.kubeletArgs", "bad-label app.labels.a", "secret-name name"]
    assert not any(word in str(found) for word in ("hunter", "p@ss", "hidden"))
