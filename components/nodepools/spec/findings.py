"""What is wrong with an input, in a form that every front end can print."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

KeyPath = tuple[str | int, ...]
Severity = Literal["error", "warning"]
_SEVERAL_LINES = ("refused", "sizes-file")
"""The codes of findings that pass on another error's text. In any other, a line break is the user's."""


class UserError(Exception):
    """A problem that the user can fix. Its text is shown as it is, with no traceback."""


def dotted(path: KeyPath) -> str:
    """`("shop", "pools", "app", "taints", 0)` as `shop.pools.app.taints[0]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


@dataclass(frozen=True)
class Finding:
    """One mistake. `path` starts at a cluster's key; `message` has the value given and the fix."""

    severity: Severity
    code: str
    path: KeyPath
    message: str

    def __str__(self) -> str:
        """Safe to print, whatever the user's keys and values hold."""
        from nodepools.spec.hints import printable  # That module imports this one.

        message = printable(self.message, keep="\n" if self.code in _SEVERAL_LINES else "")
        return f"{printable(dotted(('clusters', *self.path)))}: {message}"


class ConfigError(UserError):
    """Every error in a config, at once."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = [finding for finding in findings if finding.severity == "error"]
        lines = "".join(f"\n  - {finding}" for finding in self.findings)
        super().__init__(f"nodepools:clusters cannot be deployed, and nothing was changed:{lines}")
