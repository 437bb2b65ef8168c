"""Reading stack files."""

import json
import os
import subprocess

import pytest

from nodepools.spec import UserError, stackfile, yaml_tree
from nodepools.spec.given import GivenClusters
from nodepools_sandbox import tools

STACK = """\
config:
  nodepools:clusters:
    web:
      cloud: aws
      region: us-east-1
      version: "1.99"
      pools:
        app:
          size: m6i.large
"""
POOL = " " * 10
ODD_YAML = """\
base: &base {p: 1, q: 2}
more: &more {p: 7, r: [a, ~]}
config:
  clusters:
    merged: {q: 5, <<: [*base, *more], "<<x": 1}
    numbers: [1.10, 007, 010, 08, 012345678901, 0x1F, 0o17, 0b11, 1_000, 1e3, +5, -0]
    decimals: [.5, 1., 1.0, 1.35, 123e4567]
    words: [yes, no, on, True, FALSE, Null, ~, "", "007", '1.10', 12:30, 1.2.3, 20%, =, -, 2024-13-01]
    times: [2024-01-01, 2024-01-01T10:00:00Z]
    tagged: [!!str 007, !own text, !!int "3"]
    keys: {1: a, 007: b, True: c, 1.10: d}
    empty:
    block: |
      007
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="Pulumi.dev.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def lines(path):
    return [(finding.line, finding.code) for finding in stackfile.load(path).findings]


@pytest.mark.engine
def test_values_are_what_the_engine_reads(write, tmp_path):
    pulumi = tools.ensure(*tools.PULUMI) / "bin" / "pulumi"
    env = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "PULUMI_BACKEND_URL": tmp_path.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
    write("name: nodepools\nruntime: python\n", "Pulumi.yaml")
    subprocess.run([pulumi, "stack", "init", "dev"], cwd=tmp_path, env=env, check=True)
    path = write("\ufeff" + (ODD_YAML + (tmp_path / "Pulumi.dev.yaml").read_text()).replace("\n", "\r\n"))
    ours = yaml_tree.read(path).root.plain()["config"]["clusters"]
    theirs = json.loads(subprocess.check_output([pulumi, "config", "--json"], cwd=tmp_path, env=env))
    assert json.dumps(ours, sort_keys=True) == json.dumps(json.loads(theirs["nodepools:clusters"]["value"]))


@pytest.mark.parametrize(
    "text",
    [
        STACK,
        "\ufeff" + STACK.replace("\n", "\r\n"),
        STACK.encode("utf-16"),
        f"---\n{STACK}...\n",
        f"{STACK}---\n",
        STACK.replace("nodepools:clusters", "clusters"),
        STACK + f"{POOL}labels:\n{POOL}taints: ~\n{POOL}count: null\n",
        "x: &x {size: m6i.large, count: 1}\n" + STACK.replace("size: m6i.large", "<<: *x"),
        "config:\n  clusters: |\n    "
        + json.dumps(
            {
                "web": {
                    "cloud": "aws",
                    "region": "us-east-1",
                    "version": "1.99",
                    "pools": {"app": {"size": "m6i.large"}},
                }
            }
        ),
    ],
    ids=range(9),
)
def test_other_spellings_give_the_same_pool(write, text):
    expected = stackfile.load(write(STACK)).clusters["web"].pools["app"].cloud_name
    loaded = stackfile.load(write(text))
    assert loaded.findings == []
    assert loaded.clusters["web"].pools["app"].cloud_name == expected


def test_the_project_gives_its_name_and_default_clusters(write):
    indented = "".join(f"  {line}\n" for line in STACK.splitlines()[2:])
    project = write(
        f"name: infra\nconfig:\n  clusters:\n    value:\n{indented}{POOL}  count: x\n", "Pulumi.yaml"
    )
    (finding,) = stackfile.load(write("config: {}")).findings
    assert (finding.file, finding.line) == (project, 12)
    loaded = stackfile.load(write(STACK.replace("nodepools:", "infra:"), "Pulumi.test.yaml"))
    assert (loaded.project, loaded.stack, loaded.findings) == ("infra", "test", [])
    assert loaded.clusters["web"].name == "web-test"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (STACK + f"{POOL}size: m5.large\n{POOL}count: x\n", [(10, "duplicate-key"), (11, "bad-type")]),
        (STACK + "  clusters: {}\n", [(10, "duplicate-key")]),
        (STACK + f"{POOL}taints:\n{POOL}- a:PreferNoSchedule\n{POOL}- b\n", [(12, "taint-form")]),
        (STACK + "        other:\n", [(10, "missing-key")]),
        (
            STACK.replace("app:", "app: &app")
            + f"{POOL}count: x\n        b: *app\n        c: {{<<: *app}}\n",
            [(10, "bad-type")],
        ),
        (STACK + "      defaults:\n        maxPods: 0\n", [(11, "out-of-range")]),
        (STACK.replace("clusters", "cluster"), [(1, "no-clusters"), (2, "unknown-key")]),
        (STACK + "---\nconfig: {}\n", [(11, "second-document")]),
        (STACK + "\tcount: 1\n", [(10, "bad-yaml")]),
        (STACK + f"{POOL}count: *nothing\n", [(10, "bad-yaml")]),
        (STACK + f"{POOL}count: .inf\n", [(10, "bad-yaml")]),
        (STACK + f"{POOL}<<: text\n", [(10, "bad-yaml")]),
        (STACK.encode() + b"# caf\xe9\n", [(10, "bad-yaml")]),
        (STACK + "# \x00\n", [(10, "bad-yaml")]),
        ("a: &a [*a]", [(1, "bad-yaml")]),
        ("", [(1, "no-clusters")]),
        ("[" * 100_000, [(1, "too-big")]),
        ("#" * (yaml_tree.MAX_BYTES + 1), [(1, "too-big")]),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(20)),
            [(6, "too-big")],
        ),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), [(31, "too-big")]),
    ],
    ids=range(20),
)
def test_findings_are_at_their_lines(write, text, expected):
    assert lines(write(text)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"```yaml\n{STACK}```\n", "fence"), (STACK.replace("cloud: ", "cloud:\xa0"), "no-break space")],
)
def test_text_pasted_from_a_page_gets_its_cause(write, text, cause):
    assert cause in stackfile.load(write(text)).findings[0].message


def given(path, value, is_secret=False):
    """What the program makes of `value` from the engine, beside this file."""
    return GivenClusters(path, path.parent, value, None, is_secret=is_secret, strict=False)


def test_a_missing_file_is_a_finding(tmp_path):
    assert lines(tmp_path / "Pulumi.no.yaml") == [(1, "unreadable")]
    assert given(tmp_path / "Pulumi.no.yaml", {}).parse("nodepools", "dev") == ({}, [])


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ("labels: {a: 1.10}", '"1.10"'),
        ("labels: {a: 007}", '"007"'),
        ("labels: {007: a}", '"007"'),
        ("labels: {a: True}", '"True"'),
        ("tags: {since: 2024-01-01}", '"2024-01-01"'),
        ("revision: 1e3", '"1e3"'),
        ("version: 1.90", '"1.90"'),
        ("taints: [{key: a, value: 1.0, effect: PreferNoSchedule}]", '"1.0"'),
        ("count: 010", "drop the leading zero"),
        ("labels: {a: 1.1, b: 7, c: true, d: yes, e: '007'}", None),
        ("diskGb: 1_00", None),
        ("spot: True", None),
    ],
)
def test_what_pulumi_would_alter_is_refused(write, setting, fix):
    path = write(f"{STACK}{POOL}{setting}\n")
    for found in (stackfile.load(path).findings, given(path, {}).parse("nodepools", "dev")[1]):
        assert [finding.message.endswith(fix) for finding in found] == ([True] if fix else [])


def test_secure_values_are_neither_judged_nor_shown(write):
    secret = "{secure: 'v1:CIPHER'}"
    path = write(
        f"{STACK}{POOL}count: {secret}\n{POOL}taints: [{secret}, 'a b:NoSchedule']\n"
        f"{POOL}aws: {{preScript: {secret}, ssh: {{keyName: {secret}}}, nope: {secret}}}\n"
        f"      name: {secret}\n"
    )
    found = stackfile.load(path).findings
    assert [(f.line, f.code) for f in found] == [(11, "bad-taint"), (12, "unknown-key"), (13, "secret-name")]
    assert "CIPHER" not in repr(found)
    aws = {"preScript": "c", "ssh": {"keyName": "d"}, "nope": "e"}
    pool = {"size": "plain", "count": "a", "taints": ["b", "plain"], "aws": aws}
    assert given(path, {"web": {"pools": {"app": pool}, "name": "f"}}, True).secrets == list("abcdef")


def test_errors_are_raised_together(write):
    loaded = stackfile.load(write(f"{STACK}{POOL}count: x\n{POOL}maxPods: 0\n"))
    with pytest.raises(UserError, match=r"(?s)dev.yaml:10: clusters.web.pools.app.count.*dev.yaml:11"):
        loaded.raise_errors()
    loaded.raise_errors("bad-type", "out-of-range")
