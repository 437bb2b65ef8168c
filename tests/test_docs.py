"""The manual's config, commands, programs and links work."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from nodepools.spec import stackfile
from nodepools_cli.parser import build_parser
from tests.support.mocks import ROOT, clusters_of, run_program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    parts = [part for line in lines for part in re.split(r" (?:&&|\|) ", line.split(" > ")[0])]
    return [shlex.split(part, comments=True)[1:] for part in parts if part.startswith("nodepools ")]


def test_every_stack_is_valid_and_builds(tmp_path):
    stacks = [text for page in PAGES for text in blocks(page, "yaml") if "nodepools:clusters" in text]
    stacks = [text for text in stacks if "nodepools:extends" not in text]  # test_extends.py has those.
    assert len(stacks) >= 3
    for text in stacks:
        (path := tmp_path / "Pulumi.dev.yaml").write_text(text)
        stackfile.load(path).raise_errors()
        if "existing: true" not in text:
            assert any(item.type == "nodepools:index:Pool" for item in run_program(clusters_of(path)))


def test_every_command_parses():
    found = [arguments for page in PAGES for arguments in commands(page)]
    assert len(found) > 20
    for arguments in found:
        assert build_parser(arguments[:1]).parse_args(arguments).subcommand == arguments[0]


def test_the_programs_in_the_transformations_and_python_pages_run():
    (own,), (hatch,) = (
        blocks(ROOT / "docs" / name, "python") for name in ("python.md", "transformations.md")
    )
    assert "kubernetes:core/v1:Namespace" in {item.type for item in run_program({}, lambda: exec(own, {}))}
    sent = run_program(clusters_of(ROOT / "examples/aks-tiers.yaml"), lambda: exec(hatch, {}))
    assert [item.inputs["messageOfTheDay"] for item in sent if item.type.endswith("AgentPool")] == [
        "SGVsbG8="
    ] * 3


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.engine
@pytest.mark.exhaustive
def test_the_sandbox_pages_commands_and_program_run(rig):
    shutil.copy(ROOT / "Pulumi.dev.yaml", rig.folder)
    page = ROOT / "docs/sandbox.md"
    runs = [["-m", "nodepools_cli", *arguments] for arguments in commands(page)]
    printed = ""
    for arguments in [*runs, *(["-c", program] for program in blocks(page, "python"))]:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        printed += done.stdout
    assert all(node in printed for node in rig.pools("aks-dev")["system"].nodes)
    assert rig.pools("aks-dev")["app"].count == 3
