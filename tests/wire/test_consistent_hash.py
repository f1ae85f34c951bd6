import pytest

from tests.wire.helpers import bound, refused, routable

HASH = "x-consistent-hash"
KEYS = [str(number) for number in range(120)]


def ring(channel, weights, arguments=None):
    channel.declare_exchange("x", HASH, durable=True, arguments=arguments or {})
    for queue, weight in weights.items():
        bound(channel, queue, "x", str(weight), durable=True)


def homes(channel, queues, message=lambda key: {"key": key}):
    """The queue that each key goes to."""
    frames = [channel.publish_frames("x", body=key.encode(), **message(key)) for key in KEYS]
    channel.client.write(b"".join(frames))
    found = []
    for queue in queues:
        channel.cancel(channel.consume(queue, no_ack=True))
        found += [(delivery.body.decode(), queue) for delivery in channel.deliveries()]
    assert sorted(key for key, _ in found) == sorted(KEYS)
    return dict(found)


def test_keys_spread_by_weight(channel):
    ring(channel, {"a": 1, "b": 5})
    assert 8 <= list(homes(channel, "ab").values()).count("a") <= 35


def test_a_new_queue_takes_keys_and_moves_no_others(channel):
    ring(channel, {"a": 2, "b": 2})
    before = homes(channel, "ab")
    ring(channel, {"c": 2})
    after = homes(channel, "abc")
    assert {after[key] for key in KEYS if after[key] != before[key]} == {"c"}
    channel.delete("c")
    assert homes(channel, "ab") == before


def test_keys_stay_where_they_were_after_a_restart_and_a_second_bind(harness, channel):
    ring(channel, {"c": 1, "a": 2, "b": 3})
    before = homes(channel, "abc")
    channel.bind("c", "x", "9")
    harness.restart(kill=True)
    assert homes(harness.channel(), "abc") == before


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "h"}, lambda key: {"headers": {"h": key}}),
        ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
        ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
        ({"hash-property": "timestamp"}, lambda key: {"timestamp": int(key)}),
    ],
)
def test_a_header_or_property_can_stand_for_the_key(channel, arguments, properties):
    ring(channel, {"a": 1, "b": 1}, arguments)
    assert len(set(homes(channel, "ab").values())) == 1
    spread = homes(channel, "ab", lambda key: {"key": "same", **properties(key)})
    assert set(spread.values()) == {"a", "b"}


def test_a_number_in_a_header_hashes_the_same_at_any_width(channel):
    """Clients choose widths for themselves, and one key must have one queue."""
    ring(channel, {"a": 1, "b": 1}, {"hash-header": "h"})
    wide = homes(channel, "ab", lambda key: {"key": "", "headers": {"h": int(key)}})
    narrow = b"\x20\0\0\0\0\4\1hb"
    assert wide == homes(
        channel, "ab", lambda key: {"key": "", "raw_properties": narrow + bytes([int(key)])}
    )


def test_cc_does_not_make_copies(channel):
    ring(channel, {"a": 1, "b": 1})
    assert len(homes(channel, "ab", lambda key: {"key": key, "headers": {"CC": KEYS[:5]}})) == 120


@pytest.mark.parametrize(
    ("weight", "text"),
    [("", "an integer"), ("1.5", "an integer"), (" 1", "an integer"), ("0", "greater than 0")],
)
def test_a_weight_is_a_positive_integer(channel, weight, text):
    ring(channel, {})
    assert not routable(channel, "x")
    with refused(channel, 406, f"The binding key must be {text}"):
        bound(channel, "q", "x", weight)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"hash-header": "h", "hash-property": "timestamp"}, "hash-header and hash-property are"),
        ({"hash-property": "type"}, "Unsupported property: type"),
        ({"hash-header": 1}, "hash-header must be a string"),
    ],
)
def test_bad_arguments_are_refused(channel, arguments, text):
    with refused(channel, 406, text):
        ring(channel, {}, arguments)
