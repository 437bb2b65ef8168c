"""The control plane's firewall, as it is sent and as it is read back."""

from collections.abc import Iterable, Mapping, Sequence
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


def live_ranges(found: Mapping[str, Any]) -> list[str]:
    return list(found.get("allowed_addresses") or ()) if found.get("enabled") else []


def same_ranges(wanted: Iterable[str], live: Iterable[str]) -> bool:
    """The API takes a single address with or without `/32`."""
    return {text.removesuffix("/32") for text in wanted} == {text.removesuffix("/32") for text in live}
