import pytest
from pamqp.commands import Basic

from tests.wire.helpers import both_types, contents, filled, holding, put, refused, shares


@both_types
@pytest.mark.parametrize("ending", ["channel", "connection", "socket", "error"])
def test_what_is_unsettled_returns_in_order(channel, other, kind, ending):
    holding(channel, "abc", **kind)
    put(channel, "q", "d")
    channel.ack(2)
    {
        "channel": channel.close,
        "connection": channel.client.close,
        "socket": channel.client.drop,
        "error": lambda: channel.ack(99),
    }[ending]()
    assert contents(other, "q") == "a*c*d"


def test_a_requeued_message_takes_its_old_place(channel):
    holding(channel, "abc")
    put(channel, "q", "d")
    for tag in 3, 1, 2:
        channel.reject(tag)
    messages = channel.fetch("q")
    assert [message.body for message in messages] == [b"a", b"b", b"c", b"d"]
    assert [message.properties for message in messages] == [{}] * 4


def test_multiple_covers_what_is_left_up_to_the_tag(channel, other):
    holding(channel, "abcdef")
    channel.ack(2)
    channel.nack(3, multiple=True)
    assert contents(other, "q") == "a*c*"
    channel.nack(5, multiple=True, requeue=False)
    channel.close()
    assert contents(other, "q") == "f*"


def test_tag_zero_with_multiple_means_all(channel, other):
    channel.ack(0, multiple=True)
    holding(channel, "ab")
    channel.nack(0, multiple=True)
    assert len(channel.fetch("q", no_ack=False)) == 2
    channel.ack(0, multiple=True)
    channel.close()
    assert other.depth("q") == 0


@pytest.mark.parametrize("settle", ["ack", "nack", "reject"])
@pytest.mark.parametrize("tag", [0, 1, 2, 3, 2**64 - 1])
def test_a_tag_that_is_not_outstanding(channel, settle, tag):
    filled(channel, "ab")
    channel.get("q", no_ack=True)
    channel.ack(channel.get("q").delivery_tag)
    with refused(channel, 406, f"unknown delivery tag {tag}"):
        getattr(channel, settle)(tag)


@pytest.mark.parametrize("tag", [2, 9])
def test_a_bad_multiple_settles_nothing(channel, other, tag):
    holding(channel, "abc")
    channel.ack(2)
    with refused(channel, 406, f"unknown delivery tag {tag}"):
        channel.ack(tag, multiple=True)
    assert contents(other, "q") == "a*c*"


def test_a_tag_belongs_to_its_channel(channel):
    holding(channel, "a")
    sibling = channel.client.channel()
    with refused(sibling, 406):
        sibling.ack(1)


def test_a_requeued_message_goes_to_whoever_is_next(channel):
    channel.declare("q")
    for tag in "ab":
        channel.consume("q", tag)
    put(channel, "q", "1")
    channel.nack(1)
    assert shares(channel) == {"a": "1", "b": "1*"}


def test_recover_delivers_again_under_new_tags(channel):
    filled(channel, "ab")
    channel.consume("q")
    channel.deliveries()
    channel.recover()
    assert channel.log[-3:] == [Basic.RecoverOk, Basic.Deliver, Basic.Deliver]
    assert [(m.delivery_tag, m.redelivered) for m in channel.deliveries()] == [(3, True), (4, True)]
    with refused(channel, 406):
        channel.ack(1)


def test_recover_async_has_no_reply(channel):
    holding(channel, "ab")
    assert channel.call(Basic.RecoverAsync, requeue=True) is None
    assert contents(channel, "q") == "a*b*"


@pytest.mark.parametrize("kind", [Basic.Recover, Basic.RecoverAsync])
def test_recover_must_requeue(channel, kind):
    with refused(channel, 540, "requeue=false"):
        channel.send(kind, requeue=False)
