"""An azure-native provider for a cluster that names its subscription."""

import os
from typing import Any

import pulumi
import pulumi_azure_native as azure_native

from nodepools.discovery.lookups import provider_arguments, stack_settings


def environment(settings: dict[str, Any]) -> str:
    """The name of the Azure cloud, such as `china`, chosen as the provider chooses it. It may be empty."""
    variables = os.environ.get("ARM_ENVIRONMENT") or os.environ.get("AZURE_ENVIRONMENT", "")
    return settings.get("environment") or variables


def make(name: str, subscription: str, opts: pulumi.ResourceOptions) -> pulumi.ProviderResource:
    # Given no environment, the SDK would send `public`, which wins over the variables.
    chosen = environment(stack_settings("azure-native", ["environment"])) or None
    own = {"subscriptionId": subscription, "environment": chosen}
    arguments = provider_arguments("azure-native", azure_native.ProviderArgs, own)
    return azure_native.Provider(name, **arguments, opts=opts)
