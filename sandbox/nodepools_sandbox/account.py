"""What someone may have set up in an account before any stack: Azure's features, and a registry."""

from nodepools_sandbox.store import Store

AT_FIRST = {
    "EncryptionAtHost": True,
    "KubeletDisk": False,  # This one and the next are previews.
    "WindowsGPUPreview": False,
    "AllowClusterAutoscalerAndNAP": False,
    "registry": True,  # DigitalOcean's container registry
}


def has(store: Store, name: str) -> bool:
    return bool(store.setting(f"account/{name}", AT_FIRST.get(name, False)))


def set_up(store: Store, name: str, on: bool) -> None:
    store.set(f"account/{name}", on)
