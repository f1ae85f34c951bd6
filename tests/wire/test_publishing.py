import random

import pytest
from pamqp.commands import Basic, Channel, Confirm

from leveret.protocol import frames, methods, properties
from tests.support.client import content_header
from tests.wire.helpers import (
    both_types,
    bound,
    contents,
    kill,
    only_headers,
    put,
    refused,
    sized,
    table_entry,
)

EVERY_PROPERTY = {
    "content_type": "",
    "content_encoding": "gzip",
    "headers": {},
    "delivery_mode": 2,
    "priority": 255,
    "correlation_id": "\udcff",
    "reply_to": "r",
    "expiration": "060000",
    "message_id": "m" * 255,
    "timestamp": 2**64 - 1,
    "type": "t",
    "user_id": "guest",
    "app_id": "a",
    "cluster_id": "c",
}
# Unsorted, with a repeated key and values that no decoder would write back the same.
ODD_ENTRIES = [
    table_entry(b"z", b"t\x02"),
    table_entry(b"z", b"b\x80"),
    table_entry(b"", b"V"),
    table_entry(b"\xff" * 255, b"S" + sized(b"\xfe")),
    table_entry(b"nan", b"d\x7f\xf8" + bytes(5) + b"\x01"),
    table_entry(b"D", b"D\xc8\xff\xff\xff\xff"),
    table_entry(b"A", b"A" + sized(b"x" + sized(b"") + b"F" + sized(b"\x01ks\0\1"))),
    *[
        table_entry(kind, kind + b"\xfe" * width)
        for kinds, width in [("B", 1), ("su", 2), ("Iif", 4), ("lLT", 8)]
        for kind in map(str.encode, kinds)
    ],
]


@both_types
def test_properties_arrive_byte_for_byte(channel, kind):
    sent = [properties.encode({name: value}) for name, value in EVERY_PROPERTY.items()]
    sent += [properties.encode(EVERY_PROPERTY), properties.EMPTY, only_headers(*ODD_ENTRIES)]
    sent += [properties.encode({"delivery_mode": mode}) for mode in (0, 1, 3)]
    channel.declare("q", **kind)
    for raw_properties in sent:
        channel.put("q", b"", raw_properties=raw_properties)
        assert channel.get("q").raw_properties == raw_properties


def test_headers_stay_exact_when_the_broker_adds_its_own(channel, dlx):
    channel.declare("q", **dlx)
    channel.put("q", b"", raw_properties=only_headers(*ODD_ENTRIES))
    kill(channel, "q")
    assert b"".join(ODD_ENTRIES) in channel.get("dead").raw_properties


@pytest.mark.parametrize("size", [0, 1, 8183, 8184, 8185, 2 * 8184, 300_000])
def test_a_body_is_cut_to_the_frames_of_whoever_gets_it(harness, channel, size):
    body = random.Random(size).randbytes(size)
    reader = harness.channel(frame_max=8192)
    reader.declare("q")
    reader.consume("q")
    channel.put("q", body)
    wire, at = b"".join(reader.client.transport.received), 0
    while at < len(wire):
        length = int.from_bytes(wire[at + 3 : at + 7]) + 8
        assert length <= 8192
        at += length
    assert [delivery.body for delivery in reader.deliveries()] == [body]


def test_a_body_may_have_16_mib(channel, other):
    channel.declare("q")
    channel.put("q", bytes(2**24))
    with refused(channel, 406, "message size 16777217 is larger than configured max size 16777216"):
        channel.put("q", bytes(2**24 + 1))
    assert other.depth("q") == 1


def test_a_client_may_give_up_a_body_that_is_refused(channel):
    """RabbitMQ refuses only once it has the whole body."""
    channel.send(Basic.Publish)
    with refused(channel, 406, "message size"):
        channel.send_frame(frames.HEADER, content_header(2**40))
    channel.send(Channel.CloseOk)
    assert channel.client.channel(channel.number).declare("q")


def test_only_a_mandatory_message_is_returned(channel):
    channel.publish("amq.direct", "k", b"dropped")
    channel.publish("amq.direct", "k", b"returned", mandatory=True, message_id="7")
    [back] = channel.returns()
    assert (back.reply_code, back.reply_text) == (312, "NO_ROUTE")
    assert (back.exchange, back.routing_key, back.body) == ("amq.direct", "k", b"returned")
    assert back.properties == {"message_id": "7"}


def test_immediate_is_refused_before_the_exchange_is_looked_for(channel):
    with refused(channel, 540, "immediate=true"):
        publish = methods.encode(Basic.Publish, exchange="missing", immediate=True)
        channel.send_frame(frames.METHOD, publish)
        channel.send_frame(frames.HEADER, content_header(0))


@pytest.mark.parametrize("user", ["mallory", "", "Guest"])
def test_user_id_must_be_the_user(channel, user):
    text = f"user_id property set to '{user}' but authenticated user was 'guest'"
    with refused(channel, 406, text):
        channel.publish("", "q", user_id=user)


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("", "no_integer"),
        (" 5", "no_integer"),
        ("٣", "no_integer"),
        ("1.5", "{leftover_string,"),
        ("5_0", "{leftover_string,"),
        ("-1", "{value_negative,-1}"),
        ("315360000001", "{value_too_large,315360000001}"),
    ],
)
def test_expiration_must_be_a_whole_number_in_range(channel, value, problem):
    for valid in "0", "-0", "+5", "315360000000":
        channel.publish("", "q", expiration=valid)
    with refused(channel, 406, f"invalid expiration '{value}': {problem}"):
        channel.publish("", "q", expiration=value)


def test_confirms_count_from_the_first_select(channel):
    channel.declare("q", durable=True)
    put(channel, "q", "a")
    channel.select_confirms()
    put(channel, "q", "b", delivery_mode=2)
    put(channel, "missing", "c")
    channel.call(Confirm.Select)
    put(channel, "q", "d")
    assert channel.confirms() == [True] * 3


def test_a_return_comes_before_its_confirm(channel):
    channel.send(Confirm.Select, nowait=True)
    channel.publish("", "missing", mandatory=True)
    assert channel.log[1:] == [Basic.Return, Basic.Ack]


def test_a_confirm_waits_for_the_sync(harness, channel):
    channel.declare("q", durable=True)
    channel.select_confirms()
    harness.runtime.hold_jobs = True
    put(channel, "q", "abc", delivery_mode=2)
    assert channel.confirms() == []
    harness.runtime.hold_jobs = False
    assert channel.confirms() == [True] * 3
    assert channel.log.count(Basic.Ack) == 1


def test_one_full_queue_earns_a_nack_while_the_others_keep_the_message(channel):
    bound(channel, "full", "amq.fanout", max_length=1, overflow="reject-publish")
    bound(channel, "roomy", "amq.fanout")
    channel.select_confirms()
    for body in b"a", b"b":
        channel.publish("amq.fanout", "", body, mandatory=True)
    put(channel, "roomy", "c")
    assert channel.confirms() == [True, False, True]
    assert channel.returns() == []
    assert (contents(channel, "full"), contents(channel, "roomy")) == ("a", "abc")


def test_nothing_after_a_failed_publish_gets_through(channel, other):
    channel.declare("q")
    sent = [("", b"a"), ("missing", b"b"), ("", b"c")]
    with refused(channel, 404):
        channel.client.write(b"".join(channel.publish_frames(x, "q", body) for x, body in sent))
    assert contents(other, "q") == "a"
