import pytest

from tests.wire.helpers import (
    QUORUM,
    Q,
    bound,
    contents,
    deaths,
    filled,
    holding,
    kill,
    put,
    refused,
    shares,
)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({}, "non-durable"),
        ({"exclusive": True}, "exclusive-owner"),
        ({"durable": True, "exclusive": True, "auto_delete": True}, "auto-delete"),
    ],
)
def test_it_must_be_durable_and_shared(channel, flags, named):
    with refused(channel, 406, f"invalid property '{named}' for {Q}"):
        channel.declare("q", queue_type="quorum", **flags)


def test_it_must_have_a_name(channel):
    with refused(channel, 406, "Cannot declare a server-named queue for type rabbit_quorum_queue"):
        channel.declare("", **QUORUM)


@pytest.mark.parametrize("flag", ["if_unused", "if_empty"])
def test_a_conditional_delete_is_refused(channel, flag):
    channel.declare("q", **QUORUM)
    with refused(channel, 540, f"cannot delete {Q}. queue.delete operations with if-"):
        channel.delete("q", **{flag: True})


def test_a_global_prefetch_is_refused_to_consumers(channel):
    filled(channel, "a", **QUORUM)
    channel.qos(1, whole_channel=True)
    assert channel.get("q")
    with refused(channel, 540, f"{Q} does not support global qos"):
        channel.consume("q")


def test_every_way_back_counts_as_a_delivery(harness, channel):
    filled(channel, "a", **QUORUM)
    ways = [lambda c: c.nack(1), lambda c: c.reject(1), lambda c: c.recover(), lambda c: c.close()]
    seen = []
    for give_back in [*ways, lambda c: c.ack(1)]:
        taker = harness.channel()
        seen.append(taker.get("q").headers)
        give_back(taker)
    assert seen == [{}] + [{"x-delivery-count": count} for count in (1, 2, 3, 4)]


@pytest.mark.parametrize(("limit", "deliveries"), [(None, 21), (0, 1), (2, 3), (-1, 30)])
def test_the_delivery_limit(channel, dlx, limit, deliveries):
    filled(
        channel,
        "a",
        arguments={} if limit is None else {"x-delivery-limit": limit},
        **QUORUM,
        **dlx,
    )
    channel.consume("q")
    for _ in range(29):
        channel.nack(0, multiple=True)
    assert len(channel.deliveries()) == deliveries
    dead = [deaths(letter) for letter in channel.fetch("dead")]
    assert dead == ([] if limit == -1 else [[("q", "delivery_limit", 1)]])


def test_messages_return_in_the_order_that_they_are_given_back(channel):
    holding(channel, "abc", **QUORUM)
    put(channel, "q", "d", priority=9)
    for tag in 3, 1, 2:
        channel.reject(tag)
    assert contents(channel, "q") == "c*a*b*d"


@pytest.mark.parametrize(
    ("sent", "served"), [("abcABCDEF", "ABaCDbEFc"), ("AaBCDb", "ABaCDb"), ("ABCDab", "ABCDab")]
)
def test_priorities_above_four_get_two_turns_in_three(harness, channel, sent, served):
    channel.declare("q", **QUORUM)
    for letter in sent:
        put(channel, "q", letter, priority=5 if letter.isupper() else 4)
        harness.advance(1)
    assert contents(channel, "q") == served


def test_a_refusing_queue_takes_the_message_that_passes_its_limit(channel):
    channel.select_confirms()
    filled(channel, "abcd", max_length=2, overflow="reject-publish", **QUORUM)
    assert channel.confirms() == [True, True, True, False]


def test_reject_publish_dlx_drops_the_head(channel, dlx):
    filled(channel, "abc", max_length=1, overflow="reject-publish-dlx", **QUORUM, **dlx)
    assert (contents(channel, "q"), contents(channel, "dead")) == ("c", "ab")


def test_at_least_once_keeps_a_dead_letter_until_a_queue_takes_it(harness, channel):
    options = {"overflow": "reject-publish", "dead_letter_strategy": "at-least-once"}
    filled(channel, "a", dead_letter_exchange="amq.fanout", **options, **QUORUM)
    kill(channel, "q")
    harness.advance(5000)
    assert channel.depth("q") == 0
    bound(channel, "dead", "amq.fanout")
    harness.advance(5000)
    assert contents(channel, "dead") == "a"


def test_exclusive_consumers_are_not_exclusive(channel, other):
    channel.declare("q", **QUORUM)
    channel.consume("q", exclusive=True)
    assert other.consume("q")


def test_a_better_single_active_consumer_takes_over_once_all_is_settled(channel):
    filled(channel, "1", single_active_consumer=True, **QUORUM)
    channel.consume("q", "a")
    channel.consume("q", "b", arguments={"x-priority": 5})
    put(channel, "q", "2")
    assert shares(channel) == {"a": "1"}
    channel.ack(1)
    assert shares(channel) == {"b": "2"}
    assert channel.declare("q", passive=True).consumer_count == 1
    with refused(channel, 405, f"cannot obtain access to locked {Q}. basic.get operations are not"):
        channel.get("q")
