"""Azure. The token comes from Pulumi's provider, so the look and the deployment cannot differ in identity."""

import json
import os
import sys
import time

import requests
import yaml

from tests.live.clouds import rest
from tests.live.project import STACK
from tests.live.stack import TAG, cluster_of, setting

_PROGRAM = """\
import json
from pathlib import Path

from pulumi_azure_native import authorization

subscription = authorization.get_client_config().subscription_id
Path("answer.json").write_text(json.dumps([subscription, authorization.get_client_token().token]))
"""
_TOKEN_SECONDS = 240  # The Azure CLI may hand out one that has only five minutes left.
_SANDBOX_TOKEN_SECONDS = 30  # Its hour lasts a minute.
_SOVEREIGN = {"china": "https://management.chinacloudapi.cn", "usgov": "https://management.usgovcloudapi.net"}


def _resource_manager():
    if host := os.environ.get("ARM_METADATA_HOSTNAME"):
        url = f"https://{host.removeprefix('https://')}/metadata/endpoints?api-version=2022-09-01"
        return requests.get(url, timeout=60).json()["resourceManager"].rstrip("/")
    cloud = (os.environ.get("ARM_ENVIRONMENT") or os.environ.get("AZURE_ENVIRONMENT", "")).lower()
    return next((url for part, url in _SOVEREIGN.items() if part in cloud), "https://management.azure.com")


class Account:
    def __init__(self, record, project, privacy):
        self._name, self._project, self._privacy = record.name, project, privacy
        self._subscription = setting(cluster_of(record.config), "azure.subscriptionId")
        self._token, self._expires = "", 0
        self._token_seconds = _SANDBOX_TOKEN_SECONDS if record.sandbox else _TOKEN_SECONDS

    def sign_in(self):
        found = self._get("", version="2022-12-01")
        self._privacy.hide(found["displayName"], instead="<name>")
        return self._subscription, f"Azure subscription {found['displayName']} ({self._subscription})"

    def resources(self):
        """Both resource groups have the run's name in theirs. The nodes' holds all that AKS makes."""
        groups = [
            each["name"] for each in self._list("/resourcegroups") if self._name in each["name"].lower()
        ]
        tagged = self._list("/resources", **{"$filter": f"tagName eq '{TAG}' and tagValue eq '{self._name}'"})
        return [f"resource group {name}" for name in groups] + [f"{e['type']} {e['name']}" for e in tagged]

    def sweep(self):
        """AKS deletes its own."""
        return []

    def _list(self, path, **query):
        page = self._get(path, **query)
        found = page["value"]
        while page.get("nextLink"):
            page = rest.call("GET", page["nextLink"], self._token)
            found += page["value"]
        return found

    def _get(self, path, version="2022-09-01", **query):
        if time.time() > self._expires:
            self._ask_provider()
        url = f"{_resource_manager()}/subscriptions/{self._subscription}{path}"
        return rest.call("GET", url, self._token, **query, **{"api-version": version})

    def _ask_provider(self):
        """Preview a program that makes nothing."""
        folder = self._project.private / "sign-in"
        folder.mkdir(exist_ok=True)
        (folder / "__main__.py").write_text(_PROGRAM)
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (folder / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "sign-in", "runtime": runtime}))
        if not (folder / f"Pulumi.{STACK}.yaml").exists():
            self._project.pulumi("stack", "select", "--create", cwd=folder).check()
        chosen = {"ARM_SUBSCRIPTION_ID": self._subscription} if self._subscription else {}
        self._project.pulumi("preview", cwd=folder, env=chosen).check()
        subscription, self._token = json.loads((folder / "answer.json").read_text())
        (folder / "answer.json").unlink()
        self._privacy.hide(self._token)
        self._subscription = self._subscription or subscription
        self._expires = time.time() + self._token_seconds
        # A later `az account set`, in another terminal, must not take the run elsewhere.
        self._project.env["ARM_SUBSCRIPTION_ID"] = self._subscription
