"""OpenTofu with the real Terraform providers, offline, and a moto server on loopback to apply against."""

import base64
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from nodepools_sandbox import tools

OPENTOFU = "opentofu==1.11.5"
PROVIDERS = {"aws": "6.46.0", "azurerm": "4.74.0"}
MOTO_ACCOUNT = "111122223333"
_SERVICES = ("autoscaling", "cloudwatchlogs", "ec2", "eks", "iam", "kms", "ssm", "sts")
# On a busy machine, AWS's Go SDK can close a connection just after it has read the response's headers, and
# then fail with "use of closed network connection". So moto sends the headers and a short body in one write.
_MOTO_SERVER = "from moto import server; server.MotoRequestHandler.wbufsize = -1; server.main()"


def _offline(home):
    """An environment with dummy credentials, in which anything but loopback meets a closed port."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "ARM_PROVIDER_ENHANCED_VALIDATION": "false",  # It would ask Azure for its regions.
        "CHECKPOINT_DISABLE": "1",
        "GOGC": "400",  # The providers spend most of their start collecting garbage.
        "HTTP_PROXY": "http://127.0.0.1:1",
        "HTTPS_PROXY": "http://127.0.0.1:1",
        "NO_PROXY": "127.0.0.1,localhost",
    }


def _plugin_folder(provider):
    prefix = tools.ensure(f"terraform-provider-{provider}=={PROVIDERS[provider]}")
    return next((prefix / "plugins").rglob(f"terraform-provider-{provider}_*")).parent


class Tofu:
    """Runs OpenTofu in `folder`. It needs no `init`; a config with local modules needs `run("get")`."""

    def __init__(self, folder, providers=("aws",)):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        # Unlike a mirror, overrides spare every command the hashing of a provider of over a gigabyte.
        overrides = "\n".join(f'"hashicorp/{name}" = "{_plugin_folder(name)}"' for name in providers)
        settings = self.folder / ".tofurc"
        settings.write_text(f"provider_installation {{\ndev_overrides {{\n{overrides}\n}}\n}}\n")
        self._env = _offline(self.folder) | {
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_IN_AUTOMATION": "1",
            "PATH": f"{self.folder}{os.pathsep}{os.defpath}",  # For the stand-in for `az`.
        }

    def write(self, config, name="main"):
        """Write a dict as Terraform's JSON syntax, or text as HCL."""
        if isinstance(config, str):
            (self.folder / f"{name}.tf").write_text(config)
        else:
            (self.folder / f"{name}.tf.json").write_text(json.dumps(config, indent=1))

    def run(self, *args, check=True):
        """Standard output. With `check`, a failure raises with all that OpenTofu said."""
        command = [tools.ensure(OPENTOFU) / "bin/tofu", *args]
        done = subprocess.run(
            command, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def schemas(self):
        """Each resource type's schema block, for the providers that the config uses."""
        providers = json.loads(self.run("providers", "schema", "-json"))["provider_schemas"].values()
        return {
            kind: each["block"] for found in providers for kind, each in found["resource_schemas"].items()
        }

    def validate(self):
        """The providers' diagnostics: dicts with `severity`, `summary`, `detail` and often `address`."""
        return json.loads(self.run("validate", "-json", check=False))["diagnostics"]

    def apply(self):
        self.run("apply", "-auto-approve", "-input=false", "-no-color", "-parallelism=100")

    def plan(self, *args):
        """The plan, as `tofu show -json` prints it."""
        self.run("plan", "-out=plan", "-input=false", "-no-color", "-concise", *args)
        return json.loads(self.run("show", "-json", "plan"))

    def write_state(self, state):
        (self.folder / "terraform.tfstate").write_text(json.dumps(state))

    def state(self):
        return json.loads((self.folder / "terraform.tfstate").read_text())

    def show(self):
        """The state, as `tofu show -json` prints it."""
        return json.loads(self.run("show", "-json"))


def aws_provider(url, region="us-east-1"):
    """A block for `{"provider": {"aws": ...}}` that talks to the moto server at `url`."""
    return {
        "region": region,
        "skip_metadata_api_check": "true",
        "max_retries": 3,  # For a long response, which can still meet the race that _MOTO_SERVER avoids.
        "endpoints": [dict.fromkeys(_SERVICES, url)],
    }


def azure_provider(tofu):
    """A block for `{"provider": {"azurerm": ...}}` that plans offline, signed in by a stand-in `az`."""
    nobody = "00000000-0000-0000-0000-000000000000"
    claims = base64.urlsafe_b64encode(json.dumps({"oid": nobody, "tid": nobody, "appid": nobody}).encode())
    answers = {  # One answer serves `az version` and each `az account` command.
        "azure-cli": "2.80.0",
        "id": nobody,
        "isDefault": True,
        "tenantId": nobody,
        "user": {"name": "nobody", "type": "user"},
        "accessToken": f"e30.{claims.decode().rstrip('=')}.unsigned",
        "tokenType": "Bearer",
        "expiresOn": "2099-01-01 00:00:00.000000",
    }
    az = tofu.folder / "az"
    answer = json.dumps(answers)
    az.write_text(f"#!/bin/sh\nif [ \"$2\" = list ]; then echo '[{answer}]'; else echo '{answer}'; fi\n")
    az.chmod(0o700)
    return {
        "features": {},
        "subscription_id": nobody,
        "use_cli": True,
        "use_msi": False,
        "resource_provider_registrations": "none",
    }


@contextmanager
def moto_server(home, **env):
    """Yield the URL of an empty moto server that knows AWS's managed IAM policies."""
    settings = {"MOTO_IAM_LOAD_MANAGED_POLICIES": "true", "MOTO_ACCOUNT_ID": MOTO_ACCOUNT, **env}
    log = Path(home) / "moto.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            # It picks its own port: one that is free now can be another test's by the time moto has loaded.
            [sys.executable, "-c", _MOTO_SERVER, "--host", "127.0.0.1", "--port", "0"],
            env=_offline(home) | settings,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 120
        while not (address := re.search(r"Running on (http://127.0.0.1:\d+)", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield address[1]
    finally:
        server.kill()
        server.wait()
