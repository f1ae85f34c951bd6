"""Makes an exchange of the type that a declare names."""

from collections.abc import Callable
from typing import Final

from ...protocol.errors import PreconditionFailed
from .base import Exchange, ExchangeSpec
from .consistent_hash import ConsistentHashExchange
from .direct import DirectExchange
from .fanout import FanoutExchange
from .headers import HeadersExchange
from .topic import TopicExchange

TYPES: Final[dict[str, Callable[[ExchangeSpec], Exchange]]] = {
    "direct": DirectExchange,
    "fanout": FanoutExchange,
    "topic": TopicExchange,
    "headers": HeadersExchange,
    "x-consistent-hash": ConsistentHashExchange,
}


def check_type(name: str) -> None:
    if name not in TYPES:
        raise PreconditionFailed(f"unknown exchange type '{name}'")


def make_exchange(spec: ExchangeSpec) -> Exchange:
    """Raises PreconditionFailed for a type or arguments that won't do, and has no other effect."""
    check_type(spec.type)
    return TYPES[spec.type](spec)
