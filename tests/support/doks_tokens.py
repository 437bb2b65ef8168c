"""Finds DigitalOcean's token in a stack's state, or puts it there."""

import json

from nodepools_sandbox import credentials
from tests.support.rig import cluster

PROVIDER = "pulumi:providers:kubernetes"


def with_an_addon():
    return {"doks": cluster("doks", app={}) | {"addons": {"metricsServer": True}}}


def export(rig):
    return json.loads(rig.pulumi("stack", "export", "--show-secrets").out)


def holders(rig, token):
    """The types of the resources in state that have the token."""
    return {item["type"] for item in export(rig)["deployment"]["resources"] if token in json.dumps(item)}


def store_token(rig):
    """Leave the state as earlier releases did, with the token in the Kubernetes provider's kubeconfig."""
    state = export(rig)
    for item in state["deployment"]["resources"]:
        for side in (item.get("inputs", {}), item.get("outputs", {})):
            side.pop("kubeconfigExpireSeconds", None)
            if item["type"] == PROVIDER:
                config = json.loads(json.loads(side["kubeconfig"]["plaintext"]))
                config["users"][0]["user"] = {"token": credentials.DIGITALOCEAN_TOKEN}
                side["kubeconfig"]["plaintext"] = json.dumps(json.dumps(config, indent=2))
    (rig.folder / "earlier.json").write_text(json.dumps(state))
    rig.pulumi("stack", "import", "--file", str(rig.folder / "earlier.json"))
