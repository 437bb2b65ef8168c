"""An open sandbox: its servers, and the environment that points child processes at them."""

import os
import re
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import yaml

from nodepools_sandbox import credentials, roller, tools, workspace
from nodepools_sandbox.aws import identity
from nodepools_sandbox.azure import kubelogin
from nodepools_sandbox.cloud import Cloud
from nodepools_sandbox.digitalocean import DOCTL
from nodepools_sandbox.engines import Engine
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.files import write
from nodepools_sandbox.kube.service import Kubernetes
from nodepools_sandbox.plugins.host import PluginHost
from nodepools_sandbox.source import Source
from nodepools_sandbox.web import Endpoint
from nodepools_sandbox.world import World

# Variables that could point a child process at a real account, backend, cluster or telemetry collector.
_DROPPED = re.compile(
    r"(AWS|ARM|AZURE|MSI|IDENTITY|ACTIONS_ID_TOKEN|DIGITALOCEAN|DO|SPACES|GOOGLE|VAULT|PULUMI|OTEL)_.*"
    r"|(KUBERNETES|KUBE)_.*|KUBECONFIG|BOTO_CONFIG|.*_PROXY|SSL_CERT_DIR",
    re.IGNORECASE,
)


class Sandbox:
    """A context manager. Any number may be open on one `root`, in any processes.

    `catalog` is the folder that holds aws.csv, azure.csv and digitalocean.csv.
    """

    cloud: Cloud
    env: dict[str, str]  # the complete environment for child processes

    def __init__(self, root: Path, catalog: Path) -> None:
        self.root, self._catalog = root.expanduser().resolve(), catalog

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._start(stack)
            except OSError as error:
                raise SandboxError(
                    f"Cannot open the sandbox in {self.root}: {error}. Set "
                    "NODEPOOLS_SANDBOX_DIR to another folder."
                ) from error
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc: object) -> None:
        self._stack.close()

    @property
    def pulumi_root(self) -> Path:
        """The prefix whose bin/ holds pulumi, which is installed or linked on first use."""
        return self._engine.install(self.env)

    def ensure_kubectl(self) -> Path:
        """Install kubectl if need be. `env` already has its folder on PATH."""
        return tools.ensure(*tools.KUBECTL) / "bin" / "kubectl"

    @staticmethod
    def as_administrator(kubeconfig: str) -> str:
        """A kubeconfig for the same cluster with every right, where a stack's own has only the deployer's."""
        document = yaml.safe_load(kubeconfig)
        for entry in document["users"]:
            entry["user"] = {"token": credentials.ADMIN_TOKEN}
        return yaml.safe_dump(document)

    def workspace(self, project_dir: Path, stack: str) -> Path:
        """A fresh working copy of a Pulumi project, in which this stack exists and is selected."""
        try:
            self._engine.install(self.env)
            copy = workspace.prepare(self.root, self.env, project_dir, stack)
            for profile in workspace.profiles(copy, stack):
                identity.add_profile(self._world, profile)
        except OSError as error:
            raise SandboxError(f"Cannot copy {project_dir} into the sandbox: {error}") from error
        return copy

    def _start(self, stack: ExitStack) -> None:
        root = self.root
        engine = self._engine = Engine(root)
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / "backend").mkdir(exist_ok=True)
        world = self._world = World(root, self._catalog)
        stack.callback(world.store.close)
        source = Source(world)
        world.kube = stack.enter_context(Kubernetes(root / "kube", source, source.karpenter))
        pki = world.kube.pki
        plugins = stack.enter_context(PluginHost(world, root / "pulumi"))
        arm = stack.enter_context(Endpoint(world, "azure", pki.server_context))
        aws = stack.enter_context(Endpoint(world, "aws"))
        digitalocean = stack.enter_context(Endpoint(world, "digitalocean"))
        rolls = threading.Thread(target=roller.watch, args=(world,), name="rolls", daemon=True)
        rolls.start()
        stack.callback(rolls.join)
        stack.callback(world.closing.set)
        write(root / "bin" / "aws", identity.aws_program(world), executable=True)
        write(root / "bin" / "doctl", DOCTL, executable=True)
        write(root / "bin" / "kubelogin", kubelogin.program(world), executable=True)
        programs = [engine.prefix / "bin", Path(sys.executable).parent, tools.prefix(*tools.KUBECTL) / "bin"]
        path = [root / "bin", *programs, os.environ.get("PATH", os.defpath)]
        self.cloud = Cloud(world)
        self.env = {
            **{name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)},
            **engine.env,
            **plugins.env,
            **world.kube.env,
            **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), str(pki.ca)),
            "PATH": os.pathsep.join(map(str, path)),
            "KUBECONFIG": os.devnull,
            "CHECKPOINT_DISABLE": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PULUMI_HOME": str(root / "pulumi"),
            "PULUMI_BACKEND_URL": os.environ.get("NODEPOOLS_SANDBOX_BACKEND") or workspace.backend_url(root),
            "PULUMI_CONFIG_PASSPHRASE": credentials.PASSPHRASE,
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
            "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",
            "ARM_METADATA_HOSTNAME": arm.url.removeprefix("https://"),
            "ARM_SUBSCRIPTION_ID": credentials.AZURE_SUBSCRIPTION,
            "AZURE_CONFIG_DIR": str(root / "azure"),
            "AWS_ENDPOINT_URL": aws.url,
            "AWS_ACCESS_KEY_ID": credentials.AWS_KEY,
            "AWS_SECRET_ACCESS_KEY": credentials.AWS_SECRET,
            "AWS_CONFIG_FILE": str(identity.config_file(world)),
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "DIGITALOCEAN_API_URL": digitalocean.url,
            "DIGITALOCEAN_TOKEN": credentials.DIGITALOCEAN_TOKEN,
        }
