"""Fixtures of the handover's tests."""

import pytest

from tests.handover.drain_scene import Scene
from tests.handover.virtual_time import virtual_loop


@pytest.fixture
def scene():
    with virtual_loop() as loop:
        yield Scene(loop)
