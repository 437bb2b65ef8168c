"""The reference, the schema and the manual keep up with the code."""

import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from nodepools.spec.reference import generated
from nodepools.spec.schema import json_schema
from tests.support.stacks import cluster
from tests.validate.cases import CASES

ROOT = Path(__file__).parents[2]
SCHEMA = Draft7Validator(json_schema())


def accepted(cloud, changes):
    return SCHEMA.is_valid(
        {"config": {"aws:region": "x", "nodepools:clusters": {"c": cluster(cloud, changes)}}}
    )


@pytest.mark.parametrize("name", generated())
def test_the_committed_file_is_current(name):
    assert (ROOT / name).read_text() == generated()[name], "run: python -m nodepools.spec.reference"


def test_the_reference_gives_default_clouds_and_edit():
    reference = generated()["docs/config-reference.md"]
    assert f"| `spot` | boolean | `false` | {'replace | ' * 5}- | Use spot machines. |" in reference
    assert "| `aws.volumes[].sizeGb` | integer | required | roll | replace | replace |" in reference


def test_the_schema_accepts_every_valid_stack():
    Draft7Validator.check_schema(SCHEMA.schema)
    valid = [(cloud, changes) for cloud, changes, expected in CASES if not expected]
    valid += [
        ("aws", "app.aws.preScript: {secure: x}, app.count: {secure: x}, new: null"),
        ("aws", "defaults.autoscale.min: 1, app.autoscale.max: 2"),
    ]
    assert [case for case in valid if not accepted(*case)] == []


@pytest.mark.parametrize(
    "changes",
    [
        "cloud: gcp",
        "region: null",
        "app.taint: []",
        "app.count: two",
        "app.spot: maybe",
        "app.taints: [a=b]",
        "app.taints: [{key: a}]",
        "app.labels: [a]",
        "defaults.os: solaris",
        "app.aws.volumes: [{device: /dev/xvdf}]",
        "aws.addonVersions: {cni: v1}",
    ],
)
def test_the_schema_rejects(changes):
    assert not accepted("aws", changes)


def test_the_manual_lists_every_code():
    source = "".join(path.read_text() for path in (ROOT / "components/nodepools/spec").rglob("*.py"))
    codes = {finding.lstrip("?").split()[0] for *_, expected in CASES for finding in expected}
    codes |= set(
        re.findall(
            r'(?:\.error\(|\.warning\(|Unreadable\(|"(?:error|warning)",)\s*"([a-z]+-[a-z-]+)"', source
        )
    )
    manual = (ROOT / "docs/findings.md").read_text()
    assert {code for code in codes if f"`{code}`" not in manual} == set()
