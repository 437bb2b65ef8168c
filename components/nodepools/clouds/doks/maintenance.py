"""The maintenance window, as it is sent and as it is read back."""

from collections.abc import Mapping
from typing import Any

from nodepools.clouds.doks.settings import Maintenance

WINDOW = "digitalocean.maintenance"


def to_send(window: Maintenance | None, *, was_set: bool) -> Any:
    """The provider keeps a window that is left out, so one that config `was_set` to have gets the default."""
    return (window or Maintenance()).model_dump() if window or was_set else None


def live_window(found: Mapping[str, Any]) -> dict[str, str]:
    return {"day": found.get("day", ""), "startTime": found.get("start_time", "")}


def same_window(wanted: Mapping[str, str], live: Mapping[str, str]) -> bool:
    """Config may write 03:00 as 3:00."""
    return wanted["day"] == live["day"] and wanted["startTime"].zfill(5) == live["startTime"].zfill(5)
