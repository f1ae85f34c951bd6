import pytest
from pamqp.commands import Basic

from tests.wire.helpers import both_types, filled, refused, shares


@pytest.fixture
def queues(channel):
    filled(channel, "123456", "a")
    filled(channel, "123456", "b")


def consume_both(channel):
    for name in "ab":
        channel.consume(name, name)


@both_types
def test_every_kind_of_settlement_makes_room(channel, kind):
    filled(channel, "123456", **kind)
    channel.qos(2)
    channel.consume("q", "c")
    assert shares(channel) == {"c": "12"}
    channel.reject(2, requeue=False)
    channel.nack(1)
    assert shares(channel) == {"c": "31*"}
    channel.ack(4, multiple=True)
    assert shares(channel) == {"c": "45"}


def test_each_consumer_keeps_the_limit_that_it_started_with(channel, queues):
    channel.qos(1)
    channel.consume("a", "a")
    channel.qos(3)
    channel.consume("b", "b")
    channel.qos(0)
    assert shares(channel) == {"a": "1", "b": "123"}


def test_py_amqp_resizes_its_running_consumers(harness):
    """Unlike on RabbitMQ: a Celery worker that holds a countdown task would stall."""
    channel = harness.channel(client_properties={"product": "py-amqp"})
    filled(channel, "123456")
    channel.qos(1)
    channel.consume("q", "c")
    channel.qos(3)
    assert shares(channel) == {"c": "123"}
    channel.qos(2)
    channel.ack(1)
    assert shares(channel) == {}
    channel.ack(2)
    assert shares(channel) == {"c": "4"}


def test_the_global_limit_is_shared_and_changes_at_once(channel, queues):
    channel.qos(3, whole_channel=True)
    consume_both(channel)
    assert shares(channel) == {"a": "123"}
    channel.qos(5, whole_channel=True)
    assert channel.log[-3:] == [Basic.QosOk, Basic.Deliver, Basic.Deliver]
    channel.qos(4, whole_channel=True)
    channel.ack(1)
    assert len(channel.deliveries()) == 2
    channel.qos(0, whole_channel=True)
    assert len(channel.deliveries()) == 7


def test_queues_take_turns_at_the_global_limit(channel):
    channel.qos(1, whole_channel=True)
    for name in "abc":
        filled(channel, "123456", name)
        channel.consume(name, name)
    for tag in range(1, 9):
        channel.ack(tag)
    assert shares(channel) == {"a": "123", "b": "123", "c": "123"}


def test_channels_take_turns_at_a_full_socket(harness, other):
    client = harness.connect()
    client.protocol.pause_writing()
    for name in "abc":
        other.declare(name)
        other.put(name, *[bytes(600_000)] * 3)
        client.channel().consume(name, no_ack=True)
    client.transport.write = lambda data: client.protocol.pause_writing()
    for _ in range(6):
        client.protocol.resume_writing()
        client.pump()
    assert [other.depth(name) for name in "abc"] == [1, 1, 1]


def test_both_limits_hold_when_the_global_one_comes_second(channel, queues):
    channel.qos(2)
    channel.qos(3, whole_channel=True)
    consume_both(channel)
    assert shares(channel) == {"a": "12", "b": "1"}


def test_a_per_consumer_limit_lifts_the_global_one(channel, queues):
    channel.qos(3, whole_channel=True)
    channel.qos(2)
    consume_both(channel)
    assert shares(channel) == {"a": "12", "b": "12"}


def test_a_cancelled_consumer_still_fills_the_global_limit(channel, queues):
    channel.qos(2, whole_channel=True)
    channel.cancel(channel.consume("a", "a"))
    channel.consume("b", "b")
    channel.ack(1)
    assert shares(channel) == {"a": "12", "b": "1"}


def test_gets_and_consumers_without_acks_are_not_counted(channel, queues):
    channel.qos(1)
    channel.qos(1, whole_channel=True)
    assert channel.get("a") and channel.get("a")
    channel.consume("b", "b", no_ack=True)
    channel.consume("a", "a")
    assert shares(channel) == {"b": "123456", "a": "3"}


def test_a_limit_in_bytes_is_refused(channel):
    with refused(channel, 540, "prefetch_size!=0 (1000)"):
        channel.call(Basic.Qos, prefetch_size=1000)
