"""The control plane's firewall, as it is sent and as it is read back."""

from collections.abc import Mapping, Sequence
from typing import Any

RANGES = "digitalocean.authorizedIpRanges"


def to_send(ranges: Sequence[str], recorded: Mapping[str, Any] | None, *, was_set: bool) -> Any:
    """The provider keeps a firewall that is left out, so one that config `was_set` to have is turned off."""
    if ranges:
        return {"enabled": True, "allowed_addresses": list(ranges)}
    if was_set and recorded:
        # The API may go on reporting the addresses, and an empty list would then differ on every run.
        return {"enabled": False, "allowed_addresses": list(recorded.get("allowedAddresses") or ())}
    return None


def live_settings(cluster: Mapping[str, Any]) -> dict[str, Any]:
    """From the API's description of a cluster, or from its state."""
    found = cluster.get("control_plane_firewall") or cluster.get("controlPlaneFirewall") or {}
    ranges = found.get("allowed_addresses") or found.get("allowedAddresses") or ()
    return {RANGES: list(ranges) if found.get("enabled") else []}
