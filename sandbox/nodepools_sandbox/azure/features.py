"""The features that a subscription must have registered for some pools."""

from nodepools_sandbox import account, props
from nodepools_sandbox.azure import rules
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.props import Props
from nodepools_sandbox.world import Call

_AKS = "Microsoft.ContainerService"
_NAMESPACES = {"EncryptionAtHost": "Microsoft.Compute"} | dict.fromkeys(
    ("KubeletDisk", "WindowsGPUPreview", "AllowClusterAutoscalerAndNAP"), _AKS
)


def check_new_pool(call: Call, pool: Props) -> None:
    rules.refuse(
        pool.get("enableEncryptionAtHost") and not account.has(call.store, "EncryptionAtHost"),
        "Subscription does not enable EncryptionAtHost.",
        "SubscriptionNotEnabledEncryptionAtHost",
    )
    has_gpu = pool["vmSize"].lower().startswith(("standard_nc", "standard_nd", "standard_nv"))
    installs_driver = has_gpu and props.get(pool, "gpuProfile.driver") != "None"
    for name, used in (
        ("KubeletDisk", pool["kubeletDiskType"] == "Temporary"),
        ("WindowsGPUPreview", pool["osType"] == "Windows" and installs_driver),
    ):
        missing = used and not account.has(call.store, name)
        rules.refuse(missing, f"Preview feature {_AKS}/{name} not registered.", "PreviewFeatureNotRegistered")


def look_up(call: Call, args: Props) -> Props:
    """A feature that was never registered has no registration to read."""
    namespace, name = args["providerNamespace"], args["featureName"]
    if _NAMESPACES.get(name) != namespace or not account.has(call.store, name):
        message = f"The subscription has no registration of {namespace}/{name}."
        raise CloudError(404, "SubscriptionFeatureRegistrationNotFound", message)
    return {"name": f"{namespace}/{name}", "properties": {"featureName": name, "state": "Registered"}}
