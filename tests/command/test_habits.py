"""What people expect of any command: a version, examples, completion, suggestions and defaults."""

import argparse
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from nodepools_cli.main import main
from nodepools_cli.parser import COMMANDS, build_parser

NODEPOOLS = [sys.executable, "-m", "nodepools_cli"]


def parsers(parser):
    yield parser
    for action in parser._actions:
        for child in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from parsers(child)


def stopped(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    return caught.value.code, "".join(capsys.readouterr())


def test_version(capsys):
    assert stopped(capsys, "--version") == (0, f"nodepools {metadata.version('nodepools')}\n")


def test_every_help_has_an_example_that_parses():
    root = build_parser(list(COMMANDS))
    for parser in parsers(root):
        examples = re.findall(r"(?m)^  (nodepools .*)", parser.format_help().partition("examples:")[2])
        assert examples and all(line.startswith(parser.prog) for line in examples), parser.prog
        for line in examples:
            assert "--help" in line or root.parse_args(shlex.split(line)[1:]).run


@pytest.mark.parametrize(
    ("word", "fix"),
    [("pln", "did you mean plan?"), ("apply", "did you mean up?"), ("xyzzy", "`nodepools --help` lists")],
)
def test_a_mistyped_command_gets_a_suggestion(capsys, word, fix):
    status, said = stopped(capsys, word, "--stack", "dev")
    assert status == 2 and f"there is no command '{word}'; {fix}" in said


@pytest.mark.parametrize(
    "command",
    ["plan", "up -y", "destroy -y", "status", "nodes", "nodes replace a -y", "drift", "outdated",
     "recover -y", "kubeconfig", "sandbox exec true"],
)  # fmt: skip
def test_one_of_several_stacks_must_be_named(pulumi, capsys, command):
    shutil.copy("Pulumi.dev.yaml", "Pulumi.prod.yaml")
    status, said = stopped(capsys, *command.split())
    assert status == 2 and said.endswith("choose a stack with --stack: dev, prod\n")
    assert not pulumi.calls("preview") + pulumi.calls("export")


@pytest.mark.parametrize("command", ["status", "kubeconfig"])
def test_the_only_stack_need_not_be_named(pulumi, capsys, command):
    left_out = main([command]), capsys.readouterr()
    assert pulumi.calls("preview") + pulumi.calls("export")
    assert left_out == (main([command, "--stack", "dev"]), capsys.readouterr())


@pytest.mark.parametrize(
    ("line", "offered"),
    [("pl", "plan"), ("plan --form", "--format"), ("plan --format m", "markdown"), ("up -s ", "dev")],
)
def test_completion_in_bash(pulumi, tmp_path, line, offered):
    program = tmp_path / "nodepools"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(NODEPOOLS)} "$@"\n')
    program.chmod(0o755)
    script = """
        eval "$(nodepools completion bash)"
        COMP_LINE=$0 COMP_POINT=${#0}
        $(complete -p nodepools | sed 's/.*-F //; s/ .*//') nodepools
        echo "${COMPREPLY[@]}"
    """
    done = subprocess.run(["bash", "-c", script, f"nodepools {line}"], capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(monkeypatch, no_color):
    from nodepools_cli.render.terminal import console, text

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    reader, writer = pty.openpty()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(writer, "w") as terminal:
        console(terminal).print(text("blocked", "red"))
        assert (b"\x1b[31m" in screen.read(100)) == (not no_color)


def test_init_in_the_current_folder_names_it(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "shop").mkdir()
    monkeypatch.chdir(folder)
    assert main(["init", ".", "--cloud", "doks"]) == 0
    said = capsys.readouterr().out
    assert f"Made a project in {folder}. " in said and "  cd " not in said
    assert 'name: "shop"' in Path("Pulumi.yaml").read_text()
