"""The account's token is read when it is needed, and is not kept."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from nodepools_sandbox import credentials
from tests.support.doks_tokens import export, holders, store_token, with_an_addon
from tests.support.rig import cluster

pytestmark = pytest.mark.engine


def test_no_token_in_state_opens_anything_and_an_earlier_state_loses_its_own(rig):
    rig.clusters = with_an_addon()
    rig.up()
    assert holders(rig, credentials.DIGITALOCEAN_TOKEN) == set()
    [made] = (
        item for item in export(rig)["deployment"]["resources"] if "kubeConfigs" in item.get("outputs", ())
    )
    [minted] = json.loads(made["outputs"]["kubeConfigs"]["plaintext"])
    assert datetime.fromisoformat(minted["expiresAt"]) <= datetime.now(UTC) + timedelta(seconds=1)

    store_token(rig)
    rig.journal()
    assert "rotate" in rig.nodepools("up").words
    assert holders(rig, credentials.DIGITALOCEAN_TOKEN) == set()
    assert [(entry.operation, entry.name) for entry in rig.journal()] == [("update", "doks")]

    # A refresh runs no program, so the Kubernetes provider has only what is in state, and the environment.
    rig.pulumi("refresh", "--yes", "--skip-preview")
    del rig.sandbox.env["DIGITALOCEAN_TOKEN"]
    assert "set DIGITALOCEAN_TOKEN" in rig.pulumi("refresh", "--yes", "--skip-preview", expect=1).words


@pytest.mark.exhaustive
def test_a_token_in_stack_config_is_only_where_pulumi_itself_puts_it(rig, monkeypatch):
    config = {"nodepools:clusters": with_an_addon(), "digitalocean:token": {"secure": "any"}}
    (rig.folder / "Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": config}))
    rig.clusters = None
    rig.sandbox.env["DIGITALOCEAN_TOKEN"] = "another-accounts-token"  # Config wins, as for the provider.
    assert "Pulumi keeps `digitalocean:token` in the state" in rig.up().words
    assert holders(rig, credentials.PLACEHOLDER) == {"pulumi:providers:digitalocean"}
    rig.pulumi("refresh", "--yes", "--skip-preview")
    rig.pulumi("preview", "--expect-no-changes")

    # The sandbox sets its own variable, which would hide a failure to read the config.
    monkeypatch.setattr(credentials, "DIGITALOCEAN_TOKENS", (credentials.PLACEHOLDER,))
    assert "bootstrap" in rig.nodepools("nodes").text
    rig.pulumi("destroy", "--yes", "--skip-preview")
    assert rig.cloud.resources() == []


@pytest.mark.exhaustive
def test_no_credential_of_aws_or_azure_in_the_environment_is_in_state(rig):
    names = ("AWS_SESSION_TOKEN", "ARM_CLIENT_SECRET", "ARM_OIDC_TOKEN", "ARM_OIDC_REQUEST_TOKEN")
    rig.sandbox.env |= dict.fromkeys(names, "from-the-environment")
    entra = {"entraId": {"azureRbac": True, "disableLocalAccounts": True}}
    own = {"subscriptionId": credentials.AZURE_SUBSCRIPTION}
    rig.clusters = {"aks": cluster("aks") | {"azure": entra | own}, "eks": cluster("eks")}
    rig.up()
    text = json.dumps(export(rig))
    secrets = (credentials.AWS_KEY, credentials.AWS_SECRET, credentials.AZURE_TOKEN, credentials.ADMIN_TOKEN)
    assert [item for item in ("from-the-environment", "client-key", *secrets) if item in text] == []
    for name in rig.clusters:
        [user] = yaml.safe_load(rig.nodepools("kubeconfig", "--cluster", name).out)["users"]
        assert user["user"].keys() == {"exec"}
