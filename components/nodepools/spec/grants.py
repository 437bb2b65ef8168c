"""Who may do what. Each cloud's definition lists a cluster's, and a plan shows those that are new."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Any

ANY_ADDRESS = "any address"
API_SERVER = "a route to the API server"
CLUSTER_ADMIN = "cluster-admin"


@dataclass(frozen=True)
class Grant:
    who: str
    """A principal, or a range of addresses."""
    what: str
    namespace: str | None = None
    """None for a grant that is not limited to one."""

    def covers(self, other: "Grant") -> bool:
        same = self.what == other.what and self.namespace in (None, other.namespace)
        return same and (self.who == other.who or _holds(self.who, other.who))


@dataclass(frozen=True)
class Declared:
    """A cluster as JSON data, in which a secret is a placeholder."""

    spec: Mapping[str, Any]
    """Its entry in config, without defaults."""
    pools: Mapping[str, Mapping[str, Any]]
    """By key, each pool's settings by their dotted paths."""
    inputs: Mapping[str, Any]
    """Those of the provider's cluster resource, which show transformations too. Empty if it is not ours."""


def _holds(outer: str, inner: str) -> bool:
    if outer == ANY_ADDRESS:
        return True
    try:
        wide, narrow = ip_network(outer, strict=False), ip_network(inner, strict=False)
    except ValueError:  # A principal.
        return False
    return narrow.network_address in wide and narrow.broadcast_address in wide


def at(data: Any, path: str) -> Any:
    """The value at a dotted path, or None. A secret block's placeholder stands for all that is in it."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, Mapping) else data
    return data


def each(data: Any, path: str = "") -> list[Any]:
    """The items of the list at a dotted path. One that is secret or not yet known is a single item."""
    found = (at(data, path) if path else data) or []
    return found if isinstance(found, list) else [found]


def ranges(cidrs: Iterable[str], what: str) -> Iterator[Grant]:
    return (Grant(ANY_ADDRESS if cidr in ("0.0.0.0/0", "::/0") else cidr, what) for cidr in cidrs)


def gained(before: Iterable[Grant], after: Iterable[Grant]) -> list[Grant]:
    """Secrets all look alike, so a grant that names one is new if there are more like it than before."""
    old = Counter(before)
    return [
        grant
        for grant in Counter(after) - old
        if not any(item.covers(grant) for item in old if "[secret]" not in item.who + item.what)
    ]
