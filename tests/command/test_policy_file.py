"""A plan says which policy file it used."""

import json
from pathlib import Path

from nodepools_cli.main import main
from tests.command.previews import STACK


def test_a_plan_names_its_policy_file_and_refuses_production_that_has_none(pulumi, capsys):
    def plan(stack, form, status=0):
        assert main(["plan", "--stack", stack, "--format", form]) == status
        return capsys.readouterr().out

    Path("policies").mkdir()
    Path("policies/PulumiPolicy.yaml").touch()
    Path("policies/prod.json").write_text("{}")
    Path("Pulumi.prod-eu.yaml").write_text(STACK)
    Path("Pulumi.prod-us.yaml").write_text(f"{STACK}  nodepools:policyConfig: prod\n")
    assert "Policy file: none" in plan("dev", "text")
    text = " ".join(plan("prod-eu", "text", 1).split())
    assert "Policies pass" not in text
    assert "prod-eu looks like production" in text and "`nodepools:policyConfig: prod`" in text
    assert "Policy file: policies/prod.json" in plan("prod-us", "markdown")
    (found,) = json.loads(plan("prod-us", "json"))["stacks"]
    assert (found["policyConfig"], found["warnings"]) == ("policies/prod.json", [])

    Path("policies/team.json").write_text("{}")
    Path("base.yaml").write_text("config:\n  nodepools:policyConfig: team\n")
    inherits = f"{STACK}  nodepools:extends: [base.yaml]\n"
    Path("Pulumi.prod-eu.yaml").write_text(inherits)
    Path("Pulumi.prod-us.yaml").write_text(f"{inherits}  nodepools:policyConfig: team\n")
    Path("Pulumi.test.yaml").write_text(inherits)
    for stack, warned in (("prod-eu", 1), ("prod-us", 0), ("test", 0)):
        (found,) = json.loads(plan(stack, "json"))["stacks"]
        assert ["in place of policies/prod.json" in text for text in found["warnings"]] == [True] * warned
