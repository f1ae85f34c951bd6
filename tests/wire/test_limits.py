import pytest

from tests.wire.helpers import QUORUM, both_types, contents, deaths, filled, holding, put, shares


@both_types
@pytest.mark.parametrize(
    ("on_queue", "on_message"), [(100, None), (None, "100"), (100, "9000"), (9000, "100")]
)
def test_the_shorter_time_to_live_counts(harness, channel, kind, on_queue, on_message):
    channel.declare("q", on_queue and {"x-message-ttl": on_queue}, **kind)
    put(channel, "q", "a", **({"expiration": on_message} if on_message else {}))
    harness.advance(99)
    assert channel.depth("q") == 1
    harness.advance(1)
    assert channel.depth("q") == 0


def test_a_time_to_live_may_pass_32_bits(harness, channel):
    filled(channel, "a", message_ttl=2**32 + 1000)
    channel.client.close()
    harness.advance(5000)
    assert harness.channel().depth("q") == 1


def test_messages_expire_only_at_the_head(harness, channel, dlx):
    filled(channel, "a", **dlx)
    put(channel, "q", "b", expiration="10")
    put(channel, "q", "c", expiration="200")
    harness.advance(100)
    assert channel.depth("q") == 3
    channel.get("q")
    assert contents(channel, "dead") == "b"
    harness.advance(100)
    assert contents(channel, "dead") == "c"


@both_types
def test_time_runs_on_while_a_message_is_held(harness, channel, dlx, kind):
    filled(channel, "ab", message_ttl=100, **kind, **dlx)
    channel.consume("q", "c")
    harness.advance(99)
    channel.nack(1)
    harness.advance(1)
    assert channel.depth("dead") == 0
    channel.nack(0, multiple=True)
    assert shares(channel) == {"c": "aba*"}
    assert sorted(contents(channel, "dead")) == ["a", "b"]


@both_types
def test_no_time_to_live_means_now_or_never(channel, dlx, kind):
    filled(channel, "a", message_ttl=0, **kind, **dlx)
    channel.qos(1)
    channel.consume("q", "c")
    put(channel, "q", "bc")
    assert shares(channel) == {"c": "b"}
    assert contents(channel, "dead") == "ac"


@both_types
def test_max_length_drops_the_oldest_and_confirms(channel, dlx, kind):
    channel.select_confirms()
    filled(channel, "abcd", max_length=2, **kind, **dlx)
    assert channel.confirms() == [True] * 4
    assert (contents(channel, "q"), contents(channel, "dead")) == ("cd", "ab")


def test_max_length_bytes_counts_bodies(channel):
    channel.declare("q", max_length_bytes=5)
    channel.put("q", b"aa", b"bbb", b"cc", b"", headers={"padding": "x" * 100})
    assert channel.drain("q") == [b"bbb", b"cc", b""]
    channel.put("q", b"a", b"too large")
    assert channel.drain("q") == []


def test_max_length_zero_serves_only_a_waiting_consumer(channel):
    filled(channel, "a", max_length=0)
    channel.consume("q", "c")
    put(channel, "q", "b")
    assert shares(channel) == {"c": "b"}


@pytest.mark.parametrize(("overflow", "left"), [("drop-head", "bc"), ("reject-publish", "a*bc")])
def test_held_messages_do_not_count_until_they_return(channel, overflow, left):
    holding(channel, "a", max_length=2, overflow=overflow)
    put(channel, "q", "bc")
    channel.reject(1)
    assert contents(channel, "q") == left


@pytest.mark.parametrize(
    ("overflow", "dead"), [("reject-publish", ""), ("reject-publish-dlx", "c")]
)
def test_a_full_queue_may_refuse(channel, dlx, overflow, dead):
    channel.select_confirms()
    filled(channel, "abc", max_length=2, overflow=overflow, **dlx)
    channel.get("q")
    put(channel, "q", "d")
    assert channel.confirms() == [True, True, False, True]
    assert contents(channel, "q") == "bd"
    letters = [(each.body.decode(), deaths(each)) for each in channel.fetch("dead")]
    assert letters == [(body, [("q", "maxlen", 1)]) for body in dead]


@pytest.mark.parametrize(("kind", "served"), [({}, "ab"), (QUORUM, "aa*")])
def test_only_a_classic_queue_trims_what_returns_before_it_delivers(channel, kind, served):
    channel.declare("q", max_length=2, **kind)
    channel.qos(1)
    channel.consume("q", "c")
    put(channel, "q", "abc")
    channel.nack(1)
    assert shares(channel) == {"c": served}


def test_a_refusal_by_bytes_lets_smaller_messages_in(channel):
    channel.declare("q", max_length_bytes=5, overflow="reject-publish")
    channel.select_confirms()
    channel.put("q", b"aaa", b"bbb", b"cc", b"", b"d")
    assert channel.confirms() == [True, False, True, True, False]


def test_a_refusing_queue_of_length_zero_refuses_even_with_a_consumer(channel):
    channel.declare("q", max_length=0, overflow="reject-publish")
    channel.consume("q")
    channel.select_confirms()
    put(channel, "q", "a")
    assert channel.confirms() == [False]


@pytest.mark.parametrize(
    ("maximum", "order"), [(None, "abcdef"), (0, "bcdeaf"), (5, "cdebaf"), (255, "decbaf")]
)
def test_priorities_above_the_maximum_tie_with_it(channel, maximum, order):
    channel.declare("q", {} if maximum is None else {"x-max-priority": maximum})
    put(channel, "q", "a")
    for letter, priority in zip("bcdef", [1, 5, 255, 9, 0], strict=True):
        put(channel, "q", letter, priority=priority)
    assert contents(channel, "q") == order


def test_a_requeued_message_keeps_its_priority(channel):
    channel.declare("q", max_priority=5)
    put(channel, "q", "bc", priority=3)
    channel.get("q")
    put(channel, "q", "d", priority=1)
    put(channel, "q", "a", priority=5)
    channel.reject(1)
    assert contents(channel, "q") == "ab*cd"


def test_overflow_and_expiry_look_at_the_highest_priority(harness, channel):
    channel.declare("q", max_priority=5, max_length=2)
    put(channel, "q", "a", priority=1, expiration="10")
    put(channel, "q", "b", priority=5)
    put(channel, "q", "c", priority=3)
    harness.advance(100)
    assert channel.depth("q") == 2
    assert contents(channel, "q") == "c"
