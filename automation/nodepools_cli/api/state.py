"""Reading a stack's exported state."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from nodepools import clouds
from nodepools.discovery import names
from nodepools.kube.credential import Credential
from nodepools.provider_settings import decoded
from nodepools.run.report import PROJECT_DIR
from nodepools.spec import UserError
from nodepools_cli.api.events import resource_name, short_name

KUBERNETES_PROVIDER = "pulumi:providers:kubernetes"


def _revealed(value: Any) -> Any:
    """A value in the clear. An export holds a secret as an object, with its JSON under `plaintext`."""
    return json.loads(value["plaintext"]) if isinstance(value, dict) and "plaintext" in value else value


def _in_project(kubeconfig: str, folder: Path) -> str:
    """Tell a plugin that reads the project's files where those are."""
    if PROJECT_DIR not in kubeconfig:
        return kubeconfig
    config = json.loads(kubeconfig)
    plugin = config["users"][0]["user"]["exec"]
    plugin["env"] = [*plugin.get("env", ()), {"name": PROJECT_DIR, "value": str(folder)}]
    return json.dumps(config)


def _proxy(server: str, environment: Mapping[str, str]) -> str:
    """The proxy that this environment names for a server. Empty if there is none."""
    url = urlsplit(server)
    if url.hostname in environment.get("NO_PROXY", "").split(","):
        return ""
    return environment.get(f"{url.scheme.upper()}_PROXY", "")


def _confined(kubeconfig: str, environment: Mapping[str, str]) -> str:
    """Make a client in this process behave as if `environment` were the process's.

    It would take our proxy, and hand our variables to a credential plugin. A kubeconfig can overrule both.
    """
    config = yaml.safe_load(kubeconfig)
    for cluster in config["clusters"]:
        cluster["cluster"].setdefault("proxy-url", _proxy(cluster["cluster"]["server"], environment))
    withheld = sorted(os.environ.keys() - environment.keys())
    for user in config["users"]:
        if plugin := user["user"].get("exec"):
            own = {item["name"]: item["value"] for item in plugin.get("env") or ()}
            # A kubeconfig can only empty a variable. `env` then removes it.
            variables = {**dict.fromkeys(withheld, ""), **environment, **own}
            plugin["env"] = [{"name": name, "value": value} for name, value in variables.items()]
            unset = [f"-u{name}" for name in withheld if name not in own]
            plugin["args"] = [*unset, plugin["command"], *(plugin.get("args") or ())]
            plugin["command"] = "env"
    return yaml.safe_dump(config)


class ExportedState:
    """One export. The kubeconfigs need one that has its secrets in the clear."""

    def __init__(self, export: Mapping[str, Any], folder: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = folder, environment
        self.version: int | None = export.get("version")
        self.deployment: dict[str, Any] = export.get("deployment") or {}
        self._resources: list[dict[str, Any]] = self.deployment.get("resources") or []
        self.has_pending = bool(self.deployment.get("pending_operations"))
        """Whether a run began operations that it has not finished."""

    def protected(self) -> list[str]:
        """The protected clusters, or if there is none, the other protected resources."""
        protected = [item for item in self._resources if item.get("protect")]
        parents = {item.get("parent") for item in protected}
        clusters = {
            f"cluster {item['inputs']['key']}"
            for item in self._resources
            if item["urn"] in parents and item["type"] in names.CLUSTER_COMPONENTS.values()
        }
        return sorted(clusters) or [short_name(item["urn"]) for item in protected[:1]]

    def retained(self) -> set[str]:
        """The URNs of the resources that the engine would drop from the state without deleting them."""
        return {item["urn"] for item in self._resources if item.get("retainOnDelete")}

    def inputs(self) -> list[tuple[str, str, dict[str, Any]]]:
        """The type, name and inputs of each resource."""
        return [
            (item["type"], resource_name(item["urn"]), item.get("inputs") or {}) for item in self._resources
        ]

    def clusters(self) -> dict[str, dict[str, Any]]:
        """The inputs of each cluster's component, by the cluster's key."""
        found = (item for item in self._resources if item["type"] in names.CLUSTER_COMPONENTS.values())
        return {item["inputs"]["key"]: item["inputs"] for item in found}

    def pools(self) -> dict[str, dict[str, Any]]:
        """The inputs of each pool's component, and its `poolId`, by the component's name."""
        return {
            resource_name(item["urn"]): item["inputs"] | {"poolId": item.get("outputs", {}).get("poolId")}
            for item in self._resources
            if item["type"] == names.POOL_COMPONENT
        }

    def kubeconfigs(self) -> dict[str, str]:
        """The credentials that are handed out, by the cluster's key."""
        return {
            item["inputs"]["cluster"]: _revealed(item["outputs"]["kubeconfig"])
            for item in self._resources
            if item["type"] == names.CREDENTIALS and "kubeconfig" in item.get("outputs", ())
        }

    def credential(self, owner: str) -> Credential:
        """How a client in this process signs in to a cluster, as the program does."""
        name = names.logical("kubernetes", owner)
        for item in self._resources:
            if item["type"] == KUBERNETES_PROVIDER and resource_name(item["urn"]) == name:
                stored = _in_project(_revealed(item["inputs"]["kubeconfig"]), self._folder)
                cluster = next(found for found in self.clusters().values() if found["owner"] == owner)
                cloud = clouds.get(cluster["spec"]["cloud"])
                settings = self._provider_settings(owner)
                stored = cloud.own_kubeconfig(stored, settings)
                source = cloud.token_source(stored, settings, self._environment)
                own = self._environment is os.environ
                return Credential(stored if own else _confined(stored, self._environment), source)
        raise UserError("the state holds no credentials for it")

    def _provider_settings(self, owner: str) -> dict[str, Any]:
        """The inputs of the provider that deployed the cluster's pools, or else the cluster."""
        # A NodePool's provider is Kubernetes', which has nothing of the cloud's identity.
        pools = (kind.resource_type for kind in clouds.all_kinds() if not kind.node_class)
        types = {*pools, *names.CLUSTER_TYPES.values()}
        ours = [item for item in self._resources if item["type"] in types and f"-{owner}" in item["urn"]]
        urn = ours[-1].get("provider", "").rpartition("::")[0] if ours else None
        inputs = next((item.get("inputs") or {} for item in self._resources if item["urn"] == urn), {})
        return {key: decoded(_revealed(value)) for key, value in inputs.items() if value}
