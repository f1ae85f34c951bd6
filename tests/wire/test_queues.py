import re

import pytest

from tests.wire.helpers import (
    Q,
    both_types,
    bound,
    contents,
    filled,
    holding,
    put,
    refused,
    routable,
)

LOCKED = f"cannot obtain exclusive access to locked {Q}. It could be originally declared on"

USES = {
    "get": lambda channel, queue: channel.get(queue),
    "consume": lambda channel, queue: channel.consume(queue),
    "purge": lambda channel, queue: channel.purge(queue),
    "bind": lambda channel, queue: channel.bind(queue, "amq.direct", "k"),
    "passive": lambda channel, queue: channel.declare(queue, passive=True),
    "unbind": lambda channel, queue: channel.unbind(queue, "amq.direct", "k"),
    "delete": lambda channel, queue: channel.delete(queue),
}


def assert_gone(channel, queue="q"):
    with refused(channel, 404, f"no queue '{queue}' in vhost '/'"):
        channel.declare(queue, passive=True)


def test_declare_counts_ready_messages_and_consumers(channel):
    filled(channel, "abc")
    channel.qos(1)
    channel.consume("q")
    reply = channel.declare("q")
    assert (reply.queue, reply.message_count, reply.consumer_count) == ("q", 2, 1)


def test_a_passive_declare_compares_nothing(channel):
    channel.declare("q", max_length=1)
    assert channel.declare("q", passive=True, durable=True, exclusive=True, max_length=-1)


@pytest.mark.parametrize("use", ["get", "consume", "purge", "bind", "passive"])
def test_a_missing_queue_is_404(channel, use):
    with refused(channel, 404, f"no {Q}"):
        USES[use](channel, "q")


def test_removing_what_is_missing_succeeds(channel):
    assert channel.delete("q").message_count == 0
    assert channel.unbind("q", "x")
    assert channel.unbind_exchange("x", "y")
    assert channel.delete_exchange("x")


def test_a_server_named_queue_cannot_be_declared_again(channel):
    name = channel.declare("").queue
    assert re.fullmatch(r"amq\.gen-[\w-]{22}", name)
    assert channel.declare("").queue != name
    assert channel.declare(name, passive=True)
    with refused(channel, 403, f"queue name '{name}' contains reserved prefix 'amq.*'"):
        channel.declare(name)


def test_the_empty_name_is_the_last_declared_queue(channel):
    channel.declare("q")
    channel.declare("later")
    channel.declare("q", passive=True)
    channel.bind("", "amq.direct")
    assert not routable(channel, "amq.direct", "")
    assert routable(channel, "amq.direct", "q")
    assert channel.get("").routing_key == "q"
    channel.unbind("", "amq.direct")
    assert not routable(channel, "amq.direct", "q")
    assert not routable(channel, "", "")
    channel.delete("")
    with refused(channel, 404, f"no {Q}"):
        channel.purge("")


@pytest.mark.parametrize("use", ["get", "consume", "purge", "bind", "unbind", "delete"])
def test_the_last_declared_queue_is_per_channel(channel, use):
    channel.declare("q")
    sibling = channel.client.channel()
    with refused(sibling, 404, "no previously declared queue"):
        USES[use](sibling, "")


def test_a_passive_declare_does_not_expand_the_empty_name(channel):
    channel.declare("q")
    assert_gone(channel, "")


@pytest.mark.parametrize("name", [" ", "#.*", "../../etc", "a\0b", "AMQ.x", "żółw 🐢", "n" * 255])
def test_odd_names_work_everywhere_and_survive_a_restart(harness, channel, name):
    channel.declare_exchange(name, durable=True)
    bound(channel, name, name, name, durable=True)
    channel.publish(name, name, delivery_mode=2)
    harness.restart()
    channel = harness.channel()
    channel.consume(name, name)
    channel.publish(name, name)
    seen = [(each.exchange, each.routing_key, each.consumer_tag) for each in channel.deliveries()]
    assert seen == [(name, name, name)] * 2


def test_a_reply_text_is_cut_between_characters(channel):
    with refused(channel, 404, "no queue 'ééé"):
        channel.get("é" * 127)
    assert channel.closed.text.endswith("é...")


