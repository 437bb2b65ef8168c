"""Pulumi keeps a provider's settings in state, so a plan names each credential among them."""

import pulumi
import pytest

import nodepools
from tests.support.mocks import run_program
from tests.support.setting_edits import BASES


@pytest.mark.parametrize(
    ("base", "key", "value", "warned"),
    [
        ("eks", "aws:secretKey", "dummy", True),
        ("eks", "aws:profile", "work", False),
        ("aks", "azure-native:clientSecret", "dummy", True),
        ("aks", "azure-native:oidcToken", "dummy", True),
        ("aks", "azure-native:oidcTokenFilePath", "/run/token", False),
        ("doks", "digitalocean:token", "dummy", True),
    ],
)
def test_a_credential_is_named_and_other_settings_are_not(caplog, base, key, value, warned):
    def program():
        pulumi.runtime.set_config(key, value)
        nodepools.deploy()

    run_program({"shop": BASES[base]}, program)
    assert (f"Pulumi keeps `{key}` in the state" in caplog.text) == warned
    assert "dummy" not in caplog.text
