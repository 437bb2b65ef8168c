"""How far `nodes replace` has come in one pool. It is kept in the pool's handover tag, to outlast a kill."""

import re
from typing import NamedTuple

from nodepools.discovery.live import LivePool
from nodepools.spec.generation import short_hash
from nodepools.spec.resolved import HANDOVER_TAG

MAX_NODES = 20
"""The digests of this many names fit in a tag on every cloud."""
_TAG = re.compile(r"replace-(adding|draining)-(\d+)-(\d+)-(\d+)-([a-z0-9-]+)")


def digest(node_name: str) -> str:
    """A node's name can be too long for a tag, and have characters that a tag cannot."""
    return short_hash(node_name, 8)


class ReplaceProgress(NamedTuple):
    draining: bool
    """The new nodes have arrived."""
    size: int
    """The pool's size before the first run."""
    ready: int
    """How many of its other nodes took pods then."""
    added: int
    """How many nodes it is given on top."""
    digests: frozenset[str]
    """Those of all the nodes that the command named, in any pool."""

    @classmethod
    def of(cls, pool: LivePool) -> "ReplaceProgress | None":
        if not (found := _TAG.fullmatch(pool.tags.get(HANDOVER_TAG, ""))):
            return None
        stage, size, ready, added, digests = found.groups()
        return cls(stage == "draining", int(size), int(ready), int(added), frozenset(digests.split("-")))

    @property
    def tag(self) -> str:
        stage = "draining" if self.draining else "adding"
        return f"replace-{stage}-{self.size}-{self.ready}-{self.added}-{'-'.join(sorted(self.digests))}"