def test_line_breaks_leave_names_in_declares_and_binds_only(channel):
    assert channel.declare("a\r\nb").queue == "ab"
    channel.declare_exchange("x\n")
    channel.bind("a\nb", "\nx", "k\n")
    assert routable(channel, "x", "k\n")
    assert not routable(channel, "x", "k")
    assert not routable(channel, "", "a\nb")
    with refused(channel, 404):
        channel.get("a\nb")


@pytest.mark.parametrize("use", USES)
def test_an_exclusive_queue_locks_out_other_connections(channel, other, use):
    bound(channel, "q", "amq.direct", "k", exclusive=True)
    with refused(other, 405, LOCKED):
        USES[use](other, "q")
    USES[use](channel.client.channel(), "q")


def test_anyone_may_publish_to_an_exclusive_queue(channel, other):
    channel.declare("q", exclusive=True)
    put(other, "q", "a")
    assert contents(channel, "q") == "a"


@pytest.mark.parametrize("exclusive", [False, True])
def test_exclusivity_cannot_change(channel, exclusive):
    channel.declare("q", exclusive=exclusive)
    with refused(channel, 405, LOCKED):
        channel.declare("q", exclusive=not exclusive)


def test_durability_is_not_compared_for_an_exclusive_queue(channel):
    channel.declare("q", exclusive=True)
    assert channel.declare("q", exclusive=True, durable=True)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_an_exclusive_queue_goes_with_its_connection(channel, other, ending):
    channel.declare("q", exclusive=True, durable=True)
    channel.close()
    assert routable(other, "", "q")
    getattr(channel.client, ending)()
    assert_gone(other)


def test_an_auto_delete_queue_goes_with_its_last_consumer(channel, other):
    filled(channel, "ab", auto_delete=True)
    channel.get("q")
    other.consume("q")
    channel.cancel(channel.consume("q"))
    assert routable(channel, "", "q")
    other.client.drop()
    channel.ack(1)
    assert_gone(channel)


def test_a_refused_consumer_does_not_trigger_auto_delete(channel, other):
    channel.declare("q", auto_delete=True)
    with refused(other, 406):
        other.consume("q", arguments={"x-priority": "high"})
    assert channel.depth("q") == 0


@both_types
def test_purge_spares_what_is_unacknowledged(channel, kind):
    filled(channel, "abc", **kind)
    channel.get("q")
    assert channel.purge("q").message_count == 2
    channel.reject(1)
    assert contents(channel, "q") == "a*"


@both_types
def test_a_queue_declared_again_inherits_nothing(channel, kind):
    holding(channel, "a", **kind)
    channel.bind("q", "amq.fanout")
    put(channel, "q", "bc")
    assert channel.delete("q").message_count == 2
    channel.declare("q", **kind)
    channel.nack(1)
    assert not routable(channel, "amq.fanout")
    assert channel.depth("q") == 0


def test_conditional_deletes(harness, channel):
    filled(channel, "ab")
    channel.qos(1)
    channel.consume("q")
    for flags, text in [
        ({"if_unused": True}, "in use"),
        ({"if_empty": True}, "not empty"),
        ({"if_empty": True, "if_unused": True}, "not empty"),
    ]:
        with refused(other := harness.channel(), 406, f"{Q} {text}"):
            other.delete("q", **flags)
    channel.ack(1)
    assert channel.delete("q", if_empty=True).message_count == 0


@pytest.mark.parametrize(
    ("use", "renews"), [("get", True), ("passive", True), ("purge", False), ("bind", False)]
)
def test_what_holds_off_expiry(harness, channel, use, renews):
    channel.declare("q", expires=1000)
    harness.advance(999)
    USES[use](channel, "q")
    assert routable(channel, "", "q")
    harness.advance(999)
    assert routable(channel, "", "q") is renews
    harness.advance(1)
    assert_gone(channel)


@both_types
def test_expiry_counts_from_the_last_cancel(harness, channel, dlx, kind):
    channel.declare("q", expires=1000, **kind, **dlx)
    tag = channel.consume("q")
    harness.advance(5000)
    channel.cancel(tag)
    harness.advance(999)
    assert routable(channel, "", "q")
    harness.advance(1)
    assert channel.depth("dead") == 0
    assert_gone(channel)
