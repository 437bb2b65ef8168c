"""The stack's config reaches a provider that the program makes, each value as the type that it takes."""

import pulumi
import pytest

import nodepools
from tests.support.mocks import AZURE_GUID, run_program

AKS = {
    "cloud": "azure",
    "region": "westeurope",
    "version": "1.35",
    "azure": {"subscriptionId": AZURE_GUID},
    "pools": {
        "system": {"size": "Standard_D4s_v5", "role": "system", "taints": ["CriticalAddonsOnly:NoSchedule"]}
    },
}
EKS = {"cloud": "aws", "region": "us-east-1", "version": "1.35", "pools": {"app": {"size": "m6i.large"}}}


def sent_to_provider(entry, package, settings):
    def program():
        for key, text in settings.items():
            pulumi.runtime.set_config(f"{package}:{key}", text)
        nodepools.deploy()

    sent = run_program({"shop": entry}, program)
    (inputs,) = (each.inputs for each in sent if each.type == f"pulumi:providers:{package}")
    return {key: inputs[key] for key in settings}


@pytest.mark.parametrize("text", ["true", "[Kq7~x", "{}"])
def test_a_password_stays_text_whatever_it_looks_like(text):
    settings = {"clientCertificatePassword": text, "useOidc": "true", "auxiliaryTenantIds": '["a"]'}
    assert sent_to_provider(AKS, "azure-native", settings) == settings


@pytest.mark.parametrize("text", ["true", "[prod]"])
def test_a_profile_stays_text_beside_numbers_and_booleans(text):
    settings = {"profile": text, "maxRetries": "7", "useFipsEndpoint": "false"}
    assert sent_to_provider(EKS, "aws", settings) == settings
