"""Kubernetes objects, which are kept with their cluster, and applied whenever its API server runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import urlsplit

import yaml

from nodepools_sandbox import props
from nodepools_sandbox.aws.identity import exec_token
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Diff, Kind, Problems
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.kube.users import GROUPS, User
from nodepools_sandbox.props import Props
from nodepools_sandbox.source import Source
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call


def _kubeconfig(config: Props) -> tuple[Props, Props]:
    """The cluster and the user of the current context. The user's own files are never read."""
    try:
        text = config["kubeconfig"]
        document = yaml.safe_load(text) if isinstance(text, str) else text

        def named(section: str, name: str) -> Props:
            return next(dict(item[section]) for item in document[f"{section}s"] if item["name"] == name)

        context = named("context", config.get("context") or document["current-context"])
        return named("cluster", context["cluster"]), named("user", context["user"])
    except (KeyError, TypeError, StopIteration, yaml.YAMLError):
        return {}, {}


def config_replaces(old: Props, new: Props) -> list[str]:
    """Pointing a provider at what may be another cluster replaces all that it made."""
    if old.get("clusterIdentifier") and new.get("clusterIdentifier"):
        return [] if old["clusterIdentifier"] == new["clusterIdentifier"] else ["clusterIdentifier"]
    return [] if _kubeconfig(old)[0] == _kubeconfig(new)[0] else ["kubeconfig"]


def _authorize(call: Call, verb: str, *roles: str) -> None:
    """Refuse a user who has none of these roles. For add-ons, the manual makes a deployer cluster-admin."""
    user = call.memo["cluster"]
    if isinstance(user, User) and {GROUPS[role] for role in roles}.isdisjoint(user.groups):
        raise CloudError(403, "Forbidden", f'forbidden: User "{user.name}" cannot {verb} this resource')


class Manifest(Kind):
    name_field = "metadata.name"
    auto_name_format = "{name}-{digest:.8}"

    def __init__(self, token: str) -> None:
        self.type = token
        kind = token.rpartition(":")[2]
        fixed = {"Deployment": "spec.selector", "DaemonSet": "spec.selector", "ConfigMap": "data"}
        self.replace = f"metadata.name metadata.namespace roleRef {fixed.get(kind, '')}"
        self.auto_named = not kind.endswith("Patch")

    def check(self, inputs: Props) -> Problems:
        labels = props.get(inputs, "spec.template.metadata.labels", {})
        if (
            not props.get(inputs, "spec.selector.matchLabels", {}).items() <= labels.items()
            and "template" in inputs["spec"]
        ):
            yield "spec", "`selector` does not match template `labels`"

    def diff(self, olds: Props, old_inputs: Props, news: Props, ignored: Sequence[str]) -> Diff:
        return self.compare(old_inputs, news)

    def sent(self, olds: Props, planned: Props) -> Props:
        return planned

    def scope(self, call: Call) -> str:
        """The cluster's uid, once its API server has let the provider in."""
        cluster, user = _kubeconfig(call.config)
        uid = (urlsplit(cluster.get("server", "")).hostname or "").partition(".")[0]
        if "cluster" not in call.memo:
            plugin = user.get("exec", {})
            token = user.get("token") or (exec_token(plugin) if plugin.get("command") == "aws" else "")
            # No program is run for a cluster outside the sandbox.
            if (
                not token
                and plugin.get("command") in ("sh", "doctl", "kubelogin")
                and uid
                and call.store.find(cluster=uid)
            ):
                token = call.process.token(plugin)
            call.memo["cluster"] = Source(call.world).access(uid, token)
        if call.memo["cluster"] in (Access.REFUSED, Access.UNREACHABLE):
            refused = call.memo["cluster"] is Access.REFUSED
            reason = (
                "the server has asked for the client to provide credentials" if refused else "i/o timeout"
            )
            raise CloudError(0, "Unreachable", f"configured Kubernetes cluster is unreachable: {reason}")
        _authorize(call, "get", "admin", "deployer", "reviewer")
        return uid

    def guard(self, call: Call, operation: str, inputs: Props) -> AbstractContextManager[object]:
        _authorize(call, operation, "admin", "deployer")
        return nullcontext()

    def find(self, call: Call, id_: str) -> Record | None:
        try:
            return super().find(call, id_)
        except CloudError:
            if call.config.get("deleteUnreachable") in (True, "true"):
                return None
            raise

    def create(self, call: Call, inputs: Props) -> Record:
        self.scope(call)  # before the transaction, whose rollback would forget that a fault fired
        return super().create(call, inputs)

    def make(self, call: Call, state: Props) -> Record:
        name, uid = self.name(state), self.scope(call)
        id_ = "/".join(filter(None, (props.get(state, "metadata.namespace"), name)))
        return Record(self.type, id_, name, state, scope=uid, cluster=uid)

    def change(self, call: Call, record: Record, sent: Props) -> None:
        record.state = sent
