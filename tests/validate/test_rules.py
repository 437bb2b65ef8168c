import pytest

from nodepools.spec import Cluster, ClusterSpec, PoolSpec, parse_clusters, rules
from nodepools.spec.findings import dotted
from nodepools.spec.shape import type_at
from tests.support.stacks import brief, cluster, findings
from tests.validate.cases import CASES


@pytest.mark.parametrize(
    ("cloud", "changes", "expected"), CASES, ids=[f"{c} {text[:70]}" for c, text, _ in CASES]
)
def test_a_change_gets_exactly_its_findings(cloud, changes, expected):
    assert brief(findings(cloud, changes)) == expected


def test_rules_depend_only_on_settings_that_exist(monkeypatch):
    """Rules name settings in plain text, and a misspelt one would never withhold its finding."""
    named, evaluate = set(), rules.evaluate

    def noting(*arguments, **options):
        results = evaluate(*arguments, **options)
        named.update(path for result in results for path in result.depends_on)
        return results

    monkeypatch.setattr(rules, "evaluate", noting)
    for cloud, changes, _ in CASES:
        findings(cloud, changes)
    assert len(named) > 50
    assert sorted(dotted(path) for path in named if type_at(ClusterSpec, path) is None) == []


def test_a_spec_built_in_python_meets_the_same_rules():
    pool = PoolSpec(role="system", size="Standard_D4s_v5", count=3, max_pods=300)
    spec = ClusterSpec(cloud="azure", region="westeurope", version="1.99", pools={"sys": pool})
    found = rules.check(Cluster("shop", spec, "nodepools", "dev"))
    assert {finding.path[0] for finding in found} == {"shop"}
    assert brief(found) == ["out-of-range sys.maxPods", "system-taint sys.taints"]


def test_too_many_pods_get_a_size_that_has_the_addresses():
    (finding,) = findings("aws", "app.maxPods: 110")
    assert finding.message.endswith("choose m6i.4xlarge, or set the cluster's aws.prefixDelegation")
    assert findings("aws", "app.maxPods: 110, app.size: m6i.4xlarge") == []


def test_a_stack_name_can_spoil_the_default_cluster_name():
    (finding,) = parse_clusters({"shop": cluster("aws")}, "nodepools", "prod.eu")[1]
    assert 'the default name "shop-prod.eu"' in finding.message


@pytest.mark.parametrize(
    ("cloud", "first", "second", "expected"),
    [
        ("aws", "owner: a", "owner: a", ["clash owner"]),
        ("aws", "name: a", "name: a", ["clash name"]),
        ("aws", "name: a", "name: a, region: us-west-2", []),
        ("aws", "name: a", "name: a, aws.profile: other", []),
        ("aws", "name: a", "name: a, region: []", ["bad-type region"]),
        ("aws", "name: a, existing: true", "name: a, existing: true", ["?clash name"]),
        ("azure", "name: a", "name: A, region: eastus", ["clash name"]),
        ("azure", "name: a", "name: a, azure.resourceGroup: other", []),
        ("digitalocean", "", "name: one-dev", ["clash name"]),
    ],
)
def test_clashes_between_clusters(cloud, first, second, expected):
    raw = {"one": cluster(cloud, first), "two": cluster(cloud, second)}
    assert brief(parse_clusters(raw, "nodepools", "dev")[1]) == expected
