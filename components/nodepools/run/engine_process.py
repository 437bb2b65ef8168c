"""The `pulumi` process that runs this program.

Pulumi's protocol does not tell a program whether it runs for `up`, `refresh` or `destroy`, nor whether
the run is targeted or refreshes first. The engine's command line does. Use this module through
`nodepools.run.engine`.
"""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, zip_longest
from pathlib import Path, PurePath
from typing import Any

import psutil

from nodepools.run import engine_flags
from nodepools.spec.config_file import project_setting

_NOT_UPDATES = {"refresh", "destroy", "down", "dn"}
_TARGETING = ("target", "target-replace", "exclude")
_ENGINE = re.compile(r"pulumi(?!-language-|-analyzer-).*")
_TRUE = ("1", "t", "true")
_NO_OPTION_VARIABLES_BEFORE = (3, 199)
_EXPORT_ATTEMPTS = 4


class ExportError(Exception):
    """`pulumi stack export` failed."""


@dataclass(frozen=True)
class EngineProcess:
    """How the engine was started. The defaults stand for an engine that cannot be seen from here."""

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    executable: str = "pulumi"
    directory: str | None = None
    pid: int | None = None

    @property
    def is_update(self) -> bool:
        """True when in doubt: an update that took itself for a refresh would delete pools undrained."""
        return engine_flags.subcommand(self.arguments) not in _NOT_UPDATES

    @property
    def holds_lock(self) -> bool:
        """`pulumi up` does during its own preview too. If the engine has died, what we found is its heir."""
        is_engine = "pulumi" in PurePath(self.executable).name
        return is_engine and engine_flags.subcommand(self.arguments) not in ("preview", "pre")

    @property
    def is_targeted(self) -> bool:
        return any(map(self._option, _TARGETING))

    @property
    def is_inline(self) -> bool:
        """Whether the program runs in the process of an Automation API caller."""
        return bool(engine_flags.values(self.arguments, "client"))

    @property
    def policy_packs(self) -> dict[Path, Path | None]:
        """The folder of each --policy-pack, with its --policy-pack-config."""
        packs, configs = (
            [Path(self.directory or "", item) for value in self._option(name) for item in value.split(",")]
            for name in ("policy-pack", "policy-pack-config")
        )
        return {pack.resolve(): config for pack, config in zip_longest(packs, configs[: len(packs)])}

    @property
    def config_file(self) -> Path | None:
        """What --config-file puts in place of the stack's own file."""
        given = self._option("config-file")
        return Path(self.directory or "", given[-1]) if given and given[-1] else None

    def replaces(self, urn: str) -> bool:
        """Whether --replace or --target-replace names it. `*` stands for text with no colon, `**` for any."""
        given = [*self._option("replace"), *self._option("target-replace")]
        patterns = (re.escape(item).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for item in given)
        return any(re.fullmatch(pattern, urn) for pattern in patterns)

    @property
    def refreshes(self) -> bool:
        """Whether the engine reads the cloud before it updates. The flag overrides the project's option."""
        if (given := self._option("refresh")) and given[-1]:
            return given[-1].lower() in _TRUE
        return project_setting(Path(self.directory or ""), "options", "refresh") == "always"

    def _option(self, name: str) -> list[str]:
        """A flag's values: those of its variable, and then those of the command line."""
        variable = self.environment.get(f"PULUMI_OPTION_{name.upper().replace('-', '_')}")
        first = variable.split(",") if variable and self._reads_option_variables else []
        return [*first, *engine_flags.values(self.arguments, name)]

    @cached_property
    def _reads_option_variables(self) -> bool:
        """True when in doubt, as a run that took itself for whole could drain a pool that then stays."""
        try:
            printed = self._run("version").stdout.decode(errors="replace")
        except OSError:
            return True
        version = re.match(r"v?(\d+)\.(\d+)", printed)
        return not version or (int(version[1]), int(version[2])) >= _NO_OPTION_VARIABLES_BEFORE

    @property
    def skips_checkpoints(self) -> bool:
        return self.environment.get("PULUMI_SKIP_CHECKPOINTS", "").lower() in ("1", "true")

    def export(self, stack: str, *, show_secrets: bool) -> list[dict[str, Any]]:
        """The resources in the stack's state, less those that have been replaced and await deletion."""
        command = ["stack", "export", f"--stack={stack}", *(["--show-secrets"] if show_secrets else [])]
        # A file backend cannot be read at the moment when the engine saves a resource.
        for attempt in range(_EXPORT_ATTEMPTS):
            time.sleep(attempt / 4)
            try:
                result = self._run(*command)
                if result.returncode == 0:
                    resources = (json.loads(result.stdout).get("deployment") or {}).get("resources") or []
                    return [resource for resource in resources if not resource.get("delete")]
            except (OSError, ValueError) as error:
                raise ExportError(str(error)) from None
        raise ExportError(result.stderr.decode(errors="replace").strip())

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        # Those variables hold flags that were meant for the running command.
        env = {name: text for name, text in self.environment.items() if not name.startswith("PULUMI_OPTION_")}
        return subprocess.run(
            [self.executable, *arguments, "--non-interactive"],
            cwd=self.directory,
            env=env | {"PULUMI_SKIP_UPDATE_CHECK": "true"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )


def find(stack: str) -> EngineProcess | None:
    """None under Pulumi's mocks, or if the system hides other processes, or if several could be the one."""
    try:
        found = list(_candidates(stack))
        if len(found) > 1:  # While the engine starts a plugin, its fork has the same command line.
            found = list(_candidates(stack))
        return _describe(found[0]) if len(found) == 1 else None
    except (psutil.Error, OSError):
        return None


def find_above() -> EngineProcess | None:
    """For a policy pack, which the engine starts through a script or a language host."""
    try:
        parents = psutil.Process().parents()
        return next((_describe(each) for each in parents if _ENGINE.fullmatch(_program(each))), None)
    except (psutil.Error, OSError):
        return None


def _describe(engine: psutil.Process) -> EngineProcess:
    return EngineProcess(engine.cmdline()[1:], engine.environ(), engine.exe(), engine.cwd(), engine.pid)


def _program(process: psutil.Process) -> str:
    return PurePath(next(iter(_command_line(process)), "")).stem


def _candidates(stack: str) -> Iterator[psutil.Process]:
    this = psutil.Process()
    # The engine starts the language host, which starts the program.
    for child, parent in pairwise(this.parents()):
        if _program(child) == "pulumi-language-python":
            yield parent
            break
    # For an inline program of the Automation API, this process starts the engine.
    for child in this.children(recursive=True):
        words = _command_line(child)
        stacks = [value.rpartition("/")[2] for flag, value in pairwise(words) if flag == "--stack"]
        if stack in stacks and any(word.startswith("--client=") for word in words):
            yield child


def _command_line(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:  # It has ended, or is another user's.
        return []
