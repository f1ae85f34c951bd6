import pytest

from tests.wire.helpers import put, refused, routable, shares

PSEUDO = "amq.rabbitmq.reply-to"


def ask(requester, server):
    server.declare("requests")
    put(requester, "requests", "?", reply_to=PSEUDO)
    return server.get("requests", no_ack=True).properties["reply_to"]


@pytest.fixture
def address(channel, other):
    """Where `other` can answer `channel`."""
    channel.consume(PSEUDO, "c", no_ack=True)
    return ask(channel, other)


def test_replies_reach_the_requester_and_are_confirmed(channel, other, address):
    assert address.startswith(PSEUDO + ".")
    assert ask(channel, other) == address
    other.select_confirms()
    put(other, address, "ab", correlation_id="7", mandatory=True)
    assert (other.confirms(), other.returns()) == ([True, True], [])
    seen = [(m.delivery_tag, m.routing_key, m.body, m.properties) for m in channel.deliveries()]
    properties = {"correlation_id": "7"}
    assert seen == [(1, address, b"a", properties), (2, address, b"b", properties)]


def test_each_channel_has_its_own_address(channel, other, address):
    sibling = channel.client.channel()
    sibling.consume(PSEUDO, "s", no_ack=True)
    put(other, ask(sibling, other), "a")
    assert (shares(channel), shares(sibling)) == ({}, {"s": "a"})


def test_an_address_works_only_on_the_default_exchange(other, address):
    assert routable(other, "", "missing", headers={"CC": [address]})
    assert not routable(other, "amq.direct", address)
    assert not routable(other, "", PSEUDO)
    assert not routable(other, "", PSEUDO + ".made-up")


def test_only_the_exact_name_is_rewritten(channel):
    channel.declare("q")
    put(channel, "q", "a", reply_to=PSEUDO + ".mine")
    assert channel.get("q").properties == {"reply_to": PSEUDO + ".mine"}


@pytest.mark.parametrize("passive", [False, True])
def test_a_declare_tells_whether_the_requester_is_there(channel, other, address, passive):
    for name in PSEUDO, address:
        other.delete(name)
        reply = other.declare(name, passive=passive)
        assert (reply.queue, reply.message_count, reply.consumer_count) == (name, 0, 1)
    channel.close()
    put(other, address, "a")
    with refused(other, 404):
        other.declare(address, passive=passive)


def test_a_new_consumer_gets_a_new_address(channel, other, address):
    channel.cancel("c")
    channel.consume(PSEUDO, "c", no_ack=True)
    assert ask(channel, other) != address
    put(other, address, "a")
    assert shares(channel) == {}


def test_the_consumer_cannot_acknowledge(channel):
    with refused(channel, 406, "reply consumer cannot acknowledge"):
        channel.consume(PSEUDO)


def test_a_channel_has_one_consumer(channel, address):
    with refused(channel, 406, "reply consumer already set"):
        channel.consume(PSEUDO, no_ack=True)


def test_a_request_needs_the_consumer(channel, address):
    channel.cancel("c")
    with refused(channel, 406, "fast reply consumer does not exist"):
        put(channel, "requests", "?", reply_to=PSEUDO)


def test_nobody_else_can_take_the_replies(harness, address):
    with refused(thief := harness.channel(), 406):
        thief.consume(address, no_ack=True)
    with refused(thief := harness.channel(), 540):
        thief.get(address)
    with refused(thief := harness.channel(), 404):
        thief.get(PSEUDO)
