"""What a node makes of its user data: which cluster it joins, and what its kubelet registers."""

import base64
import email
import re
import shlex
import tomllib
from dataclasses import dataclass, field
from itertools import pairwise

import yaml

from nodepools_sandbox import props
from nodepools_sandbox.machines import Taint
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.syntax import in_domain, valid_label, valid_taint

_BUILT_IN = (
    r"(beta\.)?kubernetes\.io/(hostname|os|arch|instance-type)"
    r"|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


@dataclass
class Boot:
    format: str = ""  # mime, shell, toml, powershell; empty if there is no user data
    os: str = "linux"
    cluster: str = ""
    endpoint: str = ""
    authority: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    max_pods: int | None = None
    failure: str = ""  # why the node would not come up

    @property
    def entry_type(self) -> str:
        """The type of access entry that the node's role needs."""
        return "EC2_WINDOWS" if self.os == "windows" else "EC2_LINUX"

    def reaches(self, cluster: Record) -> bool:
        """Whether the kubelet would start, and call this cluster. What is not given is looked up."""
        endpoint, authority = cluster.state["endpoint"], cluster.state["certificateAuthority"]["data"]
        given = self.endpoint in ("", endpoint) and self.authority in ("", authority)
        return given and self.cluster == cluster.name and not self.failure


def parse(encoded: str) -> Boot:
    boot, text = Boot(), base64.b64decode(encoded).decode(errors="replace")
    try:
        if "<powershell>" in text[:200]:
            _powershell(boot, text)
        elif text.startswith("#!"):
            boot.format = "shell"
            _shell(boot, text)
        elif re.match(r"(?i)MIME-Version:|Content-Type:", text):
            _mime(boot, text)
        elif text.strip():
            _bottlerocket(boot, text)
    except (AttributeError, TypeError, ValueError, yaml.YAMLError) as error:
        boot.failure = f"its user data cannot be read: {error}"
    for key, value in boot.labels.items():
        allowed = in_domain(key, "kubelet.kubernetes.io", "node.kubernetes.io") or re.fullmatch(
            _BUILT_IN, key
        )
        if not valid_label(key, value) or (in_domain(key, "kubernetes.io", "k8s.io") and not allowed):
            boot.failure = f"the kubelet refuses the label {key}"
    if not all(map(valid_taint, boot.taints)):
        boot.failure = "the kubelet refuses a taint"
    return boot


def _flags(words: list[str]) -> list[tuple[str, str]]:
    """`--flag=value` and `--flag value`, in order."""
    pairs = [(word, after) for word, after in pairwise([*words, ""]) if word.startswith("-")]
    return [
        (word.partition("=")[0], word.partition("=")[2] if "=" in word else after) for word, after in pairs
    ]


def _kubelet(boot: Boot, arguments: str) -> None:
    for flag, value in _flags(shlex.split(arguments)):
        items = [item for item in value.split(",") if item]
        if flag == "--node-labels":
            boot.labels |= dict(item.partition("=")[::2] for item in items)
        elif flag == "--register-with-taints":
            boot.taints += map(Taint.parse, items)
        elif flag == "--max-pods":
            boot.max_pods = int(value)


def _check_config(config: Props) -> None:
    """A few of the checks with which a kubelet starts. It raises ValueError."""
    low, high = config.get("imageGCLowThresholdPercent", 80), config.get("imageGCHighThresholdPercent", 85)
    sound = {
        "cpuManagerPolicy": config.get("cpuManagerPolicy", "none") in ("none", "static"),
        "containerLogMaxSize": isinstance(config.get("containerLogMaxSize", "10Mi"), str),
        "containerLogMaxFiles": config.get("containerLogMaxFiles", 5) > 1,
        "imageGCLowThresholdPercent": 0 <= low < high <= 100,
    }
    if wrong := [key for key, holds in sound.items() if not holds]:
        raise ValueError(f"the kubelet refuses its {wrong[0]}")


def _mime(boot: Boot, text: str) -> None:
    message = email.message_from_bytes(text.encode())
    boot.format = "mime" if message.is_multipart() else "shell"
    cluster: dict[str, str] = {}
    flags: list[str] = []
    for part in message.walk():
        payload = part.get_payload(decode=True)
        body = payload.decode() if isinstance(payload, bytes) else ""
        if part.get_content_type() == "application/node.eks.aws":
            document = yaml.safe_load(body)
            cluster |= props.get(document, "spec.cluster", {})
            flags += props.get(document, "spec.kubelet.flags", [])
            kubelet = props.get(document, "spec.kubelet", {})
            _check_config(kubelet.get("config", {}))
            expression = str(kubelet.get("maxPodsExpression", ""))
            boot.max_pods = props.get(
                kubelet, "config.maxPods", int(expression) if expression.isdigit() else boot.max_pods
            )
        elif part.get_content_type() == "text/x-shellscript":
            _shell(boot, body)
    _kubelet(boot, " ".join(flags))
    if cluster:
        boot.cluster, boot.endpoint = cluster.get("name", ""), cluster.get("apiServerEndpoint", "")
        boot.authority = cluster.get("certificateAuthority", "")
        if not (boot.cluster and boot.endpoint and boot.authority and cluster.get("cidr")):
            boot.failure = "nodeadm needs the cluster's name, endpoint, certificate authority and CIDR"


def _shell(boot: Boot, script: str) -> None:
    if call := re.search(r"(?m)^\s*/etc/eks/bootstrap\.sh\s(.*)", script.replace("\\\n", " ")):
        words = shlex.split(call[1], comments=True)
        given = dict(pairwise(words))
        boot.os, boot.cluster = "al2", words[0] if not words[0].startswith("-") else words[-1]
        boot.endpoint = given.get("--apiserver-endpoint", "")
        boot.authority = given.get("--b64-cluster-ca", "")
        _kubelet(boot, given.get("--kubelet-extra-args", ""))


def _powershell(boot: Boot, script: str) -> None:
    boot.format, boot.os = "powershell", "windows"

    def argument(name: str) -> str:
        found = re.search(rf"""(?i)\s-{name}\s+(?:'((?:[^']|'')*)'|"([^"]*)"|(\S+))""", script)
        return (found[2] or found[3] or (found[1] or "").replace("''", "'")) if found else ""

    if "Start-EKSBootstrap.ps1" in script:
        boot.cluster, boot.endpoint = argument("EKSClusterName"), argument("APIServerEndpoint")
        boot.authority = argument("Base64ClusterCA")
        _kubelet(boot, argument("KubeletExtraArgs"))


def _bottlerocket(boot: Boot, text: str) -> None:
    settings = props.get(tomllib.loads(text), "settings.kubernetes", {})
    boot.format, boot.os = "toml", "bottlerocket"
    boot.cluster, boot.endpoint = settings.get("cluster-name", ""), settings.get("api-server", "")
    boot.authority, boot.max_pods = settings.get("cluster-certificate", ""), settings.get("max-pods")
    boot.labels = dict(settings.get("node-labels", {}))
    for key, entries in settings.get("node-taints", {}).items():
        for entry in [entries] if isinstance(entries, str) else entries:
            boot.taints.append(Taint(key, *entry.rpartition(":")[::2]))
