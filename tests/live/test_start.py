"""What stops the program before it installs, calls or makes anything."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from nodepools_sandbox.digitalocean import scopes
from tests.judge.product import ROOT
from tests.live import checklist, offer, ready, stack
from tests.live.record import Record

ODD = ("Jo's stack", "a$b", "a$(b", '`a`;"b"#c', "a,b)", "x" * 300)


@pytest.fixture
def make(tmp_path):
    """Runs make in a copy that has nothing to install, with no credential, cloud tool or metadata look-up."""
    for name in ("Makefile", "tests/live/ready.py", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "bin").mkdir()
    env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}

    def run(*words, **variables):
        command = [shutil.which("make"), f"PYTHON={sys.executable}", "INSTALL=false", *words]
        done = subprocess.run(command, cwd=tmp_path, env=env | variables, capture_output=True, text=True)
        assert not (tmp_path / ".venv").exists() and "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "CLOUD is not set"),
        (["CLOUD=gcp"], "CLOUD is 'gcp'"),
        (["CLOUD=gcp", "SANDBOX=1"], "CLOUD is 'gcp'"),
        (["CLOUD=aws", "STACK_FILE=none.yaml"], "none.yaml, which is not a file"),
        *((["CLOUD=aws", f"STACK_FILE={name}"], f"STACK_FILE is {name}, which") for name in ODD),
        *(([f"CLOUD={name}"], f"CLOUD is {name!r}") for name in ODD),
        *(([f"CLOUD={cloud}", "YES=1"], f"no credentials for {cloud}") for cloud in ready.CLOUDS),
    ],
)
def test_it_stops_before_the_install(make, words, message):
    done = make("test-live", *words)
    assert done.returncode and message in done.stderr and "Nothing was made." in done.stderr


def test_a_clean_up_that_cannot_sign_in_does_not_say_that_nothing_was_made(make):
    done = make("clean-live", "CLOUD=aws")
    assert done.returncode and "Nothing was destroyed" in done.stderr and "was made" not in done.stderr


def test_a_tilde_that_the_shell_left_is_the_home_folder(make):
    assert "no credentials" in make("test-live", "CLOUD=aws", "STACK_FILE=~/Makefile").stderr


def test_a_stack_file_counts_only_on_the_command_line(make):
    assert "no credentials" in make("test-live", "CLOUD=aws", STACK_FILE="another-tools.yaml").stderr


def test_settings_that_are_no_credential_do_not_count(make, tmp_path):
    for name, text in {
        ".aws/config": "[default]\nregion = us-east-1\n",
        ".azure/azureProfile.json": "{}",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    for cloud in ("aws", "azure"):
        assert "no credentials" in make("test-live", f"CLOUD={cloud}").stderr


@pytest.mark.parametrize(
    ("cloud", "variable", "tools"),
    [
        ("aws", "AWS_ACCESS_KEY_ID", ["pulumi", "aws"]),
        ("azure", "ARM_CLIENT_ID", ["pulumi"]),
        ("digitalocean", "DIGITALOCEAN_TOKEN", ["pulumi", "doctl"]),
    ],
)
def test_it_names_each_missing_tool(make, cloud, variable, tools):
    errors = make("test-live", f"CLOUD={cloud}", **{variable: "dummy"}).stderr
    assert [line.split("`")[1] for line in errors.splitlines() if "not on PATH" in line] == tools
    assert "no credentials" not in errors


def test_only_a_yes_on_the_command_line_agrees(make):
    def agrees(*words, **variables):
        return "--yes" in make("--dry-run", "test-live", "CLOUD=aws", *words, **variables).stdout

    assert agrees("YES=1")
    assert not (agrees() or agrees("YES=0") or agrees("YES=no") or agrees(YES="1"))


def refusal(tmp_path, text):
    (tmp_path / "stack.yaml").write_text(text)
    with pytest.raises(ready.Refusal) as caught:
        stack.read("aws", tmp_path / "stack.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cloud": "azure"}, "is on azure, and CLOUD is aws"),
        ({"existing": True}, "remove `existing`"),
        ({"pools": {"app": {"adopt": "theirs"}}}, "remove `adopt`"),
        ({"defaults": {"retain": True}}, "remove `retain`"),
        ({"aws": {"profile": "other"}}, "set AWS_PROFILE"),
        ({"aws": {"assumeRoleArn": "arn"}}, "set AWS_PROFILE"),
        ({"pools": {"spare": {}}}, "rename the pool `spare`"),
        ({"pools": ["app"]}, "`pools` must be a map"),
        ({"tags": {"key": {"secure": "v1:x"}}}, "`secure:` values"),
    ],
)
def test_a_cluster_that_is_not_all_the_runs_own_is_refused(tmp_path, settings, message):
    config = {stack.CLUSTERS: {"main": {"cloud": "aws"} | settings}}
    assert message in refusal(tmp_path, yaml.safe_dump({"config": config}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "exactly one cluster"),
        ("config: [", "cannot be read"),
        ("config: 2027-13-45", "cannot be read"),
        ("config: &a {nodepools:clusters: {a: {cloud: aws, tags: *a}}}", "cannot be read"),
        ("config: {nodepools:clusters: {a: {cloud: aws}, b: {cloud: aws}}}", "exactly one cluster"),
        ("config: {aws:profile: x, nodepools:clusters: {a: {cloud: aws}}}", "remove `aws:profile`"),
        ("{environment: [x], config: {nodepools:clusters: {a: {cloud: aws}}}}", "remove `environment`"),
    ],
)
def test_a_file_that_is_not_one_plain_cluster_is_refused(tmp_path, text, message):
    assert message in refusal(tmp_path, text)


def test_no_name_of_the_users_own_stays_on_what_is_made():
    config = stack.read("azure", ROOT / "examples/aks-production.yaml")
    stack.cluster_of(config).update(name="billing", owner="billing")
    stack.make_own(config, "live-1")
    cluster = stack.cluster_of(config)
    names = [cluster["name"], cluster["owner"], cluster["azure"]["nodeResourceGroup"]]
    assert names == ["live-1", "live-1", "live-1-nodes"]


@pytest.mark.parametrize("cloud", ready.CLOUDS)
def test_a_small_stack_upgrades_to_the_version_of_a_new_project(cloud):
    def minor(config):
        return int(stack.cluster_of(config)["version"].split(".")[1])

    template = stack.read(cloud, ROOT / f"automation/nodepools_cli/templates/{cloud}.yaml")
    assert minor(stack.read(cloud)) + 1 == minor(template)


def offered(cloud, path=None, karpenter=False, **pools):
    config = stack.read(cloud, path and ROOT / path)
    stack.make_own(config, "live-1")
    stack.cluster_of(config)["pools"] |= pools
    return offer.text(Record("live-1", cloud, False, config, "today", karpenter), "an account", [])


@pytest.mark.parametrize(
    ("cloud", "path"),
    [
        *((cloud, None) for cloud in ready.CLOUDS),
        ("aws", "examples/eks-production.yaml"),
        ("azure", "examples/aks-production.yaml"),
    ],
)
def test_the_offer_has_a_price_for_each_part_and_their_sum(cloud, path):
    text = offered(cloud, path)
    *parts, total = map(float, re.findall(r"\$([\d.]+) an hour", text))
    assert total == pytest.approx(sum(parts), abs=0.04) and total > 0.3
    assert set(re.findall(r"(\S+ x \S+|plane): no price", text)) <= {"0 x hpc7a.48xlarge"}  # not sold there
    assert ("the price in us-east-1" in text) == ("eu-north-1" in text)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--cloud=aws", {"karpenter", "interruption"}),
        ("--cloud=azure", {"karpenter"}),
        ("--cloud=digitalocean", set()),
        ("--cloud=aws --stack-file=mine.yaml", set()),
        ("--cloud=aws --sandbox", set()),
        ("--cloud=aws --in-sandbox", set()),
        ("--cloud=azure --in-sandbox --karpenter", {"karpenter"}),
    ],
)
def test_which_runs_try_karpenter(words, expected):
    args = ready.options(words.split())
    record = Record("live-1", args.cloud, False, {}, "today", ready.tries_karpenter(args))
    assert {"karpenter", "interruption"} & set(checklist.steps(record)) == expected


def test_karpenter_is_not_left_out_in_silence():
    with pytest.raises(ready.Refusal, match="only with the small stack on aws or azure"):
        ready.check(ready.options(["--cloud=digitalocean", "--sandbox", "--karpenter"]))


@pytest.mark.parametrize("cloud", ["aws", "azure"])
def test_karpenters_nodes_cost_less_than_those_that_have_gone_and_take_another_hour(cloud):
    text = offered(cloud, karpenter=True)
    count, size = re.search(r"Karpenter makes up to (\d) x (\S+)\.", text).groups()
    each = float(re.search(rf"pool spare, 1 x {size}: \$([\d.]+)", text)[1])
    assert int(count) * each < float(re.search(r"part of the run.*: \$([\d.]+)", text)[1])
    assert "four hours" in text and "three hours" in offered(cloud) and "Karpenter" not in offered(cloud)


def test_the_offer_names_what_its_sum_leaves_out():
    text = offered("aws", new={"size": "z9z.large", "count": 2})
    assert "That leaves out the pool new, 2 x z9z.large." in text and "these cost $1." in text


def test_the_sandbox_adds_only_the_scopes_that_the_manual_lists_for_the_run():
    section = (ROOT / "docs/permissions.md").read_text().partition("\n## For `make test-live`\n")[2]
    row = re.search(r"(?m)^\| DigitalOcean \|.*", section)[0]
    assert set(re.findall(r"`(\S+)`", row)) - set(scopes.HELD["deployer"]) == set(scopes.FOR_A_LIVE_RUN)
