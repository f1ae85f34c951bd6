import pytest

from leveret.protocol.tables import Timestamp
from tests.wire.helpers import (
    QUORUM,
    both_types,
    bound,
    contents,
    dead_letter_to,
    deaths,
    filled,
    holding,
    kill,
    put,
)

CAUSES = {
    "rejected": ({}, lambda harness, channel: kill(channel, "q")),
    "expired": ({"message_ttl": 1}, lambda harness, channel: harness.advance(1)),
    "maxlen": ({"max_length": 0}, lambda harness, channel: None),
    "delivery_limit": (
        {**QUORUM, "delivery_limit": 0},
        lambda harness, channel: channel.nack(channel.get("q").delivery_tag),
    ),
}


@pytest.mark.parametrize("reason", CAUSES)
def test_a_dead_letter_tells_its_story(harness, channel, dlx, reason):
    options, cause = CAUSES[reason]
    bound(channel, "q", "amq.direct", "k", **options, **dlx)
    channel.publish("amq.direct", "k", b"m", headers={"mine": 1}, user_id="guest")
    cause(harness, channel)
    letter = channel.get("dead")
    assert (letter.exchange, letter.routing_key, letter.redelivered) == ("dlx", "k", False)
    facts = {"exchange": "amq.direct", "queue": "q", "reason": reason}
    time = Timestamp(harness.runtime.now_ms() // 1000)
    assert letter.properties == {
        "user_id": "guest",
        "headers": {
            "mine": 1,
            "x-death": [{**facts, "count": 1, "routing-keys": ["k"], "time": time}],
            **{f"x-{end}-death-{key}": facts[key] for end in ("first", "last") for key in facts},
        },
    }
    assert b"\x05countl" in letter.raw_properties  # Go programs assert a 64-bit count.


def test_the_expiration_moves_into_the_history(harness, channel, dlx):
    channel.declare("q", **dlx)
    put(channel, "q", "a", expiration="50")
    harness.advance(1000)
    letter = channel.get("dead")
    assert "expiration" not in letter.properties
    assert letter.headers["x-death"][0]["original-expiration"] == "50"


def test_time_to_live_starts_again_in_the_next_queue(harness, channel):
    channel.declare("dead")
    channel.declare("second", message_ttl=100, **dead_letter_to("dead"))
    filled(channel, "a", "first", message_ttl=100, **dead_letter_to("second"))
    harness.advance(199)
    assert channel.depth("second") == 1
    harness.advance(1)
    letter = channel.get("dead")
    assert deaths(letter) == [("second", "expired", 1), ("first", "expired", 1)]
    assert letter.headers["x-first-death-queue"] == "first"
    assert letter.headers["x-last-death-queue"] == "second"
    assert (letter.exchange, letter.routing_key) == ("", "dead")


def test_a_retry_loop_counts_its_rounds(harness, channel):
    channel.declare("wait", message_ttl=10, **dead_letter_to("work"))
    filled(channel, "a", "work", **dead_letter_to("wait"))
    for _ in range(3):
        kill(channel, "work")
        harness.advance(10)
    assert deaths(channel.get("work")) == [("wait", "expired", 3), ("work", "rejected", 3)]


def test_a_repeated_death_changes_only_the_count(channel):
    bound(channel, "q", "amq.fanout", dead_letter_exchange="amq.fanout")
    put(channel, "q", "a", expiration="9000")
    for _ in range(2):
        kill(channel, "q")
    headers = channel.get("q").headers
    [death] = headers["x-death"]
    assert (death["count"], death["exchange"], death["original-expiration"]) == (2, "", "9000")
    assert headers["x-last-death-exchange"] == "amq.fanout"


@pytest.mark.parametrize("claim", ["text", [1, {}], [{"queue": "dead", "reason": "expired"}]])
def test_a_history_that_a_client_sends_is_replaced(channel, dlx, claim):
    channel.declare("q", max_length=0, **dlx)
    put(channel, "q", "a", headers={"x-death": claim, "x-first-death-queue": "elsewhere"})
    letter = channel.get("dead")
    assert deaths(letter) == [("q", "maxlen", 1)]
    assert letter.headers["x-first-death-queue"] == "q"


def test_a_cycle_with_no_rejection_ends_before_the_first_queue(harness, channel):
    bound(channel, "a", "amq.fanout", message_ttl=10, dead_letter_exchange="amq.topic")
    bound(channel, "b", "amq.topic", "#", message_ttl=10, dead_letter_exchange="amq.fanout")
    bound(channel, "watcher", "amq.fanout")
    put(channel, "a", "m")
    harness.advance(1000)
    assert [deaths(each) for each in channel.fetch("watcher")] == [
        [("b", "expired", 1), ("a", "expired", 1)]
    ]


def test_an_earlier_rejection_does_not_excuse_a_cycle(harness, channel):
    filled(channel, "a", message_ttl=10, dead_letter_exchange="")
    kill(channel, "q")
    assert channel.depth("q") == 1
    harness.advance(10)
    assert channel.depth("q") == 0


@pytest.mark.parametrize(("overflow", "left"), [("drop-head", "c"), ("reject-publish-dlx", "a")])
def test_a_full_queue_may_be_its_own_dead_letter_queue(channel, overflow, left):
    filled(channel, "abc", max_length=1, overflow=overflow, dead_letter_exchange="")
    assert contents(channel, "q") == left


def test_cc_and_bcc_route_the_dead_letter_and_bcc_stays_hidden(channel):
    channel.declare("q", dead_letter_exchange="amq.direct")
    for key in "q", "cc", "bcc":
        bound(channel, f"dead {key}", "amq.direct", key)
    put(channel, "q", "a", headers={"CC": ["cc"], "BCC": ["bcc"]})
    kill(channel, "q")
    for key in "q", "cc", "bcc":
        assert channel.get(f"dead {key}").headers["x-death"][0]["routing-keys"] == ["q", "cc"]


def test_a_dead_letter_key_replaces_every_key(channel):
    for name in "dead", "cc":
        channel.declare(name)
    channel.declare("q", **dead_letter_to("dead"))
    put(channel, "q", "a", headers={"CC": ["cc"]})
    kill(channel, "q")
    assert channel.get("dead").headers["CC"] == ["cc"]
    assert channel.depth("cc") == 1


def test_the_exchange_may_come_later_be_internal_and_have_an_alternate(channel):
    holding(channel, "abc", dead_letter_exchange="dlx")
    channel.reject(1, requeue=False)
    channel.declare_exchange("dlx", internal=True, arguments={"alternate-exchange": "amq.fanout"})
    bound(channel, "dead", "amq.fanout")
    channel.nack(0, multiple=True, requeue=False)
    assert contents(channel, "dead") == "bc"


def test_a_headers_exchange_can_route_by_the_reason(channel):
    channel.declare("dead")
    match = {"x-match": "all-with-x", "x-first-death-reason": "rejected"}
    channel.bind("dead", "amq.headers", arguments=match)
    filled(channel, "ab", max_length=1, dead_letter_exchange="amq.headers")
    kill(channel, "q")
    assert contents(channel, "dead") == "b"


def test_a_full_dead_letter_queue_may_refuse(channel):
    channel.declare("dead", max_length=1, overflow="reject-publish")
    filled(channel, "abc", max_length=0, **dead_letter_to("dead"))
    assert contents(channel, "dead") == "a"


@both_types
def test_acks_purges_and_deletes_make_no_dead_letters(channel, dlx, kind):
    holding(channel, "ab", **kind, **dlx)
    channel.ack(1)
    put(channel, "q", "c")
    channel.purge("q")
    put(channel, "q", "d")
    channel.delete("q")
    channel.reject(2, requeue=False)
    assert channel.depth("dead") == 0
