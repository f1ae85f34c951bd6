"""Short ways to say what a client should see."""

from contextlib import contextmanager

import pytest

from tests.support.client import Closed

CHANNEL_ERRORS = {
    403: "ACCESS_REFUSED",
    404: "NOT_FOUND",
    405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED",
}
CONNECTION_ERRORS = {
    501: "FRAME_ERROR",
    503: "COMMAND_INVALID",
    504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME",
    530: "NOT_ALLOWED",
    540: "NOT_IMPLEMENTED",
}

Q = "queue 'q' in vhost '/'"
X = "exchange 'x' in vhost '/'"
QUORUM = {"durable": True, "queue_type": "quorum"}

both_types = pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])


@contextmanager
def refused(channel, code, text=""):
    """The block must end in this close, at the level that the code has, its text starting so."""
    with pytest.raises(Closed) as caught:
        yield
        channel.check()
    closed = caught.value
    assert (closed.scope, closed.code) == ("channel" if code < 500 else "connection", code)
    assert closed.text.startswith(f"{(CHANNEL_ERRORS | CONNECTION_ERRORS)[code]} - {text}")


def put(channel, queue, letters, **options):
    """Publish a message for each letter."""
    channel.put(queue, *[letter.encode() for letter in letters], **options)


def spelt(messages):
    """The bodies run together, with a star after each that is redelivered."""
    return "".join(m.body.decode() + "*" * m.redelivered for m in messages)


def contents(channel, queue):
    return spelt(channel.fetch(queue))


def shares(channel):
    """What each consumer has been given since the last look."""
    deliveries = channel.deliveries()
    tags = {delivery.consumer_tag for delivery in deliveries}
    return {tag: spelt(d for d in deliveries if d.consumer_tag == tag) for tag in tags}


def filled(channel, letters, queue="q", **options):
    channel.declare(queue, **options)
    put(channel, queue, letters)


def holding(channel, letters, **options):
    """Take every message of a new queue `q`, under the tags 1, 2 and so on."""
    filled(channel, letters, **options)
    channel.fetch("q", no_ack=False)


def bound(channel, queue, exchange, key="", **options):
    channel.declare(queue, **options)
    channel.bind(queue, exchange, key)


def routable(channel, exchange, key="", **options):
    channel.publish(exchange, key, mandatory=True, **options)
    channel.check()
    return not channel.returns()


def kill(channel, queue):
    channel.reject(channel.get(queue).delivery_tag, requeue=False)


def dead_letter_to(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def deaths(message):
    return [(each["queue"], each["reason"], each["count"]) for each in message.headers["x-death"]]


def table_entry(key, encoded_value):
    return bytes([len(key)]) + key + encoded_value


def sized(data):
    return len(data).to_bytes(4) + data


def only_headers(*entries):
    """Content properties that hold these table entries and nothing else."""
    return b"\x20\x00" + sized(b"".join(entries))
