"""How a kubeconfig signs in to DOKS without holding the account's token.

The Kubernetes provider runs the plugin from state, also for a refresh or a destroy on another machine. So
it needs only the system's shell: no doctl, no Python, and no path of the machine that deployed.
"""

import base64
import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from nodepools.run.report import PROJECT_DIR

_API_VERSION = "client.authentication.k8s.io/v1beta1"
NO_TOKEN = "there is no DigitalOcean token; set DIGITALOCEAN_TOKEN"
_CREDENTIAL = json.dumps({"apiVersion": _API_VERSION, "kind": "ExecCredential", "status": {"token": "%s"}})

# A file backend cannot be read at the moment when the engine saves a resource, hence the attempts.
_SH = f"""set -f
token=
[ -z "$1" ] || for attempt in 1 2 3 4 5; do
  token=$(pulumi config get digitalocean:token --stack "$1" --cwd "${{{PROJECT_DIR}:-.}}" \\
    --non-interactive 2>/dev/null) && break
done
set -- ${{token:-${{DIGITALOCEAN_TOKEN:-$DIGITALOCEAN_ACCESS_TOKEN}}}}
[ -n "$1" ] || {{ echo '{NO_TOKEN}' >&2; exit 1; }}
printf '{_CREDENTIAL}' "$1"
"""
_POWERSHELL = f"""$token = @($env:DIGITALOCEAN_TOKEN, $env:DIGITALOCEAN_ACCESS_TOKEN) -match '\\S'
if (-not $token) {{ [Console]::Error.WriteLine('{NO_TOKEN}'); exit 1 }}
'{_CREDENTIAL}'.Replace('%s', $token[0].Trim())
"""

User = dict[str, Any]


def _plugin(command: str, *arguments: str) -> User:
    return {"exec": {"apiVersion": _API_VERSION, "command": command, "args": list(arguments)}}


def with_doctl(cluster_id: str) -> User:
    """For people, who each sign in as themselves."""
    command = ("kubernetes", "cluster", "kubeconfig", "exec-credential", "--version=v1beta1", cluster_id)
    return _plugin("doctl", *command)


def at_run_time(stack: str = "") -> User:
    """Reads the token from the config of `stack`, if one is given, or else from the environment.

    On Windows it reads only the environment.
    """
    if os.name == "nt":
        script = base64.b64encode(_POWERSHELL.encode("utf-16-le")).decode()
        return _plugin("powershell", "-NoProfile", "-NonInteractive", "-EncodedCommand", script)
    return _plugin("sh", "-c", _SH, "nodepools", stack)


def finds(token: str, user: User, environment: Mapping[str, str]) -> bool:
    """Whether the plugin comes to this token."""
    plugin = user["exec"]
    try:
        done = subprocess.run(
            [plugin["command"], *plugin["args"]],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        return bool(json.loads(done.stdout)["status"]["token"] == token)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return False
