"""What a client finds after the broker was stopped or killed."""

import pytest

from tests.wire.helpers import (
    QUORUM,
    bound,
    dead_letter_to,
    deaths,
    filled,
    kill,
    put,
    refused,
    routable,
)


@pytest.fixture(params=[False, True], ids=["stop", "kill"])
def restart(request, harness):
    def again(down_ms=0):
        harness.restart(kill=request.param, down_ms=down_ms)
        return harness.channel()

    return again


def test_only_persistent_messages_and_those_of_quorum_queues_return(channel, restart):
    bound(channel, "classic", "amq.fanout", durable=True)
    bound(channel, "quorum", "amq.fanout", **QUORUM)
    for body, mode in (b"a", 2), (b"b", 1), (b"c", 3), (b"d", 2):
        channel.publish("amq.fanout", "", body, delivery_mode=mode)
    channel = restart()
    assert channel.drain("classic") == [b"a", b"d"]
    assert channel.drain("quorum") == [b"a", b"b", b"c", b"d"]


@pytest.mark.parametrize("flags", [{}, {"durable": True, "exclusive": True}])
def test_transient_and_exclusive_queues_are_gone(channel, restart, flags):
    channel.declare("q", **flags)
    with refused(channel := restart(), 404):
        channel.depth("q")


def test_a_transient_exchange_is_gone_with_its_bindings(channel, restart):
    channel.declare_exchange("x")
    bound(channel, "q", "x", durable=True)
    channel = restart()
    channel.declare_exchange("x", "fanout")
    assert not routable(channel, "x")


def test_durable_routes_return_and_removed_ones_do_not(channel, restart):
    channel.declare_exchange("x", "topic", durable=True, arguments={"alternate-exchange": "y"})
    channel.declare_exchange("y", durable=True, internal=True)
    bound(channel, "q", "y", "spare", durable=True)
    channel.bind("q", "x", "kept.#")
    channel.bind("q", "x", "removed")
    channel.unbind("q", "x", "removed")
    channel.bind_exchange("amq.fanout", "x")
    channel = restart()
    keys = ["kept.a", "spare", "removed"]
    assert [routable(channel, "amq.fanout", key) for key in keys] == [True, True, False]


def test_what_was_held_returns_flagged_and_what_was_settled_does_not(channel, restart):
    filled(channel, "abcde", **QUORUM)
    channel.get("q", no_ack=True)
    for _ in "bcd":
        channel.get("q")
    channel.ack(3)
    messages = restart().fetch("q")
    assert [message.body for message in messages] == [b"b", b"d", b"e"]
    assert messages[0].redelivered and messages[1].redelivered


def test_purged_and_deleted_messages_stay_gone(channel, restart):
    filled(channel, "a", "purged", **QUORUM)
    channel.purge("purged")
    filled(channel, "a", "deleted", **QUORUM)
    channel.delete("deleted")
    filled(channel, "b", "deleted", **QUORUM)
    channel = restart()
    assert (channel.drain("purged"), channel.drain("deleted")) == ([], [b"b"])


def test_a_durable_auto_delete_queue_outlives_the_brokers_going(channel, restart):
    channel.declare("q", durable=True, auto_delete=True)
    channel.consume("q")
    put(channel, "q", "a", delivery_mode=2)
    assert restart().drain("q") == [b"a"]


def test_priorities_hold(channel, restart):
    channel.declare("q", durable=True, max_priority=9)
    for letter, priority in zip("cadb", [1, 9, 1, 5], strict=True):
        put(channel, "q", letter, priority=priority, delivery_mode=2)
    assert restart().drain("q") == [b"a", b"b", b"c", b"d"]


def test_time_to_live_runs_while_the_broker_is_down(harness, channel, restart):
    channel.declare("dead", durable=True)
    filled(channel, "a", message_ttl=1000, **QUORUM, **dead_letter_to("dead"))
    channel = restart(down_ms=999)
    assert channel.depth("q") == 1
    harness.advance(1)
    assert channel.drain("dead") == [b"a"]


def test_delivery_counts_and_histories_go_on(channel, restart):
    filled(channel, "a", dead_letter_exchange="", **QUORUM)
    kill(channel, "q")
    channel.nack(channel.get("q").delivery_tag)
    channel = restart()
    message = channel.get("q")
    assert message.headers["x-delivery-count"] == 1
    channel.reject(message.delivery_tag, requeue=False)
    assert deaths(channel.get("q")) == [("q", "rejected", 2)]
