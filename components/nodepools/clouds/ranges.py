"""Compares the lists of address ranges that may reach an API server."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network

_EVERY_ADDRESS = IPv4Network("0.0.0.0/0")


def same_ranges(wanted: Iterable[str], live: Iterable[str]) -> bool:
    """Whether both let in the same addresses, however they are written. An empty list lets in all."""
    return _admitted(wanted) == _admitted(live)


def _admitted(ranges: Iterable[str]) -> set[object]:
    networks, names = [], set()
    for text in ranges:
        try:
            networks.append(ip_network(text.strip(), strict=False))
        except ValueError:  # Such as one of Azure's service tags.
            names.add(text.lower())
    version_4 = set(collapse_addresses(item for item in networks if isinstance(item, IPv4Network)))
    version_6 = set(collapse_addresses(item for item in networks if isinstance(item, IPv6Network)))
    return set() if _EVERY_ADDRESS in version_4 else {*version_4, *version_6, *names}
