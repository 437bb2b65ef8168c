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


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Replace this process's environment. The Automation API would pass real credentials on from it."""
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class Project:
    """A context manager. With `sandbox`, this process's environment is the sandbox's while it is open.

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
        self._files = stack_files(self.directory)
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if self._wants_sandbox:
            self.sandbox = self._exit.enter_context(open_sandbox(self.directory))
            self._exit.enter_context(_environment(self.sandbox.env))
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.__exit__(*error)  # type: ignore[arg-type]

    def stacks(self) -> list[str]:
        """The names of the stacks that have a file."""
        return list(self._files)

    def stack(self, name: str) -> Stack:
        """`name` may have an organisation in front, as in `acme/prod`."""
        short = name.rpartition("/")[2]
        self._files[short] = stack_file(self.directory, name)
        command = self._command
        if self.sandbox:
            name = short
        progress = self._progress or (lambda stack, line: None)
        return Stack(
            name,
            *self._load(short),
            command,
            lambda line: progress(name, line),
            sandbox=self.sandbox is not None,
            _tell=partial(self._on_progress, name) if self._on_progress else None,
            _reload=partial(self._load, short),
        )

    def _load(self, stack: str) -> tuple[Path, StackFile]:
        """The folder that the engine runs in, and the stack's config, as both are now."""
        config = stackfile.load(Path(os.path.relpath(self._files[stack])))
        if not self.sandbox:
            return self.directory, config
        # Pulumi could not read such a file either, and would say so less clearly.
        if not config.clusters:
            config.raise_errors("no-clusters", policy_config.ERROR_CODE)
        with _as_user_error():
            return self.sandbox.workspace(self.directory, stack), config

    @cached_property
    def _command(self) -> automation.PulumiCommand:
        if not (self.sandbox or shutil.which("pulumi")):
            raise UserError(
                "pulumi is not on PATH; install it (https://www.pulumi.com/docs/install/), or try "
                "--sandbox, which brings its own"
            )
        root = None
        if self.sandbox:
            with _as_user_error():
                root = str(self.sandbox.pulumi_root)
        try:
            return automation.PulumiCommand(root=root)
        except (automation.InvalidVersionError, subprocess.CalledProcessError, OSError) as error:
            which = "the sandbox's pulumi" if self.sandbox else "the pulumi on PATH"
            raise UserError(f"{which} cannot be used: {error}") from None
