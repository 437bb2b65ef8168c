"""No text of the user's can steer a terminal through a finding or an error. Seeded."""

import json
import random
import re
from contextlib import chdir

import pulumi
import pytest

from nodepools.spec import ConfigError, UserError, catalog, parse_clusters, stackfile
from nodepools_cli.main import main
from tests.support.mocks import run_program
from tests.support.stacks import cluster
from tests.validate.cases import CASES
from tests.validate.paths import KEYS, existing_paths, put

HOSTILE = [
    "\x1b[2J",
    "\x00",
    "\x07",
    "\x08",
    "\r",
    "\nFORGED",
    "\x7f",
    "\x85",
    "\x9b",
    "\u202e",
    "\u2066",
    "\u2028",
]
RAW = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\nFORGED")


def stacks(seed, number):
    """Stacks with such text in keys, inside values, and at keys that they could have."""
    chance = random.Random(seed)
    for cloud, changes, _ in chance.choices([case for case in CASES if len(case[1]) < 300], k=number):
        raw = {"c": cluster(cloud, changes)}
        for _ in range(chance.randint(1, 3)):
            text, parent = chance.choice(HOSTILE), raw
            *above, last = chance.choice(list(existing_paths(raw)))
            for part in above:
                parent = parent[part]
            if isinstance(last, str) and chance.random() < 0.4:
                parent[last + text] = parent.pop(last)
            elif isinstance(value := parent[last], str):
                at = chance.choice([0, len(value), chance.randint(0, len(value))])
                parent[last] = value[:at] + text + value[at:]
            elif isinstance(entry := next(iter(raw.values())), dict):
                put(entry, chance.choice(KEYS), chance.choice([f"a{text}", [f"a{text}"], {text: text}]))
        yield raw


@pytest.mark.parametrize("number", [60, pytest.param(5000, marks=pytest.mark.exhaustive)])
def test_findings_and_the_error_that_lists_them(number):
    escaped = 0
    for raw in stacks(seed=1, number=number):
        found = findings_of(raw)
        text = "\n".join([*map(str, found), str(ConfigError(found))])
        assert not RAW.search(text), raw
        escaped += "\\" in text
    assert escaped > number / 2


def findings_of(raw):
    return parse_clusters(raw, "nodepools", "dev")[1]


@pytest.mark.slow
def test_the_programs_error():
    broken = [
        raw for raw in stacks(seed=2, number=25) if any(f.code == "unknown-key" for f in findings_of(raw))
    ]
    assert len(broken) > 3
    for raw in broken:
        with pytest.raises(pulumi.RunError) as raised:
            run_program(raw)
        assert not RAW.search(str(raised.value)), raw


@pytest.mark.slow
def test_validate_and_the_errors_about_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index, raw in enumerate(stacks(seed=3, number=45)):
        hostile = HOSTILE[index % len(HOSTILE)].replace("\x00", "")
        path = tmp_path / f"Pulumi.a{hostile}.yaml"
        text = json.dumps({"config": {"nodepools:clusters": raw}}, ensure_ascii=index % 5 > 0)
        twice = json.dumps(f"a{hostile}")
        path.write_text(f"{text[:-1]}, {twice}: 1, {twice}: 2}}")
        assert main(["validate", str(path), "--format", ("text", "github", "json")[index % 3]]) == 1
        with pytest.raises(UserError) as raised:
            stackfile.load(path).raise_errors()
        assert not RAW.search("".join(capsys.readouterr()) + str(raised.value)), raw


def test_the_sizes_file(tmp_path):
    (tmp_path / catalog.OWN_FILE).write_text(json.dumps({"aws": {text: {text: text} for text in HOSTILE}}))
    with chdir(tmp_path):
        text = str(ConfigError(findings_of({"c": cluster("aws")})))
    assert text.count(catalog.OWN_FILE) == len(HOSTILE) and not RAW.search(text)
