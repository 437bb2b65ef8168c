"""How far a run has come, as the program tells the `nodepools` command. It imports no Pulumi.

The messages go through the engine's log, which keeps them in order with the engine's own steps.
"""

from typing import Literal

from nodepools.record import Record

_PREFIX = "nodepools-progress:"

Stage = Literal[
    "pending",
    "creating",
    "updating",
    "importing",
    "adding nodes",
    "waiting for nodes",
    "nodes ready",
    "draining canary",
    "soaking canary",
    "checking canary",
    "draining",
    "soaking",
    "checking",
    "drained",
    "settling",
    "settled",
    "rolling back",
    "rolled back",
    "removing nodes",
    "deleting",
    "releasing",
    "done",
    "failed",
    "stopped",
]


class Progress(Record):
    """News of a pool or, without `pool`, of its cluster. Both go by their keys. None means unchanged."""

    cluster: str = ""
    pool: str = ""
    stage: Stage | None = None
    nodes: tuple[int, int] | None = None
    """How many of the new nodes are Ready, and how many are wanted."""
    pods: tuple[int, int] | None = None
    """How many pods have left the nodes that are being emptied, and how many must."""
    waiting: str | None = None
    """What it waits for. Empty once that is over."""
    status: str | None = None
    """What the whole cluster waits for, such as a retry, until there is other news of it."""
    warning: str | None = None

    def encode(self) -> str:
        # The engine would take `<{%` for the start of a colour.
        return _PREFIX + self.model_dump_json(exclude_defaults=True).replace("<", "\\u003c")

    @classmethod
    def decode(cls, message: str) -> "Progress | None":
        """None for any other line of the log."""
        try:
            return cls.model_validate_json(message[len(_PREFIX) :]) if message.startswith(_PREFIX) else None
        except ValueError:  # The engine blanks out secrets, and one such as `3` breaks the JSON.
            return cls()


class Notice(str):
    """A line of the log that the command shows as a warning, even when it leaves out the detail."""


class Tracked(str):
    """A status line that only repeats a `Progress`. Any other is sent as one's `status`."""
