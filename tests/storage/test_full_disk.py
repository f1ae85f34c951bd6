"""A full disk blocks publishers, lets consumers drain, and needs no operator to recover."""

import pytest
from pamqp.commands import Connection

from leveret.storage.log import Sizes
from tests.simulation.harness import FakeDiskHarness

BODY = bytes(2000)
SIZES = Sizes(segment_bytes=100_000, reserve_bytes=16_000)


def started(sizes=SIZES, **settings):
    harness = FakeDiskHarness(sizes=sizes, **{"disk_free_limit": 0, **settings})
    publisher = harness.channel()
    publisher.declare("q", durable=True)
    publisher.select_confirms()
    return harness, publisher


def is_blocked(publisher):
    return publisher.client.control.events[-1:] != [] and (
        publisher.client.control.events[-1].kind is Connection.Blocked
    )


def publish_until_blocked(harness, publisher, delivery_mode=2):
    """Returns how many were sent. The last one waits."""
    for count in range(1, 1000):
        publisher.put("q", BODY, delivery_mode=delivery_mode)
        harness.advance(10)
        publisher.check()
        if is_blocked(publisher):
            assert publisher.confirms() == [True] * (count - 1)
            return count
    raise AssertionError("it was never blocked")


@pytest.mark.parametrize("limit", [0, 200_000])
@pytest.mark.parametrize("segment_bytes", [100_000, 10_000_000], ids=["many", "one"])
def test_disk_that_fills_with_messages_is_freed_by_draining_them(limit, segment_bytes):
    harness, publisher = started(Sizes(segment_bytes, 16_000), disk_free_limit=limit)
    harness.disk.fill(leaving=900_000)
    count = publish_until_blocked(harness, publisher)
    assert count > 100
    drained = harness.channel().drain("q")
    harness.advance(3000)
    assert publisher.confirms() == [True] * count
    assert not is_blocked(publisher)
    assert drained + harness.channel().drain("q") == [BODY] * count


def test_disk_that_fills_with_spilled_messages_is_freed_by_draining_them():
    harness, publisher = started()
    harness.broker.alarms.measure_memory = lambda: harness.broker.alarms.memory_limit
    harness.disk.fill(leaving=900_000)
    count = publish_until_blocked(harness, publisher, delivery_mode=1)
    assert len(harness.channel().drain("q")) >= count - 1
    harness.advance(3000)
    assert publisher.confirms() == [True] * count


def test_disk_that_fills_at_once_keeps_settlements_and_resumes_when_room_is_made(caplog):
    harness, publisher = started()
    harness.disk.fill()
    count = publish_until_blocked(harness, publisher)
    harness.advance(100)
    assert "No space left on device" in caplog.text
    consumer = harness.channel()
    consumer.declare("q", durable=True)
    assert len(consumer.drain("q")) == count - 1
    harness.disk.capacity = None
    harness.advance(200)
    assert publisher.confirms() == [True] * count
    assert not is_blocked(publisher)
    harness.lose_power_and_restart()
    assert harness.channel().drain("q") == [BODY]


@pytest.mark.parametrize("kill", [False, True])
def test_broker_starts_on_a_full_disk_and_is_drained(kill):
    harness, publisher = started()
    publisher.put("q", *[BODY] * 100, delivery_mode=2)
    harness.kill() if kill else harness.stop()
    harness.disk.files()["spill/0000000001.log"].clear()  # Or the start would free that much.
    harness.disk.fill()
    harness.start()
    assert harness.channel().drain("q") == [BODY] * 100
    harness.advance(100)
    harness.lose_power_and_restart()
    assert harness.channel().drain("q") == []


def test_dead_letters_move_again_when_room_comes_after_a_start_on_a_full_disk():
    harness, publisher = started()
    publisher.declare(
        "brief", durable=True, message_ttl=10, dead_letter_exchange="", dead_letter_routing_key="q"
    )
    publisher.put("brief", BODY, delivery_mode=2)
    harness.stop()
    harness.disk.files()["spill/0000000001.log"].clear()
    harness.disk.fill()
    harness.start()
    harness.disk.capacity = None
    harness.advance(2000)
    assert harness.channel().drain("q") == [BODY]


def test_message_that_the_disk_refused_is_delivered_and_confirmed_only_later():
    harness, publisher = started()
    harness.broker.alarms.measure_memory = lambda: harness.broker.alarms.memory_limit
    big = bytes(120_000)
    frames = publisher.publish_frames("", "q", big, delivery_mode=2)
    publisher.client.write(frames[:100])  # It is admitted, and then another takes its room.
    other = harness.channel()
    other.put("q", big, delivery_mode=2)
    harness.disk.fill()
    publisher.client.write(frames[100:])
    harness.advance(100)
    assert publisher.confirms() == []
    assert [each.body for each in other.fetch("q", no_ack=False)] == [big, big]
    harness.disk.capacity = None
    harness.advance(200)
    assert publisher.confirms() == [True]
