"""The `leveret_broker` fixture. pytest loads this for every run, so it imports the broker late."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .embedded import EmbeddedBroker


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "leveret(**settings): settings for `leveret_broker`")


@pytest.fixture
def leveret_broker(request: pytest.FixtureRequest) -> Iterator["EmbeddedBroker"]:
    """An empty AMQP broker at `.url`, whose time `.clock.advance(seconds)` moves forward."""
    from .embedded import EmbeddedBroker

    settings = {}
    for marker in reversed(list(request.node.iter_markers("leveret"))):  # The nearest wins.
        settings.update(marker.kwargs)
    with EmbeddedBroker(**settings) as broker:
        yield broker
