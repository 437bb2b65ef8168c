"""Every AWS and Azure resource against the real Terraform providers' validation.

The providers are slow to start, so right and wrong resources share one run and are told apart by address.
"""

import pytest

from tests.conformance.sent import names, resources, spoiled
from tests.conformance.terraform import block, has_block
from tests.support.tofu import Tofu

pytestmark = pytest.mark.engine

WRONG = {
    "effect": ("aws", "NodeGroup", {"taints": [{"key": "a", "effect": "NoSchedule"}]}, "to be one of"),
    "two-limits": (
        "aws",
        "NodeGroup",
        {"updateConfig": {"maxUnavailable": 1, "maxUnavailablePercentage": 5}},
        "only one of",
    ),
    "retention": ("aws", "LogGroup", {"retentionInDays": 10}, "to be one of"),
    "long-role": ("aws", "Role", {"name": "r" * 65}, "range (1 - 64)"),
    "two-templates": ("aws", "Group", {"launchTemplate": {"id": "lt-0123456789abcdef0"}}, "only one of"),
    "pool-name": ("azure", "AgentPool", {"agentPoolName": "has-a-hyphen"}, "lowercase"),
    "disk-type": ("azure", "AgentPool", {"osDiskType": "ephemeral"}, "to be one of"),
    "dns-prefix": ("azure", "ManagedCluster", {"dnsPrefix": "ends-"}, "dns_prefix"),
    "unknown": ("azure", "ManagedCluster", {"enableMagic": True}, "enable_magic"),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """The errors of each group of resources. Each has a file of its own, which diagnostics name."""
    groups = {name: resources(name) for name in (*names("aws"), *names("azure"))}
    groups |= {name: [spoiled(*wrong[:3])] for name, wrong in WRONG.items()}
    tofu = Tofu(tmp_path_factory.mktemp("validate"), ("aws", "azurerm"))
    for name, group in groups.items():
        blocks = enumerate(map(block, filter(has_block, group)))
        tofu.write(
            {"resource": [{type_: {f"{name}-{index}": body}} for index, (type_, body) in blocks]}, name
        )
    found = {name: [] for name in groups}
    for each in tofu.validate():
        if each["severity"] == "error":
            assert "range" in each, each
            found[each["range"]["filename"].removesuffix(".tf.json")].append(
                f"{each['summary']} {each['detail']}"
            )
    return found


@pytest.mark.parametrize("name", [*names("aws"), *names("azure")])
def test_the_provider_accepts_every_resource(errors, name):
    assert errors[name] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_input_is_rejected(errors, name):
    assert WRONG[name][3] in "\n".join(errors[name])
