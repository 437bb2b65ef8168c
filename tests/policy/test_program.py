"""With no pack, the program holds its clusters to the stack's policy file."""

import json
import shutil
from pathlib import Path

import pulumi
import pytest

import nodepools
from nodepools import ClusterSpec, DoksNodePoolComponent
from nodepools_cli.main import main
from tests.support.mocks import run_program
from tests.support.rig import cluster


@pytest.fixture(autouse=True)
def warnings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init", ".", "--cloud", "digitalocean"]) == 0
    found = []
    monkeypatch.setattr(pulumi.log, "warn", lambda message, *_: found.append(message))
    return found


def policies(content, name="dev"):
    Path(f"policies/{name}.json").write_text(json.dumps(content, indent=2))


def untainted():
    entry = cluster("doks", app={})
    del entry["pools"]["system"]["taints"]
    return {"shop": entry}


def deploy_with(**config):
    def program():
        for key, value in config.items():
            pulumi.runtime.set_config(f"nodepools:{key}", value)
        nodepools.deploy()

    return program


@pytest.mark.parametrize("has_folder", [True, False])
def test_an_untainted_system_pool_is_refused(has_folder):
    if not has_folder:
        shutil.rmtree("policies")
    with pytest.raises(pulumi.RunError, match='system-pool-taint: Pool "system" of cluster "shop"'):
        run_program(untainted())


@pytest.mark.parametrize(
    ("entry", "warned"),
    [("advisory", 1), ("disabled", 0), ({"exemptions": [{"resource": "shop/system", "reason": "Old"}]}, 0)],
)
def test_the_file_can_lift_that(entry, warned, warnings):
    policies({"system-pool-taint": entry})
    assert run_program(untainted())
    assert sum("CriticalAddonsOnly" in text for text in warnings) == warned


def test_a_project_with_no_policies_gets_no_advice(warnings):
    Path("policies/dev.json").unlink()
    for advised in (True, False):
        assert run_program({"shop": cluster("doks", app={})})
        assert any("restricted-api-endpoint" in text for text in warnings) == advised
        shutil.rmtree("policies", ignore_errors=True)
        warnings.clear()


def test_every_cluster_is_judged_once_and_at_once():
    clusters = {key: cluster("doks") | {"name": key} for key in "abc"}
    policies({"node-ceiling": {"maxNodes": 6}})
    assert run_program(clusters)
    policies({"node-ceiling": {"maxNodes": 2}})
    with pytest.raises(pulumi.RunError, match=r'(?s)policies/dev\.json.*cluster "b".*cluster "c"'):
        run_program(clusters)


def test_the_components_of_your_own_program_count_together():
    def program():
        for key in "ab":
            DoksNodePoolComponent(key, ClusterSpec.model_validate(cluster("doks") | {"name": key}))

    policies({"node-ceiling": {"maxNodes": 3}})
    with pytest.raises(pulumi.RunError, match='cluster "b" lets the stack\'s pools together grow past 3'):
        run_program({}, program)


def test_the_engine_has_the_last_word_on_which_file_applies():
    """As with `--config`, or an ESC environment."""
    with pytest.raises(pulumi.RunError, match=r"(?s)policies/prod\.json.*restricted-api-endpoint"):
        run_program({"shop": cluster("doks")}, deploy_with(policyConfig="prod"))
    with pytest.raises(pulumi.RunError, match=r"did you mean prod\?"):
        run_program({"shop": cluster("doks")}, deploy_with(policyConfig="prood"))


def test_a_slip_in_the_key_or_the_file_is_refused():
    policies({"node-ceiling": {"maxnodes": 1}})
    with pytest.raises(pulumi.RunError, match=r"policies/dev\.json:3: .*did you mean maxNodes\?"):
        run_program({"shop": cluster("doks")})
    Path("Pulumi.dev.yaml").write_text("config:\n  nodepools:policyconfig: prod\n")
    with pytest.raises(pulumi.RunError, match=r"Pulumi\.dev\.yaml:2: .*did you mean nodepools:policyConfig"):
        run_program({"shop": cluster("doks")})


def test_production_needs_a_file(monkeypatch):
    monkeypatch.setattr(pulumi, "get_stack", lambda: "eu-prod")
    with pytest.raises(pulumi.RunError, match="add `nodepools:policyConfig: prod`"):
        run_program({"shop": cluster("doks")})


def test_rules_of_your_own_are_said_not_to_have_run(warnings):
    with Path("policies/__main__.py").open("a") as file:
        file.write('ResourceValidationPolicy("ask-first", "Ask.", print)\n')
    policies({"ask-first": "mandatory"})
    assert run_program({"shop": cluster("doks")})
    assert any("--policy-pack policies" in text for text in warnings)
