"""Which policy file a stack gets, and what `validate` takes from it."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from nodepools.spec import stackfile
from nodepools.spec.policy_config import looks_like_production
from nodepools_cli.main import main
from tests.support.stacks import cluster


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: shop\nruntime: python\n")
    Path("policies").mkdir()
    for name in ("PulumiPolicy.yaml", "dev.json", "prod.json"):
        Path("policies", name).write_text("{}")


def load(stack="prod-eu", changes="", **keys):
    config = {f"nodepools:{key}": value for key, value in keys.items()}
    config["nodepools:clusters"] = {"c": cluster("aws", changes)}
    Path(f"Pulumi.{stack}.yaml").write_text(yaml.safe_dump({"config": config}, sort_keys=False))
    return stackfile.load(f"Pulumi.{stack}.yaml")


def test_the_stack_chooses_then_a_shared_file_then_the_project_then_the_name():
    assert load("test").policy_config is None
    assert load("prod").policy_config.name == "policies/prod.json"
    Path("Pulumi.yaml").write_text("name: shop\nconfig:\n  nodepools:policyConfig: {value: dev}\n")
    assert load("test").policy_config.name == "policies/dev.json"
    Path("base.yaml").write_text("config:\n  nodepools:policyConfig: prod.json\n")
    assert load(extends=["base.yaml"]).policy_config.name == "policies/prod.json"
    assert load(extends=["base.yaml"], policyConfig="dev").policy_config.name == "policies/dev.json"


@pytest.mark.parametrize(
    ("name", "fix"), [("prood", "did you mean prod?"), ("../x", "use one of dev, prod"), ([1], "dev, prod")]
)
def test_a_name_with_no_file_is_an_error(name, fix):
    (finding,) = load(policyConfig=name).errors
    assert (finding.code, finding.line, finding.full_path) == ("policy-config", 2, "policyConfig")
    assert finding.message.endswith(fix)


def test_a_choice_with_no_pack_is_an_error():
    Path("policies/PulumiPolicy.yaml").unlink()
    assert "no policy would run" in load(policyConfig="prod").errors[0].message


def exempting(resource):
    return {"system-pool-taint": {"exemptions": [{"resource": resource, "reason": "Adopted"}]}}


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ({}, ["error"]),
        (exempting("c/sys"), []),
        (exempting("C/*"), []),
        (exempting("urn:pulumi:prod-eu::shop::*::c"), []),
        (exempting("c/app"), ["error"]),
        # These are in the URN of every cluster, by the stack's name and the component's type.
        (exempting("*prod*"), ["error"]),
        (exempting("*pool*"), ["error"]),
        (exempting("c"), ["error"]),
        ({"gpu-pool-taint": exempting("c/sys")["system-pool-taint"]}, ["error"]),
        ({"system-pool-taint": "disabled"}, []),
        ({"all": "advisory"}, ["warning"]),
        ({"all": "disabled", "system-pool-taint": {"enforcementLevel": "mandatory"}}, ["error"]),
    ],
)
def test_a_missing_taint_counts_as_the_pack_counts_it(policies, expected):
    Path("policies/prod.json").write_text(json.dumps(policies))
    found = load(changes="sys.taints: null", policyConfig="prod").findings
    assert [(f.code, f.severity) for f in found] == [("system-taint", severity) for severity in expected]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_is_read_as_windows_saves_it(encoding):
    Path("policies/prod.json").write_text(json.dumps(exempting("c/sys"), indent=2), encoding, newline="\r\n")
    assert load("prod").policy_config.policies == exempting("c/sys")


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b'{\n"imdsv2": "mandatory", // why\n}', 2, "no comments"),
        (b'{"a": "caf\xe9"}', 1, "save the file as UTF-8"),
        (b"\n", 1, "is empty"),
        (b"```json\n{}\n```", 1, "Markdown fence"),
        (b'{"allowed-sizes": {"sizes": ["\\ud800"]}}', 1, "half of a character"),
        (b"[]", 1, "not a map"),
        (b'{\n"imdsv2": "Mandatory"}', 2, "did you mean mandatory?"),
        (b'{\n\n"system-pool-taint": {"exemptions": [{"resource": "c/sys"}]}}', 3, '"reason"'),
    ],
)
def test_a_broken_file_gets_its_line_and_cause(data, line, cause):
    Path("policies/prod.json").write_bytes(data)
    (finding,) = load("prod").findings
    assert (str(finding.file), finding.line) == ("policies/prod.json", line)
    assert cause in finding.message


def validate(capsys, *arguments):
    """Each finding as `severity file:line message`."""
    status = main(["validate", "--format", "json", *arguments])
    found = json.loads(capsys.readouterr().out)["findings"]
    assert status == any(item["severity"] == "error" for item in found)
    return ["{severity} {file}:{line} {message}".format(**item) for item in found]


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ('"node-celing": {"enforcementLevel": "mandatory", "maxNodes": 1}', "did you mean node-ceiling?"),
        ('"something": "mandatory"', "use one of all, system-pool-taint"),
        ('"All": "mandatory"', "did you mean all?"),
        ('"node-ceiling": {"maxnodes": 1}', "did you mean maxNodes?"),
        ('"node-ceiling": {"level": "mandatory"}', "did you mean enforcementLevel?"),
        ('"system-pool-zones": {"sizes": ["a"]}', "allowed-sizes"),
        ('"node-ceiling": {"maxNodes": "1"}', "whole number"),
        ('"node-ceiling": {"maxNodes": true}', "whole number"),
        ('"node-ceiling": {"maxNodes": null}', "whole number"),
        ('"node-ceiling": {"maxNodes": NaN}', "whole number"),
        ('"node-ceiling": {"maxNodes": -1}', "whole number"),
        ('"node-ceiling": {"maxNodes": 1' + "0" * 400 + "}", "whole number"),
        ('"node-ceiling": {"maxNodes": 1, "maxNodes": 9}', "already on line 3"),
        ('"imdsv2": "disabled"', "already on line 2"),
        ('"allowed-sizes": {"sizes": "m6i.*"}', "list of texts"),
        ('"encrypted-disks": {"azureHostEncryption": "true"}', "true or false"),
        ('"system-pool-taint": {"systemLabels": ["a"]}', "map of texts"),
        ('"no-open-ssh": {"exemptions": [{"resources": "c", "reason": "a"}]}', "did you mean resource?"),
        ('"no-open-ssh": {"exemptions": [{"resource": " ", "reason": "a"}]}', "filled in"),
        ('"no-open-ssh": {"exemptions": {"resource": "c", "reason": "a"}}', "a list"),
        ('"all": {"exemptions": [{"resource": "c", "reason": "a"}]}', "only a level"),
    ],
)
def test_a_slip_is_an_error_with_its_line_and_fix(entry, fix, capsys):
    load("dev")
    Path("policies/dev.json").write_text(f'{{\n\t"imdsv2": "mandatory",\n\t{entry}\n}}')
    (found,) = validate(capsys)
    assert found.startswith("error policies/dev.json:3 ") and fix in found


def test_every_slip_is_reported_on_its_own_line(capsys):
    load("dev")
    policies = {"imdsv3": "advisory", "node-ceiling": {"maxNodes": 1.0, "maxNodesPerPol": 1}}
    Path("policies/dev.json").write_text(json.dumps(policies, indent=2))
    assert [text.split()[1] for text in validate(capsys)] == ["policies/dev.json:2", "policies/dev.json:5"]


@pytest.mark.parametrize(
    ("files", "knows_all"),
    [
        ({"__main__": 'ResourceValidationPolicy("ask-first", "Ask.", print)'}, True),
        ({"__main__": "import secrets", "secrets": 'pp.StackValidationPolicy(name="ask-first")'}, True),
        ({"__main__": 'NAME = "ask-first"\nResourceValidationPolicy(NAME, "Ask.", print)'}, False),
        ({"__main__": 'class Ask(ResourceValidationPolicy):\n    name = "ask-first"'}, False),
        ({"__main__": "from acme_policies import rules"}, False),
    ],
)
def test_rules_of_your_own_are_known_without_running_them(files, knows_all, capsys):
    load("dev")
    for name, source in files.items():
        Path(f"policies/{name}.py").write_text(f"import sys, nodepools_policy\nsys.exit(1)\n{source}\n")
    Path("policies/dev.json").write_text('{"all": "advisory", "ask-first": {"team": 1}}')
    assert validate(capsys) == []
    Path("policies/dev.json").write_text('{"node-celing": "mandatory",\n"something": "advisory"}')
    lines = [text.split()[1] for text in validate(capsys)]
    assert lines == ["policies/dev.json:1", "policies/dev.json:2"][: 1 + knows_all]


def test_a_policy_file_that_no_stack_reads_is_checked_too(capsys):
    load("dev")
    Path("policies/prod.json").write_text('{"node-celing": "mandatory"}')
    Path("policies/teams.json").write_text('["data", "for a rule of our own"]')
    for arguments in ((), ["policies/prod.json"], ["--changed", "policies/prod.json"]):
        (found,) = validate(capsys, *arguments)
        assert found.startswith("error policies/prod.json:1 ")
    assert validate(capsys, "Pulumi.dev.yaml") == []


def test_a_pack_that_cannot_load_is_an_error(capsys):
    load("test")
    Path("policies/__main__.py").write_text("import nodepools_policy\nPolicyPack(")
    (found,) = validate(capsys)
    assert found.startswith("error policies/__main__.py:2 ")
    Path("policies/__main__.py").write_text("import nodepools_policy")
    Path("policies/PulumiPolicy.yaml").rename("policies/PulumiPolicy.yml")
    (found,) = validate(capsys)
    assert found.startswith("error") and "no policy would run" in found


def test_a_policy_file_with_no_pack_is_an_error_unless_it_is_for_something_else(capsys):
    load("dev")
    Path("policies/PulumiPolicy.yaml").unlink()
    Path("policies/dev.json").write_text('{"Version": "2012-10-17", "Statement": []}')
    assert validate(capsys) == []
    Path("policies/dev.json").write_text('{"imdsv2": "mandatory"}')
    (found,) = validate(capsys)
    assert "no policy would run" in found


@pytest.mark.parametrize("key", ["policyconfig", "policyConfg", "policy-config", "policyFile", "policies"])
def test_a_slip_in_the_key_is_an_error(key, capsys):
    load("test", **{key: "prod"})
    (found,) = validate(capsys)
    assert found.startswith("error Pulumi.test.yaml:2 ") and "did you mean nodepools:policyConfig?" in found


@pytest.mark.parametrize("name", ["Test.json", "test.JSON"])
def test_letter_case_does_not_hide_the_stacks_own_file(name):
    Path("policies", name).write_text("{}")
    assert load("test").policy_config.name == f"policies/{name}"


@pytest.mark.parametrize("name", ["test.yaml", "test.jsonc", "test.json.txt"])
def test_another_ending_is_an_error(name):
    Path("policies", name).write_text("{}")
    (finding,) = load("test").errors
    assert "policies/test.json" in finding.message


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (Path.mkdir, "not a regular file"),
        (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
        (lambda path: path.symlink_to("gone"), "cannot be read"),
        (lambda path: path.write_text("{}" + " " * 1_000_000), "larger than 1,000,000 bytes"),
        (lambda path: path.write_text("[" * 500_000), "nested"),
        (lambda path: path.write_text('{"a":' * 40 + "1" + "}" * 40), "nested"),
    ],
)
def test_the_reader_has_limits(make, cause):
    make(Path("policies/test.json"))
    (finding,) = load("test").errors
    assert cause in finding.message


@pytest.mark.parametrize(
    ("resource", "fix"),
    [("c/sis", "did you mean c/sys?"), ("c", "did you mean c/*?"), ("sys", "did you mean c/sys?")],
)
def test_an_exemption_that_just_misses_gets_a_warning(resource, fix, capsys):
    load("dev")
    Path("policies/dev.json").write_text(json.dumps(exempting(resource), indent=2))
    (found,) = validate(capsys)
    assert found.startswith("warning policies/dev.json:5 ") and fix in found


def test_an_exemption_may_be_for_another_stack_or_program(capsys):
    load("dev")
    Path("Pulumi.test.yaml").write_text(Path("Pulumi.dev.yaml").read_text().replace("sys:", "sis:"))
    for resource in ("c/sis", "hand-made-pool"):
        Path("policies/dev.json").write_text(json.dumps(exempting(resource)))
        assert validate(capsys, "Pulumi.dev.yaml") == []


def test_production_needs_a_file(capsys):
    load("eu-prod")
    (found,) = validate(capsys)
    assert found.startswith("error Pulumi.eu-prod.yaml:1 ") and "`nodepools:policyConfig: prod`" in found
    shutil.rmtree("policies")
    (found,) = validate(capsys)
    assert found.startswith("error") and "nodepools init" in found


def test_production_does_not_inherit_the_rules_for_development():
    Path("policies/strict.json").write_text("{}")
    for name, severity in (("dev", "error"), ("strict", "warning")):
        Path("base.yaml").write_text(f"config:\n  nodepools:policyConfig: {name}\n")
        (finding,) = load(extends=["base.yaml"]).findings
        assert finding.severity == severity and "in place of policies/prod.json" in finding.message
    assert load(extends=["base.yaml"], policyConfig="dev").findings == []


def test_which_names_look_like_production():
    yes = ["prod", "prod-eu", "eu_prod", "Production", "euProd", "PROD2", "shop.prd", "live", "eu-prod"]
    yes += ["prod1", "prodEU", "prod_us", "org/project/prod", "prodeu", "usprod", "prodeast1", "PRODeu"]
    no = ["dev", "staging", "nonprod", "non-prod", "preProd", "pre-production", "products", "delivery"]
    no += ["preprod", "product-search", "produce", "not-prod", "live-corp/shop/dev", "NONPROD", "olive"]
    assert [name for name in yes + no if looks_like_production(name)] == yes
