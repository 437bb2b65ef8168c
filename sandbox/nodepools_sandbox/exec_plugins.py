"""Runs a kubeconfig's `exec` entry as a provider would: in the provider's folder and environment."""

import json
import subprocess
from dataclasses import dataclass, field

from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.props import Props


@dataclass
class PluginProcess:
    """The process that the engine started for a provider."""

    directory: str | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    _tokens: dict[tuple[str, ...], str] = field(default_factory=dict, repr=False)

    def token(self, plugin: Props) -> str:
        """Like client-go, it keeps a token that has no expiry for as long as the process lives."""
        command = (plugin["command"], *plugin.get("args", ()))
        if command not in self._tokens:
            added = {item["name"]: item["value"] for item in plugin.get("env", ())}
            done = subprocess.run(
                command,
                cwd=self.directory,
                env=self.environment | added,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            try:
                self._tokens[command] = json.loads(done.stdout)["status"]["token"]
            except (ValueError, KeyError):
                reason = f"exec: executable {command[0]} failed with exit code {done.returncode}"
                raise CloudError(0, "Unreachable", f"getting credentials: {reason}: {done.stderr}") from None
        return self._tokens[command]
