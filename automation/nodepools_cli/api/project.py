"""A Pulumi project on disk, against the user's clouds or the sandbox."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pulumi import automation

from nodepools.run.progress import Progress
from nodepools.spec import UserError, catalog, policy_config, stackfile
from nodepools.spec.stackfile import StackFile
from nodepools_cli.api.cancellation import Pulumi
from nodepools_cli.api.stack import Stack
from nodepools_cli.project_files import stack_file, stack_files

if TYPE_CHECKING:
    from nodepools_sandbox import Sandbox


@contextmanager
def open_sandbox(directory: Path) -> Iterator["Sandbox"]:
    try:
        from nodepools_sandbox import Sandbox
    except ImportError as error:
        raise UserError(
            f"the sandbox needs {error.name}; install nodepools with its `sandbox` extra"
        ) from None
    root = directory / os.environ.get("NODEPOOLS_SANDBOX_DIR", ".sandbox")
    with _as_user_error(), Sandbox(root, catalog.DATA) as sandbox:
        yield sandbox


@contextmanager
def _as_user_error() -> Iterator[None]:
    from nodepools_sandbox import SandboxError

    try:
        yield
    except SandboxError as error:
        raise UserError(str(error)) from None


class Project:
    """A context manager. With `sandbox`, what its stacks start has `sandbox.env` for its environment.

    `progress` gets a stack's name and a line, from any thread.
    """

    def __init__(
        self,
        directory: Path | str = ".",
        *,
        sandbox: bool = False,
        progress: Callable[[str, str], None] | None = None,
        _on_progress: Callable[[str, Progress], None] | None = None,
    ) -> None:
        self._on_progress = _on_progress
        self.directory = Path(directory).resolve()
        self.sandbox: Sandbox | None = None
        self._wants_sandbox, self._progress = sandbox, progress
        stack_files(self.directory)  # Raises if the folder is no project.
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if self._wants_sandbox:
            self.sandbox = self._exit.enter_context(open_sandbox(self.directory))
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.__exit__(*error)  # type: ignore[arg-type]

    def stacks(self) -> list[str]:
        """The names of the stacks that have a file."""
        return list(stack_files(self.directory))

    def stack(self, name: str) -> Stack:
        """`name` may have an organisation in front, as in `acme/prod`."""
        short = name.rpartition("/")[2]
        load = partial(self._load, short, stack_file(self.directory, name))
        if self.sandbox:
            name = short
        progress = self._progress or (lambda stack, line: None)
        return Stack(
            name,
            load,
            self._pulumi,
            lambda line: progress(name, line),
            sandbox=self.sandbox is not None,
            tell=partial(self._on_progress, name) if self._on_progress else None,
        )

    def _load(self, stack: str, file: Path) -> tuple[Path, StackFile]:
        """The folder that the engine runs in, and the stack's config, as both are now."""
        config = stackfile.load(Path(os.path.relpath(file)))
        if not self.sandbox:
            return self.directory, config
        # Pulumi could not read such a file either, and would say so less clearly.
        if not config.clusters:
            config.raise_errors("no-clusters", policy_config.ERROR_CODE)
        with _as_user_error():
            return self.sandbox.workspace(self.directory, stack), config

    @cached_property
    def _pulumi(self) -> Pulumi:
        try:
            if self.sandbox:
                with _as_user_error():
                    return Pulumi(str(self.sandbox.pulumi_root / "bin" / "pulumi"), self.sandbox.env)
            if shutil.which("pulumi"):
                return Pulumi("pulumi", os.environ)
        except (automation.InvalidVersionError, subprocess.CalledProcessError, OSError) as error:
            which = "the sandbox's pulumi" if self.sandbox else "the pulumi on PATH"
            raise UserError(f"{which} cannot be used: {error}") from None
        raise UserError(
            "pulumi is not on PATH; install it (https://www.pulumi.com/docs/install/), or try "
            "--sandbox, which brings its own"
        )
