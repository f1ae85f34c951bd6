"""What the broker calls itself."""

import socket
from typing import TYPE_CHECKING

from .settings import Settings

if TYPE_CHECKING:
    from .broker import Broker

VERSION = "0.1.0"


def node_name(settings: Settings) -> str:
    return settings.node_name or f"leveret@{socket.gethostname()}"


def cluster_name(broker: "Broker") -> str:
    return broker.settings.cluster_name or node_name(broker.settings)
